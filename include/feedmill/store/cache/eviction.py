"""Keeps the cache within its bound."""

import fcntl
import gc
import os
import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from feedmill.store.cache.layout import cache_folder, cache_lock, size_bound
from feedmill.store.formats import FileRecord
from feedmill.store.locks import in_use, locked

#: Measuring the whole cache for each of many tiny files would take longer than fetching them. So it is measured
#: this many times, at most, while a process fetches as much as the cache holds.
_MEASUREMENTS_PER_BOUND = 1000

_bytes_since_measuring = 0


def reserve_room(descriptor: int, size: int) -> None:
    """Make room for a copy, and give it its full size at once, so that other processes count it."""
    global _bytes_since_measuring
    with cache_lock():
        _bytes_since_measuring += size
        if _bytes_since_measuring > size_bound() // _MEASUREMENTS_PER_BOUND:
            _bytes_since_measuring = 0
            os.ftruncate(descriptor, 0)  # What an earlier download left must not count twice.
            _evict_for(size)
        os.ftruncate(descriptor, size)


def _evict_for(size: int) -> None:
    """Evict copies until ``size`` more bytes fit, or raise OSError if too much is in use."""
    copies = _copies_by_last_use()
    excess = sum(copies.values()) + size - size_bound()
    if excess <= 0:
        return
    gc.collect()  # An artifact that is garbage still has a lease on its folder.
    # Copies that no version's folder links go first. Then each idle folder in turn lets go of its own.
    excess -= _evict_unlinked(copies, excess)
    for folder in sorted(cache_folder("versions").iterdir(), key=os.path.getmtime):
        if excess > 0 and not in_use(folder):
            shutil.rmtree(folder)
            excess -= _evict_unlinked(copies, excess)
    if excess > 0:
        raise OSError(
            f"The local cache lacks {excess:,} bytes, and all that it holds is in use. Raise FEEDMILL_CACHE_SIZE."
        )


def _copies_by_last_use() -> dict[Path, int]:
    """Return the size of each copy, the least recently used first."""
    stats = {}
    for path in cache_folder("files").glob("*-*"):
        with suppress(FileNotFoundError):
            stats[path] = path.stat()
    paths = sorted(stats, key=lambda path: stats[path].st_atime)
    return {path: stats[path].st_size for path in paths}


def _evict_unlinked(copies: dict[Path, int], wanted_bytes: int) -> int:
    """Evict copies that are neither locked nor linked, drop them from ``copies``, and return the bytes freed."""
    freed = 0
    for path in list(copies):
        if freed >= wanted_bytes:
            break
        with suppress(BlockingIOError, FileNotFoundError), locked(path, fcntl.LOCK_EX | fcntl.LOCK_NB) as descriptor:
            if os.fstat(descriptor).st_nlink == 1:
                path.unlink()
                freed += copies.pop(path)
    return freed


def drop_copies(records: Iterable[FileRecord] = ()) -> int:
    """Drop the copies of those files, and all copies that nobody holds. Returns the bytes that were dropped."""
    return 0  # TEMPORARY
