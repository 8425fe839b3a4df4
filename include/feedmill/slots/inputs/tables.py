"""Reads Parquet, ORC and Arrow files as batches of fields."""

from collections.abc import Callable, Iterator
from typing import TypeVar

import pyarrow as pa

from feedmill.runtime.context import Run
from feedmill.slots.inputs.arrow_columns import batch_from_arrow
from feedmill.slots.inputs.batch import FieldBatch, RejectRows
from feedmill.slots.inputs.struct_lists import column_in, find_sources
from feedmill.slots.inputs.wanted import WantedColumn
from feedmill.sources.column_batch import ColumnBatch
from feedmill.sources.columnar import read_columns
from feedmill.sources.files import InputFile
from feedmill.sources.splits import FileSplit

Result = TypeVar("Result")


def read_tables(
    run: Run,
    title: str,
    splits: list[FileSplit],
    wanted: list[WantedColumn],
    work: Callable[[FieldBatch, RejectRows], Result],
) -> Iterator[Result]:
    """Yield what ``work`` makes of each batch of the splits' rows, in order."""
    names = [column.name for column in wanted]

    def select(file: InputFile, schema: pa.Schema) -> dict[str, str]:
        """Return each column's name in the file's own letter case. The reader reports those that are missing."""
        return {name: source or name for name, source in zip(names, find_sources(schema, names), strict=True)}

    def parse(batch: ColumnBatch) -> Result:
        columns = {name: column_in(source, name) for name, source in batch.columns.items()}
        return work(batch_from_arrow(columns, wanted, batch.file.url), batch.reject)

    return read_columns(run, title, splits, select, parse)
