"""Runs examples/python under torchrun. Each fails unless it gets the result of one process."""

import os
import subprocess
import sys
import unittest
from pathlib import Path

EXAMPLES = Path(__file__).resolve().parents[2] / "examples/python"


class Examples(unittest.TestCase):
    def assert_agrees(self, name, size):
        command = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={size}"]
        # It picks its own port, which no other test can take meanwhile.
        command += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
        command += [EXAMPLES / name]
        variables = os.environ | {"ADVERB_INTERFACE": "lo"}
        done = subprocess.run(command, env=variables, capture_output=True, text=True, check=False)
        self.assertEqual(done.returncode, 0, done.stdout + done.stderr)
        self.assertRegex(done.stdout, rf"{size} ranks.* of one process")
        return done.stdout

    def test_data_parallel(self):
        self.assert_agrees("data_parallel.py", 2)

    def test_pipeline(self):
        self.assert_agrees("pipeline_parallel.py", 2)

    def test_halo(self):
        self.assert_agrees("spatial_parallel.py", 3)  # The middle one has two neighbours.

    def test_tensor_parallel(self):
        self.assert_agrees("tensor_parallel.py", 2)

    def test_kmeans_joins_through_the_launcher(self):
        self.assertIn("launcher: torchrun", self.assert_agrees("kmeans.py", 3))


if __name__ == "__main__":
    unittest.main()
