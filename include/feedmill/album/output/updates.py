"""Changes a record in an album. Each change is atomic, keeps the record's other keys, and waits for other writers."""

import json
import os
import posixpath
import re
import secrets
import stat
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from feedmill.album.inputs.columns import DERIVED_COLUMNS, embedding_file_name
from feedmill.album.inputs.json_fields import parse_record
from feedmill.album.inputs.records import BadRecord, RecordId
from feedmill.album.settings import AlbumSettings
from feedmill.core.text_options import TextOptions
from feedmill.errors import DataError, SettingsError
from feedmill.store.durable import flush, make_folder
from feedmill.store.locks import locked_in_place

# An embedding's file is named by the id and then the column, so no name may blur the two or leave the folder.
_WRITABLE_COLUMN = re.compile(r"(?!\d)\w[\w .-]*")


def check_column_name(column: str) -> None:
    """Raise SettingsError unless a column of this name can be written to a record."""
    if not isinstance(column, str) or not _WRITABLE_COLUMN.fullmatch(column) or column in DERIVED_COLUMNS:
        raise SettingsError(
            f"{column!r} cannot be a column to write. Use letters, digits and _ . -, with no digit first, "
            f"and none of {', '.join(DERIVED_COLUMNS)}."
        )


def update_record(
    record_id: RecordId, path: str, values: Mapping[str, Any], embeddings: Mapping[str, Any], settings: AlbumSettings
) -> None:
    """Set keys of a record. An embedding goes to a file of float32, and the record gets that file's path."""
    for column in (*values, *embeddings):
        check_column_name(column)
    try:
        changes = _as_json_values(values)
        vectors = {column: np.asarray(vector, "<f4").tobytes() for column, vector in embeddings.items()}
    except (ValueError, TypeError, AttributeError) as error:
        raise DataError(f"Record {record_id} cannot take these values: {error}") from None

    text_options = settings.text_options()
    record_path = Path(path).resolve()
    embedding_folder = Path(path).parent.absolute()
    if settings.storage:
        # Records of one name in two subfolders must not share a file.
        embedding_folder = Path(settings.storage, posixpath.dirname(str(record_id))).absolute()
    # The record itself is locked, which leaves nothing behind when a writer is killed.
    with locked_in_place(record_path, os.O_RDWR) as descriptor, open(descriptor, "rb", closefd=False) as file:
        try:
            fields = parse_record(file.read(), text_options)
        except BadRecord as error:
            raise DataError(f"{path} was left as it is: {error}.") from None
        mode = stat.S_IMODE(record_path.stat().st_mode)

        for column, data in vectors.items():
            embedding_path = embedding_folder / embedding_file_name(record_id, column)
            _write_if_changed(embedding_path, data, mode)
            # A name alone stays right when the album is moved.
            changes[column] = str(embedding_path) if settings.storage else embedding_path.name

        # A file that is left alone gives the next run nothing to redo.
        if any(column not in fields or fields[column] != value for column, value in changes.items()):
            _replace_file(record_path, _encode_record(fields | changes, text_options), mode)


def _as_json_values(values: Mapping[str, Any]) -> dict[str, Any]:
    """Return values as they will be read back from JSON."""
    text = json.dumps(dict(values), allow_nan=False, default=lambda array: array.tolist())
    return json.loads(text)


def _encode_record(fields: dict[str, Any], text_options: TextOptions) -> bytes:
    text = json.dumps(fields, ensure_ascii=text_options.is_transcoded) + "\n"
    encoding = text_options.encoding if text_options.is_transcoded else "utf-8"
    return text.encode(encoding, "backslashreplace")


def _write_if_changed(path: Path, data: bytes, mode: int) -> None:
    if path.is_file() and path.read_bytes() == data:
        return
    make_folder(path.parent)
    _replace_file(path, data, mode)


def _replace_file(path: Path, data: bytes, mode: int) -> None:
    """Give a path new content in one step, and durably."""
    temporary = path.with_name(f".{secrets.token_hex(8)}.tmp")
    try:
        temporary.touch(mode)
        temporary.chmod(mode)  # The umask has no say in this.
        temporary.write_bytes(data)
        flush(temporary)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
    flush(path.parent)
