"""Kernels that split one row byte by byte, for the rows that have quotes, blanks or a long separator."""

from feedmill.compute.arrays import ByteArray, Padded
from feedmill.compute.kernels import inline, kernel
from feedmill.sources.text.quoting import (
    MAX_SPANNING_CELL_BYTES,
    NOWHERE,
    Syntax,
    closing_quote,
    is_blank_at,
    is_escape_at,
    is_line_end,
    is_separator_at,
    skip_blanks,
)
from feedmill.sources.values.cells import Cells
from feedmill.sources.values.characters import COMMA, HASH, NEWLINE, PERCENT, QUOTE, SEMICOLON, SPACE, ZERO

# What can be in doubt about a row's quotes.
NO_DOUBT = 0
#: A cell is well quoted only if a backslash escapes a quote.
ESCAPE_DOUBT = 1
#: The lines between two quotes could be one cell, or rows of their own.
SPAN_DOUBT = 2

# By chance, up to this many lines of a cell may each have as many separators as a row.
_FEW_LINES = 3


@inline
def is_comment(text: Padded[ByteArray], line_start: int) -> bool:
    position = line_start
    while text[position] == SPACE:
        position += 1
    return text[position] == HASH or text[position] == PERCENT


@inline
def _find_line_end(text: Padded[ByteArray], position: int) -> int:
    while not is_line_end(text[position]):
        position += 1
    return position


@inline
def _count_separators(text: Padded[ByteArray], start: int, stop: int, syntax: Syntax) -> int:
    count = 0
    for position in range(start, stop):
        count += 1 if is_separator_at(text, position, syntax) else 0
    return count


@inline
def _count_lines_like_rows(text: Padded[ByteArray], row_start: int, opening: int, closing: int, syntax: Syntax) -> int:
    """Count the lines of a row with a quoted cell if most could be rows of their own. Otherwise return 0."""
    row_end = _find_line_end(text, closing)
    separators = _count_separators(text, row_start, opening, syntax) + _count_separators(text, closing, row_end, syntax)
    lines = 0
    as_wide = 0
    start_alike = 0
    line_start = row_start
    while line_start < row_end:
        line_end = _find_line_end(text, line_start)
        if line_end > line_start:
            lines += 1
            as_wide += 1 if _count_separators(text, line_start, line_end, syntax) == separators else 0
            start_alike += 1 if _first_character_kind(text, line_start) == _first_character_kind(text, row_start) else 0
        line_start = line_end + 1
    if separators == 0 or 4 * as_wide < 3 * lines:
        return 0
    is_by_chance = lines <= _FEW_LINES and start_alike < lines and opening > row_start
    return 0 if is_by_chance else lines


@inline
def _first_character_kind(text: Padded[ByteArray], line_start: int) -> int:
    """Return the same for any digit, for a quote, and for all else."""
    byte = text[line_start]
    if ZERO <= byte <= ZERO + 9:
        return ZERO
    return QUOTE if byte == QUOTE else 0


@inline
def _find_quoted_cell(
    text: Padded[ByteArray], opening: int, row_start: int, line_end: int, size: int, syntax: Syntax
) -> tuple[int, int]:
    """Return where the cell that starts with a quote closes, or NOWHERE, and what is in doubt about that."""
    limit = line_end
    if syntax.spans_lines:
        limit = max(line_end, min(size, opening + MAX_SPANNING_CELL_BYTES))
    closing = closing_quote(text, opening, limit, syntax, syntax.escapes)
    if not syntax.is_guessed:
        return closing, NO_DOUBT
    if closing == NOWHERE:
        needs_escapes = not syntax.escapes and closing_quote(text, opening, limit, syntax, True) != NOWHERE
        return NOWHERE, ESCAPE_DOUBT if needs_escapes else NO_DOUBT
    if closing < line_end:
        return closing, NO_DOUBT

    # Two stray quotes would swallow the rows between them. CSV is nearly always quoted, and other text seldom.
    lines = _count_lines_like_rows(text, row_start, opening, closing, syntax)
    is_csv = syntax.separator == COMMA or syntax.separator == SEMICOLON
    if lines == 0 or (is_csv and lines <= _FEW_LINES):
        return closing, NO_DOUBT
    if not is_csv and lines > _FEW_LINES:
        return NOWHERE, NO_DOUBT
    return closing, SPAN_DOUBT


@inline
def _copy_unquoted(text: Padded[ByteArray], opening: int, closing: int, target: int, escapes: bool) -> int:
    """Copy what stands between two quotes to ``text[target:]``, undoing escapes. Returns where the copy ends."""
    position = opening + 1
    while position < closing:
        if text[position] == QUOTE or (escapes and is_escape_at(text, position)):
            position += 1
        text[target] = text[position]
        target += 1
        position += 1
    return target


@inline
def split_row(
    cells: Cells, cell: int, row_start: int, line_end: int, size: int, syntax: Syntax
) -> tuple[int, int, int]:
    """Split a row into the cells from ``cell`` on, trimming blanks and undoing quotes.

    A quoted cell is copied to the free half of the buffer, so the line stays as it was for messages.
    Returns the next free cell, the end of the row's last line, and what is in doubt.
    """
    text, starts, ends = cells
    doubt = NO_DOUBT
    if syntax.comments and is_comment(text, row_start):
        return cell, line_end, doubt
    position = row_start
    while True:
        position = skip_blanks(text, position, syntax)
        if syntax.separator == SPACE and position == line_end:
            return cell, line_end, doubt
        closing = NOWHERE
        if syntax.quotes and text[position] == QUOTE:
            closing, cell_doubt = _find_quoted_cell(text, position, row_start, line_end, size, syntax)
            doubt = doubt or cell_doubt
        is_quoted = closing != NOWHERE
        if is_quoted:
            starts[cell] = size + position
            end = _copy_unquoted(text, position, closing, size + position, syntax.escapes)
            position = closing + 1
            if closing > line_end:
                line_end = _find_line_end(text, closing)
        else:
            starts[cell] = position
            end = position
        while position < line_end and not is_separator_at(text, position, syntax):
            position += 1
            if not is_quoted and not is_blank_at(text, position - 1, syntax):
                end = position
        ends[cell] = end
        cell += 1
        if position == line_end:
            return cell, line_end, doubt
        position += syntax.separator_size


@kernel
def next_row_start(cells: Cells, position: int, cut: int, size: int, syntax: Syntax) -> int:
    """Return where the first row at or after ``cut`` starts, given where an earlier one does."""
    text = cells.text
    while position < cut or (0 < position < size and text[position - 1] != NEWLINE):
        _, line_end, _ = split_row(cells, 0, position, _find_line_end(text, position), size, syntax)
        position = line_end + 1
    return position
