"""Ranks that call collectives together."""

from collections.abc import Sequence
from ctypes import sizeof

from adverb import _collectives as kinds
from adverb import _joining
from adverb._buffers import Buffer, buffer_of
from adverb._collectives import (
    UNUSED,
    Counts,
    blocks_of,
    c_counts,
    checked_counts,
    describe,
    require_length,
)
from adverb._elements import Reduction
from adverb._endpoint import Message, Path, matching, message_arguments, path_of
from adverb._engine import Engine
from adverb._errors import below, check
from adverb._handle import Handle, Uncopyable
from adverb._joining import Store, group_options
from adverb._library import ANY_RANK, FILL, CCollective, CGroupInfo, CResult, lib, text
from adverb._request import Request, nothing, options_for


def _message(result: CResult) -> Message:
    return Message(result.size, result.tag, rank=result.value)


class Group(Uncopyable):
    """Comes from `join`, `meet` or `subset`. All ranks post the same collectives in one order.

    A buffer with blocks holds one for each rank, side by side. They are equally long, or else
    `counts` gives the elements of each. Time-outs are in seconds.
    """

    def __init__(self, engine: Engine, handle: Handle) -> None:
        self._core, self._handle = engine._core, handle
        info = CGroupInfo(sizeof(CGroupInfo))
        check(lib.adv_group_describe(handle, info))
        self.engine = engine
        self.rank: int = info.rank
        self.size: int = info.size
        self.local_rank: int = info.local_rank
        """Among the ranks on this host."""
        self.local_size: int = info.local_size
        self.hosts: int = info.hosts
        self.launcher = text(info.launcher)

    @staticmethod
    def join(
        *, engine: Engine | None = None, name: str = "", timeout: float | None = None
    ) -> "Group":
        """The processes that srun, mpirun or torchrun has started, or else this one alone."""
        options, engine = group_options(name, timeout), engine or Engine()
        return Group(engine, _joining.through_launcher(engine._core, options))

    @staticmethod
    def meet(
        store: Store,
        rank: int,
        size: int,
        *,
        engine: Engine | None = None,
        name: str = "",
        timeout: float | None = None,
    ) -> "Group":
        """`store` has `set(key, text)`, and a `get(key)` that waits for the key. Each group needs
        a store or a name of its own."""
        options, engine = group_options(name, timeout), engine or Engine()
        return Group(engine, _joining.through_store(engine._core, store, rank, size, options))

    def subset(
        self, ranks: Sequence[int], *, name: str = "", timeout: float | None = None
    ) -> "Group":
        """Only these ranks call it, and it sends nothing."""
        members, options = [self._rank(rank) for rank in ranks], group_options(name, timeout)
        return Group(self.engine, _joining.within(self._handle, members, options))

    def path(self, rank: int) -> Path | None:
        """None until the two ranks have needed each other."""
        endpoint = lib.adv_group_endpoint(self._handle, self._rank(rank))
        return path_of(self._core, endpoint) if endpoint else None

    def send(self, rank: int, tag: int, data: object) -> Request[None]:
        message, stream, buffer = message_arguments(tag, data, written=False)
        arguments, options = (self._handle, self._rank(rank), *message), options_for(stream)
        return Request(
            self._core, lib.adv_group_send, arguments, options, (self, buffer), nothing, message[-1]
        )

    def recv(
        self, rank: int | None, tag: int, out: object, *, ignore: int = 0, fill: bool = False
    ) -> Request[Message]:
        """From any rank if `rank` is None. With `fill`, a shorter message is an error too."""
        message, stream, buffer = message_arguments(tag, out, written=True)
        arguments = (self._handle, ANY_RANK if rank is None else self._rank(rank), *message)
        options = matching(stream, 0, ignore)
        if fill:
            options.flags |= FILL
        return Request(self._core, lib.adv_group_recv, arguments, options, (self, buffer), _message)

    def barrier(self) -> Request[None]:
        return self._run(describe(kinds.BARRIER, UNUSED, UNUSED, 0), UNUSED, UNUSED)

    def broadcast(self, data: object, *, root: int = 0) -> Request[None]:
        """Replaces `data` with the root's."""
        root = self._rank(root)
        out = buffer_of(data, written=root != self.rank)
        return self._run(describe(kinds.BROADCAST, UNUSED, out, out.count, root=root), UNUSED, out)

    def reduce(
        self, data: object, out: object = None, *, op: Reduction = "sum", root: int = 0
    ) -> Request[None]:
        """Combines all `data` into the root's `out`, or else into its `data`."""
        root = self._rank(root)
        source = buffer_of(data, written=root == self.rank and out is None)
        target = UNUSED if root != self.rank else source if out is None else buffer_of(out, True)
        require_length(target, source.count, "output")
        collective = describe(kinds.REDUCE, source, target, source.count, op, root)
        return self._run(collective, source, target)

    def allreduce(
        self, data: object, out: object = None, *, op: Reduction = "sum"
    ) -> Request[None]:
        """Combines all `data` into every `out`, or else into every `data`."""
        source = target = buffer_of(data, out is None)
        if out is not None:
            target = buffer_of(out, True)
            require_length(target, source.count, "output")
        collective = describe(kinds.ALLREDUCE, source, target, source.count, op)
        return self._run(collective, source, target)

    def gather(
        self, data: object, out: object = None, *, root: int = 0, counts: Counts = None
    ) -> Request[None]:
        """Puts the `data` of rank R in block R of the root's `out`."""
        root = self._rank(root)
        source = buffer_of(data, False)
        target = buffer_of(out, True) if root == self.rank else UNUSED
        return self._run_blocks(kinds.GATHER, source, target, counts, root=root)

    def allgather(self, data: object, out: object, *, counts: Counts = None) -> Request[None]:
        """Puts the `data` of rank R in block R of every `out`."""
        source, target = buffer_of(data, False), buffer_of(out, True)
        return self._run_blocks(kinds.ALLGATHER, source, target, counts)

    def scatter(
        self, data: object, out: object, *, root: int = 0, counts: Counts = None
    ) -> Request[None]:
        """Puts block R of the root's `data` in the `out` of rank R."""
        root = self._rank(root)
        source = buffer_of(data, False) if root == self.rank else UNUSED
        return self._run_blocks(kinds.SCATTER, source, buffer_of(out, True), counts, root=root)

    def reduce_scatter(
        self, data: object, out: object, *, op: Reduction = "sum", counts: Counts = None
    ) -> Request[None]:
        """Combines block R of all `data` into the `out` of rank R."""
        source, target = buffer_of(data, False), buffer_of(out, True)
        return self._run_blocks(kinds.REDUCE_SCATTER, source, target, counts, op)

    def all_to_all(
        self, data: object, out: object, *, counts: Counts = None, out_counts: Counts = None
    ) -> Request[None]:
        """Puts block R of the `data` of rank S in block S of the `out` of rank R."""
        source, target = buffer_of(data, False), buffer_of(out, True)
        sent = blocks_of(source, counts, self.size, "input")
        received = blocks_of(target, out_counts, self.size, "output")
        collective = describe(kinds.ALL_TO_ALL, source, target, sent[0])
        if counts is None and out_counts is None:
            require_length(target, source.count, "output")
        else:
            collective.counts = c_counts(sent, source.element)
            collective.output_counts = c_counts(received, source.element)
        return self._run(collective, source, target)

    def _rank(self, rank: int) -> int:
        return below(self.size, rank, "the rank")

    def _run_blocks(
        self,
        operation: int,
        source: Buffer,
        target: Buffer,
        counts: Counts,
        op: str = "",
        root: int = 0,
    ) -> Request[None]:
        """For those in which one buffer has blocks, and the other is this rank's block."""
        sides = [(source, "input"), (target, "output")]
        gathers = operation in (kinds.GATHER, kinds.ALLGATHER)
        (own, own_name), (whole, whole_name) = sides if gathers else reversed(sides)
        collective = describe(operation, source, target, own.count, op, root)
        if counts is None:
            require_length(whole, own.count * self.size, whole_name)
        else:
            lengths = checked_counts(counts, self.size)
            require_length(own, lengths[self.rank], own_name)
            require_length(whole, sum(lengths), whole_name)
            collective.counts = c_counts(lengths, own.element)
        return self._run(collective, source, target)

    def _run(self, collective: CCollective, source: Buffer, target: Buffer) -> Request[None]:
        options = options_for(source.stream or target.stream)
        arguments, uses = (self._handle, collective), (self, source, target)
        return Request(self._core, lib.adv_group_run, arguments, options, uses, nothing)
