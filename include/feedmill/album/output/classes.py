"""Counts the labels in an album's rows, for the report and for verification pairs."""

import json
from collections import Counter

import numpy as np
import pyarrow as pa

from feedmill.album.output.parts import PartOutcome
from feedmill.compute.arrays import Int64Array
from feedmill.runtime.training_set.holdout import distinct_labels, normalised_labels
from feedmill.store.draft import Draft

#: For each label, from the commonest, how often it is in the plain rows of training and of the holdout.
CLASS_COUNTS = "_class_counts.json"


def plain_labels(rows: pa.RecordBatch) -> list[list[str]]:
    """Return the labels of each row that is no augmented copy. One that several boxes have is repeated."""
    cells = rows["label"].to_pylist() if "label" in rows.schema.names else [None] * len(rows)
    plain_cells = [cell for cell, copy in zip(cells, rows["copy"].to_pylist(), strict=True) if copy == 0]
    return [normalised_labels(cell) for cell in plain_cells]


def write_class_counts(draft: Draft, outcomes: list[PartOutcome]) -> None:
    training: Counter[str] = Counter()
    holdout: Counter[str] = Counter()
    for outcome in outcomes:
        training.update(outcome.training_classes)
        holdout.update(label for labels in outcome.holdout_labels for label in labels)
    counts = {label: (training[label], holdout[label]) for label, _ in (training + holdout).most_common()}
    if counts:
        draft.write_side_file(CLASS_COUNTS, json.dumps(counts).encode())


def holdout_label_numbers(outcomes: list[PartOutcome]) -> Int64Array:
    """Return a number for the label of each held-out row, or -1 for a row that has not exactly one."""
    number_of: dict[str, int] = {}
    numbers = []
    for outcome in outcomes:
        for labels in map(distinct_labels, outcome.holdout_labels):
            numbers.append(number_of.setdefault(labels[0], len(number_of)) if len(labels) == 1 else -1)
    return np.array(numbers, np.int64)
