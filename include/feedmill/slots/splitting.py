"""Divides a batch's rows into the splits by their raw values, before anything is encoded or learnt from them."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from feedmill.compute.arrays import BoolArray
from feedmill.runtime.training_set.holdout import HOLDOUT, TRAINING, HoldoutRule
from feedmill.slots.encode.row_keys import BLANK_KEY, row_keys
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
    """Gives each row its split. It is safe on threads."""

    def __init__(self, spec: SlotsSpec, holdout: HoldoutRule, instance_id: str | None) -> None:
        self._holdout = holdout
        whole_row = spec.input_columns() if instance_id is None else [instance_id]
        key_columns = whole_row if holdout.column is None else [holdout.column]
        #: The columns that a batch must have after the encoder's own.
        self.wanted = [WantedColumn(name, "text") for name in key_columns] if holdout.fraction else []

    def split(self, fields: FieldBatch, reject: RejectRows) -> Iterator[SplitRows]:
        """Yield the training rows, and then the held-out ones if there is a holdout, with the encoder's columns."""
        if not self.wanted:
            yield SplitRows(TRAINING, fields, reject)
            return
        own_offsets, key_offsets = np.split(fields.column_offsets, [-len(self.wanted)])
        keys = row_keys(fields, key_offsets, b"holdout")
        is_held_out = (keys >> 1 < self._holdout.threshold) & (keys != BLANK_KEY)
        rejecter = _SubsetRejecter(reject, len(keys))
        for split, is_chosen in ((TRAINING, ~is_held_out), (HOLDOUT, is_held_out)):
            rows = fields._replace(row_offsets=fields.row_offsets[is_chosen], column_offsets=own_offsets)
            yield SplitRows(split, rows, rejecter.for_rows(is_chosen))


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
