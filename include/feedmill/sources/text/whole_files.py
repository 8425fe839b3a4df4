"""Reads a whole text file row by row outside any stage, as a plan does. It is for rows that each cost much more."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from operator import itemgetter
from pathlib import Path
from typing import Any

from feedmill.core.memory import MemoryBudget
from feedmill.core.shards import Shard
from feedmill.core.workers import Workers
from feedmill.errors import DataError, quote
from feedmill.sources.bad_rows import BadRow, RowCounter
from feedmill.sources.files import InputFile
from feedmill.sources.text.detection import detect_table
from feedmill.sources.text.dialect import Dialect
from feedmill.sources.text.expected import Expected, Role
from feedmill.sources.text.head import FileHead
from feedmill.sources.text.layout import TableLayout
from feedmill.sources.text.reading import read_rows
from feedmill.sources.text.rows import BlockRows

_ANY_COLUMNS = Expected((Role("columns", "any", run=True),), separator=",", header=True)
# Cells take tens of times as much memory as Python's strings.
_BLOCK_BYTES = 1 << 17


class _Uncounted(RowCounter):
    """Leaves bad rows to the caller."""

    def __init__(self) -> None:
        super().__init__("100%", Path())

    def add(self, *counts: Any, **more: Any) -> None:
        pass


@dataclass(frozen=True)
class _WholeRead:
    workers: Workers
    memory: MemoryBudget
    shard: Shard = field(default_factory=Shard)
    row_counter: RowCounter = field(default_factory=_Uncounted)


def named_cells(
    file: InputFile, workers: Workers, memory: MemoryBudget
) -> Iterator[tuple[int, dict[str, str] | BadRow]]:
    """Yield each line of a table with a header: its number, and its cells by their names or what is wrong with it."""
    layout = detect_table(FileHead(file), _ANY_COLUMNS)
    if layout is None:
        return
    names = [name for name in layout.names if name]
    if not names:
        raise DataError(f"{file.url} needs a header that names its columns.")
    if len(set(names)) < len(names):
        raise DataError(f"{file.url}: two columns are named {quote(max(names, key=names.count))}.")
    for line, cells in _cells(file, layout, _WholeRead(workers, memory)):
        if isinstance(cells, BadRow):
            yield line, cells
        else:
            yield line, {name: cell for name, cell in zip(layout.names, cells, strict=False) if name}


def list_items(
    file: InputFile, headers: set[bytes], is_item: Callable[[bytes], bool], workers: Workers, memory: MemoryBudget
) -> Iterator[str]:
    """Yield the items of a file with one on each line, as ``FileHead.list_dialect`` detects it."""
    dialect = FileHead(file).list_dialect(headers, is_item)
    for line, cells in _cells(file, dialect, _WholeRead(workers, memory)):
        if isinstance(cells, BadRow):
            raise DataError(str(cells))
        if any(cells[1:]):
            raise DataError(f"{file.url} line {line}: expected one item, but found {len(cells)} cells.")
        yield from filter(None, cells[:1])


def _cells(file: InputFile, dialect: Dialect, read: _WholeRead) -> Iterator[tuple[int, list[str] | BadRow]]:
    def parse(rows: BlockRows, _: Dialect) -> tuple[BlockRows, list[tuple[int, list[str]]]]:
        if isinstance(dialect, TableLayout):
            rows.require_width(dialect.width, f"{dialect.width} fields, as in the header")
        text = rows.cells.text.tobytes()
        cell_count = int((rows.firsts + rows.widths).max(initial=0))
        spans = zip(rows.cells.starts[:cell_count].tolist(), rows.cells.ends[:cell_count].tolist(), strict=True)
        cells = [text[start:end].decode(errors="surrogateescape").strip() for start, end in spans]
        places = zip(rows.lines.tolist(), rows.firsts.tolist(), rows.widths.tolist(), strict=True)
        return rows, [(line, cells[first : first + width]) for line, first, width in places]

    for rows, good in read_rows(read, f"Reading {file.name}", [file], lambda _: dialect, parse, _BLOCK_BYTES):
        first_line = 1 + (rows.block.members[0].skipped_lines if rows.block.members else rows.lines_before)
        numbered: list[tuple[int, list[str] | BadRow]] = [(first_line + line, cells) for line, cells in good]
        numbered += [(row.line or 0, row) for row in rows.bad_rows()]
        yield from sorted(numbered, key=itemgetter(0))
