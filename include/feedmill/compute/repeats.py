"""Estimates how many rows repeat another, from a bounded sample that the rows' own hashes choose.

The sample is the smallest distinct hashes, each with its exact count (a bottom-k sketch). All copies of a row are in it
or none is, so it does not depend on the rows' order, nor on how they are split among blocks, threads and shards.

A hash's top bits come from a few of the row's bytes, and the others from all of them. So those few bytes rule out
nearly every row. Rows that agree in them are hashed whole, which costs time but still tells them apart.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from feedmill.compute.arrays import ByteArray, Int64Array, UInt64Array
from feedmill.compute.intrinsics import load_word
from feedmill.compute.kernels import i64, inline, kernel, u64
from feedmill.compute.random_numbers import mix_bits
from feedmill.compute.repeat_sample import SAMPLE_SIZE, RepeatSample, merge_samples

_TABLE_SLOTS = 4 * SAMPLE_SIZE
_MAX_TABLE_ENTRIES = 2 * SAMPLE_SIZE
_MAX_HASH = 2**64 - 1
#: The bits of a hash that come from the whole row. The 8 above them let one row in 256 pass the first test.
_WHOLE_ROW_BITS = 2**56 - 1
_WORD_BYTES = 8
_ODD_MULTIPLIER = 0x9E3779B97F4A7C15


class _Table(NamedTuple):
    """Counts hashes, with linear probing. A slot whose count is 0 is free."""

    hashes: UInt64Array
    counts: Int64Array
    #: One item: how many slots are taken.
    entries: Int64Array
    #: One item: the largest hash that can still be in the sample.
    threshold: UInt64Array


class RepeatSampler:
    """Takes the sample of the rows that it is given. Any number of threads may add rows at once."""

    def __init__(self) -> None:
        #: A thread takes a table out while it adds rows.
        self._tables: list[_Table] = []

    def add_rows(self, text: ByteArray, starts: NDArray[np.integer], ends: NDArray[np.integer]) -> None:
        """Add the rows ``text[starts[i] : ends[i]]``. The text needs no padding."""
        self._add(len(starts), lambda table, first: _count_rows(table, text, starts[first:], ends[first:]))

    def add_hashes(self, hashes: UInt64Array) -> None:
        """Add rows that are given as numbers, such as hashes or ids, which are equal only for equal rows."""
        self._add(len(hashes), lambda table, first: _count_numbers(table, hashes[first:]))

    def sample(self) -> RepeatSample:
        """Return the sample. Call it when no thread is adding rows."""
        return merge_samples(RepeatSample(*(column.tolist() for column in _smallest(table))) for table in self._tables)

    def _add(self, row_count: int, count_from: Callable[[_Table, int], int]) -> None:
        try:
            table = self._tables.pop()
        except IndexError:
            table = _new_table()
        done = 0
        while done < row_count:
            done += count_from(table, done)
            if table.entries[0] == _MAX_TABLE_ENTRIES:
                _drop_largest(table)
        self._tables.append(table)


def _new_table() -> _Table:
    return _Table(
        hashes=np.zeros(_TABLE_SLOTS, np.uint64),
        counts=np.zeros(_TABLE_SLOTS, np.int64),
        entries=np.zeros(1, np.int64),
        threshold=np.full(1, _MAX_HASH, np.uint64),
    )


def _smallest(table: _Table) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return a table's ``SAMPLE_SIZE`` smallest hashes, in ascending order, and their counts."""
    taken = np.flatnonzero(table.counts)
    kept = taken[np.argsort(table.hashes[taken])[:SAMPLE_SIZE]]
    return table.hashes[kept], table.counts[kept]


def _drop_largest(table: _Table) -> None:
    hashes, counts = _smallest(table)
    table.counts[:] = 0
    table.entries[0] = 0
    table.threshold[0] = hashes[-1]
    _refill(table, hashes, counts)


@kernel
def _refill(table: _Table, hashes: UInt64Array, counts: Int64Array) -> None:
    for index in range(len(hashes)):
        _count(table, hashes[index], counts[index])


@kernel
def _count_rows(table: _Table, text: ByteArray, starts: NDArray[np.integer], ends: NDArray[np.integer]) -> int:
    """Count rows until the table is full, and return how many that were."""
    threshold = table.threshold[0]
    quick_threshold = threshold | u64(_WHOLE_ROW_BITS)
    for row in range(len(starts)):
        start = i64(starts[row])
        end = i64(ends[row])
        quick_hash = _quick_hash(text, start, end)
        if quick_hash > quick_threshold:
            continue
        top_bits = quick_hash & ~u64(_WHOLE_ROW_BITS)
        row_hash = top_bits | (_whole_hash(text, start, end, quick_hash) & u64(_WHOLE_ROW_BITS))
        if row_hash <= threshold:
            _count(table, row_hash, 1)
            if table.entries[0] == _MAX_TABLE_ENTRIES:
                return row + 1
    return len(starts)


@kernel
def _count_numbers(table: _Table, numbers: UInt64Array) -> int:
    """Count numbers until the table is full, and return how many that were."""
    threshold = table.threshold[0]
    for row in range(len(numbers)):
        row_hash = mix_bits(numbers[row] + u64(_ODD_MULTIPLIER))
        if row_hash <= threshold:
            _count(table, row_hash, 1)
            if table.entries[0] == _MAX_TABLE_ENTRIES:
                return row + 1
    return len(numbers)


@inline
def _count(table: _Table, row_hash: int, count: int) -> None:
    slot = row_hash & u64(_TABLE_SLOTS - 1)
    while table.counts[slot] and table.hashes[slot] != row_hash:
        slot = (slot + u64(1)) & u64(_TABLE_SLOTS - 1)
    if not table.counts[slot]:
        table.hashes[slot] = row_hash
        table.entries[0] += 1
    table.counts[slot] += count


@inline
def _quick_hash(text: ByteArray, start: int, end: int) -> int:
    """Hash a row's size and its first, middle and last word. Only the result's top bits are well mixed."""
    size = end - start
    if size >= _WORD_BYTES:
        last = end - _WORD_BYTES
        # The factors keep the words from cancelling where they overlap, and cost one instruction each.
        bits = load_word(text, start) + u64(3) * load_word(text, (start + last) >> 1) + u64(9) * load_word(text, last)
    else:
        bits = _short_row_bits(text, start, end)
    return (bits + u64(size)) * u64(_ODD_MULTIPLIER)


@inline
def _short_row_bits(text: ByteArray, start: int, end: int) -> int:
    """Return up to 7 bytes as one number."""
    bits = u64(0)
    for position in range(start, end):
        bits = (bits | u64(text[u64(position)])) << u64(8)
    return bits


@inline
def _whole_hash(text: ByteArray, start: int, end: int, quick_hash: int) -> int:
    """Hash all of a row. The quick hash stands for its size and its last bytes."""
    state = mix_bits(quick_hash)
    for position in range(start, end - _WORD_BYTES, _WORD_BYTES):
        state = (state ^ load_word(text, position)) * u64(_ODD_MULTIPLIER)
        state ^= state >> u64(32)
    return mix_bits(state)
