"""Writes the values of good rows as MultiSlot lines: for each slot its count of values, and then those values."""

import numpy as np

from feedmill.compute.arrays import BoolArray, ByteArray, Int64Array, Padded, UInt64Array
from feedmill.compute.intrinsics import copy_bytes, prefetch, store_word
from feedmill.compute.kernels import i64, inline, kernel, u64
from feedmill.slots.encode.formatting import MAX_VALUE_BYTES, as_float32, put_float, put_unsigned
from feedmill.slots.encode.items import FeatureItems, count_rows, items_of_feature, slot_length
from feedmill.slots.encode.program import INSTANCE_ID, EncoderProgram
from feedmill.sources.values.cells import PADDING
from feedmill.sources.values.characters import NEWLINE, SPACE

_COUNT_OF_ONE = int.from_bytes(b"1 ", "little")
_COUNT_OF_ONE_BYTES = 2
# A line takes values from more places than the CPU follows by itself, so those of later rows are prefetched.
_PREFETCH_VALUES = 16


def write_lines(
    program: EncoderProgram, items: FeatureItems, is_uniform: BoolArray, float_cache: UInt64Array
) -> tuple[ByteArray, Int64Array]:
    """Return the lines of a batch whose items all have their values, and where each starts and the last one ends.

    :param is_uniform: From ``check_lengths``.
    """
    out = np.empty(_max_text_size(program, items) + PADDING, np.uint8)  # Only what is written takes memory.
    single_id_runs = np.empty(len(program.slots), np.int64)
    pads = program.slots["pad"].copy()
    line_offsets = np.zeros(items.offsets.shape[1], np.int64)
    _write_lines(program, items, is_uniform, pads, single_id_runs, float_cache, out, line_offsets)
    return out[: line_offsets[-1]], line_offsets


def _max_text_size(program: EncoderProgram, items: FeatureItems) -> int:
    slots = program.slots
    row_count = items.offsets.shape[1] - 1
    item_count = int(items.offsets[-1, -1])
    max_pads_per_row = int(slots["min_length"][slots["has_pad"]].sum())
    size = (item_count + row_count * (len(slots) + max_pads_per_row)) * MAX_VALUE_BYTES
    if program.features[0]["kind"] == INSTANCE_ID:
        instance_ids, _ = items_of_feature(items, 0)
        size += int((instance_ids.ends - instance_ids.starts).sum())
    return size


@kernel
def _write_lines(
    program: EncoderProgram,
    items: FeatureItems,
    is_uniform: BoolArray,
    pads: UInt64Array,
    single_id_runs: Int64Array,
    float_cache: UInt64Array,
    out: Padded[ByteArray],
    line_offsets: Int64Array,
) -> None:
    """Write the lines, and where each one ends.

    The features of a uniform slot have one item in each row, so a row's values lie ``row_count`` apart, and no offsets
    need be read. The commonest slots hold a single id, and whole runs of those are written by one loop.
    """
    slots = program.slots
    values = items.values
    offsets = items.offsets
    row_count = count_rows(items)
    has_instance_ids = program.features[0].kind == INSTANCE_ID
    _find_single_id_runs(program, is_uniform, single_id_runs)

    position = 0
    for row in range(row_count):
        if has_instance_ids:
            position = _put_instance_id(out, position, items, row)
        index = 0
        while index < len(slots):
            slot = slots[u64(index)]
            run_length = single_id_runs[u64(index)]
            first = i64(offsets[u64(slot.features_start), 0]) + row
            if run_length:
                position = _put_single_ids(out, position, values, first, run_length, row_count)
            elif is_uniform[u64(index)]:
                length = slot.features_end - slot.features_start
                position = put_count(out, position, length)
                position = _put_values(out, position, values, first, length, row_count, slot.is_float, float_cache)
            else:
                length = slot_length(slot, offsets, row)
                position = put_count(out, position, max(length, slot.min_length))
                for feature in range(slot.features_start, slot.features_end):
                    first = i64(offsets[u64(feature), row])
                    count = i64(offsets[u64(feature), row + 1]) - first
                    position = _put_values(out, position, values, first, count, 1, slot.is_float, float_cache)
                pad_count = slot.min_length - length
                position = _put_values(out, position, pads, index, pad_count, 0, slot.is_float, float_cache)
            index += max(run_length, 1)
        out[u64(position - 1)] = NEWLINE  # In place of the last space.
        line_offsets[u64(row + 1)] = position


@inline
def _find_single_id_runs(program: EncoderProgram, is_uniform: BoolArray, run_lengths: Int64Array) -> None:
    """Count, from each slot on, the slots that hold one id in every row and whose features follow each other."""
    slots = program.slots
    for index in range(len(slots) - 1, -1, -1):
        slot = slots[index]
        has_one_feature = slot.features_end == slot.features_start + 1
        if slot.is_float or not has_one_feature or not is_uniform[index]:
            run_lengths[index] = 0
        elif index + 1 < len(slots) and slots[index + 1].features_start == slot.features_end:
            run_lengths[index] = 1 + run_lengths[index + 1]
        else:
            run_lengths[index] = 1


@inline
def put_space(out: ByteArray, position: int) -> int:
    out[u64(position)] = SPACE
    return position + 1


@inline
def put_count(out: Padded[ByteArray], position: int, count: int) -> int:
    """Write the count that opens a slot, and return where its first value goes."""
    position = put_unsigned(out, position, count)
    return put_space(out, position)


@inline
def _put_instance_id(out: Padded[ByteArray], position: int, items: FeatureItems, row: int) -> int:
    text, starts, ends = items.cells
    size = i64(ends[row]) - i64(starts[row])  # The instance id is the first feature, and has one item in each row.
    store_word(out, position, _COUNT_OF_ONE)
    position += _COUNT_OF_ONE_BYTES
    copy_bytes(out, position, text, starts[row], size)
    return put_space(out, position + size)


@inline
def _put_single_ids(
    out: Padded[ByteArray], position: int, values: UInt64Array, item: int, count: int, step: int
) -> int:
    """Write ``count`` slots of one id each, whose values lie ``step`` apart from ``item`` on."""
    for _ in range(count):
        prefetch(values, item + _PREFETCH_VALUES)
        store_word(out, position, _COUNT_OF_ONE)
        position = put_unsigned(out, position + _COUNT_OF_ONE_BYTES, values[u64(item)])
        position = put_space(out, position)
        item += step
    return position


@inline
def _put_values(
    out: Padded[ByteArray],
    position: int,
    values: UInt64Array,
    item: int,
    count: int,
    step: int,
    is_float: bool,
    float_cache: UInt64Array,
) -> int:
    """Write ``count`` values, which lie ``step`` apart from ``item`` on."""
    for _ in range(count):
        prefetch(values, item + _PREFETCH_VALUES)
        value = values[u64(item)]
        if is_float:
            position = put_float(out, position, as_float32(value), float_cache)
        else:
            position = put_unsigned(out, position, value)
        position = put_space(out, position)
        item += step
    return position
