"""A small uniform sample of a table, which gives its norms, and how two bases differ, without reading either.

It holds the keys whose hash is at most a limit, so any two tables agree on which keys to sample.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from feedmill.compute.arrays import Array, UInt64Array
from feedmill.compute.kernels import kernel
from feedmill.params.records import Records, value_of
from feedmill.params.table.layout import ValueFormat
from feedmill.params.table.measuring import LocatedValues
from feedmill.runtime.checks.vectors import SAMPLE_ROWS
from feedmill.sources.values.words import hash_bytes

#: The hashes of a key and of its value, and the vector's L2 norm, which is NaN for a delete.
SAMPLE_ROW = np.dtype([("key", "<u8"), ("value", "<u8"), ("norm", "<f8")])

_LARGEST_HASH = 2**64 - 1
_HISTOGRAM_BINS = 30


def sample_limit_for(keys: int, sampled: int = SAMPLE_ROWS) -> int:
    """Return the limit that samples about ``sampled`` of that many keys."""
    return _LARGEST_HASH * sampled // max(keys, sampled)


def sample_rows(records: Records, key_hashes: UInt64Array, value_format: ValueFormat) -> Array:
    """Return a ``SAMPLE_ROW`` for each record."""
    values = LocatedValues.of(records)
    rows = np.empty(records.rows, SAMPLE_ROW)
    rows["key"] = key_hashes
    norms = values.without_counters(value_format).norms(value_format.item_size)
    rows["norm"] = np.where(values.sizes > 0, norms, np.nan)
    _hash_values(records, rows)
    return rows


@kernel
def _hash_values(records: Records, rows: Array) -> None:
    for row in range(len(rows)):
        start, size = value_of(records.data, records.starts[row])
        rows[row]["value"] = hash_bytes(records.data, start, size, 0)


@dataclass(frozen=True)
class KeySample:
    """A ``SAMPLE_ROW`` for each key, of a table or of some deltas, whose hash is at most ``limit``."""

    rows: Array
    limit: int

    @property
    def has_every_key(self) -> bool:
        return self.limit == _LARGEST_HASH

    def after(self, delta: "KeySample") -> "KeySample":
        """Return this sample after a delta, whose limit must be no higher. It keeps the deletes."""
        rows = self._rows_up_to(delta.limit)
        untouched = rows[~np.isin(rows["key"], delta.rows["key"], assume_unique=True)]
        return KeySample(np.concatenate([untouched, delta.rows]), delta.limit)

    def without_deletes(self) -> "KeySample":
        return KeySample(self.rows[~np.isnan(self.rows["norm"])], self.limit)

    def changes_since(self, earlier: "KeySample") -> tuple[float, float]:
        """Return the fraction of an earlier table's keys that this one has changed, and the fraction that it lacks."""
        before = earlier._rows_up_to(self.limit)
        if not len(before):
            return 0.0, 0.0
        common, rows_before, rows_now = np.intersect1d(before["key"], self.rows["key"], return_indices=True)
        changed = int(np.count_nonzero(before["value"][rows_before] != self.rows["value"][rows_now]))
        removed = len(before) - len(common)
        return changed / len(before), removed / len(before)

    def norm_histogram(self) -> dict[str, Any] | None:
        """Return what the report shows of the vectors' norms, or None if the sample is empty."""
        norms = np.sort(self.rows["norm"])
        if not len(norms):
            return None
        counts, edges = np.histogram(norms, _HISTOGRAM_BINS, (0, norms[-1] or 1))
        return {"edges": edges.tolist(), "counts": counts.tolist(), "median": float(norms[len(norms) // 2])}

    def _rows_up_to(self, limit: int) -> Array:
        return self.rows[self.rows["key"] <= np.uint64(limit)]
