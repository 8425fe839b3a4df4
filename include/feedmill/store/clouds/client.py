"""What a store needs of a cloud. A path is ``BUCKET/NAME``, as fsspec has it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

from feedmill.core.workers import Workers
from feedmill.store.storage import StoredFile

Item = TypeVar("Item")
Result = TypeVar("Result")
#: Of a listing, by path. A folder's path ends with a slash, and it has None.
Page = dict[str, StoredFile | None]


class Fetched(NamedTuple):
    """An object's bytes, or a range of them."""

    data: bytes
    #: Of the whole object.
    size: int
    etag: str | None


class ObjectVersion(NamedTuple):
    """What a versioned bucket keeps of an object that was replaced or removed."""

    path: str
    id: str


class CloudClient(ABC):
    """Makes one cloud's requests. It is safe on threads.

    What is not there raises FileNotFoundError, and keys that are refused raise PermissionError.
    """

    def __init__(self, fs: Any) -> None:
        self.fs = fs

    @abstractmethod
    def listing(self, prefix: str, recursive: bool, page_size: int) -> Iterator[Page]:
        """Yield what starts with a prefix, with one request for each page. Without ``recursive``, folders too."""

    @abstractmethod
    def stat(self, path: str) -> StoredFile:
        """Return what a listing would say of an object."""

    @abstractmethod
    def get(self, path: str, byte_range: range | None = None) -> Fetched:
        """Return an object, or as much of a range as it has. The range is not empty."""

    @abstractmethod
    def put(self, path: str, data: bytes | memoryview, create_only: bool = False) -> None:
        """Write an object. With ``create_only``, raise FileExistsError if the server has one of that name."""

    @abstractmethod
    def begin_upload(self, path: str) -> str:
        """Begin an upload in parts, and return its id."""

    @abstractmethod
    def put_part(self, path: str, upload_id: str, number: int, data: memoryview) -> str:
        """Send a part, of which the first has the number 1, and return the receipt that ``finish_upload`` needs."""

    @abstractmethod
    def finish_upload(self, path: str, upload_id: str, receipts: Sequence[str]) -> None:
        """Make the parts an object."""

    @abstractmethod
    def abort_upload(self, path: str, upload_id: str) -> None:
        """Discard the parts."""

    def unfinished_uploads(self, prefix: str) -> Iterator[tuple[str, str]]:
        """Yield the path and the id of each. Only S3 keeps them out of sight for ever."""
        return iter(())

    @abstractmethod
    def copy(self, path: str, new_path: str) -> None:
        """Copy an object of any size on the server."""

    @abstractmethod
    def delete(self, paths: Sequence[str]) -> bool:
        """Remove objects, if they are there. Returns whether the bucket may have kept versions of them."""

    @abstractmethod
    def versions(self, prefix: str) -> Iterator[ObjectVersion]:
        """Yield the versions of the objects whose paths start with a prefix."""

    @abstractmethod
    def delete_versions(self, versions: Sequence[ObjectVersion]) -> None:
        """Remove versions for good."""


def split_path(path: str) -> tuple[str, str]:
    """Return a path's bucket, and its name there."""
    bucket, _, name = path.partition("/")
    return bucket, name


def range_header(byte_range: range) -> str:
    """Return the value of the header ``Range``."""
    return f"bytes={byte_range.start}-{byte_range.stop - 1}"


def fetched(data: bytes, content_range: str | None, etag: str | None) -> Fetched:
    """Return a reply's bytes with the size of their object, which a ``Content-Range`` gives after its slash."""
    size = int(content_range.rpartition("/")[2]) if content_range else len(data)
    return Fetched(data, size, etag)


def past_the_end(byte_range: range | None) -> Fetched:
    """Return what stands for the refusal of a range that starts after its object's last byte."""
    return Fetched(b"", byte_range.start if byte_range else 0, None)


def concurrently(request: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Make a request for each item, several at a time, and return the results in order."""
    with Workers(1) as workers:
        return list(workers.map_io(request, items))
