"""The command line."""

import argparse
from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Options:
    guests: int
    rails: int
    extra_interface: bool
    cpus: int
    timeout: int
    kvm: bool
    prefix: bool
    command: list[str]


def _from_one_to(limit: int) -> Callable[[str], int]:
    def convert(text: str) -> int:
        if not (text.isdecimal() and 1 <= int(text) <= limit):
            raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1 to {limit}")
        return int(text)

    return convert


def parse(arguments: list[str]) -> Options:
    parser = argparse.ArgumentParser(
        prog="lab",
        usage="%(prog)s [options] -- COMMAND...",
        description="Runs COMMAND in a QEMU guest that has the Soft-RoCE device rxe0.",
    )
    add = parser.add_argument
    add("--guests", type=_from_one_to(2), default=1, metavar="N", help="1 or 2; each runs COMMAND")
    # Eight rails leave room in the PCI bus's 32 slots.
    add("--rails", type=_from_one_to(8), default=1, metavar="N", help="RDMA devices in each guest")
    add("--extra-interface", action="store_true", help="add a network that has no RDMA device")
    add("--cpus", type=_from_one_to(64), metavar="N", help="per guest (2; with two guests 1)")
    add("--timeout", type=_from_one_to(86400), default=600, metavar="S", help="for COMMAND (600)")
    add("--no-kvm", dest="kvm", action="store_false", help="emulate even where KVM works")
    add("--prefix", action="store_true", help="start each line of output with its guest's number")
    add("command", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    parsed = parser.parse_args(arguments)
    if parsed.command[:1] == ["--"]:
        del parsed.command[0]
    if not parsed.command:
        parser.error("no command is given; try: -- ibv_devinfo")
    # Two guests with two CPUs each on a two-core host have seven times the latency.
    parsed.cpus = parsed.cpus or (2 if parsed.guests == 1 else 1)
    return Options(**vars(parsed))
