"""Divides an album's records and rows between training and the holdout."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from feedmill.album.inputs.box_columns import AlbumBoxes
from feedmill.album.inputs.columns import as_list
from feedmill.album.inputs.records import Record
from feedmill.album.render.face_choice import gives_face_rows
from feedmill.album.settings import AlbumSettings
from feedmill.runtime.training_set.holdout import HOLDOUT, TRAINING, HoldoutRule, distinct_labels


class SplitRows(NamedTuple):
    training: pa.RecordBatch
    #: Only plain copies. The others are fit neither to train nor to validate on.
    holdout: pa.RecordBatch


def holdout_rule(settings: AlbumSettings) -> HoldoutRule:
    return HoldoutRule(settings.holdout, settings.holdout_by)


def splits_of_record(record: Record, settings: AlbumSettings, boxes: AlbumBoxes) -> int:
    """Return the bits of the splits that a record gives rows to.

    A photo with labels of both splits goes to neither, unless its rows are faces that have a label each.
    """
    if record.error:
        return TRAINING  # It gives no row, and its values may be anything.
    rule = holdout_rule(settings)
    labels = record.values.get("label")
    splits = rule.splits_of(record.id, distinct_labels(labels))
    if not gives_face_rows(record, settings) or boxes.are_detected:
        return splits if splits in (TRAINING, HOLDOUT) else 0
    if not all(map(distinct_labels, as_list(labels))):
        splits |= rule.splits_of(record.id, [])  # That of a face with no label.
    return splits


def split_rows(rows: pa.RecordBatch, records: list[Record], settings: AlbumSettings, boxes: AlbumBoxes) -> SplitRows:
    """Divide the rows of some records."""
    if not settings.holdout:
        return SplitRows(rows, rows[:0])
    splits_by_id = {record.id: splits_of_record(record, settings, boxes) for record in records}
    held_out = np.zeros(len(rows), np.bool_)
    for row, record_id in enumerate(rows["id"].to_pylist()):
        splits = splits_by_id[record_id]
        if splits == TRAINING | HOLDOUT:
            splits = holdout_rule(settings).splits_of(record_id, distinct_labels(rows["label"][row].as_py()))
        held_out[row] = splits == HOLDOUT
    if not held_out.any():
        return SplitRows(rows, rows[:0])
    return SplitRows(rows.filter(~held_out), rows.filter(held_out & (rows["copy"].to_numpy() == 0)))
