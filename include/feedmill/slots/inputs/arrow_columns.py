"""Copies Arrow columns into a batch of fields."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from feedmill.compute.arrays import Array, Borrowed, Int64Array, Scratch, UInt32Array
from feedmill.errors import DataError
from feedmill.slots.inputs.arrow_buffers import (
    OFFSET_BYTES_BY_TYPE,
    ColumnBuffers,
    copy_columns,
    count_bytes,
    number_buffers,
    text_buffers,
)
from feedmill.slots.inputs.batch import NO_LISTS, FieldBatch
from feedmill.slots.inputs.brackets import with_bracket_lists
from feedmill.slots.inputs.wanted import WantedColumn
from feedmill.sources.values.arrow_numpy import arrow_view, numpy_view, valid_mask
from feedmill.sources.values.cells import PADDING, Cells
from feedmill.sources.values.ids import TEXT

_LIST_TYPES = (pa.ListType, pa.LargeListType, pa.FixedSizeListType, pa.ListViewType, pa.LargeListViewType)
#: By a float's width in bits. From here on it no longer holds every integer.
_EXACT_INTEGER_LIMITS = {16: 2.0**11, 32: 2.0**24, 64: 2.0**53}
_MAX_TEXT_BYTES = 2**31
#: The text's buffer is this many times its size, so that crosses mostly fit after it without a copy.
_ROOM_FOR_CROSSES = 4

_TEXT = Scratch()
_STARTS = Scratch()
_ENDS = Scratch()


class _ColumnCells(NamedTuple):
    """A column's cells as bytes, which still lie in Arrow's memory where they can."""

    buffers: ColumnBuffers
    #: What keeps that memory alive.
    owners: tuple[object, ...]
    #: If the column holds lists, each row's count of cells.
    list_lengths: Array | None

    @property
    def is_binary(self) -> bool:
        """Whether each cell is the 8 bytes of an id or a number, and not text."""
        return self.buffers.offset_bytes == 0


def batch_from_arrow(arrays: dict[str, pa.Array], wanted: list[WantedColumn], url: str) -> Borrowed[FieldBatch]:
    """Return the wanted columns as a batch. A null is an empty cell, and so is NaN where text is wanted.

    :param url: The file that the columns are from, for messages.
    """
    converted = {column: _convert(arrays[column.name], column, url) for column in dict.fromkeys(wanted)}
    order = sorted(converted, key=lambda column: not converted[column].is_binary)  # Binary cells must come first.
    columns = [converted[column] for column in order]
    row_count = len(arrays[wanted[0].name])
    buffers = np.array([column.buffers for column in columns], np.int64)
    text_size = count_bytes(buffers)
    if text_size >= _MAX_TEXT_BYTES:
        raise DataError(f"{url}: {row_count} of its rows hold {text_size:,} bytes, and the limit for a batch is 2 GiB.")

    first_fields = {column: index * row_count for index, column in enumerate(order)}
    batch = FieldBatch(
        _concatenate(columns, buffers, text_size),
        text_size,
        row_offsets=np.arange(row_count, dtype=np.uint32),
        column_offsets=np.array([first_fields[column] for column in wanted]),
        list_offsets=_list_offsets(columns, row_count),
        binary_size=sum(column.buffers.data_size for column in columns if column.is_binary),
    )
    return with_bracket_lists(batch, wanted, text_size)


def _convert(array: pa.Array, wanted: WantedColumn, url: str) -> _ColumnCells:
    """Return a column's cells as ids or numbers if they are that and are wanted so, and otherwise as text."""
    cells, list_lengths = _flatten(array)
    numbers = _as_numbers(cells, wanted)
    if numbers is not None:
        return _ColumnCells(number_buffers(cells, numbers), (cells, numbers), list_lengths)
    try:
        cells = _as_text(cells)
    except pa.ArrowNotImplementedError:
        raise DataError(
            f"{url}: column {wanted.name} holds {array.type}, not numbers, text or lists of them."
        ) from None
    return _ColumnCells(text_buffers(cells), (cells,), list_lengths)


def _flatten(array: pa.Array) -> tuple[pa.Array, Array | None]:
    """Return a column's cells as a plain array and, if it holds lists, each one's length."""
    list_lengths = None
    if isinstance(array.type, _LIST_TYPES):
        list_lengths = _without_nulls(array.value_lengths())
        array = array.flatten()
    if pa.types.is_dictionary(array.type):
        array = array.dictionary_decode()
    if pa.types.is_boolean(array.type):
        array = array.cast(pa.uint8())
    return array, list_lengths


def _as_numbers(cells: pa.Array, wanted: WantedColumn) -> Array | None:
    """Return the cells as uint64 ids or float64 numbers, or None if they must be judged by their text."""
    is_integer = pa.types.is_integer(cells.type)
    if wanted.form == "number" and (is_integer or pa.types.is_floating(cells.type)):
        return numpy_view(cells).astype(np.float64, copy=False)  # What stands for a null is never read.
    if wanted.form == "id" and is_integer:
        integers = _without_nulls(cells)
        if integers.min(initial=0) >= 0:
            return integers.astype(np.uint64, copy=False)
    return None


def _without_nulls(cells: pa.Array) -> Array:
    """Return an array's numbers, with 0 for a null."""
    numbers = numpy_view(cells)
    if not cells.null_count:
        return numbers
    # Nulls come at random, so a product of the bits is several times faster than a masked copy.
    bits = numbers.view(f"u{numbers.itemsize}")
    return (bits * valid_mask(cells).view(np.uint8)).view(numbers.dtype)


def _as_text(cells: pa.Array) -> pa.Array:
    if cells.type.id in OFFSET_BYTES_BY_TYPE:
        return cells
    if pa.types.is_floating(cells.type):
        cells = floats_as_text(cells)
    elif pa.types.is_integer(cells.type) or pa.types.is_temporal(cells.type) or pa.types.is_decimal(cells.type):
        cells = cells.cast(pa.large_string())
    return cells.cast(TEXT)


def floats_as_text(floats: pa.Array) -> pa.Array:
    """Write whole floats as integers, since pandas turns a column of integers into floats once it has a blank.

    One that may have been rounded by that stays a float, so that it is not taken for another id.
    """
    import pyarrow.compute as pc

    numbers = numpy_view(floats).astype(np.float64, copy=False)
    is_number = valid_mask(floats) & ~np.isnan(numbers)
    with np.errstate(invalid="ignore"):
        integers = numbers.astype(np.int64)
    is_integer = is_number & (integers == numbers) & (np.abs(numbers) < _EXACT_INTEGER_LIMITS[floats.type.bit_width])
    others = arrow_view(numpy_view(floats), is_number & ~is_integer)
    return pc.coalesce(arrow_view(integers, is_integer).cast(pa.large_string()), others.cast(pa.large_string()))


def _concatenate(columns: list[_ColumnCells], buffers: Int64Array, text_size: int) -> Borrowed[Cells]:
    """Copy the columns' cells into one buffer, one column after another."""
    cell_count = sum(column.buffers.cell_count for column in columns)
    text = _TEXT.borrow(_ROOM_FOR_CROSSES * text_size + PADDING, np.uint8)
    cells = Cells(text, _STARTS.borrow(cell_count, np.uint32), _ENDS.borrow(cell_count, np.uint32))
    copy_columns(buffers, cells)
    return cells


def _list_offsets(columns: list[_ColumnCells], row_count: int) -> UInt32Array:
    """Return where each field's cells begin. Beside columns of lists, any other field is a list of one cell."""
    if all(column.list_lengths is None for column in columns):
        return NO_LISTS
    offsets = np.ones(len(columns) * row_count + 1, np.uint32)
    offsets[0] = 0
    lengths = offsets[1:].reshape(len(columns), row_count)
    for index, column in enumerate(columns):
        if column.list_lengths is not None:
            lengths[index] = column.list_lengths
    return np.cumsum(offsets, out=offsets, dtype=np.uint32)
