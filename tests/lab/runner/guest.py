"""One running QEMU process."""

import ctypes
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress

from runner.qemu import Machine
from runner.stream import Stream

_PR_SET_PDEATHSIG = 1

# Enough for a kernel oops and its stack.
_CONSOLE_LINES = 60


def _die_with(parent: int) -> None:
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent:
        os._exit(1)


class Guest:
    def __init__(self, machine: Machine, index: int, wires: Sequence[socket.socket]) -> None:
        self.index = index
        self.ready = False
        self.died = False
        self._status: int | None = None
        self._control = b""
        self._console = machine.plan.scratch / f"console{index}"

        options = machine.plan.options
        prefix = b"" if options.guests > 1 else None
        if options.prefix:
            prefix = f"[{index}] ".encode()
        mark = b"\xff" + machine.plan.end_mark.encode()
        self._streams = {
            "stdout": Stream(sys.stdout.buffer, mark, prefix),
            "stderr": Stream(sys.stderr.buffer, mark, prefix),
        }

        pairs = {name: socket.socketpair() for name in ("control", *self._streams)}
        self.ports = {name: ours for name, (ours, _) in pairs.items()}
        port_fds = {name: theirs.fileno() for name, (_, theirs) in pairs.items()}
        wire_fds = [wire.fileno() for wire in wires]
        runner = os.getpid()
        with self._console.open("wb") as console:
            self._qemu = subprocess.Popen(
                machine.command(index, port_fds, wire_fds),
                stdin=subprocess.DEVNULL,
                stdout=console,
                stderr=console,
                pass_fds=[*port_fds.values(), *wire_fds],
                preexec_fn=lambda: _die_with(runner),  # noqa: PLW1509 (the runner has no threads)
            )
        for _, theirs in pairs.values():
            theirs.close()

    @property
    def status(self) -> int | None:
        """The command's exit status, once all of its output is passed on."""
        return self._status if all(stream.ended for stream in self._streams.values()) else None

    def start_command(self) -> None:
        with suppress(ConnectionError):  # The next read finds the guest dead.
            self.ports["control"].sendall(b"go\n")

    def read(self, port: str) -> None:
        """Takes what a readable port holds."""
        data = b""
        with suppress(ConnectionError):
            data = self.ports[port].recv(1 << 16)
        if not data:
            self.died = True
        elif port in self._streams:
            self._streams[port].feed(data)
        else:
            *lines, self._control = (self._control + data).split(b"\n")
            for line in lines:
                if line == b"ready":
                    self.ready = True
                else:
                    self._status = int(line.removeprefix(b"exit "))

    def console(self) -> str:
        """The last words of QEMU and the kernel."""
        lines = self._console.read_text(errors="replace").splitlines()[-_CONSOLE_LINES:]
        return "".join(f"\n  console {self.index}: {line}" for line in lines if line)

    def close(self) -> None:
        self._qemu.kill()
        self._qemu.wait()
        for port in self.ports.values():
            port.close()
        for stream in self._streams.values():
            stream.end()
