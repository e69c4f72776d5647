"""Checks that the buffers of a collective fit each other, and describes it to the library."""

from collections.abc import Sequence
from ctypes import Array, c_uint64

from adverb._buffers import Buffer
from adverb._elements import Element, element
from adverb._errors import InvalidArgumentError, below
from adverb._library import COLLECTIVE_SIZE, CCollective

Counts = Sequence[int] | None

(
    BARRIER,
    BROADCAST,
    REDUCE,
    ALLREDUCE,
    GATHER,
    ALLGATHER,
    SCATTER,
    REDUCE_SCATTER,
    ALL_TO_ALL,
) = range(9)

UNUSED = Buffer(None, 0, 0, element("uint8", 1))

_REDUCING = (REDUCE, ALLREDUCE, REDUCE_SCATTER)
_ELEMENTS = 1 << 63


def describe(
    operation: int, data: Buffer, out: Buffer, count: int, op: str = "", root: int = 0
) -> CCollective:
    kind = (out if data is UNUSED else data).element
    if out is not UNUSED and out.element is not kind and out.element != kind:
        raise InvalidArgumentError(
            f"the input holds {kind.name} and the output {out.element.name}. Give both one type."
        )
    reduction = kind.reductions.get(op) if operation in _REDUCING else 0
    if reduction is None:
        known = ", ".join(kind.reductions) or "none"
        raise InvalidArgumentError(f"{kind.name} has no reduction {op!r}. It has: {known}.")
    return CCollective(
        COLLECTIVE_SIZE,
        operation,
        kind.code,
        reduction,
        root,
        data.address,
        out.address,
        count * kind.parts,
    )


def require_length(buffer: Buffer, count: int, name: str) -> None:
    if buffer is not UNUSED and buffer.count != count:
        raise InvalidArgumentError(
            f"the {name} has {buffer.count} elements, and this collective needs {count}."
        )


def checked_counts(counts: Sequence[int], size: int) -> list[int]:
    if len(counts) != size:
        raise InvalidArgumentError(
            f"there are {len(counts)} counts for {size} ranks. Give one for each rank."
        )
    return [below(_ELEMENTS, count, "a count") for count in counts]


def blocks_of(buffer: Buffer, counts: Counts, size: int, name: str) -> list[int]:
    """The length of each rank's block, which together must fill the buffer."""
    if counts is not None:
        lengths = checked_counts(counts, size)
        require_length(buffer, sum(lengths), name)
        return lengths
    if buffer.count % size != 0:
        raise InvalidArgumentError(
            f"the {name} has {buffer.count} elements, which {size} ranks cannot share evenly. "
            "Give counts."
        )
    return [buffer.count // size] * size


def c_counts(counts: list[int], kind: Element) -> "Array[c_uint64]":
    return (c_uint64 * len(counts))(*(count * kind.parts for count in counts))
