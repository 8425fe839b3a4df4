"""Reads Parquet, ORC and Arrow files as batches of fields."""

from collections.abc import Callable, Iterator
from typing import TypeVar

import pyarrow as pa

from feedmill.runtime.context import Run
from feedmill.slots.inputs.arrow_columns import batch_from_arrow
from feedmill.slots.inputs.batch import FieldBatch, RejectRows
from feedmill.slots.inputs.wanted import WantedColumn
from feedmill.sources.column_batch import ColumnBatch
from feedmill.sources.columnar import read_columns
from feedmill.sources.files import InputFile
from feedmill.sources.splits import FileSplit
from feedmill.sources.tables import find_columns, flat_column_names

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
        present = flat_column_names(schema)
        selection = {}
        for name, place in zip(names, find_columns(present, names), strict=True):
            selection[name] = name if place is None else present[place]
        return selection

    def parse(batch: ColumnBatch) -> Result:
        return work(batch_from_arrow(batch.columns, wanted, batch.file.url), batch.reject)

    return read_columns(run, title, splits, select, parse)
