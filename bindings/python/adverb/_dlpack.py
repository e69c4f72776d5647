"""Reads the description of a DLPack tensor."""

import ctypes
import math
from ctypes import (
    POINTER,
    c_char_p,
    c_int,
    c_int32,
    c_int64,
    c_uint8,
    c_uint16,
    c_uint32,
    c_uint64,
    c_void_p,
    py_object,
)
from typing import Any, NamedTuple

from adverb._elements import Element, element
from adverb._errors import InvalidArgumentError

# DLPack and CUDA give the legacy default stream the same number.
LEGACY_STREAM = 1

_HOST_DEVICES = (1, 3)  # Plain and pinned.
_CUDA_DEVICES = (2, 13)  # Plain and managed.
_READ_ONLY, _COPIED = 1, 2
_FAMILIES = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex"}
_BOOL = 6


class CTensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("device_type", c_int32),
        ("device_id", c_int32),
        ("ndim", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )


class _CVersioned(ctypes.Structure):
    _fields_ = (
        ("major", c_uint32),
        ("minor", c_uint32),
        ("manager", c_void_p),
        ("deleter", c_void_p),
        ("flags", c_uint64),
        ("tensor", CTensor),
    )


_is_named = ctypes.PYFUNCTYPE(c_int, py_object, c_char_p)(("PyCapsule_IsValid", ctypes.pythonapi))
_pointer = ctypes.PYFUNCTYPE(c_void_p, py_object, c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Exported(NamedTuple):
    capsule: object  # It is never marked as used, so its own destructor frees the tensor.
    address: int
    length: int
    element: Element
    stream: int
    contiguous: bool
    read_only: bool


def _element_of(tensor: CTensor) -> Element:
    if tensor.bits * tensor.lanes % 8 != 0:
        raise InvalidArgumentError("the tensor's elements are not whole bytes. View it as bytes.")
    family = _FAMILIES.get(tensor.code, f"DLPack type {tensor.code}/")
    name = "bool" if tensor.code == _BOOL else f"{family}{tensor.bits}"
    lanes = f"x{tensor.lanes}" if tensor.lanes != 1 else ""
    return element(name + lanes, tensor.bits * tensor.lanes // 8)


def _is_contiguous(shape: list[int], strides: list[int]) -> bool:
    expected = 1
    for length, stride in zip(reversed(shape), reversed(strides), strict=True):
        if length != 1 and stride != expected:
            return False
        expected *= length
    return True


def export(data: Any) -> Exported:
    device = int(data.__dlpack_device__()[0])
    if device not in _HOST_DEVICES + _CUDA_DEVICES:
        raise InvalidArgumentError(
            f"the tensor is on a device of DLPack type {device}. Move it to the host or to CUDA."
        )
    # The producer makes this stream wait for its work, and the library then waits for the stream.
    stream = LEGACY_STREAM if device in _CUDA_DEVICES else 0
    try:
        capsule = data.__dlpack__(stream=stream or None, max_version=(1, 0), copy=False)
    except TypeError:
        capsule = data.__dlpack__(stream=stream or None)

    flags = 0
    if _is_named(capsule, b"dltensor_versioned"):
        versioned = _CVersioned.from_address(_pointer(capsule, b"dltensor_versioned"))
        if versioned.major != 1:
            raise InvalidArgumentError(
                f"the tensor has DLPack version {versioned.major}, not 1. Upgrade Adverb."
            )
        flags, tensor = versioned.flags, versioned.tensor
    else:
        tensor = CTensor.from_address(_pointer(capsule, b"dltensor"))

    shape = tensor.shape[: tensor.ndim]
    length = math.prod(shape)
    return Exported(
        capsule,
        (tensor.data or 0) + tensor.byte_offset,
        length,
        _element_of(tensor),
        stream,
        length == 0 or not tensor.strides or _is_contiguous(shape, tensor.strides[: tensor.ndim]),
        # What is written to a copy would be lost.
        bool(flags & (_READ_ONLY | _COPIED)),
    )
