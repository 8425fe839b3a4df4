"""A store on a local or mounted disk."""

import fcntl
import os
import re
import secrets
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from feedmill.store.locks import in_use, locked
from feedmill.store.storage import Storage, StoredFile

#: The name of a file that ``create`` has not yet linked into place.
UNLINKED_NAME = re.compile(r"\.[0-9a-f]{16}\.tmp")


def flush(path: Path) -> None:
    """Wait until a file's bytes, or a folder's names, are on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def make_folder(path: Path) -> None:
    """Make a folder and its parents, so that they survive a power cut."""
    if not path.is_dir():
        make_folder(path.parent)
        path.mkdir(exist_ok=True)
        flush(path.parent)


class DiskStorage(Storage):
    """Storage in a folder. A draft is written in place, and versions share files by hard links."""

    is_local = True

    def local(self, key: str) -> Path:
        """Return a key's path."""
        return Path(self.url, key)

    def is_there(self) -> bool:
        return os.path.isdir(self.url)

    def check_writable(self) -> None:
        pass

    def names(self, folder: str, limit: int | None = None) -> list[str]:
        try:
            return sorted(os.listdir(self.local(folder)))[:limit]
        except (FileNotFoundError, NotADirectoryError):
            return []

    def files(self, folder: str) -> dict[str, StoredFile]:
        found = {}
        for parent, _, names in os.walk(self.local(folder)):
            parent_key = os.path.relpath(parent, self.url)
            for name in names:
                with suppress(FileNotFoundError):
                    stat = os.lstat(f"{parent}/{name}")
                    found[f"{parent_key}/{name}"] = StoredFile(stat.st_size, stat.st_mtime, identity=stat.st_ino)
        return found

    def stat(self, key: str) -> StoredFile | None:
        try:
            stat = self.local(key).stat()
        except (FileNotFoundError, NotADirectoryError):
            return None
        return StoredFile(stat.st_size, stat.st_mtime, identity=stat.st_ino)

    def read_range(self, key: str, start: int, stop: int) -> bytes:
        with self.local(key).open("rb") as file:
            file.seek(start)
            return file.read(max(stop - start, 0))

    def put(self, key: str, data: bytes) -> None:
        path = self.local(key)
        make_folder(path.parent)
        temporary = path.with_name(f".{secrets.token_hex(8)}.tmp")
        try:
            temporary.write_bytes(data)
            flush(temporary)
            temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)
        flush(path.parent)

    def read(self, key: str) -> bytes:
        return self.local(key).read_bytes()

    def open(self, key: str, size: int) -> BinaryIO:
        return self.local(key).open("rb")

    def create(self, key: str, data: bytes) -> bool:
        """Write a temporary file and link it into place, which only one of several writers can do.

        fsspec's ``mode="create"`` looks and then writes on a local disk, which lets several win.
        """
        path = self.local(key)
        make_folder(path.parent)
        temporary = path.with_name(f".{secrets.token_hex(8)}.tmp")
        try:
            temporary.write_bytes(data)
            flush(temporary)
            os.link(temporary, path)
        except FileExistsError:
            # Over NFS a link that was made can be reported as refused, when the first reply is lost.
            if path.read_bytes() != data:
                return False
        except FileNotFoundError:
            # A prune with days=0 took the temporary file for a killed writer's.
            return self.create(key, data)
        finally:
            temporary.unlink(missing_ok=True)
        flush(path.parent)
        return True

    @contextmanager
    def workspace(self, folder: str) -> Iterator[Path]:
        path = self.local(folder)
        make_folder(path.parent)
        with ExitStack() as writing:
            # The parent's lock keeps a prune from seeing the new folder before it has its own.
            with locked(path.parent, fcntl.LOCK_SH):
                make_folder(path)
                writing.enter_context(locked(path, fcntl.LOCK_SH))
            yield path

    def save(self, path: Path, key: str, check: Callable[[], None]) -> None:
        flush(path)

    def copy(self, key: str, new_key: str) -> None:
        link = self.local(new_key)
        link.parent.mkdir(parents=True, exist_ok=True)
        os.link(self.local(key), link)

    def is_being_written(self, folder: str) -> bool:
        path = self.local(folder)
        with locked(path.parent):
            return in_use(path)

    def remove(self, keys: Iterable[str]) -> None:
        for key in keys:
            self.local(key).unlink(missing_ok=True)

    def unfinished(self, folder: str) -> list[str]:
        keys = [f"{folder}/{name}" for name in self.names(folder)]
        # A symbolic link may lead out of the store.
        return [key for key in keys if not self.local(key).is_symlink()]

    def tidy(self, folder: str) -> None:
        for parent, subfolders, _ in os.walk(self.local(folder), topdown=False):
            for name in subfolders:
                # os.walk lists a link to a folder among the folders.
                if os.path.islink(f"{parent}/{name}"):
                    os.unlink(f"{parent}/{name}")
            with suppress(OSError):  # It stays if it still holds a file.
                os.rmdir(parent)
