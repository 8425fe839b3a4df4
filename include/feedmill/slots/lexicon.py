"""A hash table of texts, which numbers them in the order that they are added, and counts them.

Arrow's own are built anew for each call, which millions of values and thousands of batches cannot afford.
"""

from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np

from feedmill.errors import DataError
from feedmill.runtime.arrays import Array, offsets_of
from feedmill.runtime.intrinsics import prefetch
from feedmill.runtime.kernels import i64, inline, kernel, u32, u64
from feedmill.slots.hashing import hashes_of
from feedmill.slots.words import copy_short, is_same
from feedmill.sources.blocks import PADDING
from feedmill.sources.scanner import Cells

#: About what a value takes, beside its text, in a table that has just doubled.
BYTES_PER_VALUE = 80

_MOST_VALUES = 2**31
_AHEAD = 8


class _Arrays(NamedTuple):
    #: 0, or the upper half of a value's hash above its number + 1.
    places: Array
    #: Value n is ``text[offsets[n] : offsets[n + 1]]``.
    text: Array
    offsets: Array
    hashes: Array
    counts: Array


@inline
def _holds(table: _Arrays, number: int, text: Array, start: int, size: int) -> bool:
    own = table.offsets[u64(number)]
    return table.offsets[u64(number + 1)] - own == size and is_same(table.text, own, text, start, size)


@inline
def _search(table: _Arrays, cells: Cells, hashes: Array, item: int) -> tuple[int, int]:
    """Return an item's number or -1, and the place where it is or would be.

    A large table misses the cache three times for each item, so the loads of later items are started now.
    """
    mask, last = u64(len(table.places) - 1), len(hashes) - 1
    prefetch(table.places, hashes[u64(min(item + 3 * _AHEAD, last))] & mask)
    prefetch(table.offsets, u32(table.places[hashes[u64(min(item + 2 * _AHEAD, last))] & mask]))
    soon = u32(table.places[hashes[u64(min(item + _AHEAD, last))] & mask])
    prefetch(table.text, table.offsets[u64(max(i64(soon) - 1, 0))])
    start, place = i64(cells.starts[item]), hashes[item] & mask
    while table.places[place]:
        number = i64(u32(table.places[place])) - 1
        alike = (table.places[place] ^ hashes[item]) >> u64(32) == 0
        if alike and _holds(table, number, cells.text, start, i64(cells.ends[item]) - start):
            return number, place
        place = (place + u64(1)) & mask
    return -1, place


@inline
def _entry(hash_: int, number: int) -> int:
    return (hash_ >> u64(32) << u64(32)) | u64(number + 1)


@kernel
def _find(table: _Arrays, cells: Cells, hashes: Array, numbers: Array) -> None:
    for item in range(len(hashes)):
        numbers[item] = _search(table, cells, hashes, item)[0]


@kernel
def _add(table: _Arrays, size: int, cells: Cells, hashes: Array, counts: Array) -> int:
    for item in range(len(hashes)):
        number, place = _search(table, cells, hashes, item)
        if number < 0:
            number, size = size, size + 1
            start, length = i64(cells.starts[item]), i64(cells.ends[item]) - i64(cells.starts[item])
            table.offsets[size] = copy_short(table.text, table.offsets[number], cells.text, start, length)
            table.places[place] = _entry(hashes[item], number)
            table.hashes[number], table.counts[number] = hashes[item], 0
        table.counts[u64(number)] += counts[item] if len(counts) else 1
    return size


@kernel
def _place_all(hashes: Array, places: Array) -> None:
    mask = u64(len(places) - 1)
    for number in range(len(hashes)):
        prefetch(places, hashes[min(number + 2 * _AHEAD, len(hashes) - 1)] & mask)
        place = hashes[number] & mask
        while places[place]:
            place = (place + u64(1)) & mask
        places[place] = _entry(hashes[number], number)


def _at_least(array: Array, used: int, size: int) -> Array:
    if size <= len(array):
        return array
    longer = np.empty(max(size, 2 * len(array)), array.dtype)
    longer[:used] = array[:used]
    return longer


class Lexicon:
    """Threads may find in it at once, but only while none adds."""

    def __init__(self) -> None:
        self._size = 0
        kinds = np.uint64, np.uint8, np.int64, np.uint64, np.int64
        self._table = _Arrays(*(np.zeros(PADDING, kind) for kind in kinds))

    @classmethod
    def of(cls, words: Iterable[str]) -> Self:
        texts = [word.encode() for word in words]
        bounds = offsets_of(np.array([len(text) for text in texts])).astype(np.uint32)
        lexicon = cls()
        lexicon.add(Cells(np.array(bytearray(b"".join(texts) + bytes(PADDING))), bounds[:-1], bounds[1:]))
        return lexicon

    def __len__(self) -> int:
        return self._size

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self._table)

    def contents(self) -> tuple[Array, Array, Array, Array]:
        """Return the values' offsets, their text, their hashes and their counts."""
        _, text, offsets, hashes, counts = self._table
        return offsets[: self._size + 1], text, hashes[: self._size], counts[: self._size]

    def find(self, cells: Cells) -> Array:
        """Return each cell's number, or -1."""
        numbers = np.empty(len(cells.starts), np.int64)
        _find(self._table, cells, hashes_of(cells), numbers)
        return numbers

    def add(self, cells: Cells, counts: Array | None = None) -> None:
        """Count each cell once, or as often as ``counts`` says."""
        self.reserve(len(cells.starts), int((cells.ends - cells.starts).sum()))
        weights = np.empty(0, np.int64) if counts is None else counts
        self._size = _add(self._table, self._size, cells, hashes_of(cells), weights)

    def reserve(self, values: int, text_bytes: int) -> None:
        """Make room for that much more."""
        places, text, offsets, hashes, counts = self._table
        size, used, most = self._size, int(offsets[self._size]), self._size + values
        if most > _MOST_VALUES:
            raise DataError(f"A vocabulary holds up to {_MOST_VALUES:,} values. Raise min_count, or use hash.")
        if 2 * most > len(places):
            places = np.zeros(1 << (2 * most).bit_length(), np.uint64)
            _place_all(hashes[:size], places)
        self._table = _Arrays(
            places,
            _at_least(text, used, used + text_bytes + PADDING),
            _at_least(offsets, size + 1, most + 1),
            _at_least(hashes, size, most),
            _at_least(counts, size, most),
        )
