"""What all objects of one engine share: its handle, the buffers in use, and who awaits what.

The library never calls Python. It would do so under the engine's lock, and wait there for the GIL.
"""

import os
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from ctypes import c_void_p

from adverb._errors import ClosedError, check
from adverb._library import OK, PENDING, RESULT_SIZE, CResult, lib

Watcher = Callable[[], None]

_BATCH = 64
_cores: "weakref.WeakSet[Core]" = weakref.WeakSet()


class Core:
    def __init__(self, handle: c_void_p) -> None:
        # No finalizer takes it, and nothing waits for a peer under it.
        self.lock = threading.RLock()
        self.closed = False
        # By the key of a pending request, all that it uses. Not in the request, which may go first.
        self.in_use: dict[int, object] = {}
        self.dropped: deque[tuple[int, c_void_p]] = deque()
        self.watchers: dict[int, list[Watcher]] = {}
        self._handle = handle
        self._borrowers = 0
        self._results = (CResult * _BATCH)(CResult(RESULT_SIZE))
        _cores.add(self)

    @contextmanager
    def engine(self) -> Iterator[c_void_p]:
        """The handle. If another thread closes the engine meanwhile, it is destroyed afterwards."""
        with self.lock:
            if self.closed:
                raise ClosedError("the engine has been closed. Make a new one.")
            self._borrowers += 1
        try:
            yield self._handle
        finally:
            with self.lock:
                self._borrowers -= 1
                last = self.closed and self._borrowers == 0
            if last:
                self._destroy()

    def close(self) -> None:
        with self.lock:
            now = not self.closed and self._borrowers == 0
            self.closed = True
        if now:
            self._destroy()

    def _destroy(self) -> None:
        lib.adv_engine_wake(self._handle)
        lib.adv_engine_destroy(self._handle)
        self.reap(len(self.dropped))
        self.in_use.clear()
        with self.lock:
            watchers = [watcher for each in self.watchers.values() for watcher in each]
            self.watchers.clear()
        for watcher in watchers:
            watcher()

    def drop(self, key: int, request: c_void_p) -> None:
        """Takes over a request that the program no longer has."""
        if lib.adv_request_test(request, None) == PENDING:
            self.dropped.append((key, request))
        else:
            lib.adv_request_destroy(request)
            self.in_use.pop(key, None)

    def reap(self, most: int) -> None:
        with suppress(IndexError):
            for _ in range(most):
                self.drop(*self.dropped.popleft())

    def watch(self, key: int, watcher: Watcher) -> None:
        """`collect` will return it when the request ends, unless that has happened already."""
        with self.lock:
            self.watchers.setdefault(key, []).append(watcher)

    def unwatch(self, key: int, watcher: Watcher) -> bool:
        """False if it has been collected."""
        with self.lock:
            watchers = self.watchers.get(key, [])
            if watcher not in watchers:
                return False
            watchers.remove(watcher)
            if not watchers:
                del self.watchers[key]
            return True

    def collect(self) -> tuple[list[Watcher], bool]:
        """Returns the watchers of ended requests, and whether to sleep on the descriptor now."""
        due: list[Watcher] = []
        with suppress(ClosedError), self.engine() as engine, self.lock:
            count = check(lib.adv_engine_poll(engine, self._results, _BATCH))
            for index in range(count):
                due += self.watchers.pop(self._results[index].user_data, ())
            return due, check(lib.adv_engine_arm(engine)) == OK
        return due, True

    def open_descriptor(self) -> int:
        """A copy of the engine's, so that closing the engine does not pull it from a sleeper."""
        with self.engine() as engine:
            return os.dup(check(lib.adv_engine_descriptor(engine)))


def _after_fork() -> None:
    # The threads that held the locks, or would hear of an end, are not in the child.
    for core in _cores:
        core.lock = threading.RLock()
        core.watchers.clear()


os.register_at_fork(after_in_child=_after_fork)
