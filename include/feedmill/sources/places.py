"""One path, folder or glob of a source, as a run finds it at first and finds it again before it publishes."""

import posixpath
from collections.abc import Callable, Collection, Generator

import xxhash
from fsspec import AbstractFileSystem

from feedmill.errors import InputChangedError, MissingError
from feedmill.sources.files import InputFile
from feedmill.sources.finding import Search, Target, before_wildcards
from feedmill.sources.folders import Folders, has_entry
from feedmill.sources.http import is_http
from feedmill.sources.input_records import SearchRecord, SearchRules
from feedmill.sources.lookup import is_file, is_object_store, url_of
from feedmill.sources.markers import Markers
from feedmill.sources.partitions import folders_up_to_table
from feedmill.sources.table_formats import raise_if_part_of_table
from feedmill.store.formats import MANIFEST

#: Says whether a file that was found is the one that is there now, if any is.
IsSame = Callable[[InputFile, InputFile | None], bool]


class Place:
    """A path on a file system that the user has given."""

    def __init__(self, fs: AbstractFileSystem, path: str, target: Target, store_url: str) -> None:
        self.fs = fs
        self.path = path
        self.target = target
        self._store_url = store_url
        self._folders = Folders(fs)

    def anew(self) -> "Place":
        """Return the same place, with nothing of it listed yet."""
        return Place(self.fs, self.path, self.target, self._store_url)

    @property
    def root(self) -> str:
        """The folder that it is, or that it starts in."""
        if self.target.file:
            return posixpath.dirname(self.path)
        return before_wildcards(self.path) if self.target.is_glob else self.path

    def root_length(self, is_one_of_several: bool) -> int:
        """Return where the ``key=value`` folders start that are columns. Those that tell sources apart are."""
        return len(folders_up_to_table(self.root)[-1] if is_one_of_several else self.root)

    def has_manifest(self) -> bool:
        """Whether it is the folder of an artifact."""
        if self.target.file or self.target.is_glob:
            return False
        if not is_object_store(self.fs):
            return is_file(self.fs, f"{self.path}/{MANIFEST}")
        self._folders.list_all_below(self.path)  # If it is not, the search has its listing from this.
        return has_entry(self._folders.entries(self.path), MANIFEST)

    def raise_if_part_of_table(self) -> None:
        """Raise DataError if it is a folder or a glob in a table that keeps its old files."""
        if not self.target.file and not is_http(self.fs):
            raise_if_part_of_table(self._folders, self.root)

    def find_files(self, rules: SearchRules, markers: Markers | None) -> tuple[list[InputFile], SearchRecord]:
        """Return its files, and how they were found. Raises MissingError if a marker is demanded and not there."""
        if self.target.file:
            files = [self.target.file]
            marker_url = markers.of_file(self.fs, self.path, rules.marker) if markers else None
            record = SearchRecord(rules, None, False, {}, marker_url)
        else:
            search = self._search(rules)
            files = search.files(self.path, self.target.is_glob)
            record = self._record(search, rules, _digest_of_paths(files), markers)
        if markers and record.marker_url is None:
            if markers.demanded and markers.demanded != rules.marker:
                return self.find_files(SearchRules(markers.demanded, rules.pictures), markers)
            markers.raise_if_demanded(url_of(self.fs, self.path))
        return files, record

    def find_pictures(
        self, rules: SearchRules, markers: Markers | None
    ) -> Generator[str | InputFile, None, SearchRecord]:
        """Yield a folder's or a glob's files without holding them, and return how they were found.

        Of a local file it gives only the path, which takes no stat.
        """
        search = self._search(rules)
        digest = xxhash.xxh3_128()
        for path, info in search.paths(self.path, self.target.is_glob):
            found = path if info is None else InputFile.at(self.fs, path, info)
            digest.update(_fingerprint_of(found))
            yield found
        record = self._record(search, rules, digest.hexdigest(), markers)
        if markers and record.marker_url is None:
            markers.raise_if_demanded(url_of(self.fs, self.path))
        return record

    def check_unchanged(self, record: SearchRecord, known: Collection[InputFile] | None, is_same: IsSame) -> None:
        """Raise InputChangedError unless a folder or a glob holds what it did.

        :param known: The files that were found, or None if ``find_pictures`` found them.
        """
        markers = Markers(record.rules.marker, list) if record.marker_url else None
        problem = None
        try:
            if known is None:
                now = _result_of(self.find_pictures(record.rules, markers))
            else:
                files, now = self.find_files(record.rules, markers)
                problem = _first_change(known, files, is_same, now.digest != record.digest)
        except MissingError as error:  # The marker has gone, or a file went between the listing and its stat.
            raise InputChangedError(f"{error} It was there when the job began. Nothing was published.") from None
        if problem or now.digest != record.digest:
            problem = problem or f"The files at {url_of(self.fs, self.path)} changed while they were being read"
            raise InputChangedError(f"{problem}. Nothing was published.")

    def _search(self, rules: SearchRules) -> Search:
        return Search(self._folders, rules, self._store_url)

    def _record(self, search: Search, rules: SearchRules, digest: str, markers: Markers | None) -> SearchRecord:
        marker_url = markers.of_search(search, self.root, rules.marker) if markers else None
        return SearchRecord(rules, digest, self.target.is_glob, search.skipped, marker_url)


def _fingerprint_of(file: str | InputFile) -> bytes:
    text = file if isinstance(file, str) else f"{file.path}\0{file.size}\0{file.identity}"
    return f"{text}\0".encode(errors="surrogatepass")


def _digest_of_paths(files: list[InputFile]) -> str:
    return xxhash.xxh3_128_hexdigest(b"".join(_fingerprint_of(file.path) for file in files))


def _result_of(generator: Generator[object, None, SearchRecord]) -> SearchRecord:
    """Run a generator to its end, and return what it returns."""
    while True:
        try:
            next(generator)
        except StopIteration as end:
            return end.value


def _first_change(
    known: Collection[InputFile], files: list[InputFile], is_same: IsSame, has_other_paths: bool
) -> str | None:
    """Say which file has changed, gone or arrived. ``files`` also has those that were left out as repeats."""
    by_path = {file.path: file for file in files}
    for file in known:
        if not is_same(file, by_path.pop(file.path, None)):
            return f"{file.url} changed while it was being read"
    if has_other_paths and by_path:
        return f"{next(iter(by_path.values())).url} arrived while the input was being read"
    return None
