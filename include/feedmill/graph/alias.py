"""Alias tables, which turn a weighted choice into one uniform pick and one comparison.

An entry is (threshold, own choice, other choice), side by side so that a draw costs one cache miss.
"""

import numpy as np

from feedmill.runtime.arrays import Array
from feedmill.runtime.draws import below
from feedmill.runtime.kernels import i64, inline, kernel, u32, u64

_ALWAYS = 0xFFFFFFFF


@kernel
def _fill(offsets: Array, choices: Array, weights: Array, shares: Array, stacks: Array, table: Array) -> None:
    """Vose's method. The stack of light entries grows up from 0, and that of heavy ones down from the end."""
    for group in range(len(offsets) - 1):
        first, count = offsets[group], offsets[group + 1] - offsets[group]
        total = 0.0
        for at in range(count):
            total += weights[u64(first + at)]
        light, heavy = 0, count
        for at in range(count):
            entry = u64(first + at)
            shares[at] = weights[entry] * (count / total)
            table[entry, 0], table[entry, 1], table[entry, 2] = _ALWAYS, choices[entry], choices[entry]
            is_light = shares[at] < 1
            stacks[u64(light if is_light else heavy - 1)] = at
            light, heavy = light + is_light, heavy - (not is_light)
        while light > 0 and heavy < count:
            light -= 1
            taker, giver = stacks[u64(light)], stacks[u64(heavy)]
            table[u64(first + taker), 0] = u32(max(shares[taker], 0.0) * _ALWAYS)
            table[u64(first + taker), 2] = choices[u64(first + giver)]
            shares[giver] -= 1 - shares[taker]
            stacks[u64(light)] = giver
            now_light = shares[giver] < 1
            light, heavy = light + now_light, heavy + now_light


def alias_table(offsets: Array, choices: Array, weights: Array) -> Array:
    """Return the entries for each group ``choices[offsets[g] : offsets[g + 1]]``, in the same places."""
    largest = int(np.diff(offsets).max(initial=0))
    table = np.empty((len(choices), 3), np.uint32)
    _fill(offsets, choices, weights, np.empty(largest), np.empty(largest, np.uint32), table)
    return table


def sampler_of(weights: Array) -> Array:
    """Return a table for ``sample`` that picks i in proportion to ``weights[i]``."""
    choices = np.flatnonzero(weights).astype(np.int32)
    return alias_table(np.array([0, len(choices)]), choices, weights[choices].astype(np.float32))


@inline
def choose(table: Array, entry: int, bits: int) -> int:
    """Finish a draw whose upper half picked the entry."""
    return i64(table[u64(entry), u64(1 + (u32(bits) >= table[u64(entry), 0]))])


@inline
def sample(table: Array, bits: int) -> int:
    return choose(table, below(bits, len(table)), bits)
