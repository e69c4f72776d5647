#!/usr/bin/env python3
"""Runs the measuring commands as a user does: test_commands.py PROGRAM FAULTY_PROGRAM [CLASS...]"""

import contextlib
import json
import os
import re
import signal
import socket
import subprocess
import sys
import unittest
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import health_check

PROGRAM, FAULTY_PROGRAM = sys.argv[1:3]
MESSAGE_TESTS = ("send_lat", "send_bw", "write_lat", "write_bw", "read_lat", "read_bw")
TESTS = (*MESSAGE_TESTS, "atomic_lat", "atomic_bw")
TRANSPORTS = ("tcp", "shm")
# Only a hang reaches it.
PATIENCE = 240
# Used only inside the lab.
PERFTEST_PORT = 18515
ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.startswith("ADVERB_")}

Process = subprocess.Popen[str]
Done = subprocess.CompletedProcess[str]
Document = dict[str, Any]


@contextlib.contextmanager
def started(line: str, **variables: str) -> Iterator[Process]:
    command = [FAULTY_PROGRAM if "FAULT" in variables else PROGRAM, *line.split()]
    pipe = subprocess.PIPE
    environment = ENVIRONMENT | variables
    with subprocess.Popen(command, stdout=pipe, stderr=pipe, text=True, env=environment) as process:
        try:
            yield process
        finally:
            process.kill()


def finish(process: Process) -> Done:
    """Also waits for the process's children, since they hold its pipes."""
    out, err = process.communicate(timeout=PATIENCE)
    return Done(process.args, process.returncode, out, err)


def run(line: str, **variables: str) -> Done:
    with started(line, **variables) as process:
        return finish(process)


@contextlib.contextmanager
def serving(line: str) -> Iterator[tuple[Process, str]]:
    """Starts a server, and gives the words that make a client of it."""
    with started(f"{line} -p 0", ADVERB_INTERFACE="lo") as server:
        stream = server.stderr if "--json" in line else server.stdout
        assert stream is not None
        waiting = stream.readline()
        assert waiting.startswith("Waiting"), waiting + finish(server).stderr
        yield server, f"127.0.0.1 -p {waiting.split()[-1]}"


def await_banner(process: Process) -> None:
    assert process.stdout is not None
    assert any(line.startswith(" Path") for line in process.stdout)


def table(done: Done, size: int) -> health_check.Result:
    return health_check.read(done.returncode, done.stdout, done.stderr, size)


class Case(unittest.TestCase):
    def document(self, done: Done) -> Document:
        self.assertEqual((done.returncode, done.stderr), (0, ""), done.args)
        document: Document = json.loads(done.stdout)
        for row in document["results"]:
            if document["test"].endswith("_lat"):
                self.assertTrue(0 < row["min_us"] <= row["p50_us"] <= row["p99_us"], row)
            else:
                rate = row["iterations"] / row["seconds"] + row.get("reverse_messages_per_s", 0)
                self.assertAlmostEqual(row["messages_per_s"] / rate, 1)
                self.assertAlmostEqual(row["mib_per_s"] * 2**20 / rate, row["bytes"], delta=0.01)
        return document

    def local(self, line: str, **variables: str) -> Document:
        return self.document(run(f"{line} --local --json", **variables))

    def checked(self, test: str, size: int, count: int, options: str) -> Document:
        document = self.local(f"{test} --check -s {size} -n {count} {options}")
        (row,) = document["results"]
        self.assertEqual((document["test"], row["bytes"], row["iterations"]), (test, size, count))
        return document

    def fails(self, done: Done, status: int, pattern: str) -> None:
        self.assertEqual(done.returncode, status, done)
        self.assertRegex(done.stderr, pattern)


class Local(Case):
    def test_every_command_is_checked_on_each_transport(self) -> None:
        cases = [(test, 8, 150) for test in TESTS]
        for test in MESSAGE_TESTS:
            cases += [(test, 0, 1), (test, 1, 3), (test, 20_001, 30), (test, 2**20 + 1, 5)]
        for transport in TRANSPORTS:
            for case in cases:
                with self.subTest(transport=transport, case=case):
                    document = self.checked(*case, f"--transport {transport} -t 4")
                    self.assertEqual(document["transport"], transport)

    def test_compare_and_swap_is_checked(self) -> None:
        for test in ("atomic_lat", "atomic_bw"):
            document = self.checked(test, 8, 300, "-A cmp_and_swap")
            self.assertEqual(document["atomic_type"], "CMP_AND_SWAP")

    def test_demanded_protocol_is_taken(self) -> None:
        for test in ("send_lat", "send_bw"):
            for protocol, size in (("eager", 8), ("eager", 2**20), ("rendezvous", 8)):
                (row,) = self.checked(test, size, 5, f"--protocol {protocol}")["results"]
                self.assertTrue(row["protocol"].endswith(protocol), row)

    def test_all_sizes_run_in_bounded_memory(self) -> None:
        for test in MESSAGE_TESTS:
            rows = self.local(f"{test} -a -n 2")["results"]
            self.assertEqual([row["bytes"] for row in rows], [2**k for k in range(1, 24)])
        document = self.checked("send_bw", 2**24, 5, "")
        self.assertEqual(document["results"][0]["depth"], 4)
        self.assertIn("limits the depth to 4", document["notes"][0])

    def test_duration_takes_the_place_of_the_count(self) -> None:
        for test in TESTS:
            (row,) = self.local(f"{test} -D 0.1 -n 1 -s 8 --check")["results"]
            self.assertGreaterEqual(row["seconds"], 0.1)
            self.assertGreater(row["iterations"], 1)

    def test_latency_is_half_a_round_trip_only_where_both_sides_send(self) -> None:
        for test, legs in (("send_lat", 2), ("write_lat", 2), ("read_lat", 1), ("atomic_lat", 1)):
            (row,) = self.local(f"{test} -D 0.3")["results"]
            share = row["mean_us"] * row["iterations"] / (row["seconds"] * 1e6)
            self.assertTrue(0.5 < share * legs < 1.000001, row)

    def test_table_keeps_the_shape_that_scripts_read(self) -> None:
        for test, columns in (("send_lat", 9), ("write_bw", 5)):
            done = run(f"{test} --local -s 65536 -n 7 -m 1024 --transport tcp")
            self.assertEqual((done.returncode, done.stderr), (0, ""))
            *banner, row, rule = done.stdout.splitlines()
            self.assertRegex(row, rf"^ 65536 +7( +\d+\.\d+){{{columns - 2}}}$")
            self.assertEqual(set(rule), {"-"})
            self.assertNotIn("65536", "".join(banner))
            self.assertEqual("BW" in done.stdout, columns == 5)
            self.assertIn("-m has no effect on tcp", done.stdout)

    def test_options_override_variables_and_warnings_stay_out_of_json(self) -> None:
        done = run("send_lat --local --json -n 1 --transport TCP", ADVERB_TRANSPORT="shm")
        self.assertEqual(self.document(done)["transport"], "tcp")
        done = run("send_lat --local --json -n 1", ADVERB_TRANSPORT="tcp", ADVERB_GID="1")
        self.assertEqual(json.loads(done.stdout)["transport"], "tcp")
        self.assertEqual(done.stderr.count("ADVERB_GID_INDEX"), 1)

    def test_each_side_is_pinned_and_neither_outlives_the_other(self) -> None:
        cpus = [min(os.sched_getaffinity(0)), max(os.sched_getaffinity(0))]
        for victim in (0, 1):
            with started(f"send_lat --local -D {2 * PATIENCE} --cpus {cpus[0]},{cpus[1]}") as both:
                await_banner(both)
                child = Path(f"/proc/{both.pid}/task/{both.pid}/children").read_text()
                sides = [int(child), both.pid]
                self.assertEqual([os.sched_getaffinity(pid) for pid in sides], [{c} for c in cpus])
                os.kill(sides[victim], signal.SIGKILL)
                done = finish(both)
            if victim == 0:
                self.fails(done, 1, "killed by signal 9")

    def test_missing_device_is_an_error_in_the_one_document(self) -> None:
        done = run("send_lat --local --json -d no_such_card")
        self.fails(done, 1, "verbs")
        document = json.loads(done.stdout)
        self.assertEqual(document["results"], [])
        self.assertIn(document["error"], done.stderr)

    def test_size_beyond_the_machine_is_refused(self) -> None:
        self.fails(run("send_bw --local -s 1000T"), 1, "Lower -s")


class TwoSides(Case):
    def test_server_and_client_report_the_same(self) -> None:
        for transport in TRANSPORTS:
            for test in TESTS:
                line = f"{test} -n 20 --check --json --transport {transport}"
                with self.subTest(line), serving(line) as (server, where):
                    client = self.document(run(f"{line} {where}"))
                    self.assertEqual(client["transport"], transport)
                    self.assertEqual(self.document(finish(server))["results"], client["results"])

    def test_both_sides_say_how_they_differ(self) -> None:
        with serving("send_bw -s 4k --protocol rendezvous") as (server, where):
            for done in (run(f"send_bw -s 1k {where}"), finish(server)):
                self.fails(done, 1, "server has -s 4096, the client -s 1024")

    def test_absent_server_and_taken_port_are_errors(self) -> None:
        with socket.socket() as holder:
            holder.bind(("127.0.0.1", 0))
            port = holder.getsockname()[1]
            self.fails(run(f"send_lat -p {port} 127.0.0.1"), 1, "Start the server first")
            holder.listen()
            self.fails(run(f"send_lat --local -p {port}"), 1, str(port))

    def test_lost_peer_is_an_error(self) -> None:
        for test in ("send_lat", "send_bw", "read_bw"):
            for victim, name in enumerate(("server", "client")):
                line = f"{test} -D {2 * PATIENCE}"
                with serving(line) as (server, where), started(f"{line} {where}") as client:
                    sides = (server, client)
                    for side in sides:
                        await_banner(side)
                    sides[victim].kill()
                    self.fails(finish(sides[1 - victim]), 1, f"lost the {name}")


class Faults(Case):
    def test_check_names_message_offset_and_values(self) -> None:
        for test in TESTS:
            verb = test.split("_")[0]
            size = 8 if verb == "atomic" else 1000
            done = run(f"{test} --local --check -t 4 -n 50 -s {size}", FAULT=verb)
            what = r"operation 2\d found 0x" if verb == "atomic" else "message 24 .* offset 777"
            self.fails(done, 1, f"check failed: .*{what}.*, not 0x")

    def test_wrong_length_is_noticed_without_check(self) -> None:
        self.fails(run("send_bw --local -s 1000", FAULT="length"), 1, "999 bytes arrived")

    def test_failed_registration_goes_on_with_plain_memory(self) -> None:
        for test in MESSAGE_TESTS:
            notes = self.local(f"{test} -s 1000 -n 5 --check", FAULT="register")["notes"]
            self.assertEqual(re.findall(r"(\w+)'s buffers", str(notes)), ["client", "server"])


class Usage(Case):
    def test_help_and_version(self) -> None:
        self.assertRegex(run("--version").stdout, r"^adverb \d+\.\d+\.\d+\n$")
        for line, words in (("--help", TESTS), ("atomic_bw --help", ("--atomic_type", "--local"))):
            done = run(line)
            self.assertEqual(done.returncode, 0)
            self.assertTrue(all(word in done.stdout for word in words))
            self.assertLessEqual(max(map(len, done.stdout.splitlines())), 80)

    def test_wrong_usage_names_its_subject(self) -> None:
        self.fails(run(""), 2, "Usage")
        self.fails(run("send_latency"), 2, "send_latency")
        self.fails(run("send_lat --cpus 0,1 127.0.0.1"), 2, "--local")
        self.fails(run("atomic_lat --local -s 16"), 2, "8 bytes")
        self.fails(run("send_lat --local", ADVERB_TIMEOUT="soon"), 2, "ADVERB_TIMEOUT")
        for options, subject in {
            "--bogus": "--bogus",
            "-s": "--size",
            "-s 4x": "-s",
            "-s -1": "-s",
            "-n 0": "-n",
            "-n 1e3": "-n",
            "-t 0": "-t",
            "-D 0": "-D",
            "-p 65536": "-p",
            "-m 1500": "MTU",
            "-i 0": "DEVICE",
            "-A CMP_AND_SWAP": "-A",
            "--cpus 0": "--cpus",
            "--cpus 0,1023": "CPU 1023",
            "--use_cuda": "--use_cuda",
            "--use_cuda=-1": "--use_cuda",
            "--use_cuda_dmabuf": "--use_cuda_dmabuf needs .* --use_cuda=0",
            "--cuda-memory pool": "--cuda-memory needs .* --use_cuda=0",
            "--use_cuda=0 --cuda-memory host": "device, pool, vmm or managed",
            "--transport udp": "auto, shm, verbs or tcp",
            "--transport shm -R": "-R implies",
            "-s \x1b": r"\\x1b",
            "127.0.0.1": "HOST",
            "-S 16": "-S sets ADVERB_SERVICE_LEVEL",
            "--tclass=256": "--tclass sets ADVERB_TRAFFIC_CLASS",
            "--plot sweep.PNG": "--plot.*SVG",
            "-c UD": "-c UD is not supported: .*RC",
            "--use_rocm=0": "--use_rocm is not supported: .*CUDA",
            "--use_data_direct": "--use_data_direct is not supported",
        }.items():
            done = run(f"send_bw --local --json {options}")
            self.fails(done, 2, subject)
            self.assertEqual(done.stdout, "")


def perftest(line: str) -> Done:
    """Runs both sides of ib_LINE, and gives the client's output."""
    command = f"ib_{line} -p {PERFTEST_PORT}".split()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as server:
        try:
            listening = ["ss", "-Hltn", f"sport = {PERFTEST_PORT}"]
            while server.poll() is None and not subprocess.check_output(listening):
                pass
            return subprocess.run(
                [*command, "127.0.0.1"],
                capture_output=True,
                text=True,
                timeout=PATIENCE,
                check=False,
            )
        finally:
            server.kill()


class Lab(Case):
    """Needs the device rxe0."""

    def over_verbs(self, test: str, size: int, count: int, options: str) -> str:
        document = self.checked(test, size, count, options)
        self.assertEqual((document["transport"], document["path"]), ("verbs", "rxe0:1"))
        return str(document["results"][0]["protocol"])

    def test_every_command_crosses_the_device_by_both_ways_of_connecting(self) -> None:
        for test in TESTS:
            for options, size in (("-d rxe0", 8), ("-R", 8 if "atomic" in test else 300_001)):
                with self.subTest(test=test, options=options):
                    protocol = self.over_verbs(test, size, 10, f"{options} -t 4")
                    sent = "eager" if size == 8 else "rendezvous"
                    self.assertEqual(protocol, sent if "send" in test else "native")

    def test_port_gid_and_mtu_may_be_chosen(self) -> None:
        self.over_verbs("send_bw", 5000, 10, "-i 1 -x 1 -m 512")
        self.over_verbs("atomic_bw", 8, 20, "-i 1 -t 4 -A CMP_AND_SWAP")
        self.fails(run("send_lat --local -i 2"), 1, "port")

    def test_options_of_queue_pairs_reach_the_device(self) -> None:
        self.over_verbs("send_bw", 100, 10, "-d rxe0 -I 0 -S 3 --tclass=106 --pkey_index=0")
        self.over_verbs("write_bw", 100, 10, "-zR -I 64 -S 3 -T 106")
        self.fails(run("send_bw --local -d rxe0 -I 1024"), 1, "ADVERB_INLINE_SIZE is 1024")
        self.fails(run("send_bw --local -d rxe0 --pkey_index=1"), 1, "ADVERB_PKEY_INDEX is 1")
        self.fails(run("send_bw --local -x 1 --ipv6"), 1, "ADVERB_GID_FAMILY is ipv6")

    def test_ipv6_carries_the_meeting_and_the_data(self) -> None:
        subprocess.run(["ip", "address", "add", "fd77::1/64", "dev", "eth0", "nodad"], check=True)
        self.addCleanup(subprocess.run, ["ip", "address", "del", "fd77::1/64", "dev", "eth0"])
        done = run("write_bw --local -d rxe0 -n 5 --check --ipv6 --ipv6-addr")
        table(done, 65536)
        self.assertRegex(done.stdout, r"Peer +: \[::1\]\n")

    def test_each_connection_has_a_queue_pair(self) -> None:
        with started(f"write_bw --local -d rxe0 -q 16 -t 1 -s 8 -D {2 * PATIENCE}") as both:
            await_banner(both)
            listed = subprocess.check_output(["rdma", "resource", "show", "qp"], text=True)
            # The kernel names the thread that made each.
            threads = Path(f"/proc/{both.pid}/task").iterdir()
            self.assertEqual(
                sum(listed.count(f" pid {each.name} ") for each in threads), 16, listed
            )
        for test in ("send_bw", "read_bw"):
            (row,) = self.local(f"{test} -d rxe0 -q 3 -b -n 5 -s 70000 --check")["results"]
            self.assertEqual(row["iterations"], 15)

    def test_one_parser_reads_perftest_and_adverb(self) -> None:
        for test, size, options in (
            ("write_bw", 65536, "-n 10"),
            ("write_bw", 65536, "-n 5 -q 2 -b --report_gbits"),
            ("send_lat", 4099, "-n 20"),
            ("send_lat", 4099, "-D 1"),
        ):
            line = f"{test} -d rxe0 -x 1 -F -s {size} {options}"
            with self.subTest(line), serving(line) as (server, where):
                theirs = table(perftest(line), size)
                for ours in (table(run(f"{line} {where}"), size), table(finish(server), size)):
                    self.assertEqual(ours.figures.keys(), theirs.figures.keys())
                    self.assertEqual(
                        ours.unit.replace("MiB", "MB"), theirs.unit.replace("MiB", "MB")
                    )
                    self.assertGreater(ours.figures["average"], 0)
                    if "-n" in options:
                        self.assertEqual(ours.iterations, theirs.iterations)


if __name__ == "__main__":
    unittest.main(argv=[sys.argv[0], *sys.argv[3:]])
