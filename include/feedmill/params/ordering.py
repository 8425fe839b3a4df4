"""Putting records that fit in memory in the order of their keys, as an SST wants them."""

import numpy as np

from feedmill.params.records import PADDING, Records, compare, parts, sorting_word
from feedmill.runtime.arrays import Array, stable_order
from feedmill.runtime.kernels import kernel, u64

# Past a key's first 8 bytes, a word holds 7 more and then a byte that orders keys by size. This one says "goes on".
_GOES_ON = 16


@kernel
def _key_words(data: Array, starts: Array, depth: int, words: Array) -> None:
    for row in range(len(starts)):
        key, size, _, _ = parts(data, starts[row])
        words[row] = sorting_word(data, key + depth, size - depth)
        if depth:
            words[row] = (words[row] & ~u64(0xFF)) | u64(max(0, min(size - depth + 8, _GOES_ON)))


def _words_at(data: Array, starts: Array, depth: int) -> Array:
    words = np.empty(len(starts), np.uint64)
    _key_words(data, starts, depth, words)
    return words


def _ties(places: Array, same_as_next: Array) -> tuple[Array, Array]:
    """Return the places that tie with a neighbour, and for each a number that its whole tie shares."""
    same_as_last = np.append(False, same_as_next)
    tied = same_as_last | np.append(same_as_next, False)
    return places[tied], np.cumsum(~same_as_last[tied], dtype=np.uint64)


def in_key_order(records: Records) -> tuple[Records, Records]:
    """Return the last record of each key, sorted, and the records that a later vector replaced.

    Keys are sorted as numbers by their first 8 bytes, and then only those that tie by the next ones.
    """
    words = _words_at(records.data, records.starts, 0)
    order = stable_order(words)
    words = words.take(order)
    same_as_next = words[:-1] == words[1:]
    if not same_as_next.any():
        return records.select(order), records.select(slice(0))
    loses = np.zeros(len(order), np.bool_)
    (places, ties), depth = _ties(np.arange(len(order)), same_as_next), 8
    while len(places):
        rows = order.take(places)
        words = _words_at(records.data, records.starts.take(rows), depth)
        by_word = stable_order(words)
        by_word = by_word.take(stable_order(ties.take(by_word)))
        order[places], words = rows.take(by_word), words.take(by_word)
        same_as_next = (words[:-1] == words[1:]) & (ties[:-1] == ties[1:])
        goes_on = words[:-1] & np.uint64(0xFF) == _GOES_ON
        loses[places[:-1][same_as_next & ~goes_on]] = True
        (places, ties), depth = _ties(places, same_as_next & goes_on), depth + 7
    losers = np.flatnonzero(loses)
    replaced = losers[records.select(order[losers + 1]).value_sizes() > 0]
    return records.select(order[~loses]), records.select(order[replaced])


@kernel
def _bisect(records: Records, key: Array, size: int) -> int:
    low, high = 0, len(records.starts)
    while low < high:
        middle = (low + high) // 2
        start, middle_size, _, _ = parts(records.data, records.starts[middle])
        if compare(records.data, start, middle_size, key, 0, size) < 0:
            low = middle + 1
        else:
            high = middle
    return low


def count_before(ordered: Records, key: bytes) -> int:
    return _bisect(ordered, np.frombuffer(key + bytes(PADDING), np.uint8), len(key))
