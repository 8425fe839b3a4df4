"""Telling from its first rows how a text file of vectors is written."""

import re
from dataclasses import dataclass, replace

from feedmill.errors import DataError, SettingsError
from feedmill.params.settings import MAX_DIM, ParamSettings
from feedmill.sources.head import Head, HeadRow, filled_width, usual_width
from feedmill.sources.numbers import is_number
from feedmill.sources.rows import BLANKS, Dialect

_KEY_NAMES = {b"", b"key", b"id", b"feasign", b"word", b"token", b"node", b"name"}
_COUNT = re.compile(rb"\d{1,20}")


@dataclass(frozen=True, eq=False)
class Announcement:
    """What word2vec's header says. Each is one file's own, so such files are not parsed together."""

    place: str
    rows: int


@dataclass(frozen=True, kw_only=True)
class TextLayout(Dialect):
    #: The count of values in a plain row.
    dim: int = 0
    announced: Announcement | None = None

    def mark_of(self, content: bytes) -> object:
        return None if self.announced or self.dim == 1 else super().mark_of(content)


def is_value(cell: bytes) -> bool:
    """Whether it was meant as a number, even as one that is refused."""
    return is_number(cell) or cell.lstrip(b"+-").lower() in (b"nan", b"inf", b"infinity")


def _count_values(cells: list[bytes]) -> int:
    """Count the cells after the key, which may be several words."""
    width, words = filled_width(cells), 1
    while words < width - 1 and not is_value(cells[words]) and not is_number(cells[0]):
        words += 1
    return width - words


def _names_columns(cells: list[bytes]) -> bool:
    """Whether it is a header of names, or of the numbers that pandas gives to columns."""
    if len(cells) < 2 or cells[0].lower() not in _KEY_NAMES:
        return False
    names = cells[1 : filled_width(cells)]
    numbered = len(names) > 2 and names == [b"%d" % number for number in range(len(names))]
    return numbered or not any(map(is_value, names))


def _by_blanks(head: Head) -> Dialect:
    """A quote can be part of a word, so quotes are undone only if most keys, or a whole row, are in them."""
    rows = head.rows(Dialect(separator=BLANKS)) if head.holds('"') else []
    quoted = [[len(cell) > 1 and cell[:1] == b'"' for cell in cells] for _, cells in rows]
    has_whole_row = any(len(row) > 1 and all(row) for row in quoted)
    return Dialect(separator=BLANKS, quotes=has_whole_row or 2 * sum(row[0] for row in quoted) > len(rows))


def _dialect(head: Head) -> Dialect:
    """Any mark can be a word of a vocabulary, so other separators are tried only where blanks do not do."""
    rows = head.rows(dialect := _by_blanks(head))
    vectors = sum(len(cells) > 1 and is_value(cells[-1]) and cells[0][-1:] not in b",;|" for _, cells in rows)
    if 2 * vectors > len(rows) and not head.file.notation.separator:
        return dialect
    other = head.dialect(replace(dialect, quotes=True))
    return dialect if other.separator == BLANKS else other


def vector_layout(head: Head, settings: ParamSettings, dim: int | None) -> TextLayout | None:
    """Return None for a file without rows.

    :param dim: The count of values that a plain row must have, if it is known.
    """
    file, dialect = head.file, _dialect(head)
    if not (rows := head.rows(dialect)):
        return None
    (line, first), rest = rows[0], rows[1:]
    counts = [int(cell) for cell in first] if len(first) == 2 and all(map(_COUNT.fullmatch, first)) else None
    header = None if settings.header is False else head.header(dialect, _names_columns)
    if settings.header:
        header = header or rows[0]
    elif settings.header is None and counts and settings.format != "paddle" and _announces(counts, rest, settings, dim):
        if settings.format == "plain" and (counts[1] == 1 or not (rest or dim)):
            raise SettingsError(f"{file.url} line {line} could be a row or word2vec's header. Set header.")
        header = rows[0]
    stated = counts if header == rows[0] else None
    if header:
        rows, dialect = [row for row in rows if row[0] > header[0]] or [header], replace(dialect, skip_lines=header[0])
    own_dim = stated[1] if stated else max(1, usual_width(rows, _count_values))
    if settings.format == "plain" and own_dim > MAX_DIM:
        raise DataError(f"{file.url} has vectors of more values than the limit of {MAX_DIM:,}.")
    if stated and dim not in (None, own_dim):
        raise DataError(f"{file.url} line {line} announces vectors of {own_dim} values, not {dim}.")
    announced = Announcement(f"{file.url} line {line}", stated[0]) if stated else None
    return TextLayout(**vars(dialect), dim=(dim or own_dim) * (settings.format == "plain"), announced=announced)


def _announces(counts: list[int], rest: list[HeadRow], settings: ParamSettings, dim: int | None) -> bool:
    """Whether two integers on the first line are word2vec's header, even a wrong one, and no row."""
    if settings.format == "slotted":
        return bool(rest) and usual_width(rest) == 2 + counts[1]
    return usual_width(rest, _count_values) > 1 or counts[1] == 1 if rest else dim != 1


def key_layout(head: Head, are_text: bool, slotted: bool) -> TextLayout:
    """Return how a list of keys is written. Any word or mark can be a text key, so such a list has no header."""
    if are_text:
        dialect = _by_blanks(head)
    elif slotted:
        dialect = head.dialect(Dialect(separator=BLANKS, quotes=True))
        header = head.header(dialect, _names_columns)
        dialect = replace(dialect, skip_lines=header[0] if header else 0)
    else:
        dialect = head.list_dialect(_KEY_NAMES, is_number)
    return TextLayout(**vars(dialect))
