"""What the tests of the diagnosing commands share. Each test file is given the program first."""

import contextlib
import fcntl
import json
import os
import pty
import signal
import struct
import subprocess
import sys
import tempfile
import termios
import time
import unittest
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from hosts import Host

PROGRAM = sys.argv[1]
PATIENCE = 240  # Only a hang reaches it.
ENVIRONMENT = {name: os.environ[name] for name in os.environ if name == "PATH" or "SAN_" in name}
# It would clear a terminal, end a string or a label, run in a shell, and is not UTF-8.
HOSTILE = os.fsdecode(b"a\x1b[2J\"\\'$(id)<&\xff")

Document = dict[str, Any]
Done = subprocess.CompletedProcess[str]


def run(*words: object, cwd: Path | None = None, **variables: str) -> Done:
    return subprocess.run(
        [PROGRAM, *map(str, words)],
        capture_output=True,
        text=True,
        timeout=PATIENCE,
        check=False,
        cwd=cwd,
        env=ENVIRONMENT | variables,
    )


@contextlib.contextmanager
def started(*words: object, **variables: str) -> Iterator[subprocess.Popen[str]]:
    command = [PROGRAM, *map(str, words)]
    pipe = subprocess.PIPE
    with subprocess.Popen(
        command, stdout=pipe, stderr=pipe, text=True, env=ENVIRONMENT | variables
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def await_handler(process: subprocess.Popen[str]) -> None:
    """A command that looks twice catches Ctrl-C once it has taken its first look."""
    while process.poll() is None:
        status = Path(f"/proc/{process.pid}/status").read_text()
        if int(status.partition("SigCgt:")[2].split()[0], 16) >> (signal.SIGINT - 1) & 1:
            return
        time.sleep(0.005)


def across(change: Callable[[], object], *words: object) -> Document:
    """Makes `change` between a command's two looks. Ctrl-C brings the second on."""
    with started(*words, "--json") as process:
        await_handler(process)
        change()
        process.send_signal(signal.SIGINT)
        out, err = process.communicate(timeout=PATIENCE)
    assert (process.returncode, err) == (-signal.SIGINT, ""), err
    document: Document = json.loads(out)
    return document


def on_terminal(*words: object, **variables: str) -> str:
    """What the program shows on a terminal of 80 columns."""
    screen, terminal = pty.openpty()
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
    shown = b""
    with subprocess.Popen(
        [PROGRAM, *map(str, words)],
        stdout=terminal,
        env=ENVIRONMENT | {"TERM": "xterm"} | variables,
    ):
        os.close(terminal)
        with contextlib.suppress(OSError):
            while more := os.read(screen, 4096):
                shown += more
    os.close(screen)
    return shown.decode().replace("\r\n", "\n")


def findings(document: Document, *severities: str) -> set[tuple[str, str]]:
    """The id and severity of each finding, or of those that have one of `severities`."""
    found = {(finding["id"], finding["severity"]) for finding in document["findings"]}
    return {each for each in found if not severities or each[1] in severities}


def faults(document: Document) -> set[tuple[str, str]]:
    return findings(document, "error", "warning")


def selected(document: Document) -> tuple[object, ...] | None:
    return tuple(document["selected"].values()) if document["selected"] else None


def text_of(document: Document, name: str) -> str:
    """All that the findings with this id say."""
    return " ".join(
        finding[key]
        for finding in document["findings"]
        for key in ("subject", "evidence", "fix")
        if finding["id"] == name
    )


class Case(unittest.TestCase):
    maxDiff = None

    def folder(self) -> Path:
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        return Path(folder.name)

    def host(self, name: str = "node1") -> Host:
        return Host(self.folder(), name)

    def document(self, done: Done) -> Document:
        self.assertEqual(done.stderr, "", done.args)
        document: Document = json.loads(done.stdout)
        error = "findings" in document and findings(document, "error")
        self.assertEqual(done.returncode, 1 if error else 0, done.stdout)
        return document

    def ask(self, command: str, root: Path, *words: object, **variables: str) -> Document:
        return self.document(run(command, "--json", "--root", root, *words, cwd=None, **variables))

    def fails(self, done: Done, status: int, pattern: str) -> None:
        self.assertEqual((done.returncode, done.stdout), (status, ""), done.stderr)
        self.assertRegex(done.stderr, pattern)


def main() -> None:
    unittest.main(argv=[sys.argv[0], *sys.argv[2:]])
