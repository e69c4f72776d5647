"""The library's errors, and checks of what ctypes would pass on wrongly."""

import operator
import threading

from adverb._library import lib, text


class Error(RuntimeError):
    """Any failure. Its text gives the subject, the cause and the remedy."""

    status: int = -16
    """The ADV_ERR_* code of adverb.h."""


class InvalidArgumentError(Error, ValueError):
    """An argument or a setting is wrong. Nothing was posted."""

    status = -1


class TimedOutError(Error, TimeoutError):
    """A wait ran out of time. The request is still pending."""

    status = -4


class CancelledError(Error):
    status = -5


class TruncatedError(Error):
    """The message was longer than the buffer, or with `fill` shorter. It is consumed."""

    status = -6


class UnreachableError(Error):
    status = -7


class ClosedError(Error):
    """One side closed the endpoint, the listener or the engine."""

    status = -8


class PeerLostError(Error):
    status = -9


class ForkedError(Error):
    """The object belongs to the parent process."""

    status = -15


class MismatchError(Error):
    """The ranks disagree on a collective."""

    status = -19


class StalledError(Error):
    """A rank has not come within the group's time-out."""

    status = -20


_BAD_SETTING = -2
_CLASSES = {kind.status: kind for kind in Error.__subclasses__()}
_CLASSES[_BAD_SETTING] = InvalidArgumentError


exiting = threading.Event()


def error_of(status: int, message: str) -> BaseException:
    # Exit closes the engines under daemon threads. One that is printing then would abort Python.
    if exiting.is_set() and threading.current_thread().daemon:
        return SystemExit()
    error = _CLASSES.get(status, Error)(message)
    error.status = status
    return error


def check(status: int) -> int:
    if status < 0:
        raise error_of(status, text(lib.adv_last_error()))
    return status


def below(limit: int, value: int, name: str) -> int:
    """ctypes would drop the bits that do not fit."""
    number = operator.index(value)
    if not 0 <= number < limit:
        raise InvalidArgumentError(f"{name} is {number}. It must be from 0 to {limit - 1}.")
    return number


def c_text(value: str, name: str) -> bytes:
    """C would stop at a null character."""
    if not isinstance(value, str):
        raise TypeError(f"{name} must be a str, not {type(value).__name__}.")
    if "\0" in value:
        raise InvalidArgumentError(f"{name} has a null character. Remove it.")
    return value.encode(errors="surrogateescape")


def nanoseconds(seconds: float) -> int:
    if not seconds >= 0:
        raise InvalidArgumentError(f"the time-out is {seconds}. Give seconds, from 0 up.")
    return int(min(seconds * 1e9, 2**62))
