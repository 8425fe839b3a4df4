"""Puts a block's rows in another order, and joins runs of rows from many blocks into one batch.

Taking a batch's rows one by one from a hundred blocks would miss the cache for every value. So each block is
reordered once, while it is in the cache, and a batch then copies whole runs.
"""

from typing import NamedTuple

import numpy as np

from feedmill.compute.arrays import Array, ByteArray, Int32Array, Int64Array
from feedmill.compute.intrinsics import bytes_at, copy_bytes, load_word, prefetch, store_word
from feedmill.compute.kernels import brief_kernel, i64, inline, kernel, u64
from feedmill.slots.columns.layout import (
    ALIGNMENT,
    FLOAT,
    ID,
    OFFSET_BYTES,
    OFFSETS_AT,
    PLACE_FIELDS,
    VALUE_COUNT,
    VALUES_AT,
    WIDTH,
    WORD,
    Columns,
    ColumnTypes,
)
from feedmill.sources.values.arrow_numpy import allocate_bytes

_WORD_BYTES = 8
_CACHE_LINE_BYTES = 64
_LOW_32_BITS = 0xFFFFFFFF
# A run's first lines are fetched this many runs ahead. The processor follows a longer run by itself.
_RUNS_AHEAD = 8
_PREFETCHED_BYTES = 512


class PackedColumns(NamedTuple):
    """Columns whose places stand at the start of their own buffer, so that its address says all."""

    data: ByteArray
    address: int
    size: int


class JoinedColumn(NamedTuple):
    """One column of a batch."""

    #: int64 for ids, float32 for floats, and bytes for words.
    values: Array
    #: None for a dense slot.
    offsets: Int64Array | None


def reorder(columns: Columns, types: ColumnTypes, order: Int64Array) -> PackedColumns:
    """Return the rows at some distinct places, in that order."""
    header_bytes = columns.places.nbytes
    data = allocate_bytes(header_bytes + _reordered_size(columns.places, columns.row_count, types.kinds))
    source = np.frombuffer(columns.data.data.toreadonly(), np.uint8)  # Kernels are compiled apart for writable arrays.
    places = data[:header_bytes].view(np.int64).reshape(-1, PLACE_FIELDS)
    _reorder(source, columns.places, columns.row_count, types.kinds, order, data, data.view(np.int32), places)
    return PackedColumns(data, data.ctypes.data, len(data))


def join_runs(
    blocks: list[PackedColumns], starts: Int64Array, counts: Int64Array, types: ColumnTypes
) -> list[JoinedColumn]:
    """Return the columns of some runs of rows. Run i is ``counts[i]`` rows of ``blocks[i]``, from ``starts[i]`` on."""
    addresses = np.array([block.address for block in blocks], np.int64)
    sizes = np.array([block.size for block in blocks], np.int64)
    row_count = int(counts.sum())
    column_count = len(types.kinds)
    copies = np.empty((column_count, len(blocks), 2), np.int64)
    places = np.empty((column_count, PLACE_FIELDS), np.int64)
    data = allocate_bytes(_plan_copies(addresses, sizes, starts, counts, *types, copies, places))
    words = data.view(np.int64)
    _copy_runs(addresses, sizes, starts, counts, types.kinds, copies, places, data, words)

    typed: dict[int, Array] = {WORD: data, FLOAT: data.view(np.float32), ID: words}
    columns = []
    for kind, (values_at, value_count, offsets_at, width) in zip(types.kinds.tolist(), places.tolist(), strict=True):
        first_value = values_at // kind
        first_offset = offsets_at // _WORD_BYTES
        offsets = None if width else words[first_offset : first_offset + row_count + 1]
        columns.append(JoinedColumn(typed[kind][first_value : first_value + value_count], offsets))
    return columns


@inline
def _aligned(position: int) -> int:
    return position + -position % ALIGNMENT


@inline
def _offset(data: ByteArray, offsets_at: int, row: int) -> int:
    """Read one of a column's offsets. Its values follow them, so a whole word can be loaded."""
    return i64(load_word(data, offsets_at + OFFSET_BYTES * row) & u64(_LOW_32_BITS))


@inline
def _width_of(places: Int64Array, column: int, row_count: int) -> int:
    """No row's slot is empty. So a sparse one with as many values as rows has one in each, and needs no offsets."""
    return 1 if places[column, VALUE_COUNT] == row_count else places[column, WIDTH]


@brief_kernel
def _reordered_size(places: Int64Array, row_count: int, kinds: Int64Array) -> int:
    size = 0
    for column in range(len(kinds)):
        size += _aligned(places[column, VALUE_COUNT] * kinds[column])
        if _width_of(places, column, row_count) == 0:
            size += _aligned((row_count + 1) * OFFSET_BYTES)
    return size


@kernel
def _reorder(
    source: ByteArray,
    source_places: Int64Array,
    source_rows: int,
    kinds: Int64Array,
    order: Int64Array,
    data: ByteArray,
    offsets: Int32Array,
    places: Int64Array,
) -> None:
    """Fill ``data`` and its ``places``. ``offsets`` is ``data``, seen as int32."""
    position = places.size * _WORD_BYTES
    for column in range(len(kinds)):
        kind = kinds[column]
        values_at = source_places[column, VALUES_AT]
        width = _width_of(source_places, column, source_rows)
        places[column, WIDTH] = width
        if width:
            places[column, VALUES_AT] = position
            _take_fixed(source, values_at, width * kind, order, data, position)
            position = _aligned(position + len(order) * width * kind)
            continue

        places[column, OFFSETS_AT] = position
        first_offset = position // OFFSET_BYTES
        position = _aligned(position + (len(order) + 1) * OFFSET_BYTES)
        places[column, VALUES_AT] = position
        offsets_at = source_places[column, OFFSETS_AT]
        count = 0
        offsets[first_offset] = 0
        for row in range(len(order)):
            start = _offset(source, offsets_at, order[row])
            length = _offset(source, offsets_at, order[row] + 1) - start
            copy_bytes(data, position + count * kind, source, values_at + start * kind, length * kind)
            count += length
            offsets[u64(first_offset + row + 1)] = count
        position = _aligned(position + count * kind)


@inline
def _take_fixed(
    source: ByteArray, values_at: int, row_bytes: int, order: Int64Array, data: ByteArray, position: int
) -> None:
    if row_bytes == _WORD_BYTES:  # Most slots hold one id, for which a call to memcpy would be slow.
        for row in range(len(order)):
            store_word(data, position + _WORD_BYTES * row, load_word(source, values_at + _WORD_BYTES * order[row]))
    else:
        for row in range(len(order)):
            copy_bytes(data, position + row_bytes * row, source, values_at + row_bytes * order[row], row_bytes)


@inline
def _place(block: ByteArray, column: int, field: int) -> int:
    """Read a field of a column's place in packed columns."""
    return i64(load_word(block, (column * PLACE_FIELDS + field) * _WORD_BYTES))


@brief_kernel
def _plan_copies(
    addresses: Int64Array,
    sizes: Int64Array,
    starts: Int64Array,
    counts: Int64Array,
    kinds: Int64Array,
    widths: Int64Array,
    copies: Int64Array,
    places: Int64Array,
) -> int:
    """Find the start and the size in bytes of each run's values, and lay the batch out. Returns its size.

    Unlike those of a block, a batch's offsets are int64.
    """
    places[:, VALUE_COUNT] = 0
    for run in range(len(addresses)):
        block = bytes_at(addresses[run], sizes[run])
        for column in range(len(kinds)):
            width = _place(block, column, WIDTH)
            if width:
                first = starts[run] * width
                count = counts[run] * width
            else:
                offsets_at = _place(block, column, OFFSETS_AT)
                first = _offset(block, offsets_at, starts[run])
                count = _offset(block, offsets_at, starts[run] + counts[run]) - first
            copies[column, run, 0] = _place(block, column, VALUES_AT) + first * kinds[column]
            copies[column, run, 1] = count * kinds[column]
            places[column, VALUE_COUNT] += count

    row_count = counts.sum()
    position = 0
    for column in range(len(kinds)):
        places[column, WIDTH] = widths[column]
        places[column, OFFSETS_AT] = position
        if widths[column] == 0:
            position += (row_count + 1) * _WORD_BYTES
        places[column, VALUES_AT] = position
        position = _aligned(position + places[column, VALUE_COUNT] * kinds[column])
    return position


@kernel
def _copy_runs(
    addresses: Int64Array,
    sizes: Int64Array,
    starts: Int64Array,
    counts: Int64Array,
    kinds: Int64Array,
    copies: Int64Array,
    places: Int64Array,
    data: ByteArray,
    words: Int64Array,
) -> None:
    """Fill a batch that ``_plan_copies`` has laid out. ``words`` is ``data``, seen as int64."""
    row_count = counts.sum()
    for column in range(len(kinds)):
        position = places[column, VALUES_AT]
        for run in range(len(addresses)):
            later = min(run + _RUNS_AHEAD, len(addresses) - 1)
            _prefetch_run(bytes_at(addresses[later], sizes[later]), copies[column, later, 0], copies[column, later, 1])
            size = copies[column, run, 1]
            copy_bytes(data, position, bytes_at(addresses[run], sizes[run]), copies[column, run, 0], size)
            position += size
        if places[column, WIDTH] == 0:
            offsets = words[places[column, OFFSETS_AT] // _WORD_BYTES :]
            if places[column, VALUE_COUNT] == row_count:  # One value in each row.
                for row in range(row_count + 1):
                    offsets[u64(row)] = row
            else:
                _join_offsets(addresses, sizes, starts, counts, column, offsets)


@inline
def _prefetch_run(block: ByteArray, start: int, size: int) -> None:
    for position in range(start - start % _CACHE_LINE_BYTES, start + min(size, _PREFETCHED_BYTES), _CACHE_LINE_BYTES):
        prefetch(block, position)


@inline
def _join_offsets(
    addresses: Int64Array, sizes: Int64Array, starts: Int64Array, counts: Int64Array, column: int, offsets: Int64Array
) -> None:
    offsets[0] = 0
    done = 0
    for run in range(len(addresses)):
        block = bytes_at(addresses[run], sizes[run])
        width = _place(block, column, WIDTH)
        total = offsets[u64(done)]
        if width:
            for row in range(1, counts[run] + 1):
                offsets[u64(done + row)] = total + row * width
        else:
            offsets_at = _place(block, column, OFFSETS_AT)
            shift = total - _offset(block, offsets_at, starts[run])
            for row in range(1, counts[run] + 1):
                offsets[u64(done + row)] = _offset(block, offsets_at, starts[run] + row) + shift
        done += counts[run]
