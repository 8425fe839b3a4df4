"""Copies Python's values into a batch of fields, to the same effect as if they had been read from Parquet.

Making Arrow arrays of them would cost a small request more than all its encoding. Instead msgspec writes them as
MessagePack (https://github.com/msgpack/msgpack/blob/master/spec.md), in which text lies as it is, and one kernel finds
the cells there.
"""

import math
from datetime import date
from decimal import Decimal
from typing import Any
from uuid import UUID

import msgspec
import numpy as np

from feedmill.compute.arrays import BoolArray, Borrowed, ByteArray, Int64Array, Padded, Scratch, UInt32Array
from feedmill.compute.intrinsics import store_word
from feedmill.compute.kernels import i64, inline, kernel, u64
from feedmill.errors import DataError
from feedmill.slots.encode.formatting import put_unsigned
from feedmill.slots.inputs.arrow_columns import floats_as_text
from feedmill.slots.inputs.batch import FieldBatch
from feedmill.slots.inputs.brackets import with_bracket_lists
from feedmill.slots.inputs.wanted import WantedColumn
from feedmill.sources.values.arrow_numpy import arrow_view
from feedmill.sources.values.cells import PADDING, Cells

_MAX_REQUEST_BYTES = 64 << 20
_NUMBER_BYTES = 8
#: An integer's digits and sign take at most this many times its bytes in MessagePack.
_DIGITS_PER_BYTE = 3
_EXACT_INTEGER_LIMIT = 2.0**53
_MINUS = ord("-")

# What a value is. Its header holds the integer, the float's bits, the text's size or the list's length.
_NULL, _UNSIGNED, _NEGATIVE, _FLOAT, _TEXT, _LIST, _OTHER = range(7)
# The items of ``cursor``: where to read, where the next number and the next digits go, and the count of cells.
_READ_AT, _NUMBER_AT, _DIGITS_AT, _CELL_COUNT = range(4)

_BUFFER = Scratch()
_BOUNDS = Scratch()


def _as_builtin(value: Any) -> Any:
    """Convert one of numpy's arrays or numbers."""
    if isinstance(value, np.datetime64):
        return None if np.isnat(value) else str(value)
    if isinstance(value, np.ndarray) and value.dtype.kind == "M":
        return list(value)
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    raise TypeError(f"a {type(value).__name__} has no MessagePack")


_packer = msgspec.msgpack.Encoder(enc_hook=_as_builtin)


class PythonColumns:
    """Makes batches of the wanted columns. It is safe on threads.

    :param titles: What a message calls each column.
    """

    def __init__(self, wanted: list[WantedColumn], titles: list[str]) -> None:
        self._wanted = wanted
        self._titles = titles
        self._wants_numbers = np.array([column.form == "number" for column in wanted])

    def to_batch(self, columns: list[list[Any]]) -> Borrowed[FieldBatch]:
        """Return the batch of one list of values for each wanted column. Raise DataError for an unusable value."""
        try:
            batch = self._unpack(_packer.encode(columns), len(columns[0]))
        except (TypeError, OverflowError, UnicodeEncodeError, RecursionError):
            batch = None
        if batch is None:
            plain = [self._plain_column(index, column) for index, column in enumerate(columns)]
            batch = self._unpack(_packer.encode(plain), len(columns[0]))
        assert batch is not None
        return with_bracket_lists(batch, self._wanted, batch.text_size)

    def _unpack(self, packed: bytes, row_count: int) -> Borrowed[FieldBatch] | None:
        """Return the batch, or None if a value needs ``_plain_cell``. Its text is numbers, ``packed``, and digits."""
        if len(packed) > _MAX_REQUEST_BYTES:
            raise DataError(f"The rows hold {len(packed):,} bytes, and the limit for a request is 64 MiB.")
        most_cells = len(packed)
        packed_start = _NUMBER_BYTES * most_cells
        packed_end = packed_start + len(packed)
        text = _BUFFER.borrow(packed_end + _DIGITS_PER_BYTE * len(packed) + PADDING, np.uint8)
        text[packed_start:packed_end] = np.frombuffer(packed, np.uint8)
        bounds = _BOUNDS.borrow(2 * most_cells, np.uint32)
        cells = Cells(text, bounds[:most_cells], bounds[most_cells:])
        field_count = len(self._wanted) * row_count
        list_offsets = np.zeros(field_count + 1, np.uint32)
        cursor = np.array([packed_start, 0, packed_end, 0])
        if not _find_cells(self._wants_numbers, row_count, cells, list_offsets, cursor):
            return None
        row_offsets = np.arange(row_count, dtype=np.uint32)
        column_offsets = np.arange(0, field_count, row_count)
        return FieldBatch(cells, int(cursor[_DIGITS_AT]), row_offsets, column_offsets, list_offsets, packed_start)

    def _plain_column(self, index: int, values: list[Any]) -> list[Any]:
        plain = []
        wants_number = bool(self._wants_numbers[index])
        for row, value in enumerate(values):
            is_list = isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim > 0)
            items = value if is_list else [value]
            try:
                plain.append([_plain_cell(item, wants_number) for item in items])
            except ValueError as error:
                raise DataError(f"rows[{row}]: {self._titles[index]}: {error}.") from None
        return plain


def _plain_cell(value: Any, wants_number: bool) -> Any:
    """Return a value in a form that the kernel reads, or raise ValueError."""
    if isinstance(value, np.generic):
        value = _as_builtin(value)
    if value is None or isinstance(value, bool | bytes):
        return value
    if isinstance(value, float):
        return float(value) if wants_number else floats_as_text(arrow_view(np.array([value])))[0].as_py()
    if isinstance(value, date):
        return value.isoformat() if value == value else None  # pandas' NaT is a date that differs from itself.
    if isinstance(value, str | int | Decimal | UUID):
        return str(value).encode()
    raise ValueError(f"expected a number, text or a list of them, but found a {type(value).__name__}")


@kernel
def _find_cells(
    wants_numbers: BoolArray, row_count: int, cells: Cells, list_offsets: UInt32Array, cursor: Int64Array
) -> bool:
    """Read a list of columns, each a list of fields. Returns False at a value that it cannot make a cell of."""
    text = cells.text
    _read_header(text, cursor)
    for column in range(len(wants_numbers)):
        _read_header(text, cursor)
        for row in range(row_count):
            field_start = cursor[_READ_AT]
            kind, length = _read_header(text, cursor)
            if kind != _LIST:  # It is its field's only item.
                cursor[_READ_AT] = field_start
                length = u64(1)
            for _ in range(i64(length)):
                if not _read_cell(wants_numbers[column], cells, cursor):
                    return False
            list_offsets[column * row_count + row + 1] = cursor[_CELL_COUNT]
    return True


@inline
def _read_cell(wants_number: bool, cells: Cells, cursor: Int64Array) -> bool:
    """Read a value, and add its cell. Returns whether it could."""
    text = cells.text
    kind, content = _read_header(text, cursor)
    if kind >= _LIST:
        return False
    if (kind == _TEXT) | (kind == _NULL):
        _add_cell(cells, cursor, _READ_AT, cursor[_READ_AT] + i64(content))
        return True

    number = np.uint64(content).view(np.float64)
    if kind != _FLOAT:
        number = np.float64(content) if kind == _UNSIGNED else np.float64(i64(content))
    if wants_number:
        store_word(text, cursor[_NUMBER_AT], np.float64(number).view(np.uint64))
        _add_cell(cells, cursor, _NUMBER_AT, cursor[_NUMBER_AT] + _NUMBER_BYTES)
        return True
    if math.isnan(number):
        _add_cell(cells, cursor, _DIGITS_AT, cursor[_DIGITS_AT])
        return True

    if kind == _FLOAT:
        if not abs(number) < _EXACT_INTEGER_LIMIT or number != math.floor(number):
            return False  # Only Arrow knows how it writes other floats.
        content = u64(i64(number))
    position = cursor[_DIGITS_AT]
    if number < 0:
        text[position] = _MINUS
        position += 1
        content = u64(0) - content
    _add_cell(cells, cursor, _DIGITS_AT, put_unsigned(text, position, content))
    return True


@inline
def _add_cell(cells: Cells, cursor: Int64Array, region: int, end: int) -> None:
    """Add the cell from one of the cursor's positions up to ``end``, and move that position there."""
    cells.starts[cursor[_CELL_COUNT]] = cursor[region]
    cells.ends[cursor[_CELL_COUNT]] = end
    cursor[region] = end
    cursor[_CELL_COUNT] += 1


@inline
def _read_header(text: Padded[ByteArray], cursor: Int64Array) -> tuple[int, int]:
    """Read a value, up to any text or items that it has. Returns its kind, and what its header holds."""
    tag = i64(text[cursor[_READ_AT]])
    cursor[_READ_AT] += 1
    if tag <= 0x7F:
        return _UNSIGNED, u64(tag)
    if tag >= 0xE0:
        return _NEGATIVE, u64(tag - 0x100)
    if 0xA0 <= tag <= 0xBF:
        return _TEXT, u64(tag - 0xA0)
    if 0x90 <= tag <= 0x9F:
        return _LIST, u64(tag - 0x90)
    if tag == 0xC0:
        return _NULL, u64(0)
    if 0xC2 <= tag <= 0xC3:  # False and true.
        return _UNSIGNED, u64(tag - 0xC2)
    if 0xC4 <= tag <= 0xC6:  # Bytes.
        return _TEXT, _read_big_endian(text, cursor, 1 << (tag - 0xC4))
    if tag == 0xCB:
        return _FLOAT, _read_big_endian(text, cursor, 8)
    if 0xCC <= tag <= 0xCF:
        return _UNSIGNED, _read_big_endian(text, cursor, 1 << (tag - 0xCC))
    if 0xD0 <= tag <= 0xD3:  # msgspec writes only negative integers so.
        size = 1 << (tag - 0xD0)
        sign_extension = ~u64(0) << u64(8 * size - 1)
        return _NEGATIVE, _read_big_endian(text, cursor, size) | sign_extension
    if 0xD9 <= tag <= 0xDB:
        return _TEXT, _read_big_endian(text, cursor, 1 << (tag - 0xD9))
    if 0xDC <= tag <= 0xDD:
        return _LIST, _read_big_endian(text, cursor, 2 << (tag - 0xDC))
    return _OTHER, u64(0)


@inline
def _read_big_endian(text: ByteArray, cursor: Int64Array, size: int) -> int:
    value = u64(0)
    for position in range(cursor[_READ_AT], cursor[_READ_AT] + size):
        value = value << u64(8) | u64(text[position])
    cursor[_READ_AT] += size
    return value
