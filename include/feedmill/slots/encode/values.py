"""Reads items as ids, numbers and buckets, and finds those that Paddle would misread."""

import math

import numpy as np

from feedmill.compute.arrays import Array, BoolArray, ByteArray, Float64Array, Padded, UInt64Array
from feedmill.compute.intrinsics import load_word, prefetch
from feedmill.compute.kernels import f32, i64, inline, kernel, u64
from feedmill.slots.encode.items import PREFETCH_BYTES, TILE_ROWS, FeatureItems, count_rows, tile_range
from feedmill.slots.encode.program import BUCKET, ID, INSTANCE_ID, NO_TIME, NUMBER, EncoderProgram, FeatureRecord
from feedmill.slots.encode.timestamps import time_part
from feedmill.slots.inputs.batch import FieldBatch, cells_of_field
from feedmill.slots.proto import SMALLEST_KEPT
from feedmill.sources.values.cells import Cells
from feedmill.sources.values.characters import POINT, SPACE, ZERO
from feedmill.sources.values.digits import parse_unsigned
from feedmill.sources.values.floats import FLOAT32_MAX, parse_float
from feedmill.sources.values.missing import is_nan_text

# What can be wrong with an item.
_NO_ERROR, _NOT_ID, _NOT_NUMBER, _NOT_FINITE, _DROPPED, _NOT_WORD, _NOT_TIME = range(7)
ITEM_ERRORS = {
    _NOT_ID: "expected an integer from 0 to 2^64 - 1 (text needs hash or vocabulary), but found {item}",
    _NOT_NUMBER: "expected a number, such as 0.5, but found {item}",
    _NOT_FINITE: "{item} does not give a finite float32",
    _DROPPED: "{item} gives 0, which Paddle's InMemoryDataset drops from a sparse slot (see dense, allow_zero)",
    _NOT_WORD: "expected one word, but found {item}",
    _NOT_TIME: "expected a time from 1970 to 2099, such as 2025-01-31T09:30:00Z or 1738315800, but found {item}",
}

_MAX_SHORT_INTEGER_DIGITS = 8


@kernel
def read_values(
    program: EncoderProgram,
    items: FeatureItems,
    batch: FieldBatch,
    numbers: Float64Array,
    as_read: Float64Array,
    errors: ByteArray,
) -> None:
    """Give values to the items of ids, numbers and buckets, and check the instance ids.

    :param numbers: ``items.values``, viewed as float64.
    :param as_read: Is set, for a measured feature's item, to its number before any transform, or to NaN for a fill.
    :param errors: Starts as zeros. Is set to a key of ITEM_ERRORS for each item that is wrong.
    """
    text, starts, ends = items.cells
    for first_row in range(0, count_rows(items), TILE_ROWS):
        for index in range(len(batch.column_offsets)):
            feature = program.features[index]
            start, end = tile_range(items, index, first_row)
            cells = Cells(text, starts[start:end], ends[start:end])
            if feature.kind == ID:
                _read_ids(feature, cells, batch, items.values[start:end], errors[start:end])
                if feature.is_measured:
                    _copy_without_fills(cells, batch, items.values[start:end], as_read[start:end])
            elif feature.kind == INSTANCE_ID:
                _check_words(cells, errors[start:end])
            elif (feature.kind == NUMBER) | (feature.kind == BUCKET):
                if feature.time_part == NO_TIME:
                    _parse_numbers(cells, batch, numbers[start:end])
                else:
                    zone = program.zones[feature.zone_start : feature.zone_end]
                    _parse_times(cells, batch, feature.time_part, zone, numbers[start:end])
                _copy_without_fills(cells, batch, numbers[start:end], as_read[start:end])
                _transform_numbers(feature, numbers[start:end], errors[start:end])
            if feature.kind == BUCKET:
                boundaries = program.boundaries[feature.boundaries_start : feature.boundaries_end]
                _find_buckets(boundaries, numbers[start:end], items.values[start:end])


@kernel
def blank_nans(program: EncoderProgram, batch: FieldBatch) -> bool:
    """Empty each field that is just NaN, in the columns that are read as numbers or ids. Returns whether any was."""
    text, starts, ends = batch.cells
    has_found = False
    for index in range(len(batch.column_offsets)):
        kind = program.features[index].kind
        if (kind != ID) & (kind != NUMBER) & (kind != BUCKET):
            continue
        for row in range(len(batch.row_offsets)):
            cell, end_cell = cells_of_field(batch, batch.row_offsets[row] + batch.column_offsets[index])
            if end_cell != cell + 1 or starts[cell] == ends[cell]:
                continue
            start = i64(starts[cell])
            if start < batch.binary_size:
                is_nan = kind != ID and math.isnan(np.uint64(load_word(text, start)).view(np.float64))
            else:
                is_nan = is_nan_text(text, start, i64(ends[cell]))
            if is_nan:
                ends[cell] = start
                has_found = True
    return has_found


@kernel
def find_negatives(batch: FieldBatch, column: int, is_negative: BoolArray) -> None:
    """Mark the rows whose label, in the column at that offset, is one number of 0 or less."""
    _, starts, ends = batch.cells
    for row in range(len(is_negative)):
        cell, end_cell = cells_of_field(batch, batch.row_offsets[row] + column)
        is_negative[row] = False
        if end_cell == cell + 1 and starts[cell] < ends[cell]:
            is_negative[row] = _number_in(batch.cells.text, i64(starts[cell]), i64(ends[cell]), batch) <= 0


@inline
def _copy_without_fills(cells: Cells, batch: FieldBatch, values: Array, copies: Float64Array) -> None:
    starts = cells.starts
    text_size = batch.text_size
    for item in range(len(copies)):
        value = np.float64(values[item])
        copies[item] = value if starts[item] < text_size else math.nan


@inline
def _decimal_mark_at(batch: FieldBatch, start: int) -> int:
    """Return an item's decimal mark. The spec's fills follow the batch's own text, and always have a point."""
    return batch.decimal_mark if start < batch.text_size else POINT


@inline
def _end_without_zero_fraction(text: ByteArray, start: int, end: int, decimal_mark: int) -> int:
    """Return where a number such as ``17.00`` ends without its decimal mark and zeros."""
    last = end - 1
    while last > start and text[u64(last)] == ZERO:
        last -= 1
    if last > start and text[u64(last)] == decimal_mark:
        return last
    return end


@inline
def _read_ids(feature: FeatureRecord, cells: Cells, batch: FieldBatch, ids: UInt64Array, errors: ByteArray) -> None:
    text, starts, ends = cells
    is_dense = feature.width > 0
    error_of_zero = _NO_ERROR if feature.allow_zero else _DROPPED
    for item in range(len(ids)):
        start = i64(starts[item])
        end = i64(ends[item])
        prefetch(text, start + PREFETCH_BYTES)
        if start < batch.binary_size:
            value = load_word(text, start)
            is_valid = True
        else:
            if is_dense:  # A label or a count, as pandas writes it. A sparse id is never rewritten.
                end = _end_without_zero_fraction(text, start, end, _decimal_mark_at(batch, start))
            value, is_valid = parse_unsigned(text, start, end)
        ids[item] = value
        error = error_of_zero if value == 0 else _NO_ERROR
        errors[item] = error if is_valid else _NOT_ID


@inline
def _parse_numbers(cells: Cells, batch: FieldBatch, numbers: Float64Array) -> None:
    """Read the items as numbers. Anything else gives NaN."""
    text, starts, ends = cells
    for item in range(len(numbers)):
        start = i64(starts[item])
        prefetch(text, start + PREFETCH_BYTES)
        numbers[item] = _number_in(text, start, i64(ends[item]), batch)


@inline
def _parse_times(cells: Cells, batch: FieldBatch, part: int, zone: Float64Array, numbers: Float64Array) -> None:
    """Read the items as timestamps, and take a part of each. Anything else gives NaN."""
    text, starts, ends = cells
    for item in range(len(numbers)):
        start = i64(starts[item])
        numbers[item] = time_part(text, start, i64(ends[item]), _decimal_mark_at(batch, start), part, zone)


@inline
def _number_in(text: Padded[ByteArray], start: int, end: int, batch: FieldBatch) -> float:
    if start < batch.binary_size:
        return np.uint64(load_word(text, start)).view(np.float64)
    # Most numbers in click logs are small counts, which are parsed as integers in a third of the time.
    if end - start <= _MAX_SHORT_INTEGER_DIGITS:
        integer, is_integer = parse_unsigned(text, start, end)
        if is_integer:
            return np.float64(i64(integer))
    return parse_float(text, start, end, _decimal_mark_at(batch, start))


@inline
def _transform_numbers(feature: FeatureRecord, numbers: Float64Array, errors: ByteArray) -> None:
    """Clip, log1p and scale the numbers. Each step has a loop of its own, so that it can be vectorised."""
    low = feature.clip_low
    high = feature.clip_high
    error_of_nan = _NOT_NUMBER if feature.time_part == NO_TIME else _NOT_TIME
    for item in range(len(numbers)):
        errors[item] = error_of_nan if math.isnan(numbers[item]) else _NO_ERROR
        numbers[item] = min(max(numbers[item], low), high)

    if feature.negative_weight:
        for item in range(len(numbers)):
            numbers[item] = feature.negative_weight if numbers[item] <= 0 else 1.0

    if feature.log1p:
        for item in range(len(numbers)):
            numbers[item] = math.log1p(numbers[item])

    subtract = feature.subtract
    divide_by = feature.divide_by
    if math.isinf(divide_by):
        # The column did not vary. Its scale makes any number 0, also one that was too large to be fitted on.
        for item in range(len(numbers)):
            if abs(f32(numbers[item])) > FLOAT32_MAX:
                errors[item] = _NOT_FINITE

    smallest = 0.0 if feature.allow_zero or feature.kind == BUCKET else SMALLEST_KEPT
    for item in range(len(numbers)):
        numbers[item] = (numbers[item] - subtract) / divide_by
        magnitude = abs(f32(numbers[item]))
        error = _DROPPED if magnitude < smallest else _NO_ERROR
        error = error if magnitude <= FLOAT32_MAX else _NOT_FINITE
        errors[item] = errors[item] if errors[item] else error


@inline
def _find_buckets(boundaries: Float64Array, numbers: Float64Array, ids: UInt64Array) -> None:
    """Give each number the id 1 + the count of boundaries at or below it.

    The binary search takes the same steps for every number, and has no branch that depends on one.
    """
    for item in range(len(ids)):
        number = numbers[item]
        first = 0
        remaining = len(boundaries)
        while remaining > 1:
            half = remaining >> 1
            first += half * i64(boundaries[u64(first + half)] <= number)
            remaining -= half
        ids[item] = 1 + first + i64(boundaries[u64(first)] <= number)


@inline
def has_whitespace(text: ByteArray, start: int, end: int) -> bool:
    """Return whether a text has a space or a control character, at which Paddle would split it."""
    found = False
    for position in range(start, end):
        found |= text[position] <= SPACE
    return found


@inline
def _check_words(cells: Cells, errors: ByteArray) -> None:
    for item in range(len(errors)):
        if has_whitespace(cells.text, i64(cells.starts[item]), i64(cells.ends[item])):
            errors[item] = _NOT_WORD
