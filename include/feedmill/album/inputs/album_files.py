"""Finds the files of an album's source, whatever their format."""

import os
import posixpath
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

from fsspec import AbstractFileSystem
from fsspec.implementations.local import LocalFileSystem
from msgspec import Struct

from feedmill.album.inputs.paths import common_folder
from feedmill.album.inputs.prefetch import REQUESTS_IN_FLIGHT
from feedmill.album.settings import AlbumSettings
from feedmill.core.workers import Workers
from feedmill.errors import MissingError, SettingsError
from feedmill.runtime.context import Context
from feedmill.runtime.training_set.holdout import holdout_part_names
from feedmill.sources.archives import CHAIN, Archive
from feedmill.sources.files import InputFile
from feedmill.sources.finding import Search, Target, before_wildcards, target_of
from feedmill.sources.folders import Folders
from feedmill.sources.input_records import SearchRules
from feedmill.sources.inputs import Inputs
from feedmill.sources.lookup import is_file, url_of
from feedmill.sources.origins import Origin
from feedmill.sources.reading_log import ReadingLog
from feedmill.sources.stat_cache import StatCache
from feedmill.store.address import SCHEME
from feedmill.store.artifact import Artifact
from feedmill.store.formats import MANIFEST
from feedmill.store.remote import FileSystems

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


class Folder(NamedTuple):
    fs: AbstractFileSystem
    path: str


class SourceKind(Struct, frozen=True):
    """What the plan has found out about a source, and other tasks need to locate it without a request."""

    #: Whether it is one glob that was only listed. Its URL does not say: a folder's name may have a ``[``.
    is_glob: bool = False
    #: If it is an archive that was opened: ``zip`` or ``tar``, and the folder in it that holds the album.
    archive: tuple[str, str] | None = None


class AlbumLocation(NamedTuple):
    """Where an album lies."""

    fs: AbstractFileSystem
    #: The folders that were asked for, or that its files or globs start in.
    folders: list[str]
    data_root: Folder | None = None
    kind: SourceKind = SourceKind()

    @property
    def elsewhere(self) -> Folder | None:
        """``data_root``, if it lies on another file system. All files that records name then lie there."""
        if self.data_root is None:
            return None
        fs = self.data_root.fs
        is_same = fs == self.fs if isinstance(fs, Archive) else type(fs) is type(self.fs)
        return None if is_same else self.data_root

    @property
    def file_systems(self) -> list[AbstractFileSystem]:
        return [self.fs, self.elsewhere.fs] if self.elsewhere else [self.fs]

    @property
    def is_local(self) -> bool:
        return all(isinstance(fs, LocalFileSystem) for fs in self.file_systems)

    @property
    def root(self) -> str:
        """The deepest folder that holds them all. That of an archive is empty."""
        if len(self.folders) == 1:
            return self.folders[0].rstrip("/") or self.folders[0]
        return common_folder(self.folders)

    @property
    def url(self) -> str:
        """The root's name in messages and manifests."""
        return url_of(self.fs, self.root)

    def map(self, workers: Workers, work: Callable[[_Item], _Result], items: Iterable[_Item]) -> Iterator[_Result]:
        """Map work on small files, in order. On a disk or in an archive it is all Python's, which threads slow down."""
        if all(isinstance(fs, LocalFileSystem | Archive) for fs in self.file_systems):
            return map(work, items)
        return workers.with_threads(REQUESTS_IN_FLIGHT).map(work, items)


class AlbumFiles:
    """A source's files, by their names below its root. Of local files it holds only those, as there may be millions.

    :param found: Each file's path, or the file itself if listing it has told all about it.
    """

    def __init__(
        self, location: AlbumLocation, found: Iterable[str | InputFile], settings: AlbumSettings, workers: Workers
    ) -> None:
        self.location = location
        self.settings = settings
        self.workers = workers
        #: What was skipped.
        self.reading = ReadingLog()
        #: The artifact that each file is part of, by its path.
        self.artifacts: dict[str, Artifact] = {}
        #: Whether the user has named each file, and not a folder or a glob.
        self.are_named = False
        self._prefix = posixpath.join(location.root, "")
        self._listed: dict[str, InputFile] = {}
        self._stat_cache = StatCache()
        self.names = [self.name_of(self._note(file)) for file in found]

    def name_of(self, path: str) -> str:
        return path.removeprefix(self._prefix)

    def path_of(self, name: str) -> str:
        return self._prefix + name

    def url_of(self, name: str) -> str:
        return url_of(self.location.fs, self.path_of(name))

    def find(self, path: str) -> InputFile | None:
        """Return the file at any path on the album's file system, or None if there is none."""
        return self._listed.get(path) or self._stat_cache.find(self.location.fs, path)

    def at(self, path: str) -> InputFile:
        """Return a file that was listed. Raises MissingError if it has gone."""
        file = self.find(path)
        if file is None:
            raise MissingError(f"{url_of(self.location.fs, path)} is gone, or is not a file.")
        return file

    def named(self, name: str) -> InputFile:
        return self.at(self.path_of(name))

    def as_text(self, file: InputFile) -> InputFile:
        """Return a file that is read with the job's ``encoding`` and the like."""
        return replace(file, text_options=self.settings.text_options())

    def ending_in(self, *suffixes: str) -> list[str]:
        """Return the names with one of these suffixes, in any case."""
        return [name for name in self.names if name.lower().endswith(suffixes)]

    def skip(self, what: str, names: Collection[str]) -> None:
        """Count files that are left out."""
        if names:
            self.reading.skip(what, len(names), self.url_of(min(names)))

    def _note(self, found: str | InputFile) -> str:
        if isinstance(found, str):
            return found
        self._listed[found.path] = found
        return found.path


def list_source(settings: AlbumSettings, context: Context) -> AlbumFiles:
    """List the files of a job's source. Call it in ``plan``.

    Every task loads all files that ``add_source`` has found, which adds up over millions. So one plain folder or glob
    is only listed, and other sources are added.
    """
    inputs = context.inputs
    url = only_url(settings.source)
    target = _plain_target(url, context) if url else None
    if url and target and target.file is None:
        paths = inputs.picture_paths("source", url)
        location = locate_album(settings, inputs, SourceKind(is_glob=target.is_glob))
        return AlbumFiles(location, paths, settings, context.workers)

    source = inputs.add_source("source", settings.source, pictures=True)
    if len({file.fs for file in source.files}) > 1:
        raise SettingsError("An album's sources must all lie on one file system.")
    files = AlbumFiles(locate_album(settings, inputs, SourceKind()), added_files(inputs), settings, context.workers)
    files.are_named = all([file.path for file in origin.files] == [origin.path] for origin in source.origins)
    for origin in source.origins:
        if origin.artifact:
            files.artifacts.update(dict.fromkeys((file.path for file in _files_of(origin, inputs)), origin.artifact))
    return files


def added_files(inputs: Inputs) -> list[InputFile]:
    """Return the files of a source that was added to the run's inputs, with the holdout of each album among them."""
    source = inputs.get("source")
    return [file for origin in source.origins for file in _files_of(origin, inputs)] if source else []


def _files_of(origin: Origin, inputs: Inputs) -> list[InputFile]:
    artifact = origin.artifact
    if artifact is None or artifact.kind != "album":
        return list(origin.files)
    return [*origin.files, *(inputs.file_of(artifact, name) for name in holdout_part_names(artifact))]


def list_archive(protocol: str, settings: AlbumSettings, context: Context) -> AlbumFiles:
    """List the files in a source that is one zip or tar. A folder that wraps all other folders is its root."""
    fs, _ = context.inputs.locate(_archive_url(protocol, settings))
    search = Search(Folders(fs), SearchRules(pictures=True))
    members = search.files("", is_glob=False)
    top_folders = {member.path.partition("/")[0] for member in members}
    is_wrapped = len(top_folders) == 1 and any(member.path.count("/") > 1 for member in members)
    kind = SourceKind(archive=(protocol, top_folders.pop() if is_wrapped else ""))

    files = AlbumFiles(locate_album(settings, context.inputs, kind), members, settings, context.workers)
    for reason, skipped in search.skipped.items():
        files.reading.skip(reason, skipped.count, skipped.example)
    return files


def locate_album(settings: AlbumSettings, inputs: Inputs, kind: SourceKind) -> AlbumLocation:
    """Return where the album that the plan has listed lies. Any task may call it."""
    data_root = locate_data_root(settings, inputs.locate)
    if kind.archive:
        protocol, folder = kind.archive
        fs, _ = inputs.locate(_archive_url(protocol, settings))
        return AlbumLocation(fs, [folder], data_root, kind)
    added = inputs.get("source")
    if added is not None:
        folders = [_folder_of(origin) for origin in added.origins if origin.files]
        return AlbumLocation(added.files[0].fs, folders, data_root, kind)
    url = only_url(settings.source)
    assert url
    fs, path = inputs.locate(url)
    return AlbumLocation(fs, [before_wildcards(path) if kind.is_glob else path], data_root, kind)


def locate_data_root(settings: AlbumSettings, locate: FileSystems) -> Folder | None:
    return None if settings.data_root is None else Folder(*locate(os.fspath(settings.data_root)))


def only_url(source: Any) -> str | None:
    """Return the source if it is one path or URL."""
    if isinstance(source, list | tuple) and len(source) == 1:
        source = source[0]
    if isinstance(source, os.PathLike):
        source = os.fspath(source)
    return source if isinstance(source, str) and source else None


def _archive_url(protocol: str, settings: AlbumSettings) -> str:
    return f"{protocol}://{CHAIN}{only_url(settings.source)}"


def _folder_of(origin: Origin) -> str:
    if origin.artifact:  # Asking for its folder would fetch all of it.
        return common_folder([posixpath.dirname(file.path) for file in origin.files])
    return origin.folder


def _plain_target(url: str, context: Context) -> Target | None:
    """Return what a URL names, or None if that is an artifact, or lies in an archive or in the store."""
    if url.startswith((SCHEME, f"{context.store.url}/")) or CHAIN in url:
        return None
    fs, path = context.inputs.locate(url)
    target = target_of(fs, path)
    is_folder = target.file is None and not target.is_glob
    return None if is_folder and is_file(fs, f"{path}/{MANIFEST}") else target
