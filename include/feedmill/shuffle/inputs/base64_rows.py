"""Checking rows of base64 and a label, and turning URL-safe base64 into the standard alphabet (RFC 4648)."""

from typing import NamedTuple

import numpy as np

from feedmill.compute.arrays import ByteArray, Padded, UInt32Array, UInt64Array
from feedmill.compute.intrinsics import bytes_between
from feedmill.compute.kernels import i64, inline, kernel, u64
from feedmill.sources.text.rows import BlockRows
from feedmill.sources.values.cells import Cells
from feedmill.sources.values.characters import MINUS, PLUS
from feedmill.sources.values.digits import parse_unsigned

_SLASH, _UNDERSCORE, _EQUALS = b"/_="
_NINE, _UPPER_A, _UPPER_Z, _LOWER_A, _LOWER_Z = b"9AZaz"

# ``bytes_between`` tests this many bytes at once.
_VECTOR_BYTES = 64
# Base64 comes in groups of four characters. The last group may end in up to two "=".
_GROUP_SIZE = 4
_MAX_EQUALS = 2

# A row's status. Those after _REWRITTEN are errors.
_GOOD, _REWRITTEN, _BAD_LABEL, _BAD_ALPHABET, _BAD_LENGTH = range(5)
_CAUSES = {
    _BAD_LABEL: "expected a label of decimal digits, below 2^64",
    _BAD_ALPHABET: "expected base64, but found a character outside its alphabet",
    _BAD_LENGTH: "expected base64, but its length is not a positive multiple of 4: it is cut short, or lacks its =",
}


class CheckedRows(NamedTuple):
    #: The value of each good row's label.
    labels: UInt64Array
    #: Whether any base64 was URL-safe, so that the block's text now differs from its file's.
    rewritten: bool


def check_rows(rows: BlockRows, width: int, body_column: int, label_column: int) -> CheckedRows:
    """Reject the rows that are not base64 and a label, and standardise the base64 of the others in place."""
    expected = "base64 and a label, with a TAB between them" if width == 2 else f"{width} fields, as in the header"
    rows.require_width(width, expected)
    labels = np.empty(len(rows), np.uint64)
    statuses = np.empty(len(rows), np.uint8)
    _check_cells(rows.cells, rows.column(body_column), rows.column(label_column), labels, statuses)
    good = rows.reject(statuses > _REWRITTEN, lambda row: _CAUSES[statuses[row]])
    rewritten = bool((statuses == _REWRITTEN).any())
    return CheckedRows(labels[good], rewritten)


@inline
def _standard_characters(text: Padded[ByteArray], start: int) -> int:
    """Return a bit for each of 64 bytes, set if it is a letter, a digit, "+" or "/"."""
    letters = bytes_between(text, start, _UPPER_A, _UPPER_Z) | bytes_between(text, start, _LOWER_A, _LOWER_Z)
    # In ASCII the slash stands right before the digits.
    slash_and_digits = bytes_between(text, start, _SLASH, _NINE)
    return letters | slash_and_digits | bytes_between(text, start, PLUS, PLUS)


@inline
def _url_safe_characters(text: Padded[ByteArray], start: int) -> int:
    """Return a bit for each of 64 bytes, set if it is "-" or "_"."""
    return bytes_between(text, start, MINUS, MINUS) | bytes_between(text, start, _UNDERSCORE, _UNDERSCORE)


@inline
def _end_without_equals(text: ByteArray, start: int, end: int) -> int:
    earliest = max(start, end - _MAX_EQUALS)
    while end > earliest and text[end - 1] == _EQUALS:
        end -= 1
    return end


@inline
def _standardise(text: ByteArray, start: int, end: int) -> None:
    """Replace the URL-safe characters. Every byte is stored again, so that the loop needs no branch."""
    for position in range(start, end):
        byte = text[u64(position)]
        standard = PLUS if byte == MINUS else byte
        text[u64(position)] = _SLASH if byte == _UNDERSCORE else standard


@inline
def _check_base64(text: Padded[ByteArray], start: int, end: int) -> int:
    """Return the status of one cell, and standardise it if it is good and URL-safe."""
    data_end = _end_without_equals(text, start, end)
    is_url_safe = False
    for position in range(start, data_end, _VECTOR_BYTES):
        bytes_beyond = max(0, position + _VECTOR_BYTES - data_end)
        in_cell = ~u64(0) >> u64(bytes_beyond)
        unusual = in_cell & ~_standard_characters(text, position)
        if unusual:
            if unusual & ~_url_safe_characters(text, position):
                return _BAD_ALPHABET
            is_url_safe = True
    if start == end or (end - start) % _GROUP_SIZE != 0:
        return _BAD_LENGTH
    if not is_url_safe:
        return _GOOD
    _standardise(text, start, data_end)
    return _REWRITTEN


@kernel
def _check_cells(
    cells: Cells, body_cells: UInt32Array, label_cells: UInt32Array, labels: UInt64Array, statuses: ByteArray
) -> None:
    """Fill in each row's label and status."""
    text, starts, ends = cells
    for row in range(len(body_cells)):
        label_cell = label_cells[row]
        label, is_valid = parse_unsigned(text, i64(starts[label_cell]), i64(ends[label_cell]))
        labels[row] = label
        if is_valid:
            body_cell = body_cells[row]
            statuses[row] = _check_base64(text, i64(starts[body_cell]), i64(ends[body_cell]))
        else:
            statuses[row] = _BAD_LABEL
