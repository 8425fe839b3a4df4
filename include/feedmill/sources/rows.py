"""Text files as batches of rows, with each bad row named by its file and line."""

import re
import statistics
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from feedmill.errors import DataError
from feedmill.runtime.arrays import Array, offsets_of, scratch
from feedmill.runtime.job import Run
from feedmill.runtime.rejects import BadRow
from feedmill.runtime.workers import Progress
from feedmill.sources.blocks import BLOCK_BYTES, Block, Piece, blocks_of, lines_before, piece_of_each
from feedmill.sources.files import InputFile
from feedmill.sources.scanner import NEWLINE, Cells, RowIndex, scan, scan_whole_lines

#: Separators that are not one character.
BLANKS = " "
WHOLE_LINES = "\n"
#: Those that are tried. A semicolon comes before a comma, which may then be a decimal one.
SEPARATORS = ("\t", ";", ",", BLANKS)

_HEAD_BYTES = 1 << 14
_HEAD_ROWS = 20
_NUMBER = re.compile(rb"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")


@dataclass(frozen=True, kw_only=True)
class Dialect:
    """How one file is written. A job adds what it has learnt of the file's columns."""

    separator: str
    #: Whether a cell may be in double quotes, as in CSV. It cannot span lines.
    quotes: bool = False
    #: Whether lines that start with ``#`` or ``%`` are comments.
    comments: bool = False
    #: How many lines at the top are no rows.
    skip_lines: int = 0


Layout = TypeVar("Layout", bound=Dialect)
Parsed = TypeVar("Parsed")


class Rows:
    """The rows of one block, less those that have been rejected.

    It lives in its thread's reused buffers: copy whatever must outlast the next block. ``cells.text`` is its own.
    """

    def __init__(self, block: Block, dialect: Dialect, worth_naming: int = 1) -> None:
        self.block = block
        self._worth_naming = worth_naming
        #: Their lines are counted from the start of the block.
        self.bad_rows: list[BadRow] = []

        def buffer(purpose: str) -> Array:
            return scratch(purpose, block.size + 2, np.uint32)

        self.cells = Cells(block.text, buffer("cell starts"), buffer("cell ends"))
        index = RowIndex(buffer("row firsts"), buffer("row lines"), buffer("row starts"))
        if dialect.separator == WHOLE_LINES:
            count, self.line_count = scan_whole_lines(self.cells, block.size, index)
        else:
            marks = ord(dialect.separator), dialect.quotes, dialect.comments
            count, self.line_count = scan(self.cells, block.size, *marks, index)
        skip = int(np.searchsorted(index.lines[:count], dialect.skip_lines)) if block.offset == 0 else 0
        #: How many rows there were before any was rejected.
        self.total = count - skip
        #: Each row's first cell, its count of cells, and its line in the block.
        self.firsts = index.firsts[skip:count]
        self.widths = index.firsts[skip + 1 : count + 1] - self.firsts
        self.lines = index.lines[skip:count]
        self._line_starts = index.line_starts[skip:count]

    def __len__(self) -> int:
        return len(self.firsts)

    def column(self, position: int) -> Array:
        """Return each row's cell at that position. Reject the rows that are too short first."""
        return self.firsts + np.uint32(position)

    def cell(self, row: int, position: int) -> bytes:
        cell = self.firsts[row] + position
        return self.cells.text[self.cells.starts[cell] : self.cells.ends[cell]].tobytes()

    def line(self, row: int) -> bytes:
        start = int(self._line_starts[row])
        limit = int(self._line_starts[row + 1]) if row + 1 < len(self) else self.block.size
        text = self.block.text[start:limit]
        return text[: int(np.argmax(text == NEWLINE)) or None].tobytes().rstrip(b"\r")

    def reject(self, bad: Array, cause: Callable[[int], str]) -> Array | slice:
        """Remove the rows that a mask marks. Returns an index that removes them from other arrays too."""
        if not bad.any():
            return slice(None)
        for row in np.flatnonzero(bad)[: self._worth_naming].tolist():
            text = self.line(row).decode(errors="backslashreplace")
            self.bad_rows.append(BadRow(self.block.file.url, int(self.lines[row]) + 1, text, cause(row)))
        good = ~bad
        self.firsts, self.widths = self.firsts[good], self.widths[good]
        self.lines, self._line_starts = self.lines[good], self._line_starts[good]
        return good

    def require_width(self, width: int, expected: str, trailing_separators: bool = True) -> None:
        """Reject the rows with another count of cells. Empty ones after the last need not count."""
        wrong = self.widths != width
        if trailing_separators and wrong.any():
            long = np.flatnonzero(self.widths > width)
            end = int(self.firsts[-1] + self.widths[-1])
            filled = offsets_of(self.cells.ends[:end] > self.cells.starts[:end])
            wrong[long] = filled[self.firsts[long] + self.widths[long]] > filled[self.firsts[long] + width]
        self.reject(wrong, lambda row: f"expected {expected}, but found {_fields(self.widths[row])}")


def _fields(count: int) -> str:
    return "1 field" if count == 1 else f"{count} fields"


class Head:
    """The first rows of a file, from which a job tells how the file is written."""

    def __init__(self, file: InputFile) -> None:
        self.file = file
        self._block: Block | None = None
        self._block_bytes = _HEAD_BYTES
        self._known: dict[Dialect, list[tuple[int, list[bytes]]]] = {}

    def rows(self, dialect: Dialect) -> list[tuple[int, list[bytes]]]:
        """Return the line number and the cells of each."""
        if dialect not in self._known:
            self._known[dialect] = self._split(dialect)
        return self._known[dialect]

    def _split(self, dialect: Dialect) -> list[tuple[int, list[bytes]]]:
        while True:
            if self._block is None:
                load = next(blocks_of(self.file.for_a_glance(), self._block_bytes), None)
                if load is None:
                    return []
                self._block = load()
            rows = Rows(self._block, dialect)
            if len(rows) > 1 or self._block.size < self._block_bytes - 3 or self._block_bytes >= BLOCK_BYTES:
                break
            self._block, self._block_bytes = None, BLOCK_BYTES  # The first rows or comments are long.
        text, starts, ends = (array.data for array in rows.cells)  # Far faster than numpy for one item at a time.
        return [
            (line + 1, [text[starts[cell] : ends[cell]].tobytes() for cell in range(first, first + width)])
            for line, first, width in zip(
                *(column[:_HEAD_ROWS].tolist() for column in (rows.lines, rows.firsts, rows.widths)), strict=True
            )
        ]

    def dialect(self, like: Dialect, separators: Iterable[str] = SEPARATORS) -> Dialect:
        """Return the dialect with the first separator that splits most of the rows, or else the last one."""
        for separator in separators:
            dialect = replace(like, separator=separator)
            rows = self.rows(dialect)
            if 2 * sum(_is_split(cells) for _, cells in rows) >= len(rows):
                break
        return dialect


def whole_lines(file: InputFile) -> Dialect:
    """Return the dialect in which each line is one cell, untouched."""
    dialect = Dialect(separator=WHOLE_LINES)
    if len(lines := Head(file).rows(dialect)) == 1 and b"\r" in lines[0][1][0]:
        raise DataError(f"{file.url} ends its lines with a bare CR. Save it with LF or CRLF.")
    return dialect


def is_number(cell: bytes) -> bool:
    return bool(_NUMBER.fullmatch(cell))


def _is_split(cells: list[bytes]) -> bool:
    """Whether a separator did its work. In ``1 2 0,5`` a comma does not: it leaves several numbers in a cell."""
    if len(cells) < 2:
        return False
    words = cells[0].split()
    return not (len(words) > 1 and all(map(is_number, [*words, cells[1]])))


def filled_width(cells: list[bytes]) -> int:
    """Return the count of a row's cells, without the empty ones at its end."""
    return max(place for place, cell in enumerate(cells, 1) if cell)


def usual_width(rows: list[tuple[int, list[bytes]]], width: Callable[[list[bytes]], int] = filled_width) -> int:
    """Return the width that most of a head's rows have, so that a bad first row gets the blame."""
    return statistics.mode(width(cells) for _, cells in rows)


def read_rows(
    run: Run,
    title: str,
    layouts: Iterable[tuple[InputFile, Layout]],
    parse: Callable[[Rows, Layout], Parsed],
    block_bytes: int = BLOCK_BYTES,
) -> Iterator[Parsed]:
    """Yield what ``parse`` makes of each block's rows, in order. It runs on all threads.

    Inside a round it reads only the run's share of the files.
    """
    layouts = list(layouts)
    own = piece_of_each([file for file, _ in layouts], run.share)
    pieces = [(piece, layout) for piece, (_, layout) in zip(own, layouts, strict=True) if piece]

    def work(chunk: tuple[Piece, Callable[[], Block], Layout]) -> tuple[Piece, Rows, Parsed]:
        piece, load, layout = chunk
        rows = Rows(load(), layout, run.rejects.worth_naming)
        return piece, rows, parse(rows, layout)

    chunks = ((piece, load, layout) for piece, layout in pieces for load in blocks_of(piece, block_bytes))
    size_is_known = all(piece.file.codec is None for piece, _ in pieces)
    progress = Progress(title, sum(p.stop - p.start for p, _ in pieces) / 1e6 if size_is_known else None, "MB")
    reading, lines_read, lines_skipped = None, 0, None
    for piece, rows, parsed in run.workers.map(work, chunks):
        if piece is not reading:
            reading, lines_read, lines_skipped = piece, 0, None
        for row in rows.bad_rows:
            lines_skipped = lines_before(piece, run.workers.check) if lines_skipped is None else lines_skipped
            row.line = lines_skipped + lines_read + (row.line or 0)
        run.rejects.add(rows.total, sorted(rows.bad_rows, key=lambda row: row.line or 0))
        lines_read += rows.line_count
        progress.advance(rows.block.size / 1e6)
        yield parsed
    progress.finish()
