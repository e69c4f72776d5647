"""Owning one of the library's handles."""

from collections.abc import Callable
from ctypes import c_void_p
from typing import NoReturn


class Handle(c_void_p):
    """Null once it is destroyed. Finalizers run in any order, so one may still use it."""

    def __init__(self, destroy: Callable[[int | None], None], value: int | None = None) -> None:
        self._destroy = destroy  # At exit, this may outlive the package's modules.
        self.value = value

    def destroy(self) -> None:
        value, self.value = self.value, None
        self._destroy(value)

    __del__ = destroy


class Uncopyable:
    """Two owners of one handle would both destroy it."""

    __slots__ = ()

    def __reduce__(self) -> NoReturn:
        raise TypeError(f"an adverb.{type(self).__name__} cannot be copied or pickled.")
