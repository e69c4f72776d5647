"""Makes the process groups that torch asks for."""

from typing import Any

import torch.distributed as dist

from adverb import Engine, Group
from adverb.torch._process_group import ProcessGroup
from adverb.torch._session import Session


def create(options: Any) -> ProcessGroup:
    name, timeout = options.group_id, options.timeout.total_seconds()
    world = dist.group.WORLD
    if options.global_ranks_in_group and isinstance(world, ProcessGroup):
        group = world.group.subset(options.global_ranks_in_group, name=name, timeout=timeout)
        return ProcessGroup(world.session, group, options.store, timeout)

    # A launcher's store outlives destroy_process_group, and still has the earlier addresses.
    store, rank = options.store, options.group_rank
    name = f"{name}/{store.add(f'adverb/meetings/{rank}', 1)}"
    engine = Engine()
    try:
        group = Group.meet(
            store, rank, options.group_size, engine=engine, name=name, timeout=timeout
        )
        # The store may be in the process of rank 0, which must not leave before all have read it.
        group.barrier().wait()
    except BaseException:
        engine.close()
        raise
    return ProcessGroup(Session(engine), group, store, timeout)
