#!/usr/bin/env python3
"""Real machines, and odd or hostile trees: test_machines.py PROGRAM"""

import os
import random
import re
import subprocess

from hosts import Pci
from support import HOSTILE, Case, faults, findings, main, on_terminal, run, selected, text_of

READING = (("doctor",), ("devices",), ("topo",), ("watch", "-c1", "-i50ms"))


class Machines(Case):
    def setUp(self):
        self.node = self.host()

    def judge(self, port, *expected):
        document = self.ask("doctor", self.node.path)
        self.assertEqual((selected(document), findings(document)), (port, set(expected)))
        self.assertEqual(selected(self.ask("devices", self.node.path)), port)
        verdict = f"RDMA is ready on {port[0]}:1 " if port else "RDMA cannot work"
        self.assertTrue(document["verdict"].startswith(verdict), document["verdict"])
        return document

    def test_infiniband_with_a_disabled_spare_on_an_old_kernel(self):
        self.node.write("proc/sys/kernel/osrelease", "3.10.0-1160.el7.x86_64")
        self.node.infiniband("mlx5_0").remove("gid_attrs")
        spare = self.node.infiniband("mlx5_1")
        spare.down("3: Disabled")
        spare.put(rate="10 Gb/sec (4X)")
        self.judge(("mlx5_0", 1, 0), ("port-down", "info"))

    def test_three_compute_ports_and_a_slower_ethernet_one(self):
        for number in range(3):
            self.node.infiniband(f"mlx5_{number}")
        self.node.roce("mlx5_3", rate="40 Gb/sec (4X QDR)")
        self.judge(("mlx5_0", 1, 0), ("mixed-fabrics", "info"))

    def test_three_ndr_ports(self):
        for number in range(3):
            self.node.infiniband(f"mlx5_{number}", rate="400 Gb/sec (4X NDR)")
        self.judge(("mlx5_0", 1, 0))

    def test_roce_cards_with_adjacent_addresses(self):
        for number in range(2):
            self.node.roce(f"mlx5_{number}", address=f"10.9.0.{11 + number}/24")
        self.judge(("mlx5_0", 1, 3), ("same-subnet-arp", "warning"))

    def test_macvlan_pod(self):
        for number in range(3):
            port = self.node.roce(f"mlx5_{number}", interface=f"net{number + 1}")
            port.clear_gids(0, 1, 2, 3)
            for index, address in enumerate(["fe80::1"] * 2 + [f"10.0.{number}.1"] * 2):
                port.gid(4 + index, address, version=1 + index % 2)
        self.judge(("mlx5_0", 1, 7), ("gid-index-empty", "info"))

    def test_bond_of_one_lane_links(self):
        port = self.node.bond()
        self.judge(("mlx5_bond_0", 1, 3))
        port.interface.put(mtu=1500)
        self.judge(("mlx5_bond_0", 1, 3), ("mtu-small", "info"))

    def test_virtual_function_that_is_down_with_its_link_up(self):
        port = self.node.infiniband("mlx5_7")
        port.put(state="1: DOWN", lid="0xffff", cap_mask="0x2651ec48")
        port.pci.link("physfn", self.node.slot())
        self.judge(None, ("vf-not-configured", "error"), ("tcp-fallback", "warning"))

    def test_twelve_devices_with_ipoib_down(self):
        for number in range(12):
            name = f"mlx5_{number}"
            if number not in (1, 2, 7, 8):
                port = self.node.infiniband(name, rate="400 Gb/sec (4X NDR)")
                port.interface.put(flags="0x1002", operstate="down")
            elif number in (1, 7):
                self.node.roce(name)
            else:
                self.node.roce(name).down("3: Disabled")
        self.judge(("mlx5_0", 1, 0), ("port-down", "info"), ("mixed-fabrics", "info"))
        names = [device["name"] for device in self.ask("devices", self.node.path)["devices"]]
        self.assertEqual(names, [f"mlx5_{number}" for number in range(12)])
        without_first = self.ask("devices", self.node.path, ADVERB_DEVICE="^mlx5_0")
        self.assertEqual(selected(without_first)[0], "mlx5_3")

    def test_soft_roce(self):
        self.node.soft_roce().interface.put(mtu=1500)
        self.judge(("rxe0", 1, 1), ("mtu-small", "info"))

    def test_connectx3_without_files_for_its_pcie_link(self):
        port = self.node.infiniband("mlx4_0", rate="40 Gb/sec (4X QDR)")
        port.pci.bind("mlx4_core")
        port.pci.remove("current_link_speed", "current_link_width")
        port.device.put(hca_type="MT4099", fw_ver="2.10.0")
        document = self.judge(("mlx4_0", 1, 0))
        self.assertIn("pcie-link-low", [check["id"] for check in document["not_checked"]])

    def test_connectx5_in_the_slot_that_it_was_made_for(self):
        port = self.node.infiniband(rate="100 Gb/sec (4X EDR)")
        port.device.put(hca_type="MT4119", fw_ver="16.23.1020")
        for which in ("current", "max"):
            port.pci.train(8, 16, which)
        self.judge(("mlx5_0", 1, 0))


class Devices(Case):
    def test_ports_are_listed_with_the_choice_and_its_reason(self):
        node = self.host()
        node.roce("mlx5_0")
        node.infiniband("mlx5_1", node.slot(node=1))
        document = self.ask("devices", node.path)
        self.assertIn("fastest", document["why"])
        roce, infiniband = document["devices"]
        (port,) = roce["ports"]
        facts = (port["state"], port["gbit_per_s"], port["mtu"], port["interface"])
        self.assertEqual(facts, ("active", 100, 4096, "ens0np0"))
        self.assertEqual(port["gids"][3]["address"], "10.0.0.1")
        self.assertEqual((roce["numa_node"], infiniband["numa_node"]), (0, 1))
        text = run("devices", "--root", node.path).stdout
        self.assertRegex(text, r"\* +mlx5_1:1 +InfiniBand +active +200 ")
        self.assertRegex(text, r"\+ +mlx5_0:1 +3 +v2 +10\.0\.0\.1 ")

    def test_topo_gives_every_class_of_distance(self):
        node = self.host()
        root = node.slot()
        switch = root.slot()
        node.gpu(switch.slot())
        node.infiniband("mlx5_0", switch.slot())
        node.infiniband("mlx5_1", switch.slot().slot().slot())
        node.infiniband("mlx5_2", Pci(root.path.parent, node, 0).slot())
        node.infiniband("mlx5_3")
        node.infiniband("mlx5_4", node.slot(node=1))
        (gpu,) = self.ask("topo", node.path)["gpus"]
        self.assertEqual(list(gpu["distances"].values()), ["PIX", "PXB", "PHB", "NODE", "SYS"])
        self.assertEqual(gpu["nearest_cards"], ["mlx5_0"])
        node.write("sys/class/infiniband/mlx5_0/ports/1/state", "1: DOWN")
        text = run("topo", "--root", node.path).stdout
        self.assertIn("GPU0  mlx5_1 (PXB)", text)
        self.assertRegex(text, r"NUMA node 1: CPUs 16-31\n`- host bridge .*\n   `- mlx5_4 ")


class OddTrees(Case):
    def large(self):
        node = self.host()
        for number in range(8):
            switch = node.switch(number // 4)
            node.gpu(switch.slot())
            node.infiniband(f"mlx5_{number}", switch.slot(), "400 Gb/sec (4X NDR)")
        node.bond()
        node.roce("mlx5_9").down()
        node.limits(memlock=(8 << 20, "unlimited"))
        return node

    def test_a_part_of_a_tree_is_judged_and_the_rest_is_not_checked(self):
        node = self.host()
        node.roce()
        node.remove("proc", "dev", "etc", "sys/module", "sys/class/net")
        document = self.ask("doctor", node.path)
        self.assertEqual((selected(document), findings(document)), (("mlx5_0", 1, 3), set()))
        unchecked = {check["id"] for check in document["not_checked"]}
        self.assertLess({"memlock-low", "device-node-missing", "mtu-small"}, unchecked)
        self.assertEqual(findings(self.ask("doctor", self.folder())), set())

    def test_one_odd_device_spoils_nothing_else(self):
        node = self.host()
        odd = node.infiniband("mlx5_0")
        node.infiniband("mlx5_1").write("counters/symbol_error", "N/A (no PMA)")
        odd.remove("state", "rate", "gids/0")
        os.mkfifo(odd.path / "state")
        odd.folder("rate")
        (odd.path / "gids/0").symlink_to("0")
        node.folder("sys/class/infiniband/empty0")
        (node.path / "sys/class/infiniband/gone0").symlink_to("nowhere")
        document = self.ask("doctor", node.path)
        self.assertEqual((selected(document), faults(document)), (("mlx5_1", 1, 0), set()))

    def test_no_link_leads_out_of_the_root(self):
        node, outside = self.host(), self.host()
        node.infiniband()
        outside.limits(memlock=(65536, 65536))
        for target in (outside.path, f"../../../{outside.path.name}"):
            node.remove("proc/self/limits")
            (node.path / "proc/self/limits").symlink_to(f"{target}/proc/self/limits")
            self.assertEqual(findings(self.ask("doctor", node.path)), set())

    def test_any_content_of_any_file_gives_a_report(self):
        node = self.host()
        switch = node.switch()
        node.gpu(switch.slot())
        node.infiniband("mlx5_0", switch.slot())
        node.bond()
        node.soft_roce()
        files = sorted(path for path in node.path.rglob("*") if path.is_file())
        junk = [b"", b"-1", b"0x", b"9" * 30, b"1e999 GT/s", b"nan", b"inf Gb/sec", b"\xff" * 4096]
        junk += [b"4294967296 Gb/sec", b"0-4000000000", b"../..", os.fsencode(HOSTILE), b"4: \0"]
        dice = random.Random(1)
        for turn in range(25):
            kept = {path: path.read_bytes() for path in dice.sample(files, len(files) // 8)}
            for path in kept:
                path.write_bytes(dice.choice(junk))
            with self.subTest(turn):
                for command in ("doctor", "devices", "topo"):
                    self.ask(command, node.path)
                self.ask("snapshot", node.path, "--mask", self.folder() / "masked.tar")
            for path, content in kept.items():
                path.write_bytes(content)

    def test_names_stay_text_and_fixes_stay_safe_to_paste(self):
        node = self.host(HOSTILE)
        port = node.roce(HOSTILE, interface=HOSTILE + "0")
        node.gpu(model=HOSTILE)
        port.interface.put(mtu=1500)
        node.environment(NCCL_IB_DISABLE=1, UCX_NET_DEVICES=HOSTILE)
        for command in READING:
            with self.subTest(command):
                shown = on_terminal(*command, "--root", node.path, NO_COLOR="1")
                self.assertNotIn("\x1b[2J", shown)
                self.assertIn("a\\x1b[2J", shown)
                self.assertTrue(run(*command, "--root", node.path, "--json").stdout.isascii())
        fix = text_of(self.ask("doctor", node.path), "mtu-small").split("\n")[-1]
        words = subprocess.check_output(["sh", "-c", f"printf '%s\\n' {fix}"], text=True)
        self.assertRegex(words.splitlines()[4], r"^a\\x1b\[2J.*\$\(id\).*0$")

    def test_output_fits_80_columns_and_has_colour_only_on_a_terminal(self):
        root = ("--root", self.large().path)
        colour = re.compile(r"\x1b\[[0-9;]*m")
        for command in READING:
            with self.subTest(command):
                plain = run(*command, *root, TERM="xterm").stdout
                self.assertNotIn("\x1b", plain)
                # A command stays whole, so that it can be pasted.
                prose = [line for line in plain.splitlines() if not line.startswith("    export ")]
                self.assertLessEqual(max(map(len, prose)), 80, plain)
                self.assertRegex(on_terminal(*command, *root), colour)
                self.assertRegex(on_terminal(*command, *root, NO_COLOR=""), colour)
                self.assertNotRegex(on_terminal(*command, *root, NO_COLOR="1"), colour)
                self.assertNotIn("\x1b", on_terminal(*command, *root, TERM="dumb"))

    def test_wrong_usage_names_the_option_and_what_it_takes(self):
        root = self.host().path
        for words, pattern in (
            (("--root", root / "absent"), "not a folder"),
            (("--root", root / "sys"), "holds none of sys"),
            (("--root", ""), "--root is empty"),
            (("--sample", "soon"), "--sample.*seconds"),
            (("--sample", "nan"), "--sample.*seconds"),
            (("--peers", "-1"), "--peers"),
            (("--rate", "200G"), "--rate.*whole number"),
            (("--root", root, "--cuda"), "--cuda"),
            (("--root", root, "--listen"), "--root"),
            (("--listen", "127.0.0.1"), "--listen"),
            (("-p", 7), "--port needs"),
        ):
            with self.subTest(words):
                self.fails(run("doctor", *words), 2, pattern)


if __name__ == "__main__":
    main()
