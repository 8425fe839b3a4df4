"""Crosses: every combination of some features' items in a row, joined as text, the last feature's changing fastest."""

import numpy as np

from feedmill.runtime.arrays import Array
from feedmill.runtime.intrinsics import load_word, store_word
from feedmill.runtime.kernels import i64, inline, kernel, u64
from feedmill.slots.formatting import MAX_VALUE_BYTES, put_unsigned
from feedmill.slots.items import Items
from feedmill.slots.program import BUCKET

#: ASCII's unit separator, so that ("a b", "c") and ("a", "b c") differ.
_JOINT = 0x1F


@kernel
def measure_crosses(features: Array, items: Items) -> tuple[float, float]:
    """Return the count of all crosses' items, and a bound on their bytes. Either can be past any integer."""
    _, starts, ends = items.cells
    total_count = total_size = np.float64(0)
    for cross in features:
        for row in range(items.bounds.shape[1] - 1 if cross.factors_end else 0):
            count, size = np.float64(1), np.float64(0)
            for factor in range(cross.factors, cross.factors_end):
                first, stop = i64(items.bounds[factor, row]), i64(items.bounds[factor, row + 1])
                own_size = (stop - first) * (MAX_VALUE_BYTES if features[factor].kind == BUCKET else 1)
                for item in range(first, stop):
                    own_size += i64(ends[u64(item)]) - i64(starts[u64(item)])
                count, size = count * (stop - first), size * (stop - first) + own_size * count
            total_count, total_size = total_count + count, total_size + size
    return total_count, total_size


@inline
def _put_item(items: Items, item: int, is_bucket: bool, at: int) -> int:
    text, starts, ends = items.cells
    if is_bucket:
        return put_unsigned(text, at, items.values[u64(item)])
    start, end = i64(starts[u64(item)]), i64(ends[u64(item)])
    for offset in range(0, end - start, 8):
        store_word(text, at + offset, load_word(text, start + offset))
    return at + end - start


@kernel
def join_crosses(features: Array, items: Items, count: int, at: int, chosen: Array) -> None:
    """Add the crosses' items after the first ``count``, with their text from ``at`` on."""
    text, starts, ends = items.cells
    bounds, rows = items.bounds, items.bounds.shape[1] - 1
    for number in range(len(features)):
        first, stop = features[number].factors, features[number].factors_end
        if not stop:
            continue
        for row in range(rows):
            bounds[number, row], combinations = count, 1
            for factor in range(first, stop):
                chosen[factor] = bounds[factor, row]
                combinations *= i64(bounds[factor, row + 1]) - i64(bounds[factor, row])
            for _ in range(combinations):
                starts[u64(count)] = at
                for factor in range(first, stop):
                    at = _put_item(items, chosen[u64(factor)], features[u64(factor)].kind == BUCKET, at) + 1
                    text[u64(at - 1)] = _JOINT
                ends[u64(count)] = at - 1
                count += 1
                for factor in range(stop - 1, first - 1, -1):
                    chosen[u64(factor)] += 1
                    if chosen[u64(factor)] < bounds[u64(factor), row + 1]:
                        break
                    chosen[u64(factor)] = bounds[u64(factor), row]
        bounds[number, rows] = count
