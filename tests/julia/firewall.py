#!/usr/bin/env python3
"""A cluster on hosts that share no home folder, behind the tightest firewall that stock workers
pass: only towards older workers, and only on their ports. The arguments run Julia."""

import os
import shlex
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from namespaces import Host, isolate

HERE = Path(__file__).resolve().parent
# The ports that are open on each worker's host, and the one that its machine specification names.
WORKERS = (("9000-9999", ""), ("9000-9999", ""), ("7100", ":7100"), ("7100", ":7100"))
# It prints the ports that admit it.
STRANGER = """
import adverb, itertools, sys
engines = [adverb.Engine(timeout="2s", secret=secret) for secret in ("auto", "none")]
for engine, address in itertools.product(engines, sys.argv[1:]):
    try:
        engine.connect(address).wait()
        print(address)
    except adverb.Error:
        pass
"""


def address_of(number: int) -> str:
    return f"10.1.{number}.1"


def wire(hosts: list[Host], router: Host) -> None:
    """The first host is the master's, and the last a stranger's, which the firewall lets pass."""
    rules = [f"from {address_of(len(hosts) - 1)}", f"to {address_of(len(hosts) - 1)}"]
    for number, host in enumerate(hosts):
        far = host.plug("eth0", f"{address_of(number)}/24", router)
        router.sh(f"ip address add 10.1.{number}.254/24 dev {far}")
        host.sh(f"ip route add default via 10.1.{number}.254")
    for number, (ports, _) in enumerate(WORKERS, 1):
        for caller in (0, *range(number + 1, len(WORKERS) + 1)):
            near, far = address_of(caller), address_of(number)
            rules += [f"from {near} to {far} dport {ports}", f"from {far} to {near} sport {ports}"]
    router.sh("echo 1 >/proc/sys/net/ipv4/ip_forward; ip rule add pref 2 ipproto tcp blackhole")
    router.sh("\n".join(f"ip rule add pref 1 ipproto tcp {rule} lookup main" for rule in rules))


def write_ssh(file: Path, workers: list[Host]) -> None:
    """The last two arguments of ssh are the host and the command."""
    lines = ["#!/bin/bash", "case ${@: -2:1} in"]
    for host in workers:
        login = [*host.login(), *variables(), "sh", "-c"]
        lines.append(f'{host.name}) exec {shlex.join(login)} "${{@: -1}}";;')
    file.write_text("\n".join([*lines, "esac", ""]))
    file.chmod(0o700)


def variables() -> list[str]:
    kept = ("JULIA_", "ADVERB_LIBRARY", "PYTHONPATH")
    return [f"{name}={value}" for name, value in os.environ.items() if name.startswith(kept)]


def main(stack: ExitStack) -> None:
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="adverb-firewall-")))
    names = ["master", *(f"node{number}" for number in range(len(WORKERS))), "stranger"]
    hosts = [Host(name, folder, stack) for name in names]
    master, *workers, stranger = hosts
    wire(hosts, Host("router", folder, stack))
    write_ssh(folder / "ssh", workers)
    machines = [
        f"{host.name} {address_of(number)}{WORKERS[number - 1][1]}"
        for number, host in enumerate(workers, 1)
    ]
    julia = master.start(
        *variables(), *sys.argv[1:], HERE / "firewall.jl", folder / "ssh", *machines
    )
    assert julia.stdout is not None
    for line in julia.stdout:
        print(line, end="", flush=True)
        if line == "running\n":
            break
    else:
        sys.exit(julia.communicate()[1])

    ports = [
        f"{address_of(number)}:{port}"
        for number, host in enumerate(hosts[:-1])
        for port in host.listening_ports()
    ]
    command = [*stranger.login(), *variables(), sys.executable, "-c", STRANGER, *ports]
    admitted = subprocess.check_output(command, text=True)
    said = julia.communicate("\n")[1]
    if admitted or julia.returncode != 0 or len(ports) < 2 * len(WORKERS):
        sys.exit(f"of {ports}, these admitted a stranger: {admitted.split()}\n{said}")


if __name__ == "__main__":
    isolate()
    with ExitStack() as cleanup:
        main(cleanup)
