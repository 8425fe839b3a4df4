"""Telling from an edge list's first rows which column is which."""

import re
from dataclasses import dataclass, replace

import pyarrow as pa

from feedmill.errors import DataError, SettingsError
from feedmill.graph.settings import GraphSettings
from feedmill.runtime.rejects import quote
from feedmill.sources.files import InputFile
from feedmill.sources.rows import BLANKS, Dialect, Head, filled_width, is_number, usual_width
from feedmill.sources.tables import open_parquet

_SOURCE_NAME = re.compile(
    r"(source|src|from|head|start)[ _-]?(node)?[ _-]?(id)?|(node|id|vertex)[ _-]?1|user[ _-]?(id)?"
)
_TARGET_NAME = re.compile(
    r"(target|tgt|dst|dest|destination|to|tail|end)[ _-]?(node)?[ _-]?(id)?|(node|id|vertex)[ _-]?2|item[ _-]?(id)?"
)
# Seconds from 1989 on, and any finer unit.
_EARLIEST_UNIX_TIME = 6e8
_MOST_TITLE_ROWS = 4
_TEXT_TYPES = (pa.string(), pa.large_string(), pa.string_view(), pa.binary(), pa.large_binary())


@dataclass(frozen=True, kw_only=True)
class EdgeLayout(Dialect):
    width: int
    #: The positions of the source, the target and any weight.
    columns: list[int]
    #: The header's names of the source and the target, if there is one.
    end_names: tuple[bytes, ...]
    #: Whether the first row was taken for a header only because the ids seem to be integers.
    header_is_guessed: bool


def edge_layout(file: InputFile, settings: GraphSettings, integer_ids: bool) -> EdgeLayout | None:
    """Return how a file is written, or None if it has no rows.

    With ``integer_ids``, any words above numbers are a header. Among text ids they could be an edge.
    """
    head = Head(file)
    dialect = _dialect(head, comments=settings.comments is not False)
    rows = head.rows(dialect)
    if not rows:
        return None
    if settings.header is None:
        rows = rows[_title_rows(file, rows) :]
    (first_line, first), rest = rows[0], [cells for _, cells in rows[1:]]
    names = _names(first)
    by_name = any(isinstance(column, str) and not column.isdecimal() for column in settings.columns or ())
    has_header = bool(by_name or _named_ends(names)) if settings.header is None else settings.header
    guessed = integer_ids and settings.header is None and not has_header and _words_above_numbers(first, rest)
    has_header |= guessed
    if has_header and len(first) < 2:
        raise DataError(f"{file.url} line {first_line}: expected a header of two columns, but found {quote(first[0])}.")
    width = len(first) if has_header else max(2, usual_width(rows))
    chosen = _choose_columns(file, settings, names if has_header else [], width)
    if not has_header and not settings.columns:
        _refuse_times(file, [cells[2] for _, cells in rows if len(cells) == width > 2])
    return EdgeLayout(
        **vars(replace(dialect, skip_lines=first_line if has_header else 0)),
        width=width,
        columns=chosen,
        end_names=tuple(first[at] for at in chosen[:2] if has_header),
        header_is_guessed=guessed,
    )


def parquet_columns(file: InputFile, settings: GraphSettings) -> list[str]:
    """Return the names of the source, the target and any weight."""
    with open_parquet(file) as parquet:
        schema = parquet.schema_arrow
    if len(schema) < 2:
        raise DataError(f"{file.url}: expected a column of sources and one of targets, but found {schema.names}.")
    names = [name.casefold() for name in schema.names]
    fields = [schema.field(at) for at in _choose_columns(file, settings, names, len(names))]
    for field, role in zip(fields, ("source", "target", "weight"), strict=False):
        kind = field.type.value_type if pa.types.is_dictionary(field.type) else field.type
        is_fraction = pa.types.is_floating(kind) or pa.types.is_decimal(kind)
        if not (pa.types.is_integer(kind) or kind in _TEXT_TYPES or (is_fraction and role == "weight")):
            wanted = "numbers" if role == "weight" else "integers or text"
            raise DataError(
                f"{file.url}: the {role} column {quote(field.name)} holds {kind}, where {wanted} were expected. "
                "Cast it, or set columns."
            )
    return [field.name for field in fields]


def _choose_columns(file: InputFile, settings: GraphSettings, names: list[str], width: int) -> list[int]:
    if settings.columns:
        chosen = [_position(column, names, width, file) for column in settings.columns]
    elif names:
        chosen = [*_ends(names), *([names.index("weight")] if "weight" in names else [])]
    else:
        chosen = [0, 1, 2][:width]
    if len(set(chosen)) < len(chosen):
        raise SettingsError(f"{file.url}: the source, the target and the weight need a column each. Set columns.")
    return chosen


def _dialect(head: Head, comments: bool) -> Dialect:
    dialect = head.dialect(Dialect(separator=BLANKS, quotes=True, comments=comments))
    if dialect.separator == "\t" and (rows := head.rows(dialect)):
        # Lists of numbers often mix TABs and spaces. Any blank separates, if that finds no more cells in a row.
        width = max(len(cells) for _, cells in rows)
        words = [b" ".join(cells).split() for _, cells in rows]
        if all(len(row) == width for row in words) and all(is_number(word) for word in words[-1]):
            return replace(dialect, separator=BLANKS)
    return dialect


def _title_rows(file: InputFile, rows: list[tuple[int, list[bytes]]]) -> int:
    """Return how many rows stand above a header with the usual names. They must be too short to be edges."""
    for place, (line, cells) in enumerate(rows[: _MOST_TITLE_ROWS + 1]):
        if _named_ends(_names(cells)):
            if any(sum(map(bool, above)) >= filled_width(cells) for _, above in rows[:place]):
                raise DataError(
                    f"{file.url} line {line}: this looks like a header, but rows that could be edges stand above it. "
                    "Remove those, or set header to false if this is an edge too."
                )
            return place
    return 0


def _names(cells: list[bytes]) -> list[str]:
    return [cell.decode(errors="replace").casefold() for cell in cells]


def _named_ends(names: list[str]) -> list[int]:
    found = [[at for at, name in enumerate(names) if it.fullmatch(name)] for it in (_SOURCE_NAME, _TARGET_NAME)]
    return [found[0][0], found[1][0]] if all(found) else []


def _ends(names: list[str]) -> list[int]:
    # pandas writes its index as a first column with no name.
    return _named_ends(names) or ([1, 2] if len(names) > 2 and not names[0] else [0, 1])


def _words_above_numbers(first: list[bytes], rest: list[list[bytes]]) -> bool:
    ends = [cell for cells in rest if len(cells) == len(first) for cell in cells[:2]]
    # Spark also writes parts that have a header and nothing else.
    return len(first) > 1 and bool(ends or not rest) and all(map(is_number, ends)) and not any(map(is_number, first))


def _position(column: int | str, names: list[str], width: int, file: InputFile) -> int:
    wanted = str(column).casefold()
    if wanted.isdecimal() and int(wanted) < width:
        return int(wanted)
    if wanted in names:
        return names.index(wanted)
    has = ", ".join(map(quote, names)) or f"positions 0 to {width - 1}"
    raise SettingsError(f"{file.url} has no column {column!r}. It has: {has}.")


def _refuse_times(file: InputFile, weights: list[bytes]) -> None:
    if weights and all(is_number(cell) and float(cell) >= _EARLIEST_UNIX_TIME for cell in weights):
        raise SettingsError(
            f"{file.url}: the third column looks like Unix times, such as {quote(weights[0])}. "
            "Set columns to [0, 1] to leave it out, or to [0, 1, 2] if it is a weight."
        )
