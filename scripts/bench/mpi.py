"""Allreduce from C on two ranks, against Open MPI."""

from collections.abc import Iterator
from functools import partial

from bench import parsing
from bench.comparison import ADVERB, KIB, LATENCY, MIB, Comparison, Rival, alternating, size_text
from bench.processes import output, processors
from bench.programs import Programs

MPI = "Open MPI"
# Each size, and a count that takes some tenths of a second.
WORK = ((4, 400_000), (64 * KIB, 10_000), (4 * MIB, 200), (64 * MIB, 10))


def allreduce(programs: Programs, library: str, size: int, count: int, place: str) -> float:
    """taskset pins the ranks, since mpirun's own binding may take any processors."""
    program = [programs.path(f"{library}_allreduce"), size, count, place]
    first, second = (["-n", 1, "taskset", "-c", each, *program] for each in processors())
    mpirun = ["mpirun", "--allow-run-as-root", "--host", "localhost:2", "--bind-to", "none"]
    return parsing.number(output([*mpirun, *first, ":", *second]))


def comparisons(programs: Programs) -> Iterator[Comparison]:
    for place in ("apart", "in-place"):
        for size, count in WORK:
            runs = {
                name: partial(allreduce, programs, library, size, count, place)
                for name, library in ((ADVERB, "adverb"), (MPI, "mpi"))
            }
            work = f"C allreduce {size_text(size)}, {place.replace('-', ' ')}"
            yield Comparison(work, LATENCY, alternating(runs), (Rival((MPI,), 1),))
