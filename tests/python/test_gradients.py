"""DDP, FSDP2 and pipelines give the gradients that they give with Gloo.

test_wheel.py runs this on the installed package. Nothing here imports adverb: torch finds it.
"""

import unittest

import torch
import torch._dynamo  # Quicker once than on every rank.
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.pipelining import PipelineStage, Schedule1F1B, ScheduleGPipe
from torch.nn.functional import mse_loss
from torch.nn.parallel import DistributedDataParallel
from torch_jobs import run_job

WIDTH = 131  # No number of ranks divides it.


def network(layers=3):
    torch.manual_seed(0)
    blocks = (nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.Tanh()) for _ in range(layers))
    return nn.Sequential(*blocks)


def batch(seed):
    return torch.randn(2, 12, WIDTH, generator=torch.Generator().manual_seed(seed))


def train(model, rank, whole=torch.clone):
    optimizer, gradients = torch.optim.SGD(model.parameters(), lr=0.5), []
    for step in range(3):
        optimizer.zero_grad()
        inputs, targets = batch(10 * step + rank)
        mse_loss(model(inputs), targets).backward()
        gradients += [whole(each.grad) + 0 for each in model.parameters() if each.grad is not None]
        optimizer.step()
    return gradients


def ddp(rank):
    return train(DistributedDataParallel(network(), bucket_cap_mb=0.05), rank)


def ddp_with_unused_parameters(rank):
    model = network()
    model.unused = nn.Parameter(torch.ones(3))
    options = {"find_unused_parameters": True, "gradient_as_bucket_view": True}
    return train(DistributedDataParallel(model, **options), rank)


def fsdp2(rank):
    model, mesh = network(), init_device_mesh("cpu", (dist.get_world_size(),))
    for module in (*model, model):
        fully_shard(module, mesh=mesh)
    return train(model, rank, lambda gradient: gradient.full_tensor())


def pipelines(rank):
    size, gradients = dist.get_world_size(), []
    for kind in (ScheduleGPipe, Schedule1F1B):
        part, (inputs, targets) = network(size)[rank], batch(0)
        schedule = kind(PipelineStage(part, rank, size, torch.device("cpu")), 4, loss_fn=mse_loss)
        schedule.step(
            *([inputs] if rank == 0 else []), target=targets if rank == size - 1 else None
        )
        gradients += [parameter.grad for parameter in part.parameters()]
    return gradients


class Gradients(unittest.TestCase):
    def assert_as_with_gloo(self, body):
        def named(rank):
            return dist.group.WORLD.name(), body(rank)

        # A sum of two has one order, so it must give the same bits.
        for size, tolerance in ((2, 0), (3, 1e-7)):
            ours, gloo = (run_job(named, size, backend) for backend in ("adverb", "gloo"))
            for (name, actual), (_, expected) in zip(ours, gloo, strict=True):
                self.assertEqual(name, "adverb")
                self.assertTrue(actual and all(each.abs().max() > 1e-4 for each in actual))
                torch.testing.assert_close(actual, expected, rtol=0, atol=tolerance)

    def test_the_default_backends_stay(self):
        self.assertNotIn("adverb", dist.Backend.default_device_backend_map.values())

    def test_ddp(self):
        self.assert_as_with_gloo(ddp)

    def test_ddp_with_unused_parameters(self):
        self.assert_as_with_gloo(ddp_with_unused_parameters)

    def test_fsdp2(self):
        self.assert_as_with_gloo(fsdp2)

    def test_pipelines(self):
        self.assert_as_with_gloo(pipelines)


if __name__ == "__main__":
    unittest.main()
