"""Hosts made of namespaces, each with its own network, name, boot id and home folder."""

import os
import subprocess
import sys
import uuid
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

_ISOLATED = "ADVERB_TEST_ISOLATED"
_PATH = os.environ.get("PATH", "") + ":/usr/sbin:/sbin"

# The name server is the host's own loopback, so that no query leaves.
_BOOT = """
    set -e
    echo "$1" >/proc/sys/kernel/hostname
    mount --bind "$2/boot_id" /proc/sys/kernel/random/boot_id
    [ ! -e /etc/resolv.conf ] || mount --bind "$2/resolv.conf" /etc/resolv.conf
    mount -t sysfs sysfs /sys
    ip link set lo up
    echo up
    exec cat
"""


def isolate() -> None:
    """Starts this script again with no network, and so that every process ends with it."""
    if _ISOLATED not in os.environ:
        user = [] if os.geteuid() == 0 else ["--map-root-user"]
        spaces = ["--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
        command = ["unshare", *user, *spaces, sys.executable, *sys.argv]
        os.execvpe("unshare", command, os.environ | {_ISOLATED: "1"})


class Host:
    """Lives, with the processes that it has started, until `stack` closes."""

    def __init__(self, name: str, folder: Path, stack: ExitStack) -> None:
        self.name = name
        self.home = folder / name
        self.home.mkdir()
        (self.home / "boot_id").write_text(f"{uuid.uuid4()}\n")
        (self.home / "resolv.conf").write_text("nameserver 127.0.0.1\n")
        self._stack = stack
        boot = ["unshare", "--net", "--mount", "--uts", "sh", "-c", _BOOT, "sh", name, self.home]
        holder = self._start(boot)
        if holder.stdout is None or holder.stdout.readline() != "up\n":
            raise RuntimeError(f"cannot make the host {name}: {holder.communicate()[1]}")
        self.pid = holder.pid

    def _start(self, command: Sequence[object]) -> subprocess.Popen[str]:
        pipe = subprocess.PIPE
        process = subprocess.Popen(
            [str(word) for word in command],
            env={"PATH": _PATH},
            stdin=pipe,
            stdout=pipe,
            stderr=pipe,
            text=True,
        )
        self._stack.enter_context(process)
        self._stack.callback(process.kill)
        return process

    def login(self) -> list[str]:
        """What runs a command here with a fresh environment, as ssh does."""
        enter = ["nsenter", f"--target={self.pid}", "--net", "--mount", "--uts"]
        return [*enter, "env", "-i", f"PATH={_PATH}", f"HOME={self.home}"]

    def start(self, *command: object, **variables: object) -> subprocess.Popen[str]:
        settings = [f"{name}={value}" for name, value in variables.items()]
        return self._start([*self.login(), *settings, *command])

    def sh(self, script: str) -> str:
        return subprocess.check_output([*self.login(), "sh", "-ec", script], text=True)

    def plug(self, interface: str, address: str, into: "Host") -> str:
        """Lays a cable to another host, and returns the name of the far end."""
        far = f"{self.name}-{interface}"
        self.sh(f"""ip link add {interface} type veth peer name {far} netns {into.pid}
                    ip address add {address} dev {interface}; ip link set {interface} up""")
        into.sh(f"ip link set {far} up")
        return far

    def listening_ports(self) -> list[int]:
        rows = self.sh("ss -Hltn").splitlines()
        return sorted({int(row.split()[3].rpartition(":")[2]) for row in rows})

    def bytes_sent(self, interface: str) -> int:
        return int(self.sh(f"cat /sys/class/net/{interface}/statistics/tx_bytes"))
