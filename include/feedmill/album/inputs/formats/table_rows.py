"""Reads the rows of a table as dicts, whether it is Parquet, ORC, Arrow, JSON Lines or CSV."""

import codecs
import json
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple

import msgspec
import pyarrow as pa

from feedmill.album.inputs.json_fields import parse_record
from feedmill.album.inputs.records import BadRecord
from feedmill.core.text_options import TextOptions
from feedmill.errors import DataError
from feedmill.runtime.context import Context
from feedmill.sources.clutter import is_picture_name
from feedmill.sources.files import MAX_WHOLE_BYTES, InputFile
from feedmill.sources.formats import PARQUET
from feedmill.sources.tables import TableBytes, row_group_starts

_BATCH_ROWS = 256


class Row(NamedTuple):
    #: Its line, or in a binary table its number, counted from 1.
    line: int
    #: Its cells, or what is wrong with it.
    fields: dict[str, Any] | BadRecord
    #: In a binary table, its row group and its place there.
    row_group: int = 0
    position: int = 0


def binary_rows(file: InputFile, columns: list[str]) -> Iterator[Row]:
    """Yield some columns of a Parquet, ORC or Arrow file. Dates and decimals come as text."""
    line = 0
    for row_group, position, batch in _batches(file, columns):
        batch.validate(full=True)
        rows = batch.select(columns).to_pylist() if columns else [{} for _ in range(len(batch))]
        if any(kind in str(batch.schema.types) for kind in ("time", "date", "duration", "decimal")):
            rows = msgspec.to_builtins(rows, builtin_types=[bytes], enc_hook=str)
        for offset, fields in enumerate(rows):
            line += 1
            yield Row(line, fields, row_group, position + offset)


def _batches(file: InputFile, columns: list[str]) -> Iterator[tuple[int, int, pa.RecordBatch]]:
    """Yield each batch after its row group and its place there. Only Parquet has more than one row group."""
    table = TableBytes(file)
    if file.format is PARQUET:
        with table.open_parquet() as parquet:
            for group in row_group_starts(parquet, file.size):
                batches = parquet.iter_batches(_BATCH_ROWS, [group.number], columns, use_threads=False)
                yield from _with_positions(group.number, batches)
    else:
        with table.open_batches() as reader:
            yield from _with_positions(0, reader.batches(columns or reader.schema.names[:1]))


def _with_positions(row_group: int, batches: Iterator[pa.RecordBatch]) -> Iterator[tuple[int, int, pa.RecordBatch]]:
    position = 0
    for batch in batches:
        for start in range(0, len(batch), _BATCH_ROWS):
            yield row_group, position + start, batch.slice(start, _BATCH_ROWS)
        position += len(batch)


def text_rows(file: InputFile, context: Context) -> Iterator[Row]:
    """Yield the rows of JSON Lines, of one JSON list, or of CSV."""
    file.raise_unless_text()
    with file.open() as content:
        start = content.read(1 << 10).removeprefix(codecs.BOM_UTF8).lstrip()
    if b"\0" in start:
        raise DataError(f"{file.url} is not text in UTF-8. Set encoding to the one it has.")
    if start.startswith(b"{"):
        return _json_lines(file)
    return _json_list(file) if start.startswith(b"[") else _csv_rows(file, context)


def _json_lines(file: InputFile) -> Iterator[Row]:
    with file.open() as content:
        for number, line in enumerate(iter(lambda: content.readline(MAX_WHOLE_BYTES), b""), 1):
            if not line.removeprefix(codecs.BOM_UTF8).strip():
                continue
            try:
                yield Row(number, parse_record(line.rstrip(), TextOptions()))
            except BadRecord as error:
                error.line = number
                yield Row(number, error)


def _json_list(file: InputFile) -> Iterator[Row]:
    try:
        items = json.loads(file.read())
    except (ValueError, RecursionError) as error:
        raise DataError(f"{file.url} is not JSON in {file.text_options.encoding.upper()}: {error}.") from None
    for number, item in enumerate(items, 1):
        yield Row(number, item if isinstance(item, dict) else BadRecord("expected a JSON object", ascii(item)))


def _require_header(file: InputFile, names: Iterable[str]) -> None:
    for name in filter(is_picture_name, names):
        raise DataError(
            f"{file.url} needs a header, but its first line names the picture {name}. "
            "Add a line that names its columns, such as image,label or image,xmin,ymin,xmax,ymax,label."
        )


def _csv_rows(file: InputFile, context: Context) -> Iterator[Row]:
    """Read the file twice, as a column's type depends on all its cells."""
    # Only CSV waits for its kernels to load.
    from feedmill.album.inputs.formats.csv_cells import CellReader
    from feedmill.sources.text.whole_files import named_cells

    read_lines = partial(named_cells, file, context.workers, context.memory)
    _require_header(file, next((cells for _, cells in read_lines() if isinstance(cells, dict)), {}))
    reader = CellReader((cells for _, cells in read_lines() if isinstance(cells, dict)), file.text_options)
    for line, cells in read_lines():
        try:
            yield Row(line, reader.convert(cells) if isinstance(cells, dict) else BadRecord(cells.cause, cells.text))
        except BadRecord as error:
            yield Row(line, error)
