"""Builds the files of a healthy RDMA host under a folder, in the kernel's formats, for --root.

    host = Host(folder)
    switch = host.switch()
    port = host.infiniband("mlx5_0", switch.slot())
    host.gpu(switch.slot())
    port.put(state="2: INIT", sm_lid="0x0")    # A test then spoils one thing.

Every link is relative, as in sysfs, so the paths can be used as they are.
"""

import ipaddress
import os
import shutil
import struct
from dataclasses import dataclass
from pathlib import Path

INFINIBAND_COUNTERS = """
    VL15_dropped excessive_buffer_overrun_errors link_downed link_error_recovery
    local_link_integrity_errors port_rcv_constraint_errors port_rcv_data port_rcv_errors
    port_rcv_packets port_rcv_remote_physical_errors port_rcv_switch_relay_errors
    port_xmit_constraint_errors port_xmit_data port_xmit_discards port_xmit_packets port_xmit_wait
    symbol_error"""
MLX5_COUNTERS = """
    implied_nak_seq_err local_ack_timeout_err np_cnp_sent np_ecn_marked_roce_packets out_of_buffer
    out_of_sequence packet_seq_err rnr_nak_retry_err rp_cnp_handled"""
RXE_COUNTERS = """
    completer_retry_err duplicate_request link_downed out_of_seq_request rcvd_pkts rcvd_seq_err
    retry_exceeded_err sent_pkts"""
GID_SLOTS = 16  # mlx5 has 255, which would only slow the tests.
OPEN_DRIVER = "NVRM version: NVIDIA UNIX Open Kernel Module for x86_64  550.54.15  Release Build"
CLOSED_DRIVER = "NVRM version: NVIDIA UNIX x86_64 Kernel Module  550.54.15  Tue Mar  5 2024"


@dataclass
class Folder:
    path: Path

    def write(self, name: str, content: object) -> None:
        """Writes bytes as they are, and anything else as a line."""
        file = self.path / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content if isinstance(content, bytes) else os.fsencode(f"{content}\n"))

    def put(self, **files: object) -> None:
        for name, content in files.items():
            self.write(name, content)

    def append(self, name: str, line: str) -> None:
        self.write(name, (self.path / name).read_bytes() + os.fsencode(line + "\n"))

    def folder(self, name: str) -> "Folder":
        (self.path / name).mkdir(parents=True, exist_ok=True)
        return Folder(self.path / name)

    def link(self, name: str, target: "Folder") -> None:
        link = self.path / name
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(os.path.relpath(target.path, link.parent))

    def remove(self, *names: str) -> None:
        for name in names:
            path = self.path / name
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            else:
                path.unlink()


@dataclass
class Pci(Folder):
    """A PCI function: a card, a GPU or a bridge."""

    host: "Host"
    node: int

    @property
    def address(self) -> str:
        return self.path.name

    def train(self, speed: float, lanes: int, which: str = "current") -> None:
        """Sets the `current` or the `max` link."""
        self.write(f"{which}_link_speed", f"{speed:.1f} GT/s PCIe")
        self.write(f"{which}_link_width", lanes)

    def acs(self, control: int) -> None:
        """Writes the configuration space as root reads it: error reporting, then ACS."""
        config = bytearray(4096)
        struct.pack_into("<I", config, 0x100, 0x148 << 20 | 1 << 16 | 0x0001)
        struct.pack_into("<IHH", config, 0x148, 1 << 16 | 0x000D, 0x005F, control)
        self.write("config", bytes(config))

    def iommu(self, kind: str) -> None:
        group = self.host.folder(f"sys/kernel/iommu_groups/{self.host.serial()}")
        group.put(type=kind)
        self.link("iommu_group", group)

    def bind(self, driver: str) -> None:
        (self.path / "driver").unlink(missing_ok=True)
        self.link("driver", self.host.folder(f"sys/bus/pci/drivers/{driver}"))

    def child(self, kind: int, vendor: int, product: int, driver: str) -> "Pci":
        """A new function below this bridge."""
        address = f"0000:{self.host.serial():02x}:00.0"
        child = Pci(self.path / address, self.host, self.node)
        child.put(vendor=f"0x{vendor:04x}", device=f"0x{product:04x}", numa_node=self.node)
        child.put(local_cpulist=self.host.cpus(self.node))
        child.write("class", f"0x{kind:06x}")
        child.train(32, 16)
        child.train(32, 16, "max")
        child.acs(0)
        child.bind(driver)
        self.host.link(f"sys/bus/pci/devices/{address}", child)
        return child

    def slot(self) -> "Pci":
        """A new bridge below this one: of a switch, a downstream port."""
        return self.child(0x060400, 0x1000, 0xC030, "pcieport")


@dataclass
class Interface(Folder):
    @property
    def name(self) -> str:
        return self.path.name


@dataclass
class Port(Folder):
    device: Folder
    pci: Pci
    interface: Interface

    def gid(self, index: int, address: str, version: int = 2, interface: str = "") -> None:
        parsed = ipaddress.IPv6Address(address if ":" in address else f"::ffff:{address}")
        self.write(f"gids/{index}", parsed.packed.hex(":", 2))
        self.write(f"gid_attrs/types/{index}", "RoCE v2" if version == 2 else "IB/RoCE v1")
        self.write(f"gid_attrs/ndevs/{index}", interface or self.interface.name)

    def clear_gids(self, *indices: int) -> None:
        """An empty slot reads as zeros. Its attributes fail to read, so here they are absent."""
        for index in indices:
            self.write(f"gids/{index}", bytes(16).hex(":", 2))
            for kind in ("types", "ndevs"):
                (self.path / f"gid_attrs/{kind}/{index}").unlink(missing_ok=True)

    def down(self, physical: str = "2: Polling") -> None:
        self.put(state="1: DOWN", phys_state=physical, rate="10 Gb/sec (4X SDR)", sm_lid="0x0")
        if (self.path / "link_layer").read_text() == "InfiniBand\n":
            self.put(lid="0xffff")
        self.interface.put(operstate="down", carrier=0)


class Host(Folder):
    """Two NUMA nodes of 16 CPUs, rdma-core, generous limits and `eno1`, but no RDMA device yet."""

    def __init__(self, root: Path | str, name: str = "node1") -> None:
        super().__init__(Path(root))
        self._serial = 0
        self._devices = 0
        for file, content in {
            "proc/sys/kernel/hostname": name,
            "proc/sys/kernel/osrelease": "6.8.0-45-generic",
            "proc/sys/kernel/yama/ptrace_scope": 0,
            "proc/sys/net/core/somaxconn": 4096,
            "proc/self/uid_map": "         0          0 4294967295",
            "proc/mounts": "tmpfs /dev/shm tmpfs rw,nosuid,nodev,inode64 0 0",
            "proc/net/route": "Iface\tDestination\tGateway \tFlags\tRefCnt\tUse\tMetric\tMask\t\t"
            "MTU\tWindow\tIRTT",
            "proc/kallsyms": "0000000000000000 T _text\n"
            "0000000000000000 T ib_register_peer_memory_client\t[ib_uverbs]",
            "etc/hosts": f"127.0.0.1\tlocalhost\n192.168.0.10\t{name}",
            "dev/infiniband/rdma_cm": b"",
            "sys/class/infiniband_verbs/abi_version": 6,
        }.items():
            self.write(file, content)
        for provider in ("bnxt_re", "cxgb4", "efa", "irdma", "mlx4", "mlx5", "rxe", "siw"):
            self.write(f"etc/libibverbs.d/{provider}.driver", f"driver {provider}")
        for module in ("ib_core", "ib_uverbs", "rdma_ucm"):
            self.write(f"sys/module/{module}/initstate", "live")
        for node, distance in enumerate(("10 21", "21 10")):
            self.folder(f"sys/devices/system/node/node{node}").put(
                cpulist=self.cpus(node), distance=distance
            )
        self.folder("sys/class/infiniband")
        self.folder("proc/sys/net/ipv4/conf/all").put(arp_ignore=0, arp_filter=0)
        self.limits()
        self.status()
        self.environment()
        self.interface("eno1", "192.168.0.10/24", mtu=1500)

    def serial(self) -> int:
        self._serial += 1
        return self._serial

    @staticmethod
    def cpus(node: int) -> str:
        return "0-31" if node < 0 else f"{16 * node}-{16 * node + 15}"

    def limits(
        self,
        memlock: tuple[object, object] = ("unlimited", "unlimited"),
        files: tuple[int, int] = (65536, 524288),
    ) -> None:
        """Each is the soft limit and the hard one."""
        rows = [
            ("Limit", "Soft Limit", "Hard Limit", "Units"),
            ("Max stack size", 8388608, "unlimited", "bytes"),
            ("Max open files", *files, "files"),
            ("Max locked memory", *memlock, "bytes"),
        ]
        lines = ("{:<25} {:<20} {:<20} {:<10}".format(*row) for row in rows)
        self.write("proc/self/limits", "\n".join(lines))

    def status(self, cpus: str = "0-31", capabilities: int = 0, seccomp: int = 0) -> None:
        self.write(
            "proc/self/status",
            f"Name:\tadverb\nCapEff:\t{capabilities:016x}\nSeccomp:\t{seccomp}\n"
            f"Cpus_allowed_list:\t{cpus}",
        )

    def environment(self, **variables: object) -> None:
        entries = (f"{name}={value}\0" for name, value in {"LANG": "C", **variables}.items())
        self.write("proc/self/environ", os.fsencode("".join(entries)))

    def slot(self, node: int = 0) -> Pci:
        """A root port, on a host bridge of its own."""
        bus = Pci(self.path / f"sys/devices/pci0000:{self._serial + 1:02x}", self, node)
        return bus.child(0x060400, 0x8086, 0x352A, "pcieport")

    def switch(self, node: int = 0) -> Pci:
        """A PCIe switch's upstream port. Its `slot` takes a card or a GPU."""
        return self.slot(node).slot()

    def interface(
        self, name: str, address: str = "", mtu: int = 9000, card: Pci | None = None
    ) -> Interface:
        """`address` is such as 10.0.0.1/24. Without a card, the interface is a virtual one."""
        parent = card or self.folder("sys/devices/virtual")
        net = Interface(parent.path / "net" / name)
        net.put(mtu=mtu, type=1, flags="0x1003", operstate="up", carrier=1, carrier_changes=2)
        net.put(dev_port=0, address=f"02:00:00:00:00:{self.serial():02x}")
        net.folder("statistics").put(rx_bytes=0, tx_bytes=0, rx_packets=0, tx_packets=0)
        if card:
            net.link("device", card)
        self.link(f"sys/class/net/{name}", net)
        self.folder(f"proc/sys/net/ipv4/conf/{name}").put(arp_ignore=0, arp_filter=0)
        if address:
            subnet = ipaddress.IPv4Interface(address).network
            start, mask = (
                part.packed[::-1].hex().upper() for part in (subnet.network_address, subnet.netmask)
            )
            self.append(
                "proc/net/route", f"{name}\t{start}\t00000000\t0001\t0\t0\t0\t{mask}\t0\t0\t0"
            )
        return net

    def _port(self, name: str, parent: Folder, card: Pci, net: Interface, rate: str) -> Port:
        device = parent.folder(f"infiniband/{name}")
        guid = f"0200:00ff:fe00:{self.serial():04x}"
        device.put(node_type="1: CA", node_guid=guid, sys_image_guid=guid, fw_ver="28.36.1010")
        device.put(hca_type="MT4129", board_id="MT_0000000838", node_desc=f"node1 {name}")
        if parent is card:
            device.link("device", card)
        self.link(f"sys/class/infiniband/{name}", device)
        node = f"uverbs{self._devices}"
        self._devices += 1
        verbs = parent.folder(f"infiniband_verbs/{node}")
        verbs.put(ibdev=name, abi_version=1, dev=f"231:{191 + self._devices}")
        self.link(f"sys/class/infiniband_verbs/{node}", verbs)
        self.write(f"dev/infiniband/{node}", b"")
        port = Port(device.path / "ports/1", device, card, net)
        port.put(state="4: ACTIVE", phys_state="5: LinkUp", rate=rate, link_layer="Ethernet")
        port.put(lid="0x0", sm_lid="0x0", lid_mask_count=0, sm_sl=0, cap_mask="0x04010000")
        port.write("pkeys/0", "0xffff")
        port.clear_gids(*range(GID_SLOTS))
        return port

    def _mellanox(self, name: str, card: Pci, net: Interface, rate: str) -> Port:
        port = self._port(name, card, card, net, rate)
        port.folder("counters").put(**dict.fromkeys(INFINIBAND_COUNTERS.split(), 0))
        port.folder("hw_counters").put(lifespan=10, **dict.fromkeys(MLX5_COUNTERS.split(), 0))
        return port

    def infiniband(
        self, name: str = "mlx5_0", slot: Pci | None = None, rate: str = "200 Gb/sec (4X HDR)"
    ) -> Port:
        """An active port, with an IPoIB interface in datagram mode."""
        card = (slot or self.slot()).child(0x020700, 0x15B3, 0x1021, "mlx5_core")
        net = self.interface(f"ib{self._devices}", mtu=2044, card=card)
        net.put(type=32, mode="datagram", pkey="0xffff")
        port = self._mellanox(name, card, net, rate)
        port.put(link_layer="InfiniBand", lid=hex(self._devices + 1), sm_lid="0x1")
        port.put(cap_mask="0xa651e848")
        port.folder("pkeys").put(**{str(index): "0x0000" for index in range(1, 4)})
        port.gid(0, f"fe80::200:ff:fe00:{self._devices:x}", version=1)
        port.remove("gid_attrs/ndevs/0")
        return port

    def roce(
        self,
        name: str = "mlx5_0",
        slot: Pci | None = None,
        rate: str = "100 Gb/sec (4X EDR)",
        address: str | None = None,
        interface: str = "",
    ) -> Port:
        """An active port in a subnet of its own, or with `address` "" in none.

        GIDs 0 and 1 are link-local, 2 and 3 IPv4; the odd ones are RoCE v2.
        """
        number = self._devices
        address = f"10.0.{number}.1/24" if address is None else address
        card = (slot or self.slot()).child(0x020000, 0x15B3, 0x1021, "mlx5_core")
        net = self.interface(interface or f"ens{number}np0", address, card=card)
        port = self._mellanox(name, card, net, rate)
        for version in (1, 2):
            port.gid(version - 1, f"fe80::ff:fe00:{number + 1:x}", version)
            if address:
                port.gid(version + 1, address.split("/")[0], version)
        return port

    def iwarp(self, name: str = "cxgb4_0", address: str = "10.1.0.1/24") -> Port:
        card = self.slot().child(0x020000, 0x1425, 0x6408, "cxgb4")
        net = self.interface(f"enp{self._devices}s0f4", address, card=card)
        port = self._port(name, card, card, net, "100 Gb/sec (4X EDR)")
        port.device.put(node_type="4: RNIC", hca_type=6, fw_ver="1.27.4.0")
        port.remove("pkeys", "gids")
        port.gid(0, "200:0:1::", version=1)  # It holds the MAC address.
        return port

    def soft_roce(self, name: str = "rxe0", address: str = "10.2.0.1/24") -> Port:
        """GID 0 is link-local and 1 is IPv4. The port's `pci` is its interface's card."""
        card = self.slot().child(0x020000, 0x8086, 0x10D3, "e1000e")
        net = self.interface(f"eth{self._devices}", address, card=card)
        port = self._port(name, self.folder("sys/devices/virtual"), card, net, "10 Gb/sec (1X QDR)")
        port.device.remove("hca_type", "board_id")
        port.device.put(node_desc="rxe", parent=net.name, fw_ver="")
        port.folder("hw_counters").put(lifespan=10, **dict.fromkeys(RXE_COUNTERS.split(), 0))
        port.gid(0, "fe80::ff:fe00:1")
        port.gid(1, address.split("/")[0])
        return port

    def bond(self, name: str = "mlx5_bond_0", rate: str = "25 Gb/sec (1X EDR)") -> Port:
        """A RoCE port on `bond0`, which joins `ens1f0` and `ens1f1` by LACP."""
        port = self.roce(name, rate=rate, address="", interface="ens1f0")
        second = self.interface("ens1f1", card=port.pci)
        first, port.interface = port.interface, self.interface("bond0", "10.3.0.1/24")
        port.interface.folder("bonding").put(
            mode="802.3ad 4", slaves="ens1f0 ens1f1", xmit_hash_policy="layer3+4 1", ad_num_ports=2
        )
        for member in (first, second):
            member.write("bonding_slave/mii_status", "up")
            member.link("master", port.interface)
            port.interface.link(f"lower_{member.name}", member)
        self.write("sys/class/net/bonding_masters", "bond0")
        for index, address in enumerate(["fe80::ff:fe00:1"] * 2 + ["10.3.0.1"] * 2):
            port.gid(index, address, version=index % 2 + 1)
        return port

    def gpu(
        self, slot: Pci | None = None, model: str = "NVIDIA H100 80GB HBM3", bar1: int = 128 << 30
    ) -> Pci:
        """It comes with the open driver and nvidia-peermem."""
        gpu = (slot or self.slot()).child(0x030200, 0x10DE, 0x2330, "nvidia")
        regions = [
            (0x9000_0000, 16 << 20),
            (0x2000_0000_0000, bar1),
            (0, 0),
            (0x9200_0000, 1 << 25),
        ]
        lines = (
            f"0x{start:016x} 0x{max(start + size - 1, 0):016x} 0x{0x14220C if size else 0:016x}"
            for start, size in regions
        )
        gpu.put(resource="\n".join(lines))
        self.write(
            f"proc/driver/nvidia/gpus/{gpu.address}/information",
            f"Model: \t\t {model}\nIRQ:   \t\t 16\nBus Location: \t {gpu.address}",
        )
        self.write("proc/driver/nvidia/version", f"{OPEN_DRIVER}\nGCC version:  gcc version 12.3.0")
        self.write("sys/module/nvidia_peermem/version", "550.54.15")
        return gpu
