"""Everything that one run of a job reads, by role."""

import glob
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from operator import eq
from typing import Any

import msgspec
from fsspec import AbstractFileSystem

from feedmill.core.digests import digest
from feedmill.core.text_options import TextOptions
from feedmill.core.workers import Workers
from feedmill.errors import InputChangedError, MissingError, SettingsError
from feedmill.sources.archives import CHAIN, WithArchives
from feedmill.sources.fetch_cache import FetchCache
from feedmill.sources.files import LOCAL, InputFile, RemoteArtifactFile, map_files
from feedmill.sources.finding import REPEATS, Target, target_of
from feedmill.sources.input_records import (
    FoundArtifact,
    FoundChecksums,
    FoundFile,
    FoundFiles,
    FoundFolder,
    FoundInput,
    FoundListing,
    FoundPictures,
    FoundValue,
    SearchRecord,
    SearchRules,
    SkippedFiles,
)
from feedmill.sources.markers import Markers
from feedmill.sources.origins import Origin, Source
from feedmill.sources.other_hosts import checksums_of, is_same_file
from feedmill.sources.places import IsSame, Place
from feedmill.sources.reading_log import ReadingLog
from feedmill.sources.seen_files import SeenFiles
from feedmill.sources.stat_cache import StatCache
from feedmill.store.address import SCHEME
from feedmill.store.artifact import Artifact
from feedmill.store.backends import can_hold_artifacts
from feedmill.store.credentials import without_credentials
from feedmill.store.formats import MANIFEST, InputRecord, Manifest, Parent
from feedmill.store.remote import FileSystems
from feedmill.store.store import Store
from feedmill.store.vocabulary import VOCABULARY_ROLE, StoredVocabulary

_LOCAL_LOCATION = ""
# The role that ``require`` applies to.
_MARKED_ROLE = "source"


class Inputs:
    """Resolves a job's inputs and remembers them: for reuse, for the manifest, and to see if one changes.

    A role is the name of a setting, or a name that the job chooses. The same files in another role make other rows.
    Only the runner and ``Job.plan`` call the ``add_`` methods.

    :param require: The setting of that name.
    :param earlier: Returns the series' last good manifests, the newest first.
    """

    def __init__(
        self,
        store: Store,
        workers: Workers,
        file_systems: FileSystems,
        text_options: TextOptions,
        require: str | None = None,
        earlier: Callable[[], list[Manifest]] = list,
    ) -> None:
        self._store = store
        self._workers = workers
        self._cache = FetchCache(workers.raise_if_cancelled)
        self._file_systems = WithArchives(file_systems, self._cache)
        self._markers = Markers(require, earlier)
        self._stat_cache = StatCache()
        self._is_same: IsSame = eq
        self._seen: dict[str, SeenFiles] = {}
        self._text_options = text_options
        self._origins: dict[str, list[Origin]] = {}
        self._vocabularies: dict[str, StoredVocabulary] = {}
        #: The users' own files, which may change at any time, by their role.
        self._watched: dict[tuple[str, InputFile], None] = {}
        #: The file system of each location, and the path that was asked for on it.
        self._locations: dict[str, tuple[AbstractFileSystem, str]] = {_LOCAL_LOCATION: (LOCAL, "")}
        #: All that was added, in order, apart from the vocabularies.
        self.found: list[FoundInput] = []
        #: Counts the files that were skipped.
        self.reading = ReadingLog()
        #: The folders and globs, each with the files that it held, unless those were too many to keep.
        self._searched: list[tuple[Place, SearchRecord, list[InputFile] | None]] = []

    def __getitem__(self, role: str) -> Source:
        return Source(self._origins[role])

    def get(self, role: str) -> Source | None:
        """Return a role's source, or None if it has none."""
        return self[role] if role in self._origins else None

    @property
    def roles(self) -> set[str]:
        return {found.role for found in self.found if not isinstance(found, FoundPictures)}

    @property
    def artifacts(self) -> list[Artifact]:
        return [artifact for _, artifact in self._artifacts_by_role()]

    def vocabulary(self, name: str) -> StoredVocabulary:
        """Return a vocabulary that was added, at the version that the last reduce stage left."""
        return self._vocabularies[name]

    def locate(self, url: str) -> tuple[AbstractFileSystem, str]:
        """Return a URL's file system and path, without counting it as an input."""
        return self._file_systems(url)

    def file_of(self, artifact: Artifact, name: str) -> InputFile:
        """Return any file, a side file too, of an artifact that is an input."""
        if artifact.storage.is_local:
            return replace(InputFile.at(LOCAL, str(artifact.file(name))), cache=self._cache)
        return RemoteArtifactFile.of(artifact, name, self._cache)

    def add_source(self, role: str, source: Any, pictures: bool = False, may_be_empty: bool = False) -> Source:
        """Add and return what a file, a folder, a glob, a URL, an artifact or a list of those holds.

        What the role already has is left out.

        :param pictures: Whether pictures are the data. None is then skipped for its name.
        :param may_be_empty: Whether a folder that is there may have no data files.
        """
        items = list(_items_of(source))
        if not items:
            raise MissingError("The source is an empty list.")
        rules = SearchRules(self._markers.name, pictures)
        origins = []
        for item in items:
            if _names_artifacts(item):
                artifacts = self._store.resolve(item, self._file_systems)
                origins += [self._add_artifact(role, artifact) for artifact in artifacts]
            elif isinstance(item, str) and item:
                origins.append(self._add_url(role, item, rules, len(items) > 1, may_be_empty))
            else:
                raise SettingsError(f"A source is a path, a URL, an artifact or a list of those, not {item!r}.")
        return Source([origin for origin in origins if origin is not None])

    def picture_paths(self, role: str, url: str) -> Iterator[str | InputFile]:
        """Yield the files of a folder or a glob of pictures, which are too many to add one by one. Take them all.

        It is listed again before publishing. Of a local file only the path is given and compared, so the job must see
        whether it changes. The job also calls ``add_folder``.
        """
        fs, path = self._file_systems(url)
        target = target_of(fs, path) if glob.has_magic(path) else Target(None)
        place = Place(fs, path, target, self._store.url)
        markers = self._markers_of(role)
        marker = markers.demanded if markers else None
        search = yield from place.find_pictures(SearchRules(marker or self._markers.name, True), markers)
        self._register_pictures(FoundPictures(role, *self._add_location(url, fs, path), search))

    def add_file(self, role: str, fs: AbstractFileSystem, path: str) -> InputFile | None:
        """Add and return a file that another input names, on that input's file system. None if it is not there."""
        found = self._stat_cache.find(fs, path)
        if found is None:
            return None
        location = next(name for name, (known_fs, _) in self._locations.items() if known_fs == fs)
        _, asked_path = self._locations[location]
        record = FoundFiles(role, location, None, [FoundFile.of(found, asked_path)], root_length=len(path))
        return self._register_files(record).files[0]

    def add_value(self, role: str, value: Any) -> None:
        """Add a JSON value, such as a spec that need not have come from a file."""
        self.found.append(FoundValue(role, digest(value)))

    def add_folder(self, role: str, url: str, size: int, digest: str) -> None:
        """Add many files as one input. The job's ``check_inputs`` must see whether they change."""
        self.found.append(FoundFolder(role, url, size, digest))

    def add_vocabulary(self, name: str) -> StoredVocabulary:
        """Add and return a vocabulary of this store, at its current version."""
        if name not in self._vocabularies:
            self._vocabularies[name] = StoredVocabulary(self._store.history(name))
        return self._vocabularies[name]

    def vocabulary_versions(self) -> dict[str, str | None]:
        return {name: vocabulary.version for name, vocabulary in self._vocabularies.items()}

    def snapshot(self) -> list[FoundInput]:
        """Return what ``restore`` needs, without any credential."""
        records = list(self.found)
        for index, record in enumerate(records):
            if isinstance(record, FoundFiles):
                _, asked_path = self._locations[record.location]
                if any(file.may_hold_credentials(asked_path) for file in record.files):
                    rules = record.search.rules if record.search else SearchRules()
                    records[index] = FoundListing(record.role, record.location, digest(_identity_of(record)), rules)
        return [*records, FoundChecksums(checksums_of(file for _, file in self._watched))]

    def restore(self, found: list[FoundInput], given: Mapping[str, Any], versions: Mapping[str, str | None]) -> None:
        """Take over the inputs that another task has found and checked, without listing them again.

        :param given: The settings that name input. Only they have the URLs, with any credentials.
        :param versions: The version of each vocabulary.
        """
        urls = {digest(item): item for item in _items_of(list(given.values())) if isinstance(item, str)}
        for record in found:
            if isinstance(record, FoundArtifact):
                (artifact,) = self._store.resolve(msgspec.structs.asdict(record), self._file_systems)
                self._register_artifact(record, artifact)
            elif isinstance(record, FoundFiles | FoundPictures):
                if record.location not in self._locations:
                    self._locations[record.location] = self._file_systems(urls[record.location])
                if isinstance(record, FoundFiles):
                    self._register_files(record, urls.get(record.location))
                else:
                    self._register_pictures(record)
            elif isinstance(record, FoundChecksums):
                self._is_same = partial(is_same_file, checksums=record.by_identity)
            elif isinstance(record, FoundListing):
                self._list_again(record, urls[record.location])
            else:
                self.found.append(record)
        for name, version in versions.items():
            self.add_vocabulary(name).pin(version)

    def identity(self) -> list[Any] | None:
        """Return a JSON value that changes with any input, or None if a file's age is unknown."""
        if not all(file.identity for _, file in self._watched):
            return None
        records = [_identity_of(found) for found in self.found if not isinstance(found, FoundPictures)]
        return [records, self.vocabulary_versions()]

    def manifest_records(self) -> list[InputRecord]:
        """Describe the inputs that are no artifacts."""
        markers = {_MARKED_ROLE: self._marker()}
        described = [(role, file.url, file.size, file.identity) for role, file in self._watched]
        for found in self.found:
            if isinstance(found, FoundFolder):
                described.append((found.role, found.url, found.size, found.digest))
        return [InputRecord(url, size, identity, role, markers.get(role)) for role, url, size, identity in described]

    def parents(self) -> list[Parent]:
        return [artifact.as_parent(role) for role, artifact in self._artifacts_by_role()]

    def check_unchanged(self, among: Sequence[InputFile] | None = None) -> None:
        """Raise InputChangedError if one of the users' files differs from what was found, or one has come or gone.

        :param among: The files to look at. By default it is all, and each folder and glob is listed again.
        """
        watched = dict.fromkeys(file for _, file in self._watched)
        if among is None:
            for place, search, listed in self._searched:
                self._workers.raise_if_cancelled()
                place.anew().check_unchanged(search, listed, self._is_same)
                for file in listed or []:
                    watched.pop(file, None)
        files = list(watched) if among is None else [file for file in among if file in watched]
        for fs in {file.fs for file in files}:
            fs.invalidate_cache()
        stat_cache = StatCache()

        def is_unchanged(file: InputFile) -> bool:
            self._workers.raise_if_cancelled()
            return self._is_same(file, stat_cache.find(file.fs, file.path))

        for file, unchanged in zip(files, map_files(self._workers, is_unchanged, files), strict=True):
            if not unchanged:
                raise InputChangedError(f"{file.url} changed while it was being read. Nothing was published.")

    def _artifacts_by_role(self) -> Iterator[tuple[str, Artifact]]:
        for role, origins in self._origins.items():
            yield from ((role, origin.artifact) for origin in origins if origin.artifact)
        for vocabulary in self._vocabularies.values():
            if vocabulary.artifact:
                yield VOCABULARY_ROLE, vocabulary.artifact

    def _add_artifact(self, role: str, artifact: Artifact) -> Origin | None:
        record = FoundArtifact(role, artifact.name, artifact.partition, artifact.version, artifact.uri)
        if record in self.found:
            self.reading.skip(REPEATS, example=artifact.uri)
            return None
        artifact.verify(self._workers)
        return self._register_artifact(record, artifact)

    def _add_url(
        self, role: str, url: str, rules: SearchRules, is_one_of_several: bool = False, may_be_empty: bool = False
    ) -> Origin | None:
        """Add the artifact, or else the files, at a path, a glob or a URL. None if the role has them all."""
        if self._is_in_own_bucket(url):
            return self._add_artifact(role, self._store.at_uri(url))
        fs, path = self._file_systems(url)
        place = Place(fs, path, target_of(fs, path), self._store.url)
        if can_hold_artifacts(url) and CHAIN not in url and place.has_manifest():
            address = path if isinstance(fs, type(LOCAL)) else url
            return self._add_artifact(role, Artifact.load(address, self._file_systems))
        place.raise_if_part_of_table()
        files, search = place.find_files(rules, self._markers_of(role))
        if not files and (place.target.is_glob or not may_be_empty):
            skipped = ", ".join(f"{reason} ({files.count})" for reason, files in search.skipped.items())
            hint = f" These were skipped: {skipped}." if skipped else ""
            raise MissingError(f"There are no files at {without_credentials(url)}.{hint}")

        # A link to a picture gives it another id or label.
        repeats = self._seen.setdefault(role, SeenFiles()).repeats_among(files, follow_links=not rules.pictures)
        found = []
        for file in files:
            if file.path in repeats:
                search.skipped.setdefault(REPEATS, SkippedFiles(0, file.url)).count += 1
            else:
                found.append(FoundFile.of(file, path))
        location, local_path = self._add_location(url, fs, path)
        root_length = place.root_length(is_one_of_several)
        record = FoundFiles(role, location, local_path, found, self._archive_of(url), root_length, search)
        origin = self._register_files(record, url)
        return origin if _counts_as_origin(record) else None

    def _add_location(self, url: str, fs: AbstractFileSystem, path: str) -> tuple[str, str | None]:
        """Return the ``location`` and the ``path`` of a URL's record."""
        if isinstance(fs, type(LOCAL)):
            return _LOCAL_LOCATION, path
        self._locations[digest(url)] = (fs, path)
        return digest(url), None

    def _marker(self) -> str | None:
        """Return the name of the source's marker, if each of its parts had one."""
        parts = [found for found in self.found if isinstance(found, FoundFiles | FoundPictures)]
        searches = [part.search for part in parts if part.role == _MARKED_ROLE and part.search]
        return searches[0].rules.marker if searches and all(search.marker_url for search in searches) else None

    def _markers_of(self, role: str) -> Markers | None:
        return self._markers if role == _MARKED_ROLE else None

    def _list_again(self, listing: FoundListing, url: str) -> None:
        self._add_url(listing.role, url, listing.rules)
        if digest(_identity_of(self.found[-1])) != listing.digest:
            raise InputChangedError(f"The files at {without_credentials(url)} have changed. Nothing was published.")

    def _is_in_own_bucket(self, url: str) -> bool:
        """Whether a URL names a version in this store on S3, which the store's own credentials reach."""
        inside_store = f"{self._store.url}/"
        if self._store.storage.is_local or not url.startswith(inside_store):
            return False
        key = url.removeprefix(inside_store).rstrip("/")
        return self._store.storage.exists(f"{key}/{MANIFEST}")

    def _archive_of(self, url: str) -> FoundFile | None:
        """Return the file at the end of a chained URL. An archive can change while its members' dates do not."""
        if CHAIN not in url:
            return None
        fs, path = self._file_systems(_end_of_chain(url))
        archive = self._file_systems.file_at(fs, path)
        return FoundFile.of(archive, path) if archive else None

    def _register_artifact(self, record: FoundArtifact, artifact: Artifact) -> Origin:
        names = [file.path for file in artifact.manifest.files if file.role == "data"]
        origin = Origin([self.file_of(artifact, name) for name in names], artifact)
        if origin.files and not artifact.storage.is_local:
            self._locations[artifact.version] = (origin.files[0].fs, "")
        return self._register(record, origin)

    def _register_files(self, record: FoundFiles, url: str | None = None) -> Origin:
        fs, asked_path = self._locations[record.location]
        asked_path = record.path or asked_path
        files = [self._watch(record.role, fs, found, asked_path, record.root_length) for found in record.files]
        if url and record.archive:
            archive_fs, archive_path = self._file_systems(_end_of_chain(url))
            self._watch(record.role, archive_fs, record.archive, archive_path)
        if record.search:
            self._register_search(fs, asked_path, record.search, files)
        origin = Origin(files, path=asked_path)
        if _counts_as_origin(record):
            return self._register(record, origin)
        self.found.append(record)
        return origin

    def _register_pictures(self, record: FoundPictures) -> None:
        fs, asked_path = self._locations[record.location]
        self._register_search(fs, record.path or asked_path, record.search, None)
        self.found.append(record)

    def _register_search(
        self, fs: AbstractFileSystem, path: str, search: SearchRecord, files: list[InputFile] | None
    ) -> None:
        for reason, skipped in search.skipped.items():
            self.reading.skip(reason, skipped.count, skipped.example)
        if search.digest is not None:
            self._searched.append((Place(fs, path, Target(None, search.is_glob), self._store.url), search, files))

    def _register(self, record: FoundArtifact | FoundFiles, origin: Origin) -> Origin:
        self.found.append(record)
        self._origins.setdefault(record.role, []).append(origin)
        return origin

    def _watch(
        self, role: str, fs: AbstractFileSystem, found: FoundFile, asked_path: str, root_length: int | None = None
    ) -> InputFile:
        file = InputFile(
            fs,
            found.path(asked_path),
            found.size,
            found.identity,
            text_options=self._text_options,
            cache=self._cache,
            root_length=root_length,
        )
        self._watched[role, file] = None
        return file


def _identity_of(found: FoundInput) -> Any:
    """Return what decides an input's rows, as a JSON value."""
    if isinstance(found, FoundArtifact):
        return [found.role, found.version]  # A version is the same wherever its store is mounted.
    if isinstance(found, FoundFiles):
        found = msgspec.structs.replace(found, search=None)
    return msgspec.to_builtins(found)


def _counts_as_origin(record: FoundFiles) -> bool:
    """Whether it is a part of its source. It is not if earlier parts have all its files."""
    return bool(record.files) or record.search is None or REPEATS not in record.search.skipped


def _items_of(source: Any) -> Iterator[Any]:
    """Yield the items of a source, which may be a list of lists, with each path as text."""
    if isinstance(source, Sequence) and not isinstance(source, str | bytes):
        for item in source:
            yield from _items_of(item)
    else:
        yield os.fspath(source) if isinstance(source, os.PathLike) else source


def _names_artifacts(item: Any) -> bool:
    return isinstance(item, Artifact | Mapping) or (isinstance(item, str) and item.startswith(SCHEME))


def _end_of_chain(url: str) -> str:
    return url.rpartition(CHAIN)[2]
