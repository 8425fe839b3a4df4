"""Reads JSON Lines as batches of fields.

``flat_json`` takes the blocks of plain lines.

Arrow reads other blocks quickly, but only if each key keeps one type and no line is bad. Python reads the rest line
by line. From such a block, as from a file's first rows, it learns which types to give Arrow for the next.
"""

from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.json

from feedmill.compute.arrays import BoolArray, ByteArray, UInt32Array
from feedmill.compute.kernels import i64, inline, kernel, u64
from feedmill.slots.inputs.arrow_columns import batch_from_arrow
from feedmill.slots.inputs.batch import FieldBatch, SlotTextLayout, reject_with_causes
from feedmill.slots.inputs.flat_json import read_flat_json
from feedmill.slots.inputs.json_values import (
    KeyPath,
    arrow_fields,
    arrow_type,
    cell_texts,
    key_paths,
    parse_object,
    values_at,
)
from feedmill.slots.inputs.wanted import WantedColumn
from feedmill.sources.files import MAX_DEPTH
from feedmill.sources.reading_log import Form
from feedmill.sources.tables import find_columns, flatten_structs
from feedmill.sources.text.dialect import WHOLE_LINES
from feedmill.sources.text.head import FileHead
from feedmill.sources.text.rows import BlockRows
from feedmill.sources.values.cells import Cells
from feedmill.sources.values.characters import QUOTE

_OPENING_BRACE = ord("{")
_CLOSING_BRACE = ord("}")
_BACKSLASH = ord("\\")
#: Setting this bit turns a square bracket into a brace.
_BRACKET_TO_BRACE = 0x20


@dataclass
class _LearntSchema:
    """The types that suited the last rows that Python read, if any did. Any thread may replace them."""

    #: The file's first objects, until they are learnt from. Most small files use another's layout, and never learn.
    first_records: list[dict[str, Any]] | None
    schema: pa.Schema | None = None


@dataclass(frozen=True, kw_only=True)
class JsonLinesLayout(SlotTextLayout):
    """A file with an object on each line."""

    wanted: list[WantedColumn]
    #: Where each wanted column is in an object.
    paths: dict[str, KeyPath]
    #: The wanted columns that the first rows have.
    seen_columns: frozenset[str] = field(compare=False)
    #: It only chooses the faster of two ways to the same values, so it is not compared.
    learnt: _LearntSchema = field(compare=False)

    def to_batch(self, rows: BlockRows) -> FieldBatch:
        if all(len(path) == 1 for path in self.paths.values()):
            batch = read_flat_json(rows, self.wanted, {name: path[0] for name, path in self.paths.items()})
            if batch is not None:
                return batch
        is_too_deep = np.empty(len(rows), np.bool_)
        _find_too_deep(rows.cells, rows.firsts, is_too_deep)
        rows.reject(is_too_deep, lambda _: f"the JSON is nested deeper than the limit of {MAX_DEPTH}")
        self._learn_from_first_records()
        arrays = self._read_with_arrow(rows)
        if arrays is None:
            arrays = self._read_with_python(rows)
        return batch_from_arrow(arrays, self.wanted, rows.block.file.url)

    def has_column(self, name: str) -> bool:
        return name in self.seen_columns

    def describe(self) -> Form:
        return Form("JSON Lines", columns=tuple((name, name) for name in self.paths), notes=super().describe().notes)

    def _learn_from_first_records(self) -> None:
        records = self.learnt.first_records
        if records is not None:
            with suppress(ValueError):  # A bad line is named when it is read.
                self._learn_types([values_at(record, self.paths) for record in records])
            self.learnt.first_records = None

    def _learn_types(self, rows: list[dict[str, Any]]) -> None:
        """Choose the types that Arrow tries on the next block, from some rows' values by column."""
        exact_columns = {column.name for column in self.wanted if column.form != "number"}
        types = {}
        for name, path in self.paths.items():
            types[path] = arrow_type([row[name] for row in rows], may_round=name not in exact_columns)
        has_every_type = all(data_type is not None for data_type in types.values())
        self.learnt.schema = pa.schema(arrow_fields(types)) if has_every_type else None

    def _read_with_arrow(self, rows: BlockRows) -> dict[str, pa.Array] | None:
        """Return the columns of a whole block, or None unless each line is one object of the learnt types."""
        schema = self.learnt.schema
        if schema is None or len(rows) == 0 or len(rows) < rows.total:
            return None
        text, starts, _ = rows.cells
        if (text[starts[rows.firsts]] != _OPENING_BRACE).any():
            return None
        try:
            table = pyarrow.json.read_json(
                pa.BufferReader(text[: rows.block.size].data),
                pyarrow.json.ReadOptions(use_threads=False, block_size=rows.block.size),
                pyarrow.json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="ignore"),
            )
            flat = flatten_structs(table)
            arrays = {name: flat[".".join(path)].combine_chunks() for name, path in self.paths.items()}
        except (pa.ArrowInvalid, KeyError):
            return None
        return arrays if len(table) == len(rows) else None

    def _read_with_python(self, rows: BlockRows) -> dict[str, pa.Array]:
        """Reject the bad lines, and return the others' columns as lists of text."""
        good_values = []
        good_texts = []
        causes = {}
        for row in range(len(rows)):
            try:
                values = values_at(parse_object(rows.cell(row, 0)), self.paths)
                texts = {name: cell_texts(value, name) for name, value in values.items()}
            except ValueError as error:
                causes[row] = str(error)
            else:
                good_values.append(values)
                good_texts.append(texts)
        reject_with_causes(rows, causes)
        self._learn_types(good_values)
        return {name: pa.array([texts[name] for texts in good_texts], pa.list_(pa.binary())) for name in self.paths}


def detect_json_lines(head: FileHead, wanted: list[WantedColumn]) -> JsonLinesLayout:
    """Return a file's layout. A column is a key, or keys joined by dots. The first rows show their letter case."""
    records = []
    for _, (line,) in head.rows(head.whole_line_dialect()):
        with suppress(ValueError, RecursionError):  # A bad line is named when it is read.
            records.append(parse_object(line))
    seen = _find_paths(records, [column.name for column in wanted])
    paths = {column.name: seen.get(column.name, tuple(column.name.split("."))) for column in wanted}
    return JsonLinesLayout(
        separator=WHOLE_LINES, wanted=wanted, paths=paths, seen_columns=frozenset(seen), learnt=_LearntSchema(records)
    )


def _find_paths(records: list[dict[str, Any]], names: list[str]) -> dict[str, KeyPath]:
    """Return the path of each column that the records have, as they spell it."""
    paths_by_name: dict[str, KeyPath] = {}
    for record in records:
        with suppress(RecursionError):
            paths_by_name |= {".".join(path): path for path in key_paths(record)}
        if all(name in paths_by_name for name in names):
            break  # No later spelling can be a better match.
    seen_paths = list(paths_by_name.values())
    places = find_columns(list(paths_by_name), names)
    return {name: seen_paths[place] for name, place in zip(names, places, strict=True) if place is not None}


@kernel
def _find_too_deep(cells: Cells, lines: UInt32Array, is_too_deep: BoolArray) -> None:
    """Mark the lines that are nested deeply enough to endanger a parser's stack."""
    text, starts, ends = cells
    for row in range(len(lines)):
        start = i64(starts[lines[row]])
        end = i64(ends[lines[row]])
        # Counting brackets is vectorised, and clears nearly every line.
        is_too_deep[row] = _count_openings(text, start, end) > MAX_DEPTH and _depth(text, start, end) > MAX_DEPTH


@inline
def _count_openings(text: ByteArray, start: int, end: int) -> int:
    count = 0
    for position in range(start, end):
        count += i64((text[u64(position)] | _BRACKET_TO_BRACE) == _OPENING_BRACE)
    return count


@inline
def _depth(text: ByteArray, position: int, end: int) -> int:
    """Return how deeply a line's brackets and braces are nested, apart from those inside strings."""
    depth = 0
    deepest = 0
    is_in_string = False
    while position < end:
        byte = text[u64(position)]
        if byte == QUOTE:
            is_in_string = not is_in_string
        elif byte == _BACKSLASH:
            position += 1  # Skip the escaped character.
        elif not is_in_string:
            depth += i64((byte | _BRACKET_TO_BRACE) == _OPENING_BRACE)
            depth -= i64((byte | _BRACKET_TO_BRACE) == _CLOSING_BRACE)
            deepest = max(deepest, depth)
        position += 1
    return deepest
