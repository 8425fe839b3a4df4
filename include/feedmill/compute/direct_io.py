"""Direct I/O (O_DIRECT): large files that go to the disk, and come back, without passing through the page cache.

Through the page cache, every byte costs fresh memory and a wait at the final flush, and pushes the input out.
In return, a direct transfer's buffer, position and size must all be multiples of a page.
"""

import fcntl
import io
import os
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from itertools import cycle
from typing import TYPE_CHECKING

import numpy as np
import xxhash

from feedmill.compute.arrays import PAGE, Borrowed, ByteArray, Scratch, on_huge_pages, page_aligned, round_up

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

_O_DIRECT = getattr(os, "O_DIRECT", 0)

# A buffer made of whole huge pages reaches the disk in a few large requests.
_BUFFER_BYTES = 4 << 20
_BUFFERS_PER_WRITER = 4
_SMALL_WRITES_BYTES = 64 << 10
_BUFFERS_IN_A_LARGE_FILE = 2
# A few writers keep a disk busy. More would only cost memory, which must not grow with a job's threads.
_MAX_DIRECT_WRITERS = 4

_direct_writer_permits = threading.Semaphore(_MAX_DIRECT_WRITERS)
_PAGES_READ = Scratch()


def bypass_cache(descriptor: int, bypass: bool = True) -> None:
    """Turn direct transfers on or off. A file system that has none goes on using the cache."""
    flags = fcntl.fcntl(descriptor, fcntl.F_GETFL)
    if bypass:
        flags |= _O_DIRECT
    else:
        flags &= ~_O_DIRECT
    with suppress(OSError):
        fcntl.fcntl(descriptor, fcntl.F_SETFL, flags)


def read_pages(descriptor: int, start: int, stop: int) -> Borrowed[ByteArray]:
    """Return a range of a file's bytes. It reads the whole pages around them, as a direct transfer must."""
    bytes_before = start % PAGE
    needed = bytes_before + stop - start
    size = round_up(needed, PAGE)
    pages = page_aligned(_PAGES_READ.borrow(size + PAGE, np.uint8))[:size]
    read_at_least(descriptor, start - bytes_before, pages, needed)
    return pages[bytes_before:needed]


def read_at_least(descriptor: int, position: int, buffer: ByteArray, needed: int) -> None:
    """Read a file from a position on into a buffer. Raise OSError if it ends before ``needed`` bytes have come."""
    filled = 0
    while filled < needed:
        count = os.preadv(descriptor, [buffer[filled:].data], position + filled)
        if count == 0:
            raise OSError("What was written to the disk could not be read back whole.")
        filled += count


def _write_all(file: io.FileIO, data: ByteArray) -> None:
    """Write all of the data to an unbuffered file, which may take only a part at a time."""
    written = 0
    while written < len(data):
        written += file.write(data[written:].data)


class _BackgroundWriter:
    """Fills one aligned buffer while a thread writes the others directly to a file, which must be at a page's start."""

    def __init__(self, file: io.FileIO, buffer_bytes: int, checksum: xxhash.xxh3_64) -> None:
        self._file = file
        self._checksum = checksum
        self._buffers = cycle(on_huge_pages((_BUFFERS_PER_WRITER, buffer_bytes), np.uint8))
        self._buffer = next(self._buffers)
        self._filled = 0
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="feedmill-disk")
        self._pending: deque[Future[None]] = deque()
        bypass_cache(file.fileno())

    def write(self, data: ByteArray) -> None:
        while len(data) > 0:
            count = min(len(data), len(self._buffer) - self._filled)
            self._buffer[self._filled : self._filled + count] = data[:count]
            self._filled += count
            data = data[count:]
            if self._filled == len(self._buffer):
                self._send_buffer()

    def finish(self) -> None:
        """Wait for the thread, and write the last buffer through the cache, as it need not be whole pages."""
        last = self._buffer[: self._filled]
        self._checksum.update(last.data)
        self._thread.shutdown()
        for write in self._pending:
            write.result()
        bypass_cache(self._file.fileno(), False)
        _write_all(self._file, last)

    def _send_buffer(self) -> None:
        self._checksum.update(self._buffer.data)  # A whole buffer at once, while it is in the processor's cache.
        self._pending.append(self._thread.submit(_write_all, self._file, self._buffer))
        self._buffer = next(self._buffers)
        self._filled = 0
        if len(self._pending) == _BUFFERS_PER_WRITER:
            self._pending.popleft().result()  # The oldest write is of the buffer that is filled next.


class DirectWriter(io.BufferedIOBase):
    """Writes a file from start to end, and checksums it. Nothing is sure to be in the file until it is closed.

    A file starts in the page cache, with a buffer of 64 KiB. Once it proves large (8 MiB) the rest goes directly to the
    disk, which takes a thread and 16 MiB of buffers. At most four writers of a process do that at a time.

    :param file: Unbuffered, and at a multiple of a page. It is closed with the writer.
    :param on_close: Gets the file's descriptor and its checksum, if it was written from start to end.
    :param expected_bytes: The likely size, if there is a guess. A large file then bypasses the cache from its start.
    """

    def __init__(
        self,
        file: io.FileIO,
        buffer_bytes: int = _BUFFER_BYTES,
        on_close: Callable[[int, str], None] | None = None,
        expected_bytes: int = 0,
    ) -> None:
        self._file = io.BufferedWriter(file, _SMALL_WRITES_BYTES)
        self._raw_file = file
        self._buffer_bytes = buffer_bytes
        self._on_close = on_close
        self._expected_bytes = expected_bytes
        self._position = 0
        self._checksum = xxhash.xxh3_64()
        self._has_sought = False
        self._failure: OSError | None = None
        self._background: _BackgroundWriter | None = None
        #: The file's checksum, once it is closed, if it was written from start to end.
        self.xxh3: str | None = None

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def write(self, data: "ReadableBuffer", /) -> int:
        if self.closed:
            raise ValueError("write to closed file")
        data_bytes = np.frombuffer(memoryview(data), np.uint8)
        try:
            self._write(data_bytes)
        except OSError as error:
            self._failure = error  # A library may swallow it, so closing fails too.
            raise
        self._position += len(data_bytes)
        return len(data_bytes)

    def seek(self, position: int, whence: int = os.SEEK_SET, /) -> int:
        """Go back, such as to fill a header in. Writes are ordinary from then on, and the checksum is lost."""
        self._has_sought = True
        self._finish_background()
        self._position = self._file.seek(position, whence)
        return self._position

    def close(self) -> None:
        if self.closed:
            return
        super().close()
        with self._file:
            self._finish_background()
            if self._failure is not None:
                raise self._failure
            self._file.flush()
            if self._has_sought:
                return
            self.xxh3 = self._checksum.hexdigest()
            if self._on_close is not None:
                self._on_close(self._file.fileno(), self.xxh3)

    def _write(self, data: ByteArray) -> None:
        if self._background is None and self._should_bypass_cache(len(data)):
            bytes_to_next_page = -self._position % PAGE
            if bytes_to_next_page <= len(data):
                self._write_through_cache(data[:bytes_to_next_page])
                data = data[bytes_to_next_page:]
                self._try_to_start_background()
        if self._background is None:
            self._write_through_cache(data)
        else:
            self._background.write(data)

    def _should_bypass_cache(self, next_write_bytes: int) -> bool:
        size = max(self._expected_bytes, self._position + next_write_bytes)
        return size >= _BUFFERS_IN_A_LARGE_FILE * self._buffer_bytes and not self._has_sought

    def _write_through_cache(self, data: ByteArray) -> None:
        self._checksum.update(data.data)
        self._file.write(data.data)

    def _try_to_start_background(self) -> None:
        self._file.flush()
        if _direct_writer_permits.acquire(blocking=False):
            self._background = _BackgroundWriter(self._raw_file, self._buffer_bytes, self._checksum)

    def _finish_background(self) -> None:
        background = self._background
        if background is None:
            return
        self._background = None
        try:
            background.finish()
        except OSError as error:
            self._failure = error
            raise
        finally:
            _direct_writer_permits.release()
