"""Every power of two, against UCX and against each forced protocol."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import product

from bench.comparison import (
    ADVERB,
    BANDWIDTH,
    KIB,
    LATENCY,
    Comparison,
    Rival,
    alternating,
    size_text,
)
from bench.peers import BARE, DIRECT, RING, SOCKET, UCX, UCX_LOOP, Contender, contender
from bench.programs import Programs, Work

SIZES = [1 << power for power in range(27)]
FORCED = ("eager", "rendezvous")
RUN_SECONDS = 0.1
LEAST_COUNT = 3
# From here on, a message's time grows with its size.
BULK = 4 * KIB


@dataclass
class Paced:
    """Gives a contender the count that its latest run suggests: speeds differ a hundredfold."""

    run: Contender
    size: int = 0
    seconds: float = 0  # For each message of `size`.

    def __call__(self, work: Work) -> float:
        if not self.size:
            self.timed(replace(work, count=max(LEAST_COUNT, 2000 * BULK // max(BULK, work.size))))
        expected = self.seconds * max(BULK, work.size) / max(BULK, self.size)
        return self.timed(replace(work, count=max(LEAST_COUNT, round(RUN_SECONDS / expected))))

    def timed(self, work: Work) -> float:
        value = self.run(work)
        self.size, self.seconds = work.size, 2e-6 * value if work.latency else 1 / value
        return value if work.latency else work.mib_per_s(value)


def bare_mechanisms(transport: str, size: int) -> tuple[str, ...]:
    if transport == "tcp":
        return (SOCKET,)
    return (RING, DIRECT) if size >= 16 * KIB else (RING,)


def sweep(programs: Programs) -> Iterator[Comparison]:
    programs = replace(programs, quick_start=True)
    for transport, latency in product(("shm", "tcp"), (True, False)):
        curve = f"{transport} {'latency' if latency else 'bandwidth'}"
        paced = {name: Paced(partial(programs.adverb, protocol=name)) for name in FORCED}
        for name in (ADVERB, UCX, UCX_LOOP, *BARE):
            paced[name] = Paced(contender(programs, name))
        for size in SIZES:
            work = Work(transport, latency, size, count=0)
            # Where a message costs little more than ucx_perftest's look at the clock.
            cheap = transport == "shm" and not latency and size <= BULK
            ucx = (UCX, UCX_LOOP) if cheap else (UCX,)
            # Adverb runs next to those that it is compared with. The bare ones are for the plot.
            names = (*ucx, ADVERB, *FORCED, *bare_mechanisms(transport, size))
            yield Comparison(
                f"sweep {curve} {size_text(size)}",
                LATENCY if latency else BANDWIDTH,
                alternating({name: partial(paced[name], work) for name in names}, once=BARE),
                (Rival(ucx, 1), Rival(FORCED, 0.9, "best forced")),
                point=(curve, size),
            )
