#!/usr/bin/env python3
"""Runs a command beside a one-node Slurm of 8 CPUs: slurm.py -- COMMAND...

The daemons and the command share a network namespace that has only loopback, so several clusters
can run at once and none can be reached from outside. The exit status is the command's, or 125 if
the cluster does not start.
"""

import contextlib
import os
import pwd
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

INSIDE = "--inside"
NOT_STARTED = 125
START_SECONDS = 120
STOP_SECONDS = 10


class ClusterError(Exception):
    pass


def find(program: str) -> str:
    path = shutil.which(program, path=os.environ.get("PATH", "") + ":/usr/sbin:/sbin")
    if path is None:
        raise ClusterError(
            f"{program} is missing. Install slurmctld, slurmd, slurm-client and iproute2."
        )
    return path


def configuration(folder: Path) -> str:
    host = socket.gethostname().split(".")[0]
    user = pwd.getpwuid(os.geteuid()).pw_name
    return f"""\
ClusterName=adverb
SlurmctldHost={host}(127.0.0.1)
SlurmUser={user}
SlurmdUser={user}
AuthType=auth/none
CredType=cred/none
MpiDefault=none
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
ReturnToService=2
MessageTimeout=60
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
TmpFS={folder}
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
NodeName=localhost NodeHostname={host} NodeAddr=127.0.0.1 CPUs=8
PartitionName=all Nodes=localhost Default=YES State=UP
"""


@contextlib.contextmanager
def daemon(command: list[str], log: Path) -> Iterator[subprocess.Popen[bytes]]:
    with log.open("ab") as output:
        # It dies with this process, however that ends.
        process = subprocess.Popen(
            [find("setpriv"), "--pdeathsig=KILL", *command],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            cwd=log.parent,
            start_new_session=True,
        )
    try:
        yield process
    finally:
        process.terminate()
        try:
            process.wait(STOP_SECONDS)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()


def controller_listens() -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", 6817)) == 0


def node_is_idle() -> bool:
    command = [find("sinfo"), "--noheader", "--format=%t"]
    return subprocess.run(command, capture_output=True, check=False).stdout.strip() == b"idle"


def run_inside(command: list[str]) -> int:
    subprocess.run([find("ip"), "link", "set", "lo", "up"], check=True)
    # Slurm resolves no name on a host whose only address is 127.0.0.1.
    subprocess.run([find("ip"), "address", "add", "127.0.0.2/8", "dev", "lo"], check=True)
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="slurm-")))
        log = folder / "log"
        for name in ("state", "spool"):
            (folder / name).mkdir()
        (folder / "slurm.conf").write_text(configuration(folder))
        # Those of a real job, in which the tests may be running.
        for name in [name for name in os.environ if name.startswith(("SLURM", "SRUN_"))]:
            del os.environ[name]
        os.environ["SLURM_CONF"] = str(folder / "slurm.conf")

        deadline = time.monotonic() + START_SECONDS
        for start, ready in (
            ([find("slurmctld"), "-D"], controller_listens),
            ([find("slurmd"), "-D", "-N", "localhost"], node_is_idle),
        ):
            process = stack.enter_context(daemon(start, log))
            while not ready():
                if process.poll() is not None or time.monotonic() > deadline:
                    raise ClusterError(f"{start[0]} did not start:\n{log.read_text()}")
                time.sleep(0.05)
        # No job may outlive the daemons.
        stack.callback(subprocess.run, [find("scancel"), "--quiet", "--partition=all"], check=False)
        status = subprocess.run(command, check=False).returncode
        return status if status >= 0 else 128 - status


def main() -> int:
    arguments = sys.argv[1:]
    if len(arguments) < 2 or arguments[0] not in ("--", INSIDE):
        print("usage: slurm.py -- COMMAND...", file=sys.stderr)
        return 2
    try:
        if arguments[0] == "--":
            # As root of a user namespace, Slurm would call setgroups, which is denied there.
            user = [] if os.geteuid() == 0 else ["--map-current-user", "--keep-caps"]
            inside = [sys.executable, __file__, INSIDE, *arguments[1:]]
            os.execv(find("unshare"), ["unshare", "--net", *user, *inside])
        signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
        return run_inside(arguments[1:])
    except (ClusterError, OSError, subprocess.CalledProcessError) as error:
        print(f"slurm.py: {error}", file=sys.stderr)
        return NOT_STARTED


if __name__ == "__main__":
    sys.exit(main())
