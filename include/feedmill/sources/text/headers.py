"""Detects whether a table has a header, and on which line."""

import re
import statistics
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from feedmill.errors import SettingsError, setting
from feedmill.sources.tables import find_columns
from feedmill.sources.text.column_names import is_usual_name, names_id
from feedmill.sources.text.evidence import Column, columns_of, is_list, is_majority, is_value
from feedmill.sources.text.expected import Expected
from feedmill.sources.text.head import MAX_TITLE_ROWS, FileHead, HeadRow, decode_names, filled_width, usual_width
from feedmill.sources.text.layout import TableLayout
from feedmill.sources.text.roles import find_named
from feedmill.sources.values.floats import is_number
from feedmill.sources.values.missing import could_mean_missing

_MAX_NAME_BYTES = 64
_DIGITS = b"0123456789"
# What all the values of a column may have, and its name then seldom has.
_VALUE_TRAITS = [re.compile(trait).search for trait in (rb"\d", rb" ", rb"[-./:@]", rb"..")]
# What a name may have and the values lack, or the other way round.
_STYLE_TRAITS = [re.compile(trait).search for trait in (rb"\A[A-Z]", rb"_")]
# From this many rows on, one column whose first cell stands out is enough for doubt.
_MANY_ROWS = 8
# Ids recur if there are this many rows, and at most this share of a column's cells occur only once.
_RECURRING_ROWS = 30
_MAX_SINGLE_SHARE = 0.1


class Header(NamedTuple):
    line: int
    cells: list[bytes]
    #: See ``TableLayout.header_is_guessed``.
    is_guessed: bool = False


def find_header(head: FileHead, rows: list[HeadRow], expected: Expected, first: TableLayout | None) -> Header | None:
    """Return a file's header, or None if it has none. Asks if its first row could be either.

    :param first: The layout of the source's first file, unless this is that file.
    """
    is_set = head.file.text_options.header if expected.header is None else expected.header
    if is_set is False:
        return None
    named = find_named_header(rows, expected, first)
    if named is not None:
        could_be_ids = _all_words_recur(named, rows) or _is_numbered_like_ids(named, rows)
        if not is_set and not expected.chosen_names and could_be_ids:
            raise _header_or_row(head, named.line, "these are the usual names of columns, but they could be ids too")
        return named

    place = _count_titles(rows)
    candidate = Header(*rows[place])
    below = _rows_below(rows, place) or [cells for _, cells in (first.sample if first else ())]
    needs_names = bool(expected.chosen_names) and not expected.names
    if is_set or needs_names:
        continues_first = first is not None and first.has_header and _is_row_of(first, rows, below)
        return None if continues_first else candidate
    if _are_words(candidate.cells) and is_ruler(head.line(candidate.line + 1)):
        return candidate
    _refuse_rows_above_header(head, rows, expected)
    if expected.names:
        names = decode_names(candidate.cells)
        if _are_words(candidate.cells) and any(map(is_usual_name, names)) and _number_columns(candidate.cells, below):
            raise _header_or_row(head, candidate.line, "these words above numbers could be a header with other names")
        return None
    return _judge_first_row(head, candidate, below, expected, has_first=first is not None)


def is_ruler(line: bytes) -> bool:
    """Whether a line is the dashes that psql, sqlcmd and sqlite3 print below a header."""
    return b"--" in line and not line.strip(b"-+|,;\t ")


def find_named_header(rows: list[HeadRow], expected: Expected, first: TableLayout | None) -> Header | None:
    """Return the first row with names that the job knows, unless a row above it could be data and not a title."""
    for place, (line, cells) in enumerate(rows[: MAX_TITLE_ROWS + 1]):
        is_like_first = first is not None and first.has_header and _has_same_names(cells, first)
        if not is_like_first and not has_known_names(cells, expected):
            continue
        below = [cells for _, cells in rows[place + 1 :]] or [cells]
        if any(_could_be_data(title, below) for _, title in rows[:place]):
            return None
        return Header(line, cells)
    return None


def has_known_names(cells: list[bytes], expected: Expected) -> bool:
    """Whether a row has the names that the user chose, or else the usual ones of all required roles."""
    names = decode_names(cells)
    chosen = [role.chosen_name for role in expected.roles if role.chosen_name and role.required and not role.run]
    if expected.names and all(map(str.isdecimal, chosen)):  # A row of data could hold such names too.
        return names == list(expected.names)
    if chosen:
        return None not in find_columns(names, chosen)

    if not cells[0] and _are_numbered(cells):  # pandas, with its own names for the index and the columns.
        return True
    roles = [role for role in expected.roles if role.required and role.names and not role.run]
    numbers = [cell for cell in cells if is_value(cell)]
    if expected.has_vectors:
        roles = roles[:1]  # The key's name is enough.
        # "id 0 1" could be a word's vector, but "0 1 id" could not.
        if _count_up(numbers) and (len(numbers) > 2 or not cells[0] or is_value(cells[0])):
            return any(find_named(role, names) is not None for role in roles) or any(map(_is_like_item_id, names))
    if filled_width(cells) < 2 or numbers:
        return False
    return bool(roles) and all(find_named(role, names) is not None for role in roles)


def _is_like_item_id(name: str) -> bool:
    """Whether a name ends as an id's does. Alone, such a word could be a key of a vocabulary."""
    return names_id(name) and not (name.isalpha() and name.islower())


def has_row_names(header: list[bytes], below: list[list[bytes]], expected: Expected) -> bool:
    """Whether each row starts with its number or its key, for which the header has no cell. R writes such files."""
    if not below or any(len(cells) != len(header) + 1 or not cells[-1] for cells in below):
        return False
    if expected.has_vectors:
        return header[0].endswith((b"0", b"1"))
    return len(below) > 1 and Column(0, None, below).is_row_number


def _has_same_names(cells: list[bytes], first: TableLayout) -> bool:
    names = {name.casefold() for name in decode_names(cells) if name}
    return names == {name.casefold() for name in first.names if name}


def _are_numbered(cells: list[bytes]) -> bool:
    """Whether the cells after the first are 0, 1, 2..., as pandas names columns."""
    return _count_up(cells[1 : filled_width(cells)])


def _count_up(names: list[bytes]) -> bool:
    return len(names) > 1 and all(name == b"%d" % number for number, name in enumerate(names))


def _count_titles(rows: list[HeadRow]) -> int:
    """Count the rows at the top that are unlike the data, and stand above a row of words."""
    for place in range(1, min(MAX_TITLE_ROWS + 1, len(rows) - 1)):
        below = [cells for _, cells in rows[place + 1 :]]
        _, cells = rows[place]
        titles = [title for _, title in rows[:place]]
        are_titles = all(filled_width(title) != filled_width(cells) and not is_number(title[0]) for title in titles)
        if are_titles and _are_words(cells) and _number_columns(cells, below):
            return place
    return 0


def _rows_below(rows: list[HeadRow], place: int) -> list[list[bytes]]:
    """Return the rows below one, without those that repeat it, as ``cat`` repeats a header."""
    _, row = rows[place]
    return [cells for _, cells in rows[place + 1 :] if cells != row]


def _are_words(cells: list[bytes]) -> bool:
    """Whether a row could be a header. Only its first name may be empty."""
    names = cells[: filled_width(cells)]
    if len(names) < 2 or not all(names[1:]):
        return False
    return not any(is_value(name) or could_mean_missing(name) or len(name) > _MAX_NAME_BYTES for name in names)


def _number_columns(cells: list[bytes], below: list[list[bytes]]) -> list[Column]:
    """Return the columns in which a row has a word, and most rows below it have a number or a list of them."""
    columns = columns_of((), below, filled_width(cells))
    below_words = [column for column in columns if not is_value(cells[column.position])]
    lists = [column for column in below_words if column.holds_lists and not is_list(cells[column.position])]
    return [column for column in below_words if column.holds_numbers or column in lists]


def _is_row_of(first: TableLayout, rows: list[HeadRow], below: list[list[bytes]]) -> bool:
    """Whether a file starts with data of the table whose header is in the source's first file."""
    _, cells = rows[0]
    names = decode_names(cells)
    if usual_width(rows, len) != first.width or {*names} & {*first.names} - {""}:
        return False
    if any(map(is_value, cells)):
        return True
    return not _number_columns(cells, below) and not all(map(is_usual_name, names))


def _judge_first_row(
    head: FileHead, row: Header, below: list[list[bytes]], expected: Expected, has_first: bool
) -> Header | None:
    """Return a row with no known names if it is a header all the same."""
    if not below:  # A vector has values, but an edge may be two words.
        return row if expected.has_vectors and _are_words(row.cells) else None
    if _could_number_columns(row.cells, below, expected):
        raise _header_or_row(head, row.line, "this could be a row, or a header of numbered columns")
    if not expected.has_vectors and has_row_names(row.cells, below, expected):
        below = [cells[1:] for cells in below]
    width = filled_width(row.cells)
    if not has_row_names(row.cells, below, expected):
        below = [cells for cells in below if filled_width(cells) <= width <= len(cells)]
    is_series = row.cells[2:] == [b"0"] and len(_number_columns(row.cells, below)) == 2  # As groupby().size() is saved.
    words = row.cells[:2] if is_series and expected.of_kind("id") else row.cells
    if not _are_words(words) or not below:
        return None
    if expected.has_vectors:
        return row if _number_columns(row.cells, below) else None

    counts = Counter(cell for cells in below for cell in cells)
    if any(cell and counts[cell] for cell in words):
        return None  # A header's words occur nowhere else.
    has_usual_names = all(is_usual_name(name) for name in decode_names(row.cells) if name)
    numbers = _number_columns(row.cells, below)
    if not expected.of_kind("id"):
        return row if numbers and any(map(is_usual_name, decode_names(row.cells))) else None
    if not row.cells[0] and width > 2:  # pandas gives its index no name.
        return row
    if [column.position for column in numbers[:2]] == [0, 1]:
        return row._replace(is_guessed=True)

    columns = columns_of((), below, width)
    unlike = [column for column in columns if _stands_out(row.cells[column.position], column)]
    looks_unlike = len(unlike) == width or (bool(unlike) and len(below) >= _MANY_ROWS)
    if (numbers or looks_unlike) and has_usual_names:
        return row
    is_above_weights = any(column.position >= len(expected.of_kind("id")) for column in numbers)
    if is_above_weights and looks_unlike:
        return row
    if is_above_weights or (numbers and len(below) > 1):
        raise _header_or_row(head, row.line, "these words above numbers could be a header or a row")
    # A source of many files would otherwise have many chances of a row that stands out by accident.
    is_in_doubt = not has_first and (looks_unlike or _ids_recur(row.cells, columns, counts))
    has_usual_name = has_usual_names or (not has_first and any(map(is_usual_name, decode_names(row.cells))))
    if is_in_doubt or (has_usual_name and not any(map(is_usual_name, decode_names(list(counts))))):
        raise _header_or_row(head, row.line, "these words occur nowhere else, so they could be a header")
    return None


def _could_number_columns(cells: list[bytes], below: list[list[bytes]], expected: Expected) -> bool:
    """Whether a row counts 0, 1, 2..., as pandas names columns, above a column that has no such integers."""
    if expected.has_vectors and _are_numbered(cells):
        return not any(b"".join(row[1:]).isdigit() for row in below)
    numbers = [cell for cell in cells if is_value(cell)]
    # In a tiny file, an edge such as "0 1 2" is no wonder.
    is_remarkable = len(below) >= _MANY_ROWS or len(cells) > 3
    if not _count_up(numbers) or not is_remarkable:
        return False
    columns = [column for column in columns_of((), below, len(cells)) if is_value(cells[column.position])]
    return any(column.cells and not any(map(bytes.isdigit, column.cells)) for column in columns)


def _is_numbered_like_ids(header: Header, rows: list[HeadRow]) -> bool:
    """Whether usual names are ids like those below them, as ``node1 node2`` is above ``node2 node3``."""
    below = [cells for line, cells in rows if line > header.line and cells != header.cells]
    if not below or len(header.cells) != 2 or not all(cell[-1:].isdigit() for cell in header.cells):
        return False
    stems = {cell.rstrip(_DIGITS) for cells in (header.cells, *below) for cell in cells}
    return len(stems) == 1


def _stands_out(cell: bytes, column: Column) -> bool:
    """Whether a cell is written unlike all the cells below it."""

    def all_differ(trait: Callable[[bytes], object]) -> bool:
        return all(bool(trait(value)) != bool(trait(cell)) for value in column.cells)

    if column.holds_numbers:
        return True
    if len(column.cells) < 2:
        return False
    lacked_traits = [trait for trait in _VALUE_TRAITS if not trait(cell)]
    return any(map(all_differ, [*lacked_traits, *_STYLE_TRAITS]))


def _ids_recur(row: list[bytes], columns: list[Column], counts: Counter[bytes]) -> bool:
    """Whether nearly every id occurs more than once, so that a row of words that do not is remarkable."""
    if re.search(rb"\d", b"".join(row)):
        return False
    for column in columns[:2]:
        singles = [cell for cell in column.cells if counts[cell] == 1]
        if len(column.cells) < _RECURRING_ROWS or len(singles) > _MAX_SINGLE_SHARE * len(column.cells):
            return False
    return True


def _all_words_recur(header: Header, rows: list[HeadRow]) -> bool:
    cells = {cell for _, row in rows if sorted(row) != sorted(header.cells) for cell in row}
    return all(name in cells for name in header.cells)


def _refuse_rows_above_header(head: FileHead, rows: list[HeadRow], expected: Expected) -> None:
    """Ask if rows that could be data stand above a header. A header that ``cat`` repeated has the first one above."""
    if not expected.of_kind("id"):
        return
    for place, (line, cells) in enumerate(rows[1 : MAX_TITLE_ROWS + 1], 1):
        below = [row for _, row in rows[place + 1 :]]
        titles = [title for _, title in rows[:place]]
        is_last_of_words = len(below) > place + 1 and _starts_with_numbers(below) and _are_words(cells)
        has_wide_title = any(filled_width(title) == filled_width(cells) for title in titles)
        is_guess = is_last_of_words and has_wide_title and not any(_starts_with_numbers([title]) for title in titles)
        if (is_guess and cells not in titles) or has_known_names(cells, expected):
            advice = f"Remove those, or set {setting('header', False)} if this is a row too."
            raise head.question(line, "this looks like a header, but rows that could be data stand above it", advice)


def _starts_with_numbers(rows: list[list[bytes]]) -> bool:
    return all(len(cells) > 1 and is_number(cells[0]) and is_number(cells[1]) for cells in rows)


def _could_be_data(cells: list[bytes], data_rows: list[list[bytes]]) -> bool:
    """Whether a row is mostly numbers, or has the shape of the data, with numbers wherever every data row has one."""
    filled = [cell for cell in cells if cell]
    width = statistics.mode(map(len, data_rows))
    if len(filled) == 1 and width > 1:
        return False
    if is_majority(sum(map(is_number, filled)), len(filled)):
        return True
    if not filled_width(cells) <= width <= len(cells):
        return False
    usual_rows = [row for row in data_rows if len(row) == width]
    for position, cell in enumerate(cells[:width]):
        is_word = bool(cell) and not is_number(cell)
        if is_word and all(is_number(row[position]) for row in usual_rows):
            return False
    return True


def _header_or_row(head: FileHead, line: int, doubt: str) -> SettingsError:
    return head.question(
        line, doubt, f"Set {setting('header', True)} if it is a header, or {setting('header', False)}."
    )
