"""The start of a text file, from which its form is detected."""

import statistics
from collections.abc import Callable, Collection
from dataclasses import replace
from itertools import islice

from feedmill.errors import DataError, SettingsError, question
from feedmill.sources.files import SMALL_FILE_BYTES, InputFile
from feedmill.sources.splits import is_small
from feedmill.sources.text.blocks import block_from_bytes, block_loaders, read_small_file
from feedmill.sources.text.dialect import BLANKS, WHOLE_LINES, Dialect
from feedmill.sources.text.quoting import NOWHERE, find_open_quote
from feedmill.sources.text.rows import BlockRows
from feedmill.sources.text.scanner import syntax_of
from feedmill.sources.text.splitting import ESCAPE_DOUBT

#: A line's number, counted from 1, and its cells.
HeadRow = tuple[int, list[bytes]]

#: How many rows are evidence of what the columns hold.
SAMPLE_ROWS = 200
#: How many rows can stand above a header.
MAX_TITLE_ROWS = 5

# What a spreadsheet may pad the rows of a list with.
_LIST_SEPARATORS = ("\t", ";", ",", "|")
_ANY_LINES = Dialect(separator=BLANKS)
_HEAD_ROWS = 20
# Where rows are long, this many will do.
_MIN_HEAD_ROWS = 2
# More than any job takes in a row, so that a row of millions costs no more than it takes to refuse it.
_MAX_CELLS = 1 << 19
# Ever more is scanned while long rows, comments or blank lines leave too few rows.
_SAMPLE_SIZES = (1 << 12, SMALL_FILE_BYTES, 1 << 20, 16 << 20)


class FileHead:
    """The start of a text file, which a job's detector splits in the ways that it wants to try."""

    def __init__(self, file: InputFile) -> None:
        file.raise_unless_text()
        self.file = file
        self._known_rows: dict[tuple[Dialect, int], list[HeadRow]] = {}
        self._text, position, self._is_whole_file = _read_start(file, SMALL_FILE_BYTES)
        #: The byte of the file that its text starts at, after any byte order mark.
        self.position = position
        self.first_line = self._text[: self._text.find(b"\n")].partition(b"\r")[0]
        #: A small file's whole content, which then need not be read again.
        self.content = self._text if self._is_whole_file and is_small(file) else None

    def rows(self, dialect: Dialect, count: int = _HEAD_ROWS) -> list[HeadRow]:
        """Return the first rows in that dialect. There are fewer than ``count`` if they are long."""
        if (dialect, count) not in self._known_rows:
            self._known_rows[dialect, count] = self._split(dialect, count)
        return self._known_rows[dialect, count]

    def line(self, number: int) -> bytes:
        """Return a line as it is written. The first is number 1."""
        line = next(islice(_ANY_LINES.line_pattern.finditer(self._text), number - 1, None), None)
        return line[1] if line else b""

    def top(self, dialect: Dialect) -> bytes:
        """Return the title and the header as they are written."""
        return self._text[: dialect.skipped_bytes(self._text)]

    def starts_with(self, text: bytes) -> bool:
        return self._text.startswith(text)

    def contains(self, text: str) -> bool:
        wanted = text.encode()
        return wanted[0] in self._text and wanted in self._text  # Looking for one byte is many times faster.

    def question(self, line: int, doubt: str, advice: str) -> SettingsError:
        """Return the error for a line that has more than one reading."""
        return question(self.file.url, line, self.line(line), doubt, advice)

    def needs_escapes(self, dialect: Dialect) -> bool:
        """Whether some cell is well quoted, or the rows are of one width, only if a backslash escapes a quote."""
        if not self.contains('\\"'):
            return False
        block = block_from_bytes(self.file, 0, self._sample(SMALL_FILE_BYTES))
        rows = BlockRows(block, dialect)
        if rows.doubt == ESCAPE_DOUBT:
            return True
        is_ragged = len(set(rows.widths.tolist())) > 1
        return is_ragged and len(set(BlockRows(block, replace(dialect, escapes=True)).widths.tolist())) == 1

    def whole_line_dialect(self) -> Dialect:
        """Return the dialect in which each line is one cell, untouched."""
        if self._text.count(b"\n") == 1 and b"\r" in self._text.rstrip():
            raise DataError(f"{self.file.url} ends its lines with a bare CR. Save it with LF or CRLF.")
        return Dialect(separator=WHOLE_LINES)

    def list_dialect(self, headers: Collection[bytes], is_item: Callable[[bytes], bool]) -> Dialect:
        """Return the dialect of a list with an item on each line. It may have one of those headers, in any case."""
        options = self.file.text_options
        quotes = options.quoting != "none"
        dialect = Dialect(separator=self._list_separator(), quotes=quotes, escapes=options.quoting == "backslash")
        rows = [] if options.header is False else self.rows(dialect)
        for line, cells in rows[: MAX_TITLE_ROWS + 1]:
            if is_item(cells[0]):
                break
            if cells[0].lower() in headers:
                return replace(dialect, skip_lines=line)
        return dialect

    def _list_separator(self) -> str:
        """Return a separator that ends a line, as where a spreadsheet pads its rows. Others are part of an item."""
        last_characters = {line.rstrip()[-1:] for line in self._text[: _SAMPLE_SIZES[0]].splitlines()}
        padding = [separator for separator in _LIST_SEPARATORS if separator.encode() in last_characters]
        return self.file.text_options.separator or next(iter(padding), "\t")

    def _split(self, dialect: Dialect, count: int) -> list[HeadRow]:
        """Scan ever larger samples until one has enough rows, and return its first ones."""
        for size in _SAMPLE_SIZES:
            sample = self._sample(size)
            block = block_from_bytes(self.file, 0, sample)
            scanned = BlockRows(block, dialect)
            rows = _first_rows(scanned, sample, count)
            if self._is_whole_file and len(sample) == len(self._text):
                return rows
            if dialect.spans_lines:  # The lines of a cell that the sample cuts short are no rows.
                opening = find_open_quote(block.text, block.size, syntax_of(dialect, self.file.text_options), True)
                if opening != NOWHERE:
                    del rows[int(scanned.line_starts.searchsorted(opening, "right")) - 1 :]
            is_huge = bool(rows) and len(rows[-1][1]) == _MAX_CELLS
            if is_huge or len(rows) >= (count if size < SMALL_FILE_BYTES else _MIN_HEAD_ROWS):
                return rows
        if not rows:
            raise DataError(f"{self.file.url} has no row in its first {_SAMPLE_SIZES[-1] >> 20} MiB.")
        return rows

    def _sample(self, size: int) -> bytes:
        """Return the file's first ``size`` bytes and the rest of that line, reading more if need be."""
        if size > max(SMALL_FILE_BYTES, len(self._text)) and not self._is_whole_file:
            self._text, _, self._is_whole_file = _read_start(self.file, size)
        newline = self._text.find(b"\n", size)
        return self._text if newline < 0 else self._text[: newline + 1]


def filled_width(cells: list[bytes]) -> int:
    """Return the count of a row's cells, without the empty ones at its end."""
    width = len(cells)
    while width and not cells[width - 1]:
        width -= 1
    return width


def usual_width(rows: list[HeadRow], width: Callable[[list[bytes]], int] = filled_width) -> int:
    """Return the width that most rows have, so that a bad first row is rejected and not all the others."""
    widths = [width(cells) for _, cells in rows]
    if len(set(widths)) == 1:  # As is usual. Counting them would take longer than all the rest.
        return widths[0]
    return statistics.mode(widths)


def decode_names(cells: list[bytes]) -> list[str]:
    """Return a header's cells as text."""
    return [cell.decode(errors="replace") for cell in cells]


def _read_start(file: InputFile, size: int) -> tuple[bytes, int, bool]:
    """Return a file's lines up to about that size, their position, and whether they are all that it has."""
    if is_small(file) and file.is_local and file.is_plain:
        return *read_small_file(file), True
    loaders = block_loaders(file if is_small(file) else file.for_peeking(), size)
    load = next(loaders, None)
    if load is None:
        return b"", 0, True
    block = load()
    return block.lines(), block.position, next(loaders, None) is None


def _first_rows(rows: BlockRows, sample: bytes, count: int) -> list[HeadRow]:
    """Copy the first rows out of the scanner's buffers."""
    # The scanner has copied quoted cells to beyond the lines.
    text = rows.cells.text.tobytes() if b'"' in sample else sample
    starts = rows.cells.starts.data
    ends = rows.cells.ends.data
    first_rows = []
    cell_count = 0
    for line, first, width in zip(rows.lines.data[:count], rows.firsts.data, rows.widths.data, strict=False):
        cells = [text[starts[cell] : ends[cell]] for cell in range(first, first + min(width, _MAX_CELLS))]
        first_rows.append((line + 1, cells))
        cell_count += width
        if cell_count >= _MAX_CELLS:
            break
    return first_rows
