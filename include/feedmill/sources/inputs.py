"""Everything that one run of a job reads."""

import os
import posixpath
import secrets
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fsspec import AbstractFileSystem

from feedmill.errors import DataError, InputChangedError, MissingError, SettingsError
from feedmill.runtime.workers import Workers
from feedmill.sources.files import LOCAL, FileSystems, InputFile, before_wildcards, files_at, without_credentials
from feedmill.store.address import SCHEME
from feedmill.store.artifact import Artifact
from feedmill.store.formats import MANIFEST, InputRecord
from feedmill.store.numbering import Numbering
from feedmill.store.store import Store


@dataclass(frozen=True)
class Origin:
    """One file, folder, glob or artifact of a source."""

    files: list[InputFile]
    artifact: Artifact | None = None
    #: Where it was asked for, unless it is an artifact.
    path: str | None = None

    @property
    def folder(self) -> str:
        """The folder that was asked for, or the one that the file or the glob starts in."""
        path = self.path or str(self.artifact and self.artifact.path)
        if any(file.path.startswith(f"{path}/") for file in self.files):
            return path
        return posixpath.dirname(path) if self.files[0].path == path else before_wildcards(path)


@dataclass(frozen=True)
class Source:
    origins: list[Origin]

    @property
    def files(self) -> list[InputFile]:
        return [file for origin in self.origins for file in origin.files]

    def artifact(self, kind: str) -> Artifact:
        """Return the one artifact that the source must be."""
        if len(self.origins) != 1 or self.origins[0].artifact is None:
            raise DataError(f"The source must be one artifact of kind {kind}, such as {SCHEME}NAME.")
        return self.origins[0].artifact.expect(kind)


class Inputs:
    """Finds a job's inputs and remembers them: for its manifest, for reuse, and to see if one changes."""

    def __init__(self, store: Store, workers: Workers, file_systems: FileSystems) -> None:
        self._store, self._workers, self._file_systems = store, workers, file_systems
        self._files: dict[str, InputFile] = {}
        self._artifacts: list[Artifact] = []
        self._numberings: list[Numbering] = []
        #: What was asked for and found, in order: the same files in other roles make other rows.
        self._trail: list[Any] = []

    @property
    def artifacts(self) -> list[Artifact]:
        return self._artifacts + [table.artifact for table in self._numberings if table.artifact]

    def find(self, source: Any) -> Source:
        """Return what a file, a folder, a glob, a URL, an artifact or a list of those holds."""
        self._trail.append("source")
        origins = list(self._origins(source))
        if not origins:
            raise MissingError("The source is an empty list.")
        return Source(origins)

    def find_one(self, source: Any) -> InputFile:
        file, *others = self.find(source).files
        if others:
            raise SettingsError(f"Expected one file, but found {file.url} and {len(others)} more.")
        return file

    def file(self, fs: AbstractFileSystem, path: str) -> InputFile | None:
        """Return a file that another input names, or None if it is not there."""
        if not fs.isfile(path):
            self._trail.append(None)
            return None
        file = InputFile.at(fs, path)
        self._remember(file)
        return file

    def note(self, value: Any) -> None:
        """Count a JSON value as an input, such as a spec that need not have come from a file."""
        self._trail.append(value)

    def numbering(self, name: str) -> Numbering:
        self._numberings.append(Numbering(self._store.history(name)))
        return self._numberings[-1]

    def records(self) -> list[InputRecord]:
        return [InputRecord(url, file.size, file.identity) for url, file in self._files.items()]

    def identities(self) -> list[Any]:
        return [self._trail, [artifact.version for artifact in self.artifacts]]

    def check_unchanged(self) -> None:
        for fs in {file.fs for file in self._files.values()}:
            fs.invalidate_cache()
        for file in self._files.values():
            self._workers.check()
            try:
                unchanged = InputFile.at(file.fs, file.path) == file
            except FileNotFoundError:
                unchanged = False
            if not unchanged:
                raise InputChangedError(f"{file.url} changed while it was being read. Nothing was published.")

    def _remember(self, file: InputFile) -> None:
        self._files.setdefault(file.url, file)
        self._trail.append([file.url, file.path, file.size, file.identity or secrets.token_hex(8)])

    def _origins(self, source: Any) -> Iterator[Origin]:
        if isinstance(source, os.PathLike):
            source = os.fspath(source)
        if isinstance(source, Artifact | Mapping) or (isinstance(source, str) and source.startswith(SCHEME)):
            yield from map(self._artifact, self._store.resolve(source))
        elif isinstance(source, str) and source:
            yield self._location(source)
        elif isinstance(source, Sequence) and not isinstance(source, str | bytes):
            for item in source:
                yield from self._origins(item)
        else:
            raise SettingsError(f"A source is a path, a URL, an artifact or a list of those, not {source!r}.")

    def _location(self, url: str) -> Origin:
        fs, path = self._file_systems(url)
        if isinstance(fs, type(LOCAL)) and os.path.isfile(f"{path}/{MANIFEST}"):
            return self._artifact(Artifact.load(Path(path)))
        # Last night's output is no input, even where the store lies inside the source folder.
        inside_store = f"{self._store.url}/"
        files = [
            file
            for file in files_at(fs, path)
            if path.startswith(inside_store) or not (file.is_local and file.path.startswith(inside_store))
        ]
        if not files:
            raise MissingError(f"There are no files at {without_credentials(url)}.")
        for file in files:
            self._remember(file)
        return Origin(files, path=path)

    def _artifact(self, artifact: Artifact) -> Origin:
        self._artifacts.append(artifact.verify(self._workers))
        self._trail.append(artifact.version)
        return Origin([InputFile.at(LOCAL, str(path)) for path in artifact.data_files], artifact)
