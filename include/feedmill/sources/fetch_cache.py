"""Keeps what a run has read of its files only to see what they are, so that it is not fetched again."""

import os
import tempfile
import threading
import weakref
from collections.abc import Callable, Hashable, Iterable
from contextlib import suppress
from typing import NamedTuple

_MEMORY_BYTES = 16 << 20
_DISK_BYTES = 1 << 30
# What it costs to keep a range, however short.
_ENTRY_BYTES = 200


class ScratchFile:
    """A temporary file with no name, which goes once nothing refers to it. Any thread may read it."""

    def __init__(self, chunks: Iterable[bytes] = ()) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 (the finalizer closes it)
        weakref.finalize(self, self._file.close)
        self.size = 0
        for chunk in chunks:
            self.append(chunk)

    def append(self, data: bytes) -> None:
        written = 0
        while written < len(data):
            written += os.pwrite(self.fileno(), data[written:], self.size + written)
        self.size += written

    def read(self, start: int, size: int) -> bytes:
        return os.pread(self.fileno(), size, start)

    def fileno(self) -> int:
        return self._file.fileno()


class KeptRange(NamedTuple):
    """Some of a file's bytes."""

    start: int
    stop: int
    #: Whether they are all of it, whatever size it was listed with.
    is_whole: bool
    data: bytes | ScratchFile
    #: Where they start in a scratch file.
    offset: int = 0

    def read(self, position: int, size: int) -> bytes:
        """Return up to ``size`` bytes from a position in the file on."""
        size = max(0, min(size, self.stop - position))
        first = self.offset + position - self.start
        return self.data[first : first + size] if isinstance(self.data, bytes) else self.data.read(first, size)


class FetchCache:
    """Ranges of files: the first 16 MiB in memory, and up to 1 GiB more on the disk. Any thread may use it.

    Once it is full it keeps nothing more, as files are read in the order in which they were looked at.

    :param keeps: False gives one that keeps nothing, for files outside a run.
    """

    def __init__(self, raise_if_cancelled: Callable[[], None] = lambda: None, keeps: bool = True) -> None:
        self.raise_if_cancelled = raise_if_cancelled
        self._keeps = keeps
        self._ranges: dict[Hashable, list[KeptRange]] = {}
        self._local_files: dict[str, bytes] = {}
        self._last_local_file: tuple[str | None, bytes] = (None, b"")
        self._memory_left = _MEMORY_BYTES
        self._scratch: ScratchFile | None = None
        self._lock = threading.Lock()

    def ranges(self, key: Hashable) -> list[KeptRange]:
        return self._ranges.get(key, [])

    def local_bytes(self, path: str) -> bytes | None:
        last_path, last_bytes = self._last_local_file
        return last_bytes if path == last_path else self._local_files.get(path)

    def keep_local(self, path: str, data: bytes) -> None:
        """Keep a small local file. Once the memory is full only the last is kept, as it is usually read next."""
        if not self._keeps:
            return
        with self._lock:
            if self._take_memory(data):
                self._local_files[path] = data
            else:
                self._last_local_file = (path, data)

    def keep(self, key: Hashable, kept: KeptRange) -> None:
        """Keep a range of a remote file, if there is room."""
        if not self._keeps:
            return
        with self._lock:
            if isinstance(kept.data, ScratchFile) or self._take_memory(kept.data):
                self._add(key, kept)
            else:
                with suppress(OSError):  # On a full disk it is fetched again.
                    self._spill(key, kept, kept.data)

    def _take_memory(self, data: bytes) -> bool:
        fits = len(data) + _ENTRY_BYTES <= self._memory_left
        if fits:
            self._memory_left -= len(data) + _ENTRY_BYTES
        return fits

    def _spill(self, key: Hashable, kept: KeptRange, data: bytes) -> None:
        if self._scratch is None:
            self._scratch = ScratchFile()
        offset = self._scratch.size
        if offset + len(data) <= _DISK_BYTES:
            self._scratch.append(data)
            self._add(key, kept._replace(data=self._scratch, offset=offset))

    def _add(self, key: Hashable, kept: KeptRange) -> None:
        self._ranges[key] = [*self.ranges(key), kept]


NO_CACHE = FetchCache(keeps=False)
