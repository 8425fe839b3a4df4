"""The rows of a block of text, with each bad one named by its file and line."""

import codecs
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from feedmill.compute.arrays import BoolArray, Borrowed, Int64Array, Scratch, UInt32Array
from feedmill.errors import SettingsError, question, setting
from feedmill.sources.bad_rows import BadRow
from feedmill.sources.text.blocks import TextBlock
from feedmill.sources.text.dialect import WHOLE_LINES, Dialect
from feedmill.sources.text.markers import empty_marked_cells, find_rows_of_names
from feedmill.sources.text.scanner import RowIndex, scan, scan_whole_lines, syntax_of
from feedmill.sources.text.splitting import ESCAPE_DOUBT, NO_DOUBT
from feedmill.sources.values.cells import Cells, cells_from_bytes
from feedmill.sources.values.missing import missing_markers

_FIRST_NON_ASCII = 0x80
_SCANNER_BUFFERS = Scratch()
# A repeated header is looked for by this many of its names.
_SOUGHT_NAMES = 8
# Besides the scanner's doubts: a header is repeated in another order.
_ORDER_DOUBT = -1


class _Rejection(NamedTuple):
    line: int
    line_start: int
    cause: str


class BlockRows:
    """The rows of one block, less those that have been rejected.

    Its arrays are borrowed from its thread's buffers, so copy what must outlast the next block. Only ``cells.text``
    is the block's own.

    :param max_named: How many rows each call of ``reject`` keeps a message for.
    """

    def __init__(self, block: TextBlock, dialect: Dialect, max_named: int = 1) -> None:
        self.block = block
        self._dialect = dialect
        self._max_named = max_named
        self._rejections: list[_Rejection] = []
        #: How many lines of its split come before the block. The reader sets it, as only it has come through them.
        self.lines_before = 0
        self.repeated_headers = 0

        # Each byte could end a cell and a row. Only the pages that the scanner reaches take memory.
        buffers = _SCANNER_BUFFERS.borrow(5 * (block.size + 2), np.uint32).reshape(5, -1)
        self.cells: Borrowed[Cells] = Cells(block.text, buffers[0], buffers[1])
        index = RowIndex(buffers[2], buffers[3], buffers[4])
        options = block.file.text_options
        #: What the scanner found in doubt about the quotes, if anything.
        self.doubt = NO_DOUBT
        row_in_doubt = 0
        if dialect.separator == WHOLE_LINES:
            count, self.line_count = scan_whole_lines(self.cells, block.size, index)
        else:
            syntax = syntax_of(dialect, options)
            count, self.line_count, self.doubt, row_in_doubt = scan(self.cells, block.size, syntax, index)
        self._place_in_doubt = (int(index.lines[row_in_doubt]), int(index.line_starts[row_in_doubt]))
        if dialect.has_missing:
            markers = _as_cells(*missing_markers(options))
            empty_marked_cells(self.cells, int(index.firsts[count]), block.size, markers)

        skipped = 0
        # Small files have lost their top lines before they are joined.
        if dialect.skip_lines and block.offset == 0 and not block.members:
            skipped = int(index.lines[:count].searchsorted(dialect.skip_lines))
        #: How many rows there were before any was rejected.
        self.total = count - skipped
        #: Each row's first cell.
        self.firsts: Borrowed[UInt32Array] = index.firsts[skipped:count]
        #: Each row's count of cells.
        self.widths: UInt32Array = index.firsts[skipped + 1 : count + 1] - self.firsts
        #: Each row's line in the block, counted from 0.
        self.lines: Borrowed[UInt32Array] = index.lines[skipped:count]
        #: Where each row's line starts in the text.
        self.line_starts: Borrowed[UInt32Array] = index.line_starts[skipped:count]

    def __len__(self) -> int:
        return len(self.firsts)

    @property
    def decimal(self) -> str:
        """The decimal mark that the user has set."""
        return self.block.file.text_options.decimal

    def column(self, position: int) -> UInt32Array:
        """Return each row's cell at that position. Reject the rows that are too short first."""
        return self.firsts + np.uint32(position)

    def cell(self, row: int, position: int) -> bytes:
        cell = self.firsts[row] + position
        return self.cells.text[self.cells.starts[cell] : self.cells.ends[cell]].tobytes()

    def line(self, row: int) -> bytes:
        """Return a row as it is written, without its line's end."""
        return self._line_at(int(self.line_starts[row]))

    def filled_widths(self) -> Int64Array:
        """Count each row's cells, without the empty ones at its end."""
        _, starts, ends = self.cells
        widths = self.widths.astype(np.int64)
        last_cells = self.firsts + widths - 1
        if (starts.take(last_cells) < ends.take(last_cells)).all():
            return widths
        cell_count = last_cells[-1] + 1
        filled_cells = np.flatnonzero(starts[:cell_count] < ends[:cell_count])
        last_filled_cells = np.append(-1, filled_cells)[np.searchsorted(filled_cells, last_cells, "right")]
        # A row of only missing values counts as one empty cell.
        return np.maximum(last_filled_cells - self.firsts + 1, 1)

    def reject(self, bad: BoolArray, cause: Callable[[int], str]) -> BoolArray | slice:
        """Remove the rows that a mask marks. Returns an index that removes them from other arrays too.

        :param cause: Says what is wrong with a row, given its index before the removal.
        """
        if not bad.any():
            return slice(None)
        for row in np.flatnonzero(bad)[: self._max_named].tolist():
            self._rejections.append(_Rejection(int(self.lines[row]), int(self.line_starts[row]), cause(row)))
        return self._keep(~bad)

    def _keep(self, good: BoolArray) -> BoolArray:
        self.firsts = self.firsts[good]
        self.widths = self.widths[good]
        self.lines = self.lines[good]
        self.line_starts = self.line_starts[good]
        return good

    def require_width(self, width: int, expected: str, trailing_separators: bool = True) -> None:
        """Reject the rows with another count of cells.

        :param expected: What a row should hold, for the message.
        :param trailing_separators: Whether a row may have empty cells after those.
        """
        wrong = self.widths != width
        if trailing_separators and wrong.any():
            wrong = (self.widths < width) | (self.filled_widths() > width)

        def cause(row: int) -> str:
            message = f"expected {expected}, but found {describe_fields(self.widths[row])}"
            line = self.line(row)
            if self._dialect.spans_lines and b'\\"' in line and not self._dialect.escapes:
                self._doubt_escapes(row)
            if self._dialect.quotes and line.count(b'"') % 2 == 1:
                reach = "within 100 kB" if self._dialect.spans_lines else "on its line"
                message += f" (a quoted cell must close {reach})"
            return message

        self.reject(wrong, cause)

    def skip_repeated_headers(self) -> None:
        """Leave out the rows that repeat the header, as where ``cat`` has joined files."""
        header = list(self._dialect.header)
        if not header:
            return
        found = np.empty(len(self), np.uint32)
        count = find_rows_of_names(self.cells, self.firsts, self.widths, _as_cells(*header[:_SOUGHT_NAMES]), found)
        repeats = []
        for row in found[:count].tolist():
            cells = [self.cell(row, position) for position in range(self.widths[row])]
            if cells[0].startswith(codecs.BOM_UTF8):
                cells[0] = cells[0].removeprefix(codecs.BOM_UTF8).strip(b'"')
            if cells == header:
                repeats.append(row)
            elif sorted(cells) == sorted(header):
                self._set_doubt(_ORDER_DOUBT, row)
        if repeats:
            is_data = np.ones(len(self), np.bool_)
            is_data[repeats] = False
            self._keep(is_data)
            self.total -= len(repeats)
            self.repeated_headers = len(repeats)

    def question(self, lines_before_split: int) -> SettingsError:
        """Return the question about the row that is in doubt."""
        row = self.bad_row(*self._place_in_doubt, cause="")
        if self.doubt == _ORDER_DOUBT:
            doubt = "the header stands here again, with its columns in another order"
            advice = "Keep such files apart, as each may have its own header."
        elif self.doubt == ESCAPE_DOUBT:
            doubt = "a backslash could escape a quote here"
            advice = (
                f"Set {setting('quoting', 'backslash')} if it does, as in Spark's CSV, or {setting('quoting', 'csv')}."
            )
        else:
            doubt = "a quote here could start a cell with line breaks, or be part of the text"
            advice = f"Set {setting('quoting', 'csv')} if cells are quoted, or {setting('quoting', 'none')}."
        return question(row.file, lines_before_split + (row.line or 0), row.text, doubt, advice)

    def _doubt_escapes(self, row: int) -> None:
        if self.block.file.text_options.quoting is None:
            self._set_doubt(ESCAPE_DOUBT, row)

    def _set_doubt(self, doubt: int, row: int) -> None:
        if self.doubt == NO_DOUBT:
            self.doubt = doubt
            self._place_in_doubt = (int(self.lines[row]), int(self.line_starts[row]))

    def require_utf8(self) -> None:
        """Reject the rows that are not UTF-8. Another encoding would silently give other ids and keys."""
        text = self.block.text[: self.block.size]
        if text.max(initial=0) < _FIRST_NON_ASCII or is_utf8(text.data):
            return
        bad = np.array([not self._is_utf8(row) for row in range(len(self))], np.bool_)
        self.reject(bad, lambda _: 'expected UTF-8 (or set encoding, such as to "cp1252", "gbk" or "bytes")')

    def _is_utf8(self, row: int) -> bool:
        line = self.line(row)
        if self._dialect.spans_lines and b'"' in line:
            return all(is_utf8(self.cell(row, position)) for position in range(self.widths[row]))
        return is_utf8(line)

    def bad_rows(self) -> list[BadRow]:
        """Return the rejected rows, in the file's order."""
        return [self.bad_row(*rejection) for rejection in sorted(self._rejections)]

    def bad_row(self, line: int, line_start: int, cause: str) -> BadRow:
        """Name the row that has that line in the block. It can be called after the buffers have been used again."""
        block = self.block
        text = self._line_at(line_start).decode(errors="backslashreplace")
        if not block.members:
            return BadRow(block.file.url, self.lines_before + line + 1, text, cause)
        member = block.member_at(line_start)
        lines_above = self._dialect.line_pattern.findall(block.text.data, member.start, line_start)
        return BadRow(member.file.url, member.skipped_lines + len(lines_above) + 1, text, cause)

    def _line_at(self, start: int) -> bytes:
        match = self._dialect.line_pattern.match(self.block.text.data, start)
        assert match  # A block ends with a newline.
        return match[1].rstrip(b"\r")


@lru_cache(maxsize=64)
def _as_cells(*words: bytes) -> Cells:
    return cells_from_bytes(list(words))


def is_utf8(text: bytes | memoryview) -> bool:
    try:
        str(text, "utf-8")
    except UnicodeDecodeError:
        return False
    return True


def describe_fields(count: int) -> str:
    """Return a count of fields in words, for a message."""
    return "1 field" if count == 1 else f"{count:,} fields"
