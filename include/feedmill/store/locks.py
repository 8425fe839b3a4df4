"""Locks on local files and folders. They end with their process, so a killed job leaves none."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def locked(path: Path, mode: int = fcntl.LOCK_EX, flags: int = os.O_RDONLY) -> Iterator[int]:
    descriptor = os.open(path, flags, 0o666)
    try:
        fcntl.flock(descriptor, mode)
        yield descriptor
    finally:
        os.close(descriptor)


@contextmanager
def locked_in_place(path: Path, flags: int) -> Iterator[int]:
    """Lock a file that the lock's holders may replace or remove, and give the one that the path names now."""
    while True:
        with locked(path, flags=flags) as descriptor:
            try:
                is_there = os.path.samestat(os.fstat(descriptor), path.stat())
            except FileNotFoundError:
                is_there = False
            if is_there:
                yield descriptor
                return


def in_use(path: Path) -> bool:
    try:
        with locked(path, fcntl.LOCK_EX | fcntl.LOCK_NB):
            return False
    except FileNotFoundError:
        return False
    except BlockingIOError:
        return True
