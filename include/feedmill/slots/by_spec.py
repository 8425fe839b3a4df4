"""Finding a spec's columns in each file, and encoding its rows."""

from collections.abc import Generator
from dataclasses import dataclass, replace

import msgspec
import numpy as np

from feedmill.errors import DataError
from feedmill.runtime.arrays import Array
from feedmill.runtime.job import Run
from feedmill.runtime.rejects import quote
from feedmill.slots.encoder import Encoder
from feedmill.slots.proto import Encoded, SlotShape
from feedmill.slots.spec import Spec
from feedmill.sources.files import InputFile
from feedmill.sources.rows import SEPARATORS, Dialect, Head, Rows, read_rows, usual_width


@dataclass(frozen=True, kw_only=True)
class _Layout(Dialect):
    width: int
    #: The position of each feature's column.
    columns: Array


class BySpec:
    def __init__(self, spec: Spec) -> None:
        self._spec, self._used = spec, spec.used_columns()
        self._encoder = Encoder(spec)
        #: With the shapes, this says whether two artifacts' ids mean the same.
        self.spec_slots = msgspec.to_builtins(spec.slots)

    def encode(self, run: Run, files: list[InputFile]) -> Generator[Encoded, None, None]:

        def encode(rows: Rows, layout: _Layout) -> Encoded:
            # Blank cells are usual here, so one too many means that the columns have shifted.
            rows.require_width(layout.width, f"{layout.width} columns", trailing_separators=False)
            lines = self._encoder.encode(rows, layout.columns)
            return Encoded(rows.block.size, len(rows), lines)

        layouts = [(file, layout) for file in files if (layout := self._layout(file))]
        yield from read_rows(run, "Encoding", layouts, encode)

    def shapes(self) -> list[SlotShape]:
        return [SlotShape(s.name, s.type, len(s.features()) if s.dense else None) for s in self._spec.slots]

    def _layout(self, file: InputFile) -> _Layout | None:
        """Take the first separator that shows a header with the spec's columns, or the right count of them."""
        head, named = Head(file), self._spec.columns
        separators = self._spec.separator or SEPARATORS
        for separator in separators:
            dialect = Dialect(separator=separator, quotes=True)
            if not (rows := head.rows(dialect)):
                return None
            line, names = rows[0][0], [cell.decode(errors="replace") for cell in rows[0][1]]
            if all(_position(names, column) is not None for column in self._used):
                return self._layout_from(file, replace(dialect, skip_lines=line), names)
            if named and usual_width(rows, len) == len(named):
                return self._layout_from(file, dialect, named)
        dialect = head.dialect(Dialect(separator="\t", quotes=True), separators)
        if named:
            return self._layout_from(file, dialect, named)  # Its rows are bad, and will be named.
        line, cells = head.rows(dialect)[0]
        names = [cell.decode(errors="replace") for cell in cells]
        missing = next(column for column in self._used if _position(names, column) is None)
        raise DataError(
            f"{file.url} line {line}: expected a header with the column {missing!r}, "
            f"but found {quote(dialect.separator.join(names))}. If the file has no header, list columns in the spec."
        )

    def _layout_from(self, file: InputFile, dialect: Dialect, names: list[str]) -> _Layout:
        columns = np.array([_position(names, column) for column in self._used], np.int64)
        if twice := [names[at] for at in columns if names.count(names[at]) > 1]:
            raise DataError(f"{file.url} line {dialect.skip_lines}: two columns are named {quote(twice[0])}.")
        return _Layout(**vars(dialect), width=len(names), columns=columns)


def _position(names: list[str], column: str) -> int | None:
    """Find a column by its name or, failing that, by its name in any letter case."""
    if column in names:
        return names.index(column)
    return next((at for at, name in enumerate(names) if name.casefold() == column.casefold()), None)
