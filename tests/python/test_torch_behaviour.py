"""The backend's overlap, futures, failures and neighbours. Each test is a job."""

import functools
import multiprocessing
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
import unittest
from datetime import timedelta
from unittest import mock

import torch
import torch._dynamo  # DDP imports it, which is quicker once than on every rank.
import torch.distributed as dist
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks, powerSGD_hook
from torch.distributed.distributed_c10d import _abort_process_group
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader
from torch_jobs import PATIENCE, job, run_job

import adverb.torch

SHORT = timedelta(milliseconds=200)


def signal_to(rank):
    """Through the store, so that the backend gets no call."""
    dist.group.WORLD.get_group_store().set(f"to {rank}", "")


def await_signal(rank):
    store = dist.group.WORLD.get_group_store()
    store.get(f"to {rank}")
    store.delete_key(f"to {rank}")


def await_value(tensor, value):
    deadline = time.monotonic() + PATIENCE / 2
    while not (tensor == value).all():
        assert time.monotonic() < deadline, f"{tensor} never became {value}"
        os.sched_yield()


def future_threads():
    return [thread for thread in threading.enumerate() if thread.name == "adverb-futures"]


def linear():
    torch.manual_seed(0)
    return DistributedDataParallel(torch.nn.Linear(32, 32))


class Overlap(unittest.TestCase):
    @job(2)
    def test_an_all_reduce_ends_while_the_program_makes_no_call(self, rank):
        tensor = torch.full((4 << 20,), rank + 1.0)
        if rank == 0:
            work = dist.all_reduce(tensor, async_op=True)
            self.assertFalse(work.is_completed())
            signal_to(1)
            await_value(tensor, 3)
            await_signal(0)
            work.wait()
        else:
            await_signal(1)
            dist.all_reduce(tensor)
            signal_to(0)
        self.assertEqual(future_threads(), [])

    @job(2)
    def test_ddp_averages_a_bucket_within_the_backward_pass(self, rank):
        first, last = (torch.nn.Linear(512, 512) for _ in range(2))
        layers = torch.nn.Sequential(first, last)
        model = DistributedDataParallel(layers, bucket_cap_mb=0.5, gradient_as_bucket_view=True)
        for _ in range(2):  # DDP learns the order of the gradients.
            model(torch.ones(512)).sum().backward()
        model.zero_grad(set_to_none=False)
        seen = []

        def between_the_layers(_):
            if rank == 0:
                signal_to(1)  # So rank 0 cannot have waited for the bucket that it has posted.
            await_value(last.bias.grad, 1.5)
            seen.append(first.bias.grad.count_nonzero().item())

        def watch(_layer, _inputs, output):
            output.register_hook(between_the_layers)

        first.register_forward_hook(watch)
        loss = model(torch.ones(512)).sum() * (1 + rank)
        if rank == 1:
            await_signal(1)
        loss.backward()
        self.assertEqual(seen, [0])

    @job(2)
    def test_futures_complete_by_themselves(self, rank):
        tensors = [torch.full((3, 2), float(index)).t() for index in range(100)]
        if rank == 1:
            await_signal(1)
        works = [dist.all_reduce(tensor, async_op=True) for tensor in tensors]
        sums = [work.get_future().then(lambda done: done.value()[0].sum()) for work in works]
        if rank == 0:
            signal_to(1)
        self.assertEqual(torch.futures.wait_all(sums), [12 * index for index in range(100)])
        self.assertIs(works[1].result()[0], tensors[1])
        dist.destroy_process_group()
        self.assertEqual(future_threads(), [])

    @job(2)
    def test_a_callback_may_wait_for_an_earlier_future(self, rank):
        first, second = torch.ones(1), torch.ones(1)
        if rank == 0:
            futures = [dist.irecv(first, 1, tag=1).get_future()]
            futures.append(dist.irecv(second, 1, tag=2).get_future())

            def callback(_):
                signal_to(1)
                return futures[1].wait()[0].item()

            chained = futures[0].then(callback)
            signal_to(1)
            self.assertEqual(chained.wait(), 2)
        else:
            for tag in (1, 2):
                await_signal(1)
                dist.send(first * tag, 0, tag=tag)

    @job(2)
    def test_hooks_of_ddp_may_post_and_wait(self, rank):
        power = powerSGD_hook.PowerSGDState(
            None, matrix_approximation_rank=1, start_powerSGD_iter=2
        )
        for state, hook in (
            (None, default_hooks.fp16_compress_hook),
            (power, powerSGD_hook.powerSGD_hook),
        ):
            model = linear()
            model.register_comm_hook(state, hook)
            for _ in range(20):
                model.zero_grad()
                # The gradient has rank one, so PowerSGD loses nothing.
                model(torch.full((1, 32), 2.0 * rank)).sum().backward()
                torch.testing.assert_close(model.module.weight.grad, torch.ones(32, 32))

    @job(2)
    def test_a_barrier_ends_work_that_nobody_waits_for(self, rank):
        tensor = torch.ones(1000, 1000).t()
        dist.all_reduce(tensor, async_op=True)
        dist.barrier()
        self.assertTrue((tensor == 2).all())
        for _ in range(500):
            dist.all_reduce(torch.ones(1), async_op=True)
            dist.all_reduce(torch.ones(1))
        self.assertLess(len(dist.group.WORLD._pending), 10)

    @job(2)
    def test_pending_barriers_do_not_pile_up(self, rank):
        if rank == 1:
            await_signal(1)
        works = [dist.barrier(async_op=True) for _ in range(20)]
        if rank == 0:
            signal_to(1)
        self.assertEqual(len(works[-1].requests), 1)
        for work in works:
            work.wait()

    @job(1)
    def test_ctrl_c_while_getting_a_future_leaves_the_work_whole(self, _):
        work = dist.all_reduce(torch.ones(1), async_op=True)
        with mock.patch.object(dist.group.WORLD.session, "after", side_effect=KeyboardInterrupt):
            self.assertRaises(KeyboardInterrupt, work.get_future)
        self.assertTrue(work.get_future().done())


class Neighbours(unittest.TestCase):
    @job(2)
    def test_forked_loaders_beside_pending_work(self, rank):
        model, tensor = linear(), torch.ones(1 << 20)
        for epoch in range(1, 4):
            work = dist.all_reduce(tensor, async_op=True) if rank == 0 else None
            loader = DataLoader(torch.ones(8, 32), 2, num_workers=2, multiprocessing_context="fork")
            batches = iter(loader)
            (work or dist.all_reduce(tensor, async_op=True)).get_future().wait()
            self.assertTrue((tensor == 2**epoch).all())
            for batch in batches:
                model(batch * rank).sum().backward()
            self.assertTrue((model.module.weight.grad == 4 * epoch).all())

    @job(3, backend="gloo")
    def test_a_group_within_a_job_of_gloo(self, rank):
        group, tensor = dist.new_group([0, 2], backend="adverb"), torch.ones(1)
        if rank != 1:
            dist.all_reduce(tensor, group=group)
            self.assertEqual((tensor.item(), group.name()), (2, "adverb"))

    def test_starting_again_with_the_same_store(self):
        def body(rank):
            for _ in range(5):
                dist.destroy_process_group()
                store = dist.FileStore(f"{folder}/store")
                dist.init_process_group("adverb", store=store, rank=rank, world_size=2)
                tensor = torch.ones(1 << 20)
                dist.all_reduce(tensor, async_op=True)
            dist.destroy_process_group()
            return tensor.sum().item()

        with tempfile.TemporaryDirectory() as folder:
            self.assertEqual(run_job(body, 2), [2 << 20] * 2)

    def test_a_restart_after_an_attempt_that_only_one_rank_made(self):
        def start(early, rank, timeout=timedelta(seconds=PATIENCE / 2)):
            store = dist.FileStore(f"{folder}/{early}")
            store.set_timeout(timeout)
            dist.init_process_group("adverb", None, timeout, 2, rank, store)

        def fail_alone(early):
            words = ["rank 1 of 2 has not made", "(?i)time"][early]
            self.assertRaisesRegex(RuntimeError, words, start, early, early, SHORT)

        def body(early, rank):
            dist.destroy_process_group()
            start(early, rank)
            dist.barrier()

        fork = multiprocessing.get_context("fork")
        with tempfile.TemporaryDirectory() as folder:
            for early in range(2):
                attempt = fork.Process(target=fail_alone, args=[early])
                attempt.start()
                attempt.join()
                self.assertEqual(attempt.exitcode, 0)
                run_job(functools.partial(body, early), 2)

    def test_exit_ends_futures_quietly_and_a_later_handler_may_destroy_the_group(self):
        code = (
            "import atexit, torch, torch.distributed as dist, adverb.torch\n"
            "atexit.register(dist.destroy_process_group)\n"
            "dist.init_process_group('adverb', store=dist.HashStore(), rank=0, world_size=1)\n"
            "dist.irecv(torch.ones(1)).get_future().add_done_callback(lambda _: print('ended'))\n"
        )
        command, variables = [sys.executable, "-c", code], os.environ | {"ADVERB_INTERFACE": "lo"}
        done = subprocess.run(command, env=variables, capture_output=True, text=True, check=False)
        self.assertEqual((done.returncode, done.stdout, done.stderr), (0, "ended\n", ""))


class Failures(unittest.TestCase):
    @job(3, dying=[1])
    def test_a_killed_rank_is_named_also_by_ddp(self, rank):
        model, others = linear(), dist.new_group([0, 2])
        dist.barrier()
        if rank == 1:
            await_signal(1)
            os.kill(os.getpid(), signal.SIGKILL)
        loss = model(torch.ones(32)).sum()
        dist.barrier(others)
        work = dist.all_reduce(torch.ones(1), async_op=True)
        future = work.get_future()
        if rank == 0:
            signal_to(1)
        self.assertRaisesRegex(RuntimeError, "rank 1", future.wait)
        self.assertRaisesRegex(adverb.PeerLostError, "rank 1", work.wait)
        self.assertFalse(work.is_success())
        self.assertRaisesRegex(RuntimeError, "rank 1", loss.backward)
        dist.barrier(others)

    @job(2)
    def test_ranks_that_disagree_are_told(self, rank):
        group = dist.new_group()
        with self.assertRaisesRegex(adverb.MismatchError, "float32.*int32|int32.*float32"):
            dist.all_reduce(torch.ones(4, dtype=[torch.float32, torch.int32][rank]), group=group)
        dist.barrier()

    @job(2)
    def test_a_message_that_is_shorter_than_the_tensor_is_refused(self, rank):
        def batch(out):
            dist.batch_isend_irecv([dist.P2POp(dist.irecv, out, 0)])[0].wait()

        ways = (
            lambda out: dist.recv(out, 0),
            dist.recv,
            batch,
            lambda out: dist.irecv(out, 0).get_future().wait(),
        )
        for count in (4, 1 << 18):
            for sent in (torch.ones(count - 1), torch.ones(count).half(), torch.ones(0)):
                for receive in ways:
                    out = torch.zeros(count)
                    if rank == 0:
                        dist.send(sent, 1)
                    else:
                        words = f"{sent.nbytes} bytes .* does not fill a buffer of {out.nbytes}"
                        self.assertRaisesRegex(RuntimeError, words, receive, out)
                        self.assertFalse(out.any())
        dist.barrier()

    @job(2)
    def test_destroying_the_last_group_waits_for_the_sends_of_every_group(self, rank):
        group, tensor = dist.new_group(), torch.full((1 << 20,), 1.0 - rank)
        store = dist.group.WORLD.get_group_store()
        if rank == 0:
            dist.isend(tensor, 1, group)
            dist.destroy_process_group(group)
            threading.Timer(0.2, store.set, ("destroying", "")).start()
            dist.destroy_process_group()
        else:
            store.get("destroying")
            dist.recv(tensor, 0, group)
            self.assertTrue(tensor.all())

    @job(2)
    def test_ranks_that_both_leave_do_not_wait_for_each_other_s_sends(self, rank):
        work = dist.isend(torch.ones(1 << 20), 1 - rank)
        dist.barrier()
        start = time.monotonic()
        dist.destroy_process_group()
        self.assertLess(time.monotonic() - start, PATIENCE / 2)  # The group's time-out.
        self.assertTrue(work.is_completed())

    @job(2)
    def test_the_group_s_time_out_names_who_is_late(self, rank):
        group = dist.new_group(timeout=SHORT)
        if rank == 0:
            self.assertRaisesRegex(TimeoutError, "0.2 s", dist.recv, torch.ones(1), 1, group)
            self.assertRaisesRegex(adverb.StalledError, "rank 1", dist.barrier, group)
        dist.barrier()

    @job(2)
    def test_a_wait_that_times_out_leaves_the_work_pending(self, rank):
        tensor, world = torch.ones(1), dist.group.WORLD
        if rank == 0:
            self.assertRaisesRegex(ValueError, "shortened", world.set_timeout, timedelta(days=1))
            world.set_timeout(SHORT / 2)
            work = dist.all_reduce(tensor, async_op=True)
            self.assertRaisesRegex(TimeoutError, "0.1 s", work.wait)
            self.assertRaisesRegex(TimeoutError, "0.2 s", work.wait, SHORT)
            self.assertRaisesRegex(TimeoutError, "0.05 s", work.wait, 0.05)
            signal_to(1)
            work.wait(timedelta(seconds=PATIENCE))
        else:
            await_signal(1)
            dist.all_reduce(tensor)
        self.assertEqual(tensor.item(), 2)

    @job(2)
    def test_aborting_ends_pending_work_on_every_rank(self, rank):
        group = dist.new_group()
        if rank == 0:
            works = [dist.barrier(group, async_op=True), dist.irecv(torch.ones(1), 1, group)]
            _abort_process_group(group)
            for work in works:
                self.assertRaises(adverb.CancelledError, work.wait)
            self.assertRaises(adverb.ClosedError, group.barrier)
        dist.barrier()
        if rank == 1:
            self.assertRaisesRegex(adverb.Error, "rank 0", dist.barrier, group)
        dist.barrier()

    @job(2)
    def test_destroying_the_last_group_fails_its_pending_futures(self, rank):
        future = dist.irecv(torch.ones(1), tag=9).get_future()
        dist.barrier()
        dist.destroy_process_group()
        self.assertRaisesRegex(RuntimeError, "ClosedError", future.wait)


if __name__ == "__main__":
    unittest.main()
