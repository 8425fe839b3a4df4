"""Downloads files into the cache, and checks them as they arrive."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from feedmill.errors import DamagedError
from feedmill.store.cache.eviction import try_to_reserve_room
from feedmill.store.cache.layout import cache_folder, cache_lock, copy_path, lock_of, require_room
from feedmill.store.formats import FileRecord
from feedmill.store.locks import lease, locked_in_place
from feedmill.store.storage import checksum

#: A copy gets this modification time once it has been checked, and any write to it takes that away.
_CHECKED_MTIME_NS = 1_000_000_000 * 10**9
_SECONDS_BETWEEN_TRIES = 0.1


def version_folder(version: str, holder: object) -> Path:
    """Return the folder for links to a version's files. It stays, and so do they, while ``holder`` lives."""
    path = cache_folder("versions") / version
    with cache_lock():
        path.mkdir(exist_ok=True)
        lock_of(path).touch()
        lease(lock_of(path), holder)
        os.utime(path)
    return path


@contextmanager
def checked_copy(record: FileRecord, open_remote: Callable[[], BinaryIO], check: Callable[[], None]) -> Iterator[Path]:
    """Give a checked copy of a file. Open or link it inside the block, as it may be evicted afterwards.

    :param open_remote: Called only if the cache has no such copy yet.
    :param check: Called now and then during a download, which it may stop by raising.
    """
    path = copy_path(record)
    with locked_in_place(path, os.O_RDWR | os.O_CREAT) as descriptor:
        stat = os.fstat(descriptor)
        if stat.st_mtime_ns != _CHECKED_MTIME_NS or stat.st_size != record.size:
            try:
                _download(descriptor, record, open_remote, check)
            except BaseException:
                path.unlink(missing_ok=True)
                raise
        # Eviction goes by the access time.
        os.utime(descriptor, ns=(time.time_ns(), _CHECKED_MTIME_NS))
        yield path


def _download(
    descriptor: int, record: FileRecord, open_remote: Callable[[], BinaryIO], check: Callable[[], None]
) -> None:
    require_room(record.size, record.path)
    while not try_to_reserve_room(descriptor, record.size):
        check()
        time.sleep(_SECONDS_BETWEEN_TRIES)
    with open_remote() as remote, open(descriptor, "r+b", closefd=False) as copy:

        def write(block: memoryview) -> None:
            check()
            copy.write(block)

        if checksum(remote, write) != record.xxh3:
            raise DamagedError(f"{record.path} has changed")
    os.fsync(descriptor)
