"""Cuts each feature's items out of a batch, and checks how many of them each row has.

The kernels go feature by feature, so that each loop sees one kind of cell and its branches are easy to predict.
"""

from typing import NamedTuple

from feedmill.compute.arrays import (
    BoolArray,
    Borrowed,
    ByteArray,
    Int32Array,
    Int64Array,
    Padded,
    UInt32Array,
    UInt64Array,
)
from feedmill.compute.kernels import i64, inline, kernel, u32, u64
from feedmill.slots.encode.program import UNLIMITED_LENGTH, EncoderProgram, FeatureRecord, SlotRecord
from feedmill.slots.inputs.batch import FieldBatch, cells_of_field
from feedmill.sources.values.cells import Cells
from feedmill.sources.values.characters import SPACE
from feedmill.sources.values.words import find_either

#: What a kernel returns if the items do not fit in their buffers.
NO_ROOM = -1
#: What ``check_lengths`` leaves for a row whose lengths are right.
NO_FEATURE = -1
#: Kernels that read the items' text take all features of this many rows at a time, while that text is in the cache.
TILE_ROWS = 256
#: They also prefetch the text this far ahead, as a column's cells lie too far apart for the CPU to predict.
PREFETCH_BYTES = 8192


class FeatureItems(NamedTuple):
    """The items of a batch, feature after feature, and within a feature row after row."""

    #: Each item's text.
    cells: Borrowed[Cells]
    #: What each item has become: an id, or the bits of a float64.
    values: Borrowed[UInt64Array]
    #: A feature's items in a row are those from ``offsets[feature, row]`` up to ``offsets[feature, row + 1]``.
    offsets: Borrowed[UInt32Array]


def items_of_feature(items: FeatureItems, feature: int) -> tuple[Borrowed[Cells], Borrowed[UInt64Array]]:
    """Return the texts and the values of one feature's items."""
    text, starts, ends = items.cells
    span = slice(items.offsets[feature, 0], items.offsets[feature, -1])
    return Cells(text, starts[span], ends[span]), items.values[span]


@inline
def count_rows(items: FeatureItems) -> int:
    return items.offsets.shape[1] - 1


@inline
def tile_range(items: FeatureItems, feature: int, first_row: int) -> tuple[int, int]:
    """Return the start and the end of a feature's items in the tile that begins at a row."""
    end_row = min(first_row + TILE_ROWS, count_rows(items))
    return i64(items.offsets[feature, first_row]), i64(items.offsets[feature, end_row])


@inline
def slot_length(slot: SlotRecord, offsets: UInt32Array, row: int) -> int:
    """Return how many values a slot has in a row, without its padding."""
    length = 0
    for feature in range(slot.features_start, slot.features_end):
        length += i64(offsets[u64(feature), u64(row + 1)]) - i64(offsets[u64(feature), u64(row)])
    return length


@kernel
def gather_items(program: EncoderProgram, batch: FieldBatch, items: FeatureItems, blanks: Int64Array) -> int:
    """Find the items of the features that read a column, and count each feature's blank fields.

    The program's constants must follow the batch's text. Returns the count of items, or NO_ROOM.
    """
    row_count = len(batch.row_offsets)
    count = 0
    for index in range(len(batch.column_offsets)):
        feature = program.features[index]
        column = batch.column_offsets[index]
        offsets = items.offsets[index]
        has_lists = feature.split != 0 or feature.width > 1 or len(batch.list_offsets) > 0
        if has_lists or count + row_count > len(items.values):  # Only _gather_lists checks for room.
            blanks[index] = _gather_lists(feature, batch, column, items.cells, offsets, count)
        else:
            blanks[index] = _gather_cells(feature, batch, column, items.cells, offsets, count)
        if blanks[index] == NO_ROOM:
            return NO_ROOM
        count = i64(offsets[row_count])
    return count


@inline
def _gather_cells(
    feature: FeatureRecord, batch: FieldBatch, column: int, found: Cells, offsets: UInt32Array, first: int
) -> int:
    """Take at most one item from each row, to the places from ``first`` on. Returns the count of blank fields.

    Blanks come at random, so a branch on them would be mispredicted. Every cell is stored, and one that gives
    no item is overwritten by the next.
    """
    _, starts, ends = batch.cells
    row_offsets = batch.row_offsets
    has_fill = feature.has_fill
    count = first
    for row in range(len(row_offsets)):
        cell = u64(row_offsets[row] + column)
        start = starts[cell]
        end = ends[cell]
        offsets[row] = count
        found.starts[u64(count)] = start
        found.ends[u64(count)] = end
        count += i64(has_fill | (start != end))
    offsets[len(row_offsets)] = count
    skipped = len(row_offsets) - (count - first)
    fill_start = batch.text_size + feature.fill_start
    fill_end = batch.text_size + feature.fill_end
    return skipped + _fill_blanks(found.starts[first:count], found.ends[first:count], u32(fill_start), u32(fill_end))


@inline
def _fill_blanks(starts: UInt32Array, ends: UInt32Array, fill_start: int, fill_end: int) -> int:
    """Point the empty items at the fill's text, and return how many there were."""
    blanks = 0
    for item in range(len(starts)):
        start = starts[item]
        end = ends[item]
        is_blank = i64(start == end)
        mask = u32(-is_blank)  # A choice by mask has no branch, so the loop is vectorised.
        starts[item] = start ^ ((start ^ fill_start) & mask)
        ends[item] = end ^ ((end ^ fill_end) & mask)
        blanks += is_blank
    return blanks


@inline
def _gather_lists(
    feature: FeatureRecord, batch: FieldBatch, column: int, found: Cells, offsets: UInt32Array, count: int
) -> int:
    """Take any number of items from each row, to the places from ``count`` on.

    Returns the count of blank fields, or NO_ROOM.
    """
    text, starts, ends = batch.cells
    separator = feature.split
    max_length = UNLIMITED_LENGTH if feature.keeps_last else feature.max_length
    fill_count = max(feature.width, 1) if feature.has_fill else 0
    room = len(found.starts) - fill_count
    blanks = 0
    for row in range(len(batch.row_offsets)):
        first = count
        offsets[row] = first
        cell, end_cell = cells_of_field(batch, batch.row_offsets[row] + column)
        while cell < end_cell and count - first < max_length:
            position = i64(starts[u64(cell)])
            end = i64(ends[u64(cell)])
            cell += 1
            while position < end and count - first < max_length:
                item_start, item_end, position = _next_item(text, position, end, separator)
                if count >= room:
                    return NO_ROOM
                found.starts[u64(count)] = item_start
                found.ends[u64(count)] = item_end
                count += i64(item_start < item_end)  # An empty item is overwritten by the next.
        surplus = count - first - feature.max_length
        if surplus > 0:  # Only the last items are kept.
            count -= surplus
            for item in range(first, count):
                found.starts[u64(item)] = found.starts[u64(item + surplus)]
                found.ends[u64(item)] = found.ends[u64(item + surplus)]
        if count == first:
            if count >= room:
                return NO_ROOM
            blanks += 1
            for _ in range(fill_count):
                found.starts[count] = batch.text_size + feature.fill_start
                found.ends[count] = batch.text_size + feature.fill_end
                count += 1
    offsets[len(batch.row_offsets)] = count
    return blanks


@inline
def _next_item(text: Padded[ByteArray], start: int, end: int, separator: int) -> tuple[int, int, int]:
    """Return the start and the end of a cell's first item, and where the next one starts.

    Without a separator the item is the whole cell. With one, the spaces around the item are left out.
    """
    if not separator:
        return start, end, end
    item_end = find_either(text, start, end, separator, separator)
    following = item_end + 1
    while start < item_end and text[u64(start)] == SPACE:
        start += 1
    while start < item_end and text[u64(item_end - 1)] == SPACE:
        item_end -= 1
    return start, item_end, following


@kernel
def check_lengths(program: EncoderProgram, offsets: UInt32Array, is_uniform: BoolArray, wrong: Int32Array) -> None:
    """Find the rows that have the wrong count of items for a dense slot, or none for a sparse one.

    :param is_uniform: Is set for each slot that needs no padding, and whose features have one item in each row.
    :param wrong: Starts as NO_FEATURE for each row. Is set to the first feature that is wrong there.
    """
    for index in range(len(program.features) - 1, -1, -1):
        _check_width(program.features[index], index, offsets[index], wrong)
    for index in range(len(program.slots)):
        slot = program.slots[index]
        is_uniform[index] = slot.min_length <= slot.features_end - slot.features_start
        for feature in range(slot.features_start, slot.features_end):
            is_uniform[index] &= _has_one_item_per_row(offsets[feature])
        if is_uniform[index] or slot.has_pad:
            continue
        for row in range(len(wrong)):
            if wrong[row] == NO_FEATURE and slot_length(slot, offsets, row) == 0:
                wrong[row] = slot.features_start


@inline
def _check_width(feature: FeatureRecord, index: int, offsets: UInt32Array, wrong: Int32Array) -> None:
    """Put the feature's index in ``wrong`` for each row whose count of items does not suit its width."""
    width = feature.width
    has_pad = feature.has_pad
    if width == 0 or (width == 1 and _has_one_item_per_row(offsets)):
        return
    for row in range(len(wrong)):
        length = i64(offsets[row + 1]) - i64(offsets[row])
        if length > width or (length < width and not has_pad):
            wrong[row] = index


@inline
def _has_one_item_per_row(offsets: UInt32Array) -> bool:
    # With no early exit, the loop is vectorised.
    differences = u32(0)
    for row in range(len(offsets) - 1):
        differences = u32(differences | u32(offsets[row + 1] - offsets[row] - 1))
    return differences == 0
