"""Reads an object as a seekable file, by ranges."""

import io
import os
from collections import deque
from concurrent.futures import Future
from typing import TYPE_CHECKING, NamedTuple

from feedmill.core.thread_pool import ThreadPool
from feedmill.errors import InputChangedError
from feedmill.store.clouds.client import CloudClient, Fetched
from feedmill.store.clouds.errors import network_errors

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

MIN_RANGE_BYTES = 1 << 20
_MAX_RANGE_BYTES = 8 << 20
_RANGES_AHEAD = 4
#: A reader that is to stop somewhere usually reads on to the end of a line.
_BYTES_PAST_STOP = 64 << 10


class _Request(NamedTuple):
    byte_range: range
    reply: Future[Fetched]


class RangeReader(io.RawIOBase):
    """While it is read in order, it fetches as far ahead as it has come, up to 32 MiB. So a peek costs one request.

    :param size: What the object's size is thought to be. The first reply corrects it.
    :param stop: How far it will be read, if that is known. It then fetches ahead at once, but not past there.
    :param head: The object's first bytes, if they are at hand.
    """

    def __init__(self, client: CloudClient, path: str, size: int, stop: int | None = None, head: bytes = b"") -> None:
        self._client = client
        self._path = path
        self._size = size
        self._stop = None if stop is None else stop + _BYTES_PAST_STOP
        self._etag: str | None = None
        self._position = 0
        self._held = memoryview(head)
        self._held_start = 0
        #: Where the reading in order began.
        self._run_start = 0
        self._requests: deque[_Request] = deque()
        self._pool = ThreadPool(_RANGES_AHEAD, "feedmill-download")

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET, /) -> int:
        origins = {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._size}
        if origins[whence] + offset < 0:
            raise OSError(f"Cannot seek to before the start of {self._path}.")
        self._position = origins[whence] + offset
        return self._position

    def readinto(self, buffer: "WriteableBuffer", /) -> int:
        target = memoryview(buffer).cast("B")
        data = self._next_bytes(len(target))
        target[: len(data)] = data
        return len(data)

    def readall(self) -> bytes:
        pieces = []
        while data := self._next_bytes(max(self._size - self._position, 1)):
            pieces.append(data)
        return b"".join(pieces)

    def close(self) -> None:
        self._cancel_requests()
        self._held = memoryview(b"")
        self._pool.close()
        super().close()

    def _next_bytes(self, wanted: int) -> memoryview:
        """Return up to that many bytes, and move past them."""
        is_held = 0 <= self._position - self._held_start < len(self._held)
        if not is_held:
            if self._position >= self._size or wanted == 0:
                return memoryview(b"")
            self._hold_next_range(wanted)
        start = self._position - self._held_start
        data = self._held[start : start + wanted]
        self._position += len(data)
        return data

    def _hold_next_range(self, wanted: int) -> None:
        while self._requests and self._position not in self._requests[0].byte_range:
            self._requests.popleft().reply.cancel()
        if not self._requests and self._position != self._held_start + len(self._held):
            self._run_start = self._position
        if self._stop is not None and self._position >= self._stop:
            self._stop = None
            self._run_start = self._position
        self._held = memoryview(b"")
        self._request_ahead(wanted)

        request = self._requests.popleft()
        reply = request.reply.result()
        self._etag = self._etag or reply.etag
        if reply.etag not in (None, self._etag):
            raise InputChangedError(f"{self._path} was replaced while it was being read.")
        self._size = reply.size
        self._held = memoryview(reply.data)
        # A server that ignores ranges sends the whole object.
        self._held_start = 0 if len(reply.data) == reply.size else request.byte_range.start

    def _request_ahead(self, wanted: int) -> None:
        if self._stop is None:
            end = self._size
            ahead = max(wanted, self._position - self._run_start)
        else:
            end = min(self._stop, self._size)
            ahead = end - self._position
        range_bytes = min(max(ahead // _RANGES_AHEAD, MIN_RANGE_BYTES), _MAX_RANGE_BYTES)
        start = self._requests[-1].byte_range.stop if self._requests else self._position
        while len(self._requests) < _RANGES_AHEAD and start < min(self._position + ahead, end):
            byte_range = range(start, min(start + range_bytes, end))
            self._requests.append(_Request(byte_range, self._pool.submit(_get, self._client, self._path, byte_range)))
            start = byte_range.stop

    def _cancel_requests(self) -> None:
        while self._requests:
            self._requests.pop().reply.cancel()


@network_errors()
def _get(client: CloudClient, path: str, byte_range: range) -> Fetched:
    return client.get(path, byte_range)
