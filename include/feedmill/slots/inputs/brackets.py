"""Reads a cell such as ``[1, 2]`` or ``['a', 'b']`` as a list, as Python, JSON, numpy and Spark write one."""

import re

import numpy as np

from feedmill.compute.arrays import Borrowed, ByteArray, Int64Array, Padded, Scratch, UInt32Array
from feedmill.compute.intrinsics import load_word
from feedmill.compute.kernels import i64, inline, kernel, u32, u64
from feedmill.slots.inputs.batch import FieldBatch, cells_of_field, with_appended_text
from feedmill.slots.inputs.wanted import BARE_WORDS, NO_BRACKETS, WantedColumn
from feedmill.sources.values.cells import Cells
from feedmill.sources.values.characters import POINT, QUOTE, SPACE
from feedmill.sources.values.floats import parse_float
from feedmill.sources.values.words import find_either

_OPENING = ord("[")
_CLOSING = ord("]")
_COMMA = ord(",")
_APOSTROPHE = ord("'")
_BACKSLASH = ord("\\")
_NULL_WORDS = tuple(int.from_bytes(word, "little") for word in (b"None", b"null", b"NULL"))
_NULL_WORD_BYTES = 4
_NAN_WORDS = tuple(int.from_bytes(word, "little") for word in (b"nan", b"NaN"))
_NAN_WORD_BYTES = 3
_ESCAPE = re.compile(r"\\(x[\da-fA-F]{2}|u[\da-fA-F]{4}|U[\da-fA-F]{8}|.)")
_ESCAPED_CHARACTERS = dict(zip("\\/'\"bfnrt", "\\/'\"\b\f\n\r\t", strict=True))
_NO_LIST = -1
_NO_ROOM = -2

_BOUNDS = Scratch()
_LIST_OFFSETS = Scratch()
_ESCAPED = Scratch()


def with_bracket_lists(batch: FieldBatch, wanted: list[WantedColumn], written_size: int) -> Borrowed[FieldBatch]:
    """Return a batch in which each list in brackets has become its items.

    :param written_size: How much of the batch's text to search for a bracket. Most batches have none.
    """
    text = batch.cells.text
    if not _has_opening(text[batch.binary_size : written_size]):
        return batch
    rules = np.array([column.brackets for column in wanted])
    if not _has_bracketed_cell(batch, rules):
        return batch

    row_count = len(batch.row_offsets)
    list_offsets = _LIST_OFFSETS.borrow(len(wanted) * row_count + 1, np.uint32)
    capacity = len(list_offsets) + written_size // 4
    escaped_count = _NO_ROOM
    while escaped_count == _NO_ROOM:
        capacity *= 2
        starts, ends = _BOUNDS.borrow(2 * capacity, np.uint32).reshape(2, -1)
        cells = Cells(text, starts, ends)
        escaped = _ESCAPED.borrow(capacity, np.uint32)
        escaped_count = _expand_lists(batch, rules, cells, list_offsets, escaped)

    row_offsets = np.arange(row_count, dtype=np.uint32)
    column_offsets = np.arange(len(wanted)) * row_count
    batch = batch._replace(
        cells=cells, row_offsets=row_offsets, column_offsets=column_offsets, list_offsets=list_offsets
    )
    return _unescaped(batch, escaped[:escaped_count]) if escaped_count else batch


def _unescaped(batch: FieldBatch, escaped: UInt32Array) -> FieldBatch:
    """Append the values of the quoted items that have a backslash to the text, and point their cells there."""
    text, starts, ends = batch.cells
    values = []
    size = batch.text_size
    for cell in escaped.tolist():
        values.append(_without_escapes(text[starts[cell] : ends[cell]].tobytes()))
        starts[cell] = size
        size += len(values[-1])
        ends[cell] = size
    return with_appended_text(batch, b"".join(values))


def _without_escapes(written: bytes) -> bytes:
    """Return the text in a string of JSON or of Python. ``ast.literal_eval`` is not safe on several threads."""

    def character_of(escape: re.Match[str]) -> str:
        sequence = escape[1]
        return chr(int(sequence[1:], 16)) if len(sequence) > 1 else _ESCAPED_CHARACTERS.get(sequence, escape[0])

    try:
        text = _ESCAPE.sub(character_of, written.decode())
        return text.encode("utf-16", "surrogatepass").decode("utf-16").encode()  # JSON writes an emoji as two halves.
    except ValueError:
        return written


@kernel
def _has_opening(text: ByteArray) -> bool:
    # With no early exit, the loop is vectorised.
    found = False
    for position in range(len(text)):
        found |= text[position] == _OPENING
    return found


@inline
def _is_bracketed(batch: FieldBatch, start: int, end: int) -> bool:
    text = batch.cells.text
    return batch.binary_size <= start < end - 1 and text[u64(start)] == _OPENING and text[u64(end - 1)] == _CLOSING


@kernel
def _has_bracketed_cell(batch: FieldBatch, rules: Int64Array) -> bool:
    _, starts, ends = batch.cells
    for row in range(len(batch.row_offsets)):
        for feature in range(len(rules)):
            if rules[feature] == NO_BRACKETS:
                continue
            first, last = cells_of_field(batch, batch.row_offsets[row] + batch.column_offsets[feature])
            if last == first + 1 and _is_bracketed(batch, i64(starts[first]), i64(ends[first])):
                return True
    return False


@kernel
def _expand_lists(
    batch: FieldBatch, rules: Int64Array, found: Cells, list_offsets: UInt32Array, escaped: UInt32Array
) -> int:
    """Copy each feature's fields to ``found``, with a list's items in place of its cell.

    Returns how many cells it has listed in ``escaped``, as quoted items with a backslash, or _NO_ROOM.
    """
    text, starts, ends = batch.cells
    row_count = len(batch.row_offsets)
    count = 0
    escaped_count = 0
    list_offsets[0] = 0
    for feature in range(len(rules)):
        for row in range(row_count):
            first, last = cells_of_field(batch, batch.row_offsets[row] + batch.column_offsets[feature])
            for cell in range(first, last):
                start = i64(starts[cell])
                end = i64(ends[cell])
                if count + 1 + end - start > len(found.starts):
                    return _NO_ROOM
                after_items = _NO_LIST
                if rules[feature] != NO_BRACKETS and last == first + 1 and _is_bracketed(batch, start, end):
                    after_items = _split_list(start + 1, end - 1, rules[feature] == BARE_WORDS, found, count)
                if after_items == _NO_LIST:
                    found.starts[count] = start
                    found.ends[count] = end
                    count += 1
                    continue
                for item in range(count, after_items):
                    if _is_escaped(text, i64(found.starts[item]), i64(found.ends[item])):
                        escaped[escaped_count] = item
                        escaped_count += 1
                count = after_items
            list_offsets[feature * row_count + row + 1] = count
    return escaped_count


@inline
def _split_list(start: int, end: int, allows_words: bool, found: Cells, count: int) -> int:
    """Put the items between a list's brackets in ``found``, from ``count`` on. Returns the new count, or _NO_LIST.

    Commas separate the items or, in a list that has none and no words, blanks do. A null is left out.
    """
    text = found.text
    has_commas = find_either(text, start, end, _COMMA, _COMMA) < end
    position = _skip_blanks(text, start, end)
    while position < end:
        item_start = position
        if _is_quote(text[u64(position)]):
            item_start += 1
            item_end = _find_closing_quote(text, position, end)
            if item_end >= end:
                return _NO_LIST
            position = item_end + 1
        else:
            item_end = _bare_item_end(text, position, end, has_commas)
            if not _is_number_or_null(text, item_start, item_end):
                if not allows_words or find_either(text, position, end, _OPENING, _CLOSING) < end:
                    return _NO_LIST
                item_end = _bare_item_end(text, position, end, True)
            position = item_end
            if _is_word(text, item_start, item_end, _NULL_WORDS, _NULL_WORD_BYTES):
                item_end = item_start
        found.starts[count] = item_start
        found.ends[count] = item_end
        count += i64(item_start < item_end)
        position = _skip_blanks(text, position, end)
        if position < end and text[u64(position)] == _COMMA:
            position = _skip_blanks(text, position + 1, end)
    return count


@inline
def _is_quote(byte: int) -> bool:
    return (byte == QUOTE) | (byte == _APOSTROPHE)


@inline
def _is_escaped(text: Padded[ByteArray], start: int, end: int) -> bool:
    return _is_quote(text[u64(start - 1)]) and find_either(text, start, end, _BACKSLASH, _BACKSLASH) < end


@inline
def _skip_blanks(text: ByteArray, position: int, end: int) -> int:
    while position < end and text[u64(position)] <= SPACE:
        position += 1
    return position


@inline
def _find_closing_quote(text: ByteArray, opening: int, end: int) -> int:
    position = opening + 1
    while position < end and text[u64(position)] != text[u64(opening)]:
        position += 2 if text[u64(position)] == _BACKSLASH else 1
    return position


@inline
def _bare_item_end(text: Padded[ByteArray], start: int, end: int, reaches_comma: bool) -> int:
    """Return where an item without quotes ends: at the next blank, or before the blanks at the next comma."""
    if not reaches_comma:
        position = start
        while position < end and text[u64(position)] > SPACE:
            position += 1
        return position
    position = find_either(text, start, end, _COMMA, _COMMA)
    while position > start and text[u64(position - 1)] <= SPACE:
        position -= 1
    return position


@inline
def _is_number_or_null(text: Padded[ByteArray], start: int, end: int) -> bool:
    if not np.isnan(parse_float(text, start, end, POINT)):
        return True
    return _is_word(text, start, end, _NULL_WORDS, _NULL_WORD_BYTES) or _is_word(
        text, start, end, _NAN_WORDS, _NAN_WORD_BYTES
    )


@inline
def _is_word(text: Padded[ByteArray], start: int, end: int, words: tuple[int, ...], size: int) -> bool:
    """Return whether a text is one of some words of that size, which is at most 4."""
    return end - start == size and i64(u32(load_word(text, start))) & ((1 << 8 * size) - 1) in words
