#!/usr/bin/env python3
"""Whole jobs on hosts made of namespaces: test_networks.py PARTY [unittest options]

The class Commands needs ADVERB_PROGRAM, and Torchrun needs ADVERB_TORCH_ROOT.
"""

import os
import shlex
import signal
import sys
import tempfile
import time
import unittest
from contextlib import ExitStack
from pathlib import Path

from namespaces import Host, isolate

isolate()

PARTY = str(Path(sys.argv.pop(1)).resolve())
PROGRAM = os.environ.get("ADVERB_PROGRAM")
PYTHON = Path(os.environ.get("ADVERB_TORCH_ROOT", "")) / "bin/python"
PATIENCE = 180  # Seconds: only a hang takes that long.
A, B, C = "10.1.0.1", "10.1.0.2", "10.1.0.3"
PORT = 7000
NOBODY = 65534
REFUSED = "^access refused: "


def seat(rank, size=2, host=A, port=PORT):
    return {"RANK": rank, "WORLD_SIZE": size, "MASTER_ADDR": host, "MASTER_PORT": port}


def task(rank, size=2, nodes=A, job=1):
    return {
        "SLURM_JOB_ID": job,
        "SLURM_STEP_ID": 0,
        "SLURM_PROCID": rank,
        "SLURM_STEP_NUM_TASKS": size,
        "SLURM_STEP_NODELIST": nodes,
    }


class Network(unittest.TestCase):
    def setUp(self):
        self.stack = ExitStack()
        self.addCleanup(self.stack.close)
        self.folder = Path(self.stack.enter_context(tempfile.TemporaryDirectory()))
        self.folder.chmod(0o755)
        self.shared = {"HOME": self.folder / "shared"}
        self.shared["HOME"].mkdir()
        self.switch = self.host("switch")
        self.switch.sh("ip link add bridge0 type bridge; ip link set bridge0 up")

    def host(self, name, **interfaces):
        host = Host(name, self.folder, self.stack)
        for interface, address in interfaces.items():
            self.switch.sh(
                f"ip link set {host.plug(interface, address, self.switch)} master bridge0"
            )
        return host

    def lan(self, count=2):
        return [
            self.host(name, eth0=f"{ip}/24")
            for name, ip in zip("abc"[:count], (A, B, C), strict=False)
        ]

    def routed(self, ports):
        """Two hosts, 10.1.1.1 and 10.1.2.1, whose router passes TCP only for `ports`."""
        router, hosts = self.host("router"), [self.host("a"), self.host("b")]
        for number, host in enumerate(hosts, 1):
            far = host.plug("eth0", f"10.1.{number}.1/24", router)
            router.sh(f"ip address add 10.1.{number}.254/24 dev {far}")
            host.sh(f"ip route add default via 10.1.{number}.254")
        router.sh(f"""echo 1 >/proc/sys/net/ipv4/ip_forward
                      ip rule add pref 1 ipproto tcp dport {ports} lookup main
                      ip rule add pref 2 ipproto tcp sport {ports} lookup main
                      ip rule add pref 3 ipproto tcp blackhole""")
        return hosts

    def other_user(self):
        if Path("/proc/self/uid_map").read_text().split()[2] == "1":
            self.skipTest("only root can become another user")
        home = Path(tempfile.mkdtemp(dir=self.folder))
        os.chown(home, NOBODY, NOBODY)
        return {"PARTY_USER": NOBODY, "HOME": home}

    def rank(self, host, *words, **variables):
        """Starts a rank of a user whose home folder all hosts share."""
        return host.start(PARTY, "rank", *words, **self.shared | variables)

    def output(self, *processes, status=0):
        said = [process.communicate(timeout=PATIENCE) for process in processes]
        self.assertEqual({process.returncode for process in processes}, {status}, said)
        return sorted(line for output, _ in said for line in output.splitlines())

    def assert_job(self, processes, size, launcher="torchrun"):
        ranks = [line.partition(" over ")[0] for line in self.output(*processes)]
        self.assertEqual(ranks, [f"rank {rank} of {size} by {launcher}" for rank in range(size)])

    def assert_fails(self, process, pattern):
        self.assertRegex("\n".join(self.output(process, status=1)), pattern)

    def wait_until(self, condition):
        deadline = time.monotonic() + PATIENCE
        while not condition():
            self.assertLess(time.monotonic(), deadline)
            time.sleep(0.02)

    def await_port(self, host, port):
        self.wait_until(lambda: port in host.listening_ports())

    def listener(self, host, **variables):
        process = host.start(PARTY, "listen", **variables)
        port, address = process.stdout.readline().split()
        return process, int(port), address


RANGE = "40000-40050"


class Firewall(Network):
    def test_job_keeps_to_the_range_that_holds_master_port(self):
        hosts = self.routed(RANGE)
        variables = [seat(rank, 4, "10.1.1.1", 40000) for rank in range(4)]
        ranks = [self.rank(hosts[n // 2], **variables[n], ADVERB_PORTS=RANGE) for n in range(4)]
        self.assert_job(ranks, 4)

    def test_job_step_meets_in_the_range_and_disturbs_no_listener_there(self):
        a, b = self.routed(RANGE)
        # A step tries the ports from 40050 down, and the user's own listeners have the first nine.
        taken = [self.listener(a, **self.shared, ADVERB_PORTS=port) for port in range(40042, 40051)]
        ranks = [
            self.rank(host, **task(rank, 2, "10.1.1.1"), ADVERB_PORTS=RANGE)
            for rank, host in enumerate((a, b))
        ]
        self.assert_job(ranks, 2, "slurm")
        for listener, _, address in taken:
            self.output(b.start(PARTY, "send", address, "first", ADVERB_PORTS=RANGE))
            self.assertEqual(self.output(listener), ["first"])


class OneWay(Network):
    def test_job_runs_whichever_rank_cannot_be_dialled(self):
        a, b = self.lan()
        # Host a may answer, but not dial: a new connection has no source port yet.
        a.sh("""for family in -4 -6; do
                    ip $family rule add pref 1 ipproto tcp sport 1-65534 lookup main
                    ip $family rule add pref 2 ipproto tcp unreachable
                done""")
        # Which rank dials first is a race.
        for _ in range(6):
            self.assert_job([self.rank(a, **seat(0)), self.rank(b, **seat(1))], 2)
        # The same with the roles of the ranks exchanged: rank 1 holds the meeting, on host a.
        ranks = [
            self.rank(host, **task(1 - node), SLURM_NODEID=node, SLURM_LOCALID=0)
            for node, host in enumerate((a, b))
        ]
        self.assert_job(ranks, 2, "slurm")


class Interfaces(Network):
    def test_data_leaves_by_the_chosen_one_of_two_on_a_subnet(self):
        hosts = [
            self.host(name, slow0=f"10.1.0.{n}/16", fast0=f"10.1.5.{n}/16")
            for n, name in enumerate("ab", 1)
        ]
        for choice in ("fast0", "^slow,lo", "absent0,fast", "10.1.5.0/24"):
            with self.subTest(choice):
                before = [host.bytes_sent("slow0") for host in hosts]
                ranks = [self.rank(hosts[n], **seat(n), ADVERB_INTERFACE=choice) for n in (0, 1)]
                lines = [f"rank {rank} of 2 by torchrun over fast0" for rank in (0, 1)]
                self.assertEqual(self.output(*ranks), lines)
                # Each rank has sent 4 MiB.
                for host, sent in zip(hosts, before, strict=True):
                    self.assertLess(host.bytes_sent("slow0") - sent, 1 << 20)

    def test_meeting_is_only_open_where_the_launcher_has_put_it(self):
        a = self.host("a", eth0=f"{A}/24", eth1="10.2.0.1/24", eth2="10.3.0.1/24")
        b = self.host("b", eth0=f"{B}/24", eth1="10.2.0.2/24")
        first = self.rank(a, **seat(0), ADVERB_INTERFACE="eth1")
        self.await_port(a, PORT)
        self.assertEqual(a.sh(f"ss -Hltn 'sport = {PORT}'").split()[3::5], [f"{A}:{PORT}"])
        second = self.rank(b, **seat(1), ADVERB_INTERFACE="eth1")
        lines = [f"rank {rank} of 2 by torchrun over eth1" for rank in (0, 1)]
        self.assertEqual(self.output(first, second), lines)


class Names(Network):
    def test_name_that_does_not_resolve_fails_every_rank_long_before_the_time_out(self):
        host = self.host("a")
        jobs = [seat(rank, host="no-such-host.invalid") for rank in (0, 1)]
        jobs += [task(rank, nodes="no-such-host.invalid") for rank in (0, 1)]
        jobs += [jobs[1] | {"TORCHELASTIC_USE_AGENT_STORE": True}]
        for rank in [self.rank(host, **job, ADVERB_TIMEOUT="6s") for job in jobs]:
            self.assert_fails(rank, '^unreachable: .*"no-such-host.invalid".*Set MASTER_ADDR')

    def test_job_step_meets_if_either_name_is_right(self):
        hosts = self.lan()
        for nodes, master in (("no-such-node[1-2]", A), (A, B)):
            ranks = [
                self.rank(hosts[n], **task(n, nodes=nodes), MASTER_ADDR=master) for n in (0, 1)
            ]
            self.assert_job(ranks, 2, "slurm")


class Listeners(Network):
    def assert_first_text(self, listener, sender):
        self.output(sender)
        self.assertEqual(self.output(listener), ["friend"])

    def test_another_host_needs_the_secret_or_the_address(self):
        a, b = self.lan()
        for way in ("home", "address"):
            listener, port, address = self.listener(a)
            for variables in ({}, {"ADVERB_SECRET": "none"}):
                stranger = b.start(PARTY, "send", f"{A}:{port}", "stranger", **variables)
                self.assert_fails(stranger, REFUSED)
            if way == "home":
                friend = b.start(PARTY, "send", f"{A}:{port}", "friend", HOME=a.home)
            else:
                friend = b.start(PARTY, "send", address, "friend")
            self.assert_first_text(listener, friend)

    def test_same_host_needs_the_same_user_but_no_file(self):
        (a,) = self.lan(1)
        listener, port, _ = self.listener(a)
        for ip in ("127.0.0.1", A):
            stranger = a.start(PARTY, "send", f"{ip}:{port}", "stranger", **self.other_user())
            self.assert_fails(stranger, REFUSED)
        self.assert_first_text(
            listener, a.start(PARTY, "send", f":{port}", "friend", **self.shared)
        )


class Groups(Network):
    def strangers(self, own_host, other_host):
        """Where each runs, and as whom."""
        for variables in ({}, {"ADVERB_SECRET": "none"}):
            yield other_host, {"HOME": other_host.home} | variables
            yield own_host, self.other_user() | variables

    def test_stranger_cannot_take_a_ranks_place(self):
        a, b, c = self.lan(3)
        for place, port, launcher in ((seat, PORT, "torchrun"), (task, 20131, "slurm")):
            first = self.rank(a, **place(0))
            self.await_port(a, port)
            for host, variables in self.strangers(a, c):
                self.assert_fails(self.rank(host, **place(1) | variables), REFUSED)
            self.assert_job([first, self.rank(b, **place(1))], 2, launcher)

    def test_rank_tells_nothing_to_a_stranger_in_rank_zeros_place(self):
        a, b = self.lan()
        stranger = self.rank(a, **seat(0), **self.other_user(), ADVERB_SECRET="none")
        for host in (a, b):
            self.assert_fails(self.rank(host, **seat(1)), REFUSED)
        self.assertIsNone(stranger.poll())

    def test_no_port_of_a_running_job_admits_a_stranger(self):
        a, b, c = self.lan(3)
        ranks = [self.rank(host, "wait", **seat(n)) for n, host in enumerate((a, b))]
        for rank in ranks:
            self.assertEqual(rank.stdout.readline(), "joined\n")
        self.assertTrue(a.listening_ports())
        for port in a.listening_ports():
            for host, variables in self.strangers(a, c):
                self.assert_fails(
                    host.start(PARTY, "send", f"{A}:{port}", "x", **variables), REFUSED
                )
        for rank in ranks:
            print(file=rank.stdin, flush=True)
        self.assert_job(ranks, 2)

    def test_step_without_a_shared_home_is_told_the_remedy(self):
        a, b = self.lan()
        secret = {"ADVERB_SECRET": 32 * "s"}
        self.rank(a, **task(0), HOME=a.home)
        self.assert_fails(self.rank(b, **task(1), HOME=b.home), REFUSED + ".*ADVERB_SECRET")
        ranks = [
            self.rank(host, **task(n, job=2), HOME=host.home, **secret)
            for n, host in enumerate((a, b))
        ]
        self.assert_job(ranks, 2, "slurm")

    def test_ranks_that_are_stopped_while_they_meet_are_not_dead(self):
        a, b = self.lan()
        hasty = {"ADVERB_TIMEOUT": "2s"}
        for stopped in (0, 1):
            ranks = [self.rank(a, **seat(0, 3), **hasty), self.rank(b, **seat(1, 3), **hasty)]
            # The meeting's control connection, and its data connection.
            self.wait_until(lambda: b.sh("ss -Htn state established").count("\n") >= 2)
            ranks[stopped].send_signal(signal.SIGSTOP)
            ranks.append(self.rank(b, **seat(2, 3), **hasty))
            time.sleep(7)  # Longer than the time-out, and than rank 0's grace.
            ranks[stopped].send_signal(signal.SIGCONT)
            self.assert_job(ranks, 3)


class Mpirun(Network):
    """No host has another's home folder."""

    def mpirun(self, *command):
        hosts = self.lan()
        ssh = self.folder / "agent"
        ssh.write_text(f'#!/bin/sh\nshift\nexec {shlex.join(hosts[1].login())} sh -c "$*"\n')
        ssh.chmod(0o755)
        options = ["--allow-run-as-root", "--bind-to", "none", "--mca", "plm_rsh_agent", ssh]
        return hosts[0].start("mpirun", *options, "-H", f"{A}:2,{B}:2", "-n", 4, *command)

    def test_joins(self):
        self.assert_job([self.mpirun(PARTY, "rank")], 4, "pmix")

    def test_joins_without_libpmix(self):
        # The loader stumbles over this file, and in a PID namespace a rank has no ancestors to ask.
        (self.folder / "libpmix.so.2").touch()
        hidden = ["unshare", "--pid", "--fork", "env", f"LD_LIBRARY_PATH={self.folder}"]
        process = self.mpirun("-x", f"MASTER_ADDR={A}", *hidden, PARTY, "rank")
        self.assert_job([process], 4, "mpirun")

    def test_joins_by_torchs_variables(self):
        variables = f"RANK=$OMPI_COMM_WORLD_RANK WORLD_SIZE=4 MASTER_ADDR={A} MASTER_PORT={PORT}"
        self.assert_job([self.mpirun("sh", "-c", f"{variables} {PARTY} rank")], 4)


class Torchrun(Network):
    def torchrun(self, host, *arguments, **variables):
        options = ["--nproc-per-node=2", f"--master-port={PORT}", "--no-python"]
        return host.start(PYTHON, "-m", "torch.distributed.run", *options, *arguments, **variables)

    def test_joins_through_a_firewall_without_a_shared_home(self):
        options = ["--nnodes=2", "--master-addr=10.1.1.1", "--master-port=40000"]
        nodes = [
            self.torchrun(host, *options, f"--node-rank={node}", PARTY, "rank", ADVERB_PORTS=RANGE)
            for node, host in enumerate(self.routed(RANGE))
        ]
        self.assert_job(nodes, 4)

    def test_store_of_a_job_on_one_host_lets_no_other_user_in(self):
        host, gate = self.host("a"), self.folder / "gate"
        os.mkfifo(gate)
        # Rank 1 first shows its variables, and waits while a stranger comes with them.
        script = f"[ $RANK = 0 ] || {{ env >{gate}; cat {gate}; }}; exec {PARTY} rank"
        job = self.torchrun(host, "--master-addr=127.0.0.1", "sh", "-c", script)
        variables = dict(line.split("=", 1) for line in gate.read_text().splitlines())
        self.assert_fails(self.rank(host, **variables | self.other_user()), REFUSED)
        gate.write_text("")
        self.assert_job([job], 2)


class Commands(Network):
    """The commands that measure and diagnose, on hosts without a shared home folder."""

    def test_are_open_and_keep_to_the_range(self):
        a, b = self.routed(RANGE)
        line = [PROGRAM, "send_bw", "-s", "1k", "-n", 5]
        server = a.start(*line, ADVERB_PORTS=RANGE)
        self.await_port(a, 40050)
        lines = self.output(b.start(*line, "10.1.1.1", ADVERB_PORTS=RANGE), server)
        for command in (
            ["coll", "allreduce", "-s", "1k", "-n", 3, "--check"],
            ["doctor", "--mesh"],
        ):
            ranks = [
                host.start(
                    PROGRAM, *command, "--json", **task(n, 2, "10.1.1.1"), ADVERB_PORTS=RANGE
                )
                for n, host in enumerate((a, b))
            ]
            # The doctor's status depends on what it finds on this machine.
            report = "".join(rank.communicate(timeout=PATIENCE)[0] for rank in ranks)
            self.assertRegex(report, r'"ranks": *2|"transport": *"tcp"')
            lines.append(report)
        self.assertNotRegex("".join(lines), r"adverb/\d+/")

    def test_demand_a_secret_that_is_set(self):
        a, b = self.lan()
        line = [PROGRAM, "send_lat", "-n", 5]
        file = self.folder / "secret"
        file.write_text(32 * "s")
        for secret in ({"ADVERB_SECRET": 32 * "s"}, {"ADVERB_SECRET_FILE": file}):
            server = a.start(*line, **secret)
            self.await_port(a, 18515)
            self.assertIn("secret", b.start(*line, A).communicate(timeout=PATIENCE)[1])
            self.output(b.start(*line, A, **secret), server)


if __name__ == "__main__":
    unittest.main()
