"""Checking what a generator made for anything that Paddle would abort on or misread, and learning its slots."""

import logging
import math
from dataclasses import dataclass, replace

import numpy as np

from feedmill.errors import DataError
from feedmill.runtime.arrays import Array
from feedmill.runtime.intrinsics import copy_bytes
from feedmill.runtime.kernels import f32, i64, inline, kernel
from feedmill.slots.proto import SMALLEST_KEPT, SlotShape
from feedmill.slots.samples import Samples
from feedmill.sources.blocks import PADDING, block_of
from feedmill.sources.files import LOCAL, InputFile
from feedmill.sources.numbers import FLOAT32_MAX, LETTER_E, POINT, parse_float, parse_unsigned
from feedmill.sources.rows import BLANKS, Dialect, Rows
from feedmill.sources.scanner import NEWLINE, SPACE, Cells

log = logging.getLogger(__name__)

_FLOAT, _ZERO, _EMPTY, _NOT_NUMBER, _NOT_ID = (1 << bit for bit in range(5))
_CAUSES = {
    _EMPTY: "is empty, which aborts Paddle",
    _NOT_NUMBER: "has a value that is not a finite number",
    _NOT_ID: "has an integer outside 0 to 2^64 - 1, which Paddle would misread",
}
_NOWHERE = InputFile(LOCAL, "", 0, "")


@inline
def _marks_of(text: Array, start: int, end: int) -> int:
    value, is_id = parse_unsigned(text, start, end)
    if is_id:
        return _ZERO if value == 0 else 0
    number = parse_float(text, start, end)
    if math.isnan(number) or abs(f32(number)) > FLOAT32_MAX:
        return _NOT_NUMBER
    for at in range(start, end):
        if text[at] == POINT or text[at] | 0x20 == LETTER_E:
            return _FLOAT | (_ZERO if abs(number) < SMALLEST_KEPT else 0)
    return _NOT_ID


@kernel
def _inspect(cells: Cells, firsts: Array, widths: Array, sizes: Array, marks: Array) -> None:
    """Note each slot's count of values and what kinds they are, for each line."""
    text, starts, ends = cells
    for row in range(len(firsts)):
        cell, stop = i64(firsts[row]), i64(firsts[row] + widths[row])
        for slot in range(sizes.shape[1]):
            count = i64(parse_unsigned(text, i64(starts[cell]), i64(ends[cell]))[0]) if cell < stop else 0
            sizes[row, slot] = count = min(max(count, 0), max(stop - cell - 1, 0))
            marks[row, slot] = 0 if count else _EMPTY
            for value in range(cell + 1, cell + 1 + count):
                marks[row, slot] |= _marks_of(text, i64(starts[value]), i64(ends[value]))
            cell += 1 + count


@kernel
def _join(cells: Cells, firsts: Array, widths: Array, out: Array) -> int:
    """Write lines again with single spaces, whatever blanks came with the values."""
    at = 0
    for row in range(len(firsts)):
        for cell in range(firsts[row], firsts[row] + widths[row]):
            size = i64(cells.ends[cell]) - i64(cells.starts[cell])
            copy_bytes(out, at, cells.text, cells.starts[cell], size)
            out[at + size] = SPACE
            at += size + 1
        out[at - 1] = NEWLINE
    return at


@dataclass(frozen=True)
class Checked:
    """The lines of the good input rows, and for each slot their least and greatest size and all their marks."""

    names: list[str]
    count: int
    lines: Array
    least: Array
    most: Array
    marks: Array


def check_samples(samples: Samples) -> Checked | None:
    """Add to ``samples.faults``, and return what is left, if anything. A bad row loses all of its samples."""
    if not samples.rows:
        return None
    lines = Rows(block_of(_NOWHERE, 0, samples.text), Dialect(separator=BLANKS))
    shape = len(lines), len(samples.names)
    sizes, marks = np.empty(shape, np.int64), np.empty(shape, np.uint8)
    _inspect(lines.cells, lines.firsts, lines.widths, sizes, marks)
    for line in np.flatnonzero(lines.widths != samples.widths):
        samples.faults.setdefault(samples.rows[line], "a value is blank, or is several words")
    # A negative integer is at home among floats.
    marks[:, (marks & _FLOAT).any(axis=0)] &= ~np.uint8(_NOT_ID)
    for line, slot in np.argwhere(marks >= _EMPTY):
        cause = next(cause for mark, cause in _CAUSES.items() if marks[line, slot] & mark)
        samples.faults.setdefault(samples.rows[line], f"slot {samples.names[slot]} {cause}")
    good = ~np.isin(samples.rows, list(samples.faults))
    if not good.any():
        return None
    out = np.empty(len(samples.text) + PADDING, np.uint8)
    size = _join(lines.cells, lines.firsts[good], lines.widths[good], out)
    slot_marks = np.bitwise_or.reduce(marks[good]) | (np.bitwise_or.reduce(marks) & _FLOAT)
    return Checked(
        samples.names, int(good.sum()), out[:size], sizes[good].min(axis=0), sizes[good].max(axis=0), slot_marks
    )


class SlotSurvey:
    """What all the samples so far say of the slots."""

    def __init__(self) -> None:
        self._all: Checked | None = None

    def add(self, checked: Checked, place: str) -> None:
        known = self._all or checked
        if checked.names != known.names:
            raise DataError(f"{place}: expected the slots {known.names}, as before, but got {checked.names}.")
        least, most = np.minimum(known.least, checked.least), np.maximum(known.most, checked.most)
        self._all = replace(checked, least=least, most=most, marks=known.marks | checked.marks)

    def shapes(self) -> list[SlotShape]:
        """A slot whose size never varies is dense, so that Paddle keeps its zeros."""
        if self._all is None:
            return []
        shapes = []
        for name, least, most, marks in zip(
            self._all.names, self._all.least, self._all.most, self._all.marks, strict=True
        ):
            shapes.append(
                SlotShape(name, "float" if marks & _FLOAT else "uint64", int(most) if least == most else None)
            )
            if least != most and marks & _ZERO:
                log.warning("Slot %s is sparse and has zeros, which Paddle's InMemoryDataset drops.", name)
        return shapes
