"""What torch gets for an operation."""

import enum
import threading
import time
from collections.abc import Sequence
from contextlib import nullcontext
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.futures import Future

from adverb import Error, Request, TimedOutError
from adverb.torch._session import Session
from adverb.torch._tensors import Copy, copy_back


class Kind(enum.Enum):
    COLLECTIVE = enum.auto()
    SEND = enum.auto()
    RECEIVE = enum.auto()


class Work(dist.Work):
    def __init__(
        self,
        session: Session,
        pending: dict["Work", Kind],
        requests: Sequence[Request[Any]],
        outputs: Sequence[Tensor],
        copies: Sequence[Copy],
        timeout: float | None,
    ) -> None:
        """It takes itself out of `pending` when it has ended."""
        super().__init__()
        self.requests = requests
        self.is_barrier = False
        self.earlier: Sequence[Work] = ()  # A barrier ends after these.
        self.patience = timeout
        self._session, self._pending = session, pending
        self._outputs, self._copies = outputs, copies
        self._lock = threading.Lock()
        self._future: Future | None = None

    def wait(self, timeout: timedelta | float | None = None) -> bool:
        """Blocks this thread, for CUDA tensors too. A time-out leaves the work pending."""
        seconds = timeout.total_seconds() if isinstance(timeout, timedelta) else timeout or 0
        self._end(seconds if seconds > 0 else self.patience)
        if self._future is not None:
            self._future.wait()  # The program may take its value next.
        return True

    def synchronize(self) -> None:
        self.wait()

    def block_current_stream(self) -> None:
        self.wait()

    def is_completed(self) -> bool:
        if not all(request.test() for request in self.requests):
            return False
        self._outcome()
        return True

    def is_success(self) -> bool:
        return self.exception() is None

    def exception(self) -> Exception | None:
        return self._outcome() if self.is_completed() else None

    def result(self) -> list[Tensor]:
        self.wait()
        return list(self._outputs)

    def source_rank(self) -> int:
        return int(self.requests[0].wait(self.patience).rank)

    _source_rank = source_rank

    def get_future(self) -> Future:
        if self._future is None:
            devices = list({each.device for each in self._outputs if each.is_cuda})
            ended = Future(devices=devices)
            # Raising in a callback is the only way to give a future an error that C++ sees.
            future = ended.then(self._value)

            def complete() -> None:
                # Callbacks may post, and a new thread starts on the first GPU.
                with torch.cuda.device(devices[0]) if devices else nullcontext():
                    ended.set_result(None)

            self._session.after(self.requests, complete)
            # Last, so that Ctrl-C leaves no future here that nobody completes.
            self._future = future
        return self._future

    def _value(self, _: Future) -> list[Tensor]:
        self._end(None)
        return list(self._outputs)

    def _outcome(self) -> Exception | None:
        try:
            self._end(None)
        except Exception as error:
            return error
        return None

    def _end(self, timeout: float | None) -> None:
        try:
            if timeout is None:
                for request in self.requests:
                    request.wait()
            else:
                self._wait_within(timeout)
        except Error:
            if all(request.test() for request in self.requests):
                self._pending.pop(self, None)
            raise
        try:
            for work in self.earlier:
                work._end(None)
            self.earlier = ()
            if self._copies:
                with self._lock:
                    copy_back(self._copies)
                    self._copies = ()
        finally:
            self._pending.pop(self, None)  # Until now, a barrier must find it.

    def _wait_within(self, timeout: float) -> None:
        deadline = time.monotonic() + timeout
        try:
            for request in self.requests:
                request.wait(max(deadline - time.monotonic(), 0))
        except TimedOutError:
            raise TimedOutError(
                f"the operation is still pending after {timeout:g} s. See whether the other ranks "
                "have posted theirs, or raise the time-out."
            ) from None
