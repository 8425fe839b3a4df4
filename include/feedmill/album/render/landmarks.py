"""Moves a record's landmarks with the pixels. In a mirror left and right change places, and missing ones stay so."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from feedmill.album.inputs.columns import LANDMARK_VISIBILITY, LANDMARKS
from feedmill.album.inputs.records import BadRecord
from feedmill.album.render.coordinates import Coordinates
from feedmill.album.render.geometry import Affine, Size
from feedmill.errors import SettingsError

_NOT_VISIBLE = 0


def _descending(*spans: tuple[int, int]) -> list[int]:
    """Return the numbers of each span, from its first down to its last."""
    numbers: list[int] = []
    for first, last in spans:
        numbers.extend(range(first, last - 1, -1))
    return numbers


# For each count of landmarks, each landmark's twin in a mirror. The 17 are COCO's of a body, and the 68 iBUG's.
_USUAL_TWINS = {
    1: [0],
    5: [1, 0, 2, 4, 3],
    17: [0, 2, 1, 4, 3, 6, 5, 8, 7, 10, 9, 12, 11, 14, 13, 16, 15],
    68: [
        *_descending((16, 0)),  # jaw
        *_descending((26, 17)),  # brows
        *range(27, 31),  # bridge of the nose
        *_descending((35, 31)),  # nostrils
        *_descending((45, 42), (47, 46), (39, 36), (41, 40)),  # eyes
        *_descending((54, 48), (59, 55)),  # outer lips
        *_descending((64, 60), (67, 65)),  # inner lips
    ],
}


class Landmarks:
    """A record's landmarks, of which each box has the same count. Raises BadRecord if they make no sense.

    :param twins: Each landmark's twin in a mirror, or None for the usual ones.
    """

    def __init__(
        self, values: dict[str, Any], coordinates: Coordinates, box_count: int, twins: Sequence[int] | None
    ) -> None:
        self._points = coordinates.read_landmarks(values.get(LANDMARKS))
        if len(self._points) % box_count:
            raise BadRecord(f"its {len(self._points)} landmarks do not divide among {box_count} faces")
        self._per_box = len(self._points) // box_count
        self._twins = _USUAL_TWINS.get(self._per_box, []) if twins is None else twins
        self._visibility = self._read_visibility(values.get(LANDMARK_VISIBILITY))

        for position, visibility in enumerate(self._visibility):
            if visibility == _NOT_VISIBLE:
                self._points[position] = None
        # A detector that found no landmarks leaves zeros.
        for box in range(box_count if self._per_box > 1 else 0):
            span = slice(box * self._per_box, (box + 1) * self._per_box)
            if not any(self._points[span]):
                self._points[span] = [None] * self._per_box

    def moved_points(self, boxes: Iterable[int], transform: Affine) -> list[complex | None]:
        """Return the landmarks of some boxes, moved, with None for a missing one."""
        points = [self._points[position] for position in self._positions(boxes, transform)]
        return [None if point is None else transform(point) for point in points]

    def moved_values(
        self, boxes: Sequence[int], transform: Affine, size: Size, coordinates: Coordinates
    ) -> dict[str, Any]:
        """Return the columns of some boxes' landmarks for a new picture of that size."""
        if not self._points:
            return {}
        points = self.moved_points(boxes, transform)
        if not self._visibility:
            return {LANDMARKS: coordinates.write_points(points)}

        # A keypoint that is marked as visible must lie in the picture.
        points = [point if point is not None and _is_inside(point, size) else None for point in points]
        visibility = []
        for point, position in zip(points, self._positions(boxes, transform), strict=True):
            visibility.append(_NOT_VISIBLE if point is None else self._visibility[position])
        return {LANDMARKS: coordinates.write_points(points), LANDMARK_VISIBILITY: visibility}

    def _positions(self, boxes: Iterable[int], transform: Affine) -> list[int]:
        """Return where each of some boxes' landmarks comes from in the record."""
        order: Sequence[int] = range(self._per_box)
        if self._points and transform.determinant < 0:
            if len(self._twins) != self._per_box:
                raise SettingsError(
                    f"A box with {self._per_box} landmarks is to be mirrored, but which are left and right is not "
                    f"known. Set mirrored_landmarks to {self._per_box} numbers, or flip=False."
                )
            order = self._twins
        return [box * self._per_box + landmark for box in boxes for landmark in order]

    def _read_visibility(self, given: Any) -> list[Any]:
        if given is None or not self._points:
            return []
        visibility = np.ravel(given).tolist()
        if len(visibility) not in (0, len(self._points)):
            raise BadRecord(f"{LANDMARK_VISIBILITY} has {len(visibility)} values for {len(self._points)} landmarks")
        return visibility


def _is_inside(point: complex, size: Size) -> bool:
    # Rounding must not push a point on the edge out.
    return 0 <= round(point.real, 6) <= size[0] and 0 <= round(point.imag, 6) <= size[1]
