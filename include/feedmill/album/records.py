"""An album's records: ``<id>.json`` files, or else plain pictures with their folders as labels."""

import json
import logging
import posixpath
import re
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from feedmill.album.columns import USUAL_TYPES, infer_type, misfits, number_type, tidy
from feedmill.errors import DataError
from feedmill.runtime.job import Context
from feedmill.runtime.rejects import BadRow
from feedmill.sources.files import InputFile
from feedmill.sources.inputs import Inputs, Source

log = logging.getLogger(__name__)

_RECORD_NAME = re.compile(r"([0-9]{1,18})\.json", re.IGNORECASE)
_OWN_COLUMNS = ("id", "image")


class BadRecord(Exception):
    """Makes one record a bad row."""


@dataclass
class Record:
    id: int | str
    file: InputFile
    picture: InputFile | None = None
    values: dict[str, Any] = field(default_factory=dict)
    #: The columns whose numbers lie in a file of their own, with those numbers' type.
    linked: dict[str, tuple[InputFile, np.dtype[Any]]] = field(default_factory=dict)
    bad: BadRow | None = None

    def reject(self, cause: str, text: str = "", line: int | None = None) -> None:
        self.bad = self.bad or BadRow(self.file.url, line, text, cause)

    def read_values(self) -> dict[str, Any]:
        values = dict(self.values)
        for column, (file, kind) in self.linked.items():
            data = file.read()
            if len(data) % kind.itemsize:
                raise BadRecord(f"{file.url} has {len(data)} bytes, which is no whole count of {kind} values")
            values[column] = np.frombuffer(data, kind)
        return values


def find_records(
    source: Source, schema: dict[str, pa.DataType] | None, context: Context
) -> tuple[list[Record], dict[str, pa.DataType]]:
    """Return the records in order, and the types of their columns. Those that are bad say so."""
    named = [Record(int(match[1]), file) for file in source.files if (match := _RECORD_NAME.fullmatch(file.name))]
    records = sorted(named, key=lambda record: record.id) or _pictures(source)
    for earlier, record in pairwise(records):
        if earlier.id == record.id:
            raise DataError(f"{earlier.file.url} and {record.file.url} have the same id, {record.id}.")
    if others := [f for f in source.files if named and f.suffix == ".json" and not _RECORD_NAME.fullmatch(f.name)]:
        log.warning("Left out %d JSON files that are not named <id>.json, such as %s.", len(others), others[0].url)
    for record in named:
        context.workers.check()
        _read(record, schema, context.inputs)
    columns = dict.fromkeys(["label", *(schema or (key for r in records for key in (*r.values, *r.linked)))])
    types = {}
    for column in (column for column in columns if column not in _OWN_COLUMNS):
        values = [record.values.get(column) for record in records]
        types[column] = (schema or {}).get(column) or USUAL_TYPES.get(column) or infer_type(values)
        for place in misfits(values, types[column]):
            records[place].reject(f"expected {types[column]} in {column}", json.dumps(values[place]))
    return records, types


def _pictures(source: Source) -> list[Record]:
    """A picture's id is its path below the source, which stays the same as the album grows."""
    folders = [origin.folder for origin in source.origins]
    root = posixpath.commonpath(folders)
    records = []
    for origin, folder in zip(source.origins, folders, strict=True):
        for file in origin.files:
            label = posixpath.dirname(posixpath.relpath(file.path, folder))
            records.append(Record(posixpath.relpath(file.path, root), file, file, {"label": [label] if label else []}))
    return records


def _read(record: Record, schema: dict[str, pa.DataType] | None, inputs: Inputs) -> None:
    try:
        fields = json.loads(record.file.read())
    except json.JSONDecodeError as error:
        return record.reject(f"expected JSON: {error.msg}", error.doc.split("\n")[error.lineno - 1], error.lineno)
    except (ValueError, RecursionError) as error:
        return record.reject(f"expected JSON in UTF-8: {error}")
    if not isinstance(fields, dict) or not isinstance(fields.get("image"), str):
        return record.reject('expected an object with the picture\'s path as "image"', json.dumps(fields))
    record.picture = _find(record, "image", fields["image"], inputs)
    for column, value in fields.items():
        if column not in _OWN_COLUMNS and (schema is None or column in schema):
            kind = (schema or USUAL_TYPES).get(column)
            if not isinstance(value, str) or (numbers := number_type(kind)) is None:
                record.values[column] = tidy(value, kind)
            elif value and (file := _find(record, column, value, inputs)):
                record.linked[column] = file, numbers
    return None


def _find(record: Record, column: str, path: str, inputs: Inputs) -> InputFile | None:
    folder = posixpath.dirname(record.file.path)
    for base in (folder, posixpath.dirname(folder)):
        if file := inputs.file(record.file.fs, posixpath.join(base, path)):
            return file
    record.reject(f"its {column} is not in the record's folder or the one above", path)
    return None
