"""Reads one figure from each program's output."""

import json
import math
import re

from bench.comparison import MeasurementError


def unusable(program: str, text: str) -> MeasurementError:
    return MeasurementError(f"{program} gave no usable figure in {text.strip()[-300:]!r}.")


def positive(word: object, program: str, text: str) -> float:
    try:
        value = float(str(word))
    except ValueError:
        raise unusable(program, text) from None
    if not 0 < value < math.inf:
        raise unusable(program, text)
    return value


def found(pattern: str, program: str, text: str) -> float:
    match = re.search(pattern, text, re.MULTILINE)
    return positive(match and match[1], program, text)


def number(text: str) -> float:
    return positive(text, "the program", text)


def adverb(text: str, transport: str, latency: bool) -> float:
    """Microseconds, or messages a second. So do the next two."""
    try:
        report = json.loads(text)
        (result,) = report["results"]
        value, taken = result["p50_us" if latency else "messages_per_s"], report["transport"]
    except (ValueError, KeyError, TypeError):
        raise unusable("adverb", text) from None
    if taken != transport:
        raise MeasurementError(f"adverb ran over {taken}, not {transport}.")
    return positive(value, "adverb", text)


def ucx_perftest(text: str, latency: bool, size: int) -> float:
    """Takes the output of `-f -v`, among which UCX may log."""
    rows = [line.strip().split(",") for line in text.splitlines()]
    names = next((row for row in rows if row[0] == "iterations"), [])
    final = [row for row in rows if len(row) == len(names) and row[0].isdigit()][-1:]
    columns = dict(zip(names, *final, strict=True)) if final else {}
    if latency:
        return positive(columns.get("50.0_percentile_lat"), "ucx_perftest", text)
    # The rate is rounded to whole messages and the bandwidth to 0.01 MiB/s: take the finer.
    if size < (1 << 20) / 100:
        return positive(columns.get("overall_mr"), "ucx_perftest", text)
    return positive(columns.get("overall_bw"), "ucx_perftest", text) * (1 << 20) / size


def perftest(text: str, latency: bool, size: int, count: int) -> float:
    rows = (line.split() for line in text.splitlines())
    row = next((row for row in rows if row[:2] == [str(size), str(count)] and len(row) > 4), None)
    if row is None:
        raise unusable("perftest", text)
    if latency:
        return positive(row[4], "perftest", text)
    # As above, for a rate in millions with six decimals.
    if size < (1 << 20) / 100:
        return positive(row[4], "perftest", text) * 1e6
    return positive(row[3], "perftest", text) * (1 << 20) / size


def callgrind(text: str) -> float:
    return found(r"^totals: (\d+)$", "callgrind", text)


def calls(text: str) -> float:
    return found(r"(\S+) calls/s$", "the RPC client", text)
