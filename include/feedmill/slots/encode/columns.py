"""Writes the values of good rows as columns, which is the binary form of what ``lines`` writes."""

import numpy as np

from feedmill.compute.arrays import ByteArray, Float32Array, Int32Array, Int64Array
from feedmill.compute.intrinsics import copy_bytes, store_word
from feedmill.compute.kernels import f32, i64, inline, kernel, u64
from feedmill.slots.columns.layout import (
    FLOAT,
    ID,
    OFFSET_BYTES,
    OFFSETS_AT,
    VALUES_AT,
    WIDTH,
    Columns,
    ColumnTypes,
    allocate_columns,
)
from feedmill.slots.encode.formatting import as_float32
from feedmill.slots.encode.items import FeatureItems, count_rows, slot_length
from feedmill.slots.encode.program import EncoderProgram


def write_columns(program: EncoderProgram, items: FeatureItems, types: ColumnTypes) -> Columns:
    """Return the columns of a batch whose items all have their values."""
    row_count = items.offsets.shape[1] - 1
    value_counts = np.zeros(len(types.kinds), np.int64)
    _count_values(program, items, value_counts)
    columns = allocate_columns(types, value_counts, row_count)
    data = columns.data
    data[:] = 0  # This sets the first offsets.
    _write_columns(program, items, columns.places, data, data.view(np.int32), data.view(np.float32))
    return columns


@kernel
def _count_values(program: EncoderProgram, items: FeatureItems, value_counts: Int64Array) -> None:
    """Count each column's values, with its padding. Any instance id is the first column, and counts its bytes."""
    first_slot = len(value_counts) - len(program.slots)
    if first_slot:
        for row in range(count_rows(items)):
            value_counts[0] += i64(items.cells.ends[row]) - i64(items.cells.starts[row])
    for index in range(len(program.slots)):
        slot = program.slots[index]
        count = 0
        for row in range(count_rows(items)):
            count += max(slot_length(slot, items.offsets, row), slot.min_length)
        value_counts[first_slot + index] = count


@kernel
def _write_columns(
    program: EncoderProgram,
    items: FeatureItems,
    places: Int64Array,
    data: ByteArray,
    offsets: Int32Array,
    floats: Float32Array,
) -> None:
    """Fill the columns, whose first offsets are 0 already. ``offsets`` and ``floats`` are ``data`` as other types."""
    first_slot = len(places) - len(program.slots)
    if first_slot:
        _write_instance_ids(items, places[0], data, offsets)
    for index in range(len(program.slots)):
        slot = program.slots[index]
        place = places[first_slot + index]
        values_at = place[VALUES_AT]
        first_offset = place[OFFSETS_AT] // OFFSET_BYTES
        has_offsets = place[WIDTH] == 0
        count = 0
        for row in range(count_rows(items)):
            padded_count = count + slot.min_length
            for feature in range(slot.features_start, slot.features_end):
                for item in range(items.offsets[u64(feature), row], items.offsets[u64(feature), row + 1]):
                    _put_value(items.values[item], slot.is_float, values_at, count, data, floats)
                    count += 1
            while count < padded_count:
                _put_value(slot.pad, slot.is_float, values_at, count, data, floats)
                count += 1
            if has_offsets:
                offsets[u64(first_offset + row + 1)] = count


@inline
def _put_value(value: int, is_float: bool, values_at: int, index: int, data: ByteArray, floats: Float32Array) -> None:
    if is_float:
        floats[u64(values_at // FLOAT + index)] = as_float32(value) + f32(0)  # Adding makes -0 into 0, as in text.
    else:
        store_word(data, values_at + ID * index, value)


@inline
def _write_instance_ids(items: FeatureItems, place: Int64Array, data: ByteArray, offsets: Int32Array) -> None:
    """The instance id is the first feature, and has one item in each row."""
    text, starts, ends = items.cells
    size = 0
    for row in range(count_rows(items)):
        length = i64(ends[row]) - i64(starts[row])
        copy_bytes(data, place[VALUES_AT] + size, text, starts[row], length)
        size += length
        offsets[place[OFFSETS_AT] // OFFSET_BYTES + row + 1] = size
