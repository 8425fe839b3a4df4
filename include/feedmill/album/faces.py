"""Moving a record's boxes and landmarks with the pixels."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from feedmill.album.columns import BOXES, FACE_COUNT, LANDMARKS, PER_FACE
from feedmill.album.geometry import Affine, Size
from feedmill.album.records import BadRecord
from feedmill.album.settings import AlbumSettings
from feedmill.errors import SettingsError

#: The top left corner and the bottom right one.
Box = tuple[complex, complex]

# Rounding can leave a sliver this wide, in pixels, of a box that only touches an edge.
_SLIVER = 1e-6
_FAR_AWAY = 1e7


def _reversed_runs(*runs: tuple[int, int]) -> list[int]:
    return [place for first, last in runs for place in range(first, last - 1, -1)]


# Each landmark's twin in a mirror. The 68 are iBUG's: jaw, brows, nose, eyes, outer and inner lips.
_TWINS = {
    1: [0],
    5: [1, 0, 2, 4, 3],
    68: [
        *_reversed_runs((16, 0), (26, 17)),
        *range(27, 31),
        *_reversed_runs((35, 31), (45, 42), (47, 46), (39, 36), (41, 40), (54, 48), (59, 55), (64, 60), (67, 65)),
    ],
}


def _points(values: dict[str, Any], column: str, per_item: int, unit: Size) -> list[complex]:
    try:
        numbers = np.array([] if values.get(column) is None else values[column], np.float64)
    except (ValueError, TypeError, OverflowError):
        raise BadRecord(f"expected only numbers in {column}") from None
    if numbers.ndim != 1 or len(numbers) % per_item or not (np.abs(numbers) < _FAR_AWAY).all():
        raise BadRecord(f"expected {per_item} finite numbers for each item of {column}")
    return [complex(x * unit[0], y * unit[1]) for x, y in numbers.reshape(-1, 2).tolist()]


def _flat(points: Sequence[complex], unit: Size) -> list[float]:
    return [number for point in points for number in (point.real / unit[0], point.imag / unit[1])]


def _cut(outline: list[complex], depth: Callable[[complex], float]) -> list[complex]:
    """Return the part of a convex outline whose depth is not negative."""
    kept = []
    for start, end in zip(outline, outline[1:] + outline[:1], strict=True):
        if depth(start) >= 0:
            kept.append(start)
        if depth(start) * depth(end) < 0:
            kept.append(start + (end - start) * depth(start) / (depth(start) - depth(end)))
    return kept


def _moved_box(box: Box, transform: Affine, size: Size) -> Box | None:
    """Return the smallest box around what a picture of that size shows of a moved box, if it shows any."""
    low, high = box
    outline = [transform(point) for point in (low, complex(high.real, low.imag), high, complex(low.real, high.imag))]
    width, height = size
    if not all(0 <= point.real <= width and 0 <= point.imag <= height for point in outline):
        for depth in (lambda p: p.real, lambda p: p.imag, lambda p: width - p.real, lambda p: height - p.imag):
            outline = _cut(outline, depth)
    xs, ys = [min(max(p.real, 0), width) for p in outline], [min(max(p.imag, 0), height) for p in outline]
    if not outline or min(max(xs) - min(xs), max(ys) - min(ys)) < _SLIVER:
        return None
    return complex(min(xs), min(ys)), complex(max(xs), max(ys))


class Faces:
    """The faces that a record's values describe, on a picture of that size."""

    def __init__(self, values: dict[str, Any], size: Size, settings: AlbumSettings) -> None:
        self._values, self._settings = values, settings
        self._has_extents = (settings.box_format or "").startswith("xywh")
        self._in_fractions = (settings.box_format or "").endswith("_fraction")
        unit = size if self._in_fractions else (1, 1)
        corners, self._landmarks = _points(values, BOXES, 4, unit), _points(values, LANDMARKS, 2, unit)
        given = [
            (low, low + other if self._has_extents else other)
            for low, other in zip(corners[::2], corners[1::2], strict=True)
        ]
        self._check_format(given, size)
        #: Clipped to the picture, and None where nothing is left.
        self.boxes = [_moved_box(box, Affine(), size) for box in given]
        self._count = len(given) or (values[FACE_COUNT] if _is_count(values.get(FACE_COUNT)) else 1)
        if len(self._landmarks) % self._count:
            raise BadRecord(f"its {len(self._landmarks)} landmarks do not divide among {self._count} faces")
        self._parallel = self._parallel_columns() if given else []

    def landmarks(self, face: int, transform: Affine) -> list[complex]:
        """Return a face's landmarks, moved. In a mirror, left and right change places."""
        each = len(self._landmarks) // self._count
        points = [transform(point) for point in self._landmarks[face * each : (face + 1) * each]]
        if not points or transform.determinant > 0:
            return points
        twins = self._settings.mirrored_landmarks or _TWINS.get(each, [])
        if len(twins) != each:
            raise SettingsError(
                f"A face with {each} landmarks is to be mirrored, but which are left and right is not known. "
                f"Set mirrored_landmarks to {each} numbers, or flip=False."
            )
        return [points[twin] for twin in twins]

    def moved(self, transform: Affine, size: Size, only: int | None = None) -> dict[str, Any]:
        """Return the record's values for a new picture, without the faces that it does not show."""
        values, unit = dict(self._values), size if self._in_fractions else (1, 1)
        staying: Sequence[int] = range(self._count if self._landmarks else 0)
        if self.boxes:
            boxes = {
                face: moved
                for face in (range(self._count) if only is None else [only])
                if (box := self.boxes[face]) and (moved := _moved_box(box, transform, size))
            }
            staying = list(boxes)
            pairs = ((low, high - low if self._has_extents else high) for low, high in boxes.values())
            values[BOXES] = _flat([point for pair in pairs for point in pair], unit)
            if len(staying) < self._count:
                self._keep(staying, values)
        if self._landmarks:
            values[LANDMARKS] = _flat([point for face in staying for point in self.landmarks(face, transform)], unit)
        return values

    def _keep(self, staying: Sequence[int], values: dict[str, Any]) -> None:
        for column in self._parallel:
            items = np.asarray(values[column], object).reshape(self._count, -1)
            values[column] = items[list(staying)].ravel().tolist()
        if values.get(FACE_COUNT) is not None:
            values[FACE_COUNT] = [len(staying)] if isinstance(values[FACE_COUNT], list) else len(staying)

    def _parallel_columns(self) -> list[str]:
        lists = {name: len(value) for name, value in self._values.items() if isinstance(value, list | np.ndarray)}
        columns = [column for column in PER_FACE if lists.get(column)]
        for column in columns:
            if lists[column] % self._count:
                raise BadRecord(f"{column} has {lists[column]} values, which do not divide among {self._count} boxes")
        labels = lists.get("label", int(self._values.get("label") is not None))
        if self._settings.faces and labels not in (0, self._count):
            raise BadRecord(f"expected one label for each of its {self._count} faces, but found {labels}")
        # One label may be the whole picture's, but as many labels as there are faces are theirs.
        return [*columns, "label"] if labels == self._count > 1 else columns

    def _check_format(self, boxes: list[Box], size: Size) -> None:
        ask = f"Is box_format={self._settings.box_format} right?"
        if any(high.real < low.real or high.imag < low.imag for low, high in boxes):
            raise BadRecord(f"a box ends before it starts. {ask}")
        extents = [high - low for low, high in boxes if high != low]
        if self._in_fractions and any(extent.real > 2 * size[0] and extent.imag > 2 * size[1] for extent in extents):
            raise BadRecord(f"a box is over twice the size of the picture. {ask}")
        if extents and not self._in_fractions and all(abs(high) < 1.5 for _, high in boxes):
            raise BadRecord(f"its boxes lie within the first pixel. {ask}")


def _is_count(value: Any) -> bool:
    return type(value) is int and value > 0
