"""Records: the form in which rows are sorted, spilled, written and looked up.

A record is a header, a key and a value, and many records share one buffer.

- The header is the size of the key and the size of the value, each a little-endian uint32.
- A key is text, or a big-endian uint64 feasign and uint32 slot, so that keys sort as their bytes do.
- A value is float32s, or float16s in a table of that dtype. A record without a value is a delete.
"""

from typing import NamedTuple

import numpy as np

from feedmill.compute.arrays import Array, BoolArray, ByteArray, Int64Array, Padded, UInt64Array, offsets_of
from feedmill.compute.intrinsics import copy_bytes, load_word, prefetch, store_word, swap_bytes
from feedmill.compute.kernels import i64, inline, kernel, u64
from feedmill.sources.values.cells import Cells

HEADER_BYTES = 8
FEASIGN_KEY_BYTES = 12
FLOAT_BYTES = 4
#: Bytes are read and written 8 at a time, so a buffer has this much room after its last record.
PADDING = 8
NO_VALUES = np.empty(0, np.float32)

_FEASIGN_BYTES = 8
_FEASIGN_KEY = np.dtype([("feasign", ">u8"), ("slot", ">u4")])
_PREFETCHED_ROWS = 16


class Records(NamedTuple):
    """Some records of a buffer, in any order."""

    data: Padded[ByteArray]
    starts: Int64Array
    #: In bytes, with the header.
    sizes: Int64Array

    @property
    def rows(self) -> int:
        return len(self.starts)

    def total_bytes(self) -> int:
        return int(self.sizes.sum())

    def select(self, rows: Int64Array | BoolArray | slice) -> "Records":
        """Return some of the records, without copying their bytes."""
        return Records(self.data, self.starts[rows], self.sizes[rows])

    def value_sizes(self) -> Int64Array:
        """Return the bytes in each value, which are 0 for a delete."""
        sizes = np.empty(self.rows, np.int64)
        _read_value_sizes(self, sizes)
        return sizes

    def item(self, row: int) -> tuple[bytes, bytes]:
        """Return a row's key and value."""
        start = self.starts[row]
        record = self.data[start : start + self.sizes[row]].tobytes()
        end_of_key = HEADER_BYTES + int.from_bytes(record[:4], "little")
        return record[HEADER_BYTES:end_of_key], record[end_of_key:]

    def key(self, row: int) -> bytes:
        return self.item(row)[0]

    def feasign_keys(self) -> Array:
        """Return keys that are not text, as an array with the fields ``feasign`` and ``slot``."""
        positions = self.starts[:, None] + HEADER_BYTES + np.arange(FEASIGN_KEY_BYTES)
        return self.data[positions].view(_FEASIGN_KEY).ravel()


def unfilled_records(data: Padded[ByteArray], count: int) -> Records:
    """Return records whose starts and sizes a kernel has yet to fill in."""
    return Records(data, np.empty(count, np.int64), np.empty(count, np.int64))


@inline
def key_of(data: Padded[ByteArray], start: int) -> tuple[int, int]:
    """Return where a record's key starts, and its size."""
    return start + HEADER_BYTES, i64(load_word(data, start) & u64(0xFFFFFFFF))


@inline
def value_of(data: Padded[ByteArray], start: int) -> tuple[int, int]:
    """Return where a record's value starts, and its size."""
    key_start, key_size = key_of(data, start)
    return key_start + key_size, i64(load_word(data, start) >> u64(32))


@inline
def put_header(data: Padded[ByteArray], start: int, key_size: int, value_size: int) -> None:
    store_word(data, start, u64(key_size) | (u64(value_size) << u64(32)))


@kernel
def _read_value_sizes(records: Records, sizes: Int64Array) -> None:
    for row in range(len(sizes)):
        _, size = value_of(records.data, records.starts[row])
        sizes[row] = size


def feasign_records(feasigns: UInt64Array, slots: UInt64Array, values: Array, offsets: Int64Array) -> Records:
    """Return records of which row r has the key (feasign, slot) and ``values[offsets[r] : offsets[r + 1]]``."""
    count = len(feasigns)
    data = np.empty(count * (HEADER_BYTES + FEASIGN_KEY_BYTES) + values.nbytes + PADDING, np.uint8)
    records = unfilled_records(data, count)
    _pack_feasigns(feasigns, slots, values.view(np.uint8), values.itemsize, offsets, records)
    return records


@kernel
def _pack_feasigns(
    feasigns: UInt64Array, slots: UInt64Array, values: ByteArray, item_size: int, offsets: Int64Array, records: Records
) -> None:
    data, starts, sizes = records
    start = 0
    for row in range(len(feasigns)):
        key_start = start + HEADER_BYTES
        value_size = item_size * (offsets[row + 1] - offsets[row])
        put_header(data, start, FEASIGN_KEY_BYTES, value_size)
        store_word(data, key_start, swap_bytes(feasigns[row]))
        # This also stores 4 bytes past the key, which whatever comes next overwrites.
        store_word(data, key_start + _FEASIGN_BYTES, swap_bytes(slots[row] << u64(32)))
        if value_size:
            copy_bytes(data, key_start + FEASIGN_KEY_BYTES, values, item_size * offsets[row], value_size)
        starts[row] = start
        sizes[row] = HEADER_BYTES + FEASIGN_KEY_BYTES + value_size
        start += sizes[row]


def text_records(keys: Cells, values: Array, offsets: Int64Array) -> Records:
    """Like ``feasign_records``, with a cell as each row's key."""
    sizes = HEADER_BYTES + (keys.ends - keys.starts) + values.itemsize * np.diff(offsets)
    bounds = offsets_of(sizes)
    records = Records(np.empty(bounds[-1] + PADDING, np.uint8), bounds[:-1], sizes)
    _pack_texts(keys, values.view(np.uint8), values.itemsize, offsets, records)
    return records


@kernel
def _pack_texts(keys: Cells, values: ByteArray, item_size: int, offsets: Int64Array, records: Records) -> None:
    for row in range(len(records.starts)):
        start = records.starts[row]
        key_size = i64(keys.ends[row]) - i64(keys.starts[row])
        value_size = item_size * (offsets[row + 1] - offsets[row])
        put_header(records.data, start, key_size, value_size)
        copy_bytes(records.data, start + HEADER_BYTES, keys.text, keys.starts[row], key_size)
        copy_bytes(records.data, start + HEADER_BYTES + key_size, values, item_size * offsets[row], value_size)


def gather(records: Records, target: ByteArray, position: int = 0) -> Records:
    """Copy records end to end into a buffer, from a position on, and return the copies."""
    new_starts = np.empty(records.rows, np.int64)
    _gather(records, target, position, new_starts)
    return Records(target, new_starts, records.sizes)


@kernel
def _gather(records: Records, target: ByteArray, position: int, new_starts: Int64Array) -> None:
    data, starts, sizes = records
    for row in range(len(starts)):
        # Sorted records lie all over their buffer, so each one would otherwise be a cache miss.
        ahead = min(row + _PREFETCHED_ROWS, len(starts) - 1)
        prefetch(data, starts[ahead])
        prefetch(data, starts[ahead] + sizes[ahead] // 2)
        prefetch(data, starts[ahead] + sizes[ahead] - 1)
        copy_bytes(target, position, data, starts[row], sizes[row])
        new_starts[row] = position
        position += sizes[row]


class RecordBuffer:
    """Collects copies of records, end to end, in a buffer that the caller has made large enough."""

    def __init__(self, data: Padded[ByteArray]) -> None:
        self.data = data
        self.rows = 0
        self.filled_bytes = 0
        self._pieces: list[Records] = []

    def append(self, records: Records) -> None:
        self._pieces.append(gather(records, self.data, self.filled_bytes))
        self.rows += records.rows
        self.filled_bytes += records.total_bytes()

    def records(self) -> Records:
        """Return all that was appended, in that order."""
        starts = np.concatenate([piece.starts for piece in self._pieces])
        sizes = np.concatenate([piece.sizes for piece in self._pieces])
        return Records(self.data, starts, sizes)


def records_in(data: Padded[ByteArray], count: int) -> Records:
    """Return the records that lie end to end in a buffer."""
    records = unfilled_records(data, count)
    _follow_headers(records)
    return records


@kernel
def _follow_headers(records: Records) -> None:
    start = 0
    for row in range(len(records.starts)):
        value_start, value_size = value_of(records.data, start)
        end = value_start + value_size
        records.starts[row] = start
        records.sizes[row] = end - start
        start = end
