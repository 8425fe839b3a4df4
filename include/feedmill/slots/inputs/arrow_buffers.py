"""Copies the cells of many Arrow columns in one call, given the addresses of their buffers.

A batch has only some thousand rows. With several calls to numpy for each column, the threads would spend more time
handing the GIL over than copying.
"""

from typing import NamedTuple

import pyarrow as pa

from feedmill.compute.arrays import Array, ByteArray, Int64Array, UInt32Array
from feedmill.compute.intrinsics import bytes_at, copy_bytes, load_word
from feedmill.compute.kernels import i64, inline, kernel, u32, u64
from feedmill.sources.values.cells import Cells

#: The types of text that are copied as they are, by their ids.
OFFSET_BYTES_BY_TYPE = {pa.string().id: 4, pa.binary().id: 4, pa.large_string().id: 8, pa.large_binary().id: 8}

_NUMBER_BYTES = 8


class ColumnBuffers(NamedTuple):
    """Where a column lies. Kernels get these as the rows of a matrix. The caller keeps the memory alive."""

    cell_count: int
    data_address: int
    data_size: int
    #: That of the first cell's offset.
    offsets_address: int
    #: The size of an offset, or 0 for numbers of 8 bytes, which have none.
    offset_bytes: int
    #: 0 if no cell is null.
    validity_address: int
    first_validity_bit: int


_CELL_COUNT, _DATA_ADDRESS, _DATA_SIZE, _OFFSETS_ADDRESS, _OFFSET_BYTES, _VALIDITY_ADDRESS, _FIRST_BIT = range(7)


def number_buffers(array: pa.Array, numbers: Array) -> ColumnBuffers:
    """Return the buffers of contiguous numbers of 8 bytes, which have an array's nulls."""
    validity_address = array.buffers()[0].address if array.null_count else 0
    return ColumnBuffers(
        len(array), pa.py_buffer(numbers).address, numbers.nbytes, 0, 0, validity_address, array.offset
    )


def text_buffers(array: pa.Array) -> ColumnBuffers:
    """Return the buffers of an array of one of ``OFFSET_BYTES_BY_TYPE``."""
    validity, offsets, data = array.buffers()
    offset_bytes = OFFSET_BYTES_BY_TYPE[array.type.id]
    return ColumnBuffers(
        cell_count=len(array),
        data_address=data.address if data else 0,
        data_size=data.size if data else 0,
        offsets_address=offsets.address + array.offset * offset_bytes if offsets else 0,
        offset_bytes=offset_bytes,
        validity_address=validity.address if array.null_count else 0,
        first_validity_bit=array.offset,
    )


@kernel
def count_bytes(columns: Int64Array) -> int:
    """Return the size of all columns' cells."""
    total = 0
    for index in range(len(columns)):
        start, end = _data_range(columns[index])
        total += end - start
    return total


@kernel
def copy_columns(columns: Int64Array, cells: Cells) -> None:
    """Fill the cells, one column after another. That of a null is empty."""
    position = 0
    first_cell = 0
    for index in range(len(columns)):
        column = columns[index]
        start, end = _data_range(column)
        copy_bytes(cells.text, position, bytes_at(column[_DATA_ADDRESS], column[_DATA_SIZE]), start, end - start)
        starts = cells.starts[first_cell : first_cell + column[_CELL_COUNT]]
        ends = cells.ends[first_cell : first_cell + column[_CELL_COUNT]]
        offset_bytes = column[_OFFSET_BYTES]
        offsets = bytes_at(column[_OFFSETS_ADDRESS], (len(starts) + 1) * offset_bytes)
        for cell in range(len(starts)):
            cell_start, cell_end = _cell_range(offsets, offset_bytes, cell)
            starts[cell] = position + cell_start - start
            ends[cell] = position + cell_end - start
        if column[_VALIDITY_ADDRESS]:
            _empty_nulls(column, starts, ends)
        position += end - start
        first_cell += column[_CELL_COUNT]


@inline
def _cell_range(offsets: ByteArray, offset_bytes: int, cell: int) -> tuple[int, int]:
    if offset_bytes == 0:
        return cell * _NUMBER_BYTES, (cell + 1) * _NUMBER_BYTES
    word = load_word(offsets, cell * offset_bytes)
    if offset_bytes == 4:  # One word holds both.
        return i64(u32(word)), i64(word >> u64(32))
    return i64(word), i64(load_word(offsets, (cell + 1) * offset_bytes))


@inline
def _data_range(column: Int64Array) -> tuple[int, int]:
    if column[_CELL_COUNT] == 0:
        return i64(0), i64(0)
    offsets = bytes_at(column[_OFFSETS_ADDRESS], (column[_CELL_COUNT] + 1) * column[_OFFSET_BYTES])
    start, _ = _cell_range(offsets, column[_OFFSET_BYTES], i64(0))
    _, end = _cell_range(offsets, column[_OFFSET_BYTES], column[_CELL_COUNT] - 1)
    return start, end


@inline
def _empty_nulls(column: Int64Array, starts: UInt32Array, ends: UInt32Array) -> None:
    """Nulls come at random, so this multiplies where a branch would be mispredicted."""
    first_bit = column[_FIRST_BIT]
    validity = bytes_at(column[_VALIDITY_ADDRESS], (first_bit + len(starts) + 7) // 8)
    for cell in range(len(starts)):
        bit = first_bit + cell
        is_valid = (i64(validity[u64(bit >> 3)]) >> (bit & 7)) & 1
        ends[cell] = i64(starts[cell]) + (i64(ends[cell]) - i64(starts[cell])) * is_valid
