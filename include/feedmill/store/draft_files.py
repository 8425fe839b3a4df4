"""The files of a draft: where each comes from, and storing them all when the draft is sealed."""

import os
import shutil
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import BinaryIO, cast

from msgspec.structs import replace

from feedmill.core.ordering import natural_sorted
from feedmill.core.workers import Workers
from feedmill.errors import ConflictError, DamagedError, DataError
from feedmill.store.artifact import Artifact
from feedmill.store.draft_uploads import DraftUploads
from feedmill.store.durable import flush
from feedmill.store.formats import MANIFEST, FileOrigin, FileRecord
from feedmill.store.history import History
from feedmill.store.known_files import KnownFiles
from feedmill.store.links import link_with_room_for_another, share_with_group
from feedmill.store.object_storage import ObjectStorage
from feedmill.store.storage import checksum


class DraftFiles:
    """The files of one draft. ``Draft`` documents the ways to add one.

    Inherited files are in the workspace, and so are written ones, unless they were uploaded as they were written.
    Carried and adopted ones need not be: their records are complete from the start.
    """

    def __init__(self, history: History, version: str, workspace: Path) -> None:
        self._history = history
        self._storage = history.storage
        self._version = version
        self._key = history.version_key(version)
        self._workspace = workspace
        self._carried: dict[str, FileRecord] = {}
        self.known = KnownFiles()
        #: Those whose names do not say that they are side files.
        self.side_files: set[str] = set()
        #: The versions whose removal would take files from this one.
        self.needs = {version}
        #: The names of files that were handed to the draft, and so must be there in the end.
        self._expected: set[str] = set()
        #: Held open, the workspace can be told from a new folder that has taken its place.
        self._workspace_descriptor = os.open(workspace, os.O_RDONLY)
        self._uploads = DraftUploads(self._storage, self._key) if isinstance(self._storage, ObjectStorage) else None

    @property
    def can_upload(self) -> bool:
        return self._uploads is not None

    def close(self) -> None:
        os.close(self._workspace_descriptor)

    def expect(self, name: str) -> None:
        """Note a file without which the draft must not be sealed."""
        self._expected.add(Path(name).as_posix())

    def upload(self, name: str) -> BinaryIO:
        """Open a new file that goes straight to the bucket."""
        assert self._uploads is not None
        return cast(BinaryIO, self._uploads.create(Path(name).as_posix()))

    def inherit(self, earlier: Artifact, name: str) -> Path:
        link = self._workspace / Path(name).name
        link_with_room_for_another(earlier.file(name), link)
        self.known.note_inherited(link, self._take_over(earlier, name))
        return link

    def carry(self, earlier: Artifact, name: str, new_name: str) -> None:
        record = replace(self._take_over(earlier, name), path=new_name)
        if not record.at_origin:
            self._storage.copy(earlier.key_of(name), f"{self._key}/{new_name}")
        self._carried[new_name] = record

    def adopt(self, version: str, record: FileRecord, new_name: str, needs: Iterable[str]) -> None:
        new_record = replace(record, path=new_name)
        if record.at_origin and record.origin:
            self.needs.update(set(needs) - {version})
        else:
            if self._uploads:
                self._uploads.may_have_stored = True
            self._storage.copy(f"{self._history.version_key(version)}/{record.path}", f"{self._key}/{new_name}")
        self._carried[new_name] = new_record

    def discard(self, kept_folder: str) -> None:
        """Remove every file but those written to one top-level folder."""
        for path in self._workspace.iterdir():
            if path.name == kept_folder:
                continue
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            else:
                path.unlink()
        if self._uploads:
            self._uploads.discard()
        self.known.keep_only(self._workspace.rglob("*"))
        self._carried.clear()
        self._expected.clear()
        self.side_files.clear()
        self.needs = {self._version}

    def remove(self) -> None:
        """Remove all that was stored."""
        if self._uploads:
            self._uploads.discard()
        else:
            self._storage.remove_folder(self._key)

    def store(self, workers: Workers) -> list[FileRecord]:
        """Checksum the new files and make them durable. Returns the records of all files, in natural order."""
        paths = self._checked_paths()
        files = [path for path in paths if path.is_file() and self._name_of(path) not in self._carried]
        inherited = self.known.match_inherited(files)
        new_files = [path for path in files if path not in inherited]
        records = [replace(record, path=self._name_of(path)) for path, record in inherited.items()]
        records += self._carried.values()
        if self._uploads:
            records += self._upload(self._uploads, new_files, workers)
        else:
            records += workers.map_with_progress("Storing", partial(self._flush_file, workers), new_files, "files")
            for folder in [*filter(Path.is_dir, paths), self._workspace]:
                share_with_group(folder, self._workspace)
                flush(folder)

        self._raise_if_workspace_is_lost()
        if missing := self._expected - {record.path for record in records}:
            raise self._loss_of(min(missing))
        if not records:
            raise DataError(f"Nothing was written for {self._history}, so there is nothing to publish.")
        return natural_sorted(self.check_stored(records), key=lambda record: record.path)

    def check_stored(self, records: list[FileRecord]) -> list[FileRecord]:
        """Raise an error unless the storage has each file at its size. Returns the records with their ETags."""
        listed = self._storage.files(self._key)
        completed = []
        for record in records:
            if record.at_origin:
                completed.append(record)
                continue
            stored = listed.get(f"{self._key}/{record.path}")
            if stored is None or stored.size != record.size:
                raise self._loss_of(record.path) if self._storage.is_local or stored else self._pruned(record.path)
            completed.append(replace(record, etag=stored.etag))
        return completed

    def _take_over(self, earlier: Artifact, name: str) -> FileRecord:
        """Return the record for a file of an earlier version, and note whether this draft now needs that version."""
        record = earlier.record(name)
        if self._storage.is_local:
            # A hard link needs nothing else to stay. The origin only tells readers that the bytes are the same.
            return replace(record, origin=record.origin or FileOrigin(earlier.version, name), at_origin=False)
        self.needs.add(earlier.version)
        if record.at_origin and record.origin:
            return record
        return replace(record, origin=FileOrigin(earlier.version, name), at_origin=True)

    def _checked_paths(self) -> list[Path]:
        """Return the workspace's files and folders, or raise DataError if one cannot be published."""
        self._raise_if_workspace_is_lost()
        paths = list(self._workspace.rglob("*"))
        for path in paths:
            if path.is_symlink():
                raise DataError(f"An artifact holds its own bytes, but {path} is a symbolic link.")
        if (self._workspace / MANIFEST).exists():
            raise DataError(f"{MANIFEST} is the store's own file. Leave it out of what you publish.")
        return paths

    def _name_of(self, path: Path) -> str:
        return path.relative_to(self._workspace).as_posix()

    def _flush_file(self, workers: Workers, path: Path) -> FileRecord:
        size = path.stat().st_size
        xxh3 = self.known.checksum_of(path)
        if xxh3 is None:
            with path.open("rb") as file:
                xxh3 = checksum(file, lambda _: workers.raise_if_cancelled())
        share_with_group(path, self._workspace)
        flush(path)
        return self._new_record(self._name_of(path), size, xxh3)

    def _upload(self, uploads: DraftUploads, paths: list[Path], workers: Workers) -> list[FileRecord]:
        """Upload local files, and return the records of all uploads once they have arrived."""

        def send(path: Path) -> None:
            uploads.send(path, self._name_of(path), workers.raise_if_cancelled)

        try:
            for _ in workers.map_with_progress("Storing", send, paths, "files"):
                pass
            arrived = uploads.wait()
        except FileNotFoundError as error:
            # A prune has ended an upload in parts, unless it is a local file that has gone.
            lost = [self._name_of(path) for path in paths if not path.exists()]
            raise (self._loss_of(lost[0]) if lost else self._pruned("A file")) from error
        # The checksum from when a file was written also shows what has happened to it since.
        known = {self._name_of(path): self.known.checksum_of(path) for path in paths}
        return [self._new_record(name, size, known.get(name) or xxh3) for name, size, xxh3 in arrived]

    def _new_record(self, name: str, size: int, xxh3: str) -> FileRecord:
        is_hidden = any(part.startswith(("_", ".")) for part in name.split("/"))
        is_side_file = is_hidden or name in self.side_files
        return FileRecord(name, "side" if is_side_file else "data", size, xxh3)

    def _raise_if_workspace_is_lost(self) -> None:
        try:
            is_the_same = os.path.samestat(os.fstat(self._workspace_descriptor), self._workspace.stat())
        except OSError:
            is_the_same = False
        if not is_the_same:
            raise self._loss_of(f"The folder {self._workspace}")

    def _loss_of(self, what: str) -> DamagedError:
        return DamagedError(
            f"{what} was removed or changed while this run was writing {self._history}. Nothing was published."
        )

    def _pruned(self, what: str) -> ConflictError:
        return ConflictError(f"{what} of {self._history} was removed while this run was storing it.")
