"""Decides what the guests of one run share, how they are wired and what they run."""

import os
import secrets
import shlex
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

from runner import host
from runner.options import Options

_PASSED_VARIABLES = ("ADVERB_*", "*SAN_OPTIONS", "GTEST_*", "HOME", "CI")

# A guest outlives the time-out by this much, so that it is the runner that reports it.
_LIFETIME_MARGIN_S = 30


def address(network: int, guest: int) -> str:
    return f"10.77.{network}.{guest + 1}"


@dataclass(frozen=True)
class Plan:
    options: Options
    scratch: Path
    end_mark: str = field(default_factory=lambda: secrets.token_hex(16))

    @property
    def networks(self) -> range:
        """The rails, then the extra interface. Network N is on ethN."""
        return range(self.options.rails + self.options.extra_interface)

    @property
    def shares(self) -> dict[str, Path]:
        """The host's folders that guests may write to, by mount tag."""
        tmp, cwd = Path("/tmp").resolve(), Path.cwd()
        if cwd.is_relative_to(tmp) or cwd == Path("/"):
            return {"tmp": tmp}
        return {"tmp": tmp, "cwd": cwd}

    def write(self) -> None:
        """Fills the scratch folder, which init.sh sees as /lab."""
        shared = self.scratch / "shared"
        shared.mkdir()
        shared.chmod(0o777)
        hosts = "127.0.0.1 localhost\n::1 localhost ip6-localhost\n"
        for guest in range(self.options.guests):
            hosts += f"{address(0, guest)} lab{guest}\n"
            (self.scratch / f"guest{guest}.sh").write_bytes(os.fsencode(self._script(guest)))
        (self.scratch / "hosts").write_text(hosts)

    def _environment(self, guest: int) -> dict[str, str]:
        variables = {
            name: value
            for name, value in os.environ.items()
            if any(fnmatchcase(name, pattern) for pattern in _PASSED_VARIABLES)
        }
        variables |= {
            "PATH": host.SEARCH_PATH,
            "LANG": "C.UTF-8",
            "TMPDIR": "/run/tmp",
            "LAB_GUEST": str(guest),
            "LAB_SHARED": "/run/shared",
            # The home folder is read-only, and both guests need the user's one default secret.
            "XDG_CONFIG_HOME": "/run/shared/.config",
        }
        named = {"LAB": 0}
        if self.options.extra_interface:
            named["LAB_EXTRA"] = self.options.rails
        for stem, network in named.items():
            variables[f"{stem}_ADDRESS"] = address(network, guest)
            if self.options.guests == 2:
                variables[f"{stem}_PEER_ADDRESS"] = address(network, 1 - guest)
        return variables

    def _script(self, guest: int) -> str:
        steps = [["share", tag, f"/host{folder}"] for tag, folder in self.shares.items()]
        steps.append(["mkdir", "/host/run/shared"])
        steps.append(["mount", "--bind", "/lab/shared", "/host/run/shared"])
        for network in self.networks:
            device = [f"rxe{network}"] if network < self.options.rails else []
            steps.append(["network", f"eth{network}", address(network, guest), *device])
        variables = [f"{name}={value}" for name, value in self._environment(guest).items()]
        # The last shell finds the command as a user's would, and gives 126 or 127 if it cannot.
        command = ["/usr/bin/env", "-i", "-C", str(Path.cwd()), *variables]
        command += ["/bin/sh", "-c", 'exec "$@"', "lab", *self.options.command]
        lines = [
            f"END_MARK={self.end_mark}",
            f"LIFETIME={self.options.timeout + _LIFETIME_MARGIN_S}",
            f'host_ip() {{ chroot /host {shlex.quote(host.find("ip"))} "$@"; }}',
            f'host_rdma() {{ chroot /host {shlex.quote(host.find("rdma"))} "$@"; }}',
            "set_up() {",
            *map(shlex.join, steps),
            "}",
            f"run_command() {{ exec setsid chroot /host {shlex.join(command)}; }}",
        ]
        return "\n".join(lines) + "\n"
