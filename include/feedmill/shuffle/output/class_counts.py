"""Counting the rows of each class, for the statistics and the report."""

from typing import BinaryIO, NamedTuple

import msgspec
import numpy as np

from feedmill.compute.arrays import Int64Array, UInt64Array
from feedmill.core.memory import MemoryBudget

_SHOWN_CLASSES = 20
_CURVE_POINTS = 200

_MAX_DENSE_LABELS = 1 << 24
# A dense count takes 8 bytes in each split, and must stay small beside the spill buffers.
_SPILL_BYTES_PER_DENSE_LABEL = 50
# Fewer labels than this are not worth a merge.
_MIN_LABELS_TO_MERGE = 1 << 16
_MERGE_BYTES_PER_LABEL = 64


class ClassStatistics(msgspec.Struct):
    """One split's classes in a few numbers, however many there are."""

    count: int
    max_label: int
    #: "largest" and "smallest" are (label, rows). "curve" is (index in the order of size, rows).
    balance: dict[str, list[tuple[int, int]]]


class LabelCounts(NamedTuple):
    labels: UInt64Array
    rows: Int64Array


class ClassCounter:
    """Counts rows by label.

    Small labels, the usual kind, index an array of counts. A batch with a larger one is kept as it came, and such
    batches are merged whenever they outgrow the result of the last merge, so that merging stays cheap overall.
    """

    def __init__(self, memory: MemoryBudget) -> None:
        self._memory = memory
        self._dense_limit = min(_MAX_DENSE_LABELS, memory.spill_buffers // _SPILL_BYTES_PER_DENSE_LABEL)
        self._dense_rows: Int64Array = np.zeros(0, np.int64)
        #: Sorted, with each label once.
        self._merged = LabelCounts(np.empty(0, np.uint64), np.empty(0, np.int64))
        self._unmerged: list[LabelCounts] = []
        self._unmerged_labels = 0

    def add(self, labels: UInt64Array, rows: Int64Array | int = 1) -> None:
        """Count that many rows for each of these labels. The arrays must not change afterwards."""
        if len(labels) == 0:
            return
        max_label = int(labels.max())
        if max_label < self._dense_limit:
            self._make_room_for(max_label)
            np.add.at(self._dense_rows, labels.view(np.int64), rows)
            return
        self._unmerged.append(LabelCounts(labels, np.broadcast_to(rows, len(labels))))
        self._unmerged_labels += len(labels)
        if self._unmerged_labels > len(self._merged.labels) + _MIN_LABELS_TO_MERGE:
            self._merge()

    def save(self, file: BinaryIO) -> None:
        """Write the counts: all labels, and then the rows of each."""
        for column in self.totals():
            file.write(column.view(np.uint8).data)

    def add_saved(self, content: bytes) -> None:
        """Add the counts that another counter has saved."""
        labels, rows = np.frombuffer(content, np.uint64).reshape(2, -1)
        self.add(labels, rows.view(np.int64))

    def statistics(self) -> ClassStatistics:
        """Summarise the counts."""
        labels, rows = self.totals()
        by_size = np.argsort(-rows, kind="stable")
        largest = by_size[:_SHOWN_CLASSES]
        smallest = by_size[::-1][:_SHOWN_CLASSES]
        point_count = min(len(rows), _CURVE_POINTS)
        points = np.linspace(0, len(rows) - 1, point_count).round().astype(np.int64)
        balance = {
            "largest": _pairs(labels[largest], rows[largest]),
            "smallest": _pairs(labels[smallest], rows[smallest]),
            "curve": _pairs(points, rows[by_size[points]]),
        }
        return ClassStatistics(len(labels), int(labels.max(initial=0)), balance)

    def totals(self) -> LabelCounts:
        """Return the labels, sorted, and the rows of each."""
        dense_labels = np.flatnonzero(self._dense_rows)
        self._unmerged.append(LabelCounts(dense_labels.view(np.uint64), self._dense_rows[dense_labels]))
        self._dense_rows = np.zeros(0, np.int64)
        self._merge()
        return self._merged

    def _make_room_for(self, label: int) -> None:
        if label < len(self._dense_rows):
            return
        size = min(2 * label + 1, self._dense_limit)
        self._dense_rows = np.pad(self._dense_rows, (0, size - len(self._dense_rows)))

    def _merge(self) -> None:
        """Fold the unmerged batches into the merged counts."""
        pieces = [self._merged, *self._unmerged]
        labels = np.concatenate([piece.labels for piece in pieces])
        rows = np.concatenate([piece.rows for piece in pieces])
        self._memory.require(len(labels) * _MERGE_BYTES_PER_LABEL, "Counting the rows of so many classes")

        order = np.argsort(labels, kind="stable")
        labels = labels.take(order)
        is_first_of_label = np.ones(len(labels), np.bool_)
        is_first_of_label[1:] = labels[1:] != labels[:-1]
        firsts = np.flatnonzero(is_first_of_label)

        self._merged = LabelCounts(labels[firsts], np.add.reduceat(rows.take(order), firsts))
        self._unmerged = []
        self._unmerged_labels = 0


def _pairs(keys: UInt64Array | Int64Array, rows: Int64Array) -> list[tuple[int, int]]:
    return list(zip(keys.tolist(), rows.tolist(), strict=True))
