#!/usr/bin/env python3
"""Shows that c_api.py refuses each kind of break. Usage: test_c_api.py LIBRARY [TESTS]"""

import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

import c_api

LIBRARY = sys.argv.pop(1)
OPTIONS_END = "} adv_options;"

# What the header says, what it says after the break, and the name that the failure must give.
BREAKS = {
    "removed function": ("ADV_API void adv_release(void* handle);", "", "adv_release"),
    "removed constant": ("ADV_LOG_INFO = 3,", "", "ADV_LOG_INFO"),
    "removed field": ("uint32_t memory; ", "", "memory"),
    "parameter type": ("adv_counter_name(size_t", "adv_counter_name(int", "adv_counter_name"),
    "added parameter": ("adv_version(void)", "adv_version(int)", "adv_version"),
    "lost const": ("adv_engine_id(const ", "adv_engine_id(", "adv_engine_id"),
    "return type": ("uint16_t adv_listener_port", "int adv_listener_port", "adv_listener_port"),
    "callback type": ("void (*adv_callback)", "int (*adv_callback)", "adv_callback"),
    "typedef": ("typedef int32_t adv_status", "typedef uint32_t adv_status", "adv_status"),
    "constant": ("ADV_ERR_CLOSED = -8", "ADV_ERR_CLOSED = -80", "ADV_ERR_CLOSED"),
    "field type of equal size": ("uint64_t tag;", "double tag;", "adv_result.tag"),
    "field size": ("uint32_t channel;", "uint64_t channel;", "adv_options.channel"),
    "array length": ("opaque[16]", "opaque[17]", "adv_key"),
    "inserted field": ("uint64_t ignore;", "uint64_t added; uint64_t ignore;", "options.ignore"),
    "field in padding": ("const char* transport;", "int added; const char* transport;", "added"),
    "grown fixed struct": ("} adv_range;", "uint64_t added; } adv_range;", "adv_range"),
    "packing": ("} adv_segment;", "} __attribute__((packed)) adv_segment;", "adv_segment"),
}


class Baseline(unittest.TestCase):
    def setUp(self):
        self.folder = Path(tempfile.mkdtemp())
        self.addCleanup(shutil.rmtree, self.folder)
        self.baseline = Path(shutil.copy(c_api.BASELINE, self.folder))

    def tool(self, action, old="", new="", library=LIBRARY):
        text = c_api.HEADER.read_text()
        self.assertIn(old, text)
        header = self.folder / "adverb.h"
        header.write_text(text.replace(old, new, 1))
        command = [c_api.__file__, action, library, "--header", header, "--baseline", self.baseline]
        return subprocess.run(command, capture_output=True, text=True, check=False)

    def assert_passes(self, done):
        self.assertEqual(done.returncode, 0, done.stderr)

    def assert_refused(self, done, name):
        self.assertEqual(done.returncode, 1)
        self.assertIn(name, done.stderr)

    def test_each_kind_of_break_fails(self):
        for kind, (old, new, name) in BREAKS.items():
            with self.subTest(kind):
                self.assert_refused(self.tool("check", old, new), name)

    def test_function_that_the_library_lacks_fails(self):
        library = self.folder / "libadverb.so"
        c_api.cc("void adv_release(void* handle) {}", "-shared", "-o", library)
        done = self.tool("check", library=library)
        self.assert_refused(done, "adv_send")
        self.assertNotIn("adv_release", done.stderr)

    def test_renamed_parameter_passes(self):
        self.assert_passes(self.tool("check", "(void* handle)", "(void* object)"))

    def test_additions_pass_and_are_held_once_in_the_baseline(self):
        grown = f"uint64_t added; {OPTIONS_END} enum {{ ADV_ADDED = 1 }};"
        self.assert_passes(self.tool("check", OPTIONS_END, f"{grown} int adv_added(void);"))
        self.assert_passes(self.tool("extend", OPTIONS_END, grown))
        self.assert_passes(self.tool("check", OPTIONS_END, grown))
        without = self.tool("check")
        self.assert_refused(without, "ADV_ADDED")
        self.assert_refused(without, "adv_options")

    def test_extending_cannot_accept_a_break(self):
        old, new, name = BREAKS["constant"]
        self.assert_refused(self.tool("extend", old, new), name)
        self.assertEqual(self.baseline.read_text(), c_api.BASELINE.read_text())


if __name__ == "__main__":
    unittest.main(verbosity=2)
