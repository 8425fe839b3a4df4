"""What the first values of a column say about it."""

import re
from collections.abc import Callable, Sequence
from functools import cached_property

from feedmill.sources.values.floats import is_number

_INTEGER = re.compile(rb"[+-]?\d+")
_WHOLE_NUMBER = re.compile(rb"[+-]?\d+([.,]0*)?")
_BRACKETED = re.compile(rb"[\[{]\s*([-+.\d].*)?[\]}]", re.DOTALL)
_DATE = re.compile(rb"\d{4}-\d\d-\d\d")
_NOT_FINITE = (b"nan", b"inf", b"infinity")
# Seconds from 1989 on, and any finer unit.
_EARLIEST_UNIX_TIME = 6e8


def is_value(cell: bytes) -> bool:
    """Whether a cell was meant as a number, even as one that is refused."""
    return is_number(cell) or cell.lstrip(b"+-").lower() in _NOT_FINITE


def is_fraction(cell: bytes) -> bool:
    return is_number(cell) and not _WHOLE_NUMBER.fullmatch(cell)


def is_majority(count: int, total: int) -> bool:
    return 2 * count > total


class Column:
    """A column's name, if it has one, and its first cells that are not empty."""

    def __init__(self, position: int, name: str | None, rows: Sequence[Sequence[bytes]]) -> None:
        self.position = position
        self.name = name or ""
        self.has_name = name is not None
        self._rows = rows

    @cached_property
    def cells(self) -> list[bytes]:
        return [row[self.position] for row in self._rows if self.position < len(row) and row[self.position]]

    @cached_property
    def distinct(self) -> frozenset[bytes]:
        return frozenset(self.cells)

    @property
    def label(self) -> str | int:
        """What a setting would call it. A name of digits, as pandas gives, would be taken for a position."""
        return self.name if self.name and not self.name.isdecimal() else self.position

    def mostly(self, test: Callable[[bytes], object]) -> bool:
        """Whether most cells pass a test, so that a few bad rows do not change how a file is read."""
        return is_majority(sum(bool(test(cell)) for cell in self.cells), len(self.cells))

    @property
    def largest(self) -> float:
        """The largest of its integers, or 0."""
        return max(map(float, filter(_INTEGER.fullmatch, self.distinct)), default=0)

    @property
    def is_unique(self) -> bool:
        return len(self.distinct) == len(self.cells)

    @property
    def holds_numbers(self) -> bool:
        return self.mostly(is_value)

    @property
    def holds_integers(self) -> bool:
        return self.mostly(_INTEGER.fullmatch)

    @property
    def holds_text(self) -> bool:
        return bool(self.cells) and not any(map(is_value, self.cells))

    @property
    def holds_lists(self) -> bool:
        """Whether each cell is several numbers, such as ``[0.1, 0.2]`` or ``0.1 0.2``."""
        return self.mostly(is_list)

    @property
    def holds_dates(self) -> bool:
        return self.mostly(_DATE.match)

    @property
    def holds_unix_times(self) -> bool:
        return bool(self.cells) and all(map(_could_be_unix_time, self.cells))

    @property
    def is_measurement(self) -> bool:
        """Whether it holds fractions. ``7.0`` alone is no sign of that, as pandas writes some ids so."""
        if not self.holds_numbers or self.holds_integers:
            return False
        return not self.is_unique or any(map(is_fraction, self.cells))

    @property
    def is_row_number(self) -> bool:
        """Whether it counts the rows, from 0 or from 1."""
        if not self.cells or self.cells[0] not in (b"0", b"1"):
            return False
        return all(cell == b"%d" % number for number, cell in enumerate(self.cells, int(self.cells[0])))

    def shares_values(self, other: "Column") -> bool:
        return not self.distinct.isdisjoint(other.distinct)


def columns_of(names: Sequence[str], rows: Sequence[Sequence[bytes]], width: int) -> list[Column]:
    """Return a table's columns. ``names`` is empty if it has none."""
    return [Column(position, names[position] if names else None, rows) for position in range(width)]


def is_list(cell: bytes) -> bool:
    """Whether a cell is several numbers, or any in brackets."""
    if _BRACKETED.fullmatch(cell):
        return True
    items = re.split(rb"[\s,;|]+", cell.strip(b"()"), maxsplit=3)[:3]
    return len(items) > 1 and not is_number(cell) and all(map(is_value, items))


def _could_be_unix_time(cell: bytes) -> bool:
    return is_number(cell) and float(cell.replace(b",", b".")) >= _EARLIEST_UNIX_TIME
