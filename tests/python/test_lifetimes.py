"""Dropped objects, exit, Ctrl-C and fork."""

import gc
import os
import signal
import socket
import subprocess
import sys
import threading
import unittest
import warnings
import weakref

import numpy as np
from ranks import PATIENCE, Pair

import adverb


class Dropping(Pair):
    def test_a_dropped_request_goes_on_and_keeps_its_buffer_until_it_ends(self):
        data = np.full(8 << 20, 7, np.uint8)
        alive, cycle = weakref.ref(data), [self.near.send(1, data)]
        cycle.append(cycle)
        del data, cycle
        gc.collect()
        self.assertIsNotNone(alive())
        out = np.zeros(8 << 20, np.uint8)
        self.far.recv(1, out).wait(PATIENCE)
        self.assertTrue((out == 7).all())
        for _ in range(2):
            self.near.flush().wait(PATIENCE)
        self.assertIsNone(alive())

    def test_a_dropped_request_keeps_its_endpoint(self):
        self.near.send(1, bytes(8 << 20))
        del self.near
        self.assertEqual(self.far.recv(1, bytearray(8 << 20)).wait(PATIENCE).size, 8 << 20)

    def test_a_dropped_endpoint_ends_its_connection(self):
        del self.near
        self.assertRaises(adverb.ClosedError, self.far.probe(1).wait, PATIENCE)

    def test_a_dropped_engine_closes(self):
        engine = adverb.Engine()
        near = engine.connect(self.listener.address).wait(PATIENCE)
        far, core = self.listener.accept().wait(PATIENCE), engine._core
        del engine
        near.flush().wait(PATIENCE)
        del near
        self.assertTrue(core.closed)
        self.assertRaises(adverb.ClosedError, far.probe(1).wait, PATIENCE)

    def test_closing_an_engine_ends_everything_and_frees_the_buffers(self):
        kept, dropped = bytearray(1), bytearray(1)
        requests = [self.far.recv(1, kept), self.listener.accept()]
        self.far.recv(2, dropped)
        self.far_engine.close()
        self.far_engine.close()
        kept.clear()
        dropped.clear()
        for request in (*requests, self.far.send(1, b"")):
            self.assertRaises(adverb.ClosedError, request.wait, PATIENCE)
        self.assertRaises(adverb.ClosedError, self.far_engine.listen)

    def test_closing_a_listener_ends_its_accepts(self):
        with self.listener:
            accepted = self.listener.accept()
        self.assertRaises(adverb.Error, accepted.wait, PATIENCE)
        self.assertTrue(accepted.test())
        self.assertRaises(adverb.ClosedError, self.listener.accept)


class Processes(Pair):
    def start(self, code, **variables):
        child = subprocess.Popen(
            [sys.executable, "-c", f"import adverb, sys\n{code}", self.listener.address],
            env=os.environ | variables,
            stderr=subprocess.PIPE,
            text=True,
        )
        self.addCleanup(child.communicate)
        self.addCleanup(child.kill)
        return child

    def test_exit_is_quiet_and_lets_the_last_messages_leave(self):
        child = self.start(
            "peer = adverb.Engine().connect(sys.argv[1]).wait()\n"
            "never = peer.recv(9, bytearray(1))\n"
            "for _ in range(100): peer.send(1, b'last').wait()\n",
            ADVERB_TRANSPORT="tcp",
        )
        peer = self.listener.accept().wait(PATIENCE)
        self.assertEqual((child.communicate(timeout=PATIENCE)[1], child.returncode), ("", 0))
        for _ in range(100):
            peer.recv(1, bytearray(4)).wait(PATIENCE)
        # And not PeerLostError.
        self.assertRaises(adverb.ClosedError, peer.probe(1).wait, PATIENCE)

    def test_a_killed_peer_is_lost(self):
        child = self.start("adverb.Engine().connect(sys.argv[1]).wait().probe(1).wait()")
        peer = self.listener.accept().wait(PATIENCE)
        child.kill()
        self.assertRaises(adverb.PeerLostError, peer.probe(1).wait, PATIENCE)

    def test_ctrl_c_ends_a_wait_and_leaves_the_request_pending(self):
        signal.signal(signal.SIGINT, signal.default_int_handler)
        received = self.far.recv(1, bytearray(1))
        for timeout in (None, 10 * PATIENCE):
            timer = threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT))
            with self.assertRaises(KeyboardInterrupt):
                timer.start()
                received.wait(timeout)
            timer.join()
        self.near.send(1, b"x")
        self.assertEqual(received.wait(PATIENCE).size, 1)

    def test_ctrl_c_ends_joining(self):
        with socket.create_server(("127.0.0.1", 0)) as mute_store:
            mute_store.settimeout(PATIENCE)
            child = self.start(
                "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
                "adverb.Group.join(timeout=1000)",
                RANK="1",
                WORLD_SIZE="2",
                MASTER_ADDR="127.0.0.1",
                MASTER_PORT=str(mute_store.getsockname()[1]),
                TORCHELASTIC_RUN_ID="test",
                TORCHELASTIC_USE_AGENT_STORE="True",
                ADVERB_INTERFACE="lo",
            )
            with mute_store.accept()[0]:
                child.send_signal(signal.SIGINT)
                said = child.communicate(timeout=PATIENCE)[1]
        self.assertEqual((said.split()[-1], child.returncode), ("KeyboardInterrupt", -2))

    def test_a_forked_child_cannot_use_or_harm_the_parent_s_objects(self):
        out = bytearray(6)
        received = self.far.recv(1, out)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)
            child = os.fork()
        if child == 0:
            status = 1
            try:
                self.assertRaises(adverb.ForkedError, received.wait)
                self.assertRaises(adverb.ForkedError, self.near.send(1, b"child").wait)
                self.assertRaises(adverb.ForkedError, self.near_engine.listen)
                del received, self.near
                self.far_engine.close()
                with adverb.Engine() as own:
                    own.connect(self.listener.address).wait(PATIENCE).send(2, b"new").wait()
                status = 0
            finally:
                os._exit(status)
        self.assertEqual(os.waitpid(child, 0)[1], 0)
        self.listener.accept().wait(PATIENCE).recv(2, bytearray(3)).wait(PATIENCE)
        self.near.send(1, b"parent")
        received.wait(PATIENCE)
        self.assertEqual(out, b"parent")


if __name__ == "__main__":
    unittest.main()
