"""Removes the columns that describe places in a picture, and that would be wrong once its pixels have moved."""

import re
from collections import Counter
from typing import Any

from feedmill.album.inputs.columns import BOXES
from feedmill.sources.clutter import is_picture_name

#: What datasets call a picture's boxes.
BOX_KEYS = ("bbox", "bboxes", "boxes", "bounding_box", "bounding_boxes")

# All are in lower case, without underscores.
_GEOMETRY = {
    *("bbox", "bboxes", "bndbox", "boundingbox", "boundingboxes", "box2d", "bbox2d", "xmin", "ymin", "xmax", "ymax"),
    *("segmentation", "segmentations", "polygon", "polygons", "poly2d", "keypoints", "rle"),
}
# A lone word, number or flag under one of these names is no geometry: a face may wear a mask.
_GEOMETRY_UNLESS_PLAIN = {"box", "boxes", "points", "landmarks", "contour", "contours", "outline", "mask", "masks"}
# These are a box only where all four come together.
_BOX_SIDES = ({"x", "y", "w", "h"}, {"x", "y", "width", "height"}, {"x1", "y1", "width", "height"})
_TWO_POINTS = {"x1", "y1", "x2", "y2"}
_NUMBERED_COORDINATE = re.compile(r"[xy][0-9]+")
# These are stale beside any other geometry.
_MEASURES = {"area", "areas", "numkeypoints"}


def left_out_as(key: str) -> str:
    """Return what the reading log calls the values of a key that are left out."""
    return f"values of {key}, which cannot move with the pixels"


def is_always_geometry(key: str) -> bool:
    """Whether a column is left out for its name, whatever it holds. MindSpore's own columns are moved."""
    return not key.startswith("_") and _plain_name(key) in _GEOMETRY


def without_geometry(fields: dict[str, Any], left_out: Counter[str]) -> dict[str, Any]:
    """Return fields without their geometry, at any depth, and count it. ``_boundingBoxes`` and ``_landmarks`` stay."""
    stale = [key for key, value in fields.items() if _is_geometry(key, value)]
    stale += _coordinate_keys(fields)
    if stale or BOXES in fields:
        stale += [key for key, value in fields.items() if _plain_name(key) in _MEASURES and not _is_word(value)]
    for key in stale:
        left_out[left_out_as(key)] += fields[key] not in (None, [])
    return {key: _without_nested(value, left_out) for key, value in fields.items() if key not in stale}


def _without_nested(value: Any, left_out: Counter[str]) -> Any:
    if isinstance(value, dict):
        return without_geometry(value, left_out) or None
    if isinstance(value, list) and value and isinstance(value[0], dict):
        return [_without_nested(item, left_out) for item in value]
    return value


def _coordinate_keys(fields: dict[str, Any]) -> list[str]:
    """Return the keys that together are a box, or numbered points."""
    keys = {_plain_name(key): key for key in fields}
    if keys.keys() >= _TWO_POINTS:
        return [key for name, key in keys.items() if _NUMBERED_COORDINATE.fullmatch(name)]
    return next(([keys[side] for side in sorted(sides)] for sides in _BOX_SIDES if sides <= keys.keys()), [])


def _plain_name(key: str) -> str:
    return key.lower().replace("_", "")


def _is_word(value: Any) -> bool:
    return isinstance(value, str) and value[:1].isalpha() and not is_picture_name(value)


def _is_geometry(key: str, value: Any) -> bool:
    if key.lower() not in _GEOMETRY_UNLESS_PLAIN:
        return is_always_geometry(key)
    items = value if isinstance(value, list) and value else [value]
    return not all(item is None or item in (0, 1) or _is_word(item) for item in items) and type(value) is not int
