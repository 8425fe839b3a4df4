"""Gives the numbers of a generator's samples to the statistics of columns."""

from feedmill.compute.arrays import Array, Float64Array, Int64Array
from feedmill.compute.kernels import i64, kernel, u64
from feedmill.slots.encode.measuring import add_column_numbers
from feedmill.slots.generator.sample_lines import SampleArrays


@kernel
def add_sample_numbers(
    samples: SampleArrays,
    chosen: Int64Array,
    first_place: int,
    column_offsets: Int64Array,
    gathered: Float64Array,
    columns: Array,
) -> None:
    """Add the chosen samples' numbers to their columns' records.

    :param first_place: Where a sample's slots begin, after any instance id.
    :param column_offsets: Where each slot's columns begin, and then their count. A slot's n-th value belongs to its
        n-th column, and its last column takes all that are left.
    :param gathered: Has room for all values.
    """
    for slot in range(len(column_offsets) - 1):
        width = column_offsets[slot + 1] - column_offsets[slot]
        for place in range(width):
            count = 0
            for sample in chosen:
                sample_slot = u64(samples.slot_offsets[u64(sample)] + first_place + slot)
                start = samples.value_offsets[sample_slot]
                length = i64(samples.lengths[sample_slot])
                end = start + (length if place == width - 1 else min(length, place + 1))
                for value in range(start + place, end):
                    gathered[u64(count)] = samples.numbers[u64(value)]
                    count += 1
            add_column_numbers(columns[column_offsets[slot] + place], gathered[:count])
