"""Kernels that find where quoted cells open and close."""

from typing import NamedTuple

from feedmill.compute.arrays import ByteArray, Padded
from feedmill.compute.intrinsics import bytes_between, load_word, trailing_zeros
from feedmill.compute.kernels import inline, kernel, u64
from feedmill.sources.values.characters import BACKSLASH, NEWLINE, QUOTE, RETURN, SPACE, TAB

#: The limit on a quoted cell that has line breaks. So text this far from a place cannot change how that is read.
MAX_SPANNING_CELL_BYTES = 100_000
NOWHERE = -1
WINDOW_BYTES = 64


class Syntax(NamedTuple):
    """A dialect, as the kernels take it."""

    #: Its bytes, little-endian. A space means any run of blanks.
    separator: int
    separator_size: int
    quotes: bool
    escapes: bool
    spans_lines: bool
    comments: bool
    #: Whether no setting says how cells are quoted.
    is_guessed: bool


@inline
def find_byte(text: Padded[ByteArray], start: int, stop: int, byte: int) -> int:
    """Return where a byte first stands in a range, or else the range's end."""
    for window in range(start, stop, WINDOW_BYTES):
        matches = bytes_between(text, window, byte, byte)
        if matches:
            return min(stop, window + trailing_zeros(matches))
    return stop


@inline
def is_line_end(byte: int) -> bool:
    return (byte == NEWLINE) | (byte == RETURN)


@inline
def is_separator_at(text: Padded[ByteArray], position: int, syntax: Syntax) -> bool:
    if syntax.separator_size == 1:
        return text[position] == syntax.separator or (syntax.separator == SPACE and text[position] == TAB)
    unused_bits = u64(64 - 8 * syntax.separator_size)
    return (load_word(text, position) ^ u64(syntax.separator)) << unused_bits == 0


@inline
def is_blank_at(text: Padded[ByteArray], position: int, syntax: Syntax) -> bool:
    """Whether a byte is trimmed from a cell's ends. A TAB is not, where it is the separator."""
    if text[position] != SPACE and text[position] != TAB:
        return False
    return syntax.separator == SPACE or not is_separator_at(text, position, syntax)


@inline
def skip_blanks(text: Padded[ByteArray], position: int, syntax: Syntax) -> int:
    """Return the first place that is no blank. The text's last newline ends any search."""
    while is_blank_at(text, position, syntax):
        position += 1
    return position


@inline
def is_escape_at(text: Padded[ByteArray], position: int) -> bool:
    return text[position] == BACKSLASH and (text[position + 1] == QUOTE or text[position + 1] == BACKSLASH)


@inline
def _can_close(text: Padded[ByteArray], after_quote: int, syntax: Syntax) -> bool:
    """Whether a quote is the last thing in its cell."""
    following = skip_blanks(text, after_quote, syntax)
    if is_line_end(text[following]) or is_separator_at(text, following, syntax):
        return True
    return syntax.separator == SPACE and following > after_quote


@inline
def _can_open(text: Padded[ByteArray], quote: int, syntax: Syntax) -> bool:
    """Whether a quote is the first thing in its cell."""
    position = quote
    while position > 0 and not is_line_end(text[position - 1]):
        if position >= syntax.separator_size and is_separator_at(text, position - syntax.separator_size, syntax):
            return True
        if text[position - 1] != SPACE and text[position - 1] != TAB:
            return False
        position -= 1
    return True


@inline
def closing_quote(text: Padded[ByteArray], opening: int, limit: int, syntax: Syntax, escapes: bool) -> int:
    """Return where a quoted cell closes, or NOWHERE if its first character is only a quote among others."""
    position = opening + 1
    while position < limit:
        if text[position] == QUOTE:
            if text[position + 1] != QUOTE:
                return position if _can_close(text, position + 1, syntax) else NOWHERE
            position += 1  # A doubled quote stands for one.
        elif escapes and is_escape_at(text, position):
            position += 1
        position += 1
    return NOWHERE


@inline
def _next_unpaired_quotes(text: Padded[ByteArray], position: int, size: int, escapes: bool) -> tuple[int, int]:
    """Return the range of the next run of an odd count of quotes. Only such a run can open or close a cell."""
    while True:
        start = find_byte(text, position, size, QUOTE)
        if start == size:
            return size, size
        backslashes = 0
        while escapes and start > backslashes and text[start - backslashes - 1] == BACKSLASH:
            backslashes += 1
        position = start + 1
        if backslashes % 2 == 0:
            while text[position] == QUOTE:
                position += 1
            if (position - start) % 2 == 1:
                return start, position


@kernel
def may_start_in_cell(text: Padded[ByteArray], size: int, syntax: Syntax) -> bool:
    """Whether some lines could start inside a quoted cell. If not, they start a row, whatever comes before them."""
    stop = min(size, MAX_SPANNING_CELL_BYTES)
    start, end = _next_unpaired_quotes(text, 0, stop, syntax.escapes)
    if start == stop:
        return size < MAX_SPANNING_CELL_BYTES
    return _can_close(text, end, syntax)


@kernel
def find_open_quote(text: Padded[ByteArray], size: int, syntax: Syntax, starts_row: bool) -> int:
    """Return where a cell could open that some lines end inside of, or NOWHERE if they end a row for certain.

    :param starts_row: Whether the lines are known to start a row.
    """
    position = max(0, size - MAX_SPANNING_CELL_BYTES)
    opening = NOWHERE if starts_row or position > 0 else 0
    while True:
        start, position = _next_unpaired_quotes(text, position, size, syntax.escapes)
        if start == size:
            return opening
        opening = start if _can_open(text, start, syntax) else NOWHERE


@kernel
def last_certain_row_start(text: Padded[ByteArray], size: int, syntax: Syntax, starts_row: bool) -> int:
    """Return the last of some lines that no quoted cell can reach into, or NOWHERE."""
    row_start = 0 if starts_row else NOWHERE
    may_be_open = not starts_row
    earlier_end = 0
    while True:
        start, end = _next_unpaired_quotes(text, earlier_end, size, syntax.escapes)
        line_start = start
        while line_start > earlier_end and text[line_start - 1] != NEWLINE:
            line_start -= 1
        is_out_of_reach = not may_be_open or line_start - earlier_end > MAX_SPANNING_CELL_BYTES
        cannot_close = start < size and not _can_close(text, end, syntax)
        if line_start > earlier_end and (is_out_of_reach or cannot_close):
            row_start = line_start
        if start == size:
            return row_start
        may_be_open = _can_open(text, start, syntax)
        earlier_end = end
