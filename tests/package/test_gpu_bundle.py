#!/usr/bin/env python3
"""Packs the GPU bundle, and runs it elsewhere: test_gpu_bundle.py MODEL_FOLDER PACK_COMMAND..."""

import os
import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

MODEL_FOLDER, CMAKE, *PACK = sys.argv[1:]
# Only a hang reaches it.
PATIENCE = 600
# Hides the GPUs of a machine that has some.
BARE = {"PATH": os.defpath, "CUDA_VISIBLE_DEVICES": ""}
ON_MODEL = {"PATH": os.defpath, "LD_LIBRARY_PATH": MODEL_FOLDER}


class Bundle(unittest.TestCase):
    @classmethod
    def setUpClass(cls) -> None:
        folder = Path(tempfile.mkdtemp())
        cls.addClassCleanup(shutil.rmtree, folder)
        cls.archive = folder / "bundle.tar.gz"
        subprocess.run([CMAKE, f"-DARCHIVE={cls.archive}", *PACK], check=True)

    def setUp(self) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="another machine "))
        self.addCleanup(shutil.rmtree, self.folder)
        subprocess.run(["tar", "xf", self.archive, "-C", self.folder], check=True)
        self.root = self.folder / "adverb-gpu"

    def output(self, status: int, environment: dict[str, str], *words: str) -> str:
        done = subprocess.run(
            [self.root / "run", *words],
            cwd=self.folder,
            env=environment,
            capture_output=True,
            text=True,
            timeout=PATIENCE,
            check=False,
        )
        self.assertEqual(done.returncode, status, done.stdout + done.stderr)
        return done.stdout

    def test_it_is_small_stripped_and_leaves_out_the_driver(self) -> None:
        self.assertLess(self.archive.stat().st_size, 40 * 2**20)
        self.assertEqual(list(self.root.rglob("libcuda.so*")), [])
        for file in (*self.root.glob("bin/*"), self.root / "lib/libadverb.so.0"):
            headers = subprocess.check_output(["readelf", "-dSW", file], text=True)
            self.assertNotRegex(headers, r"\.symtab|\.debug_|RUNPATH|RPATH")

    def test_without_a_gpu_it_names_what_it_skipped_and_keeps_a_log(self) -> None:
        output = self.output(0, BARE)
        self.assertIn("This machine has no GPU", output)
        for name in ("gpu_test", "adverb send_lat .* vmm", "adverb send_bw .* pool", "bench_gpu"):
            self.assertRegex(output, f"\nskipped: {name}")
        self.assertTrue(output.endswith("\n0 passed, 0 failed, 10 skipped\n"), output)
        self.assertEqual((self.folder / "adverb-gpu.log").read_text(), output)

    def test_it_measures_on_the_model(self) -> None:
        output = self.output(0, ON_MODEL, "measure", "compare")
        self.assertRegex(output, r"Driver: a model.*\nGPU 0: .*\nGPU 1: ")
        for kind in ("device", "pool", "vmm", "managed"):
            self.assertEqual(output.count(f" Memory    : {kind}\n"), 2)
        self.assertIn("the times mean nothing", output)
        self.assertTrue(output.endswith("\n9 passed, 0 failed, 0 skipped\n"), output)

    def test_its_own_libraries_replace_those_that_do_not_load(self) -> None:
        (self.root / "bin/gpu_test").unlink(missing_ok=True)
        old = self.folder / "old"
        old.mkdir()
        # It lacks the versions that are wanted, as an older library does.
        outdated = (self.root / "lib/libc/libdl.so.2").read_bytes()
        for name, content, last in (
            ("libstdc++.so.6", outdated, "c++"),
            ("libm.so.6", b"", "libc"),
        ):
            (old / name).write_bytes(content)
            output = self.output(
                0, {**ON_MODEL, "LD_LIBRARY_PATH": f"{old}:{MODEL_FOLDER}"}, "tests"
            )
            self.assertIn(f"{last}\nadverb ", output)
            self.assertIn("GPU 0: ", output)

    def test_failure_and_hang_are_reported(self) -> None:
        program = self.root / "bin/gpu_test"
        for body, limit, words in (
            ("exit 3", PATIENCE, "status 3"),
            (f"exec sleep {2 * PATIENCE}", 1, "timed out"),
        ):
            program.write_text(f"#!/bin/sh\n{body}\n")
            program.chmod(0o755)
            output = self.output(1, ON_MODEL, "--timeout", str(limit), "tests")
            self.assertIn(f"failed: gpu_test ({words}", output)

    def test_wrong_usage_and_unwritable_log_run_nothing(self) -> None:
        self.assertEqual(self.output(2, BARE, "--timeout", "soon"), "")
        self.assertEqual(self.output(1, BARE, "--log", "absent/log"), "")


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1])
