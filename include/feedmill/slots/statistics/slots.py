"""Each slot's statistics. They merge to the same result in any order, so threads and shards keep their own."""

import math
from collections.abc import Collection
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from feedmill.compute.arrays import Array, ByteArray
from feedmill.slots.proto import SlotShape
from feedmill.slots.statistics.columns import merge_columns, new_columns
from feedmill.slots.statistics.distinct import REGISTERS, estimate_distinct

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
