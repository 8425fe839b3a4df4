"""Detects how a text file holds a table, and turns its blocks into what DuckDB can read."""

from dataclasses import dataclass
from typing import NamedTuple

import msgspec
import numpy as np
import pyarrow as pa

from feedmill.core.workers import Workers
from feedmill.errors import DataError, quote
from feedmill.sources.files import InputFile
from feedmill.sources.reading_log import Form
from feedmill.sources.tables import constant_column
from feedmill.sources.text.detection import TableDetector
from feedmill.sources.text.dialect import WHOLE_LINES, Dialect
from feedmill.sources.text.expected import Expected, Role
from feedmill.sources.text.head import FileHead
from feedmill.sources.text.layout import TableLayout
from feedmill.sources.text.rows import BlockRows
from feedmill.sources.values.arrow_numpy import arrow_view
from feedmill.sources.values.ids import read_text

#: The keys and the values of a file's ``key=value`` folders.
FolderColumns = tuple[tuple[str, str | None], ...]

_ALL_COLUMNS = (Role("column", "any", run=True),)
_WITH_HEADER = Expected(_ALL_COLUMNS, separator="\t", header=True)
_WITHOUT_HEADER = Expected(_ALL_COLUMNS, separator="\t", header=False)
#: It checks a line, and leaves its values as they are written.
_OBJECT_DECODER = msgspec.json.Decoder(dict[str, msgspec.Raw])


@dataclass(frozen=True, kw_only=True)
class DelimitedTable(TableLayout):
    """TSV or CSV. Without a header its columns are ``column0``, ``column1`` and so on."""

    folder_columns: FolderColumns

    def convert(self, rows: BlockRows) -> pa.RecordBatch:
        """Reject the rows of another width, and return the others as text, with null for a blank."""
        rows.require_width(self.width, f"{self.width} columns", trailing_separators=False)
        names = self.names or [""] * self.width
        columns = {}
        for position, name in enumerate(names):
            if name in columns:
                raise DataError(f"{rows.block.file.url}: two columns are named {quote(name)}.")
            cells = rows.column(position)
            is_filled = rows.cells.starts[cells] < rows.cells.ends[cells]
            texts = read_text(rows.cells, cells).take(arrow_view(np.arange(len(rows)), is_filled))
            columns[name or f"column{position}"] = texts.cast(pa.large_string())
        for name, value in _missing_from(list(columns), self.folder_columns):
            columns[name] = constant_column(value, len(rows)).cast(pa.large_string())
        return pa.record_batch(columns)


class JsonBlock(NamedTuple):
    lines: bytes
    #: The keys that any of them has.
    keys: set[str]


@dataclass(frozen=True, kw_only=True)
class JsonLinesTable(Dialect):
    """An object on each line."""

    folder_columns: FolderColumns

    def describe(self) -> Form:
        return Form("JSON Lines")

    def convert(self, rows: BlockRows) -> JsonBlock:
        """Reject the lines that hold no object, and return the others with the folders' columns."""
        constants = tuple((name, constant_column(value, 1)[0].as_py()) for name, value in self.folder_columns)
        records = []
        causes = {}
        for row in range(len(rows)):
            try:
                record = _OBJECT_DECODER.decode(rows.cell(row, 0))
            except (msgspec.DecodeError, RecursionError) as error:
                causes[row] = f"expected a JSON object ({error})"
            else:
                records.append(record | dict(_missing_from(list(record), constants)) if constants else record)
        rows.reject(np.isin(np.arange(len(rows)), list(causes)), causes.__getitem__)
        return JsonBlock(msgspec.json.Encoder().encode_lines(records), set().union(*records))


def _missing_from(names: list[str], folder_columns: FolderColumns) -> FolderColumns:
    """Return the folders' columns that a file does not have itself."""
    own = {name.casefold() for name in names}
    return tuple(column for column in folder_columns if column[0].casefold() not in own)


class TextTableDetector:
    """Returns the layout of each text file of a source, or None for one with no rows."""

    def __init__(self, workers: Workers, files: list[InputFile]) -> None:
        self._detect_table = TableDetector(workers, files, _expected_table)

    def __call__(self, head: FileHead) -> DelimitedTable | JsonLinesTable | None:
        folder_columns = tuple(head.file.partitions.items())
        if _expected_table(head) is None:
            return JsonLinesTable(separator=WHOLE_LINES, folder_columns=folder_columns)
        table = self._detect_table(head)
        return None if table is None else DelimitedTable(**vars(table), folder_columns=folder_columns)


def _expected_table(head: FileHead) -> Expected | None:
    """Return what a file of TSV or CSV is expected to hold, or None for JSON Lines."""
    lines = [line.strip() for _, (line,) in head.rows(head.whole_line_dialect())]
    if lines and (lines[0] == b"[" or lines[0].startswith(b"[{")):
        raise DataError(f"{head.file.url} is one JSON array. Save it as JSON Lines, with an object on each line.")
    if lines and 2 * sum(line.startswith(b"{") for line in lines) >= len(lines):
        return None
    return _WITHOUT_HEADER if head.file.text_options.header is False else _WITH_HEADER
