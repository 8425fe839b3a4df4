"""Finding the files that a name, a folder or a glob stands for, and refusing an export that is not whole."""

import fnmatch
import glob
import os
import posixpath
import re
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

from fsspec import AbstractFileSystem
from fsspec.implementations.local import LocalFileSystem

from feedmill.core.ordering import natural_sorted
from feedmill.errors import InputChangedError, MissingError, SettingsError
from feedmill.sources import clutter
from feedmill.sources.files import InputFile
from feedmill.sources.folders import Entry, Folders, has_entry
from feedmill.sources.http import is_http
from feedmill.sources.input_records import SearchRules, SkippedFiles
from feedmill.sources.lookup import Info, info_of, url_of
from feedmill.sources.table_formats import raise_if_table

REPEATS = "files or folders that were reached twice"

_WILDCARD = re.compile(r"[*?\[]")
_APPLE_DOUBLE_SIGNATURE = b"\0\x05\x16\x07"


class FoundPath(NamedTuple):
    path: str
    #: What the listing says of a file that is not local.
    info: Info | None


class Search:
    """One look at what lies under a folder or a glob.

    :param store_url: A folder to leave out. Last night's output is no input, even where the store lies in the source.
    """

    def __init__(self, folders: Folders, rules: SearchRules, store_url: str | None = None) -> None:
        self.fs = folders.fs
        self._folders = folders
        self._rules = rules
        self._store_url = store_url
        self._is_local = isinstance(self.fs, LocalFileSystem)
        #: The folders that have been walked: each one's own path, and the one by which it was reached.
        self._walked: dict[str, str] = {}
        #: Links to folders that are still to be followed, each with whether only pictures count there.
        self._links: deque[tuple[str, bool]] = deque()
        self._skipped_paths: set[str] = set()
        #: What was left out, by the reason.
        self.skipped: dict[str, SkippedFiles] = {}
        #: The folders that files were found in, and those that have the marker.
        self.data_folders: set[str] = set()
        self.marked_folders: set[str] = set()

    def files(self, path: str, is_glob: bool) -> list[InputFile]:
        """Return the files under a folder or a glob, in natural order."""
        found = dict(self.paths(path, is_glob))
        return [InputFile.at(self.fs, path, found[path]) for path in natural_sorted(found)]

    def paths(self, path: str, is_glob: bool) -> Iterator[FoundPath]:
        """Yield the same files, in an order that depends only on their names, and without a stat."""
        yield from self._matching(path) if is_glob else self._under(path)
        # Links come last, so that a folder is read under its own name and not as "latest".
        while self._links:
            yield from self._under(*self._links.popleft())

    def _under(self, folder: str, only_pictures: bool = False) -> Iterator[FoundPath]:
        """Yield the files in a folder and its subfolders."""
        self._folders.list_all_below(folder)
        return self._walk(folder, only_pictures)

    def _skip(self, reason: str, path: str) -> None:
        if path in self._skipped_paths:  # A glob with ** comes by a folder twice.
            return
        self._skipped_paths.add(path)
        if reason not in self.skipped:
            self.skipped[reason] = SkippedFiles(0, url_of(self.fs, path))
        self.skipped[reason].count += 1

    def _walk(self, folder: str, only_pictures: bool) -> Iterator[FoundPath]:
        real_folder = self._real_path(folder)
        if real_folder in self._walked:
            if self._walked[real_folder] != folder:
                self._skip(REPEATS, folder)
            return
        self._walked[real_folder] = folder
        entries = self._enter(folder)
        yield from self._files_among(folder, entries, only_pictures)
        for entry in entries:
            if not entry.is_folder:
                continue
            path = posixpath.join(folder, entry.name)
            reason = clutter.folder_reason(entry.name, self._rules.pictures)
            is_hidden = only_pictures or clutter.folder_reason(entry.name) is not None
            if reason:
                self._skip(reason, path)
            elif entry.is_link:
                self._links.append((path, is_hidden))
            else:
                yield from self._walk(path, is_hidden)

    def _files_among(self, folder: str, entries: list[Entry], only_pictures: bool) -> Iterator[FoundPath]:
        prefix = posixpath.join(folder, "")
        for entry in entries:
            if entry.is_folder or entry.name == self._rules.marker:
                continue
            path = prefix + entry.name
            reason = self._file_reason(path, entry, entries)
            if reason == clutter.UNFINISHED:
                raise self._still_written(path)
            if reason is None and only_pictures and not clutter.is_picture_name(entry.name):
                reason = clutter.HIDDEN_FILES
            if reason:
                self._skip(reason, path)
            else:
                self.data_folders.add(folder)
                yield FoundPath(path, entry.info)

    def _matching(self, pattern: str) -> Iterator[FoundPath]:
        """Yield the files that a glob matches, and those in the folders that it matches."""
        folder = before_wildcards(pattern)
        parts = pattern[len(folder) :].strip("/").split("/")
        if len(parts) > 1 and set(parts[:-1]) <= {"*", "**"}:  # It will look into every folder.
            self._folders.list_all_below(folder)
        return self._match(folder, parts)

    def _match(self, folder: str, parts: list[str]) -> Iterator[FoundPath]:
        if self._walked.get(self._real_path(folder)) == folder:  # An earlier part of ** has had all of it.
            return
        part, *rest = parts
        if part == "**" and not rest:
            yield from self._under(folder)
            return
        if part == "**":
            yield from self._match(folder, rest)
        entries = self._enter(folder)
        matches = re.compile(fnmatch.translate(part)).match
        if not rest:
            yield from self._matching_files(folder, entries, part)
        subfolders = [entry for entry in entries if entry.is_folder and matches(entry.name)]
        for entry in subfolders:
            path = posixpath.join(folder, entry.name)
            reason = clutter.folder_reason(entry.name, self._rules.pictures)
            # A pattern such as _* asks for what would be skipped.
            if reason and reason != clutter.folder_reason(part):
                self._skip(reason, path)
            elif not rest and entry.is_link:
                self._links.append((path, False))
            elif not rest:
                yield from self._under(path)
            elif part != "**":
                yield from self._match(path, rest)
            elif not entry.is_link:  # As in a shell. A link may lead in a circle.
                yield from self._match(path, parts)

    def _matching_files(self, folder: str, entries: list[Entry], pattern: str) -> Iterator[FoundPath]:
        matches = re.compile(fnmatch.translate(pattern)).match
        asked_for = (None, clutter.file_reason(pattern))
        for entry in entries:
            if entry.is_folder or entry.name == self._rules.marker:
                continue
            path = posixpath.join(folder, entry.name)
            reason = self._file_reason(path, entry, entries)
            if reason in asked_for:
                if matches(entry.name):
                    self.data_folders.add(folder)
                    yield FoundPath(path, entry.info)
            elif reason == clutter.UNFINISHED:
                if matches(entry.name) or matches(clutter.finished_name(entry.name)):
                    raise self._still_written(path)
            elif reason and matches(entry.name):
                self._skip(reason, path)

    def _real_path(self, folder: str) -> str:
        return os.path.realpath(folder) if self._is_local else folder

    def _enter(self, folder: str) -> list[Entry]:
        """Return a folder's entries, unless they show that its files are not all there, or not all current."""
        if url_of(self.fs, folder) == self._store_url:
            return []
        entries = self._folders.entries(folder)
        for entry in entries:
            if entry.name == self._rules.marker:
                self.marked_folders.add(folder)
            is_staging = entry.is_folder and clutter.folder_reason(entry.name) == clutter.STAGING
            commit = clutter.awaited_commit(entry.name)
            if is_staging or (commit and not has_entry(entries, commit)):
                raise self._still_written(posixpath.join(folder, entry.name))
        raise_if_table(self._folders, folder, entries)
        return entries

    def _file_reason(self, path: str, entry: Entry, siblings: list[Entry]) -> str | None:
        reason = clutter.file_reason(entry.name, self._rules.pictures)
        if not self._rules.pictures:
            return reason
        if reason == clutter.APPLE_DOUBLE and clutter.is_picture_name(entry.name):
            return reason if self._is_apple_double(path, entry, siblings) else None
        # Elsewhere, a link gives a picture another label. Beside it, it is only another name.
        is_local_link = reason is None and entry.is_link and self._is_local
        if is_local_link and os.path.dirname(os.path.realpath(path)) == os.path.realpath(os.path.dirname(path)):
            return REPEATS
        return reason

    def _is_apple_double(self, path: str, entry: Entry, siblings: list[Entry]) -> bool:
        """Whether ``._NAME`` holds what macOS knows of ``NAME``, and is not a picture."""
        if has_entry(siblings, entry.name.removeprefix("._")):
            return True
        return InputFile.at(self.fs, path, entry.info).read_stored().startswith(_APPLE_DOUBLE_SIGNATURE)

    def _still_written(self, path: str) -> InputChangedError:
        return InputChangedError(
            f"{url_of(self.fs, path)} shows that the input is still being written or copied. Nothing was published. "
            "Try again once that has ended. If it is left from an attempt that failed, delete it."
        )


class Target(NamedTuple):
    """What a source's path names."""

    #: The file, if it names one. Otherwise it is a folder or a glob.
    file: InputFile | None
    is_glob: bool = False


def target_of(fs: AbstractFileSystem, path: str) -> Target:
    """Return what a path names. Raises MissingError if that is nothing."""
    fs.invalidate_cache()
    # In a web address a question mark starts the query.
    is_pattern = "*" in path.partition("?")[0] if is_http(fs) else glob.has_magic(path)
    info = None if is_pattern and is_http(fs) else info_of(fs, path)
    if info is None:
        if is_pattern:
            return Target(None, is_glob=True)
        raise MissingError(f"{url_of(fs, path)} does not exist.")
    if info["type"] == "directory":
        return Target(None)
    if info["type"] == "other" and isinstance(fs, LocalFileSystem):
        raise SettingsError(f"{path} is a pipe or a device. A source must be a file that can be read twice.")
    return Target(InputFile.from_info(fs, path, info))


def files_at(fs: AbstractFileSystem, path: str) -> list[InputFile]:
    """Return the files that a file's name, a folder's or a glob stands for, in natural order."""
    target = target_of(fs, path)
    return [target.file] if target.file else Search(Folders(fs), SearchRules()).files(path, target.is_glob)


def files_under(fs: AbstractFileSystem, folder: str, pictures: bool = False) -> list[InputFile]:
    """Return the files in a folder and its subfolders that are data, in natural order."""
    return Search(Folders(fs), SearchRules(pictures=pictures)).files(folder, is_glob=False)


def before_wildcards(pattern: str) -> str:
    """Return the folder that a glob starts in."""
    return posixpath.dirname(_WILDCARD.split(pattern)[0])
