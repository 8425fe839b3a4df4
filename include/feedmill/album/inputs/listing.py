"""Finds an album's records: its ``<id>.json`` files, or else its plain pictures, with their folders as labels."""

import os
import posixpath
import re
import secrets
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple, TypeVar

from fsspec import AbstractFileSystem
from fsspec.implementations.local import LocalFileSystem

from feedmill.album.inputs.paths import common_folder
from feedmill.album.inputs.prefetch import REQUESTS_IN_FLIGHT
from feedmill.album.inputs.records import RecordId
from feedmill.album.inputs.sidecars import are_sidecars_of_pictures, find_sidecars
from feedmill.core.ordering import zero_padded_sorted
from feedmill.core.workers import Workers
from feedmill.errors import DataError, MissingError, SettingsError
from feedmill.runtime.context import Context
from feedmill.sources.files import InputFile
from feedmill.sources.finding import Target, before_wildcards, target_of
from feedmill.sources.http import is_http
from feedmill.sources.input_records import FoundFiles
from feedmill.sources.inputs import Inputs
from feedmill.sources.lookup import is_file, url_of
from feedmill.sources.reading_log import ReadingLog
from feedmill.store.address import SCHEME
from feedmill.store.credentials import without_credentials
from feedmill.store.formats import MANIFEST

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

_RECORD_NAME = re.compile(r"(?:.*/)?([0-9]{1,18})\.json", re.IGNORECASE | re.DOTALL)
_URL_CHAIN = "::"


class ListedRecord(NamedTuple):
    """A record that has not been read yet."""

    #: A plain picture's id is its path below the source, which stays the same as the album grows.
    id: RecordId
    path: str


class AlbumLocation(NamedTuple):
    """Where an album lies."""

    fs: AbstractFileSystem
    #: The folders that were asked for, or that its files or globs start in.
    folders: list[str]
    #: Whether the source is one glob that was only listed. Its URL does not say: a folder's name may have a ``[``.
    is_glob: bool = False

    @property
    def is_local(self) -> bool:
        return isinstance(self.fs, LocalFileSystem)

    @property
    def root(self) -> str:
        """The deepest folder that holds them all. That of an archive is empty."""
        if len(self.folders) == 1:
            return self.folders[0].rstrip("/") or self.folders[0]
        return common_folder(self.folders)

    def map(self, workers: Workers, work: Callable[[_Item], _Result], items: Iterable[_Item]) -> Iterator[_Result]:
        """Map work on small files, in order. On a local disk it is all Python's, which threads only slow down."""
        return map(work, items) if self.is_local else workers.with_threads(REQUESTS_IN_FLIGHT).map(work, items)

    @property
    def url(self) -> str:
        """The root's name in messages and manifests."""
        return url_of(self.fs, self.root)


def _with_slash(folder: str) -> str:
    """Return what the paths in a folder start with."""
    return posixpath.join(folder, "")


class AlbumListing:
    """An album's records in order. Of local files it holds the names and nothing else, as there may be millions.

    :param found: Each file's path, or the file itself if listing it has told all about it.
    """

    def __init__(self, location: AlbumLocation, found: Iterable[str | InputFile], workers: Workers) -> None:
        self.location = location
        #: What was skipped.
        self.reading = ReadingLog()
        #: Those that were listed with their sizes and identities, by path.
        self.files: dict[str, InputFile] = {}
        self._root_prefix = _with_slash(location.root)
        self._is_on_the_web = is_http(location.fs)
        self._deepest_first = sorted(map(_with_slash, location.folders), key=len, reverse=True)

        json_records = []
        other_names = []
        for path in map(self._note_file, found):
            name = path.removeprefix(self._root_prefix)
            if match := _RECORD_NAME.fullmatch(name):
                json_records.append((int(match[1]), name))
            else:
                other_names.append(name)
        json_records.sort()

        json_names = (name for _, name in json_records)
        are_sidecars = bool(json_records) and are_sidecars_of_pictures(json_names, other_names, self._file_named)
        #: Whether its records are JSON files, and not plain pictures.
        self.has_json_records = bool(json_records) and not are_sidecars
        self._ids_and_names: Sequence[tuple[RecordId, str]]
        if self.has_json_records:
            self._ids_and_names = json_records
            self._skip("JSON files that are not named <id>.json", [name for name in other_names if _is_json(name)])
        else:
            other_names += [name for _, name in json_records]
            sidecars = find_sidecars(other_names, self._file_named, partial(location.map, workers))
            self._skip("sidecars and other files that are no pictures", sidecars)
            pictures = (name for name in other_names if name not in sidecars)
            self._ids_and_names = [(self._id_of(name), name) for name in zero_padded_sorted(pictures)]
        self._check_distinct_ids()

    def __len__(self) -> int:
        return len(self._ids_and_names)

    def __iter__(self) -> Iterator[ListedRecord]:
        for record_id, name in self._ids_and_names:
            yield ListedRecord(record_id, self._root_prefix + name)

    def select(self, ids: Iterable[RecordId]) -> list[ListedRecord]:
        """Return the records with these ids, in the album's order. Raises DataError if it lacks one."""
        wanted = dict.fromkeys(map(str, ids))
        selected = {str(record.id): record for record in self if str(record.id) in wanted}
        missing = [record_id for record_id in wanted if record_id not in selected]
        if missing:
            raise DataError(f"The album lacks {len(missing)} of the ids that were asked for, such as {missing[0]}.")
        return list(selected.values())

    def label_of(self, path: str) -> str:
        """Return a plain picture's folder, below the one that it was found under."""
        prefix = next(prefix for prefix in self._deepest_first if path.startswith(prefix))
        return posixpath.dirname(path.removeprefix(prefix))

    def _note_file(self, found: str | InputFile) -> str:
        if isinstance(found, str):
            return found
        self.files[found.path] = found
        return found.path

    def _id_of(self, name: str) -> str:
        """Return a plain picture's id. A web address loses its login and its query, which may be a signature."""
        if not self._is_on_the_web:
            return name
        return without_credentials(self._root_prefix + name).removeprefix(without_credentials(self._root_prefix))

    def _file_named(self, name: str) -> InputFile:
        path = self._root_prefix + name
        return self.files.get(path) or InputFile.at(self.location.fs, path)

    def _skip(self, what: str, names: Collection[str]) -> None:
        if names:
            self.reading.skip(what, len(names), url_of(self.location.fs, self._root_prefix + min(names)))

    def _check_distinct_ids(self) -> None:
        prefix = self._root_prefix
        for (first_id, first_name), (second_id, second_name) in pairwise(self._ids_and_names):
            if first_id == second_id:
                first, second = (url_of(self.location.fs, prefix + name) for name in (first_name, second_name))
                raise DataError(f"{first} and {second} have the same id, {first_id}.")


def _is_json(name: str) -> bool:
    return name.lower().endswith(".json")


def list_album(source: Any, context: Context) -> AlbumListing:
    """List the records of a job's source. Call it in ``plan``.

    Every task loads all files that ``add_source`` has found, which adds up over millions. So one plain folder or glob
    is only listed, and other sources are added.
    """
    inputs = context.inputs
    url = _only_url(source)
    target = _plain_target(url, context) if url else None
    found: Iterable[str | InputFile]
    if url and target and target.file is None:
        found = inputs.picture_paths("source", url)
    else:
        files = inputs.add_source("source", source, pictures=True).files
        if len({file.fs for file in files}) > 1:
            raise SettingsError("An album's sources must all lie on one file system.")
        found = files

    location = locate_album(source, inputs, is_glob=target is not None and target.is_glob)
    listing = AlbumListing(location, found, context.workers)
    if len(listing) == 0:
        raise MissingError(f"There are no records and no pictures at {location.url}.")
    return listing


def locate_album(source: Any, inputs: Inputs, is_glob: bool) -> AlbumLocation:
    """Return where the album that ``list_album`` has listed lies. It makes no request, and any task may call it."""
    added = inputs.get("source")
    if added is not None:
        return AlbumLocation(added.files[0].fs, [origin.folder for origin in added.origins])
    url = _only_url(source)
    assert url
    fs, path = inputs.locate(url)
    return AlbumLocation(fs, [before_wildcards(path) if is_glob else path], is_glob)


def archive_identities(inputs: Inputs) -> list[str]:
    """Return the identity of each archive that the album's files lie in. It can change while their dates do not."""
    identities = []
    for found in inputs.found:
        if isinstance(found, FoundFiles) and found.role == "source" and found.archive:
            identities.append(found.archive.identity or secrets.token_hex(8))
    return identities


def _only_url(source: Any) -> str | None:
    """Return the source if it is one path or URL."""
    if isinstance(source, list | tuple) and len(source) == 1:
        source = source[0]
    if isinstance(source, os.PathLike):
        source = os.fspath(source)
    return source if isinstance(source, str) and source else None


def _plain_target(url: str, context: Context) -> Target | None:
    """Return what a URL names, or None if that is an artifact, or lies in an archive or in the store."""
    if url.startswith((SCHEME, f"{context.store.url}/")) or _URL_CHAIN in url:
        return None
    fs, path = context.inputs.locate(url)
    target = target_of(fs, path)
    is_folder = target.file is None and not target.is_glob
    return None if is_folder and is_file(fs, f"{path}/{MANIFEST}") else target
