"""Where the cache is, how large it may grow, and the lock on the whole of it."""

import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Literal

import platformdirs

from feedmill.core.settings import parse_size
from feedmill.errors import SettingsError
from feedmill.store.formats import FileRecord
from feedmill.store.locks import NO_LOCKS, locked

#: By default the cache may take the disk's size divided by this.
_DISK_DIVISOR = 4


def cache_folder(name: Literal["files", "versions", "drafts"]) -> Path:
    """Return one of the cache's folders, and make it if need be."""
    root = Path(os.environ.get("FEEDMILL_CACHE") or platformdirs.user_cache_dir("feedmill"))
    (root / "files").mkdir(mode=0o700, parents=True, exist_ok=True)
    # Copies are private, as users may have different rights in the bucket. A second user gets a cache inside.
    if (root / "files").stat().st_uid != os.geteuid():
        root /= f"user-{os.geteuid()}"
    folder = root / name
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


def copy_path(record: FileRecord) -> Path:
    """Return where the copy of a file is, if there is one."""
    return cache_folder("files") / f"{record.xxh3}-{record.size}"


def lock_of(folder: Path) -> Path:
    """Return the file that is locked while a version's or a draft's folder is in use."""
    return folder.with_name(f"{folder.name}.lock")


def folders_in(name: Literal["versions", "drafts"]) -> set[Path]:
    """Return the folders of versions or of drafts, with those of which only the lock is left."""
    # NFS gives a dotted name to a file that was removed while it was open.
    paths = [path for path in cache_folder(name).iterdir() if not path.name.startswith(".")]
    return {path.with_name(path.name.removesuffix(".lock")) for path in paths}


def remove_folder(folder: Path) -> None:
    """Remove a version's or a draft's folder, and its lock."""
    shutil.rmtree(folder, ignore_errors=True)
    lock_of(folder).unlink(missing_ok=True)


@contextmanager
def cache_lock() -> Iterator[int]:
    """Lock the whole cache, to add or evict something, and give the lock's descriptor. Never download meanwhile."""
    path = cache_folder("files") / ".lock"
    with ExitStack() as stack:
        try:
            descriptor = stack.enter_context(locked(path, flags=os.O_RDWR | os.O_CREAT))
        except OSError as error:
            if error.errno not in NO_LOCKS:
                raise
            raise SettingsError(
                f"The cache at {path.parent.parent} is on a file system that has no locks. "
                "Set FEEDMILL_CACHE to a folder on a local disk."
            ) from None
        yield descriptor


def size_bound() -> int:
    """Return how many bytes the copies may take."""
    setting = os.environ.get("FEEDMILL_CACHE_SIZE")
    if not setting:
        return shutil.disk_usage(cache_folder("files")).total // _DISK_DIVISOR
    try:
        return parse_size(setting)
    except ValueError:
        raise SettingsError(f'FEEDMILL_CACHE_SIZE is a size such as "50GB", not {setting!r}.') from None


def require_room(size: int, what: object) -> None:
    """Raise SettingsError if something of that size could not fit even into an empty cache."""
    bound = size_bound()
    if size > bound:
        raise SettingsError(
            f"{what} needs {size / 1e6:,.0f} MB of the local cache, which is bounded at {bound / 1e6:,.0f} MB. "
            "Raise FEEDMILL_CACHE_SIZE."
        )
