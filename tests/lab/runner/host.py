"""The host's programs."""

import os
import platform
import shutil
import subprocess
from pathlib import Path

from runner.errors import LabError, UnavailableError

QEMU = "qemu-system-x86_64"

# An unprivileged user's PATH lacks the folders of depmod, modprobe and tc.
SEARCH_PATH = os.environ.get("PATH", os.defpath) + ":/usr/sbin:/sbin"

_PACKAGES = {
    QEMU: "qemu-system-x86",
    "busybox": "busybox-static",
    "cpio": "cpio",
    "depmod": "kmod",
    "modprobe": "kmod",
    "ip": "iproute2",
    "rdma": "iproute2",
}


def find(program: str) -> str:
    path = shutil.which(program, path=SEARCH_PATH)
    if path is None:
        package = _PACKAGES.get(program)
        remedy = f"Install {package}, or use `./dev lab`." if package else "See docs/lab.md."
        raise UnavailableError(f"{program} is missing. {remedy}")
    return path


def check() -> None:
    """Fails unless this machine has all that booting needs."""
    if platform.machine() != "x86_64":
        raise UnavailableError(f"the lab needs an x86-64 host, and this is {platform.machine()}.")
    for program in _PACKAGES:
        find(program)
    if subprocess.run(["ldd", find("busybox")], capture_output=True, check=False).returncode == 0:
        raise UnavailableError("busybox is linked dynamically. Install busybox-static.")


def run(program: str, *arguments: str | Path, cwd: Path | None = None, stdin: str = "") -> str:
    """Returns what the program printed, or fails with what it complained of."""
    done = subprocess.run(
        [find(program), *arguments],
        cwd=cwd,
        input=stdin,
        capture_output=True,
        text=True,
        env={**os.environ, "LC_ALL": "C"},
        check=False,
    )
    if done.returncode != 0:
        raise LabError(f"{program} failed with status {done.returncode}:\n{done.stderr.strip()}")
    return done.stdout
