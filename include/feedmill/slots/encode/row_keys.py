"""Turns the raw values of some columns into a number that stands for their row, and looks random."""

import numpy as np

from feedmill.compute.arrays import ByteArray, Int64Array, Padded, UInt64Array
from feedmill.compute.kernels import i64, inline, kernel, u64
from feedmill.slots.encode.formatting import FIBONACCI_MULTIPLIER
from feedmill.slots.encode.program import PREFIX_PADDING
from feedmill.slots.encode.xxh64 import xxh64
from feedmill.slots.inputs.batch import FieldBatch, cells_of_field
from feedmill.sources.values.characters import MINUS, POINT, ZERO

#: The key of a row in which all those columns are blank.
BLANK_KEY = 0


def row_keys(batch: FieldBatch, column_offsets: Int64Array, purpose: bytes) -> UInt64Array:
    """Return each row's key. That of a single value is the XXH64 of the purpose followed by the value.

    Changing this would move rows that users have validated on into training.

    :param column_offsets: Those of the columns, which must have been read as text.
    :param purpose: Keys for different purposes are independent.
    """
    prefix = np.array([*purpose, *bytes(PREFIX_PADDING)], np.uint8)
    keys = np.empty(len(batch.row_offsets), np.uint64)
    _hash_rows(batch, column_offsets, prefix, keys)
    return keys


@kernel
def _hash_rows(batch: FieldBatch, column_offsets: Int64Array, prefix: Padded[ByteArray], keys: UInt64Array) -> None:
    """Combine the cells' hashes as a polynomial, so that their order and their columns count."""
    text, starts, ends = batch.cells
    multiplier = u64(FIBONACCI_MULTIPLIER)
    for row in range(len(keys)):
        key = u64(BLANK_KEY)
        for column in column_offsets:
            key *= multiplier
            first, last = cells_of_field(batch, batch.row_offsets[row] + column)
            for cell in range(first, last):
                if starts[cell] < ends[cell]:
                    start = i64(starts[cell])
                    key = key * multiplier + xxh64(prefix, text, start, _end_as_integer(text, start, i64(ends[cell])))
        keys[row] = key


@inline
def _end_as_integer(text: ByteArray, start: int, end: int) -> int:
    """Return where the 17 ends in 17.0 or 17.00, or else ``end``. pandas writes ids so on a day when one is blank."""
    point = end - 1
    while point > start and text[point] == ZERO:
        point -= 1
    if text[point] != POINT or point in (start, end - 1):
        return end
    first_digit = start + 1 if text[start] == MINUS else start
    for position in range(first_digit, point):
        if not ZERO <= text[position] <= ZERO + 9:
            return end
    return point
