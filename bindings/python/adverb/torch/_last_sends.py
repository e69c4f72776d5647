"""Sends that are still pending when their process group is destroyed."""

import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from adverb import Error, Group, Request

_ANY_TAG = (1 << 64) - 1
# While a rank waits for its sends, it looks this often for messages to discard.
_PAUSE_S = 0.02


class LastSends:
    """They go on until the last group goes, which must not close the engine under them."""

    def __init__(self) -> None:
        self._sends: dict[Group, list[Request[Any]]] = {}

    def add(self, group: Group, sends: Sequence[Request[Any]]) -> None:
        self._forget_ended()
        self._sends[group] = list(sends)

    def finish(self, timeout: float) -> None:
        """Discards what arrives meanwhile, since its sender may be waiting here for this rank."""
        groups, deadline = list(self._sends), time.monotonic() + timeout
        discards: dict[Group, Request[Any]] = {}
        while self._forget_ended() and time.monotonic() < deadline:
            ready = [each for each in groups if each not in discards or discards[each].test()]
            for group in ready:
                discards[group] = group.recv(None, 0, bytearray(), ignore=_ANY_TAG)
            if not ready:
                with suppress(Error):
                    next(iter(self._sends.values()))[0].wait(_PAUSE_S)

    def _forget_ended(self) -> bool:
        """True if any is left."""
        for group, sends in list(self._sends.items()):
            sends[:] = [send for send in sends if not send.test()]
            if not sends:
                del self._sends[group]
        return bool(self._sends)
