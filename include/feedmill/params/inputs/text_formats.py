"""Parses a block of text as vectors, or as keys to delete, in each format."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from feedmill.compute.arrays import Array, BoolArray, Int64Array, UInt64Array, offsets_of
from feedmill.core.processes import Processes
from feedmill.params.inputs.batches import INVALID_SLOT, ParsedVectors, RowErrors, parse_value_runs
from feedmill.params.inputs.paddle_rows import WRONG_WIDTH, PaddleRow
from feedmill.params.inputs.parser import ParsedLines
from feedmill.params.inputs.value_lists import parse_lists
from feedmill.params.inputs.vector_layout import VectorLayout
from feedmill.params.records import NO_VALUES
from feedmill.params.settings import ParamSettings
from feedmill.sources.text.dialect import BLANKS
from feedmill.sources.text.evidence import is_value
from feedmill.sources.text.rows import BlockRows, describe_fields
from feedmill.sources.values.cells import Cells, cells_from_bytes
from feedmill.sources.values.integers import read_integers, read_small_numbers

ParseBlock = Callable[[BlockRows, VectorLayout], ParsedVectors]

_FEASIGN_AND_SLOT = 2


def parse_vectors(rows: BlockRows, layout: VectorLayout, settings: ParamSettings, keys_are_text: bool) -> ParsedVectors:
    """Parse a block in the way that its format and its layout call for.

    :param keys_are_text: Whether that is known, so that a key of several words can start with a number.
    """
    if layout.accessor is not None:
        return _parse_paddle(rows, layout, PaddleRow.of(layout.accessor, settings))
    if layout.is_list:
        return _parse_listed(rows, layout)
    if layout.dim:
        return _parse_plain(rows, layout, keys_are_text)
    if layout.is_in_order and settings.format == "slotted":
        return _parse_slotted(rows, layout)
    return _parse_columns(rows, layout)


def _parse_plain(rows: BlockRows, layout: VectorLayout, keys_are_text: bool) -> ParsedVectors:
    """Parse ``key v...``. Where blanks separate the values, the key may be several words."""
    widths = rows.filled_widths()
    is_wrong = widths != layout.dim + 1
    last_key_cells = rows.firsts.copy()
    if layout.separator == BLANKS and not layout.quotes:
        for row in np.flatnonzero(widths > layout.dim + 1).tolist():
            last_word = int(widths[row]) - layout.dim - 1
            if is_value(rows.cell(row, last_word)):
                continue  # More likely, the vector is too long.
            if keys_are_text or not is_value(rows.cell(row, 0)):
                is_wrong[row] = False
                last_key_cells[row] += last_word
    keys = _joined_cells(rows, rows.firsts, last_key_cells)
    value_counts = np.where(is_wrong, 0, layout.dim)
    errors = _wrong_width(is_wrong, widths, f"a key and {layout.dim} values")
    return _parse_values(rows, keys, _slots(rows, layout), last_key_cells + 1, value_counts[:, None], errors)


def _parse_slotted(rows: BlockRows, layout: VectorLayout) -> ParsedVectors:
    """Parse ``feasign slot v...``."""
    widths = rows.filled_widths()
    keys = rows.cells.take(rows.firsts)
    first_values = rows.firsts + _FEASIGN_AND_SLOT
    value_counts = np.maximum(widths - _FEASIGN_AND_SLOT, 0)
    errors = _wrong_width(value_counts == 0, widths, "a feasign, a slot and values")
    return _parse_values(rows, keys, _slots(rows, layout), first_values, value_counts[:, None], errors)


def _parse_columns(rows: BlockRows, layout: VectorLayout) -> ParsedVectors:
    """Parse a table whose key and values are any of its columns."""
    errors = _not_as_wide_as_table(rows, layout)
    positions = np.array(layout.positions("vector"))
    runs = np.split(positions, np.flatnonzero(np.diff(positions) != 1) + 1)
    run_starts = rows.firsts[:, None] + np.array([run[0] for run in runs])
    run_lengths = np.where(errors.mask[:, None], 0, [len(run) for run in runs])
    keys = rows.cells.take(_cells_of(rows, layout, "key"))
    return _parse_values(rows, keys, _slots(rows, layout), run_starts, run_lengths, errors)


def _parse_listed(rows: BlockRows, layout: VectorLayout) -> ParsedVectors:
    """Parse a table whose vector is a list. One that is not in quotes may run on to the end of its row."""
    first_cells = _cells_of(rows, layout, "vector")
    positions = layout.positions("vector")
    if positions[-1] == layout.width - 1:
        widths = rows.filled_widths()
        lists = _joined_cells(rows, first_cells, rows.firsts + widths - 1)
        # Undoing quotes moves a cell, so a quoted list and any cell after it are no stretch of the text.
        is_apart = (lists.ends < lists.starts) | (lists.ends > rows.block.size) & (widths > positions[0] + 1)
        errors = _wrong_width((widths <= positions[0]) | is_apart, widths, "a key and a list of values")
    else:
        lists = rows.cells.take(first_cells)
        errors = _not_as_wide_as_table(rows, layout)
    lists.ends[errors.mask] = lists.starts[errors.mask]
    keys = rows.cells.take(_cells_of(rows, layout, "key"))
    return replace(parse_lists(keys, _slots(rows, layout), lists, rows.decimal), errors=[errors])


def _parse_paddle(rows: BlockRows, layout: VectorLayout, shape: PaddleRow) -> ParsedVectors:
    """Keep what Paddle answers a worker with: show and click if it does, embed_w, and any embedx_w."""
    widths = rows.filled_widths()
    embedx_counts = shape.embedx_counts(widths, _mf_dims(rows, shape))
    is_wrong = embedx_counts == WRONG_WIDTH
    embedx_counts[is_wrong] = 0
    errors = _wrong_width(is_wrong, widths, shape.expected())

    leading = shape.leading_fields
    embedx_starts = rows.firsts + shape.embedx_starts(widths, embedx_counts)
    run_starts = np.column_stack([rows.firsts + leading.start, embedx_starts])
    run_lengths = np.column_stack([np.where(is_wrong, 0, len(leading)), embedx_counts])
    vectors = _parse_values(rows, rows.cells.take(rows.firsts), _slots(rows, layout), run_starts, run_lengths, errors)
    return replace(vectors, full_width=len(leading) + shape.embedx_dim)


def _mf_dims(rows: BlockRows, shape: PaddleRow) -> Int64Array:
    """Return the length that each row of dymf states for its embedx_w. Other accessors state none."""
    if shape.accessor != "dymf":
        return np.empty(0, np.int64)
    cells = rows.firsts + np.minimum(rows.widths - 1, shape.last_short_field)
    return read_small_numbers(rows.cells, cells).astype(np.int64)


def parse_in_subprocess(rows: BlockRows, layout: VectorLayout, processes: Processes) -> ParsedVectors:
    """Have the user's parser read whole lines."""
    text = rows.cells.text[: rows.block.size].tobytes()
    starts = rows.cells.starts[rows.firsts].tolist()
    ends = rows.cells.ends[rows.firsts].tolist()
    parsed: ParsedLines = processes.call([text[start:end] for start, end in zip(starts, ends, strict=True)])
    is_bad = np.zeros(len(parsed.keys), np.bool_)
    is_bad[list(parsed.errors)] = True
    return ParsedVectors(
        keys=cells_from_bytes(parsed.keys),
        slots=np.array(parsed.slots, np.uint64),
        values=np.frombuffer(parsed.values, np.float32),
        offsets=offsets_of(np.array(parsed.widths, np.int64)),
        errors=[RowErrors(is_bad, parsed.errors.__getitem__)],
        kept_rows=parsed.lines,
    )


def parse_keys(rows: BlockRows, layout: VectorLayout) -> ParsedVectors:
    """Parse deletes, of which each is a feasign and its slot, or else a whole line."""
    widths = rows.filled_widths()
    errors = []
    if layout.position("slot") is not None:
        keys = rows.cells.take(_cells_of(rows, layout, "key"))
        errors.append(_wrong_width(widths != layout.width, widths, "a feasign and a slot"))
    elif layout.quotes:
        # Undoing quotes has moved the words, so no stretch of the text holds several of them any more.
        keys = rows.cells.take(rows.firsts)
        errors.append(_wrong_width(widths > 1, widths, "one key"))
    else:
        keys = _joined_cells(rows, rows.firsts, rows.firsts + widths - 1)
    return ParsedVectors(keys, _slots(rows, layout), NO_VALUES, np.zeros(len(rows) + 1, np.int64), errors)


def _cells_of(rows: BlockRows, layout: VectorLayout, role: str) -> Array:
    """Return each row's first cell of a role. A row that is too short is bad anyway, and gives its last one."""
    return rows.firsts + np.minimum(rows.widths - 1, layout.positions(role)[0])


def _joined_cells(rows: BlockRows, first_cells: Array, last_cells: Array) -> Cells:
    """Return a cell for each row that reaches from the start of one of its cells to the end of another."""
    return Cells(rows.cells.text, rows.cells.starts.take(first_cells), rows.cells.ends.take(last_cells))


def _slots(rows: BlockRows, layout: VectorLayout) -> UInt64Array:
    if layout.position("slot") is None:
        return np.full(len(rows), layout.folder_slot or 0, np.uint64)
    slots, is_integer, _ = read_integers(rows.cells, _cells_of(rows, layout, "slot"))
    slots[~is_integer] = INVALID_SLOT
    return slots


def _not_as_wide_as_table(rows: BlockRows, layout: VectorLayout) -> RowErrors:
    is_wrong = (rows.widths < layout.width) | (rows.filled_widths() > layout.width)
    return _wrong_width(is_wrong, rows.widths.astype(np.int64), describe_fields(layout.width))


def _wrong_width(is_wrong: BoolArray, widths: Int64Array, expected: str) -> RowErrors:
    return RowErrors(is_wrong, lambda row: f"expected {expected}, but found {describe_fields(widths[row])}")


def _parse_values(
    rows: BlockRows, keys: Cells, slots: UInt64Array, run_starts: Array, run_lengths: Int64Array, errors: RowErrors
) -> ParsedVectors:
    """Parse each row's values, which lie in runs of consecutive cells.

    :param run_starts: The first cell of each run, row by row.
    :param run_lengths: A matrix, with a row for each row and a column for each of its runs.
    """
    first_cells = run_starts.ravel().astype(np.uint32, copy=False)
    run_offsets = offsets_of(run_lengths.ravel())
    values, show_values = parse_value_runs(rows.cells, first_cells, run_offsets, rows.decimal)
    runs_per_row = run_lengths.shape[1]
    row_offsets = np.ascontiguousarray(run_offsets[::runs_per_row])
    return ParsedVectors(keys, slots, values, row_offsets, [errors], show_values=show_values)
