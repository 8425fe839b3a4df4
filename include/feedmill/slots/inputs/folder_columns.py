"""Gives the rows of a text file the columns that its ``key=value`` folders stand for."""

from collections.abc import Callable

import numpy as np

from feedmill.compute.arrays import Borrowed
from feedmill.slots.inputs.batch import FieldBatch, FolderColumn, with_appended_text
from feedmill.slots.inputs.wanted import WantedColumn
from feedmill.sources.files import InputFile
from feedmill.sources.tables import find_columns
from feedmill.sources.values.cells import Cells


def find_folder_columns(
    file: InputFile, wanted: list[WantedColumn], has_column: Callable[[str], bool]
) -> tuple[FolderColumn, ...]:
    """Return the wanted columns that a file's folders have, and the file itself lacks."""
    partitions = file.all_partitions
    if not partitions:
        return ()
    values = [value or "" for value in partitions.values()]
    places = find_columns(list(partitions), [column.name for column in wanted])
    return tuple(
        FolderColumn(feature, column.name, values[place].encode(errors="surrogateescape"))
        for feature, (column, place) in enumerate(zip(wanted, places, strict=True))
        if place is not None and not has_column(column.name)
    )


def with_folder_columns(batch: FieldBatch, columns: tuple[FolderColumn, ...]) -> Borrowed[FieldBatch]:
    """Return a batch with more fields after its own, which hold the folders' values."""
    if not columns or len(batch.row_offsets) == 0:
        return batch
    # A column's field is found by its row's offset, so each column takes as many fields as those offsets span.
    span = int(batch.row_offsets[-1]) + 1
    has_lists = len(batch.list_offsets) > 0
    field_count = len(batch.list_offsets) - 1 if has_lists else span + int(batch.column_offsets.max())
    cell_count = int(batch.list_offsets[-1]) if has_lists else field_count

    bounds = batch.text_size + np.cumsum([0, *(len(column.value) for column in columns)], dtype=np.uint32)
    batch = with_appended_text(batch, b"".join(column.value for column in columns))
    text, starts, ends = batch.cells
    starts = np.concatenate([starts[:cell_count], bounds[:-1].repeat(span)])
    ends = np.concatenate([ends[:cell_count], bounds[1:].repeat(span)])

    column_offsets = batch.column_offsets.copy()
    for number, column in enumerate(columns):
        column_offsets[column.feature] = field_count + number * span
    batch = batch._replace(cells=Cells(text, starts, ends), column_offsets=column_offsets)
    if not has_lists:
        return batch
    one_cell_each = np.arange(cell_count + 1, len(starts) + 1, dtype=np.uint32)
    return batch._replace(list_offsets=np.concatenate([batch.list_offsets, one_cell_each]))
