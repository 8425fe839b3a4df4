"""Fits the boundaries of buckets that hold equally many rows, and keeps them in the artifact ``<name>.quantiles``."""

import json
import logging

import numpy as np
import pyarrow as pa
from msgspec import Struct

from feedmill.compute.arrays import Float64Array, Int64Array, offsets_of
from feedmill.core.workers import Workers
from feedmill.slots.fit.stored_fits import BoundariesByKey
from feedmill.slots.spec.model import ColumnSpec
from feedmill.store.vocabulary import StoredVocabulary

log = logging.getLogger(__name__)

_MAX_BINS = 1 << 14
_DECIDING_STEPS = ("column", "split", "max_length", "keep", "quantiles")
_SCHEMA = pa.schema({"value": pa.string(), "boundaries": pa.list_(pa.float64())})


def quantiles_key(transforms: ColumnSpec) -> str:
    """Return what a column's boundaries are stored under."""
    steps = {step: getattr(transforms, step) for step in _DECIDING_STEPS}
    return json.dumps({step: value for step, value in steps.items() if value is not None}, ensure_ascii=False)


class Histogram(Struct, frozen=True):
    """A column's numbers, in bins of those that differ only in their last bits. Histograms can be added.

    It ignores as few bits as keep the bins within their limit. That count depends on the set of numbers alone, so
    threads and shards change no boundary, which is not true of the usual sketches of quantiles.
    """

    #: The lowest number in each bin, in rising order.
    lowest: np.ndarray
    counts: np.ndarray
    ignored_bits: int

    @classmethod
    def of(cls, numbers: Float64Array) -> "Histogram":
        """Return the histogram of one batch. NaN stands for no number."""
        values, counts = np.unique(numbers[~np.isnan(numbers)] + 0.0, return_counts=True)  # Adding makes -0 into 0.
        return cls._binned(values, counts, 0)

    def __add__(self, other: "Histogram") -> "Histogram":
        values = np.concatenate([self.lowest, other.lowest])
        order = np.argsort(values, kind="stable")
        counts = np.concatenate([self.counts, other.counts])
        return self._binned(values[order], counts[order], max(self.ignored_bits, other.ignored_bits))

    @classmethod
    def _binned(cls, values: Float64Array, counts: Int64Array, ignored_bits: int) -> "Histogram":
        """Return the histogram of some sorted numbers with their counts."""
        if len(values) == 0:
            return cls(values, counts, ignored_bits)
        bits = values.view(np.uint64)
        changed_bits = bits[1:] ^ bits[:-1]
        if len(changed_bits) >= _MAX_BINS:
            largest_within_a_bin = np.partition(changed_bits, -_MAX_BINS)[-_MAX_BINS]
            ignored_bits = max(ignored_bits, int(largest_within_a_bin).bit_length())
        firsts = np.append(0, 1 + np.flatnonzero(changed_bits >> ignored_bits))
        return cls(values[firsts], np.add.reduceat(counts, firsts), ignored_bits)

    def boundaries(self, bucket_count: int) -> list[float]:
        """Return the boundaries of up to that many buckets. Equal numbers share one, so there may be fewer."""
        counts_before = offsets_of(self.counts)
        bins = np.searchsorted(counts_before * bucket_count, np.arange(1, bucket_count) * counts_before[-1])
        bins = np.unique(np.minimum(bins, len(self.lowest) - 1))
        return self.lowest[bins[bins > 0]].tolist()


def read_boundaries(stored: StoredVocabulary) -> BoundariesByKey:
    rows = stored.rows().to_pylist() if len(stored) else []
    return {row["value"]: row["boundaries"] for row in rows}


def fit_boundaries(stored: StoredVocabulary, found: BoundariesByKey, workers: Workers, refit: bool) -> BoundariesByKey:
    """Return each column's stored boundaries if it has any, and otherwise those that this run has found.

    The new ones are proposed for keeping, apart from those of columns that do not vary.

    :param refit: Forget all stored boundaries first.
    """

    def rows_to_add() -> pa.Table:
        known = read_boundaries(stored)
        rows = [{"value": key, "boundaries": own} for key, own in found.items() if own and key not in known]
        return pa.Table.from_pylist(rows, _SCHEMA)

    if (refit and len(stored)) or len(rows_to_add()):
        stored.grow(rows_to_add, workers, refit)
    boundaries = found | read_boundaries(stored)
    constant = [key for key in found if not boundaries[key]]
    if constant:
        log.warning(
            "These columns have only one value, and so one bucket. No quantiles are kept until they vary, "
            "and this output cannot be mixed with what is encoded from then on: %s",
            ", ".join(constant),
        )
    return {key: boundaries[key] for key in found}
