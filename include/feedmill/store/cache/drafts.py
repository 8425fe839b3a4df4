"""Local folders in which jobs write what they will upload."""

import os
import secrets
import socket
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path

import xxhash

from feedmill.store.cache.layout import cache_folder, cache_lock, folders_in, lock_of, remove_folder
from feedmill.store.locks import in_use, locked

#: NFS can be mounted so that each host sees only its own locks. So another host's draft must also be this idle.
_SECONDS_TO_SPARE_OTHER_HOSTS = 24 * 3600


@contextmanager
def draft_folder() -> Iterator[Path]:
    """Give an empty folder, and remove it after the block."""
    remove_abandoned_drafts()
    path = cache_folder("drafts") / f"{_host()}-{secrets.token_hex(8)}"
    with ExitStack() as stack:
        # The cache's lock keeps others from seeing the new lock file before it is locked.
        with cache_lock():
            stack.enter_context(locked(lock_of(path), flags=os.O_RDWR | os.O_CREAT))
        stack.callback(remove_folder, path)
        path.mkdir()
        yield path


def remove_abandoned_drafts() -> None:
    """Remove what killed jobs had not yet uploaded."""
    abandoned = []
    with cache_lock():
        for folder in folders_in("drafts"):
            if _is_abandoned(folder):
                abandoned.append(_moved_aside(folder))
    for folder in abandoned:
        remove_folder(folder)


def _is_abandoned(folder: Path) -> bool:
    if in_use(lock_of(folder)):
        return False
    if folder.name.startswith(_host()):
        return True
    try:
        last_written = max(path.lstat().st_mtime for path in [folder, *folder.rglob("*")])
    except FileNotFoundError:
        return not folder.exists()
    return time.time() - last_written > _SECONDS_TO_SPARE_OTHER_HOSTS


def _moved_aside(folder: Path) -> Path:
    """Rename a folder, so that a job which is alive after all loses the whole of it at once, and notices."""
    aside = folder.with_name(f"{_host()}-{secrets.token_hex(8)}")
    with suppress(FileNotFoundError):
        folder.rename(aside)
    lock_of(folder).unlink(missing_ok=True)
    return aside


@cache
def _host() -> str:
    """Return a name for the running kernel. Its containers have names of their own, but they share its locks."""
    try:
        identity = Path("/proc/sys/kernel/random/boot_id").read_text()
    except OSError:
        identity = socket.gethostname()
    return xxhash.xxh32_hexdigest(identity.encode())
