"""How each type of element travels, and which reductions it takes."""

import functools
from collections.abc import Mapping
from typing import Literal, NamedTuple

Reduction = Literal["sum", "product", "min", "max", "average", "bit_and", "bit_or", "bit_xor"]

_ARITHMETIC = {"sum": 0, "product": 1, "min": 2, "max": 3, "average": 4}
_BITWISE = {"bit_and": 5, "bit_or": 6, "bit_xor": 7}
# A sum of truths must stay a truth.
_LOGICAL = {"sum": 3, "product": 2, "min": 2, "max": 3, **_BITWISE}
# Only these treat the real and the imaginary part alike.
_LINEAR = {"sum": 0, "average": 4}

_INTEGERS = ("uint8", "int8", "uint16", "int16", "uint32", "int32", "uint64", "int64")
_FLOATS = ("float16", "bfloat16", "float32", "float64")
_CODES = {name: code for code, name in enumerate(_INTEGERS + _FLOATS)}


class Element(NamedTuple):
    name: str
    size: int
    code: int  # The library sees `parts` elements of this type.
    parts: int
    reductions: Mapping[str, int]


@functools.cache
def element(name: str, size: int) -> Element:
    """`name` is as in NumPy. A type that the library lacks moves as bytes."""
    if name in _CODES:
        reductions = _ARITHMETIC | _BITWISE if name in _INTEGERS else _ARITHMETIC
        return Element(name, size, _CODES[name], 1, reductions)
    part = f"float{4 * size}"
    if name == f"complex{8 * size}" and part in _CODES:
        return Element(name, size, _CODES[part], 2, _LINEAR)
    return Element(name, size, _CODES["uint8"], size, _LOGICAL if name == "bool" else {})
