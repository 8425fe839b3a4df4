"""Reads and writes boxes and landmarks as flat lists of numbers, in each ``box_format``."""

from collections.abc import Iterable
from typing import Any, NamedTuple, Self

import numpy as np

from feedmill.album.inputs.columns import BOXES, LANDMARKS, MISSING_COORDINATE, NUMBERS_PER_BOX
from feedmill.album.inputs.records import BadRecord
from feedmill.album.render.geometry import Box, Size
from feedmill.album.settings import BoxFormat
from feedmill.compute.arrays import Float64Array

_NUMBERS_PER_POINT = 2
_MAX_COORDINATE = 1e7


class Coordinates(NamedTuple):
    """How numbers stand for the points of one picture."""

    #: Whether a box's second point is its width and height.
    has_extents: bool
    in_fractions: bool
    #: How many pixels go to one unit, along x and y.
    unit: Size

    @classmethod
    def of(cls, box_format: BoxFormat | None, size: Size) -> Self:
        """With no format, which only landmarks can lack, the numbers are pixels."""
        in_fractions = box_format in ("xyxy_fraction", "xywh_fraction")
        return cls(box_format in ("xywh", "xywh_fraction"), in_fractions, size if in_fractions else (1, 1))

    def read_boxes(self, given: Any) -> list[Box]:
        """Return boxes in pixels, or raise BadRecord."""
        numbers = _to_numbers(given, BOXES)
        points = [self._to_point(x, y) for x, y in _to_pairs(numbers, BOXES, NUMBERS_PER_BOX)]
        pairs = zip(points[::2], points[1::2], strict=True)
        if self.has_extents:
            return [(low, low + extent) for low, extent in pairs]
        return list(pairs)

    def read_landmarks(self, given: Any) -> list[complex | None]:
        """Return landmarks in pixels, or raise BadRecord. A missing one, written as -1 or as no number, is None."""
        numbers = _to_numbers(given, LANDMARKS)
        is_unknown = np.isnan(numbers)
        pairs = np.array(_to_pairs(np.where(is_unknown, 0, numbers), LANDMARKS, _NUMBERS_PER_POINT))
        # Half a point is no point.
        pairs[is_unknown.reshape(-1, _NUMBERS_PER_POINT).any(axis=1)] = MISSING_COORDINATE
        return [None if x == y == MISSING_COORDINATE else self._to_point(x, y) for x, y in pairs.tolist()]

    def write_boxes(self, boxes: Iterable[Box]) -> list[float]:
        points = []
        for low, high in boxes:
            points.append(low)
            points.append(high - low if self.has_extents else high)
        return self.write_points(points)

    def write_points(self, points: Iterable[complex | None]) -> list[float]:
        numbers: list[float] = []
        for point in points:
            if point is None:
                numbers += (MISSING_COORDINATE, MISSING_COORDINATE)
            else:
                numbers += (point.real / self.unit[0], point.imag / self.unit[1])
        return numbers

    def _to_point(self, x: float, y: float) -> complex:
        return complex(x * self.unit[0], y * self.unit[1])


def _to_numbers(given: Any, column: str) -> Float64Array:
    try:
        return np.array([] if given is None else given, np.float64)
    except (ValueError, TypeError, OverflowError):
        raise BadRecord(f"expected only numbers in {column}") from None


def _to_pairs(numbers: Float64Array, column: str, numbers_per_item: int) -> list[list[float]]:
    if numbers.ndim != 1 or len(numbers) % numbers_per_item or not (np.abs(numbers) < _MAX_COORDINATE).all():
        raise BadRecord(f"expected {numbers_per_item} finite numbers for each item of {column}")
    return numbers.reshape(-1, _NUMBERS_PER_POINT).tolist()
