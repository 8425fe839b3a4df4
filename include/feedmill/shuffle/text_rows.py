"""Reading and checking rows of base64 and labels, or whole lines."""

import posixpath
from dataclasses import dataclass

import numpy as np

from feedmill.errors import MissingError, SettingsError
from feedmill.runtime.arrays import Array, distinct
from feedmill.runtime.intrinsics import bytes_between
from feedmill.runtime.kernels import i64, inline, kernel, u64
from feedmill.shuffle.order import RowBatch
from feedmill.shuffle.settings import FILE_LIST
from feedmill.sources.files import InputFile
from feedmill.sources.inputs import Inputs, Origin
from feedmill.sources.numbers import parse_unsigned
from feedmill.sources.rows import Dialect, Head, Rows, filled_width, whole_lines
from feedmill.sources.scanner import Cells

_PLUS, _MINUS, _SLASH, _UNDERSCORE, _EQUALS = b"+-/_="
_NINE, _UPPER_A, _UPPER_Z, _LOWER_A, _LOWER_Z = b"9AZaz"

_GOOD, _BAD_LABEL, _BAD_ALPHABET, _BAD_LENGTH = range(4)
_CAUSES = {
    _BAD_LABEL: "expected a label of decimal digits, below 2^64",
    _BAD_ALPHABET: "expected base64, but found a character outside its alphabet",
    _BAD_LENGTH: "expected base64, but its length is not a positive multiple of 4, as if it were cut short",
}


@dataclass(frozen=True, kw_only=True)
class RowLayout(Dialect):
    #: None for whole lines.
    label_column: int | None


def listed_files(origin: Origin, file_list: str, inputs: Inputs) -> list[InputFile]:
    """Return the files that a folder's file list names or, if it has none, all of its files."""
    listing = next((f for f in origin.files if f.path == posixpath.join(origin.path or "", file_list)), None)
    if listing is None:
        if file_list != FILE_LIST:
            raise MissingError(f"There is no {file_list} in {origin.path}.")
        return origin.files
    files = []
    for number, line in enumerate(listing.read().decode("utf-8-sig", "surrogateescape").splitlines(), 1):
        if name := line.strip():
            file = inputs.file(listing.fs, posixpath.join(origin.path or "", name))
            if file is None:
                raise MissingError(f"{listing.url} line {number} names {name!r}, which does not exist.")
            files.append(file)
    return files


def layout_of(file: InputFile, layout: str) -> RowLayout:
    if layout == "lines":
        return RowLayout(**vars(whole_lines(file)), label_column=None)
    head = Head(file)
    found = head.dialect(Dialect(separator="\t", quotes=True))
    if layout == "auto":
        pairs = [cells for _, cells in head.rows(found) if filled_width(cells) == 2]
        first, last = (sum(cells[column].isdigit() for cells in pairs) for column in (0, 1))
        if first == last != 0:
            raise SettingsError(
                f"{file.url}: either column could be the label. Set layout to label_first or label_last."
            )
        layout = "label_last" if last > first else "label_first"
    return RowLayout(separator=found.separator, quotes=True, label_column=int(layout == "label_last"))


@inline
def _check_base64(text: Array, start: int, end: int) -> int:
    """Check one cell, 64 bytes at a time, and turn it into the standard alphabet if it is good."""
    stop = end
    while stop > max(start, end - 2) and text[stop - 1] == _EQUALS:
        stop -= 1
    url_safe = u64(0)
    for at in range(start, stop, 64):
        others = ~u64(0) >> u64(max(0, at + 64 - stop))
        others &= ~(bytes_between(text, at, _UPPER_A, _UPPER_Z) | bytes_between(text, at, _LOWER_A, _LOWER_Z))
        others &= ~(bytes_between(text, at, _SLASH, _NINE) | bytes_between(text, at, _PLUS, _PLUS))
        if others:
            marks = bytes_between(text, at, _MINUS, _MINUS) | bytes_between(text, at, _UNDERSCORE, _UNDERSCORE)
            if others & ~marks:
                return _BAD_ALPHABET
            url_safe |= others
    if start == end or (end - start) % 4:
        return _BAD_LENGTH
    if url_safe:
        for at in range(start, stop):
            byte = text[u64(at)]
            text[u64(at)] = _PLUS if byte == _MINUS else _SLASH if byte == _UNDERSCORE else byte
    return _GOOD


@kernel
def _check_rows(cells: Cells, bodies: Array, labels: Array, classes: Array, faults: Array) -> None:
    text, starts, ends = cells
    for row in range(len(bodies)):
        classes[row], valid = parse_unsigned(text, i64(starts[labels[row]]), i64(ends[labels[row]]))
        start, end = i64(starts[bodies[row]]), i64(ends[bodies[row]])
        faults[row] = _check_base64(text, start, end) if valid else _BAD_LABEL


def parse_rows(rows: Rows, layout: RowLayout) -> tuple[RowBatch, Array]:
    """Return a block's good rows, and the classes among them."""
    text, starts, ends = rows.cells
    if layout.label_column is None:
        no_label = np.zeros(len(rows), np.uint32)
        return RowBatch(text, starts[rows.firsts], ends[rows.firsts], no_label, no_label), np.empty(0, np.uint64)
    rows.require_width(2, "base64 and a label, with a TAB between them")
    bodies, labels = rows.column(1 - layout.label_column), rows.column(layout.label_column)
    classes, faults = np.empty(len(rows), np.uint64), np.empty(len(rows), np.uint8)
    _check_rows(rows.cells, bodies, labels, classes, faults)
    good = rows.reject(faults != _GOOD, lambda row: _CAUSES[faults[row]])
    bodies, labels = bodies[good], labels[good]
    batch = RowBatch(text, starts.take(bodies), ends.take(bodies), starts.take(labels), ends.take(labels))
    return batch, distinct(classes[good])
