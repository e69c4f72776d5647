"""Runs clang-tidy on the files whose inputs it has not yet passed."""

import hashlib
import json
import os
import re
import shlex
import subprocess
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

SOURCES = {".c", ".cpp"}
HEADERS = {".h", ".hpp"}

INCLUDE = re.compile(rb'^\s*#\s*include\s*["<]([^">]+)[">]', re.MULTILINE)
# Code generation and gcc's warnings mean nothing to clang-tidy.
IGNORED_FLAG = re.compile(r"-c|-W.*|-g.*|-O.*|-flto.*|-fno-fat-lto-objects")


@cache
def named_includes(file: Path) -> list[str]:
    return [os.fsdecode(name) for name in INCLUDE.findall(file.read_bytes())]


@dataclass(frozen=True)
class Unit:
    root: Path
    file: Path
    flags: list[str]

    @cached_property
    def inputs(self) -> set[Path]:
        """The file and the project's headers that it includes, under any condition."""
        search = [Path(flag[2:]) for flag in self.flags if flag.startswith("-I")]
        found, queue = {self.file}, [self.file]
        for file in queue:
            for name in named_includes(file):
                candidates = (folder / name for folder in (file.parent, *search))
                for header in {path.resolve() for path in candidates if path.is_file()} - found:
                    if header.is_relative_to(self.root):
                        found.add(header)
                        queue.append(header)
        return found

    def fingerprint(self, version: str) -> str:
        """Changes with all that the verdict depends on, but not with the checkout's place."""
        configs = {folder / ".clang-tidy" for file in self.inputs for folder in file.parents}
        files = sorted(self.inputs | {config for config in configs if config.is_file()})
        contents = [f"{file} {hashlib.sha256(file.read_bytes()).hexdigest()}" for file in files]
        text = "\0".join([version, str(self.file), *self.flags, *contents])
        return hashlib.sha256(os.fsencode(text.replace(str(self.root), ""))).hexdigest()


def compiled_flags(build: Path) -> dict[Path, list[str]]:
    flags: dict[Path, list[str]] = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        words = shlex.split(entry["command"])[1:]
        output = words.index("-o")
        del words[output : output + 2]
        kept = [
            word for word in words if word != entry["file"] and not IGNORED_FLAG.fullmatch(word)
        ]
        flags.setdefault(Path(entry["file"]).resolve(), kept)
    return flags


def units_for(files: list[Path], root: Path, build: Path) -> list[Unit]:
    """Returns the sources, and each header that none of them includes."""
    compiled = compiled_flags(build)

    def unit(file: Path) -> Unit:
        language = ["-xc", "-std=c99"] if file.suffix == ".c" else ["-xc++", "-std=c++20"]
        search = [f"-I{root / folder}" for folder in ("include", "src", "")]
        return Unit(root, file, compiled.get(file, [*language, *search]))

    units = [unit(file) for file in files if file.suffix in SOURCES]
    covered = {header for source in units for header in source.inputs}
    return units + [unit(file) for file in files if file.suffix in HEADERS and file not in covered]


def check(files: list[Path], root: Path, build: Path, stamps: Path) -> bool:
    """Prints the findings, and returns whether there are none."""
    version = subprocess.check_output(["clang-tidy", "--version"], text=True)
    stamps.mkdir(parents=True, exist_ok=True)
    units = units_for(files, root, build)
    stamped = [(unit, stamps / unit.fingerprint(version)) for unit in units]
    due = [(unit, stamp) for unit, stamp in stamped if not stamp.exists()]
    print(f"clang-tidy: {len(due)} to check, {len(units) - len(due)} passed before", flush=True)

    def run(unit: Unit, stamp: Path) -> subprocess.CompletedProcess[str]:
        command = ["clang-tidy", "--quiet", str(unit.file), "--", *unit.flags]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        # A file that was edited meanwhile has not passed as it was fingerprinted.
        if done.returncode == 0 and unit.fingerprint(version) == stamp.name:
            stamp.touch()
        return done

    passed = True
    seen: set[str] = set()
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        for done in pool.map(lambda job: run(*job), due):
            if done.returncode != 0:
                passed = False
                # A header's findings come from every file that includes it.
                for finding in re.split(r"(?m)^(?=\S+ error: )", done.stdout or done.stderr):
                    if finding not in seen:
                        seen.add(finding)
                        print(finding, end="", flush=True)
    return passed
