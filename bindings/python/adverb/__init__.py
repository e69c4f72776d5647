"""Messages and collectives over RDMA, shared memory and TCP, on any array and without copies."""

from adverb._endpoint import Endpoint, Message, Path
from adverb._engine import Engine, Listener
from adverb._errors import (
    CancelledError,
    ClosedError,
    Error,
    ForkedError,
    InvalidArgumentError,
    MismatchError,
    PeerLostError,
    StalledError,
    TimedOutError,
    TruncatedError,
    UnreachableError,
)
from adverb._group import Group
from adverb._library import version
from adverb._request import Request

__all__ = [
    "CancelledError",
    "ClosedError",
    "Endpoint",
    "Engine",
    "Error",
    "ForkedError",
    "Group",
    "InvalidArgumentError",
    "Listener",
    "Message",
    "MismatchError",
    "Path",
    "PeerLostError",
    "Request",
    "StalledError",
    "TimedOutError",
    "TruncatedError",
    "UnreachableError",
    "version",
]
