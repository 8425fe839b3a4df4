"""Parses MultiSlot lines that feedmill wrote into columns."""

import numpy as np

from feedmill.compute.arrays import ByteArray, Float32Array, Int32Array, Int64Array, Padded, Scratch, UInt64Array
from feedmill.compute.intrinsics import copy_bytes, store_word
from feedmill.compute.kernels import f32, i64, inline, kernel, u64
from feedmill.errors import DataError
from feedmill.runtime.line_blocks import count_lines
from feedmill.slots.columns.layout import (
    FLOAT,
    ID,
    OFFSET_BYTES,
    OFFSETS_AT,
    VALUES_AT,
    WIDTH,
    WORD,
    Columns,
    ColumnTypes,
    allocate_columns,
)
from feedmill.sources.values.cells import PADDING
from feedmill.sources.values.characters import NEWLINE, POINT, SPACE
from feedmill.sources.values.digits import parse_unsigned
from feedmill.sources.values.floats import parse_float
from feedmill.sources.values.words import find_either

_ONE = ord("1")

_TEXT = Scratch()
_ITEMS = Scratch()
_LENGTHS = Scratch()


def parse_lines(lines: bytes | memoryview, types: ColumnTypes) -> Columns:
    """Return the rows of whole lines, or raise DataError if one does not have those columns."""
    size = len(lines)
    text = _TEXT.borrow(size + PADDING, np.uint8)
    text[:size] = np.frombuffer(lines, np.uint8)
    row_count = count_lines(lines)
    column_count = len(types.kinds)

    # Every value takes a character and a separator at least.
    items = _ITEMS.borrow(size // 2 + 1, np.uint64)
    lengths = _LENGTHS.borrow(row_count * column_count, np.int32).reshape(row_count, column_count)
    value_counts = np.zeros(column_count, np.int64)
    if not _parse_items(text, size, types, items, items.view(np.float64), lengths, value_counts):
        raise DataError("A line does not hold the slots that its artifact's manifest lists.")

    columns = allocate_columns(types, value_counts, row_count)
    data = columns.data
    filled = np.zeros(column_count, np.int64)
    _fill_columns(text, types, items, lengths, columns.places, filled, data, data.view(np.int32), data.view(np.float32))
    return columns


@kernel
def _parse_items(
    text: Padded[ByteArray],
    size: int,
    types: ColumnTypes,
    items: UInt64Array,
    numbers: np.ndarray,
    lengths: Int32Array,
    value_counts: Int64Array,
) -> bool:
    """Parse the values in the order of the text, and return whether all lines are right.

    An item is an id, a float64, or the start of a word. ``numbers`` is ``items``, seen as floats.
    """
    position = 0
    item = 0
    is_valid = True
    for row in range(len(lengths)):
        for column in range(len(types.kinds)):
            kind = types.kinds[column]
            length, position = _parse_count(text, position, size)
            if length == 0 or (types.widths[column] and length != types.widths[column]):
                return False
            for _ in range(length):
                if position >= size:
                    return False
                end = find_either(text, position, size, SPACE, NEWLINE)
                if end == position:
                    return False
                if kind == ID:
                    value, is_id = parse_unsigned(text, position, end)
                    items[u64(item)] = value
                    is_valid &= is_id
                elif kind == FLOAT:
                    numbers[u64(item)] = parse_float(text, position, end, POINT)
                else:
                    is_valid &= length == 1
                    items[u64(item)] = position
                    length = end - position
                item += 1
                position = end + 1
            lengths[row, column] = length
            value_counts[column] += length
        if position > size or text[position - 1] != NEWLINE:
            return False
    return is_valid and position == size


@inline
def _parse_count(text: Padded[ByteArray], position: int, size: int) -> tuple[int, int]:
    """Return the count that opens a slot, or 0 if there is none, and where its first value starts."""
    if position >= size:
        return 0, position
    if text[u64(position)] == _ONE and text[u64(position + 1)] == SPACE:
        return 1, position + 2
    end = find_either(text, position, size, SPACE, NEWLINE)
    count, is_valid = parse_unsigned(text, position, end)
    if not is_valid or count > u64(size):
        return 0, position
    return i64(count), end + 1


@kernel
def _fill_columns(
    text: Padded[ByteArray],
    types: ColumnTypes,
    items: UInt64Array,
    lengths: Int32Array,
    places: Int64Array,
    filled: Int64Array,
    data: ByteArray,
    offsets: Int32Array,
    floats: Float32Array,
) -> None:
    """Move each item to its column. ``offsets`` and ``floats`` are ``data``, seen as other types."""
    for column in range(len(places)):
        if places[column, WIDTH] == 0:
            offsets[places[column, OFFSETS_AT] // OFFSET_BYTES] = 0

    item = 0
    for row in range(len(lengths)):
        for column in range(len(places)):
            kind = types.kinds[column]
            length = lengths[row, column]
            start = places[column, VALUES_AT] + filled[column] * kind
            if kind == WORD:
                copy_bytes(data, start, text, i64(items[u64(item)]), length)
                item += 1
            else:
                for position in range(start, start + length * kind, kind):
                    if kind == ID:
                        store_word(data, position, items[u64(item)])
                    else:
                        floats[u64(position // FLOAT)] = f32(np.uint64(items[u64(item)]).view(np.float64))
                    item += 1
            filled[column] += length
            if places[column, WIDTH] == 0:
                offsets[u64(places[column, OFFSETS_AT] // OFFSET_BYTES + row + 1)] = filled[column]
