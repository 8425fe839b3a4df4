"""Detects what separates a file's cells, and how they are quoted."""

import re
from dataclasses import replace

from feedmill.errors import setting
from feedmill.sources.text.dialect import BLANKS, Dialect
from feedmill.sources.text.evidence import is_majority, is_value
from feedmill.sources.text.expected import Expected
from feedmill.sources.text.head import SAMPLE_ROWS, FileHead, HeadRow
from feedmill.sources.text.headers import has_known_names
from feedmill.sources.values.floats import is_number

#: In the order in which they are tried, before blanks. A semicolon comes before a comma, which may be a decimal one.
SEPARATORS = ("\x01", "\t", ";", ",", "|")
#: Ids such as ``std::list`` have it too, so it separates only where nothing else does.
DOUBLE_COLON = "::"

_LIST = re.compile(rb"\[\s*[-+.\d][^\]]*\]")
_ENDS_IN_FRACTION = re.compile(rb"\s[+-]?\d*\.\d+(e[+-]?\d+)?$")
_KEY_JOINED_TO_FRACTION = re.compile(rb"[,;|\x01]\[?[+-]?\d*\.\d+(e[+-]?\d+)?$")


def candidate_dialects(head: FileHead, expected: Expected) -> list[Dialect]:
    """Return the dialects that are worth trying, in order."""
    given = _given_separator(head, expected)
    found = [separator for separator in (*SEPARATORS, DOUBLE_COLON) if separator == "\t" or head.contains(separator)]
    return [_dialect(head, expected, separator) for separator in ([given] if given else [*found, BLANKS])]


def detect_dialect(head: FileHead, expected: Expected) -> Dialect:
    """Return the dialect with the first separator that splits most of the rows."""
    given = _given_separator(head, expected)
    if expected.has_vectors:
        return _detect_for_vectors(head, expected, given)
    if given:
        return _dialect(head, expected, given)
    if expected.is_ragged:
        return _detect_for_ragged_rows(head, expected)
    dialect = _first_that_splits(head, expected)
    if dialect.separator == "\t" and expected.separator == BLANKS and _mixes_blanks(head.rows(dialect)):
        return _dialect(head, expected, BLANKS)
    return dialect


def _given_separator(head: FileHead, expected: Expected) -> str | None:
    return expected.separator if expected.separator_is_fixed else head.file.text_options.separator


def _dialect(head: FileHead, expected: Expected, separator: str) -> Dialect:
    """Return a table's dialect with that separator, and with the quoting that is set or that its cells show."""
    quoting = head.file.text_options.quoting
    dialect = Dialect(
        separator=separator,
        quotes=quoting != "none",
        escapes=quoting == "backslash",
        spans_lines=quoting != "none" and separator != BLANKS and not expected.is_ragged,
        has_missing=True,
        comments=expected.comments,
        skip_lines=expected.skip_lines,
    )
    if quoting is None and head.needs_escapes(dialect):
        return replace(dialect, escapes=True)
    return dialect


def _first_that_splits(head: FileHead, expected: Expected) -> Dialect:
    dialect = _dialect(head, expected, BLANKS)
    for separator in filter(head.contains, SEPARATORS):
        candidate = _dialect(head, expected, separator)
        rows = head.rows(candidate)
        split_rows = [cells for _, cells in rows if len(cells) > 1]
        if 2 * len(split_rows) >= len(rows) and not _splits_at_decimal_commas(head, candidate):
            dialect = candidate
            break
    if head.contains(DOUBLE_COLON) and not _splits_evenly(head.rows(dialect)):
        colons = _dialect(head, expected, DOUBLE_COLON)
        if _splits_evenly(head.rows(colons)):
            return colons
    return dialect


def _detect_for_ragged_rows(head: FileHead, expected: Expected) -> Dialect:
    """Most walks on a directed graph may be of one node. So one TAB settles it, or one row of several integers."""
    for separator in filter(head.contains, SEPARATORS):
        dialect = _dialect(head, expected, separator)
        rows = [cells for _, cells in head.rows(dialect, SAMPLE_ROWS)]
        are_integers = all(b"".join(cells).isdigit() for cells in rows)
        if any(len(cells) > 1 for cells in rows) and (separator == "\t" or are_integers):
            return dialect
    return _first_that_splits(head, expected)


def _splits_evenly(rows: list[HeadRow]) -> bool:
    widths = {len(cells) for _, cells in rows}
    return len(widths) == 1 and widths != {1}


def _mixes_blanks(rows: list[HeadRow]) -> bool:
    """Whether rows of numbers that were split at TABs have the same cells when spaces separate too."""
    if not rows:
        return False
    width = max(len(cells) for _, cells in rows)
    words_of_rows = [b" ".join(cells).split() for _, cells in rows]
    return all(len(words) == width for words in words_of_rows) and all(map(is_number, words_of_rows[-1]))


def _splits_at_decimal_commas(head: FileHead, dialect: Dialect) -> bool:
    """Whether the separator is a comma that, as in ``ann bob 0,5``, stands only inside numbers.

    Such a file has two readings, so this asks unless ``decimal`` settles it.
    """
    if dialect.separator != ",":
        return False
    for separator in filter(head.contains, ("|", BLANKS)):
        row = _row_with_decimal_comma(head.rows(replace(dialect, separator=separator, spans_lines=False)))
        if row is None:
            continue
        if head.file.text_options.decimal == ",":
            return True
        line, _ = row
        advice = f"Set {setting('decimal', ',')} or {setting('separator', ',')}."
        raise head.question(line, "the comma could be a decimal one or the separator", advice)
    return False


def _row_with_decimal_comma(rows: list[HeadRow]) -> HeadRow | None:
    """If most rows that have commas have them only inside numbers, return the first such row.

    A row's first cell is an id or a key, so a comma there is never a decimal one.
    """
    rows_with_commas = 0
    examples = []
    for line, cells in rows:
        cells_with_commas = [cell for cell in cells if b"," in cell]
        if not cells_with_commas:
            continue
        rows_with_commas += 1
        if b"," not in cells[0] and all(map(is_number, cells_with_commas)):
            examples.append((line, cells))
    return examples[0] if is_majority(len(examples), rows_with_commas) else None


def word_dialect(head: FileHead, skip_lines: int = 0) -> Dialect:
    """Return the dialect of rows that start with a word of a vocabulary, and that blanks separate.

    Any sign can be such a word, so quotes are undone only if most words, or a whole row, are in them.
    """
    unquoted = Dialect(separator=BLANKS, skip_lines=skip_lines)
    quoting = head.file.text_options.quoting
    if quoting is not None or not head.contains('"'):
        return replace(unquoted, quotes=quoting in ("csv", "backslash"), escapes=quoting == "backslash")
    rows = [cells for _, cells in head.rows(unquoted)]
    has_quoted_row = any(len(cells) > 1 and all(map(_is_quoted, cells)) for cells in rows)
    quoted_words = [cells[0] for cells in rows if _is_quoted(cells[0])]
    return replace(unquoted, quotes=has_quoted_row or is_majority(len(quoted_words), len(rows)))


def _detect_for_vectors(head: FileHead, expected: Expected, given: str | None) -> Dialect:
    """Return the dialect of keys and their values. Any sign can be a key, so blanks are tried first."""
    blanks = replace(word_dialect(head, expected.skip_lines), has_missing=True)
    if given:
        return blanks if given == BLANKS else _dialect(head, expected, given)
    for separator in filter(head.contains, SEPARATORS):
        dialect = _dialect(head, expected, separator)
        if _has_lists(head, dialect) or (separator == "\t" and _starts_with_names(head.rows(dialect), expected)):
            return dialect
    rows = head.rows(blanks)
    if is_majority(sum(_looks_like_vector(cells) for _, cells in rows), len(rows)):
        if not head.contains("\t"):
            return blanks
        tabs = replace(blanks, separator="\t")
        tabbed_rows = [cells for _, cells in head.rows(tabs) if _is_tab_separated(cells)]
        return tabs if is_majority(len(tabbed_rows), len(rows)) else blanks

    other = _first_that_splits(head, expected)
    if other.separator == BLANKS:
        return blanks
    lines = [line for line, cells in head.rows(other) if _ENDS_IN_FRACTION.search(cells[0])]
    if is_majority(len(lines), len(rows)):
        advice = f"Use one separator throughout, or set {setting('separator', other.separator)} if that is the key."
        raise head.question(lines[0], "the key seems to hold a value", advice)
    return other


def _has_lists(head: FileHead, dialect: Dialect) -> bool:
    """Whether most rows have a list in brackets as one of their cells. What stands inside it separates no cells."""
    if not head.contains("]"):
        return False
    rows = [cells for _, cells in head.rows(dialect)]
    with_lists = [cells for cells in rows if len(cells) > 1 and any(map(_LIST.fullmatch, cells))]
    return bool(with_lists) and 2 * len(with_lists) >= len(rows)


def _starts_with_names(rows: list[HeadRow], expected: Expected) -> bool:
    """Whether a file has a header. A program that writes one quotes its cells too, as no vocabulary's does."""
    _, cells = rows[0] if rows else (0, [])
    if len(cells) < 2:
        return False
    return has_known_names(cells, expected) or not any(is_value(word) for cell in cells for word in cell.split())


def _is_quoted(cell: bytes) -> bool:
    return len(cell) > 1 and cell.startswith(b'"')


def _looks_like_vector(cells: list[bytes]) -> bool:
    """Whether a row that was split at blanks ends in a value, and has no other separator after its key."""
    if len(cells) < 2 or not is_value(cells[-1]):
        return False
    return cells[0][-1:] not in b",;|" and not _KEY_JOINED_TO_FRACTION.search(cells[0])


def _is_tab_separated(cells: list[bytes]) -> bool:
    """Whether TABs alone separate a row, so that its key may be words that end in a number."""
    words = cells[0].split()
    starts_with_numbers = len(words) > 1 and is_number(words[0]) and is_number(words[1])
    return len(cells) > 1 and not starts_with_numbers and not any(b" " in cell for cell in cells[1:])
