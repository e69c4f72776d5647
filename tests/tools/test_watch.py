#!/usr/bin/env python3
"""Telling RDMA from IP by the counters of a tree: test_watch.py PROGRAM"""

import json
import re
import signal

from support import HOSTILE, PATIENCE, Case, across, main, run, started

GIB = 1 << 30


class Watch(Case):
    def setUp(self):
        self.node = self.host()

    def report(self, changes):
        def change():
            for path, value in changes.items():
                path.write_text(f"{value}\n")

        return across(change, "watch", "--root", self.node.path, "-i", "1h")

    @staticmethod
    def rdma(port, amount):
        counters = port.path / "counters"
        return {
            counters / "port_xmit_data": amount // 4,
            counters / "port_xmit_packets": amount >> 12,
        }

    @staticmethod
    def ip(interface, amount):
        counters = interface.path / "statistics"
        return {counters / "tx_bytes": amount, counters / "tx_packets": amount >> 12}

    def test_native_rdma_counts_words_of_four_bytes(self):
        report = self.report(self.rdma(self.node.infiniband(), GIB))
        out = report["ports"][0]["out"]
        self.assertEqual((report["route"], out["bytes"]), ("rdma", GIB))
        self.assertAlmostEqual(out["bytes_per_s"] * report["seconds"] / GIB, 1)
        self.assertIn("by RDMA on mlx5_0:1", report["verdict"])

    def test_ipoib_is_not_rdma_although_the_port_counts_it(self):
        port = self.node.infiniband()
        report = self.report(self.rdma(port, GIB + GIB // 50) | self.ip(port.interface, GIB))
        self.assertEqual((report["route"], report["ports"][0]["out"]["bytes"]), ("ip", 0))
        self.assertRegex(report["verdict"], "by TCP/IP on ib0 .*not by RDMA")

    def test_roce_and_tcp_on_one_card(self):
        port = self.node.roce()
        self.assertEqual(self.report(self.ip(port.interface, GIB))["route"], "ip")
        both = self.rdma(port, GIB) | self.ip(port.interface, 2 * GIB)
        self.assertEqual(self.report(both)["route"], "both")

    def test_soft_roce_is_not_ip_although_the_interface_counts_it(self):
        port = self.node.soft_roce()
        report = self.report(
            {port.path / "hw_counters/sent_pkts": GIB >> 12} | self.ip(port.interface, GIB)
        )
        self.assertEqual((report["route"], report["ports"][0]["estimated"]), ("rdma", True))

    def test_chatter_is_idle_and_new_errors_are_named(self):
        port = self.node.infiniband()
        port.write("counters/symbol_error", 5)
        report = self.report(
            self.ip(port.interface, 9000) | {port.path / "counters/symbol_error": 12}
        )
        self.assertEqual(report["route"], "idle")
        self.assertEqual(report["ports"][0]["new_errors"], {"symbol_error": 7})

    def test_full_counter_is_not_taken_for_silence(self):
        port = self.node.infiniband()
        port.folder("counters").put(port_xmit_data=2**32 - 1, port_xmit_packets=2**32 - 1)
        report = self.ask("watch", self.node.path, "-c1", "-i", "50ms")
        self.assertEqual((report["route"], report["ports"][0]["stuck"]), ("unknown", True))

    def test_prometheus_text_is_well_formed_whatever_the_names(self):
        self.node.infiniband().folder("counters").put(port_rcv_data=25, link_downed=2)
        self.node.roce(HOSTILE + "\nadverb_ports 99")
        done = run("watch", "--prometheus", "--root", self.node.path)
        label = r'[a-z]+="(?:[^"\\\x00-\x1f]|\\[\\"n])*"'
        described = set()
        for line in done.stdout.splitlines():
            if heading := re.fullmatch(r"# (?:HELP|TYPE) (\w+) .+", line):
                described.add(heading[1])
            else:
                self.assertRegex(line, rf"^\w+(\{{{label}(,{label})*\}})? \d+$")
                self.assertIn(re.match(r"\w+", line)[0], described)
        for line in (
            "adverb_ports 2",
            'adverb_port_receive_bytes_total{device="mlx5_0",port="1"} 100',
            'adverb_port_errors_total{device="mlx5_0",port="1",counter="link_downed"} 2',
        ):
            self.assertIn(line, done.stdout.splitlines())

    def test_interrupt_ends_it_quietly_after_a_whole_report(self):
        self.node.infiniband()
        with started("watch", "--json", "--root", self.node.path, "-i", 0.05) as watch:
            json.loads(watch.stdout.readline())
            watch.send_signal(signal.SIGINT)
            self.assertEqual(watch.wait(PATIENCE), -signal.SIGINT)
            self.assertTrue(all(map(json.loads, watch.stdout)))
            self.assertEqual(watch.stderr.read(), "")

    def test_wrong_usage(self):
        self.fails(run("watch", "--prometheus", "--json"), 2, "does not go with --json")
        self.fails(run("watch", "-i", 0), 2, "--interval")
        self.fails(run("watch", "-c", 0), 2, "--count")


if __name__ == "__main__":
    main()
