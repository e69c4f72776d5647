"""Folders that are made once and shared by all runs."""

import fcntl
import hashlib
import os
import shutil
from collections.abc import Callable, Iterable
from pathlib import Path


def entry(name: str, inputs: Iterable[bytes], fill: Callable[[Path, Path], None]) -> Path:
    """Returns the folder for these inputs, after `fill(folder, scratch)` if it is new.

    The folder appears whole or not at all. `fill` must not ask for another entry.
    """
    root = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "adverb" / "lab"
    key = hashlib.sha256(b"\0".join(inputs)).hexdigest()[:16]
    folder = root.resolve() / f"{name}-{key}"
    if folder.is_dir():
        return folder
    root.mkdir(parents=True, exist_ok=True)
    with (root / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.is_dir():
            _make(folder, fill)
    return folder


def _make(folder: Path, fill: Callable[[Path, Path], None]) -> None:
    # One fixed name, so that the next run clears away what a killed one left.
    work = folder.with_name("unfinished")
    shutil.rmtree(work, ignore_errors=True)
    result, scratch = work / "result", work / "scratch"
    try:
        result.mkdir(parents=True)
        scratch.mkdir()
        fill(result, scratch)
        result.rename(folder)
    finally:
        shutil.rmtree(work, ignore_errors=True)
