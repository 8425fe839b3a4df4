"""The one scanner, which splits a block of text into rows and cells for every job.

It compares 64 bytes at a time with each special character, which gives masks with a bit for each byte, and then
visits only the set bits. That is the first stage of G. Langdale and D. Lemire, "Parsing Gigabytes of JSON per
Second", The VLDB Journal, 2019. Only a line with a quote, or with a blank to trim, is split again byte by byte,
by ``splitting.py``.
"""

from typing import NamedTuple

from feedmill.compute.arrays import ByteArray, Padded, UInt32Array
from feedmill.compute.intrinsics import bytes_between, prefetch, trailing_zeros
from feedmill.compute.kernels import inline, kernel, u64
from feedmill.core.text_options import TextOptions
from feedmill.sources.text.dialect import Dialect
from feedmill.sources.text.quoting import WINDOW_BYTES, Syntax
from feedmill.sources.text.splitting import NO_DOUBT, is_comment, split_row
from feedmill.sources.values.cells import Cells
from feedmill.sources.values.characters import NEWLINE, QUOTE, RETURN, SPACE, TAB

_PREFETCH_BYTES = 1024


class RowIndex(NamedTuple):
    """Row r has the cells from ``firsts[r]`` up to ``firsts[r + 1]``."""

    firsts: UInt32Array
    #: The row's line in the block, counted from 0.
    lines: UInt32Array
    #: Where that line starts in the text.
    line_starts: UInt32Array


def syntax_of(dialect: Dialect, options: TextOptions) -> Syntax:
    separator = dialect.separator.encode()
    return Syntax(
        separator=int.from_bytes(separator, "little", signed=len(separator) == 8),
        separator_size=len(separator),
        quotes=dialect.quotes,
        escapes=dialect.escapes,
        spans_lines=dialect.spans_lines,
        comments=dialect.comments,
        is_guessed=options.quoting is None,
    )


@inline
def _matches(text: Padded[ByteArray], window: int, byte: int) -> int:
    """Return the mask of where a byte stands in the window that starts at ``window``."""
    return bytes_between(text, window, byte, byte)


@inline
def _within_text(window: int, size: int) -> int:
    """Return the mask of a window's bytes that come before the text's end."""
    return ~u64(0) >> u64(max(0, window + WINDOW_BYTES - size))


@inline
def _ends_line(text: Padded[ByteArray], position: int) -> int:
    """Return 1 if a line ends here. The CR of a CRLF leaves the counting to its LF, which then ends an empty line."""
    byte = text[u64(position)]
    return 1 if byte == NEWLINE or (byte == RETURN and text[u64(position + 1)] != NEWLINE) else 0


@inline
def _is_row(cells: Cells, first_cell: int, stop_cell: int, line_start: int, comments: bool) -> bool:
    """Whether a line is neither a comment nor all empty cells."""
    text, starts, ends = cells
    if comments and is_comment(text, line_start):
        return False
    for cell in range(first_cell, stop_cell):  # noqa: SIM110 (numba has no generators)
        if ends[u64(cell)] > starts[u64(cell)]:
            return True
    return False


@inline
def _is_blank_line(text: Padded[ByteArray], line_start: int, line_end: int) -> bool:
    position = line_start
    while position < line_end and (text[position] == SPACE or text[position] == TAB):
        position += 1
    return position == line_end


@kernel
def scan(cells: Cells, size: int, syntax: Syntax, index: RowIndex) -> tuple[int, int, int, int]:
    """Fill ``cells`` and ``index`` from the lines in ``cells.text[:size]``. A line ends with LF, CRLF or CR.

    Returns the counts of rows and of lines, and the first doubt about quotes with the row that it is in.
    """
    text, starts, ends = cells
    has_long_separator = syntax.separator_size > 1
    separator = NEWLINE if has_long_separator else syntax.separator
    splits_on_blanks = separator == SPACE
    # With any other separator this repeats the line ends, which costs less than a branch.
    second_separator = TAB if splits_on_blanks else NEWLINE
    row = 0
    line = 0
    line_start = 0
    cell = 0
    cell_start = 0
    first_cell = 0
    first_doubt = NO_DOUBT
    row_in_doubt = 0
    was_irregular = has_long_separator  # Whether this line had a quote or a blank in an earlier window.
    window = 0
    while window < size:
        prefetch(text, window + _PREFETCH_BYTES)
        next_window = window + WINDOW_BYTES
        within_text = _within_text(window, size)
        line_ends = (_matches(text, window, NEWLINE) | _matches(text, window, RETURN)) & within_text
        separators = (_matches(text, window, separator) | _matches(text, window, second_separator)) & within_text
        cell_ends = separators | line_ends
        irregular = (_matches(text, window, SPACE) | _matches(text, window, TAB)) & ~cell_ends
        if syntax.quotes:
            irregular |= _matches(text, window, QUOTE)

        while cell_ends:
            bit = trailing_zeros(cell_ends)
            cell_ends &= cell_ends - u64(1)  # Clears that bit.
            cell_end = window + bit
            starts[u64(cell)] = cell_start
            ends[u64(cell)] = cell_end
            # Between two blanks there is no cell, so the next one overwrites this.
            cell += 1 if cell_end > cell_start or not splits_on_blanks else 0
            cell_start = cell_end + 1

            if (line_ends >> u64(bit)) & u64(1):
                row_line = line
                before_line_end = (u64(1) << u64(bit)) - u64(1)
                if irregular & before_line_end or was_irregular:
                    cell, row_end, doubt = split_row(cells, first_cell, line_start, cell_end, size, syntax)
                    irregular &= ~before_line_end
                    was_irregular = has_long_separator
                    if doubt != NO_DOUBT and first_doubt == NO_DOUBT:
                        first_doubt = doubt
                        row_in_doubt = row
                    if row_end > cell_end:  # A cell has line breaks, so the windows start anew after its row.
                        for position in range(cell_end, row_end):
                            line += _ends_line(text, position)
                        cell_end = row_end
                        cell_start = row_end + 1
                        next_window = cell_start
                        cell_ends = u64(0)
                        irregular = u64(0)
                if _is_row(cells, first_cell, cell, line_start, syntax.comments):
                    index.firsts[u64(row)] = first_cell
                    index.lines[u64(row)] = row_line
                    index.line_starts[u64(row)] = line_start
                    row += 1
                    first_cell = cell
                line += _ends_line(text, cell_end)
                cell = first_cell
                line_start = cell_start
        if irregular:
            was_irregular = True
        window = next_window
    index.firsts[row] = first_cell
    return row, line, first_doubt, row_in_doubt


@kernel
def scan_whole_lines(cells: Cells, size: int, index: RowIndex) -> tuple[int, int]:
    """Like ``scan``, with each line that is not blank as one cell, untouched. A line ends with LF or CRLF."""
    text, starts, ends = cells
    row = 0
    line = 0
    line_start = 0
    for window in range(0, size, WINDOW_BYTES):
        newlines = _matches(text, window, NEWLINE) & _within_text(window, size)
        while newlines:
            newline = window + trailing_zeros(newlines)
            newlines &= newlines - u64(1)  # Clears that bit.
            is_crlf = newline > line_start and text[newline - 1] == RETURN
            line_end = newline - 1 if is_crlf else newline
            if not _is_blank_line(text, line_start, line_end):
                starts[row] = line_start
                ends[row] = line_end
                index.firsts[row] = row
                index.lines[row] = line
                index.line_starts[row] = line_start
                row += 1
            line += 1
            line_start = newline + 1
    index.firsts[row] = row
    return row, line
