"""A process group's name, time-out and end, and the work that it has posted."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from adverb import ClosedError, Error, Group, InvalidArgumentError, Request
from adverb.torch._session import Session
from adverb.torch._tensors import Copy
from adverb.torch._work import Kind, Work


class Base(dist.ProcessGroup):
    """It has no Backend objects, so it answers for them. C++ calls the names in camel case."""

    supports_coalescing = False
    supports_splitting = False
    supports_time_estimate = False

    def __init__(self, session: Session, group: Group, store: dist.Store, timeout: float) -> None:
        super().__init__(group.rank, group.size)
        self.session = session
        self._group: Group | None = group
        self._store = store
        self._timeout = timeout  # The library applies it to collectives, and names who is late.
        self._shorter_timeout: float | None = None
        self._pending: dict[Work, Kind] = {}
        self._name = self._description = ""
        session.add_group()

    @property
    def group(self) -> Group:
        if self._group is None:
            raise ClosedError("the process group has been destroyed. Make a new one.")
        return self._group

    @property
    def _device_types(self) -> list[torch.device]:
        return [torch.device("cpu"), torch.device("cuda")]

    def getBackendName(self) -> str:
        return "adverb"

    def getGroupName(self) -> str:
        return self._name

    def setGroupName(self, name: str) -> None:
        self._name = name

    def getGroupDesc(self) -> str:
        return self._description

    def setGroupDesc(self, description: str) -> None:
        self._description = description

    def get_group_store(self) -> dist.Store:
        return self._store

    def _get_backend(self, _device: torch.device) -> "Base":
        return self

    def _get_backend_name(self) -> str:
        return "adverb"

    def _has_hooks(self) -> bool:
        return False

    def _start_coalescing(self, _device: torch.device) -> None:
        raise NotImplementedError(
            "the backend adverb posts each operation at once. Coalesce without a device."
        )

    def set_timeout(self, timeout: timedelta) -> None:
        seconds = timeout.total_seconds()
        if not 0 < seconds <= self._timeout:
            raise InvalidArgumentError(
                f"the time-out can only be shortened from {self._timeout:g} s. Give a longer one "
                "to init_process_group or new_group."
            )
        self._shorter_timeout = seconds if seconds < self._timeout else None

    def shutdown(self) -> None:
        """Lets collectives and sends end, since other ranks need them to."""
        for work in self._pending_of(Kind.COLLECTIVE):
            with suppress(Error):
                work._end(work.patience)
        if self._group is not None:
            sends = [each for work in self._pending_of(Kind.SEND) for each in work.requests]
            self.session.last_sends.add(self._group, sends)
            if self.session.groups == 1:
                self.session.last_sends.finish(self._shorter_timeout or self._timeout)
        self._leave()

    def abort(self) -> None:
        for work in list(self._pending):
            for request in work.requests:
                request.cancel()
        self._leave()

    def _leave(self) -> None:
        if self._group is not None:
            self._group = None
            self._pending.clear()
            self.session.remove_group()

    def _pending_of(self, kind: Kind) -> list[Work]:
        return [work for work, its_kind in list(self._pending.items()) if its_kind is kind]

    def _work(
        self,
        requests: Sequence[Request[Any]],
        outputs: Sequence[Tensor] = (),
        copies: Sequence[Copy] = (),
        kind: Kind = Kind.COLLECTIVE,
    ) -> Work:
        pending = self._pending
        if pending:
            self._retire_some()
        timeout = self._shorter_timeout or (None if kind is Kind.COLLECTIVE else self._timeout)
        work = Work(self.session, pending, requests, outputs, copies, timeout)
        pending[work] = kind
        return work

    def _retire_some(self) -> None:
        """Frees work that nobody waits for, faster than it comes. The rest goes to the back."""
        for _ in range(min(len(self._pending), 2)):
            # Other threads take work out meanwhile.
            with suppress(StopIteration, KeyError, RuntimeError):
                work = next(iter(self._pending))
                if not work.is_completed():
                    self._pending[work] = self._pending.pop(work)
