#!/usr/bin/env python3
"""Faults in a few files of a host, without the rest: test_fragments.py PROGRAM"""

from hosts import CLOSED_DRIVER, Folder
from support import main
from test_faults import Faults


class Fragments(Faults):
    """Only the few files that somebody would paste into a report."""

    def setUp(self):
        self.node = Folder(self.folder())

    def port(self, device="mlx5_0", layer="InfiniBand"):
        port = self.node.folder(f"sys/class/infiniband/{device}/ports/1")
        port.put(state="4: ACTIVE", link_layer=layer, rate="200 Gb/sec (4X HDR)")
        return port

    def test_dev_without_any_node(self):
        self.node.folder("dev")
        self.node.write("sys/class/infiniband_verbs/uverbs0/ibdev", "mlx5_0")
        self.raises("device-node-missing", "error", "uverbs0", beside=["tcp-fallback"])
        self.node.remove("sys")
        self.port()
        self.raises("device-node-missing", "error", beside=["tcp-fallback"])
        self.node.write("dev/infiniband/uverbs3", b"")
        self.healthy()

    def test_gids_and_arp_settings(self):
        for number in range(2):
            port = self.port(f"mlx5_bond_{number}", "Ethernet")
            port.write("gids/0", f"0000:0000:0000:0000:0000:ffff:0a00:000{number + 1}")
            port.write("gid_attrs/ndevs/0", f"eth{number}")
        self.healthy()
        for name in ("same-subnet-arp", "gid-roce-v1", "bond-degraded"):
            self.assertIn("cannot be read", self.unchecked(name))
        self.node.write("proc/sys/net/ipv4/conf/all/arp_ignore", 0)
        self.raises("same-subnet-arp", "warning", "eth0, eth1")

    def test_link_layer_that_is_unknown(self):
        self.port("rdmap16s27", "Unknown")
        self.raises("no-rc-support", "error", beside=["tcp-fallback"])

    def test_card_that_is_not_linked_to_its_device(self):
        self.port()
        self.node.folder("sys/bus/pci/devices/0000:3b:00.0").put(**{"class": "0x020700"})
        card = self.node.folder("sys/class/infiniband/mlx5_0/device")
        card.put(current_link_width=16, max_link_width=16)
        self.healthy()
        card.put(current_link_width=4)
        self.raises("pcie-link-low", "warning", "4 of its 16 lanes")

    def test_gpu_that_only_its_driver_shows(self):
        self.port()
        self.node.write("proc/driver/nvidia/version", CLOSED_DRIVER)
        self.raises("peermem-missing", "warning", beside=["dmabuf-unavailable"])
        self.assertIn("/sys/bus/pci", self.unchecked("bar1-small"))
        self.node.write("proc/driver/nvidia/gpus/0000:01:00.0/information", "Model: GeForce GTX")
        self.raises("gpu-no-rdma", "warning")


if __name__ == "__main__":
    main()
