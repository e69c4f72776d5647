"""Data-parallel training. Each gradient is averaged while the backward pass computes the next.

DistributedDataParallel does the same, in buckets, and needs only the backend's name.

    torchrun --nproc-per-node 2 data_parallel.py
"""

import copy

import torch
import torch.distributed as dist
from torch import Tensor, nn

import adverb.torch  # noqa: F401 (An installed package needs no import.)

ROWS_PER_RANK = 32


def train(model: nn.Module, inputs: Tensor, targets: Tensor, pending: list[dist.Work]) -> float:
    optimizer = torch.optim.SGD(model.parameters(), lr=0.5)
    for _ in range(20):
        optimizer.zero_grad()
        loss = nn.functional.mse_loss(model(inputs), targets)
        loss.backward()
        while pending:
            pending.pop().wait()
        optimizer.step()
    return float(loss.item())


def main() -> None:
    dist.init_process_group("adverb")
    rank, size = dist.get_rank(), dist.get_world_size()
    torch.manual_seed(0)
    inputs = torch.randn(size * ROWS_PER_RANK, 64)
    targets = torch.sin(inputs[:, :8])
    model = nn.Sequential(
        nn.Linear(64, 256), nn.Tanh(), nn.Linear(256, 256), nn.Tanh(), nn.Linear(256, 8)
    )
    alone = copy.deepcopy(model)

    pending: list[dist.Work] = []

    def average(parameter: Tensor) -> None:
        pending.append(dist.all_reduce(parameter.grad, dist.ReduceOp.AVG, async_op=True))

    for parameter in model.parameters():
        parameter.register_post_accumulate_grad_hook(average)
    train(model, inputs.chunk(size)[rank], targets.chunk(size)[rank], pending)

    loss = train(alone, inputs, targets, [])
    torch.testing.assert_close(model.state_dict(), alone.state_dict())
    if rank == 0:
        print(f"{size} ranks trained the weights of one process, with a loss of {loss:.4f}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
