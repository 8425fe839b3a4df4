"""The statistics and the details in a shuffle's manifest."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from feedmill.shuffle.output.class_counts import ClassStatistics
from feedmill.shuffle.output.splits import SplitLayout


@dataclass(frozen=True)
class ShuffleOutcome:
    """What a shuffle has written. Each list has the training split first, and then any holdout."""

    splits: Sequence[SplitLayout]
    #: None for whole lines, which have no labels.
    classes: Sequence[ClassStatistics] | None
    #: The size of the padding row, by the name of each file that has one.
    padding_bytes: dict[str, int]
    #: Whether the holdout's classes are numbered apart, so that a classifier needs no outputs for them.
    has_holdout_classes: bool

    def stats(self) -> dict[str, int]:
        training, *holdouts = self.splits
        unpadded_rows = int(training.rows_by_rank.sum())
        stats = {
            "rows": training.row_count,
            "rows_out": unpadded_rows + len(training.padded_ranks),
            "padded_rows": len(training.padded_ranks),
            "dropped_rows": training.row_count - unpadded_rows,
            "ranks": len(training.file_names),
            "rows_per_rank": int(training.rows_by_rank.max()),
        }
        if self.classes is not None:
            stats["classes"] = self.classes[0].count
            classified = self.classes[:1] if self.has_holdout_classes else self.classes
            stats["max_label"] = max(classes.max_label for classes in classified)
        if holdouts:
            stats["holdout_rows"] = holdouts[0].row_count
            if self.classes is not None:
                stats["holdout_classes"] = self.classes[1].count
        return stats

    def details(self) -> dict[str, Any]:
        training = self.splits[0]
        rank_rows = training.rows_by_rank.tolist()
        for rank in training.padded_ranks:
            rank_rows[rank] += 1
        details = {
            "layout": "lines" if self.classes is None else "label_last",
            "rank_rows": rank_rows,
            "padding": self.padding_bytes,
        }
        if self.classes is not None:
            details["class_balance"] = self.classes[0].balance
        return details
