"""Where a store's bytes live, and the writes that must be atomic or durable there."""

import os
import secrets
from pathlib import Path

import fsspec
import xxhash
from fsspec.implementations.local import LocalFileSystem

from feedmill.errors import SettingsError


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


def checksum(path: Path) -> str:
    digest, buffer = xxhash.xxh3_64(), memoryview(bytearray(1 << 19))
    with path.open("rb", buffering=0) as file:
        while size := file.readinto(buffer):
            digest.update(buffer[:size])
    return digest.hexdigest()


class Disk:
    """A store's root. Keys are paths below it."""

    def __init__(self, url: str) -> None:
        if fsspec.utils.get_protocol(url) not in LocalFileSystem.protocol:
            raise SettingsError("A store must be a folder on a local or mounted disk, not a remote URL.")
        self._fs, self.root = fsspec.url_to_fs(url)

    def local(self, key: str) -> Path:
        return Path(self.root, key)

    def names(self, key: str) -> list[str]:
        """Return the names in a folder, sorted. A folder that is not there has none."""
        try:
            paths = self._fs.ls(f"{self.root}/{key}", detail=False)
        except (FileNotFoundError, NotADirectoryError):
            return []
        return sorted(path.rpartition("/")[2] for path in paths)

    def read(self, key: str) -> bytes:
        return self._fs.cat_file(f"{self.root}/{key}")

    def create(self, key: str, data: bytes) -> bool:
        """Write a whole file unless it exists. Of several racing writers exactly one is told True.

        fsspec's ``mode="create"`` looks and then writes on a local disk, which lets several win. A link cannot.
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
            if not path.samefile(temporary):
                return False
        finally:
            temporary.unlink(missing_ok=True)
        flush(path.parent)
        return True
