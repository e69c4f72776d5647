"""Passes one of a guest's output streams on."""

from typing import BinaryIO


class Stream:
    """Copies bytes to `sink` until `end_mark`.

    With a `prefix`, even an empty one, it writes whole lines, so that guests can share the sink.
    """

    def __init__(self, sink: BinaryIO, end_mark: bytes, prefix: bytes | None) -> None:
        self.ended = False
        self._sink = sink
        self._end_mark = end_mark
        self._prefix = prefix
        self._held = b""

    def feed(self, data: bytes) -> None:
        self._held, mark, _ = (self._held + data).partition(self._end_mark)
        if mark:
            self.end()
        elif self._prefix is not None:
            self._release(self._held.rfind(b"\n") + 1)
        else:
            # The mark may arrive in pieces. Its first byte occurs in it only once.
            start = self._held.rfind(self._end_mark[:1])
            maybe_mark = start >= 0 and self._end_mark.startswith(self._held[start:])
            self._release(start if maybe_mark else len(self._held))

    def end(self) -> None:
        self.ended = True
        self._release(len(self._held))

    def _release(self, count: int) -> None:
        data, self._held = self._held[:count], self._held[count:]
        if data and self._prefix is not None:
            lines = data.removesuffix(b"\n").split(b"\n")
            data = b"".join(self._prefix + line + b"\n" for line in lines)
        self._sink.write(data)
        self._sink.flush()
