"""The first pass: turning a batch of rows into records, grouped by the bucket that each row's key chooses."""

from typing import NamedTuple

import numpy as np

from feedmill.compute.arrays import BoolArray, ByteArray, Int64Array, Scratch, UInt32Array, UInt64Array, offsets_of
from feedmill.compute.intrinsics import copy_bytes
from feedmill.compute.kernels import i64, inline, kernel, u64
from feedmill.compute.random_numbers import random_bits, uniform_index
from feedmill.shuffle.order.records import HEADER_BYTES, POINTER_BYTES, store_header, store_pointer
from feedmill.sources.values.characters import NEWLINE, TAB

_NO_DESCRIPTOR = -1

_RANDOM_WORDS = Scratch()


class RowPlaces(NamedTuple):
    """Where a batch's rows lie in the input. The batch is made of pieces, each of which is from one file.

    A row's position in its file, which is a byte of text or a row of an album, is its piece's origin plus its offset.
    """

    #: The index of each piece's file among the shuffle's files.
    files: Int64Array
    origins: Int64Array
    #: Each piece's first row, and then the count of rows.
    first_rows: Int64Array
    offsets: UInt32Array


class ShuffleBatch(NamedTuple):
    """Rows to shuffle, as ranges of ``text``. A row's line is its body, then a TAB and its label if it has one."""

    text: ByteArray
    body_starts: UInt32Array
    body_ends: UInt32Array
    label_starts: UInt32Array
    label_ends: UInt32Array
    #: Whether each row belongs to the holdout.
    held_out: BoolArray
    places: RowPlaces
    #: An open file in which the bodies can stay, and where ``text`` starts in that file.
    descriptor: int = _NO_DESCRIPTOR
    file_position: int = 0


class BucketScheme(NamedTuple):
    """Decides each row's bucket. The training split's buckets come first, and then those of any holdout."""

    #: The key of the stream of random numbers from which each file's own stream follows.
    stream_key: int
    buckets_per_split: int
    split_count: int

    @property
    def bucket_count(self) -> int:
        return self.buckets_per_split * self.split_count


class ScatteredBatch(NamedTuple):
    """A batch's records. Those of bucket b are ``records[offsets[b] : offsets[b + 1]]``."""

    records: ByteArray
    offsets: Int64Array
    rows_by_bucket: Int64Array


def scatter_batch(batch: ShuffleBatch, scheme: BucketScheme) -> ScatteredBatch:
    """Group one batch's rows by bucket, with a counting sort."""
    bytes_by_bucket = np.zeros(scheme.bucket_count, np.int64)
    rows_by_bucket = np.zeros(scheme.bucket_count, np.int64)
    random_words = _RANDOM_WORDS.borrow(len(batch.body_starts), np.uint64)
    _draw_random_words(scheme.stream_key, batch.places, random_words)
    _measure_buckets(batch, scheme, random_words, bytes_by_bucket, rows_by_bucket)
    offsets = offsets_of(bytes_by_bucket)
    records = np.empty(offsets[-1], np.uint8)
    _write_records(batch, scheme, random_words, offsets.copy(), records)
    return ScatteredBatch(records, offsets, rows_by_bucket)


@kernel
def _draw_random_words(stream_key: int, places: RowPlaces, random_words: UInt64Array) -> None:
    """Draw each row's word from a stream of its file's own, at the row's position."""
    for piece in range(len(places.files)):
        file_key = random_bits(stream_key, places.files[piece])
        origin = places.origins[piece]
        for row in range(places.first_rows[piece], places.first_rows[piece + 1]):
            random_words[u64(row)] = random_bits(file_key, origin + i64(places.offsets[u64(row)]))


@inline
def _bucket_of(scheme: BucketScheme, random_word: int, held_out: bool) -> int:
    """Return a row's bucket. It is unsigned, so that numba indexes with it without a test for negative values."""
    first_bucket = scheme.buckets_per_split if held_out else 0
    return u64(first_bucket + uniform_index(random_word, scheme.buckets_per_split))


@inline
def _body_size(batch: ShuffleBatch, row: int) -> int:
    return i64(batch.body_ends[row]) - i64(batch.body_starts[row])


@inline
def _label_size(batch: ShuffleBatch, row: int) -> int:
    return i64(batch.label_ends[row]) - i64(batch.label_starts[row])


@inline
def _payload_size(batch: ShuffleBatch, body_size: int, label_size: int) -> int:
    """Return the bytes that a row takes in a bucket, after its header."""
    stored_body = body_size if batch.descriptor == _NO_DESCRIPTOR else POINTER_BYTES
    tab_and_label = 1 + label_size if label_size else 0
    return stored_body + tab_and_label + 1


@kernel
def _measure_buckets(
    batch: ShuffleBatch,
    scheme: BucketScheme,
    random_words: UInt64Array,
    bytes_by_bucket: Int64Array,
    rows_by_bucket: Int64Array,
) -> None:
    """Add up the bytes and the rows that each bucket gets."""
    for row in range(len(batch.body_starts)):
        bucket = _bucket_of(scheme, random_words[row], batch.held_out[row])
        payload_size = _payload_size(batch, _body_size(batch, row), _label_size(batch, row))
        bytes_by_bucket[bucket] += HEADER_BYTES + payload_size
        rows_by_bucket[bucket] += 1


@kernel
def _write_records(
    batch: ShuffleBatch, scheme: BucketScheme, random_words: UInt64Array, cursors: Int64Array, records: ByteArray
) -> None:
    """Write each row's record at its bucket's cursor, and advance that cursor."""
    for row in range(len(batch.body_starts)):
        bucket = _bucket_of(scheme, random_words[row], batch.held_out[row])
        body_start = i64(batch.body_starts[row])
        body_size = _body_size(batch, row)
        label_size = _label_size(batch, row)
        payload_size = _payload_size(batch, body_size, label_size)

        record = cursors[bucket]
        payload = record + HEADER_BYTES
        cursors[bucket] = payload + payload_size

        store_header(records, record, random_words[row], payload_size)
        if batch.descriptor == _NO_DESCRIPTOR:
            copy_bytes(records, payload, batch.text, body_start, body_size)
        else:
            store_pointer(records, payload, batch.descriptor, batch.file_position + body_start, body_size)
        newline = payload + payload_size - 1
        if label_size:
            label = newline - label_size
            records[u64(label - 1)] = TAB
            copy_bytes(records, label, batch.text, batch.label_starts[row], label_size)
        records[u64(newline)] = NEWLINE
