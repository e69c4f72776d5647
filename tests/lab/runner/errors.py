"""How the lab itself fails, as opposed to the command that it runs."""

import sys


class LabError(Exception):
    """The lab could not run the command. The statuses follow timeout(1)."""

    status = 125


class BootError(LabError):
    """A guest did not come up, so the command has not started anywhere."""


class TimedOutError(LabError):
    status = 124


class UnavailableError(LabError):
    """This machine cannot host the lab. CTest reads the status as a skip."""

    status = 77


def note(text: str) -> None:
    print(f"lab: {text}", file=sys.stderr, flush=True)
