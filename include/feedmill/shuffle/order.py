"""The shuffle itself: a sort by a random key that depends only on the seed and the row's number.

The key's top bits choose a bucket, and each bucket is then sorted alone. So the order is uniform over all rows,
and is the same for any number of buckets, in memory or on disk.
"""

from typing import NamedTuple

import numpy as np

from feedmill.runtime.arrays import Array, offsets_of, scratch, stable_order
from feedmill.runtime.draws import draw
from feedmill.runtime.intrinsics import copy_bytes, load_word, prefetch, store_word
from feedmill.runtime.kernels import i64, inline, kernel, u64
from feedmill.sources.scanner import NEWLINE, TAB

# In a bucket each row follows a word that holds its number and, in the low bits, its size.
_HEADER_BYTES = 8
_SIZE_BITS = 27


class RowBatch(NamedTuple):
    """Rows to shuffle. Each is its body, and then a TAB and its label unless that is empty."""

    text: Array
    body_starts: Array
    body_ends: Array
    label_starts: Array
    label_ends: Array


@inline
def _row_size(batch: RowBatch, row: int) -> int:
    label = i64(batch.label_ends[row]) - i64(batch.label_starts[row])
    return i64(batch.body_ends[row]) - i64(batch.body_starts[row]) + (label + 2 if label else 1)


@kernel
def _measure(batch: RowBatch, key: int, first_number: int, bucket_bits: int, sizes: Array) -> None:
    for row in range(len(batch.body_starts)):
        sizes[draw(key, first_number + row) >> u64(64 - bucket_bits)] += _HEADER_BYTES + _row_size(batch, row)


@kernel
def _scatter(batch: RowBatch, key: int, first_number: int, bucket_bits: int, free: Array, out: Array) -> None:
    for row in range(len(batch.body_starts)):
        bucket = draw(key, first_number + row) >> u64(64 - bucket_bits)
        size = _row_size(batch, row)
        at = free[bucket] + _HEADER_BYTES
        free[bucket] = at + size
        store_word(out, at - _HEADER_BYTES, (u64(first_number + row) << u64(_SIZE_BITS)) | u64(size))
        body = i64(batch.body_ends[row]) - i64(batch.body_starts[row])
        copy_bytes(out, at, batch.text, batch.body_starts[row], body)
        if size > body + 1:
            out[at + body] = TAB
            copy_bytes(out, at + body + 1, batch.text, batch.label_starts[row], size - body - 2)
        out[at + size - 1] = NEWLINE


def scatter(batch: RowBatch, key: int, first_number: int, bucket_bits: int) -> tuple[Array, Array]:
    """Return the batch's rows grouped by bucket, and where each bucket starts."""
    sizes = np.zeros(1 << bucket_bits, np.int64)
    _measure(batch, key, first_number, bucket_bits, sizes)
    offsets = offsets_of(sizes)
    records = np.empty(offsets[-1], np.uint8)
    _scatter(batch, key, first_number, bucket_bits, offsets.copy(), records)
    return records, offsets


@kernel
def _index(records: Array, key: int, places: Array, keys: Array) -> int:
    row = at = 0
    while at < len(records):
        header = load_word(records, at)
        places[row], keys[row] = at, draw(key, header >> u64(_SIZE_BITS))
        at += _HEADER_BYTES + (i64(header) & ((1 << _SIZE_BITS) - 1))
        row += 1
    return row


@kernel
def _gather(records: Array, places: Array, out: Array, offsets: Array) -> None:
    offsets[0] = 0
    for row in range(len(places)):
        prefetch(records, places[min(row + 8, len(places) - 1)])
        size = i64(load_word(records, places[row])) & ((1 << _SIZE_BITS) - 1)
        copy_bytes(out, offsets[row], records, places[row] + _HEADER_BYTES, size)
        offsets[row + 1] = offsets[row] + size


def put_in_order(records: Array, key: int) -> tuple[Array, Array]:
    """Return a bucket's lines in their final order, and where each starts."""
    most = len(records) // _HEADER_BYTES
    places, keys = scratch("shuffle places", most, np.int64), scratch("shuffle keys", most, np.uint64)
    count = _index(records, key, places, keys)
    lines = np.empty(len(records) - count * _HEADER_BYTES, np.uint8)
    offsets = np.empty(count + 1, np.int64)
    _gather(records, places.take(stable_order(keys[:count])), lines, offsets)
    return lines, offsets
