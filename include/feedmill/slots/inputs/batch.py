"""The one form of batch that the encoder reads, whichever kind of file the rows came from."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from feedmill.compute.arrays import Array, BoolArray, Borrowed, Int64Array, Scratch, UInt32Array
from feedmill.compute.kernels import i64, inline, u64
from feedmill.compute.repeats import RepeatSampler
from feedmill.slots.inputs.wanted import WantedColumn
from feedmill.sources.column_batch import ColumnBatch
from feedmill.sources.reading_log import Form
from feedmill.sources.text.dialect import Dialect
from feedmill.sources.text.rows import BlockRows
from feedmill.sources.values.cells import PADDING, Cells

Result = TypeVar("Result")

NO_LISTS = np.empty(0, np.uint32)

_LONGER_TEXT = Scratch()

#: Rejects the rows that a mask marks, given a function that says what is wrong with a row.
RejectRows = Callable[[BoolArray, Callable[[int], str]], object]


class FieldBatch(NamedTuple):
    """Some rows' fields. That of a feature in a row has the index ``row_offsets[row] + column_offsets[feature]``.

    The two offsets describe text, which is stored row by row, as well as Arrow, which is stored column by column.
    """

    #: An empty cell has no value.
    cells: Borrowed[Cells]
    #: How much of ``cells.text`` is in use. The encoder writes after that.
    text_size: int
    row_offsets: Borrowed[UInt32Array]
    column_offsets: Int64Array
    #: Field f has the cells from ``list_offsets[f]`` up to ``list_offsets[f + 1]``. With NO_LISTS, it is cell f.
    list_offsets: UInt32Array = NO_LISTS
    #: A cell that starts before this is no text, but the 8 bytes of a uint64 id or a float64 number.
    binary_size: int = 0
    decimal_mark: int = ord(".")


class BatchWork(NamedTuple, Generic[Result]):
    """Which columns to read, and what to do with each batch of them."""

    wanted: list[WantedColumn]
    work: Callable[[FieldBatch, RejectRows], Result]


@inline
def cells_of_field(batch: FieldBatch, field: int) -> tuple[int, int]:
    """Return the start and the end of a field's cells."""
    if len(batch.list_offsets) == 0:
        return field, field + 1
    return i64(batch.list_offsets[u64(field)]), i64(batch.list_offsets[u64(field + 1)])


def with_room(array: Array, used: int, size: int, larger_buffer: Scratch) -> Borrowed[Array]:
    """Return the array if it has that size, and otherwise a larger one that begins with its part in use."""
    if size <= len(array):
        return array
    larger = larger_buffer.borrow(size, array.dtype)
    larger[:used] = array[:used]
    return larger


def with_appended_text(batch: FieldBatch, appended: bytes) -> Borrowed[FieldBatch]:
    """Return a batch with more text after its own."""
    size = batch.text_size + len(appended)
    text = with_room(batch.cells.text, batch.text_size, size + PADDING, _LONGER_TEXT)
    text[batch.text_size : size] = np.frombuffer(appended, np.uint8)
    return batch._replace(cells=batch.cells._replace(text=text), text_size=size)


class FolderColumn(NamedTuple):
    """A feature's column that comes from a ``key=value`` folder."""

    feature: int
    name: str
    value: bytes


@dataclass(frozen=True, kw_only=True)
class SlotTextLayout(Dialect, ABC):
    """How one text file is written, and where it has the wanted columns."""

    folder_columns: tuple[FolderColumn, ...] = ()

    def describe(self) -> Form:
        form = super().describe()
        if not self.folder_columns:
            return form
        names = ", ".join(dict.fromkeys(column.name for column in self.folder_columns))
        return replace(form, notes=(*form.notes, f"with {names} from the folders"))

    @abstractmethod
    def to_batch(self, rows: BlockRows) -> FieldBatch:
        """Reject the rows that are written in another way, and return the rest.

        The fields of the folders' columns may hold anything.
        """


def sample_lines(rows: BlockRows, repeats: RepeatSampler) -> None:
    """Give the sampler a block's rows as they are written, each up to the start of the next."""
    if len(rows):
        repeats.add_rows(rows.cells.text, rows.line_starts, np.append(rows.line_starts[1:], np.uint32(rows.block.size)))


def reject_with_causes(rows: BlockRows | ColumnBatch, causes: dict[int, str]) -> None:
    """Reject the rows whose indices are the keys of ``causes``."""
    if causes:
        is_bad = np.zeros(len(rows), np.bool_)
        is_bad[list(causes)] = True
        rows.reject(is_bad, causes.__getitem__)
