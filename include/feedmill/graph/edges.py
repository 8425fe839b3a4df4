"""Reading edge lists, from text and from Parquet."""

import logging
from collections.abc import Callable, Iterator
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from feedmill.errors import DataError, SettingsError
from feedmill.graph.edge_layout import EdgeLayout, edge_layout, parquet_columns
from feedmill.graph.nodes import Ids, IdSpace, only
from feedmill.graph.settings import GraphSettings
from feedmill.runtime.arrays import Array
from feedmill.runtime.job import Run
from feedmill.runtime.rejects import BadRow, quote
from feedmill.sources.files import InputFile
from feedmill.sources.ids import TEXT, cells_of
from feedmill.sources.numbers import read_floats
from feedmill.sources.rows import Rows, read_rows
from feedmill.sources.scanner import HASH, PERCENT
from feedmill.sources.tables import is_parquet, read_batches

log = logging.getLogger(__name__)

_TABLE_ROWS = 1 << 16
_BAD_WEIGHT = "expected a weight of 0 or more, such as 0.5"
_NO_WEIGHTS = np.empty(0, np.float32)

Faults = list[tuple[str, Array]]


class Edges(NamedTuple):
    #: Codes of an ``IdSpace``, or node numbers.
    sources: Array
    targets: Array
    #: Empty if the files have none.
    weights: Array


class EdgeReader:
    """Iterating it gives the good rows of some files, in order and in batches.

    :param integer_ids: Whether to take any words above numbers for a header. ``header_is_guessed`` says if it did.
    """

    def __init__(self, run: Run, files: list[InputFile], settings: GraphSettings, integer_ids: bool) -> None:
        self._run, self._settings = run, settings
        layouts = (
            (file, parquet_columns(file, settings) if is_parquet(file) else edge_layout(file, settings, integer_ids))
            for file in files
        )
        self._layouts = [(file, layout) for file, layout in layouts if layout]
        examples = {
            len(layout.columns if isinstance(layout, EdgeLayout) else layout) == 3: file
            for file, layout in reversed(self._layouts)
        }
        if len(examples) == 2:
            raise DataError(
                f"{examples[True].url} has weights, but {examples[False].url} has none. "
                "Add them, or set columns to [0, 1] to leave them all out."
            )
        self.weighted = True in examples
        for file, layout in self._layouts[:1]:
            log.info(
                "Reading the columns %s of %s.", layout.columns if isinstance(layout, EdgeLayout) else layout, file.url
            )
        self.header_is_guessed = any(isinstance(it, EdgeLayout) and it.header_is_guessed for _, it in self._layouts)
        count, size = len(set(settings.node_types or [""])), sum(file.size for file in files)
        #: One, or one for the sources and one for the targets.
        self.spaces = [IdSpace(settings.num_nodes, size, run.memory // count) for _ in range(count)]
        self._of_ends = self.spaces[0], self.spaces[-1]

    def __iter__(self) -> Iterator[Edges]:
        for are_tables, group in groupby(self._layouts, lambda pair: is_parquet(pair[0])):
            layouts: list[tuple[InputFile, Any]] = list(group)
            if are_tables:
                yield from self._read_tables(layouts)
            else:
                yield from read_rows(self._run, "Reading edges", layouts, self._parse_text)

    def _parse_text(self, rows: Rows, layout: EdgeLayout) -> Edges:
        expected = "a source, a target and a weight" if self.weighted else "a source and a target"
        in_all = "" if layout.width == len(layout.columns) else f" among {layout.width} fields"
        rows.require_width(layout.width, expected + in_all)
        ends = [
            space.read(rows.cells, rows.column(at)) for space, at in zip(self._of_ends, layout.columns, strict=False)
        ]
        weights = read_floats(rows.cells, rows.column(layout.columns[2]), 1).ravel() if self.weighted else _NO_WEIGHTS
        faults = self._faults(ends, weights)
        if isinstance(ends[1], pa.Array) and self._settings.comments is None:
            _refuse_comment_marks(rows, layout)
        if layout.end_names and all(isinstance(ids, pa.Array) for ids in ends):
            faults.append(("the header stands here again", _are_named(ends, layout.end_names)))
        good = rows.reject(*_verdict(faults, len(rows), lambda row: rows.cell(row, layout.columns[2])))
        return self._encode(ends, weights, good)

    def _read_tables(self, layouts: list[tuple[InputFile, list[str]]]) -> Iterator[Edges]:
        batches = (
            (file, first_row, batch.select(columns))
            for file, columns in layouts
            for first_row, batch in read_batches(file, columns, _TABLE_ROWS)
        )
        parsed = self._run.workers.stage("Reading edges", lambda batch: self._parse_table(*batch), batches, "batches")
        for count, bad_rows, edges in parsed:
            self._run.rejects.add(count, bad_rows)
            yield edges

    def _parse_table(self, file: InputFile, first_row: int, batch: pa.RecordBatch) -> tuple[int, list[BadRow], Edges]:
        columns = [it.dictionary_decode() if pa.types.is_dictionary(it.type) else it for it in batch.columns]
        columns = [it if pa.types.is_primitive(it.type) else it.cast(_plain_type(it.type)) for it in columns]
        faults = [("an id is null", ids.is_null().to_numpy(False)) for ids in columns[:2] if ids.null_count]
        ends = [space.read_column(_without_nulls(ids)) for space, ids in zip(self._of_ends, columns, strict=False)]
        weights = _table_weights(columns[2]) if self.weighted else _NO_WEIGHTS
        bad, cause = _verdict(faults + self._faults(ends, weights), len(batch), lambda row: _shown(columns[2], row))
        bad_rows = [
            BadRow(file.url, first_row + row, ", ".join(_shown(column, row) for column in columns), cause(row))
            for row in np.flatnonzero(bad)[: self._run.rejects.worth_naming].tolist()
        ]
        return len(batch), bad_rows, self._encode(ends, weights, ~bad if bad_rows else slice(None))

    def _faults(self, ends: list[Ids], weights: Array) -> Faults:
        faults = [fault for space, ids in zip(self._of_ends, ends, strict=True) for fault in space.faults(ids).items()]
        return [*faults, (_BAD_WEIGHT, ~((weights >= 0) & (weights < np.inf)))] if self.weighted else faults

    def _encode(self, ends: list[Ids], weights: Array, good: Array | slice) -> Edges:
        sources, targets = (space.add(only(ids, good)) for space, ids in zip(self._of_ends, ends, strict=True))
        return Edges(sources, targets, weights[good] if self.weighted else weights)


def _verdict(faults: Faults, rows: int, weight_of: Callable[[int], bytes | str]) -> tuple[Array, Callable[[int], str]]:
    """Return which rows are bad, and what tells why one is."""

    def cause(row: int) -> str:
        first = next(text for text, has_it in faults if has_it[row])
        return f"{first}, but found {quote(weight_of(row))}" if first == _BAD_WEIGHT else first

    bad = np.zeros(rows, np.bool_)
    for _, has_it in faults:
        bad |= has_it
    return bad, cause


def _refuse_comment_marks(rows: Rows, layout: EdgeLayout) -> None:
    """If a target can be ``#tag``, so can a source, and its line would be lost as a comment."""
    source, target = layout.columns[:2]
    starts = rows.cells.starts.take(rows.column(target))
    first_bytes = rows.cells.text.take(starts)
    marked = ((first_bytes == HASH) | (first_bytes == PERCENT)) & (starts < rows.block.size)  # Quoted ones are safe.
    if source == 0 and marked.any():
        raise SettingsError(
            f"{rows.block.file.url}: the id {quote(rows.cell(int(marked.argmax()), target))} starts as a "
            "comment does. Set comments to false if lines that start so are edges, or to true if they are not."
        )


def _are_named(ends: list[pa.Array], names: tuple[bytes, ...]) -> Array:
    import pyarrow.compute as pc

    return pc.and_(*(pc.equal(ids, pa.scalar(name, TEXT)) for ids, name in zip(ends, names, strict=True))).to_numpy(
        False
    )


def _plain_type(kind: pa.DataType) -> pa.DataType:
    return pa.float64() if pa.types.is_decimal(kind) else TEXT


def _without_nulls(column: pa.Array) -> pa.Array:
    return column.fill_null(b"" if column.type == TEXT else 0) if column.null_count else column


def _table_weights(column: pa.Array) -> Array:
    """A null becomes NaN, and a weight that no float32 holds becomes infinite."""
    if column.type == TEXT:
        return read_floats(*cells_of(_without_nulls(column)), 1).ravel()
    with np.errstate(over="ignore"):
        return column.to_numpy(False).astype(np.float32)


def _shown(column: pa.Array, row: int) -> str:
    value = column[row].as_py()
    return (
        value.decode(errors="backslashreplace") if isinstance(value, bytes) else "null" if value is None else str(value)
    )
