#!/usr/bin/env python3
"""Joins jobs of real launchers: slurm.py -- test_launchers.py JOIN [unittest options]

All of it needs slurm.py, in whose network namespace every port is free. The class Torchrun also
needs ADVERB_TORCH_ROOT.
"""

import contextlib
import os
import socket
import struct
import subprocess
import sys
import tempfile
import threading
import unittest
from pathlib import Path

JOIN = sys.argv.pop(1)
TORCH_ROOT = Path(os.environ.pop("ADVERB_TORCH_ROOT", ""))
PATIENCE = 180  # Seconds: only a hang takes that long.
PORT = 7000
INHERITED = ("PATH", "HOME", "XDG_CONFIG_HOME", "SLURM_CONF")
ENVIRONMENT = {name: os.environ[name] for name in INHERITED if name in os.environ}
MPIRUN = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]
MPIRUN += ["--mca", "oob_tcp_if_include", "lo"]  # The namespace has no other interface.
SRUN = ["srun", "--quiet"]  # It would say so if it had to wait for the last job to end.
# Only for jobs in which nobody need come in time.
HASTY = {"ADVERB_GROUP_TIMEOUT": "300ms"}


def setUpModule():
    if [name for _, name in socket.if_nameindex() if name != "lo" and is_up(name)]:
        raise RuntimeError("Run this under slurm.py.")


def is_up(interface):
    return bool(subprocess.check_output(["ip", "link", "show", "up", "dev", interface]))


def sums(size, launcher):
    total = size * (size + 1) // 2
    return sorted(2 * [f"rank {rank} of {size} by {launcher}: sum {total}" for rank in range(size)])


def shell(script):
    """A command that runs `script`, in which "$0" is the program."""
    return ["sh", "-c", script, JOIN]


def seat(rank, size, host="127.0.0.1"):
    return {"RANK": rank, "WORLD_SIZE": size, "MASTER_ADDR": host, "MASTER_PORT": PORT}


def task(rank, job):
    return {
        "SLURM_JOB_ID": job,
        "SLURM_STEP_ID": 0,
        "SLURM_PROCID": rank,
        "SLURM_STEP_NUM_TASKS": 2,
        "SLURM_STEP_NODELIST": "127.0.0.[1-2]",
    }


def serve_as_store(server, value):
    """Plays torchrun's store for one client, with `value` under every key."""
    wait, get = b"\6", b"\3"
    with server, server.accept()[0] as client, contextlib.suppress(ConnectionError):
        while query := client.recv(4096):
            if wait + struct.pack("Q", 1) in query:
                client.sendall(b"\0")
            elif query.startswith(get):
                client.sendall(struct.pack("Q", len(value)) + value)


class Launch(unittest.TestCase):
    def start(self, command=(JOIN,), **variables):
        process = subprocess.Popen(
            command,
            env=ENVIRONMENT | {name: str(value) for name, value in variables.items()},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        self.addCleanup(process.__exit__, None, None, None)
        self.addCleanup(process.terminate)
        return process

    def lines(self, *processes, status=0, quiet=True):
        lines = []
        for process in processes:
            output, errors = process.communicate(timeout=PATIENCE)
            self.assertEqual(process.returncode, status, output + errors)
            if quiet:
                self.assertEqual(errors, "")
            lines += output.splitlines()
        return sorted(lines)

    def assert_fails(self, process, pattern):
        (line,) = self.lines(process, status=1)
        self.assertRegex(line, pattern)

    def assert_contradiction(self, process, pattern):
        """Both joins of two ranks have failed."""
        lines = self.lines(process)
        self.assertEqual(len(lines), 4)
        for line in lines:
            self.assertRegex(line, "bad setting: .*" + pattern)

    def folder(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        return Path(folder.name)

    def without_pmix(self):
        """A folder for LD_LIBRARY_PATH in which the loader stumbles."""
        folder = self.folder()
        (folder / "libpmix.so.2").touch()
        return folder

    def assert_child_is_harmless(self, launcher, name):
        lines = self.lines(self.start([*launcher, "-n", "2", JOIN, "fork"]))
        self.assertEqual(lines[2:], sums(2, name))
        for line in lines[:2]:
            self.assertRegex(line, "forked: .*forked from one that has joined")

    def assert_time_out_holds(self, launcher, rank):
        # Rank 1 neither joins nor ends before rank 0 has given up.
        pipe = self.folder() / "pipe"
        os.mkfifo(pipe)
        script = f'if [ ${rank} = 0 ]; then "$0" again; echo >{pipe}; else read _ <{pipe}; fi'
        process = self.start([*launcher, "-n", "2", *shell(script)], **HASTY)
        first, second = process.communicate(timeout=PATIENCE)[0].splitlines()[:2]
        self.assertRegex(first, "stalled: .*within the time-out")
        self.assertRegex(second, "stalled: .*an earlier join has failed")


class ByHand(Launch):
    def test_alone(self):
        self.assertEqual(self.lines(self.start()), sums(1, "none"))

    def test_rank_zero_may_be_last(self):
        for host in ("127.0.0.1", "localhost"):
            ranks = [self.start(**seat(rank, 5, host)) for rank in reversed(range(5))]
            self.assertEqual(self.lines(*ranks), sums(5, "torchrun"))

    def test_threads_join_at_once(self):
        ranks = [self.start([JOIN, "threads"], **seat(rank, 3)) for rank in range(3)]
        self.assertEqual(self.lines(*ranks), sums(3, "torchrun"))

    def test_rank_with_another_secret_is_kept_out(self):
        host = self.start(**seat(0, 2), ADVERB_SECRET=16 * "a")
        self.assert_fails(
            self.start(**seat(1, 2), ADVERB_SECRET=16 * "b"), "access refused: .*secret"
        )
        guest = self.start(**seat(1, 2), ADVERB_SECRET=16 * "a")
        self.assertEqual(self.lines(host, guest), sums(2, "torchrun"))

    def test_duplicate_rank(self):
        for process in [self.start(**seat(rank, 3)) for rank in (0, 1, 1)]:
            self.assert_fails(process, "mismatch: .*two processes have come as rank 1")

    def test_differing_sizes(self):
        for process in [self.start(**seat(0, 2)), self.start(**seat(1, 3))]:
            self.assert_fails(process, "mismatch: .*is 3 on rank 1, but 2 on rank 0")

    def test_rank_zero_names_the_missing(self):
        self.assert_fails(self.start(**seat(0, 4), **HASTY), "stalled: .*ranks 1-3 of 4 have not")

    def test_first_to_give_up_learns_who_is_missing_and_so_does_rank_zero(self):
        host = self.start(**seat(0, 5))
        while True:
            (line,) = self.lines(self.start(**seat(2, 5), **HASTY), status=1)
            if "rank 0 has not come" not in line or host.poll() is not None:
                break
        self.assertRegex(line, "stalled: .*ranks 1, 3-4 of 5 have not come")
        self.assertEqual(self.lines(host, status=1), [line])

    def test_rank_zero_is_missing(self):
        self.assert_fails(self.start(**seat(1, 2), **HASTY), f"stalled: .*rank 0 has not.*:{PORT}")

    def test_port_is_taken(self):
        with socket.create_server(("127.0.0.1", PORT)):
            self.assert_fails(self.start(**seat(0, 2)), f"in use: .*MASTER_PORT {PORT} is in use")

    def test_store_is_missing(self):
        process = self.start(**seat(1, 2), TORCHELASTIC_USE_AGENT_STORE=True)
        self.assert_fails(process, f"unreachable: .*store at 127.0.0.1:{PORT}: .*refused")

    def test_unusable_launcher_is_no_group_of_one(self):
        for variables, pattern in (
            (seat("one", 2), 'bad setting: .*RANK is "one"'),
            ({"WORLD_SIZE": 2}, "bad setting: .*not set: RANK, MASTER_ADDR, MASTER_PORT"),
            ({"PMI_FD": 0, "PMI_RANK": 0, "PMI_SIZE": 2}, "PMI_FD is 0, which is not an open"),
            ({"PMIX_RANK": 0, "LD_LIBRARY_PATH": self.without_pmix()}, "cannot load libpmix.so.2"),
        ):
            self.assert_fails(self.start(**variables), pattern)

    def test_steps_with_the_same_ports_do_not_mix(self):
        # Jobs 9000 apart have the same ports, of which a silent stranger has the first.
        with socket.create_server(("127.0.0.1", 20131)):
            first = self.start(**task(0, 1))
            stray = self.start(**task(1, 9001), **HASTY)
            self.assert_fails(stray, "stalled: .*rank 0 has not come")
            second = [self.start(**task(rank, 9001)) for rank in range(2)]
            self.assertEqual(self.lines(*second), sums(2, "slurm"))
            self.assertEqual(self.lines(first, self.start(**task(1, 1))), sums(2, "slurm"))

    def test_stale_port_in_a_store_does_not_lead_into_another_job(self):
        def start_with_store(rank, port, **more):
            server = socket.create_server(("127.0.0.1", port))
            threading.Thread(target=serve_as_store, args=(server, b"7100"), daemon=True).start()
            variables = seat(rank, 2) | {"MASTER_PORT": port, "LOCAL_WORLD_SIZE": 2} | more
            return self.start(**variables, TORCHELASTIC_USE_AGENT_STORE=True)

        # Rank 0's own listener takes the first port, and its meeting the second.
        start_with_store(0, PORT, ADVERB_PORTS="7099-7110")
        stray = start_with_store(1, PORT + 1, ADVERB_GROUP_TIMEOUT="3s")
        self.assert_fails(stray, "stalled: .*rank 0 has not come")

    def test_ranks_of_different_jobs_do_not_meet(self):
        first = self.start(**seat(0, 2), PBS_JOBID="1.head")
        stray = self.start(**seat(1, 2), PBS_JOBID="2.head", ADVERB_TIMEOUT="2s")
        self.assert_fails(stray, 'mismatch: .*PBS_JOBID is "2.head" here and "1.head" there')
        second = self.start(**seat(1, 2), PBS_JOBID="1.head")
        self.assertEqual(self.lines(first, second), sums(2, "torchrun"))


class Mpirun(Launch):
    def test_inherited_variables_of_torch_do_not_count(self):
        for size in (1, 2, 3):
            process = self.start([*MPIRUN, "-n", "2", JOIN], **seat(0, size))
            self.assertEqual(self.lines(process), sums(2, "pmix"))

    def test_wrapper_that_sets_a_size_of_one_is_refused(self):
        wrapper = ["env", *(f"{name}={value}" for name, value in seat(0, 1).items())]
        process = self.start([*MPIRUN, "-n", "2", *wrapper, JOIN, "again"])
        self.assert_contradiction(process, "WORLD_SIZE=1 .*OMPI_COMM_WORLD_SIZE=2")

    def test_joins(self):
        for size in (1, 5):
            process = self.start([*MPIRUN, "-n", str(size), JOIN])
            self.assertEqual(self.lines(process), sums(size, "pmix"))

    def test_finds_the_launchers_own_library(self):
        command = shell(f'LD_LIBRARY_PATH={self.without_pmix()} "$0"; exit $?')
        self.assertEqual(self.lines(self.start([*MPIRUN, "-n", "2", *command])), sums(2, "pmix"))

    def test_forked_child(self):
        self.assert_child_is_harmless(MPIRUN, "pmix")

    def test_time_out(self):
        self.assert_time_out_holds(MPIRUN, "PMIX_RANK")


class Srun(Launch):
    def test_joins(self):
        for plugin, name in (("none", "slurm"), ("pmi2", "pmi"), ("pmix", "pmix")):
            with self.subTest(plugin):
                process = self.start([*SRUN, f"--mpi={plugin}", "-n", "5", JOIN])
                self.assertEqual(self.lines(process), sums(5, name))

    def test_inherited_size_of_one_is_refused(self):
        srun = [*SRUN, "-n", "2", JOIN, "again"]
        self.assert_contradiction(self.start(srun, **seat(0, 1)), "WORLD_SIZE=1 .*NUM_TASKS=2")
        process = self.start([*MPIRUN, "-n", "1", *srun])
        self.assert_contradiction(process, "OMPI_COMM_WORLD_SIZE=1 .*NUM_TASKS=2")

    def test_mpirun_within_a_step_is_the_job(self):
        for tasks, size in ((1, 3), (2, 1)):
            mpirun = [*MPIRUN, "--mca", "plm", "isolated", "-n", str(size), JOIN]
            process = self.start([*SRUN, "--mpi=pmi2", "-n", str(tasks), *mpirun])
            self.assertEqual(self.lines(process), sorted(tasks * sums(size, "pmix")))

    def test_does_without_libpmix(self):
        command = ["env", f"LD_LIBRARY_PATH={self.without_pmix()}", JOIN]
        process = self.start([*SRUN, "--mpi=pmix", "-n", "3", *command])
        self.assertEqual(self.lines(process), sums(3, "slurm"))

    def test_batch_script_is_alone_and_its_launchers_are_not(self):
        folder = self.folder()
        os.mkfifo(folder / "pipe")
        script = f"({JOIN}; srun -n 2 {JOIN}; {' '.join(MPIRUN)} -n 3 {JOIN}) >{folder}/pipe"
        self.lines(self.start(["sbatch", "-n", "4", "-o", folder / "log", "--wrap", script]))
        self.assertEqual(
            self.lines(self.start(["cat", folder / "pipe"])),
            sorted(sums(1, "none") + sums(2, "slurm") + sums(3, "pmix")),
        )

    def test_forked_child(self):
        self.assert_child_is_harmless([*SRUN, "--mpi=pmi2"], "pmi")

    def test_time_out(self):
        self.assert_time_out_holds([*SRUN, "--mpi=pmi2"], "PMI_RANK")


class Torchrun(Launch):
    def torchrun(self, *arguments, **variables):
        torchrun = [TORCH_ROOT / "bin/python", "-m", "torch.distributed.run"]
        options = ["--nproc-per-node=3", "--local-addr=127.0.0.1", "--no-python"]
        return self.start([*torchrun, *options, *arguments], **variables)

    def test_two_static_nodes(self):
        options = ["--nnodes=2", "--master-addr=localhost", f"--master-port={PORT}"]
        nodes = [self.torchrun(*options, f"--node-rank={node}", JOIN) for node in range(2)]
        self.assertEqual(self.lines(*nodes, quiet=False), sums(6, "torchrun"))

    def test_is_the_job_within_mpirun_and_not_around_it(self):
        torchrun = [TORCH_ROOT / "bin/python", "-m", "torch.distributed.run", "--no-python"]
        torchrun += ["--standalone", "--local-addr=127.0.0.1"]
        mpirun = [*MPIRUN, "-n", "2"]
        for command, lines in (
            ([*torchrun, *mpirun, JOIN], sums(2, "pmix")),
            ([*mpirun, *torchrun, JOIN], 2 * sums(1, "torchrun")),
        ):
            self.assertEqual(self.lines(self.start(command), quiet=False), lines)

    def test_c10d_after_a_restart(self):
        # All fail at first, and leave stale addresses in the store.
        folder = self.folder()
        script = f"""
            "$0" >>{folder}/$RANK && [ $TORCHELASTIC_RESTART_COUNT = 1 ] && exit
            touch {folder}/done$RANK
            until [ -e {folder}/done0 -a -e {folder}/done1 -a -e {folder}/done2 ]; do sleep .1; done
            exit 1"""
        options = ["--rdzv-backend=c10d", f"--rdzv-endpoint=127.0.0.1:{PORT}", "--max-restarts=1"]
        self.lines(self.torchrun(*options, *shell(script)), quiet=False)
        lines = "".join((folder / str(rank)).read_text() for rank in range(3)).splitlines()
        self.assertEqual(sorted(lines), sorted(2 * sums(3, "torchrun")))


if __name__ == "__main__":
    unittest.main()
