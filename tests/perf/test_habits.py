#!/usr/bin/env python3
"""perftest's options and output, and manners: test_habits.py PROGRAM FAULTY_PROGRAM [CLASS...]"""

import contextlib
import json
import os
import pty
import re
import signal
import socket
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path
from xml.etree import ElementTree

from test_commands import (
    ENVIRONMENT,
    PATIENCE,
    PROGRAM,
    TESTS,
    Case,
    Done,
    Process,
    await_banner,
    finish,
    run,
    serving,
    started,
    table,
)

BANDWIDTH_TESTS = [test for test in TESTS if test.endswith("_bw")]
FOR_EVER = f"-D {2 * PATIENCE}"
SVG = "{http://www.w3.org/2000/svg}"


def size_for(test: str) -> int:
    return 8 if "atomic" in test else 20_001


def child_of(process: Process) -> int:
    return int(Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text())


def await_line(process: Process, start: str) -> None:
    assert process.stdout is not None
    assert any(line.startswith(start) for line in process.stdout)


def rest_of(process: Process) -> Done:
    """Unlike `finish`, it keeps what was read ahead of the last line."""
    assert process.stdout is not None and process.stderr is not None
    process.wait(PATIENCE)
    return Done(process.args, process.returncode, process.stdout.read(), process.stderr.read())


class Workloads(Case):
    def test_both_directions_are_checked_and_added(self) -> None:
        for test in BANDWIDTH_TESTS:
            for options in ("--transport shm -t 4", "--transport tcp -t 1", "-D 0.05"):
                with self.subTest(test=test, options=options):
                    line = f"{test} -b --check -s {size_for(test)} -n 50 {options}"
                    (row,) = self.local(line)["results"]
                    self.assertGreater(row["reverse_messages_per_s"], 0)

    def test_crossing_sends_that_wait_for_one_receive_do_not_deadlock(self) -> None:
        for options in ("-n 300", "-n 3", "-D 0.05"):
            self.local(f"send_bw -b -r 1 -s 100 --protocol rendezvous {options}")

    def test_check_finds_a_fault_in_both_directions_at_once(self) -> None:
        for verb in ("send", "write", "read"):
            done = run(f"{verb}_bw --local -b --check -t 4 -n 50 -s 1000", FAULT=verb)
            self.fails(done, 1, "check failed: message 24 .* offset 777")

    def test_connections_multiply_the_iterations(self) -> None:
        for test in BANDWIDTH_TESTS:
            for count, options in ((3, "-t 2"), (5, "-b"), (64, "--transport tcp")):
                with self.subTest(test=test, count=count):
                    line = f"{test} -q {count} -n 7 -s {size_for(test)} --check {options}"
                    document = self.local(line, FAULT="verbs")
                    self.assertEqual(document["connections"], count)
                    self.assertEqual(document["results"][0]["iterations"], 7 * count)

    def test_every_connection_carries_its_share(self) -> None:
        done = run("send_bw --local -q 4 -n 10 -s 1000", FAULT="verbs", TALLY="1")
        # The warm-up is as long as the run.
        self.assertEqual(re.findall(r"sent (\d+)", done.stderr), ["20"] * 4)

    def test_margins_are_run_but_not_counted(self) -> None:
        (row,) = self.local("send_lat -D 0.4 -f 0.15")["results"]
        share = 2 * row["mean_us"] * row["iterations"] / (row["seconds"] * 1e6)
        self.assertAlmostEqual(share, 1, delta=0.1)
        done = run("send_bw --local --json -s 1000 -D 0.4 -f 0.15", FAULT="none", TALLY="1")
        (row,) = json.loads(done.stdout)["results"]
        # The warm-up has 256, and the first look at the clock comes after 32 more.
        self.assertGreater(int(done.stderr.split()[-1]), row["iterations"] + 256 + 32)

    def test_ipv6_address_is_used_or_missed(self) -> None:
        self.fails(run("send_lat --ipv6-addr 127.0.0.1"), 1, "has no IPv6 address")


class Outputs(Case):
    def setUp(self) -> None:
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)

    def test_each_table_has_the_columns_of_perftest(self) -> None:
        for line, columns, unit in (
            ("write_bw -n 9 -F -c RC --perform_warm_up", 3, "MiB/sec"),
            ("send_bw -n 9 -b --report_gbits -t 4096", 3, "Gb/sec"),
            ("read_lat -n 9", 7, "usec"),
            ("send_lat -D 0.05 --report_gbits", 2, "usec"),
        ):
            done = run(f"{line} --local -s 4096")
            result = table(done, 4096)
            self.assertEqual((len(result.figures), result.unit), (columns, unit))
            self.assertLessEqual(max(map(len, done.stdout.splitlines())), 80)

    def test_units_agree_with_the_rate(self) -> None:
        for option, unit in (("", 2**20), ("--report_gbits", 1e9 / 8)):
            figures = table(run(f"write_bw --local -n 50 {option}"), 65536).figures
            rate = figures["average"] * unit / 65536 / 1e6
            self.assertAlmostEqual(rate, figures["rate"], delta=0.005 * unit / 65536e6 + 1e-6)

    def test_peak_is_measured_only_where_perftest_does(self) -> None:
        for test in ("send_bw", "write_bw -b", "read_bw -n 20000"):
            figures = table(run(f"{test} --local -s 4099"), 4099).figures
            self.assertGreaterEqual(figures["peak"], figures["average"])
        for options in ("-N", "-D 0.05", "-n 20001"):
            figures = table(run(f"write_bw --local -s 4099 {options}"), 4099).figures
            self.assertEqual(figures["peak"], 0)
        with serving("send_bw -n 9") as (server, where):
            self.assertGreater(table(run(f"send_bw -n 9 {where}"), 65536).figures["peak"], 0)
            self.assertEqual(table(finish(server), 65536).figures["peak"], 0)

    def test_chosen_port_that_spells_the_size_is_not_printed(self) -> None:
        with socket.socket() as holder:
            # The port stays ours, and the server may share it.
            holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            holder.bind(("127.0.0.1", 0))
            port = holder.getsockname()[1]
            line = f"write_bw -n 5 -s {port} -p {port}"
            with started(line, ADVERB_INTERFACE="lo") as server:
                assert server.stdout is not None
                self.assertEqual(server.stdout.readline(), "Waiting for a client\n")
                table(run(f"{line} 127.0.0.1"), port)
                table(finish(server), port)

    def test_bare_number_and_file_agree(self) -> None:
        path = self.folder / "out.json"
        for line, key, same in (
            ("write_bw --output=bandwidth --report_gbits", "bw_avg", "BW_average"),
            ("send_bw --output message_rate", "msgRate_avg", "MsgRate"),
            ("read_lat --output=latency", "avg_lat", "t_avg"),
        ):
            done = run(f"{line} --local -n 9 -s 100 --out_json --out_json_file={path}")
            self.assertEqual((done.returncode, done.stderr), (0, ""))
            results = json.loads(path.read_text())["results"]
            self.assertEqual(done.stdout, f"{results[key]:f}\n")
            self.assertEqual(results[key], results[same])
            self.assertEqual((results["MsgSize"], results["n_iterations"]), (100, 9))

    def test_json_file_has_its_default_name_and_every_size(self) -> None:
        command = [PROGRAM, "write_bw", "--local", "-abn1", "--out_json"]
        subprocess.run(command, cwd=self.folder, env=ENVIRONMENT, capture_output=True, check=True)
        document = json.loads((self.folder / "perftest_out.json").read_text())
        self.assertEqual(document["test_info"]["test"], "RDMA_Write_Bidirectional_BW_Test")
        self.assertEqual(
            [row["MsgSize"] for row in document["sweep"]], [2**k for k in range(1, 24)]
        )
        self.assertEqual(document["results"], document["sweep"][-1])

    def test_plot_has_a_point_for_each_size_of_each_curve(self) -> None:
        path = self.folder / "sweep.svg"
        for line, curves in (("send_lat", 3), ("write_bw", 2), ("write_bw -N", 1)):
            rows = self.local(f"{line} -a -n 2 --plot {path}")["results"]
            root = ElementTree.parse(path).getroot()
            tips = [dot.findtext(f"{SVG}title", "") for dot in root.iter(f"{SVG}circle")]
            self.assertEqual(len(tips), curves * len(rows))
            figure = rows[-1].get("p50_us") or rows[-1]["mib_per_s"]
            self.assertIn(f"8 MiB: {figure:g}", tips[-1])

    def test_file_that_cannot_be_written_is_refused_before_measuring(self) -> None:
        for option in ("--plot", "--out_json_file"):
            for path in (self.folder, self.folder / "missing" / "file"):
                done = run(f"send_bw --local {FOR_EVER} {option} {path}")
                self.fails(done, 2, "cannot write")
                self.assertEqual(done.stdout, "")
            done = run(f"send_bw --local --json -n 1 {option} /dev/full")
            self.fails(done, 1, "No space left")
            self.assertIn("No space left", json.loads(done.stdout)["error"])

    def test_failed_run_leaves_an_earlier_file_alone(self) -> None:
        path = self.folder / "sweep.svg"
        path.write_text("earlier")
        self.fails(run(f"send_bw --local -a -d no_such_card --plot {path}"), 1, "verbs")
        self.assertEqual(path.read_text(), "earlier")

    def test_options_without_effect_are_named(self) -> None:
        options = ["-q 4", "-m 512", "-I 0", "-S 1", "--tclass 8", "--pkey_index 1", "--ipv6"]
        document = self.local(f"send_bw -n 3 {' '.join(options)} -f 1")
        notes = [f"{option.split()[0]} has no effect on shm." for option in options]
        self.assertEqual(document["notes"], [*notes, "-f has no effect without -D."])
        self.assertEqual((document["connections"], document["results"][0]["iterations"]), (1, 3))

    def test_fallback_to_tcp_is_said_with_or_without_a_banner(self) -> None:
        with serving("send_bw -n 3 --transport tcp") as (server, where):
            self.assertIn("fell back to TCP", run(f"send_bw -n 3 {where}").stdout)
            self.assertNotIn("fell back", finish(server).stdout)
        with serving("send_bw -n 3 --transport tcp") as (server, where):
            self.fails(run(f"send_bw -n 3 --output=bandwidth {where}"), 0, "fell back to TCP")


class Manners(Case):
    def closed(self, done: Done, status: int, error: str = "") -> None:
        self.assertEqual((done.returncode, done.stderr), (status, error))
        self.assertEqual(done.stdout.splitlines()[-1], "-" * 80)

    def test_interrupt_closes_both_tables(self) -> None:
        for test in ("send_lat", "send_bw", "read_bw", "write_bw -b"):
            for victim, name in enumerate(("server", "client")):
                line = f"{test} -s 8 {FOR_EVER}"
                with (
                    self.subTest(test=test, victim=name),
                    serving(line) as (server, where),
                    started(f"{line} {where}") as client,
                ):
                    sides = (server, client)
                    for side in sides:
                        await_banner(side)
                    sides[victim].send_signal(signal.SIGINT)
                    self.closed(rest_of(sides[victim]), -signal.SIGINT)
                    error = f"adverb {test.split()[0]}: the {name} was interrupted.\n"
                    self.closed(rest_of(sides[1 - victim]), 1, error)

    def test_interrupted_server_that_has_no_client_prints_one_document(self) -> None:
        with serving("send_bw --json") as (server, _):
            server.terminate()
            done = finish(server)
        self.assertEqual((done.returncode, done.stderr), (-signal.SIGTERM, ""))
        self.assertEqual(json.loads(done.stdout)["error"], "interrupted.")

    def test_interrupt_leaves_no_child_even_if_that_is_stuck(self) -> None:
        for first in (signal.SIGINT, signal.SIGSTOP):
            with started(f"send_lat --local {FOR_EVER}") as both:
                await_banner(both)
                os.kill(child_of(both), first)
                both.send_signal(signal.SIGINT)
                # The child holds the pipes open for as long as it lives.
                self.closed(finish(both), -signal.SIGINT)

    def test_endless_run_gives_rows_until_either_side_is_interrupted(self) -> None:
        line = "atomic_bw --run_infinitely -D 0.02 --check"
        with serving(f"{line} --json") as (server, where), started(f"{line} {where}") as client:
            for _ in range(3):
                await_line(client, " 8 ")
            client.send_signal(signal.SIGINT)
            self.closed(rest_of(client), -signal.SIGINT)
            document = self.document(finish(server))
        self.assertGreaterEqual(len(document["results"]), 2)
        self.assertNotIn("error", document)

    def test_signal_that_comes_twice_at_once_loses_no_report(self) -> None:
        with serving("send_bw --json") as (server, _):
            # Both are pending when it goes on.
            for number in (signal.SIGSTOP, signal.SIGINT, signal.SIGTERM, signal.SIGCONT):
                server.send_signal(number)
            self.assertEqual(json.loads(finish(server).stdout)["error"], "interrupted.")

    def test_interrupt_ends_a_run_whose_output_nobody_reads(self) -> None:
        with started("write_bw --local -s 2 -t 1 --run_infinitely -D 0.001") as both:
            assert both.stdout is not None
            await_banner(both)
            # A second way into the same pipe, which fills it.
            pipe = os.open(f"/proc/self/fd/{both.stdout.fileno()}", os.O_WRONLY | os.O_NONBLOCK)
            self.addCleanup(os.close, pipe)
            with contextlib.suppress(BlockingIOError):
                while True:
                    os.write(pipe, b".")
            both.terminate()
            self.assertEqual(both.wait(PATIENCE), -signal.SIGTERM)

    def test_progress_shows_on_a_terminal_and_is_erased(self) -> None:
        screen, terminal = pty.openpty()
        self.addCleanup(os.close, screen)
        command = [PROGRAM, "send_lat", "--local", *FOR_EVER.split()]
        variables = ENVIRONMENT | {"TERM": "xterm"}
        with subprocess.Popen(command, stdout=terminal, stderr=terminal, env=variables) as process:
            self.addCleanup(process.kill)
            os.close(terminal)
            shown = b""
            while b"Measuring [" not in shown:
                shown += os.read(screen, 4096)
            process.send_signal(signal.SIGINT)
            with contextlib.suppress(OSError):
                while more := os.read(screen, 4096):
                    shown += more
        self.assertRegex(shown, rb"\] +\d+%, \d+ s\r\x1b\[K-{80}\r\n$")

    def test_progress_never_shows_behind_a_pipe(self) -> None:
        screen, terminal = pty.openpty()
        self.addCleanup(os.close, screen)
        self.addCleanup(os.close, terminal)
        command = [PROGRAM, "send_lat", "--local", "-D", "1.5"]
        variables = ENVIRONMENT | {"TERM": "xterm"}
        out = subprocess.check_output(command, stderr=terminal, env=variables)
        os.write(terminal, b"end")
        self.assertEqual(os.read(screen, 4096), b"end")
        self.assertNotIn(b"\r", out)


if __name__ == "__main__":
    unittest.main(argv=[sys.argv[0], *sys.argv[3:]])
