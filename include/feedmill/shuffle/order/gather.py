"""The second pass: sorting one bucket's records by their keys, and turning them back into lines."""

from typing import NamedTuple

import numpy as np

from feedmill.compute.arrays import Borrowed, ByteArray, Int64Array, Scratch, UInt64Array
from feedmill.compute.intrinsics import copy_bytes, prefetch, read_file
from feedmill.compute.kernels import kernel
from feedmill.compute.random_numbers import random_bits, uniform_index
from feedmill.compute.sorting import stable_order
from feedmill.errors import InputChangedError
from feedmill.shuffle.order.records import HEADER_BYTES, POINTER_BYTES, has_pointer, load_header, load_pointer

# The records are visited in random order, so each is fetched into the cache this many rows before its turn.
_PREFETCH_ROWS = 8

_RECORD_STARTS = Scratch()
_SORT_KEYS = Scratch()


class ShuffledLines(NamedTuple):
    """A bucket's lines in their final order. Line i is ``text[offsets[i] : offsets[i + 1]]``."""

    text: ByteArray
    offsets: Int64Array


def gather_bucket(records: Borrowed[ByteArray], row_count: int, stream_key: int) -> ShuffledLines:
    """Return the lines of a bucket's records, in the order of their keys."""
    record_starts = _RECORD_STARTS.borrow(row_count, np.int64)
    sort_keys = _SORT_KEYS.borrow(row_count, np.uint64)
    text_size = _index_records(records, record_starts, sort_keys)
    order = stable_order(sort_keys)
    _shuffle_ties(order, sort_keys, stream_key)
    sorted_starts = record_starts.take(order)
    lines = ShuffledLines(np.empty(text_size, np.uint8), np.empty(row_count + 1, np.int64))
    if not _copy_lines(records, sorted_starts, lines):
        raise InputChangedError("An input file could not be read a second time. Nothing was published.")
    return lines


@kernel
def _index_records(records: ByteArray, record_starts: Int64Array, sort_keys: UInt64Array) -> int:
    """Fill in each record's start and key, and return the size of all their lines."""
    record = 0
    text_size = 0
    for row in range(len(record_starts)):
        sort_key, payload_size = load_header(records, record)
        record_starts[row] = record
        sort_keys[row] = sort_key
        payload = record + HEADER_BYTES
        text_size += payload_size
        if has_pointer(records, payload):
            _, _, body_size = load_pointer(records, payload)
            text_size += body_size - POINTER_BYTES
        record = payload + payload_size
    return text_size


@kernel
def _shuffle_ties(order: Int64Array, sort_keys: UInt64Array, stream_key: int) -> None:
    """Give rows with equal keys a random order, by Fisher and Yates. The stable sort has left them in the input's.

    A key shares a word with the record's size, so among billions of rows ties are common.
    """
    first_tied = 0
    for place in range(1, len(order)):
        sort_key = sort_keys[order[place]]
        if sort_key != sort_keys[order[place - 1]]:
            first_tied = place
            continue
        tied_count = place - first_tied + 1
        bits = random_bits(random_bits(stream_key, sort_key), tied_count)
        other = first_tied + uniform_index(bits, tied_count)
        order[place], order[other] = order[other], order[place]


@kernel
def _copy_lines(records: ByteArray, record_starts: Int64Array, lines: ShuffledLines) -> bool:
    """Fill ``lines`` from the records at those starts. Return False if a body could not be read from its file."""
    last_row = len(record_starts) - 1
    filled = 0
    lines.offsets[0] = 0
    for row in range(len(record_starts)):
        prefetch(records, record_starts[min(row + _PREFETCH_ROWS, last_row)])
        _, size = load_header(records, record_starts[row])
        start = record_starts[row] + HEADER_BYTES
        if has_pointer(records, start):
            descriptor, position, body_size = load_pointer(records, start)
            if read_file(lines.text, filled, descriptor, position, body_size) != body_size:
                return False
            filled += body_size
            start += POINTER_BYTES
            size -= POINTER_BYTES
        copy_bytes(lines.text, filled, records, start, size)
        filled += size
        lines.offsets[row + 1] = filled
    return True
