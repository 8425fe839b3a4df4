"""Finds the cells of plain JSON Lines where they lie, which is several times faster than Arrow's reader.

A plain line is one object of numbers, ``true``, ``false``, ``null`` and strings without escapes. Its syntax is checked
in full (RFC 8259). At any other line, good or bad, this gives up and leaves the block to the general readers.
"""

import numpy as np

from feedmill.compute.arrays import Borrowed, ByteArray, Int64Array, Padded, Scratch, UInt32Array, offsets_of
from feedmill.compute.intrinsics import bytes_between, load_word, trailing_zeros
from feedmill.compute.kernels import i64, inline, kernel, u32, u64
from feedmill.slots.inputs.batch import FieldBatch, with_appended_text
from feedmill.slots.inputs.brackets import with_bracket_lists
from feedmill.slots.inputs.wanted import WantedColumn
from feedmill.sources.text.rows import BlockRows
from feedmill.sources.values.cells import PADDING, Cells
from feedmill.sources.values.characters import POINT, QUOTE, SPACE, ZERO
from feedmill.sources.values.words import compare

_NOT_PLAIN = -1
_UNWANTED = -1
_VECTOR_BYTES = 64
_OPENING_BRACE, _CLOSING_BRACE, _COLON, _COMMA, _BACKSLASH, _MINUS, _PLUS, _LETTER_E = b"{}:,\\-+e"
_LOWER_CASE_BIT = 0x20
_NULL, _TRUE, _FALS = (int.from_bytes(word, "little") for word in (b"null", b"true", b"fals"))
#: Follows the block's text, for the cells of ``false`` and ``true``.
_BOOLEAN_TEXT = b"01"

_STARTS = Scratch()
_ENDS = Scratch()


def read_flat_json(rows: BlockRows, wanted: list[WantedColumn], keys: dict[str, str]) -> Borrowed[FieldBatch] | None:
    """Return a block's fields, or None unless every line is plain.

    :param keys: The key of each wanted column.
    """
    places = {key: place for place, key in enumerate(dict.fromkeys(keys.values()))}
    names = [key.encode(errors="surrogatepass") for key in places]
    bounds = offsets_of(np.array([len(name) for name in names])).astype(np.uint32)
    key_cells = Cells(np.frombuffer(bytearray(b"".join(names) + bytes(PADDING)), np.uint8), bounds[:-1], bounds[1:])
    cell_count = len(rows) * len(names)
    cells = Cells(rows.cells.text, _STARTS.borrow(cell_count, np.uint32), _ENDS.borrow(cell_count, np.uint32))
    successors = np.zeros(len(names) + 1, np.int64)
    if not _find_cells(rows.cells, rows.firsts, key_cells, successors, rows.block.size, cells):
        return None
    row_offsets = np.arange(0, cell_count, len(names), dtype=np.uint32)
    column_offsets = np.array([places[keys[column.name]] for column in wanted])
    batch = with_appended_text(FieldBatch(cells, rows.block.size, row_offsets, column_offsets), _BOOLEAN_TEXT)
    return with_bracket_lists(batch, wanted, rows.block.size)


@kernel
def _find_cells(
    lines: Cells, picks: UInt32Array, keys: Cells, successors: Int64Array, booleans_at: int, found: Cells
) -> bool:
    """Give each line a cell for each key, and return whether all lines were plain.

    :param successors: For each key, and last for a line's start, the key that came next the last time.
    """
    text = lines.text
    key_count = len(keys.starts)
    found.starts[:] = 0
    found.ends[:] = 0
    for row in range(len(picks)):
        position = i64(lines.starts[picks[row]])
        end = i64(lines.ends[picks[row]])
        previous = key_count
        separator = _OPENING_BRACE
        while position < end and text[u64(position)] == separator:
            separator = _COMMA
            key_start = _skip_spaces(text, position + 1, end)
            key_end = _string_end(text, key_start, end)
            if key_end == _NOT_PLAIN:
                return False
            colon = _skip_spaces(text, key_end, end)
            if text[u64(colon)] != _COLON:
                return False
            value_end, cell_start, cell_end = _read_value(text, _skip_spaces(text, colon + 1, end), end, booleans_at)
            if value_end == _NOT_PLAIN:
                return False
            key = _find_key(keys, successors[u64(previous)], text, key_start + 1, key_end - key_start - 2)
            if key != _UNWANTED:
                successors[u64(previous)] = key
                previous = key
                found.starts[u64(row * key_count + key)] = cell_start
                found.ends[u64(row * key_count + key)] = cell_end
            position = _skip_spaces(text, value_end, end)
        if separator != _COMMA or position != end - 1 or text[u64(position)] != _CLOSING_BRACE:
            return False
    return True


@inline
def _find_key(keys: Cells, likely: int, text: Padded[ByteArray], start: int, size: int) -> int:
    """Return a key's place, or _UNWANTED. The search begins at the likely one."""
    key = likely
    for _ in range(len(keys.starts)):
        key_start = i64(keys.starts[u64(key)])
        if i64(keys.ends[u64(key)]) - key_start == size and compare(text, start, size, keys.text, key_start, size) == 0:
            return key
        key = key + 1 if key + 1 < len(keys.starts) else 0
    return _UNWANTED


@inline
def _read_value(text: Padded[ByteArray], start: int, end: int, booleans_at: int) -> tuple[int, int, int]:
    """Return where a value ends or else _NOT_PLAIN, and then the start and the end of its cell."""
    if text[u64(start)] == QUOTE:
        value_end = _string_end(text, start, end)
        return value_end, start + 1, value_end - 1
    word = i64(u32(load_word(text, start)))
    if word == _NULL:
        return start + 4, start, start
    if word == _TRUE:
        return start + 4, booleans_at + 1, booleans_at + 2
    if word == _FALS and text[u64(start + 4)] == _LETTER_E:
        return start + 5, booleans_at, booleans_at + 1
    value_end = _number_end(text, start)
    return value_end, start, value_end


@inline
def _skip_spaces(text: ByteArray, position: int, end: int) -> int:
    while position < end and text[u64(position)] == SPACE:
        position += 1
    return position


@inline
def _string_end(text: Padded[ByteArray], start: int, end: int) -> int:
    """Return the position after a string's closing quote, or _NOT_PLAIN."""
    if text[u64(start)] != QUOTE:
        return _NOT_PLAIN
    position = start + 1
    skipped = _VECTOR_BYTES
    while skipped == _VECTOR_BYTES and position < end:
        stops = bytes_between(text, position, QUOTE, QUOTE) | bytes_between(text, position, _BACKSLASH, _BACKSLASH)
        skipped = trailing_zeros(stops | bytes_between(text, position, 0, SPACE - 1))
        position += skipped
    return position + 1 if position < end and text[u64(position)] == QUOTE else _NOT_PLAIN


@inline
def _number_end(text: ByteArray, position: int) -> int:
    """Return where a number ends, or _NOT_PLAIN. A line break stops it, and every line has one."""
    position += i64(text[u64(position)] == _MINUS)
    position = position + 1 if text[u64(position)] == ZERO else _digits_end(text, position)
    if position != _NOT_PLAIN and text[u64(position)] == POINT:
        position = _digits_end(text, position + 1)
    if position != _NOT_PLAIN and (text[u64(position)] | _LOWER_CASE_BIT) == _LETTER_E:
        has_sign = (text[u64(position + 1)] == _PLUS) | (text[u64(position + 1)] == _MINUS)
        position = _digits_end(text, position + 1 + i64(has_sign))
    return position


@inline
def _digits_end(text: ByteArray, start: int) -> int:
    """Return where one digit or more end, or _NOT_PLAIN."""
    position = start
    while ZERO <= text[u64(position)] <= ZERO + 9:
        position += 1
    return position if position > start else _NOT_PLAIN
