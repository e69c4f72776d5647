"""Jobs whose ranks are forked from the test, which saves each of them the import of torch."""

import multiprocessing
import os
import pickle
import tempfile
import time
import traceback
from collections.abc import Callable, Collection
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist

# Only a failing test waits this long.
PATIENCE = 240


def _rank(body: Callable[[int], object], rank: int, size: int, backend: str, folder: Path) -> None:
    os.environ |= {"ADVERB_INTERFACE": "lo", "GLOO_SOCKET_IFNAME": "lo"}
    torch.set_num_threads(1)
    try:
        store = dist.FileStore(str(folder / "store"))
        timeout = timedelta(seconds=PATIENCE / 2)
        dist.init_process_group(backend, store=store, rank=rank, world_size=size, timeout=timeout)
        result = body(rank)
        if dist.is_initialized():
            dist.destroy_process_group()
    except BaseException:
        (folder / f"error{rank}").write_text(f"rank {rank}: {traceback.format_exc()}")
        os._exit(1)
    (folder / f"result{rank}").write_bytes(pickle.dumps(result))


def run_job(
    body: Callable[[int], object], size: int, backend: str = "adverb", dying: Collection[int] = ()
) -> list[object]:
    """Returns what `body(rank)` returns on each rank, but for those that are meant to die."""
    with tempfile.TemporaryDirectory(prefix="adverb-job-") as name:
        folder, fork = Path(name), multiprocessing.get_context("fork")
        ranks = [
            fork.Process(target=_rank, args=(body, rank, size, backend, folder))
            for rank in range(size)
        ]
        deadline = time.monotonic() + PATIENCE
        try:
            for process in ranks:
                process.start()
            for process in ranks:
                process.join(max(deadline - time.monotonic(), 0))
            statuses = [process.exitcode for process in ranks]
        finally:
            for process in ranks:
                if process.is_alive():
                    process.kill()
        living = [rank for rank in range(size) if rank not in dying]
        if any(statuses[rank] != 0 for rank in living):
            errors = "\n".join(file.read_text() for file in sorted(folder.glob("error*")))
            raise AssertionError(f"the ranks ended with {statuses}\n{errors}")
        return [pickle.loads((folder / f"result{rank}").read_bytes()) for rank in living]


def job(size: int, **options: Any) -> Callable[[Callable[[Any, int], None]], Callable[[Any], None]]:
    """Makes a test of a method that takes the rank."""

    def decorate(method: Callable[[Any, int], None]) -> Callable[[Any], None]:
        def test(case: Any) -> None:
            run_job(lambda rank: method(case, rank), size, **options)

        return test

    return decorate
