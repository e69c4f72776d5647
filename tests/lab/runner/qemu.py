"""QEMU's command line."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from runner import host
from runner.image import Image
from runner.plan import Plan

# Room for AddressSanitizer and large messages. The host pays only for pages that are touched.
_MEMORY = "3G"
_EMULATED_ARGUMENTS = (
    # QEMU 7.2's cmpxchg16b can leave garbage in the flags. The kernel's allocator uses it, and
    # crashes if an interrupt comes just then. The CPU keeps the feature, since Julia demands it.
    "clearcpuid=141",  # cx16
    # If its watchdog comes to distrust the TSC, the kernel patches the scheduler's clock while the
    # other CPU runs it. Under QEMU 7.2 it can crash on the breakpoint that the patch uses.
    "tsc=reliable",
)

# A panic ends QEMU at once. Mitigations only slow down a guest that has a single tenant.
_KERNEL_ARGUMENTS = "console=ttyS0 quiet panic=-1 oops=panic mitigations=off no_timer_check"


def kvm_looks_usable() -> bool:
    """Sandboxes may offer a /dev/kvm with no hardware behind it. Only a boot is proof."""
    return os.access("/dev/kvm", os.R_OK | os.W_OK) and bool(
        re.search(r"\b(vmx|svm)\b", Path("/proc/cpuinfo").read_text())
    )


def _share(tag: str, folder: Path, extra: str = "") -> list[str]:
    path = str(folder).replace(",", ",,")
    settings = f"security_model=none,multidevs=remap{extra}"
    return ["-virtfs", f"local,path={path},mount_tag={tag},{settings}"]


@dataclass(frozen=True)
class Machine:
    plan: Plan
    image: Image
    kvm: bool

    def command(self, guest: int, ports: Mapping[str, int], wires: Sequence[int]) -> list[str]:
        """Ports and wires are descriptors of connected sockets. The console is QEMU's stdout."""
        line = [host.find(host.QEMU), "-nodefaults", "-no-user-config", "-no-reboot"]
        line += ["-accel", "kvm" if self.kvm else "tcg,thread=multi"]
        line += ["-cpu", "max", "-smp", str(self.plan.options.cpus), "-m", _MEMORY]
        line += ["-display", "none", "-serial", "stdio"]
        line += ["-kernel", str(self.image.kernel), "-initrd", str(self.image.initramfs)]
        workarounds = () if self.kvm else _EMULATED_ARGUMENTS
        line += ["-append", " ".join([_KERNEL_ARGUMENTS, *workarounds, f"LAB_GUEST={guest}"])]
        line += _share("host", Path("/"), ",readonly=on")
        for tag, folder in {"lab": self.plan.scratch, **self.plan.shares}.items():
            line += _share(tag, folder)
        line += ["-device", "virtio-serial-pci,max_ports=4"]
        for name, descriptor in ports.items():
            line += ["-chardev", f"socket,id={name},fd={descriptor}"]
            line += ["-device", f"virtserialport,chardev={name},name={name}"]
        for network, descriptor in enumerate(wires):
            card = f"romfile=,host_mtu=9000,mac=52:54:00:77:{network:02x}:{guest + 1:02x}"
            line += ["-netdev", f"socket,id=net{network},fd={descriptor}"]
            line += ["-device", f"virtio-net-pci,netdev=net{network},{card}"]
        return line
