"""The ways in which the ranks of a group find each other. Each gives the group's handle."""

import threading
from collections.abc import Sequence
from ctypes import c_char_p, c_uint32, sizeof
from typing import Protocol

from adverb._core import Core
from adverb._errors import InvalidArgumentError, below, c_text, check, nanoseconds
from adverb._handle import Handle
from adverb._library import CGroupOptions, lib, text
from adverb._request import SIGNAL_PATIENCE_NS

_RANKS = 1 << 31


class Store(Protocol):
    def set(self, key: str, value: str, /) -> object: ...

    def get(self, key: str, /) -> str | bytes:
        """Waits until the key has been set."""


def group_options(name: str, timeout: float | None) -> CGroupOptions:
    # The library takes zero for the default.
    patience = 0 if timeout is None else max(nanoseconds(timeout), 1)
    return CGroupOptions(sizeof(CGroupOptions), c_text(name, "the name") or None, patience)


def through_launcher(core: Core, options: CGroupOptions) -> Handle:
    """The library blocks, so it runs on a thread that Ctrl-C can leave behind."""
    group, errors = Handle(lib.adv_group_destroy), []

    def join() -> None:
        try:
            check(core.call_blocking(lib.adv_group_join, options, group))
        except Exception as error:
            errors.append(error)

    thread = threading.Thread(target=join, name="adverb-join", daemon=True)
    thread.start()
    while thread.is_alive():
        thread.join(SIGNAL_PATIENCE_NS / 1e9)
    if errors:
        raise errors.pop()
    return group


def _address_of(engine: Handle) -> str:
    address = c_char_p()
    check(lib.adv_group_address(engine, address))
    return text(address.value)


def _prefix(name: str) -> str:
    return f"adverb/{name}/"


def erase_addresses(store: Store, name: str, size: int) -> None:
    """Once every rank has its group. Not every store can delete a key."""
    for key in ("all", *range(1, size)):
        store.set(f"{_prefix(name)}{key}", "")


def through_store(core: Core, store: Store, rank: int, size: int, options: CGroupOptions) -> Handle:
    """With the keys of the C++ API, so that ranks in both languages can meet."""
    if below(_RANKS, size, "the size") == 0:
        raise InvalidArgumentError("the size is 0. A group has at least one rank.")
    rank = below(size, rank, "the rank")
    prefix, own = _prefix(text(options.name)), core.call(_address_of)

    def get(key: object) -> str:
        value = store.get(f"{prefix}{key}")
        return value if isinstance(value, str) else text(value)

    # Rank 0 collects them, so that the store's load grows with the size and not its square.
    if rank == 0:
        addresses = [own, *map(get, range(1, size))]
        store.set(f"{prefix}all", " ".join(addresses))
    else:
        store.set(f"{prefix}{rank}", own)
        addresses = get("all").split(" ")
    if len(addresses) != size or addresses[rank] != own:
        raise InvalidArgumentError(
            f"the store's key {prefix + 'all'!r} does not have this process as rank {rank} of "
            f"{size}. Give all ranks one size, and each group a store or a name of its own."
        )

    group = Handle(lib.adv_group_destroy)
    texts = (c_char_p * size)(*(c_text(each, "an address") for each in addresses))
    check(core.call(lib.adv_group_create, texts, size, options, group))
    return group


def within(parent: Handle, ranks: Sequence[int], options: CGroupOptions) -> Handle:
    group = Handle(lib.adv_group_destroy)
    check(lib.adv_group_subset(parent, (c_uint32 * len(ranks))(*ranks), len(ranks), options, group))
    return group
