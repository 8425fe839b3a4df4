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
from feedmill.params.records import FLOAT_BYTES, PADDING, Records, value_of
from feedmill.params.table.lookup import copy_values
from feedmill.runtime.checks.vectors import ALIGNED_VALUES, VectorProfile, alignment_of

_WITHOUT_SIGN = 0x7FFFFFFF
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

    def without(self, counters: int) -> "LocatedValues":
        skipped = np.minimum(self.sizes, FLOAT_BYTES * counters)
        return LocatedValues(self.addresses + skipped, self.sizes - skipped)

    def norms(self) -> Array:
        norms = np.empty(len(self.sizes), np.float64)
        _compute_norms(self.addresses, self.sizes, norms)
        return norms


@kernel
def _compute_norms(addresses: Int64Array, sizes: Int64Array, norms: Array) -> None:
    for row in range(len(norms)):
        value = bytes_at(addresses[row], sizes[row] + PADDING)
        sum_of_squares = 0.0
        for position in range(0, sizes[row], FLOAT_BYTES):
            number = np.uint32(load_word(value, position)).view(np.float32)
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
    def of(cls, located: LocatedValues, counters: int) -> Self:
        weights = located.without(counters)
        first_values = np.empty((len(weights.sizes), ALIGNED_VALUES), np.float32)
        copy_values(*weights, FLOAT_BYTES * ALIGNED_VALUES, first_values.reshape(-1).view(np.uint8))
        return cls(weights.norms(), weights.sizes // FLOAT_BYTES, first_values)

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


def largest_value(records: Records, counters: int) -> float:
    """Return the largest value of any record, without its sign."""
    bits = _largest_bits(records, FLOAT_BYTES * counters)
    return float(np.uint32(bits).view(np.float32))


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
