"""Finds the rows of unchanged records in the previous version, so that a rerun need not render them.

The previous version is verified, and its index searched, once for the whole job. A shard then reads only what was
found for its own parts.
"""

from collections import Counter
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import NamedTuple

import msgspec
import numpy as np
import pyarrow as pa

from feedmill.album.inputs.columns import deserialize_schema
from feedmill.album.inputs.records import RecordId
from feedmill.album.inputs.scanned import FINGERPRINT_BYTES, ScannedPart
from feedmill.album.output.parts import RECORD_INDEX, PartOutcome, RecordIndex, read_part
from feedmill.compute.arrays import offsets_of
from feedmill.runtime.context import Run
from feedmill.store.artifact import Artifact

#: Instead of the number of a previous file, for a record that is in none.
NOT_FOUND = -1

# The exchange files: each part's match in msgpack, end to end, and their offsets.
_MATCHES = "matches"
_MATCH_OFFSETS = "match_offsets"
_OFFSET_BYTES = 8


class PartMatch(msgspec.Struct, array_like=True):
    """What the previous version has of one part."""

    #: For each record, the number of the previous data file that may have its rows.
    files: list[int]
    #: For each record that is in a file, its ``content_hash``.
    content_hashes: list[int]
    #: If one file has exactly these records and today's columns, what became of them.
    identical: PartOutcome | None = None


class PreviousRows(NamedTuple):
    """What the previous version has of one record."""

    rows: pa.Table
    content_hash: int


def match_previous(run: Run, parts: list[ScannedPart], schema: pa.Schema) -> str | None:
    """Leave each part's match in the exchange, and return the previous version. None if it has no rows to give."""
    artifact = run.previous()
    if artifact is None or not artifact.has(RECORD_INDEX):
        return None
    index = msgspec.msgpack.decode(artifact.read(RECORD_INDEX), type=RecordIndex)
    previous_schema = deserialize_schema(index.schema)
    if not _has_same_types(previous_schema, schema):
        return None

    previous_parts = [(fingerprints, outcome) for fingerprints, outcome in index.parts if outcome.rows]
    outcomes = dict(previous_parts) if previous_schema.equals(schema) else {}
    fingerprints = np.frombuffer(b"".join(part for part, _ in previous_parts), np.uint64)
    record_counts = [len(part) // FINGERPRINT_BYTES for part, _ in previous_parts]
    order = np.argsort(fingerprints)
    sorted_fingerprints = fingerprints[order]
    file_numbers = np.repeat(np.arange(len(previous_parts), dtype=np.int32), record_counts)[order]
    content_hashes = np.frombuffer(b"".join(outcome.content_hashes for _, outcome in previous_parts), np.uint64)[order]

    sizes = []
    with run.exchange.create(_MATCHES) as file:
        for part in parts:
            wanted = np.frombuffer(part.fingerprints, np.uint64)
            positions = sorted_fingerprints.searchsorted(wanted).clip(max=len(order) - 1)
            files = np.where(sorted_fingerprints[positions] == wanted, file_numbers[positions], NOT_FOUND)
            match = PartMatch(files.tolist(), content_hashes[positions].tolist(), outcomes.get(part.fingerprints))
            sizes.append(file.write(msgspec.msgpack.encode(match)))
    with run.exchange.create(_MATCH_OFFSETS) as file:
        file.write(offsets_of(np.array(sizes, np.int64)).tobytes())
    return artifact.version


def read_matches(run: Run, numbers: range) -> list[PartMatch]:
    """Return what ``match_previous`` has found for some consecutive parts."""
    stored = run.exchange.file(_MATCH_OFFSETS).read(numbers.start * _OFFSET_BYTES, (numbers.stop + 1) * _OFFSET_BYTES)
    offsets = np.frombuffer(stored, np.int64)
    data = run.exchange.file(_MATCHES).read(int(offsets[0]), int(offsets[-1]))
    spans = pairwise((offsets - offsets[0]).tolist())
    return [msgspec.msgpack.decode(data[start:stop], type=PartMatch) for start, stop in spans]


def _has_same_types(previous: pa.Schema, schema: pa.Schema) -> bool:
    """A column that had no values can take any type. Any other change may change which records are bad."""
    previous_types = {field.name: field.type for field in previous}
    return all(previous_types.get(field.name, pa.null()) in (pa.null(), field.type) for field in schema)


class PreviousVersion:
    """The previous version's files and rows. Use it from one thread."""

    def __init__(self, run: Run, version: str, schema: pa.Schema) -> None:
        self._history = run.store.history(run.name, run.partition)
        self._version = version
        self._schema = schema
        # Both versions are in the order of their ids, so one part at a time is enough.
        self._cached_part = lru_cache(1)(self._read_part)

    @cached_property
    def artifact(self) -> Artifact:
        return self._history.load(self._version)

    @cached_property
    def file_names(self) -> list[str]:
        return [file.path for file in self.artifact.manifest.files if file.role == "data"]

    def rows_of(self, record_id: RecordId, file_number: int, content_hash: int) -> PreviousRows | None:
        """Return a record's rows in a file, in today's columns, or None if it had no rows."""
        table, rows_by_id = self._cached_part(file_number)
        rows = rows_by_id.get(record_id)
        return None if rows is None else PreviousRows(table.slice(rows.start, len(rows)), content_hash)

    def _read_part(self, number: int) -> tuple[pa.Table, dict[RecordId, range]]:
        """Return a part in today's columns, and the rows of each of its ids."""
        table = read_part(self.artifact.file(self.file_names[number]))
        rows_by_id = {}
        start = 0
        for record_id, row_count in Counter(table["id"].to_pylist()).items():
            rows_by_id[record_id] = range(start, start + row_count)
            start += row_count
        columns = [table[name] if name in table.column_names else pa.nulls(len(table)) for name in self._schema.names]
        return pa.Table.from_arrays(columns, schema=self._schema), rows_by_id
