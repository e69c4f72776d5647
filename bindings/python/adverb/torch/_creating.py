"""Makes the process groups that torch asks for."""

import time
from typing import Any

import torch.distributed as dist

from adverb import Engine, Group, StalledError
from adverb._joining import erase_addresses
from adverb.torch._process_group import ProcessGroup
from adverb.torch._session import Session

# A launcher's store outlives destroy_process_group and restarts, and keeps what any of the earlier
# ranks have left. So each meeting has a new name, which a rank gets in answer to its own new id.
_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.001, 0.25


def _ask_name(store: dist.Store, rank: int, own: str) -> str:
    store.set(f"adverb/asks/{rank}", own)
    name: str = store.get(f"adverb/answers/{own}").decode()
    store.set(f"adverb/{name}/knows/{rank}", "")
    return name


def _tell_name(store: dist.Store, size: int, name: str, timeout: float) -> str:
    missing, pause, deadline = list(range(1, size)), _FIRST_PAUSE_S, time.monotonic() + timeout
    while missing:
        if time.monotonic() > deadline:
            raise StalledError(
                f"rank {missing[0]} of {size} has not made the process group within {timeout:g} s. "
                "See whether it runs, or raise the time-out."
            )
        for rank in missing:
            if store.check([key := f"adverb/asks/{rank}"]):
                store.set(f"adverb/answers/{store.get(key).decode()}", name)
        time.sleep(pause)
        pause = min(2 * pause, _LONGEST_PAUSE_S)
        missing = [rank for rank in missing if not store.check([f"adverb/{name}/knows/{rank}"])]
    return name


def create(options: Any) -> ProcessGroup:
    name, timeout = options.group_id, options.timeout.total_seconds()
    world = dist.group.WORLD
    if options.global_ranks_in_group and isinstance(world, ProcessGroup):
        group = world.group.subset(options.global_ranks_in_group, name=name, timeout=timeout)
        return ProcessGroup(world.session, group, options.store, timeout)

    store, rank, size = options.store, options.group_rank, options.group_size
    engine = Engine()
    try:
        own = f"{engine.id:x}"
        name = _ask_name(store, rank, own) if rank else _tell_name(store, size, own, timeout)
        group = Group.meet(store, rank, size, engine=engine, name=name, timeout=timeout)
        # The store may be in the process of rank 0, which must not leave before all have read it.
        group.barrier().wait()
        # An address admits whoever has it, and a TCPStore shows its keys to anyone who reaches it.
        if rank == 0:
            erase_addresses(store, name, size)
        group.barrier().wait()
    except BaseException:
        engine.close()
        raise
    return ProcessGroup(Session(engine), group, store, timeout)
