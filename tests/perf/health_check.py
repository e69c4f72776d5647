"""Reads perftest's output with every habit of the health-check scripts that sites run on it."""

import re
from dataclasses import dataclass

BANDWIDTH = ("peak", "average", "rate")
LATENCY = ("min", "max", "typical", "average", "stdev", "p99", "p999")
TIMED_LATENCY = ("average", "tps")


@dataclass(frozen=True)
class Result:
    size: int
    iterations: int
    figures: dict[str, float]
    unit: str
    """Of the average."""


def read(status: int, out: str, err: str, size: int) -> Result:
    """Raises ValueError wherever one of those scripts would fail or take a wrong number."""
    if status != 0 or err:
        raise ValueError(f"status {status}, and on standard error: {err}")
    lines = out.splitlines()
    first = next((index for index, line in enumerate(lines) if str(size) in line), None)
    if first != len(lines) - 2 or set(lines[-1]) != {"-"}:
        raise ValueError(f"the size must first appear in the row before the closing rule:\n{out}")
    *banner, header, row, _ = lines
    unit = re.search(r"BW average\[(.*?)\]", header)
    names = BANDWIDTH if "BW" in out else TIMED_LATENCY if "tps average" in header else LATENCY
    fields = row.split()
    if header.split()[:2] != ["#bytes", "#iterations"] or len(fields) != 2 + len(names):
        raise ValueError(f"the header or the number of columns is wrong:\n{out}")
    if fields[0] != str(size) or not all(re.fullmatch(r"\d+\.\d+", text) for text in fields[2:]):
        raise ValueError(f"the size must come first, and each figure needs a point: {row}")
    for words in map(str.split, banner):
        if len(words) == len(fields) and words[0].isdigit():
            raise ValueError(f"a line of the banner passes for a row: {words}")
    figures = dict(zip(names, map(float, fields[2:]), strict=True))
    return Result(size, int(fields[1]), figures, unit[1] if unit else "usec")
