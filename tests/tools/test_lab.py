#!/usr/bin/env python3
"""Real faults in the lab's guests, which these tests change: test_lab.py PROGRAM CLASS"""

import os
import subprocess
import sys
import time
from pathlib import Path

from support import (
    ENVIRONMENT,
    PATIENCE,
    PROGRAM,
    Case,
    across,
    faults,
    findings,
    main,
    run,
    selected,
    started,
    text_of,
)

AS_NOBODY = "setpriv --reuid 65534 --regid 65534 --clear-groups --inh-caps=-all"


def shell(line):
    subprocess.run(line, shell=True, check=True)


def await_port(state, address):
    """The kernel changes the port and its GIDs some time after the interface."""
    port = Path("/sys/class/infiniband/rxe0/ports/1")
    while not (
        state in (port / "state").read_text()
        and ("ffff" in (port / "gids/1").read_text()) == address
    ):
        time.sleep(0.05)


class OneGuest(Case):
    def under(self, prelude, *words):
        """Runs the program after `prelude`, which may mount: that ends with it."""
        command = ["unshare", "--mount", "sh", "-ec", f'{prelude} "$@"', "sh", PROGRAM, *words]
        done = subprocess.run(
            command, capture_output=True, text=True, timeout=PATIENCE, check=False, env=ENVIRONMENT
        )
        return self.document(done)

    def doctor(self, prelude=""):
        """Also checks that a snapshot, taken in the same way, gives the same."""
        live = self.under(prelude, "doctor", "--json")
        folder = self.folder()
        folder.chmod(0o777)
        self.under(prelude, "snapshot", "--json", folder)
        saved = self.ask("doctor", folder)
        self.assertEqual(saved["findings"], [each for each in live["findings"] if not each["live"]])
        if not any(each["live"] and each["severity"] == "error" for each in live["findings"]):
            self.assertEqual(saved["selected"], live["selected"])
        return live

    def test_healthy_guest_has_the_port_that_the_engine_takes(self):
        for prelude in ("", AS_NOBODY):
            document = self.doctor(prelude)
            self.assertEqual((selected(document), faults(document)), (("rxe0", 1, 1), set()))
        self.assertEqual(selected(self.document(run("devices", "--json"))), ("rxe0", 1, 1))
        done = run("send_lat", "--local", "--json", "-n1", "--transport", "verbs")
        self.assertEqual(self.document(done)["path"], "rxe0:1")

    def test_low_memlock_limit(self):
        document = self.doctor(f"ulimit -l 64; {AS_NOBODY}")
        self.assertEqual(faults(document), {("memlock-low", "error")})

    def test_missing_device_node(self):
        document = self.doctor("mount -t tmpfs none /dev/infiniband;")
        self.assertEqual(findings(document, "error"), {("device-node-missing", "error")})

    def test_node_that_cannot_be_opened(self):
        shell("chmod 600 /dev/infiniband/uverbs0")
        self.addCleanup(shell, "chmod 666 /dev/infiniband/uverbs0")
        document = self.doctor(AS_NOBODY)
        self.assertEqual(findings(document, "error"), {("device-not-openable", "error")})
        self.assertIn("chmod 666 /dev/infiniband/uverbs0", text_of(document, "device-not-openable"))

    def test_missing_provider(self):
        for prelude in (
            "mount -t tmpfs none /etc/libibverbs.d;",
            "mount --bind /dev/null /usr/lib/*/libibverbs/librxe-*.so; exec 2>/dev/null;",
        ):
            self.assertEqual(
                findings(self.doctor(prelude), "error"), {("provider-missing", "error")}
            )

    def test_link_down(self):
        shell("ip link set eth0 down")
        self.addCleanup(await_port, "ACTIVE", address=True)
        self.addCleanup(shell, "ip link set eth0 up")
        document = self.doctor()
        self.assertEqual(findings(document, "error"), {("port-down", "error")})
        self.assertIn("ip link set eth0 up", text_of(document, "port-down"))

    def test_no_address(self):
        address = f"{os.environ['LAB_ADDRESS']}/24 dev eth0"
        shell(f"ip address del {address}")
        self.addCleanup(await_port, "ACTIVE", address=True)
        self.addCleanup(shell, f"ip address add {address}")
        await_port("ACTIVE", address=False)
        self.assertIn(("gid-not-routable", "warning"), faults(self.doctor()))


class TwoGuests(Case):
    """Both guests run each test. They have two separate rails, and meet on a third network."""

    first = os.environ.get("LAB_GUEST") == "0"
    meetings = 0

    def meet(self):
        TwoGuests.meetings += 1
        folder = Path(os.environ["LAB_SHARED"])
        (folder / f"{self.meetings}-{self.first}").touch()
        deadline = time.monotonic() + PATIENCE
        while not (folder / f"{self.meetings}-{not self.first}").exists():
            self.assertLess(time.monotonic(), deadline, "the other guest has stopped")
            time.sleep(0.05)

    def on_first(self, line, undo):
        if self.first:
            shell(line)
            self.addCleanup(shell, undo)

    def both(self, *words, **variables):
        """The client starts only once the server has said that it listens."""
        self.meet()
        port = Path(os.environ["LAB_SHARED"]) / f"{self.meetings}-port"
        if not self.first:
            self.meet()
            host = os.environ["LAB_EXTRA_PEER_ADDRESS"]
            return run(*words, "--json", "-p", port.read_text(), host, **variables)
        with started(*words, "--json", "-p", 0, **variables) as server:
            port.write_text(server.stderr.readline().split()[-1])
            self.meet()
            out, err = server.communicate(timeout=PATIENCE)
        return subprocess.CompletedProcess(words, server.returncode, out, err)

    def doctor(self, **variables):
        listen = ["--listen"] if self.first else []
        return self.document(self.both("doctor", *listen, **variables))

    def test_every_pair_is_tried_and_separate_rails_are_no_fault(self):
        document = self.doctor()
        results = {(pair["local"], pair["peer"]): pair["result"] for pair in document["pairs"]}
        self.assertEqual(len(results), 4)
        for (local, peer), result in results.items():
            self.assertEqual(result, "works" if local == peer else "fails", document)
        self.assertGreater(document["pairs"][0]["sent_gbit_per_s"], 0)
        self.assertEqual(document["peer"]["host"], "lab1" if self.first else "lab0")
        self.assertIn(("rail-unreachable", "info"), findings(document))
        # An emulator that is short of CPU really drops packets.
        self.assertLessEqual(faults(document), {("packet-loss", "warning")})

    def test_mesh_names_the_rail_that_is_dead(self):
        self.on_first("tc qdisc add dev eth1 root netem loss 100%", "tc qdisc del dev eth1 root")
        self.meet()
        master = os.environ["LAB_EXTRA_ADDRESS" if self.first else "LAB_EXTRA_PEER_ADDRESS"]
        job = {"WORLD_SIZE": "2", "MASTER_ADDR": master, "MASTER_PORT": "29500"}
        words = ("doctor", "--mesh", "--json", "--timeout", "6")
        done = run(*words, RANK=os.environ["LAB_GUEST"], ADVERB_INTERFACE="eth2", **job)
        self.assertEqual((done.returncode, done.stderr), (0, ""), done.stdout)
        if self.first:
            document = self.document(done)
            results = {each["ends"][0]["port"]: each["transport"] for each in document["trials"]}
            self.assertEqual(results, {None: "verbs", "rxe0:1": "verbs", "rxe1:1": None})
            self.assertIn("lab0 rxe1:1 and lab1 rxe1:1", text_of(document, "pair-unreachable"))

    def test_differing_mtus(self):
        self.on_first("ip link set eth0 mtu 1500", "ip link set eth0 mtu 9000")
        document = self.doctor(ADVERB_DEVICE="rxe0")
        self.assertIn("lab0 has 1024, and lab1 has 4096", text_of(document, "mtu-mismatch"))
        self.assertEqual(document["pairs"][0]["result"], "works")

    def test_path_that_drops_large_packets(self):
        line = "tc qdisc add dev eth0 root tbf rate 1gbit burst 1600 limit 1000000"
        self.on_first(line, "tc qdisc del dev eth0 root")
        document = self.doctor(ADVERB_DEVICE="rxe0")
        self.assertEqual(findings(document, "error"), {("mtu-mismatch", "error")})
        self.assertIn("export ADVERB_MTU=1024", text_of(document, "mtu-mismatch"))

    def test_packet_loss(self):
        self.on_first("tc qdisc add dev eth0 root netem loss 3%", "tc qdisc del dev eth0 root")
        self.assertIn(("packet-loss", "warning"), faults(self.doctor(ADVERB_DEVICE="rxe0")))

    def test_watch_tells_rdma_from_tcp(self):
        for transport, route, carrier in (("verbs", "rdma", "rxe0:1"), ("tcp", "ip", "eth2")):

            def transfer(transport=transport):
                words = ("send_bw", "-n200", "-t4", "--transport", transport)
                done = self.both(*words, ADVERB_DEVICE="rxe0")
                self.assertEqual(self.document(done)["transport"], transport)

            report = across(transfer, "watch", "-i", "1h")
            self.assertEqual(report["route"], route, report)
            self.assertIn(carrier, report["verdict"])


if __name__ == "__main__":
    if "LAB_GUEST" not in os.environ:
        sys.exit("These tests change the network, so they run only in the lab.")
    main()
