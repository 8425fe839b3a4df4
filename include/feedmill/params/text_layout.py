"""Telling from its first rows how a text file of vectors is written."""

from dataclasses import dataclass, replace

from feedmill.errors import DataError, SettingsError
from feedmill.params.settings import MAX_DIM, ParamSettings
from feedmill.sources.files import InputFile
from feedmill.sources.rows import BLANKS, Dialect, Head, filled_width, is_number, usual_width

_KEY_NAMES = {b"", b"key", b"id", b"feasign", b"word", b"token", b"node", b"name"}
_HeadRows = list[tuple[int, list[bytes]]]


@dataclass(frozen=True, kw_only=True)
class TextLayout(Dialect):
    file: InputFile
    #: The count of values in a plain row.
    dim: int = 0
    #: The count of rows that word2vec's header announces.
    announced: int | None = None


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
    names = cells[1 : filled_width(cells)]
    numbered = len(names) > 2 and names == [b"%d" % number for number in range(len(names))]
    return cells[0].lower() in _KEY_NAMES and (numbered or not any(map(is_value, names)))


def _split(head: Head) -> tuple[Dialect, _HeadRows]:
    """Any mark can be a word of a vocabulary, so other separators are tried only where blanks do not do."""
    dialect = Dialect(separator=BLANKS)
    rows = head.rows(dialect)
    if 2 * sum(len(cells) > 1 and is_value(cells[-1]) and cells[0][-1:] not in b",;" for _, cells in rows) > len(rows):
        return dialect, rows
    other = head.dialect(replace(dialect, quotes=True))
    return (dialect, rows) if other.separator == BLANKS else (other, head.rows(other))


def vector_layout(file: InputFile, settings: ParamSettings, dim: int | None) -> TextLayout | None:
    """Return None for a file without rows.

    :param dim: The count of values that a plain row must have, if it is known.
    """
    dialect, rows = _split(Head(file))
    if not rows:
        return None
    (line, first), rest = rows[0], rows[1:]
    counts = [int(cell) for cell in first] if len(first) == 2 and all(map(bytes.isdigit, first)) else None
    has_header, stated = settings.header, None
    if has_header is None:
        has_header = _names_columns(first) and len(first) > 1
        if counts and settings.format != "paddle":
            has_header = _announces(counts, rest, settings, dim)
            if has_header and settings.format == "plain" and (counts[1] == 1 or not (rest or dim)):
                raise SettingsError(f"{file.url} line {line} could be a row or word2vec's header. Set header.")
    if has_header:
        stated, rows, dialect = counts, rest or rows, replace(dialect, skip_lines=line)
    own_dim = stated[1] if stated else max(1, usual_width(rows, _count_values))
    if settings.format == "plain" and own_dim > MAX_DIM:
        raise DataError(f"{file.url} has vectors of {own_dim:,} values, and the limit is {MAX_DIM:,}.")
    if stated and dim not in (None, own_dim):
        raise DataError(f"{file.url} line {line} announces vectors of {own_dim} values, not {dim}.")
    return TextLayout(**vars(dialect), file=file, dim=dim or own_dim, announced=stated[0] if stated else None)


def _announces(counts: list[int], rest: _HeadRows, settings: ParamSettings, dim: int | None) -> bool:
    """Whether two integers on the first line are word2vec's header, even a wrong one, and no row."""
    if settings.format == "slotted":
        return bool(rest) and usual_width(rest) == 2 + counts[1]
    return usual_width(rest, _count_values) > 1 or counts[1] == 1 if rest else dim != 1


def key_layout(file: InputFile, slotted: bool) -> TextLayout | None:
    """Return how a list of keys is written, or None if it has no rows."""
    head, dialect = Head(file), Dialect(separator=BLANKS)
    if not head.rows(dialect):
        return None
    return TextLayout(**vars(head.dialect(replace(dialect, quotes=True)) if slotted else dialect), file=file)
