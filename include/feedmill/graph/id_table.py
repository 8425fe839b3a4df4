"""A hash table that gives each distinct text a code, and that many threads fill at once.

It is cut into shelves by hash, each with a lock. Codes depend on the threads' timing, so they never reach a file.
"""

import secrets
import threading
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from feedmill.runtime.arrays import Array
from feedmill.runtime.draws import mix
from feedmill.runtime.intrinsics import copy_bytes, load_word, prefetch
from feedmill.runtime.kernels import i64, inline, kernel, u32, u64
from feedmill.sources.ids import binary_array
from feedmill.sources.scanner import Cells

#: What ``find`` gives for a text that was never added.
ABSENT = 2**32 - 1

_SHELVES = 16
# How many lookups before its turn a slot is fetched. Its entry is fetched at half that distance.
_AHEAD = 32
_LOW_HALF = 0xFFFFFFFF


class _Queries(NamedTuple):
    """Texts to look up, grouped by shelf."""

    #: The upper half of its hash, and below that its place among the picks.
    tags: Array
    starts: Array
    lengths: Array


@inline
def word_of(text: Array, start: int, length: int, at: int) -> int:
    """Return 8 bytes of a text, with zeros past its end."""
    return load_word(text, start + at) & (~u64(0) >> u64(8 * max(0, at + 8 - length)))


@kernel
def _group(cells: Cells, picks: Array, seed: int, hashes: Array, bounds: Array, queries: _Queries) -> None:
    """Leave in ``bounds[s]`` where shelf s's queries end, and in ``bounds[_SHELVES + s]`` the words that they fill."""
    text, starts, ends = cells
    for place in range(len(picks)):
        start, length = i64(starts[picks[place]]), i64(ends[picks[place]]) - i64(starts[picks[place]])
        bits = mix(seed + length)
        for at in range(0, length, 8):
            bits = mix(bits ^ word_of(text, start, length, at))
        hashes[place] = bits
        bounds[bits % u64(_SHELVES)] += 1
        bounds[u64(_SHELVES) + bits % u64(_SHELVES)] += 1 + ((length + 7) >> 3)
    total = 0
    for shelf in range(_SHELVES):
        bounds[shelf], total = total, total + bounds[shelf]
    for place in range(len(picks)):
        shelf = hashes[place] % u64(_SHELVES)
        query = u64(bounds[shelf])
        bounds[shelf] += 1
        queries.tags[query] = hashes[place] >> u64(32) << u64(32) | u64(place)
        queries.starts[query] = starts[picks[place]]
        queries.lengths[query] = ends[picks[place]] - starts[picks[place]]


@inline
def _home(slots: Array, tag: int) -> int:
    return (tag >> u64(32)) & u64(len(slots) - 1)


@inline
def _fetch_entry(slots: Array, entries: Array, tag: int) -> None:
    """Start loading the entry that a tag most likely leads to."""
    home = _home(slots, tag)
    first, second = slots[home], slots[(home + u64(1)) & u64(len(slots) - 1)]
    entry = u32(first if first ^ tag <= u64(_LOW_HALF) else second)
    prefetch(entries, entry)
    prefetch(entries, entry + 3)


@inline
def _holds(entries: Array, entry: int, text: Array, start: int, length: int) -> bool:
    if u32(entries[u64(entry)]) != length:
        return False
    difference = u64(0)
    for at in range(0, length, 8):
        difference |= entries[u64(entry + 1 + (at >> 3))] ^ word_of(text, start, length, at)
    return difference == 0


@kernel
def _look_up(
    slots: Array, entries: Array, used: Array, shelf: int, text: Array, queries: _Queries, add: bool, codes: Array
) -> None:
    """A slot is a hash's upper half and where its entry is. An entry is a code and a length, and then the text."""
    tags, last = queries.tags, len(queries.tags) - 1
    for query in range(len(tags)):
        prefetch(slots, _home(slots, tags[u64(min(query + _AHEAD, last))]))
        _fetch_entry(slots, entries, tags[u64(min(query + _AHEAD // 2, last))])
        tag, start, length = tags[query], i64(queries.starts[query]), i64(queries.lengths[query])
        slot = _home(slots, tag)
        while slots[slot]:
            if (slots[slot] ^ tag) <= u64(_LOW_HALF) and _holds(entries, i64(u32(slots[slot])), text, start, length):
                break
            slot = (slot + u64(1)) & u64(len(slots) - 1)
        if add and not slots[slot]:
            count, entry = used[0], used[1]
            slots[slot] = tag >> u64(32) << u64(32) | u64(entry)
            entries[entry] = u64(count * _SHELVES + shelf) << u64(32) | u64(length)
            for at in range(0, length, 8):
                entries[entry + 1 + (at >> 3)] = word_of(text, start, length, at)
            used[0], used[1] = count + 1, entry + 1 + ((length + 7) >> 3)
        codes[u32(tag)] = entries[u32(slots[slot])] >> u64(32)


@kernel
def _move_slots(old: Array, new: Array) -> None:
    for content in old:
        if content:
            slot = _home(new, content)
            while new[slot]:
                slot = (slot + u64(1)) & u64(len(new) - 1)
            new[slot] = content


@kernel
def _unpack(entries: Array, entry_bytes: Array, offsets: Array, data: Array) -> None:
    entry = 1
    for item in range(len(offsets) - 1):
        length = i64(u32(entries[entry]))
        copy_bytes(data, offsets[item], entry_bytes, 8 * (entry + 1), length)
        offsets[item + 1] = offsets[item] + length
        entry += 1 + ((length + 7) >> 3)


class _Shelf:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.slots = np.zeros(2, np.uint64)
        #: An empty slot points to the first one.
        self.entries = np.array([ABSENT << 32], np.uint64)
        #: The count of texts, and of the words that their entries fill.
        self.used = np.array([0, 1])

    def make_room(self, texts: int, words: int) -> None:
        count, filled = self.used.tolist()
        if 2 * (count + texts) > len(self.slots):
            old, self.slots = self.slots, np.zeros(2 << (count + texts).bit_length(), np.uint64)
            _move_slots(old, self.slots)
        if filled + words > len(self.entries):
            if filled + words > _LOW_HALF:
                raise MemoryError("The distinct ids take more than the limit of 500 GB.")
            old, self.entries = self.entries, np.empty(min(2 * (filled + words), _LOW_HALF), np.uint64)
            self.entries[:filled] = old[:filled]

    def texts(self) -> pa.Array:
        count, filled = self.used.tolist()
        offsets, data = np.zeros(count + 1, np.int64), np.empty(8 * (filled - count), np.uint8)
        _unpack(self.entries, self.entries.view(np.uint8), offsets, data)
        return binary_array(offsets, data)


class IdTable:
    def __init__(self) -> None:
        self._shelves = [_Shelf() for _ in range(_SHELVES)]
        self._seed = secrets.randbits(62)  # So that no list of ids can be made to collide.

    def __len__(self) -> int:
        return sum(int(shelf.used[0]) for shelf in self._shelves)

    @property
    def nbytes(self) -> int:
        return sum(shelf.slots.nbytes + 8 * int(shelf.used[1]) for shelf in self._shelves)

    @property
    def code_limit(self) -> int:
        """Every code is below this, which is little more than the count of texts."""
        return _SHELVES * max(int(shelf.used[0]) for shelf in self._shelves)

    def add(self, cells: Cells, picks: Array) -> Array:
        """Return the picked cells' codes, and give one to each text that is new."""
        return self._codes(cells, picks, add=True)

    def find(self, cells: Cells, picks: Array) -> Array:
        """Return the picked cells' codes, or ``ABSENT``."""
        return self._codes(cells, picks, add=False)

    def contents(self) -> tuple[pa.Array, Array]:
        """Return all the texts, and their codes."""
        texts = [shelf.texts() for shelf in self._shelves]
        codes = [np.arange(len(on_shelf), dtype=np.uint32) * _SHELVES + shelf for shelf, on_shelf in enumerate(texts)]
        return pa.concat_arrays(texts), np.concatenate(codes)

    def _codes(self, cells: Cells, picks: Array, add: bool) -> Array:
        queries = _Queries(*(np.empty(len(picks), kind) for kind in (np.uint64, np.uint32, np.uint32)))
        bounds, codes = np.zeros(2 * _SHELVES, np.int64), np.empty(len(picks), np.uint32)
        _group(cells, picks, self._seed, np.empty(len(picks), np.uint64), bounds, queries)
        stops, words = bounds.reshape(2, -1).tolist()
        waiting = [(number, slice(start, stop)) for number, (start, stop) in enumerate(pairwise([0, *stops]))]
        while waiting:
            # A shelf that another thread holds can wait, unless they all are held.
            free = (at for at, (number, _) in enumerate(waiting) if not self._shelves[number].lock.locked())
            number, own = waiting.pop(next(free, 0))
            shelf, part = self._shelves[number], _Queries(queries.tags[own], queries.starts[own], queries.lengths[own])
            with shelf.lock:
                if add:
                    shelf.make_room(len(part.tags), words[number])
                _look_up(shelf.slots, shelf.entries, shelf.used, number, cells.text, part, add, codes)
        return codes
