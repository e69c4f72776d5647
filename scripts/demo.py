"""Sends checked messages of many sizes over verbs, and prints what they took as a table."""

import argparse
import json
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

KIB = 1 << 10
MIB = 1 << 20
SIZES = (8, 64, 512, 4 * KIB, 32 * KIB, 256 * KIB, MIB, 8 * MIB)

# Bytes and messages for one measurement. The lab moves about 50 MiB/s, and a card 200 times that.
LAB_BUDGET = (16 * MIB, 500)
CARD_BUDGET = (1024 * MIB, 10_000)
# A median needs three.
FEWEST_MESSAGES = 3

# Soft-RoCE's name for the count of packets sent, then that of cards.
COUNTERS = ("hw_counters/sent_pkts", "counters/port_xmit_packets")


class DemoError(Exception):
    pass


@dataclass(frozen=True)
class Measurement:
    path: str
    protocol: str
    value: float


@dataclass(frozen=True)
class Row:
    size: int
    latency: Measurement
    bandwidth: Measurement


def size_text(size: int) -> str:
    for unit, name in ((MIB, "MiB"), (KIB, "KiB")):
        if size >= unit:
            return f"{size // unit} {name}"
    return f"{size} B"


def measure(program: Path, test: str, field: str, size: int, count: int) -> Measurement:
    command = [str(program), test, "--local", "--transport", "verbs", "--check", "--json"]
    command += ["-s", str(size), "-n", str(count)]
    shown = " ".join(command)
    done = subprocess.run(command, stdout=subprocess.PIPE, check=False)
    if done.returncode != 0:
        raise DemoError(f"`{shown}` failed with status {done.returncode}")
    try:
        report = json.loads(done.stdout)
        (result,) = report["results"]
        if (report["transport"], result["bytes"]) != ("verbs", size):
            raise DemoError(f"`{shown}` sent {result['bytes']} bytes over {report['transport']}")
        return Measurement(report["path"], result["protocol"], float(result[field]))
    except (ValueError, LookupError, TypeError) as error:
        raise DemoError(f"`{shown}` printed no usable report: {error!r}") from error


def packet_counts(devices: Path) -> dict[str, int]:
    """Returns the packets sent so far by each DEVICE:PORT that counts them."""
    counts = {}
    for port in devices.glob("*/ports/*"):
        for counter in COUNTERS:
            try:
                counts[f"{port.parents[1].name}:{port.name}"] = int((port / counter).read_text())
                break
            except (OSError, ValueError):
                continue
    return counts


def witness(path: str, before: dict[str, int], after: dict[str, int], emulated: bool) -> str:
    ports = set(re.findall(r"[\w.-]+:\d+", path)) & before.keys() & after.keys()
    rise = sum(after[port] - before[port] for port in ports)
    if rise > 0:
        return f"the device's own counter rose by {rise:,} packets"
    if emulated:
        raise DemoError(f"{path} counted no packets, so the messages did not cross it")
    return "none: the device's counter is absent, or leaves out packets that loop back"


def table(rows: list[Row]) -> str:
    lines = [f"{'size':>8}  {'protocol':<18}{'latency (us)':>13}{'bandwidth (MiB/s)':>19}"]
    for row in rows:
        protocol = "/".join(dict.fromkeys([row.latency.protocol, row.bandwidth.protocol]))
        figures = f"{row.latency.value:>13,.2f}{row.bandwidth.value:>19,.2f}"
        lines.append(f"{size_text(row.size):>8}  {protocol:<18}{figures}")
    return "\n".join(lines)


def demo(program: Path, devices: Path, emulated: bool) -> str:
    most_bytes, most_messages = LAB_BUDGET if emulated else CARD_BUDGET
    before = packet_counts(devices)
    rows = []
    for size in SIZES:
        count = max(FEWEST_MESSAGES, min(most_messages, most_bytes // size))
        print(f"measuring {size_text(size)}", file=sys.stderr, flush=True)
        latency = measure(program, "send_lat", "p50_us", size, count)
        rows.append(Row(size, latency, measure(program, "send_bw", "mib_per_s", size, count)))
    path = ", ".join(sorted({side.path for row in rows for side in (row.latency, row.bandwidth)}))
    lines = [
        "",
        "Tagged messages between two processes, with every byte checked.",
        f"Path:     verbs {path.removeprefix('verbs ')}",
        f"Witness:  {witness(path, before, packet_counts(devices), emulated)}",
        "Latency:  the median of half a round trip",
    ]
    if emulated:
        lines.append("Caution:  these are an emulator's times, and say nothing about hardware")
    return "\n".join([*lines, "", table(rows)])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path, help="the adverb program")
    parser.add_argument("--emulated", action="store_true", help="this is a guest of the lab")
    parser.add_argument("--devices", type=Path, default=Path("/sys/class/infiniband"))
    arguments = parser.parse_args()
    try:
        print(demo(arguments.program, arguments.devices, arguments.emulated))
    except (DemoError, OSError) as error:
        print(f"demo: {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
