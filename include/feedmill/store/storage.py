"""What a store needs of the back end that holds its bytes. ``DiskStorage`` and ``ObjectStorage`` are the back ends."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import BinaryIO, NamedTuple

import xxhash

_CHECKSUM_BLOCK_BYTES = 1 << 20


class StoredFile(NamedTuple):
    """What a listing says of a file."""

    size: int
    #: When it was last written, as a Unix time.
    time: float
    #: The same for two hard links to one file.
    identity: Hashable
    etag: str | None = None


def space_of(files: Iterable[StoredFile]) -> int:
    """Return the bytes that files take. Hard links to one file count once."""
    sizes = {file.identity: file.size for file in files}
    return sum(sizes.values())


def checksum(stream: BinaryIO, on_block: Callable[[memoryview], object] | None = None) -> str:
    """Return the XXH3-64 of the rest of a stream. ``on_block`` sees each block, in a buffer that is then reused."""
    digest = xxhash.xxh3_64()
    buffer = memoryview(bytearray(_CHECKSUM_BLOCK_BYTES))
    while size := stream.readinto(buffer):  # type: ignore[attr-defined]
        digest.update(buffer[:size])
        if on_block is not None:
            on_block(buffer[:size])
    return digest.hexdigest()


class Storage(ABC):
    """A root, and the files below it. A key is a path from the root."""

    #: Whether its files can be opened and linked by their paths.
    is_local: bool

    def __init__(self, url: str) -> None:
        self.url = url
        #: How long each log was when it was last seen.
        self.log_lengths: dict[str, int] = {}

    def url_of(self, key: str) -> str:
        return f"{self.url.removesuffix('/')}/{key}"

    @abstractmethod
    def is_there(self) -> bool:
        """Return whether its folder or its bucket exists."""

    @abstractmethod
    def check_writable(self, folder: str = "") -> None:
        """Raise an error that says why, if versions cannot be published in a folder. A yes is remembered."""

    @abstractmethod
    def names(self, folder: str, limit: int | None = None) -> list[str]:
        """Return the names in a folder, or the first ``limit`` in sorted order. A folder that is not there has none."""

    @abstractmethod
    def files(self, folder: str) -> dict[str, StoredFile]:
        """Return every file in a folder and below it, by key."""

    @abstractmethod
    def stat(self, key: str) -> StoredFile | None:
        """Return what a listing would say of a file, or None if it is not there. A failure to find out is an error."""

    def exists(self, key: str) -> bool:
        """Return whether a file exists."""
        return self.stat(key) is not None

    @abstractmethod
    def read(self, key: str) -> bytes:
        """Return a whole file, or raise FileNotFoundError."""

    @abstractmethod
    def read_range(self, key: str, start: int, stop: int) -> bytes:
        """Return a range of a file with one request. It is shorter if the file ends first."""

    @abstractmethod
    def open(self, key: str, size: int) -> BinaryIO:
        """Open a file of about that size, buffered and seekable."""

    @abstractmethod
    def create(self, key: str, data: bytes) -> bool:
        """Write a whole file unless it exists. Of several racing writers exactly one gets True."""

    @abstractmethod
    def put(self, key: str, data: bytes) -> None:
        """Write a whole file, or replace it. A reader gets the old bytes or the new."""

    @abstractmethod
    def workspace(self, folder: str) -> AbstractContextManager[Path]:
        """Give an empty local folder, in which to write the files of that one."""

    @abstractmethod
    def copy(self, key: str, new_key: str) -> None:
        """Give a file a second name, without bringing its bytes to this machine."""

    @abstractmethod
    def is_being_written(self, folder: str) -> bool:
        """Return whether a living process is known to have the folder as its workspace."""

    @abstractmethod
    def remove(self, keys: Iterable[str]) -> None:
        """Remove files. One that has gone already is no error."""

    @abstractmethod
    def tidy(self, folder: str) -> None:
        """Remove what is no file in a folder: empty folders, itself included, and unfinished uploads."""

    @abstractmethod
    def unfinished(self, folder: str) -> list[str]:
        """Return keys below a folder that may hold no file yet: of folders, or of uploads that were begun."""

    def remove_folder(self, folder: str) -> None:
        """Remove a folder and all that it holds."""
        self.remove(self.files(folder))
        self.tidy(folder)
