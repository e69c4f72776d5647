"""What all objects of one engine share: its handle, the buffers in use, and who awaits what.

The library never calls Python. It would do so under the engine's lock, and wait there for the GIL.
"""

import atexit
import functools
import os
import sys
import threading
from collections import deque
from collections.abc import Callable
from ctypes import c_void_p
from typing import Any, TypeVar
from weakref import ref

from adverb._errors import ClosedError, check, error_of, exiting
from adverb._handle import Handle
from adverb._library import OK, PENDING, RESULT_SIZE, CResult, lib

T = TypeVar("T")
Watcher = Callable[[], None]

_BATCH = 64
_cores: "set[ref[Core]]" = set()


class Core:
    def __init__(self, handle: Handle) -> None:
        # By the key of a pending request, all that it uses. Not in the request, which may go first.
        self.in_use: dict[int, object] = {}
        # A request has no finalizer, which would swallow Ctrl-C. Its weak reference moves to
        # `dropped` without running any Python, and leads to its key and handle.
        self.requests: dict[ref[Any], tuple[int, c_void_p]] = {}
        self.short_sends: set[int] = set()  # The keys of those that a copy can stand in for.
        self.dropped: deque[ref[Any]] = deque()
        self.note_drop = self.dropped.append
        self._destroy_request = lib.adv_request_destroy
        # Finalizers and signal handlers may take both locks again. No peer delays the first.
        self.lock = threading.RLock()
        self._closing = threading.RLock()
        self.closed = False
        self.watchers: dict[int, list[Watcher]] = {}
        self._handle = handle
        self._borrowers: set[object] = set()
        self._results = (CResult * _BATCH)(CResult(RESULT_SIZE))
        # An engine that only its dropped requests keep gets no other chance.
        for other in _all():
            other.reap()
        _cores.add(ref(self, _cores.discard))
        _close_with_forked_child(os.getpid())

    def __del__(self) -> None:
        while self.requests:
            self._free(*self.requests.popitem()[1])

    def call(self, function: Callable[..., T], *arguments: object) -> T:
        """Passes the engine's handle first."""
        with self.lock:
            return self.call_blocking(function, *arguments)

    def call_blocking(self, function: Callable[..., T], *arguments: object) -> T:
        """If the engine is closed meanwhile, it is destroyed afterwards."""
        token = object()
        try:
            self._borrowers.add(token)
            if self.closed:
                raise error_of(ClosedError.status, "the engine has been closed. Make a new one.")
            return function(self._handle, *arguments)
        finally:
            self._borrowers.discard(token)
            if self.closed and self._handle:
                self.close()

    def close(self) -> None:
        """Each step may be repeated, so closing again finishes what Ctrl-C has cut short."""
        with self.lock:
            self.closed = True
            if self._borrowers:
                return
        with self._closing:
            self._let_short_sends_go()
            lib.adv_engine_wake(self._handle)
            self._handle.destroy()
        self.in_use.clear()
        self.reap()
        with self.lock:
            watchers, self.watchers = self.watchers, {}
        for each in watchers.values():
            for watcher in each:
                watcher()

    def reap(self) -> None:
        """Frees dropped requests that have ended. It passes over more pending ones than an
        operation adds, so each gets its turn."""
        dropped, patience = self.dropped, 2
        while dropped and patience:
            try:
                request = dropped.popleft()
                key, handle = self.requests[request]
            except LookupError:  # Another thread was quicker, or Ctrl-C struck before it was noted.
                continue
            if key in self.in_use and lib.adv_request_test(handle, None) == PENDING:
                dropped.append(request)
                patience -= 1
            else:
                del self.requests[request]
                self._free(key, handle)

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
        with self.lock:
            return ([], True) if self.closed else self.call(self._collect)

    def open_descriptor(self) -> int:
        """A copy of the engine's, so that closing the engine does not pull it from a sleeper."""
        return self.call(lambda engine: os.dup(check(lib.adv_engine_descriptor(engine))))

    def _let_short_sends_go(self) -> None:
        """An engine that is destroyed delivers only the short sends that have no request."""
        for _ in range(len(self.dropped)):
            try:
                request = self.dropped.popleft()
                key, handle = self.requests[request]
            except LookupError:  # As in `reap`.
                continue
            if key in self.short_sends:
                del self.requests[request]
                self._free(key, handle)
            else:
                self.dropped.append(request)

    def _free(self, key: int, handle: c_void_p) -> None:
        value, handle.value = handle.value, None
        self._destroy_request(value)
        self.short_sends.discard(key)
        self.in_use.pop(key, None)

    def _collect(self, engine: Handle) -> tuple[list[Watcher], bool]:
        due = self._poll(engine)
        if check(lib.adv_engine_arm(engine)) == OK:
            return due, True
        # Arming has silenced the descriptor for other loops too, and this one may not come back.
        return due + self._poll(engine), False

    def _poll(self, engine: Handle) -> list[Watcher]:
        due: list[Watcher] = []
        count = _BATCH
        while count == _BATCH:
            count = check(lib.adv_engine_poll(engine, self._results, _BATCH))
            for index in range(count):
                due += self.watchers.pop(self._results[index].user_data, ())
        return due


def _all() -> list[Core]:
    return [core for each in _cores.copy() if (core := each()) is not None]


def _after_fork() -> None:
    # The threads that held the locks, or would hear of an end, are not in the child.
    for core in _all():
        core.lock, core._closing = threading.RLock(), threading.RLock()
        core.watchers.clear()


def _at_exit() -> None:
    """Gives the last messages time to leave."""
    exiting.set()
    for core in _all():
        core.close()


def _after_other_threads() -> None:
    """Up to Python 3.12, a child's finalizers run before its threads are joined."""
    this = threading.current_thread()
    while others := [
        each
        for each in threading.enumerate()
        if each is not this and each.is_alive() and not each.daemon
    ]:
        if this is threading.main_thread():
            threading.Thread(target=_after_other_threads, name="adverb-exit", daemon=False).start()
            return
        others[0].join()
    _at_exit()


@functools.cache
def _close_with_forked_child(_process: int) -> None:
    """A child that multiprocessing has forked runs no inherited atexit handler, but finalizers."""
    package = sys.modules.get("multiprocessing")
    if package and package.parent_process() and package.get_start_method(True) != "spawn":
        from multiprocessing.util import Finalize

        Finalize(None, _after_other_threads, exitpriority=-sys.maxsize)


os.register_at_fork(after_in_child=_after_fork)
atexit.register(_at_exit)
