"""A version that is being written. Nobody sees it until it is published, and a failure removes it."""

import io
import os
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, BinaryIO, Self, cast

from msgspec.structs import replace

from feedmill.core.workers import Workers
from feedmill.errors import ConflictError, NotCurrentError
from feedmill.store.artifact import Artifact
from feedmill.store.draft_files import DraftFiles
from feedmill.store.formats import MANIFEST, FileRecord, Manifest, Producer, State, decode, encode, new_version
from feedmill.store.history import History

#: The folder of a draft in which a job's stages leave files for each other.
EXCHANGE = "_exchange"


class Draft:
    """A new version. Write files under ``path``, then ``seal`` and ``publish``, all inside a ``with`` block."""

    #: A local folder.
    path: Path
    #: How long the log was when the work began.
    since: int
    _files: DraftFiles
    _sealed: Artifact

    def __init__(self, history: History, kind: str, producer: Producer | None) -> None:
        self._history = history
        self._storage = history.storage
        self._kind = kind
        self._producer = producer
        self._created = datetime.now(UTC)
        self.version = new_version()
        self._key = history.version_key(self.version)
        self._workspace = ExitStack()
        self._last_file_bytes = 0
        self._manifest: Manifest | None = None
        #: Numbers for the reference.
        self.stats: dict[str, Any] = {}
        #: Anything else that readers should find in the manifest.
        self.details: dict[str, Any] = {}
        #: The state that this version was derived from, if it is only of use as the next current one.
        self.based_on: State | None = None
        #: The published version, after the block.
        self.artifact: Artifact | None = None
        #: Whether its files stay after the block. Only a prune then removes them.
        self.kept = False

    def __enter__(self) -> Self:
        self.since = self._history.length()
        self.path = self._workspace.enter_context(self._storage.workspace(self._key))
        self._files = DraftFiles(self._history, self.version, self.path)
        self._workspace.callback(self._files.close)
        return self

    def __exit__(self, *error: object) -> None:
        with self._workspace, suppress(OSError):
            if not self.kept:
                self._files.remove()

    @property
    def reference(self) -> dict[str, Any]:
        """The published version's reference."""
        if self.artifact is None:
            raise RuntimeError("A version has a reference only after its publish block has ended.")
        return self.artifact.reference

    @property
    def needs(self) -> list[str]:
        """The versions whose removal would take files from this one, itself included."""
        return sorted(self._files.needs)

    def create(self, name: str, local: bool = False) -> BinaryIO:
        """Open a new file for a long sequential write. It must not be moved, changed or removed afterwards.

        :param local: Whether the job needs it under ``path``, to seek in it or read it back. Otherwise, on object
            storage, it is uploaded as it is written and never lies on this machine.
        """
        if name.startswith(f"{EXCHANGE}/"):
            local = True  # Later stages of the same task read it.
        else:
            self._files.expect(name)
        if self._files.can_upload and not local:
            return self._files.upload(name)

        from feedmill.compute.direct_io import DirectWriter  # It loads numpy.

        path = self.path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        # A job's parts are alike, so after a large one the next bypasses the page cache from its start.
        writer = DirectWriter(io.FileIO(path, "x"), on_close=self._note_closed, expected_bytes=self._last_file_bytes)
        return cast(BinaryIO, writer)

    def know_checksum(self, file: int | Path, xxh3: str) -> None:
        """Spare reading a finished file again. It may be moved, and is read after all if it is changed."""
        self._files.known.note_checksum(file, xxh3)

    def write_side_file(self, name: str, data: bytes) -> None:
        """Write a file that holds no rows. A name that starts with ``_`` says so by itself."""
        self._files.side_files.add(name)
        self._files.expect(name)
        (self.path / name).write_bytes(data)

    def inherit(self, earlier: Artifact, name: str) -> Path:
        """Link a file of an earlier version into the top folder, and return it. It may be moved, not changed."""
        return self._files.inherit(earlier, name)

    def carry(self, earlier: Artifact, name: str, new_name: str | None = None) -> None:
        """Take over a file of an earlier version of this name and partition, without fetching or copying it."""
        self._files.carry(earlier, name, new_name or name)

    def adopt(self, version: str, record: FileRecord, new_name: str, needs: Iterable[str]) -> None:
        """Take over a file of a shard's draft, which was sealed and will not be published. It is safe on threads.

        :param version: The shard's draft, whose manifest holds ``record``.
        :param needs: That draft's ``needs``.
        """
        self._files.adopt(version, record, new_name, needs)

    def discard_files(self) -> None:
        """Remove all that was written, carried, inherited or adopted so far, except the folder ``_exchange``."""
        self._files.discard(kept_folder=EXCHANGE)

    def store_files(self, workers: Workers, **provenance: Any) -> Artifact:
        """Checksum the files and store them durably. Returns them as an artifact, which has no stored manifest yet.

        No file may be added or changed after this.

        :param provenance: The manifest's optional fields, such as ``settings`` and ``inputs``.
        """
        self._manifest = Manifest(
            name=self._history.name,
            partition=self._history.partition,
            version=self.version,
            kind=self._kind,
            created=self._created,
            producer=self._producer,
            files=self._files.store(workers),
            stats=self.stats,
            details=self.details,
            **provenance,
        )
        return self._as_read(encode(self._manifest))

    def seal(self, workers: Workers, **provenance: Any) -> Artifact:
        """Store the files, unless ``store_files`` has, and then write the manifest.

        :param provenance: Optional fields of the manifest, beside those that ``store_files`` was given.
        """
        if self._manifest is None:
            self.store_files(workers)
        else:
            self._files.check_stored(self._manifest.files)
        assert self._manifest is not None
        data = encode(replace(self._manifest, stats=self.stats, details=self.details, **provenance))
        self._storage.create(f"{self._key}/{MANIFEST}", data)
        self._sealed = self._as_read(data)
        return self._sealed

    def publish(self, stage: bool = False, rejected: bool = False) -> Artifact:
        """Add the sealed version to the log.

        :param stage: Whether it waits for a promotion.
        :param rejected: Whether it has failed a check, and so must not become current.
        """
        # An entry can land although its write seems to fail, so from here on only a clear refusal removes files.
        self.kept = True
        try:
            self.artifact = self._history.record_publish(
                self._sealed, self._producer, stage, self.based_on, self.needs, self.since, rejected=rejected
            )
        except (ConflictError, NotCurrentError):
            self.kept = any(entry.version == self.version for entry in self._history.entries(self.since))
            raise
        return self.artifact

    def _note_closed(self, descriptor: int, xxh3: str) -> None:
        self._last_file_bytes = os.fstat(descriptor).st_size
        self.know_checksum(descriptor, xxh3)

    def _as_read(self, manifest: bytes) -> Artifact:
        """Return the draft with a manifest that was decoded again, so that its values are those that readers get."""
        return Artifact(self._storage, self._key, decode(manifest, Manifest, MANIFEST))
