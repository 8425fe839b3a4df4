"""Each slot's statistics. They merge to the same result in any order, so threads and shards keep their own."""

import math
from collections.abc import Collection
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from feedmill.compute.arrays import Array, BoolArray, ByteArray, Float64Array, Int64Array, UInt64Array
from feedmill.compute.kernels import inline, kernel, u32
from feedmill.slots.encode.column_statistics import add_column_numbers, merge_columns, new_columns
from feedmill.slots.encode.distinct import REGISTERS, add_to_sketch, estimate_distinct
from feedmill.slots.encode.formatting import as_float32
from feedmill.slots.encode.items import FeatureItems, count_rows, slot_length
from feedmill.slots.encode.program import EncoderProgram
from feedmill.slots.proto import SlotShape

#: In place of a slot's index, for the instance id.
NO_SLOT = -1

#: One element of ``SlotStatistics.records``, as a kernel sees it.
StatisticsRecord = Any


class _Statistic(NamedTuple):
    """One field of a slot's record."""

    dtype: type
    initial: float
    merge: np.ufunc


_COUNT = _Statistic(np.int64, 0, np.add)
_FLAG = _Statistic(np.bool_, False, np.logical_or)
_STATISTICS = {
    "fields": _COUNT,
    "blanks": _COUNT,
    "values": _COUNT,
    "looked_up": _COUNT,  # Values that were looked up in a vocabulary, without fills.
    "new": _COUNT,  # Those that it did not hold before this run.
    "unknown": _COUNT,  # Those that it still does not hold.
    # These three are kept only for a generator, whose slots get their types from their values.
    "has_floats": _FLAG,
    "has_non_ids": _FLAG,  # Integers that are negative or too large, which only a float slot can hold.
    "has_zeros": _FLAG,
    "min_length": _Statistic(np.int64, 2**62, np.minimum),
    "max_length": _Statistic(np.int64, 0, np.maximum),
    "min_id": _Statistic(np.uint64, 2**64 - 1, np.minimum),
    "max_id": _Statistic(np.uint64, 0, np.maximum),
    "min_number": _Statistic(np.float32, math.inf, np.minimum),
    "max_number": _Statistic(np.float32, -math.inf, np.maximum),
}
_RECORD = np.dtype([(name, statistic.dtype) for name, statistic in _STATISTICS.items()], align=True)


class SlotStatistics(NamedTuple):
    """The statistics of all slots, with a row for each in the first two arrays."""

    records: Array
    #: The registers from which the count of distinct values is estimated.
    sketches: ByteArray
    #: A record from ``new_columns`` for each feature, or for each column of a generator's slots.
    columns: Array


def new_statistics(slot_count: int, column_count: int) -> SlotStatistics:
    """Return the statistics of no rows."""
    records = np.zeros(slot_count, _RECORD)
    records[:] = tuple(statistic.initial for statistic in _STATISTICS.values())
    return SlotStatistics(records, np.zeros((slot_count, REGISTERS), np.uint8), new_columns(column_count))


def merge_statistics(parts: list[SlotStatistics]) -> SlotStatistics:
    """Return the statistics of all the parts' rows together."""
    stacked = np.stack([part.records for part in parts])
    records = np.zeros(stacked.shape[1], _RECORD)
    for name, statistic in _STATISTICS.items():
        records[name] = statistic.merge.reduce(stacked[name])
    sketches = reduce(np.maximum, [part.sketches for part in parts])
    return SlotStatistics(records, sketches, merge_columns(np.stack([part.columns for part in parts])))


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
    add_to_sketch(sketch, value)


@inline
def add_number(record: StatisticsRecord, sketch: ByteArray, number: float) -> None:
    record.min_number = min(record.min_number, number)
    record.max_number = max(record.max_number, number)
    add_to_sketch(sketch, _bits_of(number))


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
        add_to_sketch(sketch, ids[item])


@inline
def _add_numbers(record: StatisticsRecord, sketch: ByteArray, values: UInt64Array) -> None:
    """Do what ``add_number`` does for each item's value, without storing the range each time."""
    lowest = record.min_number
    highest = record.max_number
    for item in range(len(values)):
        number = as_float32(values[item])
        lowest = min(lowest, number)
        highest = max(highest, number)
        add_to_sketch(sketch, _bits_of(number))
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


def describe_slots(
    statistics: SlotStatistics, shapes: list[SlotShape], row_count: int, vocabulary_slots: Collection[str]
) -> list[dict[str, Any]]:
    """Return what an artifact's details hold as ``slot_statistics``."""
    descriptions = []
    for shape, record, sketch in zip(shapes, statistics.records, statistics.sketches, strict=True):
        value_count = int(record["values"])
        extremes = _extremes(record)
        description = {
            **shape._asdict(),
            "fill_rate": fill_rate_of(record),
            "min_length": int(record["min_length"]),
            "mean_length": value_count / row_count,
            "max_length": int(record["max_length"]),
            "min": min(extremes),
            "max": max(extremes),
            "distinct": min(estimate_distinct(sketch), value_count),
        }
        if shape.name in vocabulary_slots:
            description["unknown_rate"] = int(record["unknown"]) / value_count
        descriptions.append(description)
    return descriptions


def fill_rate_of(record: StatisticsRecord) -> float:
    """Return the share of a slot's fields that held a value."""
    return 1 - int(record["blanks"]) / max(int(record["fields"]), 1)


def _extremes(record: StatisticsRecord) -> list[float]:
    """Return a slot's lowest and highest ids and numbers. That of a generator can have both kinds."""
    extremes: list[float] = []
    if record["min_id"] <= record["max_id"]:
        extremes += [int(record["min_id"]), int(record["max_id"])]
    if record["min_number"] <= record["max_number"]:
        # By way of its text, the float32 nearest to 0.1 becomes 0.1, and not 0.10000000149011612.
        extremes += [float(str(record["min_number"])), float(str(record["max_number"]))]
    return extremes
