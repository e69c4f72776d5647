"""The comparisons with Julia's stock Distributed, and their targets."""

import itertools
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from bench import parsing
from bench.comparison import (
    ADVERB,
    LATENCY,
    Comparison,
    Kind,
    MeasurementError,
    Rival,
    Run,
    Unit,
    alternating,
)
from bench.processes import output
from bench.programs import Programs

STOCK = "Distributed"
PACKAGE = Path(__file__).resolve().parents[2] / "bindings/julia"
MILLISECONDS = Unit("ms", Kind.TIME)
IN_A_SECOND = {"µs": 1e6, "ms": 1e3, "s": 1.0}

# The work, its unit, what compare.jl calls it for Adverb and for stock workers, and the target.
ROWS = (
    ("remotecall_fetch", LATENCY, "call", "call", 3),
    ("fetch 64 MiB", MILLISECONDS, "fetch", "fetch", 1),
    ("recv! against fetch 64 MiB", MILLISECONDS, "recv", "fetch", 4),
    ("get! against fetch 64 MiB", MILLISECONDS, "get", "fetch", 4),
    ("addprocs 2", Unit("s", Kind.COST), "addprocs", "addprocs", 1.2),
)


def julia(programs: Programs, *arguments: object) -> str:
    build = programs.folder.resolve().parent
    variables = {
        # The colon keeps Julia's own depots, and drops the user's.
        "JULIA_DEPOT_PATH": f"{build / 'bench-julia-depot'}:",
        "JULIA_PROJECT": str(PACKAGE),
        "ADVERB_LIBRARY": str(build / "lib/libadverb.so.0"),
    }
    return output([programs.julia / "bin/julia", "--startup-file=no", *arguments], variables)


def comparisons(programs: Programs) -> Iterator[Comparison]:
    # Julia takes seconds to start, so the rows share runs: each measures everything.
    @cache
    def figures(kind: str, _repetition: int) -> dict[str, str]:
        lines = julia(programs, PACKAGE / "bench/compare.jl", kind).splitlines()
        return dict(line.partition(" ")[::2] for line in lines)

    def samples(kind: str, name: str, unit: Unit) -> Run:
        repetitions = itertools.count()

        def run() -> float:
            found = figures(kind, next(repetitions))
            if name not in found:
                raise MeasurementError(f"compare.jl {kind} has not reported `{name}`.")
            return parsing.number(found[name]) * IN_A_SECOND[unit.name]

        return run

    for work, unit, ours, theirs, target in ROWS:
        runs = {ADVERB: samples("adverb", ours, unit), STOCK: samples("stock", theirs, unit)}
        yield Comparison(f"julia {work}", unit, alternating(runs), (Rival((STOCK,), target),))
