"""Turns blocks of text and batches of a table into edges, and rejects their bad rows."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa

from feedmill.compute.arrays import BoolArray, Float32Array, UInt32Array
from feedmill.errors import SettingsError, question, quote, setting
from feedmill.graph.build.edges import NO_WEIGHTS, Edges
from feedmill.graph.build.inputs import attributes
from feedmill.graph.build.inputs.adjacency import parse_adjacency
from feedmill.graph.build.inputs.columns import SOURCE, TARGET, WEIGHT
from feedmill.graph.build.inputs.layouts import EdgeLayout
from feedmill.graph.build.inputs.tables import as_cell, read_weights
from feedmill.graph.ids.columns import with_plain_type, without_nulls
from feedmill.graph.ids.id_lists import cells_of_lists
from feedmill.graph.ids.id_space import Ids, IdSpace, keep_ids
from feedmill.graph.settings import GraphSettings
from feedmill.sources.column_batch import ColumnBatch
from feedmill.sources.text.rows import BlockRows
from feedmill.sources.values.cells import Cells, cells_from_bytes
from feedmill.sources.values.characters import HASH, PERCENT
from feedmill.sources.values.floats import quote_number, read_floats

_BAD_WEIGHT = "expected a weight of 0 or more, such as 0.5"

#: Messages, each with the rows that it applies to. A row that has several errors is rejected with the first.
_RowErrors = list[tuple[str, BoolArray]]


class EdgeParser:
    """Gives the ids of good rows their codes. Any thread may call it."""

    def __init__(self, settings: GraphSettings, source_space: IdSpace, target_space: IdSpace) -> None:
        self._settings = settings
        self._source_space = source_space
        self._target_space = target_space

    def parse_text(self, rows: BlockRows, layout: EdgeLayout) -> Edges:
        if self._settings.format == "adjacency":
            if self._settings.comments is None:
                picks, offsets = cells_of_lists(rows)
                _refuse_ids_like_comments(rows, picks, lambda place: int(offsets.searchsorted(place, "right")) - 1)
            return parse_adjacency(rows, self._source_space, self._target_space)

        _require_shape(rows, layout)
        sources = self._source_space.read(*_cells_of_role(rows, layout, SOURCE))
        targets = self._target_space.read(*_cells_of_role(rows, layout, TARGET))
        weights = self._read_weights(rows, layout)
        if isinstance(targets, pa.Array) and self._settings.comments is None and layout.position(SOURCE) == 0:
            for position in layout.positions(TARGET):
                _refuse_ids_like_comments(rows, rows.column(position), row_of=int)

        def show_weight(row: int) -> str:
            if layout.has_attributes:
                return "another"
            cells, picks = _cells_of_role(rows, layout, WEIGHT)
            return quote_number(_text_of(cells, picks[row]), rows.decimal)

        errors = self._find_errors(sources, targets, weights)
        keep = rows.reject(_has_any(errors, len(rows)), lambda row: _first_error(errors, row, show_weight))
        return self._encode(sources, targets, weights, keep)

    def parse_batch(self, batch: ColumnBatch) -> Edges:
        columns = {role: with_plain_type(column) for role, column in batch.columns.items()}
        sources = self._source_space.read_column(without_nulls(columns[SOURCE]))
        targets = self._target_space.read_column(without_nulls(columns[TARGET]))
        weights = read_weights(columns[WEIGHT]) if WEIGHT in columns else NO_WEIGHTS

        errors = []
        for ids in (columns[SOURCE], columns[TARGET]):
            if ids.null_count:
                errors.append(("an id is null", ids.is_null().to_numpy(zero_copy_only=False)))
        errors += self._find_errors(sources, targets, weights)

        def show_weight(row: int) -> str:
            return quote(_show_value(columns[WEIGHT], row))

        def show_row(row: int) -> str:
            return ", ".join(_show_value(column, row) for column in columns.values())

        keep = batch.reject(_has_any(errors, len(batch)), lambda row: _first_error(errors, row, show_weight), show_row)
        return self._encode(sources, targets, weights, keep)

    def _read_weights(self, rows: BlockRows, layout: EdgeLayout) -> Float32Array:
        if layout.weight_attribute is not None:
            weights, _ = attributes.read_attribute(rows, layout.weight_attribute)
            return weights
        if layout.is_weighted:
            return read_floats(*_cells_of_role(rows, layout, WEIGHT), rows.decimal)
        if layout.has_attributes and not self._settings.columns:
            _, has_weight = attributes.read_attribute(rows, WEIGHT)
            if has_weight.any():
                raise _ask_about_row(
                    rows,
                    int(has_weight.argmax()),
                    "this edge has a weight, and the first ones have none",
                    f"Set {setting('columns', [0, 1, WEIGHT])} to weigh those as 1, or {setting('columns', [0, 1])}.",
                )
        return NO_WEIGHTS

    def _find_errors(self, sources: Ids, targets: Ids, weights: Float32Array) -> _RowErrors:
        errors = [*self._source_space.errors(sources).items(), *self._target_space.errors(targets).items()]
        if len(weights):
            is_valid = (weights >= 0) & (weights < np.inf)  # NaN fails both.
            errors.append((_BAD_WEIGHT, ~is_valid))
        return errors

    def _encode(self, sources: Ids, targets: Ids, weights: Float32Array, keep: BoolArray | slice) -> Edges:
        """Return the good rows with codes for their ids. The ids of bad rows do not become nodes."""
        return Edges(
            sources=self._source_space.add(keep_ids(sources, keep)),
            targets=self._target_space.add(keep_ids(targets, keep)),
            weights=weights[keep] if len(weights) else weights,
        )


def _require_shape(rows: BlockRows, layout: EdgeLayout) -> None:
    if layout.has_attributes:
        attributes.require_attributes(rows)
        return
    *firsts, last = (f"a {role}" for role, _ in layout.roles)
    expected = f"{', '.join(firsts)} and {last}" if firsts else last
    if layout.width != len(layout.roles):
        expected += f" among {layout.width} fields"
    rows.require_width(layout.width, expected)


def _cells_of_role(rows: BlockRows, layout: EdgeLayout, role: str) -> tuple[Cells, UInt32Array]:
    """Return some cells, and each row's pick among them. A folder has one cell for all rows."""
    position = layout.position(role)
    if position is not None:
        return rows.cells, rows.column(position)
    _, value = dict(layout.folder_cells)[role]
    return cells_from_bytes([(value or "").encode(errors="surrogateescape")]), np.zeros(len(rows), np.uint32)


def _text_of(cells: Cells, cell: int) -> bytes:
    return cells.text[cells.starts[cell] : cells.ends[cell]].tobytes()


def _has_any(errors: _RowErrors, row_count: int) -> BoolArray:
    is_bad = np.zeros(row_count, np.bool_)
    for _, applies in errors:
        is_bad |= applies
    return is_bad


def _first_error(errors: _RowErrors, row: int, show_weight: Callable[[int], str]) -> str:
    message = next(message for message, applies in errors if applies[row])
    if message == _BAD_WEIGHT:
        return f"{message}, but found {show_weight(row)}"
    return message


def _refuse_ids_like_comments(rows: BlockRows, picks: UInt32Array, row_of: Callable[[int], int]) -> None:
    """Ask if a picked id is like ``#tag``. A row's first id could be too, and its line lost as a comment."""
    starts = rows.cells.starts.take(picks)
    first_bytes = rows.cells.text.take(starts)
    # The scanner copies quoted cells to beyond the block's lines.
    is_unquoted = starts < rows.block.size
    is_like_comment = ((first_bytes == HASH) | (first_bytes == PERCENT)) & is_unquoted
    if is_like_comment.any():
        place = int(is_like_comment.argmax())
        raise _ask_about_row(
            rows,
            row_of(place),
            f"the id {quote(_text_of(rows.cells, picks[place]))} starts as a comment does",
            f"Set {setting('comments', False)} if lines that start so are edges, or {setting('comments', True)}.",
        )


def _ask_about_row(rows: BlockRows, row: int, doubt: str, advice: str) -> SettingsError:
    """Return a question from a thread, which does not know the lines before its block."""
    file = rows.block.member_at(int(rows.line_starts[row])).file
    return question(file.url, None, rows.line(row), doubt, advice)


def _show_value(column: pa.Array, row: int) -> str:
    value = column[row].as_py()
    return "null" if value is None else as_cell(value).decode(errors="backslashreplace")
