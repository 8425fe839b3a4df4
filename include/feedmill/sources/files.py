"""An input file, on any file system that fsspec knows. Every input is opened here."""

import os
import posixpath
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from io import BufferedReader, BytesIO, FileIO
from typing import Any, BinaryIO, Generic, NamedTuple, Self, TypeVar, cast

from fsspec import AbstractFileSystem
from fsspec.implementations.local import LocalFileSystem

from feedmill.core.text_options import TextOptions
from feedmill.core.workers import Workers
from feedmill.errors import DataError, MissingError
from feedmill.sources import formats
from feedmill.sources.decoding import decoded, decompressed
from feedmill.sources.fetch_cache import NO_CACHE, FetchCache
from feedmill.sources.formats import SIGNATURE_BYTES, FileFormat
from feedmill.sources.lookup import Info, info_of, local_stat, url_of
from feedmill.sources.partitions import Partitions, partitions_of
from feedmill.sources.remote_stream import WHOLE_FILE_BYTES, Access, RemoteStream
from feedmill.sources.thread_safety import is_thread_safe
from feedmill.store.artifact import Artifact
from feedmill.store.object_storage import ObjectStorage

Result = TypeVar("Result")

LOCAL = LocalFileSystem()

#: The limit on a file that is read whole, such as a spec or a file list.
MAX_WHOLE_BYTES = 64 << 20
#: Files of up to this size are read in one go, and several are parsed as one block.
SMALL_FILE_BYTES = 1 << 16
#: How deep lists and objects can nest, in JSON and in YAML.
MAX_DEPTH = 32

# The keys under which file systems give a file's version or its age, the most reliable first.
_IDENTITY_KEYS = ("ETag", "etag", "mtime", "LastModified", "last_modified", "updated", "created")
# The one request for the start of a large remote file also fetches the rows that its dialect is detected from.
_REMOTE_START_BYTES = 192 << 10
_REMOTE_BUFFER_BYTES = 1 << 20


class _Contents(NamedTuple):
    codec: str | None
    format: FileFormat


class _cached(Generic[Result]):
    """Like ``cached_property``, whose one lock for all instances would make threads take turns in Python 3.11."""

    def __init__(self, compute: Callable[[Any], Result]) -> None:
        self._compute = compute
        self.__doc__ = compute.__doc__

    def __get__(self, instance: object, owner: type | None = None) -> Result:
        if instance is None:
            return cast(Result, self)
        value = self._compute(instance)
        vars(instance)[self._compute.__name__] = value
        return value


@dataclass(frozen=True)
class InputFile:
    """A file as it was when it was found. Any thread may open it."""

    fs: AbstractFileSystem
    path: str
    #: Text is read no further than this, so a job can leave out a plain file's last lines by lowering it.
    size: int
    #: Changes whenever the content may have. It is empty if the server gives nothing to go by, which rules out reuse.
    identity: str
    text_options: TextOptions = field(default=TextOptions(), compare=False, kw_only=True)
    #: Holds what the run has read of it to see what it is.
    cache: FetchCache = field(default=NO_CACHE, compare=False, repr=False, kw_only=True)
    #: How many characters of its path name the source's folder. By default, all of its folders do.
    root_length: int | None = field(default=None, compare=False, kw_only=True)
    #: Whether feedmill has named it, so that its suffix tells its format without a request.
    is_named_by_format: bool = field(default=False, compare=False, kw_only=True)
    #: Set by ``for_peeking``.
    is_peeked_at: bool = field(default=False, compare=False, kw_only=True)

    @classmethod
    def at(cls, fs: AbstractFileSystem, path: str, info: Info | None = None) -> Self:
        """Stat a file. Raises MissingError if it is not there.

        :param info: The file's entry in a listing, which may save a request.
        """
        if isinstance(fs, LocalFileSystem):
            status = local_stat(path)
            if status is None:
                raise MissingError(f"{path} does not exist.")
            return cls.from_stat(fs, path, status)
        # A listing can format a file's age otherwise than a request for that file, but an ETag is the same in both.
        if not info or not (info.get("ETag") or info.get("etag")):
            info = info_of(fs, path)
        if info is None:
            raise MissingError(f"{url_of(fs, path)} does not exist.")
        return cls.from_info(fs, path, info)

    @classmethod
    def from_info(cls, fs: AbstractFileSystem, path: str, info: Info) -> Self:
        """Return a file that ``info_of`` has described."""
        if isinstance(fs, LocalFileSystem):
            return cls.at(fs, path)
        # Azure quotes an ETag in a header, and not in a listing.
        identity = next((str(info[key]) for key in _IDENTITY_KEYS if info.get(key)), "")
        return cls(fs, path, info["size"] or 0, identity.strip('"') if "etag" in info else identity)

    @classmethod
    def from_stat(cls, fs: LocalFileSystem, path: str, stat: os.stat_result) -> Self:
        """Return a local file whose stat is at hand."""
        return cls(fs, path, stat.st_size, f"{stat.st_mtime_ns}:{stat.st_ctime_ns}:{stat.st_ino}")

    @_cached
    def is_local(self) -> bool:
        return isinstance(self.fs, LocalFileSystem)

    @_cached
    def url(self) -> str:
        """Its name in messages and manifests."""
        return url_of(self.fs, self.path)

    @property
    def name(self) -> str:
        return posixpath.basename(self.url)

    @_cached
    def suffix(self) -> str:
        """Its name's last suffix in lower case, such as ``.gz``."""
        return posixpath.splitext(self.name)[1].lower()

    @property
    def partitions(self) -> Partitions:
        """The columns that its ``key=value`` folders below the source's own stand for."""
        return {} if self.root_length is None else partitions_of(self.path[self.root_length :])

    @property
    def all_partitions(self) -> Partitions:
        """Those of all its folders. One above the source may have any meaning, so it serves only who names it."""
        return partitions_of(self.url)

    @_cached
    def codec(self) -> str | None:
        """How it is compressed. Like ``format``, it reads the file's start the first time."""
        return self._contents.codec

    @_cached
    def format(self) -> FileFormat:
        """What it holds, going by its first bytes."""
        return self._contents.format

    @property
    def seems_compressed(self) -> bool:
        """Whether its name says that it is compressed. That is good enough for an estimate, and reads nothing."""
        return self.suffix in formats.CODEC_OF_SUFFIX

    @_cached
    def is_table(self) -> bool:
        """Whether it is Parquet, ORC or Arrow."""
        return self.format in formats.TABLE_FORMATS

    @_cached
    def is_plain(self) -> bool:
        """Whether its content is its stored bytes, so that it can be read from any place on."""
        return self.codec is None and not self.text_options.is_transcoded

    def raise_unless_text(self) -> None:
        """Raise DataError if it is in a known format other than text, and say how to get its data in."""
        if self.format is formats.TEXT:
            return
        if self.format.way_in is None:
            raise DataError(f"{self.url} is in the {self.format.name} format, where text was expected.")
        way_in = self.format.way_in.format(url=self.url)
        raise DataError(f"{self.url} is {self.format.name}, which is not read as rows. {way_in}.")

    def open_stored(self, stop: int | None = None) -> BufferedReader:
        """Open the bytes as they are stored. Only that of a local file has a descriptor.

        :param stop: Where the reading will probably end.
        """
        if self.is_local:
            return open(self.path, "rb")
        access: Access = "peek" if self.is_peeked_at else "stream"
        buffer_bytes = _REMOTE_START_BYTES if self.is_peeked_at else _REMOTE_BUFFER_BYTES
        stream = RemoteStream(self.fs, self.path, self.size, self.cache, access, stop)
        return BufferedReader(stream, min(self.size or buffer_bytes, buffer_bytes))

    def open_kept(self, stop: int | None = None) -> BufferedReader:
        """Like ``open_stored``, but a small file that has been looked at is not opened again."""
        kept = self.kept_bytes()
        return self.open_stored(stop) if kept is None else BufferedReader(BytesIO(kept))

    def open_ranges(self, access: Access) -> BinaryIO:
        """Open the stored bytes of a file that is not local, for reading here and there."""
        return cast(BinaryIO, RemoteStream(self.fs, self.path, self.size, self.cache, access))

    def kept_bytes(self) -> bytes | None:
        """Return all the stored bytes, if they have been read and are still in memory."""
        if self.is_local:
            return self.cache.local_bytes(self.path)
        for kept in self.cache.ranges((self.fs, self.path)):
            if kept.is_whole and isinstance(kept.data, bytes):
                return kept.data
        return None

    def read_stored(self) -> bytes:
        """Return all the bytes as they are stored. It is quick enough for many thousands of small files."""
        kept = self.kept_bytes()
        if kept is not None:
            return kept
        if not self.is_local:
            with self.open_ranges("stream") as stored:
                return stored.read()
        # Each system call hands the GIL over, and a file object makes twice as many.
        descriptor = os.open(self.path, os.O_RDONLY)
        try:
            data = os.read(descriptor, self.size + 1)
            if len(data) != self.size:  # It has been replaced since it was found, or the read came short.
                data += FileIO(descriptor, closefd=False).readall()
            return data
        finally:
            os.close(descriptor)

    def read_range(self, start: int, stop: int) -> bytes:
        """Return some of the bytes as they are stored, with at most one request."""
        if not self.is_local:
            with self.open_ranges("ranges") as stored:
                stored.seek(start)
                return stored.read(stop - start)
        descriptor = os.open(self.path, os.O_RDONLY)
        try:
            return os.pread(descriptor, stop - start, start)
        finally:
            os.close(descriptor)

    @contextmanager
    def open(self, stop: int | None = None) -> Iterator[BufferedReader]:
        """Open the content, decompressed and in UTF-8.

        :param stop: Where in a plain file the reading will probably end.
        """
        codec = self.codec
        with self.open_kept(stop) as stored, decoded(stored, codec, self.text_options, self.url) as content:
            yield content

    def read(self) -> bytes:
        """Return the whole content. Raises DataError if it is larger than ``MAX_WHOLE_BYTES``."""
        with self.open() as content:
            data = content.read(MAX_WHOLE_BYTES + 1)
        if len(data) > MAX_WHOLE_BYTES:
            raise DataError(f"{self.url} is larger than the limit of {MAX_WHOLE_BYTES >> 20} MiB.")
        return data

    def for_peeking(self) -> "InputFile":
        """Return the same file, in a form that is cheap to read only a little of. What is fetched so is kept."""
        if self.is_local or self.is_peeked_at:
            return self
        file = replace(self, is_peeked_at=True)
        if "_contents" in vars(self):
            vars(file)["_contents"] = self._contents
        return file

    @_cached
    def _contents(self) -> _Contents:
        if self.is_named_by_format and self.suffix in formats.FORMAT_OF_SUFFIX:
            return _Contents(None, formats.FORMAT_OF_SUFFIX[self.suffix])
        start = self._read_start()
        codec = formats.detect_codec(start, self.suffix)
        if codec is not None:
            with self.for_peeking().open_kept() as stored:
                start = decompressed(stored, codec, self.url).read(SIGNATURE_BYTES)
        return _Contents(codec, formats.detect_format(start, self.suffix))

    def _read_start(self) -> bytes:
        """Return the first stored bytes. What else comes at no extra cost is kept."""
        if not self.is_local:
            with self.for_peeking().open_ranges("peek") as stored:
                return stored.read(_REMOTE_START_BYTES)[:SIGNATURE_BYTES]
        if self.size > SMALL_FILE_BYTES:
            with open(self.path, "rb", buffering=0) as local:
                return local.read(SIGNATURE_BYTES)
        data = self.read_stored()
        self.cache.keep_local(self.path, data)
        return data[:SIGNATURE_BYTES]


@dataclass(frozen=True)
class RemoteArtifactFile(InputFile):
    """A file of an artifact on S3. It is fetched and checked when it is opened, so a shard fetches only its own."""

    fetch: Callable[[], BinaryIO]
    #: Where its bytes are, which is not ``path`` if it was inherited.
    stored_at: str

    @classmethod
    def of(cls, artifact: Artifact, name: str, cache: FetchCache) -> Self:
        """Return an artifact's file of that name, without fetching it yet."""
        storage = cast(ObjectStorage, artifact.storage)
        record = artifact.record(name)
        return cls(
            fs=storage.fs,
            path=storage.path_of(f"{artifact.key}/{name}"),
            size=record.size,
            identity=record.xxh3,
            fetch=partial(artifact.open_whole, name, cache.raise_if_cancelled),
            stored_at=storage.path_of(artifact.key_of(name)),
            cache=cache,
            is_named_by_format=True,
        )

    def open_stored(self, stop: int | None = None) -> BufferedReader:
        return cast(BufferedReader, self.fetch())

    def open_ranges(self, access: Access) -> BinaryIO:
        return self.fetch()

    def for_peeking(self) -> InputFile:
        """Return the file as one that is read by ranges, unchecked. A small one is as soon fetched whole."""
        if self.size <= WHOLE_FILE_BYTES:
            return self
        unchecked = InputFile(self.fs, self.stored_at, self.size, self.identity)
        return replace(unchecked, cache=self.cache, is_named_by_format=True, is_peeked_at=True)

    def kept_bytes(self) -> None:
        """Return None: what a peek has kept is unchecked."""
        return


def map_files(workers: Workers, peek: Callable[[InputFile], Result], files: Sequence[InputFile]) -> Iterator[Result]:
    """Yield what a short peek at each file gives, in order.

    Threads pay only where each peek waits for a server that can answer several at once.
    """
    if any(not file.is_local and is_thread_safe(file.fs) for file in files):
        return workers.map_io(peek, files)
    return map(peek, files)
