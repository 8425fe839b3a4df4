"""One immutable version of a name, and the ways to read and verify its files."""

import io
import os
import posixpath
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, Self

from feedmill.core.workers import Workers
from feedmill.errors import DamagedError, DataError, MissingError
from feedmill.store import leases
from feedmill.store.backends import check_store_url, storage_at
from feedmill.store.cache.copies import checked_copy, version_folder
from feedmill.store.cache.layout import require_room
from feedmill.store.formats import MANIFEST, VERSION, FileRecord, Manifest, Parent, Reason, decode
from feedmill.store.links import link_or_copy
from feedmill.store.remote import FileSystems, default_file_system, network_errors
from feedmill.store.status import REASONS
from feedmill.store.storage import Storage, StoredFile, checksum

_MAX_DAMAGED_FILES_NAMED = 10
_FOLDER_IN_STORE = re.compile(r"(.*?[^/:])/([^/]+(?:/partitions/[^/]+)?/versions/[^/]+)")


class _FileIndex:
    """An artifact's files by name, and where this machine has them.

    These are not cached properties of the artifact. On Python 3.11 those share one lock, which a child that is
    forked at the wrong moment would wait on for ever.
    """

    def __init__(self, storage: Storage, manifest: Manifest) -> None:
        self.records = {file.path: file for file in manifest.files}
        #: Whether the version's own folder is local and has every file. In a store copied from S3 it may not.
        self.is_in_place = storage.is_local and not any(file.at_origin for file in manifest.files)
        #: Otherwise, its folder in the cache, once that is needed, and the files that are linked there so far.
        self.cache_folder: Path | None = None
        self.linked: set[str] = set()


@dataclass(frozen=True, repr=False)
class Artifact:
    """One version: its manifest, and access to its files."""

    storage: Storage
    #: Its folder in the storage.
    key: str
    manifest: Manifest
    #: Why the publish that returned it did not make it current, if so.
    not_current: Reason | None = None
    #: Whether the publish, the promotion or the rollback that returned it moved the current version.
    moved: bool = False
    #: Whether the promotion that returned it has left its name held.
    held: bool = False
    #: Whether it was asked for as the current version of its name.
    was_found_current: bool = field(default=False, compare=False)
    _index: _FileIndex = field(init=False, compare=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "_index", _FileIndex(self.storage, self.manifest))

    def __repr__(self) -> str:
        partition = "" if self.partition is None else f"/{self.partition}"
        return f"artifact://{self.name}{partition}@{self.version}"

    @classmethod
    def stored(cls, storage: Storage, key: str) -> Self:
        """Return the version in a folder of a storage."""
        manifest_key = f"{key}/{MANIFEST}"
        try:
            data = storage.read(manifest_key)
        except FileNotFoundError:
            raise MissingError(f"There is no artifact at {storage.url_of(key)}. It may have been pruned.") from None
        manifest = decode(data, Manifest, storage.url_of(manifest_key))
        if not VERSION.fullmatch(manifest.version):
            raise DamagedError(f"The manifest of {storage.url_of(key)} is damaged: it names no version.")
        return cls(storage, key, manifest)

    @classmethod
    def load(cls, uri: str | os.PathLike[str], file_systems: FileSystems = default_file_system) -> Self:
        """Return the version in a folder, whatever store that is in."""
        if "://" in str(uri):
            location = str(uri).rstrip("/")
            check_store_url(location)  # Before it is split, perhaps in the middle of a secret.
        else:
            location = os.path.abspath(uri)
        # If the folder lies in a store, the storage must reach the log and the leases beside it.
        in_store = _FOLDER_IN_STORE.fullmatch(location)
        root, key = in_store.groups() if in_store else posixpath.split(location)
        return cls.stored(storage_at(root, file_systems), key)

    # What the manifest says

    @property
    def name(self) -> str:
        return self.manifest.name

    @property
    def partition(self) -> str | None:
        return self.manifest.partition

    @property
    def version(self) -> str:
        return self.manifest.version

    @property
    def kind(self) -> str:
        return self.manifest.kind

    @property
    def uri(self) -> str:
        return self.storage.url_of(self.key)

    @property
    def stats(self) -> dict[str, Any]:
        return self.manifest.stats

    @property
    def details(self) -> dict[str, Any]:
        return self.manifest.details

    @property
    def reference(self) -> dict[str, Any]:
        """The small JSON value that stands for it in an XCom or on standard output."""
        reference: dict[str, Any] = {"name": self.name, "version": self.version, "uri": self.uri, "stats": self.stats}
        if self.partition is not None:
            reference["partition"] = self.partition
        if self.not_current:
            reference["not_current"] = REASONS[self.not_current]
        if self.held:
            reference["held"] = True
        return reference

    def as_parent(self, role: str | None = None) -> Parent:
        """Return how the manifest of a version that was made from this one names it."""
        return Parent(self.name, self.partition, self.version, role)

    def expect(self, kind: str) -> Self:
        """Return the artifact if it is of that kind, or else raise DataError."""
        if self.kind != kind:
            raise DataError(f"Expected an artifact of kind {kind}, but {self} is of kind {self.kind}.")
        return self

    def has(self, name: str) -> bool:
        """Return whether the manifest lists a file."""
        return name in self._index.records

    def record(self, name: str) -> FileRecord:
        """Return what the manifest says of a file."""
        if not self.has(name):
            raise MissingError(f"{self} has no file {name}.")
        return self._index.records[name]

    def key_of(self, name: str) -> str:
        """Return where a file's bytes are stored."""
        record = self.record(name)
        if record.at_origin and record.origin:
            return f"{self._sibling_key(record.origin.version)}/{record.origin.path}"
        return f"{self.key}/{name}"

    # Keeping

    def lease(self) -> leases.Lease:
        """Keep every prune from this version until the lease is released or dropped.

        Raises PrunedError if a prune was quicker.
        """
        return leases.take_lease(self.storage, self.key)

    def reserve(self, holder: str, seconds: float) -> None:
        """Keep every prune from this version for a time in which no process lives to renew a lease."""
        leases.reserve(self.storage, self.key, holder, seconds)

    def end_reservation(self, holder: str) -> None:
        leases.end_reservation(self.storage, self.key, holder)

    # Reading

    @property
    def path(self) -> Path:
        """A local folder that holds all of its files.

        From S3 they are fetched and checked on first use, and stay in the cache while this object lives.
        """
        if self._index.is_in_place:
            return Path(self.uri)
        missing = self._index.records.keys() - self._index.linked
        if missing:
            require_room(sum(file.size for file in self.manifest.files), self)
            with Workers() as workers:
                list(workers.map(partial(self.file, check=workers.raise_if_cancelled), missing))
        return self._cache_folder()

    @property
    def data_files(self) -> list[Path]:
        """The local paths of the files that hold rows, in order."""
        return [self.path / file.path for file in self.manifest.files if file.role == "data"]

    def file(self, name: str, check: Callable[[], None] = lambda: None) -> Path:
        """Return ``path / name``, but fetch only that file. A download calls ``check``, which may stop it."""
        if self._index.is_in_place:
            return Path(self.uri, name)
        link = self._cache_folder() / name
        link.parent.mkdir(parents=True, exist_ok=True)
        with self._cached_copy(name, check) as copy:
            if link.exists() and not link.samefile(copy):
                link.unlink()  # Its copy was found damaged, and has been replaced.
            with suppress(FileExistsError):
                link_or_copy(copy, link)
        self._index.linked.add(name)
        return link

    def open(self, name: str) -> BinaryIO:
        """Open one file where it is stored, to read a little of it. What it gives is not checked."""
        return self.storage.open(self.key_of(name), self.record(name).size)

    def open_whole(self, name: str, check: Callable[[], None] = lambda: None) -> BinaryIO:
        """Open one file. From S3 it is fetched and checked first, and holds no room in the cache once closed."""
        if self._index.is_in_place:
            return self.open(name)
        with self._cached_copy(name, check) as copy:
            return copy.open("rb")

    def read(self, name: str) -> bytes:
        """Return a small file's bytes, checked."""
        data = self.storage.read(self.key_of(name))
        if checksum(io.BytesIO(data)) != self.record(name).xxh3:
            raise DamagedError(f"{self} is damaged: {name} has changed.")
        return data

    def _sibling_key(self, other_version: str) -> str:
        return posixpath.join(posixpath.dirname(self.key), other_version)

    def _cache_folder(self) -> Path:
        # Threads that race here take a lease each, which does no harm.
        if self._index.cache_folder is None:
            self._index.cache_folder = version_folder(self.version, holder=self)
        return self._index.cache_folder

    @contextmanager
    def _cached_copy(self, name: str, check: Callable[[], None]) -> Iterator[Path]:
        try:
            with network_errors(), checked_copy(self.record(name), partial(self.open, name), check) as copy:
                yield copy
        except DamagedError as error:
            raise DamagedError(f"{self} is damaged: {error}.") from None
        except FileNotFoundError:
            raise DamagedError(f"{self} is damaged or was pruned: {name} is missing.") from None

    # Verifying

    def verify(self, workers: Workers | None = None, every_byte: bool = False) -> Self:
        """Compare every file with the manifest. On S3 an unchanged ETag is proof enough, unless ``every_byte``."""
        if workers is None:
            with Workers() as new_workers:
                return self.verify(new_workers, every_byte)
        read_all = every_byte or self.storage.is_local
        to_read = self.manifest.files if read_all else self._files_without_same_etag()
        findings = workers.map(partial(self._damage_of, workers), to_read)
        damage = [finding for finding in findings if finding]
        if damage:
            raise DamagedError(f"{self} is damaged: {', '.join(damage[:_MAX_DAMAGED_FILES_NAMED])}.")
        return self

    def _files_without_same_etag(self) -> list[FileRecord]:
        """Return the files that a listing does not show to be unchanged."""
        folders = {self._sibling_key(file.origin.version) for file in self.manifest.files if file.origin}
        listed: dict[str, StoredFile] = {}
        for folder in folders | {self.key}:
            listed |= self.storage.files(folder)
        unproven = []
        for file in self.manifest.files:
            stored = listed.get(self.key_of(file.path))
            if not file.etag or stored is None or stored.etag != file.etag:
                unproven.append(file)
        return unproven

    @network_errors()
    def _damage_of(self, workers: Workers, file: FileRecord) -> str | None:
        """Read a file, and say what is wrong with it, if anything."""
        try:
            with self.open(file.path) as stream:
                found = checksum(stream, lambda _: workers.raise_if_cancelled())
        except (FileNotFoundError, IsADirectoryError):
            return f"{file.path} is missing"
        return None if found == file.xxh3 else f"{file.path} has changed"
