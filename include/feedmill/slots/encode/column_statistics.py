"""The mean and the spread of each column's numbers, as they were read.

In a column with a heavy tail, one value can outweigh all the others. So each batch's numbers are winsorised: one that
is far larger than the batch's usual size counts as a cap. Batches are the same for any threads and shards. They are
combined as in Chan, Golub and LeVeque, "Updating formulae and a pairwise algorithm for computing sample variances"
(1979), and the results are rounded, so that their order does not show.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from feedmill.compute.arrays import Array, Float64Array
from feedmill.compute.intrinsics import add_unordered
from feedmill.compute.kernels import i64, inline

#: The cap is at least this many times the geometric mean of a batch's sizes,
MIN_CAP_FACTOR = 64
#: and at least this many standard deviations of their logarithms above it.
_CAP_DEVIATIONS = 4
_MAX_CAP_EXPONENT = 128

_MANTISSA_BITS = 52
_EXPONENT_BIAS = 1023
_WITHOUT_SIGN = 2**63 - 1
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
