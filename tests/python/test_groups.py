"""Groups and their collectives, beside NumPy. One thread posts for every rank."""

import asyncio
import mmap
import unittest
from pathlib import Path

import numpy as np
from ranks import PATIENCE, MemoryStore, make_groups

import adverb

SIZE = 3
UNEVEN = [2, 0, 5]
REDUCTIONS = {"sum": np.add, "product": np.multiply, "min": np.minimum, "max": np.maximum}
BITWISE = {"bit_and": np.bitwise_and, "bit_or": np.bitwise_or, "bit_xor": np.bitwise_xor}
# The library reduces the first, sees the second as two numbers, and the third as bytes.
TYPES = ("int16", "complex64", "S3")


def inputs(dtype, length):
    """A row for each rank. Small numbers are exact in every type."""
    values = np.random.default_rng(length).integers(-4, 5, (SIZE, length))
    return (values + 1j * values[::-1] if "complex" in dtype else values).astype(dtype)


def blocks(values, counts):
    return np.split(values, np.cumsum(counts)[:-1])


class Collectives(unittest.TestCase):
    def setUp(self):
        self.groups = make_groups(self, SIZE)

    def each(self, post):
        for request in [post(group, group.rank) for group in self.groups]:
            request.wait(PATIENCE)

    def assert_same(self, actual, expected):
        self.assertEqual([row.tolist() for row in actual], [row.tolist() for row in expected])

    def check_allreduce(self, dtype, op, function):
        data = inputs(dtype, 37)
        out = np.zeros_like(data)
        self.each(lambda group, rank: group.allreduce(data[rank], out[rank], op=op))
        self.assert_same(out, [function.reduce(data, dtype=dtype)] * SIZE)

    def test_every_type_takes_its_reductions(self):
        whole = ["bool", *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))]
        cases = [(dtype, REDUCTIONS | BITWISE) for dtype in whole]
        cases += [(f"float{bits}", REDUCTIONS) for bits in (16, 32, 64)]
        cases += [(f"complex{bits}", {"sum": np.add}) for bits in (64, 128)]
        for dtype, reductions in cases:
            for op, function in reductions.items():
                with self.subTest(dtype=dtype, op=op):
                    self.check_allreduce(dtype, op, function)

    def test_a_long_average_in_place(self):
        data = inputs("float32", 300_001) * SIZE
        expected = data.mean(axis=0)
        self.each(lambda group, rank: group.allreduce(data[rank], op="average"))
        self.assert_same(data, [expected] * SIZE)

    def test_reduce_and_broadcast_write_only_where_they_must(self):
        data = inputs("int32", 5)
        before, total = data.copy(), data.sum(axis=0)
        self.each(lambda group, rank: group.reduce(data[rank], root=2))
        self.assert_same(data, [before[0], before[1], total])
        with Path(__file__).open("rb") as file:
            # Writing to it would be a segmentation fault.
            mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        texts = [bytearray(len(mapping)), mapping, bytearray(len(mapping))]
        self.each(lambda group, rank: group.broadcast(texts[rank], root=1))
        self.assertEqual([bytes(each) for each in texts], [Path(__file__).read_bytes()] * SIZE)

    def check_blocks(self, dtype, counts):
        lengths = counts or [4] * SIZE
        data = inputs(dtype, sum(lengths))
        parts, out = blocks(data[0], lengths), np.zeros_like(data)
        self.each(lambda g, r: g.gather(parts[r], out[r] if r else None, root=1, counts=counts))
        self.assert_same(out[1:], [data[0], np.zeros_like(data[0])])
        self.each(lambda g, r: g.allgather(parts[r], out[r], counts=counts))
        self.assert_same(out, [data[0]] * SIZE)
        own = [np.zeros(length, dtype) for length in lengths]
        self.each(lambda g, r: g.scatter(data[r] if r else None, own[r], root=2, counts=counts))
        self.assert_same(own, blocks(data[2], lengths))
        if dtype != "S3":
            self.each(lambda g, r: g.reduce_scatter(data[r], own[r], counts=counts))
            self.assert_same(own, blocks(data.sum(axis=0), lengths))
        out = [np.zeros(SIZE * length, dtype) for length in lengths]
        taken = [counts and [length] * SIZE for length in lengths]
        self.each(lambda g, r: g.all_to_all(data[r], out[r], counts=counts, out_counts=taken[r]))
        columns = zip(*(blocks(row, lengths) for row in data), strict=True)
        self.assert_same(out, map(np.concatenate, columns))

    def test_collectives_with_even_and_uneven_blocks(self):
        for dtype in TYPES:
            for counts in (None, UNEVEN):
                with self.subTest(dtype=dtype, counts=counts):
                    self.check_blocks(dtype, counts)

    def test_a_barrier_waits_for_the_last_rank_and_can_be_awaited(self):
        early = [group.barrier() for group in self.groups[1:]]
        self.assertRaises(TimeoutError, early[0].wait, 0.05)

        async def main():
            await asyncio.wait_for(asyncio.gather(*early, self.groups[0].barrier()), PATIENCE)

        asyncio.run(main())

    def test_messages_name_their_rank_and_make_a_path(self):
        first, _, last = self.groups
        self.assertIsNone(first.path(2))
        out = bytearray(2)
        last.send(0, 0x15, b"hi")
        self.assertEqual(first.recv(None, 0x10, out, ignore=0xF).wait(PATIENCE), (2, 0x15, None, 2))
        self.assertEqual((out, first.path(2).transport), (b"hi", "shm"))
        self.assertEqual((last.rank, last.size, last.local_size, last.hosts), (2, SIZE, SIZE, 1))

    def test_a_subset_has_its_own_ranks(self):
        self.groups = [self.groups[rank].subset([2, 0], name="ends") for rank in (2, 0)]
        out = [bytearray(2), bytearray(2)]
        self.each(lambda group, rank: group.allgather(b"ca"[rank : rank + 1], out[rank]))
        self.assertEqual((out, [group.rank for group in self.groups]), ([b"ca"] * 2, [0, 1]))

    def test_mistakes_are_refused_and_the_group_goes_on(self):
        group, four, six = self.groups[0], np.zeros(4), np.zeros(6)
        for words, post in (
            ("6 elements.*needs 4", lambda: group.allreduce(four, six)),
            ("float64 and the output int64", lambda: group.allreduce(four, four.astype(int))),
            ("no reduction 'bit_or'", lambda: group.allreduce(four, op="bit_or")),
            ("no reduction 'max'", lambda: group.allreduce(four.astype(complex), op="max")),
            ("no reduction None", lambda: group.allreduce(four, op=None)),
            ("read-only", lambda: group.allreduce(b"bytes")),
            ("rank is 3", lambda: group.broadcast(four, root=3)),
            ("rank is -1", lambda: group.recv(-1, 0, four)),
            ("rank is 4294967296", lambda: group.subset([0, 2**32])),
            ("output has 6 elements.*needs 12", lambda: group.allgather(four, six)),
            ("input has 6 elements.*needs 12", lambda: group.scatter(six, four)),
            ("2 counts for 3", lambda: group.allgather(four, six, counts=[4, 2])),
            ("a count is -1", lambda: group.allgather(four, six, counts=[4, 3, -1])),
            ("input has 4 elements.*needs 2", lambda: group.gather(four, six, counts=[2, 2, 2])),
            ("cannot share evenly", lambda: group.all_to_all(four, four)),
            ("output has 3 elements.*needs 6", lambda: group.all_to_all(six, four[:3])),
            ("overlap", lambda: group.allreduce(six[:4], six[2:])),
        ):
            with self.subTest(words):
                self.assertRaisesRegex(adverb.InvalidArgumentError, words, post)
        self.check_allreduce("int8", "sum", np.add)

    def test_ranks_that_disagree_get_an_error(self):
        for request in [g.allreduce(np.zeros(4 + g.rank // 2)) for g in self.groups]:
            self.assertRaisesRegex(adverb.MismatchError, "rank 2", request.wait, PATIENCE)


class Joining(unittest.TestCase):
    def test_without_a_launcher_the_process_is_alone(self):
        with adverb.Engine(interface="lo") as engine:
            group, out = adverb.Group.join(engine=engine), np.zeros(2)
            group.allreduce(np.ones(2), out).wait(PATIENCE)
            self.assertEqual((group.size, group.launcher, out.tolist()), (1, "none", [1, 1]))

    def test_a_rank_that_does_not_come_is_named(self):
        early, _ = make_groups(self, 2, timeout=0.2)
        self.assertRaisesRegex(adverb.StalledError, "rank 1", early.barrier().wait, PATIENCE)

    def test_a_store_with_another_group_s_keys_is_refused(self):
        store = MemoryStore()
        store.set("adverb/job/all", "earlier addresses")
        with adverb.Engine(interface="lo") as engine:
            for rank, size, words in ((1, 2, "name of its own"), (2, 2, "rank is 2"), (0, 0, "0")):
                with self.assertRaisesRegex(adverb.InvalidArgumentError, words):
                    adverb.Group.meet(store, rank, size, engine=engine, name="job")
        self.assertIn("adverb/job/1", store.values)


if __name__ == "__main__":
    unittest.main()
