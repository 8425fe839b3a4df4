"""Making threads take turns with the file systems that are not safe on threads.

All the files of a tar or a zip archive share one handle, and those on an SFTP or FTP server share one connection. Two
threads that use it at once get each other's bytes, often with no error.
"""

import io
import threading
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from fsspec import AbstractFileSystem

# The local disk, and those that fsspec runs on an event loop. Any other is taken to be unsafe.
_THREAD_SAFE_PROTOCOLS = {"file", "s3", "gs", "gcs", "abfs", "abfss", "az", "http", "https"}
_BUFFER_BYTES = 1 << 20

# There is one lock for them all, because file systems can be chained: two archives may lie on one connection.
# It is held for one call at a time, and never while a stream is merely open, so a reader cannot block another for good.
_lock = threading.RLock()


def is_thread_safe(fs: AbstractFileSystem) -> bool:
    # A caching file system would answer for the one that it wraps, so this asks the class.
    protocol = type(fs).protocol
    protocols = [protocol] if isinstance(protocol, str) else protocol
    return not _THREAD_SAFE_PROTOCOLS.isdisjoint(protocols)


def exclusive_use(fs: AbstractFileSystem) -> AbstractContextManager[object]:
    """Return a context in which no other thread uses a file system, unless it is safe on threads."""
    return nullcontext() if is_thread_safe(fs) else _lock


def open_exclusively(fs: AbstractFileSystem, path: str) -> io.BufferedReader:
    """Open a file whose file system is not safe on threads, as a stream that is."""
    with _lock:
        # No read-ahead cache here: it would fetch on a thread of its own, without the lock.
        file = fs.open(path, "rb", block_size=_BUFFER_BYTES)
    return io.BufferedReader(_LockedFile(file), _BUFFER_BYTES)


class _LockedFile(io.RawIOBase):
    """Takes the lock for each call. It keeps its own position, as two opens of a file may return one object."""

    def __init__(self, file: Any) -> None:
        self._file = file
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        with _lock:
            return self._file.seekable()

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        with _lock:
            self._restore_position()
            self._file.seek(offset, whence)
            self._position = self._file.tell()
        return self._position

    def readinto(self, buffer: Any) -> int:
        data = self._read(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def readall(self) -> bytes:
        return self._read(-1)

    def close(self) -> None:
        if not self.closed:
            super().close()
            with _lock:
                self._file.close()

    def _read(self, size: int) -> bytes:
        with _lock:
            self._restore_position()
            data = self._file.read(size)
        self._position += len(data)
        return data

    def _restore_position(self) -> None:
        if self._file.seekable() and self._file.tell() != self._position:
            self._file.seek(self._position)
