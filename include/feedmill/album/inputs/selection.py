"""Chooses entries by their ids, as the settings ``ids`` and ``exclude`` ask."""

import os
import posixpath
from collections.abc import Iterable, Iterator
from dataclasses import replace
from numbers import Integral

from feedmill.album.inputs.album_files import AlbumFiles
from feedmill.album.inputs.entries import Dataset, Entry
from feedmill.album.inputs.formats.table_columns import ID_NAMES, first_named
from feedmill.album.inputs.formats.table_rows import binary_rows
from feedmill.album.inputs.paths import without_suffix
from feedmill.album.inputs.records import Record, RecordId
from feedmill.album.inputs.splits import SplitChoice
from feedmill.album.settings import AlbumSettings
from feedmill.errors import DataError, SettingsError, question
from feedmill.runtime.context import Context
from feedmill.sources.files import InputFile
from feedmill.sources.tables import read_schema

_HEADERS = {b"id", b"ids", b"image_id"}


def read_exclusions(settings: AlbumSettings, context: Context) -> set[str]:
    """Return the ids in ``exclude`` as text, and add it to the run's inputs."""
    given = settings.exclude
    if given is None:
        return set()
    if isinstance(given, list | tuple | set | frozenset | range):
        if not all(isinstance(item, str | Integral) for item in given):
            raise SettingsError("exclude is a list of ids, or one file with an id on each line.")
        ids = set(map(str, given))
        context.inputs.add_value("exclude", sorted(ids))
        return ids
    source = os.fspath(given) if isinstance(given, os.PathLike) else given
    files = context.inputs.add_source("exclude", source).files
    options = settings.text_options()._replace(separator=None, header=None)
    return {item for file in files for item in _ids_in(replace(file, text_options=options), context)}


def _ids_in(file: InputFile, context: Context) -> Iterator[str]:
    if not file.is_table:
        from feedmill.sources.text.whole_files import list_items  # Only text waits for its kernels to load.

        yield from list_items(file, _HEADERS, bytes.isdigit, context.workers, context.memory)
        return
    column = first_named(read_schema(file).names, ID_NAMES)
    if column is None:
        raise DataError(f"{file.url} has no column named id, which exclude needs.")
    for row in binary_rows(file, [column]):
        assert isinstance(row.fields, dict)
        yield str(row.fields[column])


class Selection:
    """Filters a dataset's entries, and counts those that it leaves out."""

    def __init__(self, files: AlbumFiles, splits: SplitChoice, excluded: set[str]) -> None:
        self._files = files
        self._has_several_splits = len(splits.wanted) > 1
        self._wanted = None if files.settings.ids is None else dict.fromkeys(map(str, files.settings.ids))
        self._excluded = excluded
        self._found: set[str] = set()
        #: Items of ``exclude`` that may stand for a record that was taken, each with that record's id.
        self._near_misses: dict[str, RecordId] = {}
        self._numbers = {_as_number(item): item for item in excluded}
        #: How many entries there were that ``exclude`` does not name.
        self.candidates = 0
        self.has_seen_entries = False

    def entries(self, dataset: Dataset) -> Iterator[Entry]:
        entries: Iterator[Entry] = map(self._with_split, dataset.entries())
        if not dataset.has_distinct_ids:
            entries = _distinct(entries, self._files)
        for entry in entries:
            self.has_seen_entries = True
            text = str(entry.id)
            is_wanted = self._wanted is None or text in self._wanted
            if text in self._excluded or (is_wanted and self._wanted):
                self._found.add(text)
            if text in self._excluded:
                self._files.reading.skip("records that exclude leaves out")
                continue
            self.candidates += 1
            if is_wanted:
                yield entry

    def note_taken(self, record: Record) -> None:
        """Look for an item of ``exclude`` that names this record otherwise than by its id."""
        if not self._excluded:
            return
        text = str(record.id)
        names = [text.rpartition("/")[2]]
        if record.picture and not record.embedded:
            names.append(posixpath.basename(record.picture.path))
        for name in (*names, *map(without_suffix, names), self._numbers.get(_as_number(text))):
            if name in self._excluded:
                self._near_misses.setdefault(name, record.id)

    def finish(self) -> None:
        """Raise an error if ``ids`` names a record that is not there, or if ``exclude`` has probably missed one."""
        missing = [text for text in self._wanted or () if text not in self._found]
        if missing:
            raise DataError(f"The album lacks {len(missing)} of the ids that were asked for, such as {missing[0]}.")
        for item, record_id in self._near_misses.items():
            if item not in self._found:
                doubt = f"exclude has {item!r}, which is no id, but may stand for the record {record_id!r}"
                raise question(self._files.location.url, None, None, doubt, "Write its id there, or take the item out.")
        self._files.reading.skip("ids in exclude that no record has", len(self._excluded - self._found))

    def _with_split(self, entry: Entry) -> Entry:
        """Keep an entry's split only if several are taken. It then starts the id, as each may count from 0."""
        if not self._has_several_splits or entry.split is None:
            return entry if entry.split is None else Entry(entry.id, entry.file, entry.describe, entry.line)
        prefix = f"{entry.split}/"
        return entry._replace(id=prefix + str(entry.id).removeprefix(prefix))


def _as_number(text: str) -> str:
    """Return a whole number without what spreadsheets and file names add to it, as in 007 and 7.0."""
    return text.removesuffix(".0").lstrip("0")


def _distinct(entries: Iterable[Entry], files: AlbumFiles) -> Iterator[Entry]:
    seen: set[str] = set()
    for entry in entries:
        if str(entry.id) in seen:
            url = files.url_of(files.name_of(entry.file)) if isinstance(entry.file, str) else entry.file.url
            location = url if entry.line is None else f"{url} line {entry.line}"
            raise DataError(f"{location}: an earlier record has the same id, {entry.id}. Each picture needs its own.")
        seen.add(str(entry.id))
        yield entry
