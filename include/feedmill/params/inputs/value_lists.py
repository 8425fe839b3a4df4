"""Reads a vector that is written as one list, such as ``[0.1, 0.2]``, ``{0.1,0.2}`` or ``0.1 0.2``."""

import re
from typing import NamedTuple

import numpy as np

from feedmill.compute.arrays import Borrowed, ByteArray, Int64Array, Scratch, UInt64Array
from feedmill.compute.kernels import i64, inline, kernel, u64
from feedmill.params.inputs.batches import ParsedVectors, parse_value_runs
from feedmill.sources.values.cells import Cells, cells_from_bytes
from feedmill.sources.values.floats import is_number

# What each byte does in a list.
_PLAIN = 0
_BLANK = 1
_DELIMITER = 2
_OPENING = 3
_CLOSING = 4

_OPENING_BRACKETS = b"[({"
_GROUPED_DIGITS = re.compile(rb"[+-]?[1-9]\d{0,2}(?:[., ]\d{3})+(?:[.,]\d+)?")
_ITEM_BOUNDS = Scratch()


def _byte_kinds(delimiters: bytes) -> ByteArray:
    kinds = np.full(256, _PLAIN, np.uint8)
    kinds[list(b" \t\r\n")] = _BLANK
    kinds[list(delimiters)] = _DELIMITER
    kinds[list(_OPENING_BRACKETS)] = _OPENING
    kinds[list(b"])}")] = _CLOSING
    return kinds


# By the decimal mark. Hive separates the items of an array by the byte 2.
_BYTE_KINDS = {".": _byte_kinds(b",;|\x02"), ",": _byte_kinds(b";|\x02")}


class SplitLists(NamedTuple):
    """List r has the items from ``offsets[r]`` up to ``offsets[r + 1]``."""

    items: Borrowed[Cells]
    offsets: Int64Array


def parse_lists(keys: Cells | UInt64Array, slots: UInt64Array, lists: Cells, decimal: str) -> ParsedVectors:
    """Return rows whose vectors are those lists."""
    items, offsets = split_lists(lists, decimal)
    values, show_values = parse_value_runs(items, offsets[:-1].astype(np.uint32), offsets, decimal)
    return ParsedVectors(keys, slots, values, offsets, show_values=show_values)


def split_lists(lists: Cells, decimal: str) -> SplitLists:
    """Split cells into their items. An empty item and inner brackets stay, and are then refused as numbers."""
    # An item and its delimiter take a byte at least.
    most_items = int((lists.ends - lists.starts).sum()) + len(lists.starts)
    starts, ends = _ITEM_BOUNDS.borrow(2 * most_items, np.uint32).reshape(2, -1)
    split = SplitLists(Cells(lists.text, starts, ends), np.zeros(len(lists.starts) + 1, np.int64))
    _split_lists(lists, _BYTE_KINDS[decimal], split.items, split.offsets)
    return split


def is_list(cell: bytes, decimal: str) -> bool:
    """Return whether a cell is a list of numbers, and cannot be one number that is written in another country's way."""
    if is_number(cell) or _GROUPED_DIGITS.fullmatch(cell):
        return False
    (text, starts, ends), offsets = split_lists(cells_from_bytes([cell]), decimal)
    count = offsets[1]
    if count < (1 if cell[:1] in _OPENING_BRACKETS else 2):
        return False
    return is_number(text[starts[0] : ends[0]].tobytes())


@inline
def _inside_brackets(lists: Cells, kinds: ByteArray, row: int) -> tuple[int, int]:
    """Return where a list's items start and end. A bracket that has no partner stays, as the list was cut short."""
    start = i64(lists.starts[row])
    end = i64(lists.ends[row])
    while True:
        while start < end and kinds[lists.text[start]] == _BLANK:
            start += 1
        while start < end and kinds[lists.text[end - 1]] == _BLANK:
            end -= 1
        if end - start < 2 or kinds[lists.text[start]] != _OPENING or kinds[lists.text[end - 1]] != _CLOSING:
            return start, end
        start += 1
        end -= 1


@kernel
def _split_lists(lists: Cells, kinds: ByteArray, items: Cells, offsets: Int64Array) -> None:
    text = lists.text
    count = 0
    for row in range(len(lists.starts)):
        position, end = _inside_brackets(lists, kinds, row)
        while position < end:
            items.starts[count] = position
            while position < end and kinds[text[u64(position)]] != _BLANK and kinds[text[u64(position)]] != _DELIMITER:
                position += 1
            items.ends[count] = position
            count += 1
            # Blanks, at most one delimiter, and blanks again lie before the next item.
            while position < end and kinds[text[u64(position)]] == _BLANK:
                position += 1
            if position < end and kinds[text[u64(position)]] == _DELIMITER:
                position += 1
            while position < end and kinds[text[u64(position)]] == _BLANK:
                position += 1
        offsets[row + 1] = count
