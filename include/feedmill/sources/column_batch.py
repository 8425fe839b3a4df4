"""A batch of a table's rows, which names each bad one by its file and row number."""

import json
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from feedmill.compute.arrays import BoolArray, Int64Array
from feedmill.sources.bad_rows import BadRow
from feedmill.sources.files import InputFile

if TYPE_CHECKING:
    import pyarrow as pa


class ColumnBatch:
    """Consecutive rows of one Parquet, ORC or Arrow file, less those that have been rejected or skipped.

    Masks and row indices always refer to the rows that are left.
    """

    def __init__(
        self, file: InputFile, columns: dict[str, "pa.Array"], row_numbers: Int64Array, max_named: int = 1
    ) -> None:
        self.file = file
        #: Each row's number in its file, counted from 1.
        self.row_numbers = row_numbers
        #: How many rows count as read: the good and the rejected, but not the skipped.
        self.total = len(row_numbers)
        self._columns = columns
        self._max_named = max_named
        self._rejected: dict[int, BadRow] = {}
        # Few callers look at the columns again after a rejection, so they are filtered only on demand.
        self._pending_masks: list[BoolArray] = []

    def __len__(self) -> int:
        return len(self.row_numbers)

    @property
    def columns(self) -> dict[str, "pa.Array"]:
        """The columns, under the keys and in the order that they were selected."""
        for keep in self._pending_masks:
            self._columns = {key: column.filter(keep) for key, column in self._columns.items()}
        self._pending_masks.clear()
        return self._columns

    def reject(
        self, bad: BoolArray, cause: Callable[[int], str], text: Callable[[int], str] | None = None
    ) -> BoolArray | slice:
        """Remove the rows that a mask marks, as bad rows. Returns an index that removes them from other arrays too.

        :param cause: Says what is wrong with a row.
        :param text: Shows a row. By default it is shown as a JSON object.
        """
        show = text or self._as_json
        return self.reject_as(bad, lambda row: self.bad_row(row, cause(row), show(row)))

    def reject_as(self, bad: BoolArray, describe: Callable[[int], BadRow]) -> BoolArray | slice:
        """Like ``reject``, for rows that users know by something other than their file and number."""
        for row in np.flatnonzero(bad)[: self._max_named].tolist():
            self._rejected[int(self.row_numbers[row])] = describe(row)
        return self._remove(bad)

    def skip(self, unwanted: BoolArray) -> BoolArray | slice:
        """Remove rows that are no input of the job. They count neither as read nor as bad."""
        self.total -= int(np.count_nonzero(unwanted))
        return self._remove(unwanted)

    def bad_row(self, row: int, cause: str, text: str) -> BadRow:
        """Name a row without rejecting it, for a check that must run in input order, after parsing."""
        return BadRow(self.file.url, int(self.row_numbers[row]), text, cause)

    def bad_rows(self) -> list[BadRow]:
        """Return the rejected rows, in the file's order."""
        return [self._rejected[number] for number in sorted(self._rejected)]

    def _remove(self, marked: BoolArray) -> BoolArray | slice:
        if not marked.any():
            return slice(None)
        keep = ~marked
        self.row_numbers = self.row_numbers[keep]
        self._pending_masks.append(keep)
        return keep

    def _as_json(self, row: int) -> str:
        values = {key: column[row].as_py() for key, column in self.columns.items()}
        return json.dumps(values, default=str, ensure_ascii=False)
