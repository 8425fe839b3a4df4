"""A version that is being written. Nobody sees it until it is published, and a failure removes it."""

import io
import os
import secrets
import shutil
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import msgspec
from natsort import natsorted

from feedmill.errors import DataError
from feedmill.runtime.workers import Workers
from feedmill.store.artifact import Artifact
from feedmill.store.disk import checksum, flush, make_folder
from feedmill.store.formats import MANIFEST, FileRecord, Manifest, Origin, Producer, State, encode
from feedmill.store.history import History

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

_WRITE_BEHIND_BYTES = 8 << 20


class _WriteBehind(io.FileIO):
    """Sets the disk to work while the job still runs, so that little is left for the final flush."""

    _sent = 0

    def write(self, data: "ReadableBuffer", /) -> int:
        written = super().write(data)
        unsent = self.tell() - self._sent
        if unsent >= _WRITE_BEHIND_BYTES and hasattr(os, "posix_fadvise"):
            # Linux starts writing the dirty pages of the range, and keeps them cached.
            os.posix_fadvise(self.fileno(), self._sent, unsent, os.POSIX_FADV_DONTNEED)
            self._sent += unsent
        return written


class Draft:
    """Write files under ``path``, then ``seal`` and ``publish``, all inside a ``with`` block."""

    def __init__(self, history: History, kind: str, producer: Producer | None) -> None:
        self._history, self._kind, self._producer = history, kind, producer
        self._created = datetime.now(UTC)
        self.version = f"{self._created:%Y%m%dT%H%M%SZ}-{secrets.token_hex(5)}"
        self.path = history.disk.local(history.version_key(self.version))
        #: Numbers for the reference.
        self.stats: dict[str, Any] = {}
        #: Anything else that readers should find in the manifest.
        self.details: dict[str, Any] = {}
        #: The state that this version was derived from, if it is only of use as the next current one.
        self.upon: State | None = None
        #: The published version, after the block.
        self.artifact: Artifact | None = None
        self._side_files: set[str] = set()
        self._inherited: dict[int, FileRecord] = {}  # by inode

    def __enter__(self) -> Self:
        self._entries_before = self._history.length()
        make_folder(self.path)
        return self

    def __exit__(self, *error: object) -> None:
        # The log decides, because an error can arrive just after the entry was written.
        if not any(entry.version == self.version for entry in self._history.entries(self._entries_before)):
            shutil.rmtree(self.path, ignore_errors=True)

    @property
    def reference(self) -> dict[str, Any]:
        if self.artifact is None:
            raise RuntimeError("A version has a reference only after its publish block has ended.")
        return self.artifact.reference

    def create(self, name: str) -> io.BufferedWriter:
        """Open a new file for a long sequential write."""
        return io.BufferedWriter(_WriteBehind(self.path / name, "x"), 1 << 18)

    def write_side_file(self, name: str, data: bytes) -> None:
        """Write a file that holds no rows. A name that starts with ``_`` says so by itself."""
        self._side_files.add(name)
        (self.path / name).write_bytes(data)

    def inherit(self, earlier: Artifact, name: str) -> Path:
        """Link a file of an earlier version into the top folder, and return it. It may be moved, not changed."""
        record = next(file for file in earlier.manifest.files if file.path == name)
        link = self.path / Path(name).name
        os.link(earlier.path / name, link)
        origin = record.origin or Origin(earlier.version, name)
        self._inherited[link.stat().st_ino] = msgspec.structs.replace(record, origin=origin)
        return link

    def seal(self, workers: Workers, **provenance: Any) -> None:
        """Checksum and flush the files, and then write the manifest."""
        paths = natsorted(self.path.rglob("*"), key=str)
        if links := [path for path in paths if path.is_symlink()]:
            raise DataError(f"An artifact holds its own bytes, but {links[0]} is a symbolic link.")
        files = [path for path in paths if path.is_file()]
        if not files:
            raise DataError(f"Nothing was written for {self._history}, so there is nothing to publish.")
        records = list(workers.stage("Checksumming", self._record, files, "files"))
        list(workers.stage("Flushing", flush, [*paths, self.path], "files"))
        manifest = Manifest(
            name=self._history.name,
            partition=self._history.partition,
            version=self.version,
            kind=self._kind,
            created=self._created,
            producer=self._producer,
            files=records,
            stats=self.stats,
            details=self.details,
            **provenance,
        )
        if not self._history.disk.create(f"{self._history.version_key(self.version)}/{MANIFEST}", encode(manifest)):
            raise DataError(f"{MANIFEST} is the store's own file. Leave it out of what you publish.")

    def publish(self, stage: bool = False) -> Artifact:
        sealed = Artifact.load(self.path)
        self.artifact = self._history.record_publish(sealed, self._producer, stage, self.upon)
        return self.artifact

    def _record(self, path: Path) -> FileRecord:
        name = path.relative_to(self.path).as_posix()
        if inherited := self._inherited.get(path.stat().st_ino):
            return msgspec.structs.replace(inherited, path=name)
        side = name in self._side_files or any(part.startswith(("_", ".")) for part in name.split("/"))
        return FileRecord(name, "side" if side else "data", path.stat().st_size, checksum(path))
