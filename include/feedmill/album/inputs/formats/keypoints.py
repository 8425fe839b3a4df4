"""Turns keypoints, as COCO and YOLO give them, into landmarks and their visibility."""

import re
from collections.abc import Sequence

from feedmill.album.inputs.columns import LANDMARK_VISIBILITY, LANDMARKS, MISSING_COORDINATE

#: A point's x and y, and its visibility: 0 if it is not labelled, 1 if it is hidden, and 2 if it shows.
Keypoint = tuple[float, float, float]

NOT_LABELLED: Keypoint = (0, 0, 0)
VISIBLE = 2

_MISSING = (MISSING_COORDINATE, MISSING_COORDINATE)
_SIDE = re.compile(r"left|right|(?<![a-z])[lr](?![a-z])")
_OTHER_SIDE = {"left": "right", "right": "left", "l": "r", "r": "l"}


def triples(numbers: Sequence[float]) -> list[Keypoint]:
    return list(zip(numbers[::3], numbers[1::3], numbers[2::3], strict=True))


def landmark_fields(keypoints: list[Keypoint]) -> dict[str, list[float]]:
    """Return the columns for the keypoints of all of a picture's boxes."""
    landmarks: list[float] = []
    for x, y, visibility in keypoints:
        landmarks += (x, y) if visibility else _MISSING
    return {LANDMARKS: landmarks, LANDMARK_VISIBILITY: [int(visibility) for _, _, visibility in keypoints]}


def twins_by_name(names: Sequence[str]) -> tuple[int, ...]:
    """Return each keypoint's twin in a mirror, as ``left_eye`` is ``right_eye``'s. Empty if the names have none."""
    names = [name.lower() for name in names]
    mirrored = [_SIDE.sub(lambda side: _OTHER_SIDE[side[0]], name) for name in names]
    if mirrored == names or set(mirrored) != set(names) or len(set(names)) < len(names):
        return ()
    return tuple(map(names.index, mirrored))
