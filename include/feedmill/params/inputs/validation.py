"""The checks that depend on the rows before, and so run in input order, and the rejecting of bad rows."""

from collections.abc import Callable

import numpy as np

from feedmill.compute.arrays import BoolArray
from feedmill.errors import setting
from feedmill.params.inputs.batches import SHAPE_SHIFT, PackedBatch, RowErrors
from feedmill.params.records import Records
from feedmill.sources.bad_rows import BadRow, RowCounter

_MANY_STRAYS = 1000

#: Given a row of a batch and what is wrong with it, returns that with its file, line and text.
DescribeRow = Callable[[int, str], BadRow]


class TextKeysFound(Exception):
    """The keys were taken for feasigns, but one is no integer."""


class SlotWidths:
    """Holds each slot to one width. That of a new slot is what most of its rows have in their first batch."""

    def __init__(self, known: dict[int, int], max_width: int) -> None:
        self.by_slot = dict(known)
        self._max_width = max_width
        self._good_shapes = {slot << SHAPE_SHIFT | width for slot, width in known.items()}

    def check(self, batch: PackedBatch, is_bad: BoolArray) -> RowErrors | None:
        """Learn new slots from the rows that are not bad already, and mark those that have a wrong width."""
        if self._good_shapes.issuperset(batch.distinct_shapes.tolist()):
            return None
        shapes, first_rows, counts = np.unique(batch.shapes[~is_bad], return_index=True, return_counts=True)
        commonest_first = shapes[np.lexsort((first_rows, -counts))].tolist()
        wrong_shapes = []
        for shape in commonest_first:
            slot, width = _slot_and_width(shape)
            if slot not in self.by_slot and 0 < width <= self._max_width:
                self.by_slot[slot] = width
                self._good_shapes.add(shape)
            if shape not in self._good_shapes:
                wrong_shapes.append(shape)
        mask = np.isin(batch.shapes, np.array(wrong_shapes, np.uint64))
        return RowErrors(mask, lambda row: self._cause(int(batch.shapes[row])))

    def _cause(self, wrong_shape: int) -> str:
        slot, width = _slot_and_width(wrong_shape)
        if slot not in self.by_slot:
            return f"expected from 1 to {self._max_width} values, but found {width}"
        others = "the other rows have" if list(self.by_slot) == [0] else f"slot {slot} has"
        return f"expected {self.by_slot[slot]} values, as {others}, but found {width}"


def _slot_and_width(shape: int) -> tuple[int, int]:
    return divmod(shape, 1 << SHAPE_SHIFT)


class RowChecker:
    """Rejects the bad rows of batches, which have been counted as rows already, in input order.

    A key such as ``3.0`` or ``NULL`` is a word if others are words, and among integers is a bad row. That shows only
    at the end of the input, so such rows are held back until ``reject_strays``.
    """

    def __init__(self, row_counter: RowCounter) -> None:
        self._row_counter = row_counter
        self._stray_count = 0
        self._strays: list[BadRow] = []
        #: How many rows were of another node type.
        self.skipped = 0

    def good_records(self, batch: PackedBatch, describe_row: DescribeRow, widths: SlotWidths | None) -> Records:
        """Return a batch's good rows. Raises TextKeysFound if a key that was taken for a feasign is a word.

        :param widths: None for deletes, which have no width.
        """
        errors = list(batch.errors)
        is_bad = np.zeros(batch.records.rows, np.bool_)
        for error in errors:
            is_bad |= error.mask
        wrong_widths = widths.check(batch, is_bad | batch.is_skipped) if widths else None
        if wrong_widths is not None:
            errors.append(wrong_widths)
            is_bad |= wrong_widths.mask
        is_bad &= ~batch.is_skipped
        self.skipped += int(np.count_nonzero(batch.is_skipped))
        is_text = batch.has_text_key & ~is_bad
        is_left_out = is_bad | is_text | batch.is_skipped
        if not is_left_out.any():
            return batch.records
        if is_text.any():
            self._hold_back(batch, np.flatnonzero(is_text).tolist(), describe_row)

        def bad_row(row: int) -> BadRow:
            first_error = next(error for error in errors if error.mask[row])
            return describe_row(row, first_error.cause(row))

        self._row_counter.add(0, map(bad_row, np.flatnonzero(is_bad).tolist()))
        return batch.records.select(~is_left_out)

    def reject_strays(self) -> None:
        """Reject the rows that were held back, or raise TextKeysFound if they are most of the input."""
        if self._are_most_strays():
            raise TextKeysFound
        self._row_counter.add(0, self._strays)

    def _hold_back(self, batch: PackedBatch, rows: list[int], describe_row: DescribeRow) -> None:
        self._stray_count += len(rows)
        is_plainly_text = self._stray_count > _MANY_STRAYS and self._are_most_strays()
        if not batch.are_text_keys_strays or is_plainly_text:
            raise TextKeysFound
        room = self._row_counter.worth_naming - len(self._strays)
        cause = f"expected an integer as the key, as in the other rows (or set {setting('key_kind', 'text')})"
        self._strays += [describe_row(row, cause) for row in rows[:room]]

    def _are_most_strays(self) -> bool:
        return 2 * self._stray_count > self._row_counter.rows - self.skipped
