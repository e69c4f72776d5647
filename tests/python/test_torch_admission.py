"""Who gets into a job. Its store is a TCPStore, which anyone who reaches it may read."""

import itertools
import multiprocessing
import os
import pwd
import re
import subprocess
import tempfile
import unittest
from concurrent.futures import ProcessPoolExecutor

import torch
import torch.distributed as dist
from torch_jobs import job

import adverb.torch

ACCESS = -17


def listening_ports():
    rows = subprocess.check_output(["ss", "-Hltnp"], text=True).splitlines()
    return {int(row.split()[3].rpartition(":")[2]) for row in rows if f"pid={os.getpid()}," in row}


def admitting(addresses):
    """Those that admit another user."""
    os.setuid(pwd.getpwnam("nobody").pw_uid)
    admitted = []
    with tempfile.TemporaryDirectory() as home:
        os.environ |= {"HOME": home, "XDG_CONFIG_HOME": home}
        for secret, address in itertools.product(("auto", "none"), addresses):
            with adverb.Engine(secret=secret) as engine:
                try:
                    engine.connect(address).wait()
                    admitted.append(address)
                except adverb.Error as error:
                    assert error.status == ACCESS, error
    return admitted


class Admission(unittest.TestCase):
    @unittest.skipUnless(os.geteuid() == 0, "only root can be another user")
    @job(2)
    def test_another_user_is_refused_at_every_port(self, _):
        addresses = [f"127.0.0.1:{port}" for port in listening_ports()]
        self.assertTrue(addresses)
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as stranger:
            self.assertEqual(stranger.submit(admitting, addresses).result(), [])
        tensor = torch.ones(1)
        dist.all_reduce(tensor)
        self.assertEqual(tensor.item(), 2)

    @job(3)
    def test_the_store_keeps_no_address(self, rank):
        server = dist.TCPStore("127.0.0.1", 0, is_master=True) if rank == 0 else None
        port = [server and server.port]
        dist.broadcast_object_list(port)
        dist.destroy_process_group()
        store = dist.TCPStore("127.0.0.1", port[0])
        dist.init_process_group("adverb", store=store, rank=rank, world_size=3)
        values = [store.get(key) for key in store.list_keys()]
        self.assertGreater(len(values), 3)
        self.assertEqual([value for value in values if re.match(rb"adverb/\d", value)], [])
        dist.barrier()


if __name__ == "__main__":
    unittest.main()
