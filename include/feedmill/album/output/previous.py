"""Finds the rows of unchanged records in the previous version, so that a rerun need not render them.

The previous version is verified, and its index searched, once for the whole job. A shard then reads only what was
found for its own parts.
"""

import secrets
from collections import Counter
from collections.abc import Container
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
import xxhash

from feedmill.album.inputs.box_columns import AlbumBoxes
from feedmill.album.inputs.columns import deserialize_schema, with_columns
from feedmill.album.inputs.records import Record, RecordId
from feedmill.album.inputs.scanned import FINGERPRINT_BYTES, ScannedPart
from feedmill.album.output.parts import (
    RECORD_INDEX,
    RECORD_OUTCOME,
    PartFiles,
    PartOutcome,
    RecordIndex,
    read_part,
    record_outcomes,
)
from feedmill.compute.arrays import UInt64Array, offsets_of
from feedmill.runtime.context import Run
from feedmill.runtime.training_set.holdout import holdout_part_names
from feedmill.store.artifact import Artifact

#: Instead of the number of a previous part, for a record that is in none.
NOT_FOUND = -1

# The exchange files: each part's match in msgpack, end to end, and their offsets.
_MATCHES = "matches"
_MATCH_OFFSETS = "match_offsets"
_OFFSET_BYTES = 8


class PartMatch(msgspec.Struct, array_like=True):
    """What the previous version has of one part."""

    #: For each record, the number of the previous part that has it.
    parts: list[int]
    #: The files of each of those parts.
    files: dict[int, PartFiles] = {}
    #: For each record that was found, its ``RECORD_OUTCOME``, end to end. The others' have no meaning.
    outcomes: bytes = b""
    #: If one part has exactly these records and today's columns, what became of them.
    identical: PartOutcome | None = None


class PreviousRows(NamedTuple):
    """What the previous version has of one record."""

    #: None if it gave no row, as a photo with no face does.
    rows: pa.Table | None
    #: Its ``RECORD_OUTCOME``.
    outcome: np.void


class _RecordFinder:
    """Finds the good records of a previous version by one key for each, which comes in the order of its index."""

    def __init__(self, artifact: Artifact, index: RecordIndex, keys: UInt64Array) -> None:
        parts = [outcome for _, outcome in index.parts]
        training = (file.path for file in artifact.manifest.files if file.role == "data")
        holdout = iter(holdout_part_names(artifact))
        self._files = [
            PartFiles(next(training) if part.rows else None, next(holdout) if part.holdout_rows else None)
            for part in parts
        ]
        record_counts = [len(fingerprints) // FINGERPRINT_BYTES for fingerprints, _ in index.parts]
        order = np.argsort(keys)
        self._keys = keys[order]
        self._outcomes = record_outcomes(parts)[order]
        self._parts = np.repeat(np.arange(len(parts), dtype=np.int32), record_counts)[order]

    def find(self, wanted: UInt64Array) -> PartMatch:
        positions = self._keys.searchsorted(wanted).clip(max=len(self._keys) - 1)
        outcomes = self._outcomes[positions]
        is_found = (self._keys[positions] == wanted) & (outcomes["content_hash"] != 0)
        parts = np.where(is_found, self._parts[positions], NOT_FOUND).tolist()
        files = {number: self._files[number] for number in set(parts) - {NOT_FOUND}}
        return PartMatch(parts, files, outcomes.tobytes())


def content_key(record: Record, picture_hash: int, written_back: Container[str]) -> int:
    """Hash what a record holds, wherever and whenever it was stored, but for the columns that are written back.

    A fingerprint also changes when a photo is copied anew, its archive grows or its record is written back. None of
    these is worth another call of a model.
    """
    values: dict[str, Any] = {column: value for column, value in record.values.items() if value is not None}
    for column, array in record.array_files.items():
        values[column] = array.file.path, array.file.size, array.file.identity or secrets.token_hex(8)
    own_values = [(column, values[column]) for column in sorted(values) if column not in written_back]
    description = ascii((record.id, own_values, record.box_layout, record.stated_size))
    return xxhash.xxh3_64_intdigest(description.encode(), picture_hash)


def match_previous(
    run: Run, artifact: Artifact, parts: list[ScannedPart], schema: pa.Schema, boxes: AlbumBoxes
) -> str | None:
    """Leave each part's match in the exchange, and return the previous version. None if it has no rows to give."""
    if not artifact.has(RECORD_INDEX):
        return None
    index = _read_index(artifact)
    if not _fits(index, schema, boxes):
        return None

    whole_parts = {}
    if deserialize_schema(index.schema).equals(schema):
        whole_parts = {
            fingerprints: outcome for fingerprints, outcome in index.parts if outcome.rows or outcome.holdout_rows
        }
    keys = np.frombuffer(b"".join(fingerprints for fingerprints, _ in index.parts), np.uint64)
    finder = _RecordFinder(artifact, index, keys)
    sizes = []
    with run.exchange.create(_MATCHES) as file:
        for part in parts:
            match = finder.find(np.frombuffer(part.fingerprints, np.uint64))
            match.identical = whole_parts.get(part.fingerprints)
            sizes.append(file.write(msgspec.msgpack.encode(match)))
    with run.exchange.create(_MATCH_OFFSETS) as file:
        file.write(offsets_of(np.array(sizes, np.int64)).tobytes())
    return artifact.version


def judges_records_alike(artifact: Artifact, schema: pa.Schema, boxes: AlbumBoxes) -> bool:
    """Return whether an unchanged record that was good in a version is good today."""
    return artifact.has(RECORD_INDEX) and _fits(_read_index(artifact), schema, boxes)


def read_matches(run: Run, numbers: range) -> list[PartMatch]:
    """Return what ``match_previous`` has found for some consecutive parts."""
    stored = run.exchange.file(_MATCH_OFFSETS).read(numbers.start * _OFFSET_BYTES, (numbers.stop + 1) * _OFFSET_BYTES)
    offsets = np.frombuffer(stored, np.int64)
    data = run.exchange.file(_MATCHES).read(int(offsets[0]), int(offsets[-1]))
    spans = pairwise((offsets - offsets[0]).tolist())
    return [msgspec.msgpack.decode(data[start:stop], type=PartMatch) for start, stop in spans]


def _fits(index: RecordIndex, schema: pa.Schema, boxes: AlbumBoxes) -> bool:
    previous_schema = deserialize_schema(index.schema)
    return _has_same_types(previous_schema, schema) and _has_same_boxes(index.boxes, boxes, previous_schema)


def _has_same_types(previous: pa.Schema, schema: pa.Schema) -> bool:
    """A column that had no values can take any type. Any other change may change which records are bad."""
    previous_types = {field.name: field.type for field in previous}
    return all(previous_types.get(field.name, pa.null()) in (pa.null(), field.type) for field in schema)


def _has_same_boxes(previous: AlbumBoxes, boxes: AlbumBoxes, previous_schema: pa.Schema) -> bool:
    """Return whether boxes come from the same place, and each earlier column belongs to them or not as it did."""
    changed_columns = set(previous.columns) ^ set(boxes.columns)
    return previous.are_detected == boxes.are_detected and changed_columns.isdisjoint(previous_schema.names)


def _read_index(artifact: Artifact) -> RecordIndex:
    return msgspec.msgpack.decode(artifact.read(RECORD_INDEX), type=RecordIndex)


class PreviousVersion:
    """The previous version's files and rows. Use it from one thread.

    :param schema: That of today's rows, before ``annotate`` adds to it.
    """

    def __init__(self, run: Run, version: str, schema: pa.Schema, is_annotated: bool) -> None:
        self._history = run.store.history(run.name, run.partition)
        self._version = version
        self._schema = schema
        # Both versions are in the order of their ids, so one part at a time is enough.
        self._cached_files = lru_cache(1)(self._read_files)
        self.annotated = None
        if is_annotated:
            index = _read_index(self.artifact)
            assert index.annotated
            self.annotated = index.annotated
            self._schema = with_columns(schema, index.annotated.types)
            content_keys = record_outcomes(outcome for _, outcome in index.parts)["content_key"]
            self._by_content = _RecordFinder(self.artifact, index, content_keys)

    @cached_property
    def artifact(self) -> Artifact:
        return self._history.load(self._version)

    def rows_of(self, record_id: RecordId, match: PartMatch, position: int) -> PreviousRows | None:
        """Return what there is of the record at a position in a match, in today's columns, or None."""
        if match.parts[position] == NOT_FOUND:
            return None
        outcome = np.frombuffer(match.outcomes, RECORD_OUTCOME)[position]
        if outcome["rows"] == 0:
            return PreviousRows(None, outcome)
        found = []
        for table, rows_by_id in self._cached_files(match.files[match.parts[position]]):
            if rows := rows_by_id.get(record_id):
                found.append(table.slice(rows.start, len(rows)))
        return PreviousRows(pa.concat_tables(found), outcome) if found else None

    def rows_with_content(self, record_id: RecordId, key: int) -> PreviousRows | None:
        """Like ``rows_of``, for the record with a ``content_key``. Only an annotated version has those."""
        return self.rows_of(record_id, self._by_content.find(np.array([key], np.uint64)), 0)

    def _read_files(self, files: PartFiles) -> list[tuple[pa.Table, dict[RecordId, range]]]:
        return [self._read_file(name) for name in files if name]

    def _read_file(self, name: str) -> tuple[pa.Table, dict[RecordId, range]]:
        """Return a file in today's columns, and the rows of each of its ids."""
        table = read_part(self.artifact.file(name))
        rows_by_id = {}
        start = 0
        for record_id, row_count in Counter(table["id"].to_pylist()).items():
            rows_by_id[record_id] = range(start, start + row_count)
            start += row_count
        columns = [table[name] if name in table.column_names else pa.nulls(len(table)) for name in self._schema.names]
        return pa.Table.from_arrays(columns, schema=self._schema), rows_by_id
