"""One run: boot the guests, start the command in all at once, and wait for it."""

import selectors
import socket
import time
from collections.abc import Callable
from contextlib import ExitStack, closing

from runner.errors import BootError, LabError, TimedOutError, UnavailableError, note
from runner.guest import Guest
from runner.qemu import Machine

# Emulation boots in about 6 s on an idle host; KVM in about 1 s, or never.
_EMULATED_BOOT_S = 240
_KVM_BOOT_S = 20

# After one guest fails, the other has this long to tell its side before it is stopped.
_GRACE_S = 15


def run(machine: Machine) -> int:
    """Returns the command's status. No guest outlives the call."""
    plan = machine.plan
    with ExitStack() as stack:
        wires = [socket.socketpair() for _ in plan.networks if plan.options.guests == 2]
        guests = []
        for index in range(plan.options.guests):
            ends = [stack.enter_context(wire[index]) for wire in wires]
            guests.append(stack.enter_context(closing(Guest(machine, index, ends))))
        _boot(guests, _KVM_BOOT_S if machine.kvm else _EMULATED_BOOT_S)
        for guest in guests:
            guest.start_command()
        return _finish(guests, plan.options.timeout)


def _boot(guests: list[Guest], seconds: int) -> None:
    _serve(guests, seconds, lambda: all(guest.ready for guest in guests))
    for guest in sorted(guests, key=lambda guest: not guest.died):
        if guest.died or not guest.ready:
            cause = "ended while booting" if guest.died else f"did not boot in {seconds} s"
            raise BootError(f"guest {guest.index} {cause}.{guest.console()}")


def _finish(guests: list[Guest], seconds: int) -> int:
    def running() -> list[Guest]:
        return [guest for guest in guests if guest.status is None]

    def failure() -> int:
        statuses = (guest.status or 0 for guest in guests)
        return next(
            (status for status in statuses if status not in {0, UnavailableError.status}), 0
        )

    deadline = time.monotonic() + seconds
    _serve(guests, seconds, lambda: not running() or failure() != 0)
    if status := failure():
        _serve(guests, min(_GRACE_S, deadline - time.monotonic()), lambda: not running())
        for guest in running():
            note(f"stopping guest {guest.index}, as the other failed with status {status}")
        return status
    for guest in guests:
        if guest.died:
            raise LabError(f"guest {guest.index} ended before the run did.{guest.console()}")
    if late := running():
        raise TimedOutError(
            f"the command still ran in guest {late[0].index} after {seconds} s. "
            f"If it needs longer, raise --timeout.{late[0].console()}"
        )
    return max(guest.status or 0 for guest in guests)


def _serve(guests: list[Guest], seconds: float, done: Callable[[], bool]) -> None:
    """Passes output on until `done`, a guest's death or the end of `seconds`."""
    deadline = time.monotonic() + seconds
    with selectors.DefaultSelector() as selector:
        for guest in guests:
            for name, port in guest.ports.items():
                selector.register(port, selectors.EVENT_READ, (guest, name))
        while not done() and not any(guest.died for guest in guests):
            left = deadline - time.monotonic()
            if left <= 0:
                return
            for key, _ in selector.select(left):
                guest, name = key.data
                guest.read(name)
