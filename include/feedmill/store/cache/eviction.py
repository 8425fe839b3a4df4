"""Keeps the cache within its bound, and drops what must not stay in it."""

import fcntl
import gc
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from feedmill.store.cache.drafts import remove_abandoned_drafts
from feedmill.store.cache.layout import (
    cache_folder,
    cache_lock,
    folders_in,
    lock_of,
    remove_folder,
    size_bound,
)
from feedmill.store.locks import in_use, locked

#: Measuring a full cache for each of many tiny files would take longer than fetching them. So an eviction frees
#: this fraction of the bound more than it must.
_SPARE_ROOM_DIVISOR = 100
_TALLY_DIGITS = 20


def try_to_reserve_room(descriptor: int, size: int) -> bool:
    """Make room for a copy, and give it its full size at once, so that other processes count it.

    Returns False if other downloads must end first, and raises OSError if too much is held for that to help.

    All processes keep one tally of the bytes in the lock's file. It is too high if copies were removed by hand, so
    the cache is measured before anything is evicted.
    """
    with cache_lock() as lock:
        tally = os.pread(lock, _TALLY_DIGITS, 0)
        if tally.isdigit() and int(tally) + size <= size_bound():
            used = int(tally)
        else:
            os.ftruncate(descriptor, 0)  # What an earlier download left must not count twice.
            used = _evict_for(size)
            if used + size > size_bound():
                return False
        os.pwrite(lock, b"%0*d" % (_TALLY_DIGITS, used + size), 0)
        os.ftruncate(descriptor, size)
        return True


def drop_copies(versions: Iterable[str]) -> None:
    """Drop all that nobody holds or is fetching.

    :param versions: Versions whose folders go even while they are held. The folder of any other version that is
        held keeps its links, as that version still has those bytes.
    """
    remove_abandoned_drafts()
    gc.collect()  # An artifact that is garbage still has a lease on its folder.
    with cache_lock():
        for folder in _idle_folders() + [cache_folder("versions") / version for version in versions]:
            remove_folder(folder)
        _evict_unlinked(_copies_by_last_use(), wanted_bytes=None)


def _evict_for(size: int) -> int:
    """Evict copies until ``size`` more bytes fit, and return the bytes left. Raise OSError if too much is held."""
    copies = _copies_by_last_use()
    bound = size_bound()
    excess = sum(copies.values()) + size - bound
    if excess > 0:
        gc.collect()  # An artifact that is garbage still has a lease on its folder.
        spare = bound // _SPARE_ROOM_DIVISOR
        # Copies that no version's folder links go first. Then each idle folder in turn lets go of its own.
        excess -= _evict_unlinked(copies, excess + spare)
        for folder in _idle_folders():
            if excess + spare > 0:
                remove_folder(folder)
                excess -= _evict_unlinked(copies, excess + spare)
    if excess > 0:
        lacking = _linked_bytes(copies) + size - bound
        if lacking > 0:
            raise OSError(
                f"The local cache lacks {lacking:,} bytes, and all that it holds is in use. Raise FEEDMILL_CACHE_SIZE."
            )
    return sum(copies.values())


def _linked_bytes(copies: dict[Path, int]) -> int:
    """Return the size of the copies that a version's folder links."""
    linked = 0
    for path, size in copies.items():
        with suppress(FileNotFoundError):
            if path.stat().st_nlink > 1:
                linked += size
    return linked


def _idle_folders() -> list[Path]:
    """Return the versions' folders that nobody holds, the least recently used first."""
    idle = [folder for folder in folders_in("versions") if not in_use(lock_of(folder))]
    return sorted(idle, key=lambda folder: folder.stat().st_mtime if folder.exists() else 0)


def _copies_by_last_use() -> dict[Path, int]:
    """Return the size of each copy, the least recently used first."""
    stats = {}
    for path in cache_folder("files").glob("*-*"):
        with suppress(FileNotFoundError):
            stats[path] = path.stat()
    paths = sorted(stats, key=lambda path: stats[path].st_atime)
    return {path: stats[path].st_size for path in paths}


def _evict_unlinked(copies: dict[Path, int], wanted_bytes: int | None) -> int:
    """Evict copies that are neither locked nor linked, drop them from ``copies``, and return the bytes freed."""
    freed = 0
    for path in list(copies):
        if wanted_bytes is not None and freed >= wanted_bytes:
            break
        with suppress(BlockingIOError, FileNotFoundError), locked(path, fcntl.LOCK_EX | fcntl.LOCK_NB) as descriptor:
            if os.fstat(descriptor).st_nlink == 1:
                path.unlink()
                freed += copies.pop(path)
    return freed
