"""A connection to one peer."""

import itertools
from ctypes import c_uint64, sizeof
from typing import NamedTuple

from adverb._buffers import buffer_of
from adverb._core import Core
from adverb._errors import below, check
from adverb._handle import Handle, Uncopyable
from adverb._library import COptions, CPath, CResult, lib, text
from adverb._request import Request, nothing, options_for

TAGS = 1 << 64
_CHANNELS = 1 << 32


class Message(NamedTuple):
    """What a receive or a probe found."""

    size: int
    """In bytes."""
    tag: int
    endpoint: "Endpoint | None" = None
    """The sender, if it has been accepted and is not in a group."""
    rank: int | None = None
    """The sender, in a group."""


class Path(NamedTuple):
    """How data reaches a peer."""

    transport: str
    """One of "verbs", "shm" and "tcp"."""
    device: str
    description: str
    why: str
    """One line for each better path that was refused."""
    peer: str

    def __str__(self) -> str:
        return self.description


def path_of(core: Core, endpoint: Handle | int) -> Path:
    path = CPath(sizeof(CPath))
    with core.lock:  # Its strings last until the next call.
        check(lib.adv_endpoint_path(endpoint, path))
        return Path(*(text(getattr(path, field)) for field in Path._fields))


def matching(stream: int, channel: int, ignore: int = 0) -> COptions:
    options = options_for(stream)
    if channel or ignore:
        options.channel = below(_CHANNELS, channel, "the channel")
        options.ignore = below(TAGS, ignore, "the mask")
    return options


def message_arguments(tag: int, data: object, written: bool) -> tuple[tuple[int, ...], int, object]:
    """Returns the tag, address and size; the CUDA stream; and what keeps the memory alive."""
    buffer = buffer_of(data, written)
    size = buffer.count * buffer.element.size
    return (below(TAGS, tag, "the tag"), buffer.address, size), buffer.stream, buffer


class Endpoint(Uncopyable):
    """Comes from `Engine.connect` or `Listener.accept`. Dropping it ends the connection, once its
    operations have ended."""

    def __init__(self, engine: object, core: Core, handle: int) -> None:
        self._engine, self._core = engine, core
        self._handle = Handle(lib.adv_endpoint_destroy, handle)

    def send(self, tag: int, data: object, *, channel: int = 0) -> Request[None]:
        """Ends when `data` may be changed. A long message waits for its receive."""
        message, stream, buffer = message_arguments(tag, data, written=False)
        arguments, options = (self._handle, *message), matching(stream, channel)
        return Request(
            self._core, lib.adv_send, arguments, options, (self, buffer), nothing, message[-1]
        )

    def recv(self, tag: int, out: object, *, channel: int = 0, ignore: int = 0) -> Request[Message]:
        """Takes the oldest message whose tag matches, but for the bits of `ignore`."""
        message, stream, buffer = message_arguments(tag, out, written=True)
        arguments, options = (self._handle, *message), matching(stream, channel, ignore)
        return Request(self._core, lib.adv_recv, arguments, options, (self, buffer), self._message)

    def probe(self, tag: int, *, channel: int = 0, ignore: int = 0) -> Request[Message]:
        """Describes the message that `recv` would take, once there is one."""
        arguments = (self._handle, below(TAGS, tag, "the tag"))
        options = matching(0, channel, ignore)
        return Request(self._core, lib.adv_probe, arguments, options, self, self._message)

    def flush(self) -> Request[None]:
        """Ends when the peer's engine has all that was sent before."""
        return Request(self._core, lib.adv_flush, (self._handle,), options_for(), self, nothing)

    def close(self) -> Request[None]:
        """Flushes, then ends the connection."""
        return Request(self._core, lib.adv_close, (self._handle,), options_for(), self, nothing)

    @property
    def peer_id(self) -> int:
        """The `id` of the peer's engine."""
        return int(lib.adv_endpoint_peer_id(self._handle))

    @property
    def path(self) -> Path:
        return path_of(self._core, self._handle)

    @property
    def counters(self) -> dict[str, int]:
        counters, value = {}, c_uint64()
        names = itertools.takewhile(bool, map(lib.adv_counter_name, itertools.count()))
        for index, name in enumerate(names):
            check(lib.adv_endpoint_counter(self._handle, index, value))
            counters[text(name)] = value.value
        return counters

    def _message(self, result: CResult) -> Message:
        return Message(result.size, result.tag, self)
