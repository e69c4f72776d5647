"""Becomes the wheel's `adverb` program."""

import os
import signal
import sys

from adverb._library import packaged


def main() -> None:
    program = packaged("bin/adverb")
    if program is None:
        sys.exit("adverb: this copy of the package has no program. Install it with pip.")
    # Python ignores these, and the program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(program, [program, *sys.argv[1:]])


if __name__ == "__main__":
    main()
