#!/usr/bin/env python3
"""The lab runner, used as its callers use it. Each boot takes seconds, so tests share them."""

import io
import os
import select
import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

from runner import host
from runner.errors import UnavailableError
from runner.stream import Stream

HERE = Path(__file__).resolve().parent
RUN = [sys.executable, str(HERE / "run")]


def lab(*arguments, **settings):
    return subprocess.run([*RUN, *arguments], capture_output=True, check=False, **settings)


class OneGuest(unittest.TestCase):
    SCRIPT = """
        seq 100000; printf '\\377\\0no newline'
        echo complaint >/dev/stderr
        printf %s "$1" >argument
        env >environment
        ulimit -l >memlock
        cp "$2/pingpong.sh" /run/tmp
        nobody='setpriv --reuid 65534 --regid 65534 --clear-groups'
        $nobody /run/tmp/pingpong.sh rxe0 18515 >server &
        $nobody /run/tmp/pingpong.sh rxe0 18515 127.0.0.1 >client
        wait
        touch ../sibling 2>outside
        sleep 10000 &
        exit 42
    """
    ARGUMENT = 'it\'s $HOME, "quoted"\n\\ é'

    @classmethod
    def setUpClass(cls):
        cls.folder = Path(tempfile.mkdtemp(dir="/var/tmp")) / "a b,c"
        cls.addClassCleanup(shutil.rmtree, cls.folder.parent)
        cls.folder.mkdir()
        variables = {"ADVERB_TRANSPORT": "a b", "ASAN_OPTIONS": "x=1", "UNRELATED": "1"}
        command = ["sh", "-c", cls.SCRIPT, "sh", cls.ARGUMENT, HERE]
        cls.done = lab("--", *command, cwd=cls.folder, env=os.environ | variables)

    def written(self, name):
        return (self.folder / name).read_text()

    def test_status_returns_although_a_process_lingers(self):
        self.assertEqual(self.done.returncode, 42, self.done.stderr)

    def test_streams_arrive_whole_and_apart(self):
        numbers = "".join(f"{number}\n" for number in range(1, 100001)).encode()
        self.assertTrue(self.done.stdout == numbers + b"\xff\0no newline", self.done.stdout[-99:])
        lines = [line for line in self.done.stderr.splitlines() if not line.startswith(b"lab: ")]
        self.assertEqual(lines, [b"complaint"])

    def test_arguments_arrive_unchanged(self):
        self.assertEqual(self.written("argument"), self.ARGUMENT)

    def test_only_chosen_variables_pass(self):
        variables = set(self.written("environment").splitlines())
        expected = {"ADVERB_TRANSPORT=a b", "ASAN_OPTIONS=x=1", "LAB_ADDRESS=10.77.0.1"}
        self.assertLessEqual(expected, variables)
        self.assertNotIn("UNRELATED=1", variables)

    def test_locked_memory_is_unlimited(self):
        self.assertEqual(self.written("memlock"), "unlimited\n")

    def test_unprivileged_user_sends_over_verbs(self):
        self.assertIn("20 iters", self.written("server"))
        self.assertIn("20 iters", self.written("client"))

    def test_other_folders_are_read_only(self):
        self.assertIn("Read-only file system", self.written("outside"))


class Emulated(unittest.TestCase):
    def test_kernel_keeps_off_cmpxchg16b(self):
        done = lab("--no-kvm", "--", "grep", "^flags", "/proc/cpuinfo")
        self.assertIn(b"cx8", done.stdout.split(), done.stderr)
        self.assertNotIn(b"cx16", done.stdout.split())


class Endings(unittest.TestCase):
    def test_time_out_ends_the_command(self):
        done = lab("--timeout", "1", "--", "sleep", "10000")
        self.assertEqual(done.returncode, 124)
        self.assertIn(b"--timeout", done.stderr)

    def test_failure_of_the_second_guest_fails_the_run(self):
        script = 'printf "I am $LAB_GUEST"; exit $((LAB_GUEST * 5))'
        done = lab("--guests", "2", "--prefix", "--", "sh", "-c", script)
        self.assertEqual(done.returncode, 5)
        self.assertCountEqual(done.stdout.splitlines(), [b"[0] I am 0", b"[1] I am 1"])

    def test_guest_dies_with_a_killed_runner(self):
        command = [*RUN, "--", "sh", "-c", "echo up; sleep 10000"]
        with tempfile.TemporaryDirectory() as scratch:
            variables = os.environ | {"TMPDIR": scratch}
            with subprocess.Popen(command, stdout=subprocess.PIPE, env=variables) as runner:
                self.assertEqual(runner.stdout.readline(), b"up\n")
                parent = ["ps", "-o", "pid=", "--ppid", str(runner.pid)]
                qemu = os.pidfd_open(int(subprocess.check_output(parent)))
                self.addCleanup(os.close, qemu)
                runner.kill()
            self.assertEqual(select.select([qemu], [], [], 120)[0], [qemu])


class WithoutBooting(unittest.TestCase):
    def test_wrong_usage_gives_status_2(self):
        for arguments in ([], ["--"], ["--guests", "3", "true"], ["--timeout", "x", "true"]):
            with self.subTest(arguments):
                self.assertEqual(lab(*arguments).returncode, 2)

    def test_missing_qemu_is_a_skip_that_names_the_package(self):
        done = lab("--", "true", env={"PATH": "/nonexistent"})
        self.assertEqual(done.returncode, 77)
        self.assertIn(b"qemu-system-x86", done.stderr)

    def test_end_mark_is_found_wherever_reads_split_it(self):
        data = b"a\xffEb\xff" + b"\xffEND"
        for cut in range(len(data)):
            sink = io.BytesIO()
            stream = Stream(sink, b"\xffEND", None)
            stream.feed(data[:cut])
            self.assertFalse(stream.ended)
            stream.feed(data[cut:])
            self.assertTrue(stream.ended)
            self.assertEqual(sink.getvalue(), b"a\xffEb\xff")


if __name__ == "__main__":
    try:
        host.check()
    except UnavailableError as error:
        print(error)
        sys.exit(error.status)
    unittest.main()
