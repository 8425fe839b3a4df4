"""TSV and CSV files as tables."""

from dataclasses import dataclass, replace

import numpy as np

from feedmill.errors import DataError
from feedmill.runtime.arrays import Array
from feedmill.runtime.rejects import quote
from feedmill.slots.spec import Spec
from feedmill.slots.table import Table, TextLayout, find_name
from feedmill.sources.rows import SEPARATORS, Dialect, Head, Rows, filled_width, usual_width


@dataclass(frozen=True, kw_only=True)
class Delimited(TextLayout):
    width: int
    #: Of each feature's column.
    positions: Array

    def table(self, rows: Rows) -> Table:
        # Blank cells are usual here, so one too many means that the columns have shifted.
        rows.require_width(self.width, f"{self.width} columns", trailing_separators=False)
        return Table(rows.cells, 2 * rows.block.size, rows.firsts, self.positions)


def delimited_layout(head: Head, spec: Spec, columns: list[str]) -> Delimited:
    """Take the first separator that shows a header with the columns, or as many cells as the spec names."""
    named, separators = [str(name) for name in spec.columns or []], spec.separator or SEPARATORS
    for separator in separators:
        dialect = Dialect(separator=separator, quotes=True)
        rows = head.rows(dialect)
        for line, cells in rows:
            names = [cell.decode(errors="replace") for cell in cells]
            if all(find_name(names, column) is not None for column in columns):
                return _layout(head, replace(dialect, skip_lines=line), names, columns)
            if filled_width(cells) > 1 or usual_width(rows, len) == 1:
                break  # Only a title, alone on its line, may stand above the header.
        if named and rows and usual_width(rows, len) == len(named):
            return _layout(head, dialect, named, columns)
    dialect = head.dialect(Dialect(separator="\t", quotes=True), separators)
    if named or not head.rows(dialect):
        return _layout(head, dialect, named or columns, columns)  # Any rows are bad, and will be named.
    line, cells = head.rows(dialect)[0]
    names = [cell.decode(errors="replace") for cell in cells]
    missing = next(column for column in columns if find_name(names, column) is None)
    raise DataError(
        f"{head.file.url} line {line}: expected a header with the column {missing!r}, "
        f"but found {quote(dialect.separator.join(names))}. If the file has no header, list columns in the spec. "
        "If it is named text, give its format there."
    )


def _layout(head: Head, dialect: Dialect, names: list[str], columns: list[str]) -> Delimited:
    found = [find_name(names, column) or column for column in columns]
    if dialect.skip_lines and (twice := [name for name in found if names.count(name) > 1]):
        raise DataError(f"{head.file.url} line {dialect.skip_lines}: two columns are named {quote(twice[0])}.")
    return Delimited(**vars(dialect), width=len(names), positions=np.array([names.index(name) for name in found]))
