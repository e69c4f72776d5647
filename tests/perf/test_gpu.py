#!/usr/bin/env python3
"""Runs the measuring programs on the model of the CUDA driver.

test_gpu.py PROGRAM FAULTY_PROGRAM PROGRAM_WITHOUT_TOOLKIT COMPARISON MODEL_FOLDER FAULTY_DRIVER
"""

import ctypes
import json
import subprocess
import sys
import unittest

import test_commands
from test_commands import ENVIRONMENT, PATIENCE, PROGRAM, TESTS, Done, finish, run, serving

WITHOUT_TOOLKIT, COMPARISON, MODEL_FOLDER, FAULTY_DRIVER = sys.argv[3:7]
WAYS = {"device": "ipc", "pool": "ipc-relay", "vmm": "ipc", "managed": "ipc-relay"}
# Odd, and long enough to go by IPC.
LONG = 300_001

PLAIN_PATH = ENVIRONMENT.get("LD_LIBRARY_PATH", "")
ENVIRONMENT["LD_LIBRARY_PATH"] = ":".join(filter(None, (MODEL_FOLDER, PLAIN_PATH)))


def machine(name: str) -> dict[str, str]:
    # AddressSanitizer otherwise insists on being the first library.
    asan = ENVIRONMENT.get("ASAN_OPTIONS", "") + ":verify_asan_link_order=0"
    return {"LD_PRELOAD": FAULTY_DRIVER, "MACHINE": name, "ASAN_OPTIONS": asan}


def run_other(*command: str, **variables: str) -> Done:
    environment = ENVIRONMENT | variables
    return subprocess.run(
        command, env=environment, capture_output=True, text=True, timeout=PATIENCE, check=False
    )


class Commands(test_commands.Case):
    def test_every_command_is_checked_on_each_kind_of_memory(self) -> None:
        for kind, way in WAYS.items():
            for test in TESTS:
                size = 8 if "atomic" in test else LONG
                with self.subTest(kind=kind, test=test):
                    line = f"{test} --check -s {size} -n 3 -t 2 --use_cuda=1 --cuda-memory {kind}"
                    gpu = self.local(line, **machine("audited"))["gpu"]
                    self.assertEqual((gpu["number"], gpu["memory"], gpu["way"]), (1, kind, way))
                    self.assertEqual(gpu["name"], "Model A100 at 0000:27:00.0")
                    self.assertEqual(gpu["why"] == "", way == "ipc", gpu)

    def test_short_and_empty_messages_are_checked(self) -> None:
        for test in ("send_lat", "send_bw", "write_lat", "read_bw"):
            for size in (0, 1):
                with self.subTest(test=test, size=size):
                    gpu = self.checked(test, size, 3, "--use_cuda 0")["gpu"]
                    self.assertEqual((gpu["number"], gpu["memory"]), (0, "device"))

    def test_counters_agree_with_the_way(self) -> None:
        for options, variables, way, why in (
            ("", {}, "ipc", "^$"),
            ("--transport tcp", {}, "staged", "neither verbs nor shared memory"),
            ("", {"ADVERB_GPU_IPC": "off"}, "staged", "IPC is turned off"),
            ("", machine("no_ipc"), "staged", "the peer did not take"),
        ):
            with self.subTest(why):
                gpu = self.local(f"send_lat --use_cuda=0 -s 1M -n 2 {options}", **variables)["gpu"]
                self.assertEqual(gpu["way"], way)
                self.assertRegex(gpu["why"], why)
                self.assertGreaterEqual(gpu[f"{way}_bytes"], 2 * 2**20)

    def test_each_side_chooses_for_itself(self) -> None:
        line = f"send_lat --json --check -n 3 -s {LONG}"
        pool = "--use_cuda=1 --cuda-memory=pool"
        for theirs, ours in ((pool, ""), ("", pool)):
            with serving(f"{line} {theirs}") as (server, where):
                client = self.document(run(f"{line} {ours} {where}"))
                sides = (client, self.document(finish(server)))
            with_gpu, without = sides if ours else reversed(sides)
            self.assertEqual(with_gpu["gpu"]["memory"], "pool")
            self.assertIn("uses host memory", str(with_gpu["notes"]))
            self.assertNotIn("gpu", without)
            self.assertIn("uses pool memory on GPU 1", str(without["notes"]))

    def test_banner_says_which_way_and_why(self) -> None:
        done = run("send_bw --local -n 2 --use_cuda=0 --cuda-memory POOL --use_cuda_dmabuf")
        self.assertEqual((done.returncode, done.stderr), (0, ""))
        self.assertRegex(done.stdout, r"GPU +: 0 \(Model A100 at .*\)\n Memory +: pool\n")
        self.assertRegex(done.stdout, r"Way +: ipc-relay.*\n Refused +: ipc: ")
        self.assertIn("--use_cuda_dmabuf has no effect on shm", done.stdout)

    def test_banner_says_when_the_way_was_not_taken(self) -> None:
        for size, rest in ((8, ", but the first row was staged"), (LONG, "")):
            done = run(f"send_lat --local -n 2 -s {size} --use_cuda=0")
            self.assertIn(f": ipc for long messages{rest}\n", done.stdout)

    def test_check_sees_what_did_not_reach_the_gpu(self) -> None:
        done = run("read_bw --local --check -t 4 -n 50 -s 1000 --use_cuda=0", FAULT="read")
        self.fails(done, 1, "check failed: message 24 .* offset 777")

    def test_size_beyond_the_gpu_is_refused(self) -> None:
        done = run("send_bw --local -s 1000T --use_cuda=0")
        self.fails(done, 1, "cannot allocate .* of device memory on GPU 0")


class Missing(test_commands.Case):
    def test_each_side_names_what_is_missing_before_it_meets_a_peer(self) -> None:
        for side in ("--local", "-p 0", "127.0.0.1"):
            for program, number, variables, words in (
                (PROGRAM, 2, {}, "there is no GPU 2: the CUDA driver finds 2"),
                (PROGRAM, 0, machine("no_gpu"), "the CUDA driver finds no GPU"),
                (PROGRAM, 0, machine("stub"), "the toolkit's stub"),
                (PROGRAM, 0, machine("broken"), "cannot start the driver: .* 803"),
                (WITHOUT_TOOLKIT, 0, {}, "built without the CUDA toolkit"),
            ):
                line = f"send_lat --json --use_cuda={number} {side}"
                done = run_other(program, *line.split(), ADVERB_INTERFACE="lo", **variables)
                self.fails(done, 1, f"--use_cuda={number}: .*{words}")
                self.assertIn(json.loads(done.stdout)["error"], done.stderr)

    def test_machine_without_the_model_has_no_driver_or_shows_no_gpu(self) -> None:
        try:
            ctypes.CDLL("libcuda.so.1")
            words = "finds no GPU|stub|cannot start the driver"
        except OSError:
            words = "there is no CUDA driver: libcuda.so.1"
        hidden = {"LD_LIBRARY_PATH": PLAIN_PATH, "CUDA_VISIBLE_DEVICES": ""}
        self.fails(run("send_lat --local --use_cuda=0", **hidden), 1, words)


class Comparison(test_commands.Case):
    def test_both_ways_run_and_the_model_is_not_judged(self) -> None:
        done = run_other(COMPARISON, "1")
        self.assertEqual((done.returncode, done.stderr), (0, ""))
        self.assertIn("the times mean nothing", done.stdout)
        self.assertRegex(done.stdout, r"IPC: .*device-to-device.*\n  ratio .* 0.9: not judged")
        self.assertRegex(done.stdout, r"Staging: .*pinned.*\n  ratio .* 0.8: not judged")

    def test_fallback_is_not_passed_off_as_ipc(self) -> None:
        done = run_other(COMPARISON, "1", **machine("no_ipc"))
        self.fails(done, 1, "IPC carried only 0 of")
        self.assertNotIn("IPC", done.stdout)
        self.assertIn("Staging: ", done.stdout)

    def test_list_tells_an_absent_gpu_from_a_broken_one(self) -> None:
        self.assertRegex(run_other(COMPARISON, "--list").stdout, "Driver: a model.*\nGPU 0: ")
        self.fails(run_other(COMPARISON, "--list", **machine("no_gpu")), 77, "finds no GPU")
        self.fails(run_other(COMPARISON, "--list", **machine("broken")), 1, "cannot start")
        self.fails(run_other(COMPARISON, "0"), 2, "usage")


if __name__ == "__main__":
    unittest.main(argv=[sys.argv[0], *sys.argv[7:]])
