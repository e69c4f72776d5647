#!/usr/bin/env python3
"""How two doctors meet and part, over loopback and without RDMA: test_two_hosts.py PROGRAM"""

import contextlib
import json
import signal
import socket

from support import PATIENCE, Case, main, run, started

# Whatever cards this machine has stay out of it.
LOOPBACK = {"ADVERB_INTERFACE": "lo", "ADVERB_DEVICE": "absent_0"}


@contextlib.contextmanager
def listening(*words):
    with started(*words, "-p", 0, **LOOPBACK) as server:
        stream = server.stderr if words[0] == "doctor" else server.stdout
        yield server, ("127.0.0.1", "-p", stream.readline().split()[-1])


class Meeting(Case):
    def test_both_sides_give_the_same_report(self):
        with listening("doctor", "--listen") as (server, where):
            done = run("doctor", *where, **LOOPBACK)
            self.assertEqual(server.communicate(timeout=PATIENCE), (done.stdout, ""))
        self.assertEqual((done.returncode, server.returncode, done.stderr), (1, 1, ""))
        self.assertTrue(
            done.stdout.startswith("Neither listener nor client has a usable RDMA port")
        )

    def test_json_says_whose_each_finding_is(self):
        with listening("doctor", "--listen") as (_, where):
            document = json.loads(run("doctor", "--json", *where, **LOOPBACK).stdout)
        self.assertEqual((document["host"], document["pairs"]), ("client", []))
        hosts = {finding["host"] for finding in document["findings"]}
        self.assertEqual(hosts, {"listener", "client", None})

    def test_absent_listener_is_named_with_the_remedy(self):
        with socket.socket() as closed:
            closed.bind(("127.0.0.1", 0))
            done = run("doctor", "127.0.0.1", "-p", closed.getsockname()[1], **LOOPBACK)
        self.fails(done, 1, "Start `adverb doctor --listen`")

    def test_measuring_command_is_told_from_a_doctor(self):
        with listening("send_bw") as (server, where):
            self.fails(run("doctor", *where, **LOOPBACK), 1, "runs a measuring command")
            self.assertEqual(server.wait(PATIENCE), 1)

    def test_interrupt_ends_a_listener_quietly(self):
        with listening("doctor", "--listen") as (server, _):
            server.send_signal(signal.SIGINT)
            self.assertEqual(server.communicate(timeout=PATIENCE), ("", ""))
        self.assertEqual(server.returncode, -signal.SIGINT)


if __name__ == "__main__":
    main()
