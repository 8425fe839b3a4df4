"""The kernels that add a batch to the records of ``slots.statistics``, whose modules describe the methods."""

import math

import numpy as np

from feedmill.compute.arrays import BoolArray, ByteArray, Float64Array, Int64Array, UInt64Array
from feedmill.compute.intrinsics import add_unordered, trailing_zeros
from feedmill.compute.kernels import i64, inline, kernel, u32, u64
from feedmill.slots.encode.formatting import FIBONACCI_MULTIPLIER, as_float32
from feedmill.slots.encode.items import FeatureItems, count_rows, slot_length
from feedmill.slots.encode.program import EncoderProgram
from feedmill.slots.statistics.columns import MIN_CAP_FACTOR, ColumnRecord
from feedmill.slots.statistics.distinct import REGISTER_BITS
from feedmill.slots.statistics.slots import SlotStatistics, StatisticsRecord

#: In place of a slot's index, for the instance id.
NO_SLOT = -1

_SECOND_MULTIPLIER = 0xD6E8FEB86659FD93
# The zeros are counted in the hash's middle: a product's lowest bits are poorly mixed, and the top ones are taken.
_SKIPPED_BITS = 16
_MAX_ZEROS = 36

#: A column's cap is at least this many standard deviations of its logarithms above their mean.
_CAP_DEVIATIONS = 4
_MAX_CAP_EXPONENT = 128
_MANTISSA_BITS = 52
_EXPONENT_BIAS = 1023
_WITHOUT_SIGN = 2**63 - 1


@inline
def _add_to_sketch(registers: ByteArray, bits: int) -> None:
    """Add a value to a HyperLogLog sketch, given as up to 64 bits."""
    hashed = u64(bits) * u64(FIBONACCI_MULTIPLIER)
    hashed = (hashed ^ (hashed >> u64(32))) * u64(_SECOND_MULTIPLIER)
    register = hashed >> u64(64 - REGISTER_BITS)
    rank = trailing_zeros((hashed >> u64(_SKIPPED_BITS)) | u64(1 << _MAX_ZEROS)) + 1
    if registers[register] < rank:
        registers[register] = rank


@inline
def add_length(record: StatisticsRecord, length: int, row_count: int) -> None:
    """Count rows in which the slot has that many values."""
    record.values += length * row_count
    record.min_length = min(record.min_length, length)
    record.max_length = max(record.max_length, length)


@inline
def add_id(record: StatisticsRecord, sketch: ByteArray, value: int) -> None:
    record.min_id = min(record.min_id, value)
    record.max_id = max(record.max_id, value)
    _add_to_sketch(sketch, value)


@inline
def add_number(record: StatisticsRecord, sketch: ByteArray, number: float) -> None:
    record.min_number = min(record.min_number, number)
    record.max_number = max(record.max_number, number)
    _add_to_sketch(sketch, _bits_of(number))


@inline
def _bits_of(number: float) -> int:
    return u32(np.float32(number).view(np.uint32))


@inline
def _add_ids(record: StatisticsRecord, sketch: ByteArray, ids: UInt64Array) -> None:
    """Do what ``add_id`` does for each id, without storing the range each time."""
    lowest = record.min_id
    highest = record.max_id
    for item in range(len(ids)):  # By itself, this loop is vectorised.
        lowest = min(lowest, ids[item])
        highest = max(highest, ids[item])
    record.min_id = lowest
    record.max_id = highest
    for item in range(len(ids)):
        _add_to_sketch(sketch, ids[item])


@inline
def _add_numbers(record: StatisticsRecord, sketch: ByteArray, values: UInt64Array) -> None:
    """Do what ``add_number`` does for each item's value, without storing the range each time."""
    lowest = record.min_number
    highest = record.max_number
    for item in range(len(values)):
        number = as_float32(values[item])
        lowest = min(lowest, number)
        highest = max(highest, number)
        _add_to_sketch(sketch, _bits_of(number))
    record.min_number = lowest
    record.max_number = highest


@kernel
def add_items(
    program: EncoderProgram,
    slot_of_feature: Int64Array,
    blanks: Int64Array,
    items: FeatureItems,
    numbers_as_read: Float64Array,
    is_uniform: BoolArray,
    statistics: SlotStatistics,
) -> None:
    """Add a batch: each feature's blank fields and numbers, and the values that are written, padding included."""
    row_count = count_rows(items)
    for feature in range(len(blanks)):
        index = slot_of_feature[feature]
        if index != NO_SLOT:
            statistics.records[index].fields += row_count
            statistics.records[index].blanks += blanks[feature]
        column = statistics.columns[feature]
        column.blanks += blanks[feature]
        if program.features[feature].is_measured:
            add_column_numbers(column, numbers_as_read[items.offsets[feature, 0] : items.offsets[feature, row_count]])

    for index in range(len(program.slots)):
        slot = program.slots[index]
        record = statistics.records[index]
        sketch = statistics.sketches[index]
        start = items.offsets[slot.features_start, 0]
        end = items.offsets[slot.features_end - 1, row_count]
        if slot.is_float:
            _add_numbers(record, sketch, items.values[start:end])
        else:
            _add_ids(record, sketch, items.values[start:end])

        if is_uniform[index]:
            add_length(record, slot.features_end - slot.features_start, row_count)
            continue
        is_padded = False
        for row in range(row_count):
            length = slot_length(slot, items.offsets, row)
            is_padded |= length < slot.min_length
            add_length(record, max(length, slot.min_length), 1)
        if is_padded and slot.is_float:
            add_number(record, sketch, as_float32(slot.pad))
        elif is_padded:
            add_id(record, sketch, slot.pad)


@inline
def add_column_numbers(record: ColumnRecord, numbers: Float64Array) -> None:
    """Add one batch of a column's numbers. NaN stands for none. Both loops are vectorised."""
    first = 0
    while first < len(numbers) and math.isnan(numbers[first]):
        first += 1
    if first == len(numbers):
        return
    cap = _count_and_find_cap(record, numbers)
    origin = min(max(numbers[first], -cap), cap)  # Sums of distances from it keep the digits of a narrow column.

    count = 0
    total = 0.0
    squares = 0.0
    for item in range(len(numbers)):
        number = numbers[item]
        is_number = not math.isnan(number)
        capped = cap if number > cap else number
        capped = -cap if capped < -cap else capped
        distance = capped - origin if is_number else 0.0
        count += i64(is_number)
        total = add_unordered(total, distance)
        squares = add_unordered(squares, distance * distance)

    shift = origin + total / count - record.mean
    weight = count / (record.count + count)
    record.squares += max(0.0, squares - total * total / count) + shift * shift * record.count * weight
    record.mean += shift * weight
    record.count += count


@inline
def _count_and_find_cap(record: ColumnRecord, numbers: Float64Array) -> float:
    """Add a batch's signs and sizes to the record, and return its cap. A float's exponent stands for its logarithm."""
    nonzero = 0
    negative = 0
    largest_bits = 0
    exponents = 0
    squared_exponents = 0
    for item in range(len(numbers)):
        number = numbers[item]
        is_nonzero = abs(number) > 0
        bits = i64(np.float64(number).view(np.int64)) & _WITHOUT_SIGN if is_nonzero else 0
        exponent = bits >> _MANTISSA_BITS
        nonzero += i64(is_nonzero)
        negative += i64(number < 0)
        largest_bits = max(largest_bits, bits)  # Positive floats are in the order of their bits.
        exponents += exponent
        squared_exponents += exponent * exponent
    if nonzero == 0:
        return 0.0

    mean = exponents / nonzero
    deviation = math.sqrt(max(0.0, squared_exponents / nonzero - mean * mean))
    headroom = max(math.log2(MIN_CAP_FACTOR), _CAP_DEVIATIONS * deviation)
    cap = 2.0 ** min(mean - _EXPONENT_BIAS + 1 + headroom, _MAX_CAP_EXPONENT)  # An exponent is up to 1 too low.
    record.nonzero += nonzero
    record.has_negatives |= negative > 0
    record.largest = max(record.largest, min(cap, np.int64(largest_bits).view(np.float64)))
    return cap
