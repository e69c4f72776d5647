"""The lab's entry point."""

import os
import signal
import sys
import tempfile
from pathlib import Path

from runner import host, image, options, qemu
from runner.errors import BootError, LabError, note
from runner.plan import Plan
from runner.run import run

# A booting kernel patches code that its other processor runs, and under emulation on a loaded host
# that has been seen to panic.
_BOOT_RETRIES = 2


def main(arguments: list[str]) -> int:
    chosen = options.parse(arguments)
    # Leaving by an exception removes the guests and the scratch folder.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda received, _: sys.exit(128 + received))
    try:
        return _run(chosen)
    except LabError as error:
        note(str(error))
        return error.status
    except BrokenPipeError:
        # Python would complain as it flushes stdout on its way out.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except OSError as error:
        note(str(error))
        return LabError.status


def _run(chosen: options.Options) -> int:
    host.check()
    boot_image = image.prepare()
    with tempfile.TemporaryDirectory(prefix="adverb-lab-") as scratch:
        plan = Plan(chosen, Path(scratch))
        plan.write()
        if chosen.kvm and qemu.kvm_looks_usable():
            try:
                return run(qemu.Machine(plan, boot_image, kvm=True))
            except BootError:
                note("no guest boots with KVM here, so emulating; --no-kvm skips the attempt")
        emulated = qemu.Machine(plan, boot_image, kvm=False)
        for _ in range(_BOOT_RETRIES):
            try:
                return run(emulated)
            except BootError as error:
                note(f"{error}\nThe command has not started, so booting again.")
        return run(emulated)
