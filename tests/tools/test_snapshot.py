#!/usr/bin/env python3
"""Saving, masking and opening snapshots: test_snapshot.py PROGRAM"""

import errno
import json
import os
import subprocess
from pathlib import Path

from support import Case, findings, main, run, selected

MANIFEST = "adverb-snapshot.json"
KEPT = Path(__file__).parent / "snapshots"


def content_of(root):
    """Every name, link and byte."""
    parts = []
    for path in sorted(root.rglob("*")):
        parts.append(os.fsencode(path.relative_to(root)))
        if path.is_symlink():
            parts.append(os.fsencode(path.readlink()))
        elif path.is_file():
            parts.append(path.read_bytes())
    return b"\n".join(parts)


class Snapshots(Case):
    def setUp(self):
        node = self.node = self.host("curie17.lab.example")
        switch = node.switch()
        slot = switch.slot()
        slot.acs(0x1D)
        node.gpu(switch.slot())
        node.infiniband("mlx5_0", slot).device.put(node_desc="oldname HCA-1")
        node.roce("mlx5_1", address="172.29.41.7/22", interface="enx0c42a1d3e4f5")
        node.roce("mlx5_2", address="172.29.42.8/22").gid(5, "2001:db8:77::9")
        node.bond().interface.write("bonding/xmit_hash_policy", "layer2 0")
        node.write("etc/hosts", "127.0.1.1 curie17.lab.example curie17\n10.8.8.8 colleague")
        node.limits(memlock=(8 << 20, 8 << 20))
        node.environment(ADVERB_SECRET="hunter2", ADVERB_SCERET="hunter2", TOKEN="hunter2")
        self.out = self.folder()

    def save(self, name, *words):
        self.ask("snapshot", self.node.path, self.out / name, *words)
        return self.out / name

    def test_every_command_says_the_same_from_a_folder_and_an_archive(self):
        roots = [self.save("folder")]
        for name in ("plain.tar", "packed.TAR.GZ", "it's -odd.tgz"):
            advice = run("snapshot", "--root", self.node.path, name, cwd=self.out).stdout
            subprocess.run(advice.splitlines()[-2], shell=True, cwd=self.out, check=True)
            roots.append(self.out / name.split(".")[0])
            self.fails(run("doctor", "--root", self.out / name), 2, "is an archive. Unpack it")
        for command in (("doctor",), ("devices",), ("topo",), ("watch", "--prometheus")):
            expected = run(*command, "--root", self.node.path).stdout
            self.assertIn("mlx5_0", expected)
            for root in roots:
                self.assertEqual(run(*command, "--root", root).stdout, expected)

    def test_this_host_says_the_same_apart_from_live_checks(self):
        self.document(run("snapshot", "--json", self.out / "here"))
        live = self.document(run("doctor", "--json"))["findings"]
        saved = self.ask("doctor", self.out / "here")["findings"]
        self.assertEqual(saved, [finding for finding in live if not finding["live"]])

    def test_no_secret_and_no_other_host_is_saved(self):
        content = content_of(self.save("plain"))
        self.assertIn(b"curie17", content)
        for private in (b"hunter2", b"colleague"):
            self.assertNotIn(private, content)

    def test_mask_hides_names_and_addresses_and_keeps_the_findings(self):
        plain = content_of(self.save("plain"))
        original = self.ask("doctor", self.node.path)
        self.assertLess(
            {("same-subnet-arp", "warning"), ("pcie-acs", "warning")}, findings(original)
        )
        masked = self.save("masked", "--mask")
        content = content_of(masked)
        # The name, an old one, IPv4 in a GID and in a route, IPv6, a MAC address and a GUID.
        for private in [
            "curie17",
            "lab.example",
            "oldname",
            "ac1d:2907",
            "00281DAC",
            "2001:0db8",
            "0c42a1d3e4f5",
            "0200:00ff:fe00",
        ]:
            self.assertIn(private.encode(), plain)
            self.assertNotIn(private.encode(), content)
        document = self.ask("doctor", masked)
        self.assertEqual(findings(document), findings(original))
        self.assertEqual(selected(document), selected(original))

    def test_default_name_has_the_host_unless_it_is_masked(self):
        for words, pattern in (((), "curie17"), (("--mask",), "host-[0-9a-f]+")):
            done = run("snapshot", "--json", "--root", self.node.path, *words, cwd=self.out)
            name = self.document(done)["path"]
            self.assertRegex(name, rf"^adverb-{pattern}-\d{{8}}-\d{{6}}$")
            self.assertTrue((self.out / name / MANIFEST).is_file())

    def test_nothing_is_replaced_and_no_draft_is_left(self):
        (self.out / "empty").mkdir()
        self.save("empty")
        (self.out / "old.tgz").write_text("mine")
        (self.out / "link").symlink_to("nowhere")
        before = content_of(self.out)
        for name, status, pattern in (
            ("empty", 1, "replaces nothing"),
            ("old.tgz", 1, "replaces nothing"),
            ("link", 1, "replaces nothing"),
            ("no/such", 1, "folder above it"),
            ("report.zip", 2, r"\.tar\.gz"),
        ):
            self.fails(run("snapshot", "--root", self.node.path, self.out / name), status, pattern)
        self.assertEqual(content_of(self.out), before)

    def test_file_that_failed_to_read_fails_again(self):
        root = self.save("first")
        state = (root / "sys/class/infiniband/mlx5_0/ports/1/state").resolve().relative_to(root)
        manifest = json.loads((root / MANIFEST).read_text())
        manifest["unreadable"] = [{"path": f"/{state}", "errno": errno.EINVAL}]
        (root / MANIFEST).write_text(json.dumps(manifest | {"a later field": 1}))
        self.ask("snapshot", root, self.out / "second")
        for each in (root, self.out / "second"):
            document = self.ask("doctor", each)
            self.assertEqual(selected(document)[0], "mlx5_1")
            self.assertIn("state of mlx5_0:1", str(document["not_checked"]))

    def test_newer_or_damaged_manifest_is_refused_with_the_remedy(self):
        root = self.save("saved")
        for text, pattern in (
            ('{"format": 2, "version": "9.0"}', "format 2, saved by adverb 9.0.*newer adverb"),
            ('{"format": 1', "not JSON"),
            ("[" * 100_000, "not JSON"),
            ('{"format": "1"}', "no format"),
            ('{"format": 1, "unreadable": [7]}', "lacks its path"),
        ):
            (root / MANIFEST).write_text(text)
            self.fails(run("doctor", "--root", root), 2, pattern)

    def test_snapshot_of_format_1_opens_whole(self):
        archive = KEPT / "format-1.tar.gz"
        subprocess.run(["tar", "-xf", archive, "-C", self.out, "--strip-components=1"], check=True)
        document = self.ask("doctor", self.out)
        self.assertEqual(selected(document), ("mlx5_0", 1, 0))
        ids = "memlock-low pcie-acs same-subnet-arp bond-degraded hostname-loopback"
        self.assertLessEqual({(name, "warning") for name in ids.split()}, findings(document))
        self.assertEqual(len(self.ask("devices", self.out)["devices"]), 4)
        self.assertEqual(self.ask("topo", self.out)["gpus"][0]["nearest_cards"], ["mlx5_0"])


if __name__ == "__main__":
    main()
