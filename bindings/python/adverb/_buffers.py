"""Finds the memory of an array, through the buffer protocol or DLPack. Nothing is copied."""

import ctypes
import functools
import re
from ctypes import POINTER, c_int, c_ssize_t, c_void_p, py_object

from adverb import _dlpack
from adverb._elements import Element, element
from adverb._errors import InvalidArgumentError


class Buffer:
    """The memory stays valid while this lives. Only a GPU's has a `stream`."""

    __slots__ = ("address", "count", "element", "owner", "stream")

    def __init__(
        self, owner: object, address: int, count: int, kind: Element, stream: int = 0
    ) -> None:
        self.owner = owner
        self.address = address
        self.count = count
        self.element = kind
        self.stream = stream


class _PyBuffer(ctypes.Structure):
    _fields_ = (
        ("buf", c_void_p),
        ("obj", c_void_p),
        ("len", c_ssize_t),
        ("itemsize", c_ssize_t),
        ("readonly", c_int),
        ("ndim", c_int),
        ("layout", c_void_p * 5),
    )


# Prototypes of our own, because other modules share and change those of ctypes.pythonapi.
_get_buffer = ctypes.PYFUNCTYPE(c_int, py_object, POINTER(_PyBuffer), c_int)(
    ("PyObject_GetBuffer", ctypes.pythonapi)
)
_release_buffer = ctypes.PYFUNCTYPE(None, POINTER(_PyBuffer))(
    ("PyBuffer_Release", ctypes.pythonapi)
)

_FAMILIES = {
    **dict.fromkeys("bhilqn", "int"),
    **dict.fromkeys("BHILQNc", "uint"),
    **dict.fromkeys("efd", "float"),
    **dict.fromkeys(("Zf", "Zd", "F", "D"), "complex"),
}


@functools.lru_cache(maxsize=256)
def _element_of(form: str, size: int) -> Element:
    codes = re.sub(r":[^:]*:", "", form)  # Without the names of a record's fields.
    if "O" in codes:
        raise InvalidArgumentError("the buffer holds Python objects. Pickle them first.")
    if size > 1 and (">" in codes or "!" in codes):
        raise InvalidArgumentError(
            "the buffer is byte-swapped. Convert it to this machine's order, or view it as bytes."
        )
    code = codes.lstrip("@=<>!")
    if code in _FAMILIES:
        return element(f"{_FAMILIES[code]}{8 * size}", size)
    return element("bool" if code == "?" else form, size)


def _require(contiguous: bool, writable: bool) -> None:
    if not contiguous:
        raise InvalidArgumentError(
            "the buffer is not contiguous in C order. Pass a contiguous copy of it."
        )
    if not writable:
        raise InvalidArgumentError("the buffer is read-only. Pass one that can be written.")


def _from_dlpack(data: object, written: bool) -> Buffer:
    try:
        tensor = _dlpack.export(data)
    except BufferError as refusal:
        raise InvalidArgumentError(
            f"the {type(data).__name__} does not export its memory: {str(refusal).rstrip('.')}. "
            "Pass a plain view of it, such as one of bytes."
        ) from None
    _require(tensor.contiguous, not (written and tensor.read_only))
    return Buffer(tensor.capsule, tensor.address, tensor.length, tensor.element, tensor.stream)


def buffer_of(data: object, written: bool) -> Buffer:
    if type(data) is Buffer:
        return data
    try:
        view = memoryview(data)  # type: ignore[arg-type]
    except (TypeError, BufferError, ValueError) as refusal:
        # A GPU's array may have both protocols, and refuse this one.
        if hasattr(data, "__dlpack__"):
            return _from_dlpack(data, written)
        subject = f"cannot use the memory of a {type(data).__name__}"
        if not isinstance(refusal, TypeError):
            raise InvalidArgumentError(f"{subject}: {refusal}.") from None
        raise TypeError(
            f"{subject}. Pass an object with the buffer protocol or DLPack, such as bytes, an "
            "array or a tensor."
        ) from None
    _require(view.c_contiguous, not (written and view.readonly))
    kind = _element_of(view.format, view.itemsize)
    # The view goes on holding the export, which also stops a bytearray from being resized.
    raw = _PyBuffer()
    try:
        _get_buffer(view, raw, 0)
        address = raw.buf or 0
    finally:
        _release_buffer(raw)
    return Buffer(view, address, view.nbytes // max(view.itemsize, 1), kind)
