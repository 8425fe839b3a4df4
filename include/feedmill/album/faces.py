"""Moving boxes and landmarks with the pixels. They were drawn on the upright picture."""

from itertools import compress
from typing import Any

import numpy as np

from feedmill.album.geometry import Geometry
from feedmill.album.records import BadRecord
from feedmill.album.settings import BoxFormat
from feedmill.runtime.arrays import Array

BOXES, LANDMARKS = "_boundingBoxes", "_landmarks"

_PER_FACE = (BOXES, LANDMARKS, "_confidences", "_faceFileNames", "_imageQualities", "_faceEmbeddings")


def _points(values: dict[str, Any], column: str, per_item: int) -> Array:
    numbers = np.array([] if values.get(column) is None else values[column], np.float64)
    if numbers.ndim != 1 or len(numbers) % per_item or not np.isfinite(numbers).all():
        raise BadRecord(f"expected {per_item} finite numbers for each item of {column}")
    return numbers.reshape(-1, per_item // 2, 2)


def move_faces(values: dict[str, Any], geometry: Geometry, box_format: BoxFormat | None) -> int:
    """Rewrite a record's values for the new picture. Returns how many faces have left it and were removed."""
    if values.get(BOXES) is None and values.get(LANDMARKS) is None:
        return 0
    layout, _, fractions = (box_format or "xyxy").partition("_")
    axes = geometry.x, geometry.y
    original, resized, cropped, start = np.array([(a.original, a.resized, a.cropped, a.crop_start) for a in axes]).T
    scale, unit = (resized, cropped) if fractions else (resized / original, 1)
    boxes, landmarks = _points(values, BOXES, 4), _points(values, LANDMARKS, 2)
    if len(landmarks):
        values[LANDMARKS] = ((landmarks * scale - start) / unit).ravel().tolist()
    if not len(boxes):
        return 0
    if layout == "xywh":
        boxes[:, 1] += boxes[:, 0]
    if (boxes[:, 1] < boxes[:, 0]).any():
        raise BadRecord(f"a box ends before it starts. Is box_format={box_format} right?")
    boxes = np.clip(boxes * scale - start, np.maximum(-start, 0), np.minimum(resized - start, cropped))
    stays = (boxes[:, 1] > boxes[:, 0]).all(axis=1)
    if layout == "xywh":
        boxes[:, 1] -= boxes[:, 0]
    values[BOXES] = (boxes / unit).ravel().tolist()
    _keep_faces(values, stays)
    return int((~stays).sum())


def _keep_faces(values: dict[str, Any], stays: Array) -> None:
    # One label may be the whole picture's, but as many labels as there are faces are theirs.
    labels = ["label"] if isinstance(values.get("label"), list) and len(values["label"]) == len(stays) > 1 else []
    for column in (*_PER_FACE, *labels):
        if isinstance(items := values.get(column), list | np.ndarray):
            each, left_over = divmod(len(items), len(stays))
            if left_over:
                raise BadRecord(f"{column} has {len(items)} values, which do not divide among {len(stays)} boxes")
            values[column] = list(compress(items, stays.repeat(each)))
    if isinstance(values.get("_noOfFaces"), int) and not stays.all():
        values["_noOfFaces"] = int(stays.sum())
