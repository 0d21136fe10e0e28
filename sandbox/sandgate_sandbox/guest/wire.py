"""Frames: a one-byte tag, a length, and that many bytes."""

import struct
from collections.abc import Callable

HEAD = struct.Struct("!cI")


class FrameTooLarge(Exception):
    """A frame announced more bytes than its reader allows."""


def frame(tag: bytes, payload: bytes = b"") -> bytes:
    return HEAD.pack(tag, len(payload)) + payload


class Reader:
    """Cuts a stream into frames. Raises EOFError when the stream ends."""

    def __init__(self, read: Callable[[int], bytes], limit: int = 1 << 31) -> None:
        self._read = read
        self._limit = limit
        self._rest = b""

    def next(self) -> tuple[bytes, bytes]:
        data = self._fill(self._rest, HEAD.size)
        tag, size = HEAD.unpack_from(data)
        if size > self._limit:
            raise FrameTooLarge(f"a message of {size:,} bytes is over the limit of {self._limit:,}")
        end = HEAD.size + size
        data = self._fill(data, end)
        self._rest = data[end:]
        return tag, data[HEAD.size : end]

    def _fill(self, data: bytes, size: int) -> bytes:
        chunks, have = [data] if data else [], len(data)
        while have < size:
            chunk = self._read(65536)
            if not chunk:
                raise EOFError
            chunks.append(chunk)
            have += len(chunk)
        return b"".join(chunks)
