"""``feedmill.Album``, which reads and updates an album's records one at a time."""

import math
import os
import posixpath
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import numpy as np
from msgspec.structs import replace
from numpy.typing import ArrayLike

from feedmill.album.inputs.album_files import AlbumFiles, AlbumLocation, locate_data_root
from feedmill.album.inputs.box_columns import BoxColumnFinder, candidate_lengths
from feedmill.album.inputs.columns import FACE_COUNT, FOR_TRAINING, STANDARD_TYPES, ColumnTypes, coerce, to_array
from feedmill.album.inputs.detection import open_folder
from feedmill.album.inputs.entries import Entry
from feedmill.album.inputs.formats.json_records import is_record_path, record_entry
from feedmill.album.inputs.loading import RecordLoader
from feedmill.album.inputs.records import BadRecord, Record, RecordId, require_box_format
from feedmill.album.inputs.schema import read_schema
from feedmill.album.output.updates import update_record
from feedmill.album.render.planning import RecordPlanner, row_columns
from feedmill.album.render.renderer import Renderer
from feedmill.album.settings import AlbumSettings
from feedmill.core.workers import Workers
from feedmill.errors import DataError, MissingError, SettingsError
from feedmill.sources.files import InputFile
from feedmill.sources.finding import files_under
from feedmill.sources.lookup import is_file, is_folder
from feedmill.store.remote import default_file_system

_JOB_ONLY_SETTINGS = {
    *("format", "split", "ids", "exclude", "where", "annotate", "write_back"),
    *("drop_duplicates", "holdout", "holdout_by", "holdout_pairs"),
}
# Stands for any embedding, where only its type matters.
_SAMPLE_EMBEDDING = [0.5]
# So many records show which columns have values for each box.
_SAMPLED_RECORDS = 256


def _schema_of(settings: AlbumSettings) -> ColumnTypes | None:
    if not settings.schema:
        return None
    fs, path = default_file_system(os.fspath(settings.schema))
    return read_schema(InputFile.at(fs, path))


def _check_type(record_id: RecordId, column: str, value: Any) -> None:
    """Raise DataError if one of MindSpore's columns cannot hold a value."""
    column_type = STANDARD_TYPES.get(column)
    if column_type is not None and to_array([coerce(value, column_type)], column_type) is None:
        raise DataError(f"Expected {column_type} for {column} of record {record_id}.")


class Album:
    """A folder of records or of plain pictures, read with any of ``augment_album``'s settings for a picture.

    It holds no open file, so threads and processes can share it. Updates need records on a local or mounted disk.
    """

    def __init__(self, folder: str | os.PathLike[str], **settings: Any) -> None:
        self._given_settings = {"source": folder, **settings}
        self._settings = self._parse_settings({})
        self._fs, self._folder = default_file_system(os.fspath(folder))
        if not is_folder(self._fs, self._folder):
            raise MissingError(f"There is no folder at {self._folder}.")
        #: As of the last listing.
        self._entries: dict[RecordId, Entry] = {}
        self._sampled_records: list[Record] | None = None

    def ids(self) -> list[int | str]:
        """Return the ids that the album has now, in order."""
        self._fs.invalidate_cache()
        files = files_under(self._fs, self._folder, pictures=True)
        with Workers() as workers:
            dataset = open_folder(AlbumFiles(self._location(self._settings), files, self._settings, workers))
            self._entries = {entry.id: entry for entry in dataset.entries()}
        return list(self._entries)

    def read(self, id: int | str, **settings: Any) -> dict[str, Any]:
        """Return a record's plain row, with its picture as ``image``. Settings given here replace the album's."""
        parsed = self._parse_settings(settings)
        if parsed.faces or parsed.align:
            raise SettingsError("With faces=True or align a record has a row for each face. Call rows.")
        settings["copies"] = 1
        return self.rows(id, **settings)[0]

    def rows(self, id: int | str, **settings: Any) -> list[dict[str, Any]]:
        """Return the rows that ``augment_album`` would make of a record: each face, and each copy."""
        parsed = self._parse_settings(settings)
        entry = self._find(id)
        schema = _schema_of(parsed)
        record = self._load(entry, schema, parsed)
        renderer = Renderer(parsed)
        try:
            planned = RecordPlanner(parsed, self._box_columns(record, schema, parsed)).plan(record)
            pictures = renderer.render(planned)
        except BadRecord as error:
            raise DataError(str(record.as_bad_row(error))) from None

        columns = row_columns(parsed, [*(schema or ()), *record.values, *record.array_files])
        rows = []
        for crop, picture in zip(planned.crops, pictures, strict=True):
            row = {column: crop.values.get(column) for column in columns}
            if "image" in row:
                row["image"] = picture if parsed.image_format == "raw" else renderer.encode(picture)
            rows.append(row)
        return rows

    def update_embedding(self, id: int | str, column: str, vector: ArrayLike) -> None:
        """Write float32 values to ``<storage>/<id><column>.bin``, and give the record that path."""
        record_id, path = self._find_writable(id)
        _check_type(record_id, column, _SAMPLE_EMBEDDING)
        update_record(record_id, path, {}, {column: vector}, self._settings)

    def update_strings(self, id: int | str, column: str, texts: Iterable[str]) -> None:
        """Set a column to a list of text."""
        items = [texts] if isinstance(texts, str) else list(texts)
        if not all(isinstance(item, str) for item in items):
            raise DataError(f"Expected only text for {column} of record {id}.")
        self._update_value(id, column, items)

    def update_floats(self, id: int | str, column: str, numbers: ArrayLike) -> None:
        """Set a column to a flat list of numbers."""
        self._update_value(id, column, np.asarray(numbers, np.float64).ravel().tolist())

    def update_is_for_train(self, id: int | str, is_for_train: int) -> None:
        """Set ``_isForTrain``."""
        self._update_value(id, FOR_TRAINING, int(is_for_train))

    def update_face_count(self, id: int | str, count: int) -> None:
        """Set ``_noOfFaces``."""
        self._update_value(id, FACE_COUNT, int(count))

    def _update_value(self, id: int | str, column: str, value: Any) -> None:
        record_id, path = self._find_writable(id)
        _check_type(record_id, column, value)
        update_record(record_id, path, {column: value}, {}, self._settings)

    def _parse_settings(self, overrides: dict[str, Any]) -> AlbumSettings:
        given = self._given_settings | overrides
        if refused := _JOB_ONLY_SETTINGS & given.keys():
            raise SettingsError(f"{min(refused)} is a setting of augment_album, and not of Album.")
        return AlbumSettings.parse(given)

    def _location(self, settings: AlbumSettings) -> AlbumLocation:
        return AlbumLocation(self._fs, [self._folder], locate_data_root(settings, default_file_system))

    def _load(self, entry: Entry, schema: ColumnTypes | None, settings: AlbumSettings) -> Record:
        """Return a record, or raise DataError if it is bad."""
        if is_record_path(str(entry.file)):  # These settings may read it otherwise than the album's do.
            entry = record_entry(entry.id, str(entry.file), settings)
        with Workers(1) as workers:
            record = RecordLoader(AlbumFiles(self._location(settings), [], settings, workers), schema).load(entry)
        assert record  # Only ``where`` leaves records out.
        if record.error:
            raise DataError(str(record.error))
        require_box_format(record, settings)
        return record

    def _box_columns(self, record: Record, schema: ColumnTypes | None, settings: AlbumSettings) -> tuple[str, ...]:
        """Return the columns that have values for each box, going by a record and a sample of the album."""
        finder = BoxColumnFinder(settings)
        finder.add(record)
        if candidate_lengths(record):
            if self._sampled_records is None:
                self._sampled_records = self._load_sample(schema, settings)
            for other in self._sampled_records:
                finder.add(other)
        return finder.result().columns

    def _load_sample(self, schema: ColumnTypes | None, settings: AlbumSettings) -> list[Record]:
        """Return good records from all over the album, with all their columns."""
        ids = self.ids()
        records = []
        for record_id in ids[:: math.ceil(len(ids) / _SAMPLED_RECORDS)]:
            with suppress(DataError, SettingsError, MissingError):
                records.append(self._load(self._find(record_id), schema, replace(settings, columns=None)))
        return records

    def _find(self, record_id: RecordId) -> Entry:
        """Return a record's entry, which has its id as the album has it."""
        text = str(record_id)
        if text.isdecimal() and not self._entries:
            # Most records lie where their id says, which spares listing the album.
            path = posixpath.join(self._folder, f"{int(text)}.json")
            if is_file(self._fs, path):
                return record_entry(int(text), path, self._settings)
        spellings = [text, int(text)] if text.isdecimal() else [text]
        if self._entries.keys().isdisjoint(spellings):
            self.ids()
        for spelling in spellings:
            if spelling in self._entries:
                return self._entries[spelling]
        raise MissingError(f"The album at {self._folder} has no record {record_id!r}.")

    def _find_writable(self, id: RecordId) -> tuple[RecordId, str]:
        entry = self._find(id)
        if not is_record_path(str(entry.file)) or "file" not in self._fs.protocol:
            raise SettingsError("Only <id>.json records on a local or mounted disk can be updated.")
        return entry.id, str(entry.file)
