"""Each operation of torch.distributed beside what one process computes. Each test is a job."""

import tempfile
import unittest
import warnings

import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from torch.distributed import ReduceOp, checkpoint
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Replicate, Shard, distribute_tensor
from torch_jobs import job

import adverb.torch

SIZE = 3
RANKS = range(SIZE)


def of(rank, *shape, dtype=torch.float32):
    """The tensor of a rank. Small numbers are exact in every type."""
    values = torch.randint(0, 4, shape, generator=torch.Generator().manual_seed(rank))
    return (values * (1 + 2j) if dtype.is_complex else values).to(dtype)


def total(*shape, ranks=RANKS):
    return sum(of(rank, *shape) for rank in ranks)


def same(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def strided(tensor):
    """The same values, with gaps between them."""
    return torch.stack([tensor, tensor], dim=-1)[..., 0]


# Every operation takes both.
LAYOUTS = (torch.clone, strided)


class Operations(unittest.TestCase):
    @job(SIZE)
    def test_all_reduce_of_every_type(self, rank):
        floats = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
        whole = [torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64]
        for op, function, dtypes in (
            (ReduceOp.SUM, torch.add, [*floats, *whole, torch.complex64, torch.complex128]),
            (ReduceOp.PRODUCT, torch.mul, floats + whole),
            (ReduceOp.MIN, torch.minimum, floats + whole),
            (ReduceOp.MAX, torch.maximum, floats + whole),
            (ReduceOp.BAND, torch.bitwise_and, whole),
            (ReduceOp.BOR, torch.bitwise_or, whole),
            (ReduceOp.BXOR, torch.bitwise_xor, whole),
        ):
            for dtype in dtypes:
                all_of_them = [of(each, 33, dtype=dtype) for each in RANKS]
                tensor = all_of_them[rank].clone()
                dist.all_reduce(tensor, op)
                same(tensor, function(function(*all_of_them[:2]), all_of_them[2]))
                if dtype == torch.bool:
                    self.assertLessEqual(tensor.view(torch.uint8).max(), 1)

    @job(SIZE)
    def test_all_reduce_of_every_shape_and_layout(self, rank):
        for shape in ((), (0, 3), (5, 7), (1001, 1001)):
            for layout in (*LAYOUTS, lambda tensor: tensor.t().contiguous().t()):
                tensor = layout(of(rank, *shape) * SIZE)
                dist.all_reduce(tensor, ReduceOp.AVG)
                same(tensor, total(*shape))
        parameter = strided(of(rank, 4)).requires_grad_()
        dist.all_reduce(parameter)
        same(parameter.detach(), total(4))
        conjugate = of(rank, 4, dtype=torch.complex64)
        conjugate = conjugate.conj() if rank == 0 else conjugate.conj().resolve_conj()
        dist.group.WORLD.allreduce([conjugate]).wait()
        same(conjugate.resolve_conj(), total(4) * (1 - 2j))

    @job(SIZE)
    def test_operations_with_a_root(self, rank):
        for layout in LAYOUTS:
            tensor = layout(of(rank, 2, 3))
            dist.broadcast(tensor, src=1)
            same(tensor, of(1, 2, 3))
            tensor = layout(of(rank, 2, 3))
            dist.reduce(tensor, dst=2)
            same(tensor, total(2, 3) if rank == 2 else of(rank, 2, 3))
            blocks = [layout(torch.zeros(2, 3)) for _ in RANKS] if rank == 1 else None
            dist.gather(layout(of(rank, 2, 3)), blocks, dst=1)
            same(blocks, [of(each, 2, 3) for each in RANKS] if rank == 1 else None)
            tensor = layout(torch.zeros(2, 3))
            dist.scatter(tensor, blocks, src=1)
            same(tensor, of(rank, 2, 3))
        if hasattr(dist, "gather_single"):
            whole = torch.zeros(SIZE * 4) if rank == 2 else None
            dist.gather_single(of(rank, 4), whole, dst=2)
            same(whole, torch.cat([of(each, 4) for each in RANKS]) if rank == 2 else None)

    @job(SIZE)
    def test_all_gather(self, rank):
        for layout in LAYOUTS:
            blocks = [layout(torch.zeros(each, 2)) for each in RANKS]
            dist.all_gather(blocks, layout(of(rank, rank, 2)))
            same(blocks, [of(each, each, 2) for each in RANKS])
            whole = layout(torch.zeros(SIZE, 4))
            whole[rank] = of(rank, 4)
            dist.all_gather_into_tensor(whole, whole[rank])
            same(whole, torch.stack([of(each, 4) for each in RANKS]))
        whole = torch.empty(SIZE * 4, dtype=torch.float8_e4m3fn)
        dist.all_gather_into_tensor(whole, of(rank, 4, dtype=whole.dtype))
        same(whole.float(), torch.cat([of(each, 4) for each in RANKS]))

    @job(SIZE)
    def test_reduce_scatter(self, rank):
        for layout in LAYOUTS:
            own = layout(torch.zeros(rank + 1))
            dist.reduce_scatter(own, list(layout(of(rank, 6)).split([1, 2, 3])))
            same(own, total(6).split([1, 2, 3])[rank])
            own = layout(torch.zeros(2, 5))
            dist.reduce_scatter_tensor(own, layout(of(rank, 6, 5) * SIZE), ReduceOp.AVG)
            same(own, total(6, 5).chunk(SIZE)[rank])

    @job(SIZE)
    def test_all_to_all(self, rank):
        for layout in LAYOUTS:
            out = layout(torch.zeros(SIZE, 2))
            dist.all_to_all_single(out, layout(of(rank, SIZE, 2)))
            same(out, torch.stack([of(each, SIZE, 2)[rank] for each in RANKS]))
            # Rank R takes R rows from each.
            expected = [of(each, 3, 2).split([0, 1, 2])[rank] for each in RANKS]
            for rows in (None, [rank] * SIZE):
                out = layout(torch.zeros(SIZE * rank, 2))
                dist.all_to_all_single(out, layout(of(rank, 3, 2)), rows, [0, 1, 2])
                same(out, torch.cat(expected))
            blocks = [layout(torch.zeros(rank, 2)) for _ in RANKS]
            dist.all_to_all(blocks, list(of(rank, 3, 2).split([0, 1, 2])))
            same(blocks, expected)

    @job(SIZE)
    def test_coalesced(self, rank):
        tensors = [of(rank, 3), strided(of(rank, 2, 2))]
        rows = [[torch.zeros(3), torch.zeros(2, 2)] for _ in RANKS]
        dist.all_gather_coalesced(rows, tensors)
        same(rows, [[of(each, 3), of(each, 2, 2)] for each in RANKS])
        dist.all_reduce_coalesced(tensors)
        same(tensors, [total(3), total(2, 2)])
        shards = [torch.zeros(1), torch.zeros(2)]
        wholes = [torch.zeros(3), torch.zeros(6)]
        with dist._coalescing_manager():
            for shard in shards:
                dist.reduce_scatter_tensor(shard, of(rank, SIZE * len(shard)))
        with dist._coalescing_manager():
            for whole, shard in zip(wholes, shards, strict=True):
                dist.all_gather_into_tensor(whole, shard)
        same(wholes, [total(3), total(6)])

    @job(SIZE)
    def test_messages(self, rank):
        after, before = (rank + 1) % SIZE, (rank - 1) % SIZE
        for layout in LAYOUTS:
            out = layout(torch.zeros(300, 300))
            sending = dist.P2POp(dist.isend, layout(of(rank, 300, 300)), after)
            for work in dist.batch_isend_irecv([sending, dist.P2POp(dist.irecv, out, before)]):
                work.wait()
            same(out, of(before, 300, 300))
        out = torch.zeros(9)
        if rank == 0:
            senders = []
            for _ in range(2):
                senders.append(dist.recv(out, tag=-5))
                same(out, of(senders[-1], 9))
            self.assertEqual(sorted(senders), [1, 2])
            dist.recv(out, src=2, tag=1)
            same(out, torch.ones(9))
        else:
            dist.isend(torch.ones(9), 0, tag=1)
            dist.send(of(rank, 9), 0, tag=-5)
        dist.barrier()

    @job(SIZE)
    def test_objects(self, rank):
        texts, gathered, one = [str(each) * each for each in RANKS], [None] * SIZE, [None]
        dist.all_gather_object(gathered, texts[rank])
        self.assertEqual(gathered, texts)
        gathered = [None] * SIZE if rank == 1 else None
        dist.gather_object(texts[rank], gathered, dst=1)
        dist.scatter_object_list(one, gathered, src=1)
        self.assertEqual(one, [texts[rank]])
        dist.broadcast_object_list(one, src=2)
        self.assertEqual(one, ["22"])
        if rank == 0:
            dist.send_object_list([{"a": 1}], dst=2)
        elif rank == 2:
            dist.recv_object_list(one, src=0)
            self.assertEqual(one, [{"a": 1}])

    @job(SIZE)
    def test_subgroups_need_no_store(self, rank):
        store = dist.group.WORLD.get_group_store()
        keys = store.num_keys()
        dist.barrier()
        members = ([0, 2], [1, 2], [0, 2], [1])
        groups = [(ranks, dist.new_group(ranks)) for ranks in members]
        own = [(ranks, group) for ranks, group in groups if rank in ranks]
        tensors = [of(rank, 3 + index) for index, ranks in enumerate(members) if rank in ranks]
        # Groups have no order among each other.
        posts = list(zip(own, tensors, strict=True))[:: -1 if rank else 1]
        works = [
            dist.all_reduce(tensor, group=group, async_op=True) for (_, group), tensor in posts
        ]
        for work, ((ranks, group), tensor) in zip(works, posts, strict=True):
            work.wait()
            same(tensor, total(len(tensor), ranks=ranks))
            self.assertEqual((group.rank(), group.name()), (ranks.index(rank), "adverb"))
            dist.destroy_process_group(group)
        self.assertEqual(store.num_keys(), keys)
        dist.barrier()

    @job(SIZE)
    def test_functional_collectives_and_dtensor(self, rank):
        world = dist.group.WORLD
        gathered = torch.cat([of(each, 3) for each in RANKS])
        same(functional.all_gather_tensor(of(rank, 3), 0, world) + 0, gathered)
        same(functional.reduce_scatter_tensor(of(rank, 3), "sum", 0, world) + 0, total(3)[[rank]])
        same(functional.all_to_all_single(of(rank, 3), None, None, world) + 0, gathered[rank::3])
        same(functional.broadcast(of(rank, 3), 1, world) + 0, of(1, 3))
        unfinished = functional.all_reduce(of(rank, 3), "sum", world)
        dist.all_reduce(unfinished)
        same(unfinished + 0, SIZE * total(3))

        mesh = init_device_mesh("cpu", (SIZE,))
        left = distribute_tensor(of(rank, 5, 7), mesh, [Shard(1)])
        right = distribute_tensor(of(rank, 7, 4), mesh, [Shard(0)])
        product = (left @ right).redistribute(placements=[Shard(0)])
        product = product.redistribute(placements=[Shard(1)]).redistribute(placements=[Replicate()])
        same(product.to_local() + 0, of(0, 5, 7) @ of(0, 7, 4))

    @job(SIZE)
    def test_a_checkpoint_is_saved_in_the_background(self, rank):
        mesh, folder = init_device_mesh("cpu", (SIZE,)), [None]
        saved, loaded = (distribute_tensor(of(seed, 7), mesh, [Shard(0)]) for seed in (0, 1))
        with tempfile.TemporaryDirectory() as folder[0]:
            dist.broadcast_object_list(folder, src=0)
            checkpoint.async_save({"values": saved}, checkpoint_id=folder[0]).result()
            checkpoint.load({"values": loaded}, checkpoint_id=folder[0])
            same(loaded.full_tensor() + 0, of(0, 7))

    @job(SIZE)
    def test_mistakes_are_refused_and_the_group_goes_on(self, rank):
        four, world = torch.zeros(4), dist.group.WORLD
        freed, first = torch.zeros(8)[4:], torch.ones(SIZE)
        freed.untyped_storage().resize_(0)
        packed = torch.quantize_per_tensor(four, 1.0, 0, torch.quint4x2)
        wrapper = distribute_tensor(torch.zeros(4), init_device_mesh("cpu", (SIZE,)))
        eights, thirds = four.to(torch.float8_e5m2), [torch.zeros(1)] * 2
        for words, post in (
            ("to_dense", lambda: dist.all_reduce(four.to_sparse())),
            ("on meta", lambda: dist.all_reduce(four.to("meta"))),
            ("no reduction 'bit_and'", lambda: dist.all_reduce(four, ReduceOp.BAND)),
            ("no reduction 'sum'", lambda: dist.all_reduce(eights)),
            ("PREMUL_SUM", lambda: dist.all_reduce(four, dist._make_nccl_premul_sum(2.0))),
            ("needs 12", lambda: dist.all_gather_into_tensor(torch.zeros(8), four)),
            ("2 counts for 3", lambda: dist.all_gather([four, four], four)),
            ("evenly", lambda: dist.all_to_all_single(torch.zeros(2, 3), torch.zeros(2, 3))),
            ("one length", lambda: dist.scatter(four, [four, four[:3], torch.zeros(5)], rank)),
            ("2 tensors", lambda: world.allreduce([four, four])),
            ("less than a byte", lambda: dist.broadcast(packed, 0)),
            ("no memory", lambda: dist.all_reduce(freed)),
            ("DTensor has no memory", lambda: dist.all_reduce(wrapper)),
            ("no reduction", lambda: world.allreduce_coalesced([first, eights])),
            ("1 to 3", lambda: world.all_gather_single_coalesced([first, four], thirds)),
            ("3 to 1", lambda: world.reduce_scatter_single_coalesced(thirds, [first, four])),
        ):
            self.assertRaisesRegex(adverb.InvalidArgumentError, words, post)
        dist.barrier()
        same([first, thirds[0]], [torch.ones(SIZE), torch.zeros(1)])
        tensor = of(rank, 4)
        dist.all_reduce(tensor)
        same(tensor, total(4))


if __name__ == "__main__":
    warnings.simplefilter("ignore", FutureWarning)  # Older names are tested on purpose.
    warnings.filterwarnings("ignore", "torch.quantize_per_tensor")
    unittest.main(warnings=False)
