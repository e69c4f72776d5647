"""Requests under asyncio."""

import asyncio
import threading
import unittest
from pathlib import Path
from unittest import mock

from ranks import PATIENCE, Pair, on_threads

import adverb
from adverb._core import Core
from adverb._library import lib


def run(coroutine):
    return asyncio.run(asyncio.wait_for(coroutine, PATIENCE))


async def started(awaitable):
    """Its task, which is then asleep."""
    task = asyncio.ensure_future(awaitable)
    await asyncio.sleep(0)
    return task


class Awaiting(Pair):
    async def echo(self, tag, steps):
        out = bytearray(1)
        for _ in range(steps):
            await self.far.recv(tag, out)
            await self.far.send(tag, out)

    async def ask(self, tag, steps):
        out, answers = bytearray(1), []
        for step in range(steps):
            await self.near.send(tag, bytes([step]))
            await self.near.recv(tag, out)
            answers += out
        return answers

    def test_connecting_and_a_long_message_need_no_thread_of_python_s(self):
        async def main():
            address, out = self.listener.address, bytearray(4 << 20)
            far, near = await asyncio.gather(
                self.listener.accept(), self.near_engine.connect(address)
            )
            await asyncio.gather(far.recv(1, out), near.send(1, b"x" * len(out)))
            return out.count(b"x"), threading.active_count()

        self.assertEqual(run(main()), (4 << 20, 1))

    def test_more_tasks_than_one_poll_takes(self):
        async def main():
            echoes = [self.echo(tag, 5) for tag in range(200)]
            return await asyncio.gather(*echoes, *(self.ask(tag, 5) for tag in range(200)))

        self.assertEqual(run(main())[200:], [list(range(5))] * 200)

    def test_loops_on_several_threads_share_an_engine(self):
        results = on_threads(lambda i: run((self.ask if i % 2 else self.echo)(i // 2, 200)), 4)
        self.assertEqual(results[1::2], [list(range(200))] * 2)

    def test_whoever_silences_the_descriptor_takes_what_has_ended(self):
        # Another loop may sleep on it, and this one may never collect again.
        received, core, arm = self.far.recv(1, bytearray(1)), self.far._core, lib.adv_engine_arm

        def end_and_arm(engine):
            self.near.send(1, b"x")
            received.wait(PATIENCE)
            return arm(engine)

        core.watch(received._key, print)
        with mock.patch.object(lib, "adv_engine_arm", end_and_arm):
            self.assertEqual(core.collect()[0], [print])

    def test_a_waiting_loop_sleeps_and_leaves_no_descriptor(self):
        async def main():
            before = set(Path("/proc/self/fd").iterdir())
            task = await started(self.far.recv(1, bytearray(1)))
            with mock.patch.object(Core, "collect", autospec=True, side_effect=Core.collect) as spy:
                await asyncio.sleep(0.2)
            self.near.send(1, b"x")
            await task
            return spy.call_count, set(Path("/proc/self/fd").iterdir()) - before

        self.carry(b"", bytearray())
        looks, descriptors = run(main())
        self.assertLess(looks, 10)
        self.assertEqual(descriptors, set())

    def test_cancelling_a_task_cancels_its_request_unless_it_is_shielded(self):
        async def main():
            plain, shielded = (self.far.recv(1, bytearray(1)) for _ in range(2))
            for awaitable in (plain, asyncio.shield(shielded)):
                with self.assertRaises(asyncio.TimeoutError):
                    await asyncio.wait_for(awaitable, 0.01)
            self.near.send(1, b"x")
            self.assertEqual((await shielded).size, 1)
            with self.assertRaises(adverb.CancelledError):
                await plain

        run(main())

    def test_closing_the_engine_wakes_its_tasks(self):
        async def main():
            task = await started(self.far_engine.recv_any(1, bytearray(1)))
            await asyncio.to_thread(self.far_engine.close)
            await task

        self.assertRaises(adverb.ClosedError, run, main())


if __name__ == "__main__":
    unittest.main()
