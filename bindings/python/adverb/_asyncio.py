"""Lets an event loop sleep on an engine's descriptor, while any of its tasks awaits a request."""

import asyncio
import os
import weakref
from contextlib import suppress
from typing import Any

from adverb._core import Core
from adverb._errors import ClosedError
from adverb._request import Request


class _Reader:
    """Only its loop's thread uses it."""

    def __init__(self, loop: asyncio.AbstractEventLoop, core: Core) -> None:
        self._loop, self._core = loop, core
        self._tasks = 0
        self._descriptor = -1

    def enter(self) -> None:
        if self._tasks == 0:
            self._descriptor = self._core.open_descriptor()
            self._loop.add_reader(self._descriptor, self._read)
            self._loop.call_soon(self._read)
        self._tasks += 1

    def leave(self) -> None:
        self._tasks -= 1
        if self._tasks == 0:
            self._loop.remove_reader(self._descriptor)
            os.close(self._descriptor)

    def _read(self) -> None:
        due, may_sleep = self._core.collect()
        for watcher in due:
            watcher()
        if self._tasks and not may_sleep:
            self._loop.call_soon(self._read)


_readers: "weakref.WeakValueDictionary[tuple[asyncio.AbstractEventLoop, Core], _Reader]"
_readers = weakref.WeakValueDictionary()


async def end_of(request: Request[Any]) -> None:
    loop, core = asyncio.get_running_loop(), request._core
    ended = asyncio.Event()

    def watcher() -> None:
        # Another loop may collect it, or the thread that closes the engine.
        with suppress(RuntimeError):  # Our loop is closed.
            loop.call_soon_threadsafe(ended.set)

    reader = _readers.setdefault((loop, core), _Reader(loop, core))
    try:
        reader.enter()
    except ClosedError:
        return  # Which ends the request.
    try:
        if request._watch(watcher):
            await ended.wait()
    except asyncio.CancelledError:
        request.cancel()
        raise
    finally:
        core.unwatch(request._key, watcher)
        reader.leave()
