"""Measures stored vectors where they lie, be that a buffer of records or a mapped file.

A vector may start with some ``counters``, as Paddle's starts with show and click. Those grow without bound and say
nothing of the model, so every measure leaves them out.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from feedmill.compute.arrays import Array, Float32Array, Int64Array
from feedmill.compute.intrinsics import bytes_at, load_word
from feedmill.compute.kernels import kernel, u64
from feedmill.params.float16 import HALF_BYTES
from feedmill.params.records import FLOAT_BYTES, PADDING, Records, value_of
from feedmill.params.table.layout import ValueFormat
from feedmill.params.table.lookup import load_value, read_matrix
from feedmill.runtime.checks.vectors import ALIGNED_VALUES, VectorProfile, alignment_of

_WITHOUT_SIGN = 0x7FFFFFFF
_HALF_WITHOUT_SIGN = 0x7FFF
# Fewer vectors have an alignment that is mostly chance.
_MIN_ALIGNED_ROWS = 500


class LocatedValues(NamedTuple):
    """Where some values lie in memory, which the caller keeps alive. One of size 0 is missing."""

    addresses: Int64Array
    sizes: Int64Array

    @classmethod
    def of(cls, records: Records) -> "LocatedValues":
        sizes = records.value_sizes()
        return cls(records.data.ctypes.data + records.starts + records.sizes - sizes, sizes)

    def select(self, rows: Array) -> "LocatedValues":
        return LocatedValues(self.addresses[rows], self.sizes[rows])

    def without_counters(self, value_format: ValueFormat) -> "LocatedValues":
        skipped = np.minimum(self.sizes, value_format.item_size * value_format.counters)
        return LocatedValues(self.addresses + skipped, self.sizes - skipped)

    def norms(self, item_size: int) -> Array:
        norms = np.empty(len(self.sizes), np.float64)
        _compute_norms(self.addresses, self.sizes, item_size, norms)
        return norms


@kernel
def _compute_norms(addresses: Int64Array, sizes: Int64Array, item_size: int, norms: Array) -> None:
    for row in range(len(norms)):
        value = bytes_at(addresses[row], sizes[row] + PADDING)
        sum_of_squares = 0.0
        for position in range(sizes[row] // item_size):
            number = load_value(value, position, item_size)
            sum_of_squares += np.float64(number) ** 2
        norms[row] = np.sqrt(sum_of_squares)


@dataclass(frozen=True)
class VectorSample:
    """A copy of as much of some vectors as their statistics need."""

    norms: Array
    widths: Int64Array
    #: ``ALIGNED_VALUES`` for each vector, with zeros after a shorter one.
    first_values: Float32Array

    @classmethod
    def of(cls, located: LocatedValues, value_format: ValueFormat) -> Self:
        item_size = value_format.item_size
        weights = located.without_counters(value_format)
        first_values = read_matrix(*weights, ALIGNED_VALUES, item_size)
        return cls(weights.norms(item_size), weights.sizes // item_size, first_values)

    @classmethod
    def joined(cls, samples: "list[VectorSample]") -> Self:
        if not samples:
            return cls(np.empty(0), np.empty(0, np.int64), np.empty((0, ALIGNED_VALUES), np.float32))
        return cls(
            norms=np.concatenate([sample.norms for sample in samples]),
            widths=np.concatenate([sample.widths for sample in samples]),
            first_values=np.concatenate([sample.first_values for sample in samples]),
        )

    def alignment(self) -> float | None:
        """Return the alignment of the widest vectors. The zeros after narrower ones would make them look alike."""
        width = self.widths.max(initial=0)
        widest = self.first_values[self.widths == width, :width]
        return alignment_of(widest) if len(widest) >= _MIN_ALIGNED_ROWS else None

    def profile(self, rows: int) -> VectorProfile:
        """Describe the ``rows`` vectors that this is a sample of."""
        return VectorProfile(rows, self.norms, largest_value=None, alignment=self.alignment())


def largest_value(records: Records, value_format: ValueFormat) -> float:
    """Return the largest value of any record, without its sign."""
    skipped_bytes = value_format.item_size * value_format.counters
    if value_format.dtype == "float16":
        return float(np.uint16(_largest_half_bits(records, skipped_bytes)).view(np.float16))
    return float(np.uint32(_largest_bits(records, skipped_bytes)).view(np.float32))


@kernel
def _largest_half_bits(records: Records, skipped_bytes: int) -> int:
    largest = u64(0)
    for row in range(len(records.starts)):
        start, size = value_of(records.data, records.starts[row])
        for position in range(start + skipped_bytes, start + size, HALF_BYTES):
            largest = max(largest, load_word(records.data, position) & u64(_HALF_WITHOUT_SIGN))
    return largest


@kernel
def _largest_bits(records: Records, skipped_bytes: int) -> int:
    """Without their signs floats compare as their bits do, so one load gives two values and no conversion."""
    largest_even = u64(0)
    largest_odd = u64(0)
    for row in range(len(records.starts)):
        start, size = value_of(records.data, records.starts[row])
        end = start + size
        position = start + skipped_bytes
        while position + FLOAT_BYTES < end:
            pair = load_word(records.data, position)
            largest_even = max(largest_even, pair & u64(_WITHOUT_SIGN))
            largest_odd = max(largest_odd, (pair >> u64(32)) & u64(_WITHOUT_SIGN))
            position += 2 * FLOAT_BYTES
        if position < end:
            largest_even = max(largest_even, load_word(records.data, position) & u64(_WITHOUT_SIGN))
    return max(largest_even, largest_odd)
