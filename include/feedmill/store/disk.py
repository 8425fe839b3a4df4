"""A store on a local or mounted disk."""

import errno
import fcntl
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from feedmill.errors import SettingsError
from feedmill.store.durable import flush, make_folder, temporary_beside
from feedmill.store.links import link_or_copy, try_to_link
from feedmill.store.locks import NO_LOCKS, locked, locked_in_place
from feedmill.store.storage import Storage, StoredFile

#: The file beside a folder that is locked while that is being written. It is none of the storage's files.
_LOCK_NAME = re.compile(r"\.(.+)\.writing")


class DiskStorage(Storage):
    """Storage in a folder. A draft is written in place, and versions share files by hard links."""

    is_local = True

    def __init__(self, url: str) -> None:
        super().__init__(url)
        self._passed_probe = False

    def local(self, key: str) -> Path:
        """Return a key's path."""
        return Path(self.url, key)

    def is_there(self) -> bool:
        return os.path.isdir(self.url)

    def check_writable(self, folder: str = "") -> None:
        if self._passed_probe:
            return
        path = self.local(folder)
        nearest = next(parent for parent in (path, *path.parents) if parent.exists())
        with temporary_beside(nearest / "probe") as probe, temporary_beside(probe) as link:
            try:
                probe.touch()
            except OSError as error:
                raise OSError(error.errno, f"The store {self.url} cannot be written: {error.strerror}") from None
            # A prune whose clock is ahead may take the probe for a killed writer's file.
            with suppress(FileNotFoundError):
                if not try_to_link(probe, link):
                    raise SettingsError(
                        f"{self.url} cannot be a store: its file system has no hard links, without which two jobs "
                        "could overwrite each other. For a mounted bucket, give its s3://, gs:// or az:// URL."
                    )
        self._passed_probe = True

    def names(self, folder: str, limit: int | None = None) -> list[str]:
        names = sorted(self._all_names(folder))
        return [name for name in names if not _LOCK_NAME.fullmatch(name)][:limit]

    def files(self, folder: str) -> dict[str, StoredFile]:
        found = {}
        for parent, _, names in os.walk(self.local(folder)):
            parent_key = os.path.relpath(parent, self.url)
            for name in names:
                if _LOCK_NAME.fullmatch(name) and parent_key.endswith("/versions"):
                    continue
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
        with temporary_beside(path) as temporary:
            temporary.write_bytes(data)
            flush(temporary)
            temporary.replace(path)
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
        with temporary_beside(path) as temporary:
            try:
                temporary.write_bytes(data)
                flush(temporary)
                os.link(temporary, path)
            except FileExistsError:
                # Over NFS a link that was made can be reported as refused, when the first reply is lost.
                if path.read_bytes() != data:
                    return False
            except FileNotFoundError:
                # After a long stall, a prune took the temporary file for a killed writer's.
                return self.create(key, data)
        flush(path.parent)
        return True

    @contextmanager
    def workspace(self, folder: str) -> Iterator[Path]:
        self.check_writable(folder)
        path = self.local(folder)
        make_folder(path.parent)
        lock = _lock_of(path)
        with ExitStack() as writing:
            # Without locks, only its age keeps a prune from a draft.
            with _ignoring(*NO_LOCKS):
                writing.enter_context(locked_in_place(lock, os.O_RDWR | os.O_CREAT))
            writing.callback(lock.unlink, missing_ok=True)
            make_folder(path)
            yield path

    def copy(self, key: str, new_key: str) -> None:
        link = self.local(new_key)
        link.parent.mkdir(parents=True, exist_ok=True)
        link_or_copy(self.local(key), link)

    def is_being_written(self, folder: str) -> bool:
        # A shared lock needs no right to write the file, which may be another user's.
        lock = _lock_of(self.local(folder))
        try:
            with _ignoring(errno.ENOENT, *NO_LOCKS), locked(lock, fcntl.LOCK_SH | fcntl.LOCK_NB, os.O_RDONLY):
                pass
        except BlockingIOError:
            return True
        return False

    def remove(self, keys: Iterable[str]) -> None:
        for key in keys:
            self.local(key).unlink(missing_ok=True)

    def unfinished(self, folder: str) -> list[str]:
        # A writer that was killed may have left its lock and no folder.
        names = {_LOCK_NAME.sub(r"\1", name) for name in self._all_names(folder)}
        keys = [f"{folder}/{name}" for name in sorted(names)]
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
        if not self.is_being_written(folder):
            _lock_of(self.local(folder)).unlink(missing_ok=True)

    def _all_names(self, folder: str) -> list[str]:
        try:
            return os.listdir(self.local(folder))
        except (FileNotFoundError, NotADirectoryError):
            return []


def _lock_of(folder: Path) -> Path:
    return folder.with_name(f".{folder.name}.writing")


@contextmanager
def _ignoring(*error_numbers: int) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in error_numbers:
            raise
