"""Turns an entry of any format into a record, with the columns that the settings and the schema choose."""

import posixpath
import secrets
from collections import Counter
from collections.abc import Sequence
from typing import Any

import xxhash
from msgspec.structs import replace

from feedmill.album.inputs.album_files import AlbumFiles
from feedmill.album.inputs.columns import (
    ADDED_TYPES,
    DERIVED_COLUMNS,
    FLOAT_LIST,
    POINT_COLUMNS,
    STANDARD_TYPES,
    ColumnTypes,
    as_list,
    coerce,
    embedding_file_name,
    numeric_item_dtype,
)
from feedmill.album.inputs.entries import Description, Entry
from feedmill.album.inputs.json_fields import TOO_DEEP
from feedmill.album.inputs.named_files import NamedFiles
from feedmill.album.inputs.paths import folder_and_parent
from feedmill.album.inputs.records import ArrayFile, BadRecord, Embedded, Record, RecordId, fingerprint_of
from feedmill.album.inputs.splits import SPLIT
from feedmill.album.inputs.stale_geometry import without_geometry
from feedmill.errors import SettingsError
from feedmill.sources.archives import Archive
from feedmill.sources.files import MAX_DEPTH, InputFile


def _is_deeper_than(value: Any, depth: int) -> bool:
    if not isinstance(value, list | dict):
        return False
    if depth == 0:
        return True
    items = value.values() if isinstance(value, dict) else value
    return any(_is_deeper_than(item, depth - 1) for item in items if isinstance(item, list | dict))


class RecordLoader:
    """Loads the entries of one dataset. It is safe on threads.

    :param has_clean_fields: As ``Dataset`` has it.
    """

    def __init__(self, files: AlbumFiles, schema: ColumnTypes | None, has_clean_fields: bool = False) -> None:
        #: The keys of records that the schema or ``columns`` has left out.
        self.skipped_columns: set[str] = set()
        self._files = files
        self._named_files = NamedFiles(files)
        self._settings = files.settings
        self._schema = schema
        self._types = STANDARD_TYPES if schema is None else schema
        self._has_clean_fields = has_clean_fields and schema is None
        # An archive can change while the dates of its members do not.
        archives = [fs.file for fs in files.location.file_systems if isinstance(fs, Archive)]
        identities = [archive.identity or secrets.token_hex(8) for archive in archives]
        # Another schema or archive gives every record another fingerprint.
        self._fingerprint_seed = xxhash.xxh3_64_intdigest(ascii((schema, *identities)).encode())

    def load(self, entry: Entry) -> Record | None:
        """Return a record, which says if it is bad, or None if ``where`` leaves it out."""
        file = self._files.at(entry.file) if isinstance(entry.file, str) else entry.file
        record = Record(entry.id, file, line=entry.line)
        picture_identity = None
        try:
            description = entry.describe(file)
            if entry.split:
                description.fields[SPLIT] = entry.split
            if not self._matches_where(entry.id, description.fields):
                return None
            self._fill(record, description)
            picture_identity = description.picture_identity
        except BadRecord as error:
            record.error = record.as_bad_row(error)
        record.fingerprint = fingerprint_of(record, self._fingerprint_seed, picture_identity)
        return record

    def _matches_where(self, record_id: RecordId, fields: dict[str, Any]) -> bool:
        """Return whether ``where`` chooses a record. A list, on either side, matches by any of its items."""
        for column, wanted in (self._settings.where or {}).items():
            column_type = self._types.get(column)
            value = record_id if column == "id" else fields.get(column)
            found_items = as_list(coerce(value, column_type))
            wanted_items = as_list(coerce(wanted, column_type))
            if not any(item in found_items for item in wanted_items):
                return False
        return True

    def _fill(self, record: Record, description: Description) -> None:
        """Give a record its picture and its columns."""
        picture = description.picture
        if isinstance(picture, Embedded):
            record.embedded = picture
            picture = record.file
        elif isinstance(picture, str):
            picture = self._find_named_file(record, "image", picture, description.folders)

        layout = description.box_layout
        moves_boxes = bool(layout or self._settings.box_format or self._settings.faces or self._settings.align)
        fields = {}
        for column, value in description.fields.items():
            if self._is_read(column, moves_boxes):
                fields[column] = value
            elif column not in DERIVED_COLUMNS:
                self.skipped_columns.add(column)

        record.left_out = description.left_out
        if self._has_clean_fields:
            record.values = fields
        else:
            self._add_columns(record, fields)
        if layout and layout.columns and not record.values.keys() >= set(layout.columns):
            layout = replace(layout, columns=tuple(column for column in layout.columns if column in record.values))
        record.box_layout = layout
        record.stated_size = description.stated_size
        record.picture = picture

    def _is_read(self, column: str, moves_boxes: bool) -> bool:
        if column in DERIVED_COLUMNS:
            return False
        if self._schema is not None and column not in self._schema:
            return False
        # Boxes decide which labels and faces stay, even where they are not kept themselves.
        chosen = self._settings.columns
        return chosen is None or column in chosen or (moves_boxes and column in POINT_COLUMNS)

    def _add_columns(self, record: Record, fields: dict[str, Any]) -> None:
        """Check and convert fields as users write them."""
        for column, value in fields.items():
            if _is_deeper_than(value, MAX_DEPTH):
                raise BadRecord(TOO_DEEP, column)
        left_out = Counter(record.left_out)
        for column, value in without_geometry(fields, left_out).items():
            self._add_column(record, column, value)
        record.left_out = left_out

    def _add_column(self, record: Record, column: str, value: Any) -> None:
        if column in ADDED_TYPES:
            raise SettingsError(
                f"{record.file.url} has the key {column!r}, which is a column of feedmill's own. "
                "Rename it, or leave it out with columns."
            )
        dtype = self._array_file_dtype(record.id, column, value)
        if dtype:
            if value:
                record.array_files[column] = ArrayFile(self._find_named_file(record, column, value), dtype)
            return
        if not column.isprintable():
            raise BadRecord("expected a printable key", ascii(column))
        record.values[column] = coerce(value, self._types.get(column))

    def _array_file_dtype(self, record_id: RecordId, column: str, value: Any) -> str | None:
        """Return the dtype of the file that a value names, or None if it names none.

        Text is a path in a column of numbers. In a column of no known type, it is one if it names an embedding's file.
        """
        if not isinstance(value, str):
            return None
        column_type = self._types.get(column)
        if column_type is None and posixpath.basename(value) == embedding_file_name(record_id, column):
            column_type = FLOAT_LIST
        return numeric_item_dtype(column_type)

    def _find_named_file(
        self, record: Record, column: str, path: str, folders: Sequence[str] | None = None
    ) -> InputFile:
        """Find a file that a record names: in ``data_root``, and then in the given folders or the usual two."""
        file = self._named_files.find(path, folders or folder_and_parent(record.file))
        if file:
            return file
        if "://" in path:
            raise BadRecord(f"its {column} is missing, or lies on a server that data_root does not name", path)
        if folders:
            raise BadRecord(f"its {column} is not in the dataset's folders (if it lies elsewhere, set data_root)", path)
        searched = "the record's folder" if self._settings.data_root is None else "data_root, the record's folder"
        raise BadRecord(f"its {column} is not in {searched} or the one above", path)
