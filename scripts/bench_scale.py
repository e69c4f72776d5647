"""Measures what idle peers and pending receives cost an engine, and how costs grow with peers."""

import argparse
import statistics
import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from bench import number, output

FEW, MANY = 100, 1000
RECEIVES = 100_000
# Each link's program, and its transport.
LINKS = {
    "the verbs model": ("bench_scale_model", "verbs"),
    "shm": ("bench_scale", "shm"),
    "tcp": ("bench_scale", "tcp"),
}

Pairs = list[tuple[float, float]]


def row(work: str, pairs: Pairs, target: str) -> str:
    ratios = [loaded / base for loaded, base in pairs]
    loaded, base = (statistics.median(column) for column in zip(*pairs, strict=True))
    return (
        f"{work:<54}{loaded:>10.2f}{base:>10.2f}{statistics.median(ratios):>7.2f}  "
        f"{f'{min(ratios):.2f} to {max(ratios):.2f}':<16}{target}"
    )


def per_peer(measure: Callable[[int], float], pairs: int) -> Pairs:
    found = []
    for pair in range(pairs):
        order = (MANY, FEW) if pair % 2 == 0 else (FEW, MANY)
        costs = {count: measure(count) / count for count in order}
        found.append((costs[MANY], costs[FEW]))
    return found


def total(command: list[str], transport: str, count: int) -> float:
    return number([*command, str(count)], ADVERB_TRANSPORT=transport)


def rows(programs: Path, pairs: int) -> Iterator[str]:
    yield f"{'8 B latency, µs':<54}{'With':>10}{'Without':>10}{'Ratio':>7}  {'Range':<16}Target"
    for work, count, words in (("peers", MANY, "idle"), ("receives", RECEIVES, "pending")):
        for link, (program, transport) in LINKS.items():
            command = [str(programs / program), work, str(count), str(pairs)]
            lines = output(command, ADVERB_TRANSPORT=transport).splitlines()
            found = [(float(loaded), float(base)) for loaded, base in map(str.split, lines)]
            yield row(f"{count:,} {words} {work} on {link}", found, "1.2")
    yield f"\n{'For each peer':<54}{f'Of {MANY:,}':>10}{f'Of {FEW}':>10}{'Ratio':>7}"
    for link, (program, transport) in LINKS.items():
        connect = partial(total, [str(programs / program), "connect"], transport)
        yield row(f"Connecting and one exchange on {link}, ms", per_peer(connect, pairs), "1")
    memory = partial(total, [str(programs / "bench_memory_model")], "verbs")
    yield row("Memory on the verbs model, KiB", per_peer(memory, 1), "1, and 64 KiB")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", type=Path, help="the build's bin folder")
    parser.add_argument("--pairs", type=int, default=7)
    arguments = parser.parse_args()
    try:
        for line in rows(arguments.programs, arguments.pairs):
            print(line, flush=True)
    except (OSError, subprocess.SubprocessError) as error:
        print(f"bench: {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
