"""Loads a record from a MindSpore ``<id>.json`` file or from a plain picture."""

import json
import os
import posixpath
from collections.abc import Mapping, Sequence
from typing import Any

import xxhash
from fsspec import AbstractFileSystem

from feedmill.album.inputs.columns import (
    ADDED_TYPES,
    BOXES,
    DERIVED_COLUMNS,
    FLOAT_LIST,
    LANDMARKS,
    STANDARD_TYPES,
    ColumnTypes,
    as_list,
    coerce,
    embedding_file_name,
    numeric_item_dtype,
)
from feedmill.album.inputs.paths import remote_path
from feedmill.album.inputs.records import ArrayFile, BadRecord, Record, RecordId, fingerprint_of, read_whole
from feedmill.album.settings import AlbumSettings
from feedmill.core.text_options import TextOptions
from feedmill.errors import MissingError, SettingsError
from feedmill.sources.files import MAX_DEPTH, InputFile
from feedmill.sources.lookup import url_of
from feedmill.sources.stat_cache import StatCache
from feedmill.store.remote import FileSystems

_QUOTED_BYTES = 200
_TOO_DEEP = f"a value is nested more than {MAX_DEPTH} deep"


def parse_record(data: bytes, text_options: TextOptions) -> dict[str, Any]:
    """Return the fields of a record's JSON, or raise BadRecord."""
    try:
        fields = json.loads(data.decode(text_options.encoding) if text_options.is_transcoded else data)
    except json.JSONDecodeError as error:
        line = error.doc.split("\n")[error.lineno - 1]
        raise BadRecord(f"expected JSON: {error.msg}", line, error.lineno) from None
    except UnicodeError:
        raise BadRecord(f"expected JSON in {text_options.encoding.upper()} (for another, set encoding)") from None
    except RecursionError:
        raise BadRecord(_TOO_DEEP) from None
    except ValueError as error:
        raise BadRecord(f"expected JSON: {error}") from None
    if not isinstance(fields, dict):
        raise BadRecord("expected a JSON object", data[:_QUOTED_BYTES].decode(errors="replace"))
    return fields


def _is_deeper_than(value: Any, depth: int) -> bool:
    if not isinstance(value, list | dict):
        return False
    if depth == 0:
        return True
    items = value.values() if isinstance(value, dict) else value
    return any(_is_deeper_than(item, depth - 1) for item in items if isinstance(item, list | dict))


def _find_data_root(settings: AlbumSettings, fs: AbstractFileSystem, locate: FileSystems) -> str | None:
    if settings.data_root is None:
        return None
    root_fs, root = locate(os.fspath(settings.data_root))
    if type(root_fs) is not type(fs):
        raise SettingsError("data_root must lie on the same file system as the album.")
    return root


def _columns_to_read(settings: AlbumSettings) -> set[str] | None:
    """Return None for all of them."""
    if settings.columns is None:
        return None
    columns = set(settings.columns)
    # Boxes decide which faces stay, even where they are not kept themselves.
    if settings.box_format or settings.faces:
        columns |= {BOXES, LANDMARKS}
    return columns


class RecordLoader:
    """Loads records from one file system, with the columns that the settings and the schema choose.

    :param listed: The files that need no stat, by path.
    """

    def __init__(
        self,
        fs: AbstractFileSystem,
        schema: ColumnTypes | None,
        settings: AlbumSettings,
        locate: FileSystems,
        archive_identities: Sequence[str] = (),
        listed: Mapping[str, InputFile] | None = None,
    ) -> None:
        #: The keys of records that the schema or ``columns`` has left out.
        self.skipped_columns: set[str] = set()
        self._listed = listed or {}
        self._fs = fs
        self._schema = schema
        self._types = STANDARD_TYPES if schema is None else schema
        self._columns = _columns_to_read(settings)
        self._where = settings.where or {}
        self._text_options = settings.text_options()
        self._data_root = _find_data_root(settings, fs, locate)
        self._stat_cache = StatCache()
        # Another schema or archive gives every record another fingerprint.
        self._fingerprint_seed = xxhash.xxh3_64_intdigest(ascii((schema, *archive_identities)).encode())

    def load_json(self, record_id: int, path: str) -> Record | None:
        """Return a record, which says if it is bad, or None if ``where`` leaves it out."""
        record = Record(record_id, self._listed_file(path))
        data = b""
        try:
            data = read_whole(record.file)
            fields = parse_record(data, self._text_options)
            if not self._matches_where(record_id, fields):
                return None
            self._fill(record, fields)
        except BadRecord as error:
            record.error = record.as_bad_row(error)
        record.fingerprint = fingerprint_of(record, data, self._fingerprint_seed)
        return record

    def load_picture(self, record_id: str, path: str, label: str) -> Record | None:
        """Return a plain picture as a record, or None if ``where`` leaves it out."""
        file = self._listed_file(path)
        values = {"label": [label] if label else []}
        if not self._matches_where(record_id, values):
            return None
        record = Record(record_id, file, picture=file, values=values)
        record.fingerprint = fingerprint_of(record, os.fsencode(label), self._fingerprint_seed)
        return record

    def _listed_file(self, path: str) -> InputFile:
        file = self._find(path)
        if file is None:
            raise MissingError(f"{url_of(self._fs, path)} is gone, or is not a file.")
        return file

    def _find(self, path: str) -> InputFile | None:
        return self._listed.get(path) or self._stat_cache.find(self._fs, path)

    def _matches_where(self, record_id: RecordId, fields: dict[str, Any]) -> bool:
        """Return whether ``where`` chooses a record. A list, on either side, matches by any of its items."""
        for column, wanted in self._where.items():
            column_type = self._types.get(column)
            value = record_id if column == "id" else fields.get(column)
            found_items = as_list(coerce(value, column_type))
            wanted_items = as_list(coerce(wanted, column_type))
            if not any(item in found_items for item in wanted_items):
                return False
        return True

    def _fill(self, record: Record, fields: dict[str, Any]) -> None:
        """Give a record its picture and its columns."""
        picture_path = fields.get("image")
        if not isinstance(picture_path, str):
            cause = 'expected the picture\'s path as "image" (any file named <id>.json makes this an album of records)'
            raise BadRecord(cause, ascii(picture_path))
        picture = self._find_named_file(record, "image", picture_path)
        for column, value in fields.items():
            if self._is_read(column):
                self._add_column(record, column, value)
            elif column not in DERIVED_COLUMNS:
                self.skipped_columns.add(column)
        record.picture = picture

    def _is_read(self, column: str) -> bool:
        if column in DERIVED_COLUMNS:
            return False
        if self._schema is not None and column not in self._schema:
            return False
        return self._columns is None or column in self._columns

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
        if _is_deeper_than(value, MAX_DEPTH):
            raise BadRecord(_TOO_DEEP, column)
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

    def _find_named_file(self, record: Record, column: str, path: str) -> InputFile:
        """Find a file that a record names: in ``data_root``, in the record's folder or in the one above."""
        folder = posixpath.dirname(record.file.path)
        is_local = record.file.is_local
        bases = [folder, posixpath.dirname(folder) if is_local else remote_path(folder, "..")]
        if self._data_root is not None:
            bases.insert(0, self._data_root)

        # An album that was made on Windows has its backslashes.
        for spelling in (path, path.replace("\\", "/")):
            for base in bases:
                candidate = posixpath.join(base, spelling) if is_local else remote_path(base, spelling)
                if file := self._find(candidate):
                    return file

        searched = "the record's folder" if self._data_root is None else "data_root, the record's folder"
        raise BadRecord(f"its {column} is not in {searched} or the one above", path)
