"""Input files, on any file system that fsspec knows."""

import glob
import os
import posixpath
import re
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, BinaryIO, Self, TypeVar, cast

from fsspec import AbstractFileSystem
from fsspec.implementations.local import LocalFileSystem
from natsort import natsort_keygen

from feedmill.errors import DataError, MissingError, SettingsError
from feedmill.runtime.workers import Workers
from feedmill.sources.content import CODECS, content_of
from feedmill.sources.notation import Notation
from feedmill.store.artifact import Artifact
from feedmill.store.bucket import Bucket
from feedmill.store.remote import open_stream, without_credentials

Seen = TypeVar("Seen")

LOCAL = LocalFileSystem()

#: Of a file that is read whole, such as a spec or a file list.
MAX_WHOLE_BYTES = 64 << 20
#: How deep lists and objects can nest, in JSON and in YAML.
MAX_DEPTH = 32

# A listing costs about as much for a thousand files as a look does for a hundred.
_LOOKS_WORTH_A_LISTING = 100
_LITTER = {"thumbs.db", "desktop.ini"}


@dataclass(frozen=True)
class InputFile:
    fs: AbstractFileSystem
    path: str
    size: int
    #: Changes whenever the content may have.
    identity: str
    notation: Notation = field(default=Notation(), compare=False, kw_only=True)

    @classmethod
    def at(cls, fs: AbstractFileSystem, path: str, info: dict[str, Any] | None = None) -> Self:
        """Look at a file. Raises FileNotFoundError if it is not there."""
        if isinstance(fs, LocalFileSystem):
            stat = os.stat(path)
            return cls(fs, path, stat.st_size, f"{stat.st_mtime_ns}:{stat.st_ctime_ns}:{stat.st_ino}")
        # A listing can word a file's age otherwise than a look at that file, but an ETag is the same in both.
        info = info if info and info.get("ETag") else fs.info(path)
        marks = ("ETag", "etag", "mtime", "LastModified", "updated", "created")
        # A server that tells nothing of a file's age gives no ground for reuse.
        identity = next((str(info[mark]) for mark in marks if info.get(mark)), "")
        return cls(fs, path, info["size"] or 0, identity)

    @property
    def is_local(self) -> bool:
        return isinstance(self.fs, LocalFileSystem)

    @cached_property
    def url(self) -> str:
        """Its name in messages and manifests."""
        return self.path if self.is_local else without_credentials(self.fs.unstrip_protocol(self.path))

    @property
    def name(self) -> str:
        return posixpath.basename(self.url)

    @cached_property
    def suffix(self) -> str:
        return posixpath.splitext(self.name)[1].lower()

    @property
    def codec(self) -> str | None:
        return CODECS.get(self.suffix)

    @property
    def is_plain(self) -> bool:
        """Whether its content is its stored bytes, so that it can be read from any place on."""
        return self.codec is None and not self.notation.is_transcoded

    def open_stored(self) -> BinaryIO:
        """Open the bytes as they are stored."""
        return open(self.path, "rb") if self.is_local else open_stream(self.fs, self.path, self.size)

    def for_a_glance(self) -> "InputFile":
        """Return the same file, for reading only a little of it."""
        return self

    @contextmanager
    def open(self) -> Iterator[BinaryIO]:
        """Open the content, decompressed and in UTF-8."""
        with self.open_stored() as stored, content_of(stored, self.codec, self.notation, self.url) as content:
            yield content

    def read(self) -> bytes:
        with self.open() as content:
            data = content.read(MAX_WHOLE_BYTES + 1)
        if len(data) > MAX_WHOLE_BYTES:
            raise DataError(f"{self.url} is larger than the limit of {MAX_WHOLE_BYTES >> 20} MiB.")
        return data


@dataclass(frozen=True)
class RemoteArtifactFile(InputFile):
    """A file of an artifact on S3. It is fetched and checked when it is opened, so a shard fetches only its own."""

    fetch: Callable[[], BinaryIO]
    #: Where its bytes are, which is not ``path`` if it was inherited.
    stored_at: str

    @classmethod
    def of(cls, artifact: Artifact, name: str, check: Callable[[], None]) -> Self:
        record, storage = artifact.record(name), cast(Bucket, artifact.storage)
        path, stored_at = (storage.path_of(key) for key in (f"{artifact.key}/{name}", artifact.key_of(name)))
        return cls(storage.fs, path, record.size, record.xxh3, partial(artifact.open_whole, name, check), stored_at)

    def open_stored(self) -> BinaryIO:
        return self.fetch()

    def for_a_glance(self) -> InputFile:
        return InputFile(self.fs, self.stored_at, self.size, self.identity)


class Lookout:
    """Looks at many files, from any thread. Once it is asked about enough in a folder on S3, it lists them all.

    What it says can be as old as it is.
    """

    def __init__(self) -> None:
        self._asked: Counter[tuple[AbstractFileSystem, str]] = Counter()
        self._listed: dict[tuple[AbstractFileSystem, str], dict[str, InputFile]] = {}
        self._lock = threading.Lock()

    def find(self, fs: AbstractFileSystem, path: str) -> InputFile | None:
        """Return None unless it is a file."""
        if "s3" in fs.protocol and (listed := self._listing(fs, posixpath.dirname(path))) is not None:
            return listed.get(path)
        try:
            if isinstance(fs, LocalFileSystem):
                return InputFile.at(fs, path)
            info = fs.info(path)
            return InputFile.at(fs, path, info) if info["type"] == "file" else None
        except FileNotFoundError:
            return None

    def _listing(self, fs: AbstractFileSystem, folder: str) -> dict[str, InputFile] | None:
        with self._lock:
            self._asked[fs, folder] += 1
            if self._asked[fs, folder] == _LOOKS_WORTH_A_LISTING:
                # Some keys may read files and not list them.
                with suppress(PermissionError):
                    found = [it for it in _ls(fs, folder) if it["type"] == "file"]
                    self._listed[fs, folder] = {it["name"]: InputFile.at(fs, it["name"], it) for it in found}
            return self._listed.get((fs, folder))


def _ls(fs: AbstractFileSystem, folder: str) -> list[dict[str, Any]]:
    try:
        return fs.ls(folder, detail=True, refresh=True)
    except FileNotFoundError:
        return []
    finally:
        fs.invalidate_cache(folder)  # fsspec would search its copy from the start for every file.


def map_files(workers: Workers, look: Callable[[InputFile], Seen], files: Sequence[InputFile]) -> Iterator[Seen]:
    """Take a short look at each file, in order. Threads only pay where each look waits for a server."""
    return map(look, files) if all(file.is_local for file in files) else workers.map_waiting(look, files)


def _is_hidden(name: str) -> bool:
    """Whether it is one of the files that Spark, macOS or Windows leave beside the data."""
    return name.startswith(("_", ".")) or name.lower() in _LITTER


def _raise(error: OSError) -> None:
    raise error


def local_paths_under(folder: str) -> Iterator[str]:
    """Yield the files in a local folder and its subfolders, in no order."""
    # fsspec would pass over a linked or unreadable subfolder in silence.
    for parent, subfolders, names in os.walk(folder, onerror=_raise, followlinks=True):
        subfolders[:] = [name for name in subfolders if not _is_hidden(name)]
        yield from (f"{parent}/{name}" for name in names if not _is_hidden(name))


def files_under(fs: AbstractFileSystem, folder: str) -> list[InputFile]:
    """Return the files in a folder and its subfolders, in natural order."""
    files = []
    if isinstance(fs, LocalFileSystem):
        files = [InputFile.at(fs, path) for path in local_paths_under(folder)]
    else:
        for path, info in fs.find(folder, detail=True).items():
            # S3 consoles stand for a folder with an empty object whose name ends in a slash.
            is_file = info["type"] != "directory" and not path.endswith("/")
            if is_file and not any(map(_is_hidden, posixpath.relpath(path, folder).split("/"))):
                files.append(InputFile.at(fs, path, info))
        fs.invalidate_cache()
    return _in_natural_order(files)


def before_wildcards(pattern: str) -> str:
    """Return the folder that a glob starts in."""
    return posixpath.dirname(re.split(r"[*?\[]", pattern)[0])


def files_at(fs: AbstractFileSystem, path: str) -> list[InputFile]:
    """Return the files that a file's name, a folder's or a glob stands for."""
    fs.invalidate_cache()
    if fs.isfile(path):
        return [InputFile.at(fs, path)]
    if fs.isdir(path):
        return files_under(fs, path)
    if isinstance(fs, LocalFileSystem) and os.path.exists(path):
        raise SettingsError(f"{path} is a pipe or a device. A source must be a file that can be read twice.")
    if not glob.has_magic(path):
        raise MissingError(f"{without_credentials(fs.unstrip_protocol(path)).removeprefix('file://')} does not exist.")
    # Only what a wildcard matched can be hidden: the folders before it were named on purpose.
    named = len(before_wildcards(path))
    files = {}
    for match, info in fs.glob(path, detail=True).items():
        if not any(map(_is_hidden, match[named:].split("/"))):
            is_folder = info["type"] == "directory" or (info["type"] != "file" and fs.isdir(match))
            found = files_under(fs, match) if is_folder else [InputFile.at(fs, match, info)]
            files.update({file.path: file for file in found})
    return _in_natural_order(list(files.values()))


def _in_natural_order(files: list[InputFile]) -> list[InputFile]:
    natural = natsort_keygen()
    return sorted(files, key=lambda file: (natural(file.path), file.path))
