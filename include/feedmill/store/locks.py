"""Locks on local files. They end with their process, so a killed job leaves none.

A folder is guarded by a file beside it, as NFS tells other hosts only of the locks on files. NFS also gives an
exclusive lock only on a file that is open for writing.

A ``flock`` belongs to an open file, which a forked child shares with its parent. Trainers and servers fork while other
threads are at work, and the child has no thread that would ever release those threads' locks. So a child gives up
every lock that ``locked`` took. Only a ``lease`` is meant to be inherited.
"""

import errno
import fcntl
import os
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

#: What a mount that has no locks answers.
NO_LOCKS = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP)

#: The descriptors of the locks that this process holds or waits for.
_descriptors: set[int] = set()
#: Keeps a fork from coming between opening a descriptor and adding it to the set.
_opening = threading.RLock()


@contextmanager
def locked(path: Path, mode: int = fcntl.LOCK_EX, flags: int = os.O_RDWR) -> Iterator[int]:
    """Hold a lock for this process alone, and give the file's descriptor.

    :param mode: As for ``fcntl.flock``.
    :param flags: As for ``os.open``.
    """
    with _opening:
        descriptor = os.open(path, flags, 0o666)
        _descriptors.add(descriptor)
    try:
        fcntl.flock(descriptor, mode)
        try:
            yield descriptor
        finally:
            # Closing is not enough while any copy is open, as in a child that a C library has forked.
            fcntl.flock(descriptor, fcntl.LOCK_UN)
    finally:
        _descriptors.discard(descriptor)
        os.close(descriptor)


@contextmanager
def locked_in_place(path: Path, flags: int) -> Iterator[int]:
    """Lock a file that the lock's holders may replace or remove, and give the one that the path names now."""
    while True:
        with locked(path, flags=flags) as descriptor:
            if _is_still_at(descriptor, path):
                yield descriptor
                return


def lease(path: Path, holder: object) -> None:
    """Mark a file as in use for as long as ``holder`` lives, here or in any child that inherits it."""
    descriptor = os.open(path, os.O_RDONLY)
    weakref.finalize(holder, os.close, descriptor)
    fcntl.flock(descriptor, fcntl.LOCK_SH)


def in_use(path: Path) -> bool:
    """Return whether any process is seen to have a lock or a lease on a file."""
    # Another user's file may be only readable, which is enough except on NFS.
    flags = os.O_RDWR if os.access(path, os.W_OK) else os.O_RDONLY
    try:
        with locked(path, fcntl.LOCK_EX | fcntl.LOCK_NB, flags):
            return False
    except BlockingIOError:
        return True
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.EBADF, *NO_LOCKS):
            return False
        raise


def _is_still_at(descriptor: int, path: Path) -> bool:
    try:
        return os.path.samestat(os.fstat(descriptor), path.stat())
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.ESTALE):  # NFS says the latter if another host has removed it.
            return False
        raise


def _give_up_parents_locks() -> None:
    """In a new child, point each lock's descriptor at the null device.

    Closing it would free its number for another file, which the child might then close or write to by mistake.
    """
    _opening.release()
    if not _descriptors:
        return
    null_device = os.open(os.devnull, os.O_RDWR)
    for descriptor in list(_descriptors):
        os.dup2(null_device, descriptor, inheritable=False)
    os.close(null_device)


os.register_at_fork(before=_opening.acquire, after_in_parent=_opening.release, after_in_child=_give_up_parents_locks)
