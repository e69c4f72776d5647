"""A convolutional network on images too large for one device. Each rank has a band of rows.

Before each convolution, neighbours swap the row at their border: the halo. In the backward pass
its gradient goes the other way.

    torchrun --nproc-per-node 3 spatial_parallel.py
"""

import copy
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

import adverb.torch  # noqa: F401 (An installed package needs no import.)

ROWS_PER_RANK = 16


def swap(up: Tensor, down: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the rows from above and below. Beyond the image they are zero, as padding is."""
    rank = dist.get_rank()
    above, below = up.new_zeros(up.shape), down.new_zeros(down.shape)
    works = []
    for peer, given, taken in ((rank - 1, up, above), (rank + 1, down, below)):
        if 0 <= peer < dist.get_world_size():
            works += [dist.isend(given, peer), dist.irecv(taken, peer)]
    for work in works:
        work.wait()
    return above, below


class WithHalo(torch.autograd.Function):
    @staticmethod
    def forward(_context: Any, band: Tensor) -> Tensor:
        above, below = swap(band[:, :, :1], band[:, :, -1:])
        return torch.cat([above, band, below], dim=2)

    @staticmethod
    def backward(_context: Any, gradient: Tensor) -> Tensor:
        above, below = swap(gradient[:, :, :1], gradient[:, :, -1:])
        own = gradient[:, :, 1:-1].clone()
        own[:, :, :1] += above
        own[:, :, -1:] += below
        return own


def on_band(layers: nn.ModuleList, band: Tensor) -> Tensor:
    for layer in layers:
        band = nn.functional.conv2d(WithHalo.apply(band), layer.weight, layer.bias, padding=(0, 1))
        band = band.tanh()
    return band


def main() -> None:
    dist.init_process_group("adverb")
    rank, size = dist.get_rank(), dist.get_world_size()
    torch.manual_seed(0)
    images = torch.randn(2, 4, size * ROWS_PER_RANK, 32)
    alone = nn.ModuleList(nn.Conv2d(4, 4, 3, padding=1) for _ in range(3))
    layers = copy.deepcopy(alone)

    band = on_band(layers, images.chunk(size, dim=2)[rank])
    band.square().mean().backward()
    for parameter in layers.parameters():
        dist.all_reduce(parameter.grad, dist.ReduceOp.AVG)

    whole = images
    for layer in alone:
        whole = layer(whole).tanh()
    whole.square().mean().backward()
    torch.testing.assert_close(band, whole.chunk(size, dim=2)[rank])
    for ours, expected in zip(layers.parameters(), alone.parameters(), strict=True):
        torch.testing.assert_close(ours.grad, expected.grad, rtol=1e-4, atol=1e-7)
    if rank == 0:
        print(f"{size} ranks found the output and the gradients of one process")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
