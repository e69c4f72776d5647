"""The comparisons from Julia."""

from collections.abc import Iterator

from bench.comparison import Comparison
from bench.programs import Programs


def comparisons(_programs: Programs) -> Iterator[Comparison]:
    yield from ()
