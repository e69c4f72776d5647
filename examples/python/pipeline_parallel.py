"""A convolutional network with one stage on each rank. Micro-batches keep all stages busy.

torchrun --nproc-per-node 2 pipeline_parallel.py
"""

import copy

import torch
import torch.distributed as dist
from torch import Tensor, nn

import adverb.torch  # noqa: F401 (An installed package needs no import.)

MICRO_BATCHES = 4
SHAPE = (2, 8, 16, 16)  # Of a micro-batch, between any two stages.


def step(stage: nn.Module, images: Tensor, targets: Tensor) -> None:
    """All forward passes, and then all backward passes. A tag tells the micro-batches apart."""
    rank, last = dist.get_rank(), dist.get_world_size() - 1
    passes, sends = [], []
    for tag, given in enumerate(images.chunk(MICRO_BATCHES)):
        taken = given if rank == 0 else torch.empty(SHAPE, requires_grad=True)
        if rank > 0:
            dist.recv(taken.detach(), rank - 1, tag=tag)
        made = stage(taken)
        if rank < last:
            sends.append(dist.isend(made.detach(), rank + 1, tag=tag))
        passes.append((taken, made))

    for tag, (taken, made) in enumerate(passes):
        if rank == last:
            target = targets.chunk(MICRO_BATCHES)[tag]
            (nn.functional.mse_loss(made, target) / MICRO_BATCHES).backward()
        else:
            gradient = torch.empty(SHAPE)
            dist.recv(gradient, rank + 1, tag=tag)
            made.backward(gradient)
        if rank > 0:
            sends.append(dist.isend(taken.grad, rank - 1, tag=tag))
    for work in sends:
        work.wait()


def main() -> None:
    dist.init_process_group("adverb")
    rank, size = dist.get_rank(), dist.get_world_size()
    torch.manual_seed(0)
    images, targets = torch.randn(2, MICRO_BATCHES * SHAPE[0], *SHAPE[1:])
    stages = (nn.Sequential(nn.Conv2d(8, 8, 3, padding=1), nn.Tanh()) for _ in range(size))
    alone = nn.Sequential(*stages)
    stage = copy.deepcopy(alone[rank])

    step(stage, images, targets)

    nn.functional.mse_loss(alone(images), targets).backward()
    for ours, expected in zip(stage.parameters(), alone[rank].parameters(), strict=True):
        torch.testing.assert_close(ours.grad, expected.grad, rtol=1e-4, atol=1e-7)
    if rank == 0:
        print(f"{size} ranks found the gradients of one process")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
