"""Samples a batch's rows and divides them into the splits, by their raw values and before anything is learnt."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from feedmill.compute.arrays import BoolArray, Int64Array
from feedmill.runtime.training_set.holdout import HOLDOUT, TRAINING, HoldoutRule
from feedmill.slots.encode.row_keys import BLANK_KEY, row_keys
from feedmill.slots.encode.values import find_negatives
from feedmill.slots.inputs.batch import FieldBatch, RejectRows
from feedmill.slots.inputs.wanted import WantedColumn
from feedmill.slots.spec.model import SlotsSpec


class SplitRows(NamedTuple):
    """The rows of a batch that belong to one split."""

    #: TRAINING or HOLDOUT.
    split: int
    fields: FieldBatch
    reject: RejectRows


class RowSplitter:
    """Gives each row its split, and leaves out the negatives that are not sampled. It is safe on threads."""

    def __init__(self, spec: SlotsSpec, holdout: HoldoutRule, instance_id: str | None) -> None:
        self._holdout = holdout
        whole_row = spec.input_columns() if instance_id is None else [instance_id]
        holdout_columns = whole_row if holdout.column is None else [holdout.column]
        #: The columns that a batch must have after the encoder's own: those of the holdout, and then of the sample.
        self.wanted = [WantedColumn(name, "text") for name in holdout_columns] if holdout.fraction else []
        self._holdout_column_count = len(self.wanted)
        self._kept_share = None
        for slot in spec.slots:
            if slot.keep_negatives is not None:
                self._kept_share = slot.keep_negatives
                self.wanted.append(WantedColumn(str(slot.inputs()[0].column), "number"))
                self.wanted += [WantedColumn(name, "text") for name in whole_row]

    def split(self, fields: FieldBatch, reject: RejectRows) -> Iterator[SplitRows]:
        """Yield the training rows, and then the held-out ones if there is a holdout, with the encoder's columns."""
        if not self.wanted:
            yield SplitRows(TRAINING, fields, reject)
            return
        own_offsets, offsets = np.split(fields.column_offsets, [-len(self.wanted)])
        holdout_offsets, sample_offsets = np.split(offsets, [self._holdout_column_count])
        is_kept = self._sample(fields, sample_offsets)
        chosen = {TRAINING: is_kept}
        if self._holdout.fraction:
            keys = row_keys(fields, holdout_offsets, b"holdout")
            is_held_out = (keys >> 1 < self._holdout.threshold) & (keys != BLANK_KEY)
            chosen = {TRAINING: is_kept & ~is_held_out, HOLDOUT: is_kept & is_held_out}
        rejecter = _SubsetRejecter(reject, len(is_kept))
        for split, is_chosen in chosen.items():
            rows = fields._replace(row_offsets=fields.row_offsets[is_chosen], column_offsets=own_offsets)
            yield SplitRows(split, rows, rejecter.for_rows(is_chosen))

    def _sample(self, fields: FieldBatch, offsets: Int64Array) -> BoolArray:
        """Return which rows are kept, given the offsets of the label and of the columns that stand for a row."""
        if self._kept_share is None:
            return np.ones(len(fields.row_offsets), np.bool_)
        is_negative = np.empty(len(fields.row_offsets), np.bool_)
        find_negatives(fields, offsets[0], is_negative)
        is_sampled = row_keys(fields, offsets[1:], b"sample") >> 1 < int(self._kept_share * 2**63)
        return is_sampled | ~is_negative


class _SubsetRejecter:
    """Rejects rows of a batch by their places in a subset. The reader counts among the rows that it has left."""

    def __init__(self, reject: RejectRows, row_count: int) -> None:
        self._reject = reject
        self._is_left = np.ones(row_count, np.bool_)

    def for_rows(self, is_chosen: BoolArray) -> RejectRows:
        """Return the function that rejects some of the chosen rows. It may be called once."""

        def reject(is_bad: BoolArray, explain: Callable[[int], str]) -> None:
            left = np.flatnonzero(self._is_left)
            chosen = np.flatnonzero(is_chosen)
            self._is_left[chosen[is_bad]] = False
            self._reject(~self._is_left[left], lambda place: explain(int(chosen.searchsorted(left[place]))))

        return reject
