"""Which objects are buffers, that none is copied, and how the others are refused."""

import array
import ctypes
import mmap
import sys
import unittest

import numpy as np
from ranks import PATIENCE, Pair

import adverb


class OnlyDLPack:
    def __init__(self, inner):
        self.inner = inner

    def __dlpack_device__(self):
        return self.inner.__dlpack_device__()

    def __dlpack__(self, **options):
        return self.inner.__dlpack__(**options)


class OldDLPack(OnlyDLPack):
    def __dlpack__(self, stream=None):
        return self.inner.__dlpack__(stream=stream)


def read_only(values):
    values.flags.writeable = False
    return values


class Buffers(Pair):
    def test_anything_with_the_buffer_protocol_is_sent(self):
        for data in (
            b"",
            b"bytes",
            bytearray(b"bytearray"),
            memoryview(b"a slice of a view")[2:7],
            array.array("d", [1.5, 2.5]),
            (ctypes.c_int16 * 3)(1, 2, 3),
            np.float32(7),
            np.empty((0, 4)),
            read_only(np.arange(24).reshape(2, 3, 4)),
            np.ones(3, [("Odd>", "i2"), ("b", "f8")]),
        ):
            with self.subTest(data=data):
                out = bytearray(256)
                size = self.carry(data, out).size
                self.assertEqual(out[:size], memoryview(data).tobytes())

    def test_a_mapping_receives(self):
        with mmap.mmap(-1, 4096) as mapping:
            self.carry(b"mapped", mapping)
            self.assertEqual(mapping[:6], b"mapped")

    def test_dlpack_of_both_versions_sends_and_receives_in_place(self):
        for wrapper in (OnlyDLPack, OldDLPack):
            whole, out = np.arange(24.0).reshape(6, 1, 4), np.zeros(20)
            references = sys.getrefcount(whole), sys.getrefcount(out)
            self.assertEqual(self.carry(wrapper(whole[2:5]), wrapper(out[4:16])).size, 96)
            self.assertEqual(out.tolist(), [0] * 4 + list(range(8, 20)) + [0] * 4)
            self.assertEqual((sys.getrefcount(whole), sys.getrefcount(out)), references)

    def test_a_send_reads_the_program_s_own_memory(self):
        # It breaks the contract on purpose: a long message is read only once it is received.
        for wrap in (lambda data: data, OnlyDLPack):
            data, out = np.zeros(4 << 20, np.uint8), np.zeros(4 << 20, np.uint8)
            sent = self.near.send(1, wrap(data))
            data[-1] = 9
            self.far.recv(1, out).wait(PATIENCE)
            sent.wait(PATIENCE)
            self.assertEqual(out[-1], 9)

    def test_unfit_buffers_are_refused_and_nothing_is_posted(self):
        square, released = np.zeros((4, 4)), memoryview(bytearray(1))
        released.release()
        for out, words in (
            (b"bytes", "read-only"),
            (read_only(np.zeros(4)), "read-only"),
            (OnlyDLPack(read_only(np.zeros(4))), "read-only"),
            (square[:, 1], "not contiguous"),
            (square.T, "not contiguous"),
            (OnlyDLPack(square.T), "not contiguous"),
            (OldDLPack(square[::2]), "not contiguous"),
            (np.zeros(4, ">f4"), "byte-swapped"),
            (np.zeros(4, [("a", ">i4")]), "byte-swapped"),
            (np.array([None]), "Python objects"),
            (np.zeros(4, "datetime64[s]"), "does not export"),
            (released, "released"),
        ):
            with self.subTest(words), self.assertRaisesRegex(adverb.InvalidArgumentError, words):
                self.far.recv(1, out)
        for data in ("text", [1, 2], None, 7):
            with self.assertRaisesRegex(TypeError, f"a {type(data).__name__}.*buffer protocol"):
                self.near.send(1, data)
        self.assertEqual(self.carry(b"next", bytearray(4)).size, 4)

    def test_another_kind_of_device_is_refused(self):
        class OnOpenCL(OnlyDLPack):
            def __dlpack_device__(self):
                return 4, 0

        with self.assertRaisesRegex(adverb.InvalidArgumentError, "DLPack type 4"):
            self.near.send(1, OnOpenCL(np.zeros(1)))

    def test_a_bytearray_cannot_move_while_it_is_in_use(self):
        out = bytearray(4)
        received = self.far.recv(1, out)
        with self.assertRaises(BufferError):
            out.extend(bytes(1 << 20))
        self.near.send(1, b"done")
        received.wait(PATIENCE)
        out.extend(b"!")
        self.assertEqual(out, b"done!")


if __name__ == "__main__":
    unittest.main()
