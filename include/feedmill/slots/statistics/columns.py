"""The mean and the spread of each column's numbers, as they were read.

In a column with a heavy tail, one value can outweigh all the others. So each batch's numbers are winsorised: one that
is far larger than the batch's usual size counts as a cap. Batches are the same for any threads and shards. They are
combined as in Chan, Golub and LeVeque, "Updating formulae and a pairwise algorithm for computing sample variances"
(1979), and the results are rounded, so that their order does not show.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from feedmill.compute.arrays import Array

#: The cap is at least this many times the geometric mean of a batch's absolute values.
MIN_CAP_FACTOR = 64
_SIGNIFICANT_DIGITS = 8

#: One element of an array from ``new_columns``, as a kernel sees it.
ColumnRecord = Any

_RECORD = np.dtype(
    [
        ("blanks", np.int64),
        ("count", np.int64),
        ("nonzero", np.int64),
        ("mean", np.float64),
        ("squares", np.float64),  # The sum of the squared distances from the mean.
        ("largest", np.float64),  # The largest absolute value, after the cap.
        ("has_negatives", np.bool_),
    ],
    align=True,
)


class NumberSummary(NamedTuple):
    """The numbers of one column, or of several together."""

    values: int
    nonzero: int
    mean: float
    std: float
    largest: float
    has_negatives: bool

    @property
    def is_flag(self) -> bool:
        """Whether each number is 0 or 1, as a label is."""
        mean_of_flags = self.nonzero / max(self.values, 1)
        return self.largest <= 1 and math.isclose(self.mean, mean_of_flags, abs_tol=10.0**-_SIGNIFICANT_DIGITS)


def new_columns(count: int) -> Array:
    """Return the records of columns with no rows."""
    return np.zeros(count, _RECORD)


def merge_columns(stacked: Array) -> Array:
    """Combine the records along an array's first axis."""
    merged = np.zeros(stacked.shape[1:], _RECORD)
    for name in ("blanks", "count", "nonzero"):
        merged[name] = stacked[name].sum(axis=0)
    for name in ("largest", "has_negatives"):
        merged[name] = stacked[name].max(axis=0)
    merged["mean"] = (stacked["mean"] * stacked["count"]).sum(axis=0) / np.maximum(merged["count"], 1)
    between_parts = stacked["count"] * (stacked["mean"] - merged["mean"]) ** 2
    merged["squares"] = (stacked["squares"] + between_parts).sum(axis=0)
    return merged


def summarise_numbers(columns: Array) -> NumberSummary:
    """Return the summary of some columns' numbers together."""
    record = merge_columns(columns)
    count = int(record["count"])
    mean = float(record["mean"])
    std = math.sqrt(record["squares"] / max(count, 1))
    scale = max(abs(mean), std) or 1
    digits = _SIGNIFICANT_DIGITS - math.floor(math.log10(scale))
    return NumberSummary(
        values=count,
        nonzero=int(record["nonzero"]),
        mean=round(mean, digits),
        std=round(std, digits),
        largest=float(record["largest"]),
        has_negatives=bool(record["has_negatives"]),
    )
