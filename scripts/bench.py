"""Measures Adverb beside a peer in alternating pairs, and prints a table of ratios."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

MIB = 1 << 20
PERFTEST_PORT = 18515
# The columns of perftest's result line.
TYPICAL_LATENCY = 4
AVERAGE_BANDWIDTH = 3
RUN_SECONDS = 120


@dataclass(frozen=True)
class Comparison:
    work: str
    peer: str
    ours: Callable[[], float]
    theirs: Callable[[], float]


def output(command: list[str], **variables: str) -> str:
    return subprocess.run(
        command,
        env=os.environ | variables,
        stdout=subprocess.PIPE,
        text=True,
        check=True,
        timeout=RUN_SECONDS,
    ).stdout


def number(command: list[str], **variables: str) -> float:
    return float(output(command, **variables))


def adverb(programs: Path, test: str, field: str, size: int, count: int) -> float:
    command = [str(programs / "adverb"), test, "--local", "--cpus", "0,1", "-d", "rxe0", "--json"]
    (result,) = json.loads(output([*command, "-s", str(size), "-n", str(count)]))["results"]
    return float(result[field])


def is_listening(port: int) -> bool:
    tables = "".join(path.read_text() for path in Path("/proc/net").glob("tcp*"))
    rows = (line.split() for line in tables.splitlines())
    return any(row[1].endswith(f":{port:04X}") and row[3] == "0A" for row in rows)


def perftest(test: str, column: int, size: int, count: int) -> float:
    command = [test, "-d", "rxe0", "-x", "1", "-F", "-s", str(size), "-n", str(count)]
    with subprocess.Popen(["taskset", "-c", "0", *command], stdout=subprocess.DEVNULL) as server:
        try:
            while server.poll() is None and not is_listening(PERFTEST_PORT):
                time.sleep(0.1)
            report = output(["taskset", "-c", "1", *command, "127.0.0.1"])
            server.wait(RUN_SECONDS)
        finally:
            server.kill()
    rows = (line.split() for line in report.splitlines())
    return next(float(row[column]) for row in rows if row[:2] == [str(size), str(count)])


def in_lab(programs: Path) -> Iterator[Comparison]:
    yield Comparison(
        "8 B latency, µs",
        "ib_send_lat",
        partial(adverb, programs, "send_lat", "p50_us", 8, 3000),
        partial(perftest, "ib_send_lat", TYPICAL_LATENCY, 8, 3000),
    )
    yield Comparison(
        "1 MiB bandwidth, MiB/s",
        "ib_write_bw",
        partial(adverb, programs, "send_bw", "mib_per_s", MIB, 150),
        partial(perftest, "ib_write_bw", AVERAGE_BANDWIDTH, MIB, 150),
    )


def on_host(programs: Path) -> Iterator[Comparison]:
    ring = str(programs / "bench_ring")
    for tokens in (1, 8):
        work = [str(tokens), str(20_000 // tokens)]
        for transport, sockets in (("shm", "unix"), ("tcp", "tcp")):
            yield Comparison(
                f"Ring on {transport}, {tokens} in flight, hops/s",
                f"{sockets} sockets",
                partial(number, [ring, "adverb", *work], ADVERB_TRANSPORT=transport),
                partial(number, [ring, sockets, *work]),
            )


def compare(comparison: Comparison, pairs: int) -> str:
    ours, theirs = [], []
    for pair in range(pairs):
        # Whichever goes first may find the machine in another state.
        if pair % 2 == 0:
            ours.append(comparison.ours())
        theirs.append(comparison.theirs())
        if pair % 2 == 1:
            ours.append(comparison.ours())
    ratios = [a / b for a, b in zip(ours, theirs, strict=True)]
    return (
        f"{comparison.work:<36}{statistics.median(ours):>11.1f}  "
        f"{comparison.peer:<14}{statistics.median(theirs):>11.1f}"
        f"{statistics.median(ratios):>7.2f}  {min(ratios):.2f} to {max(ratios):.2f}"
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("place", choices=("host", "lab"))
    parser.add_argument("programs", type=Path, help="the build's bin folder")
    parser.add_argument("--pairs", type=int, default=7)
    arguments = parser.parse_args()
    comparisons = in_lab if arguments.place == "lab" else on_host
    print(f"{'Work':<36}{'Adverb':>11}  {'Peer':<25}{'Ratio':>7}  Range", flush=True)
    try:
        for comparison in comparisons(arguments.programs):
            print(compare(comparison, arguments.pairs), flush=True)
        for transport in ("verbs",) if arguments.place == "lab" else ("shm", "tcp"):
            idle = number([str(arguments.programs / "bench_idle"), "5"], ADVERB_TRANSPORT=transport)
            print(f"{f'Idle on {transport}, % of a core':<36}{idle:>11.3f}", flush=True)
    except (OSError, subprocess.SubprocessError) as error:
        print(f"bench: {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
