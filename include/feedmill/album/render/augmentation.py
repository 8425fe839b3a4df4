"""The random changes that make an augmented copy of a view."""

from random import Random
from typing import NamedTuple, Self

import numpy as np

from feedmill.album.render.geometry import Size, View
from feedmill.album.render.view_rows import from_row, to_row
from feedmill.album.settings import DEFAULT_MIN_AREA, DEFAULT_ROTATION, AlbumSettings

#: A width and a height in the plain view's pixels. Random crops stay within it, around that view's centre.
CropBounds = tuple[float, float]


class Augmentation(NamedTuple):
    """How far copies differ from the plain one. The fields are the settings of the same names."""

    min_area: float
    rotation: float
    flip: bool
    colour_jitter: float
    seed: int

    @classmethod
    def of(cls, settings: AlbumSettings, is_aligned: bool) -> Self:
        """An aligned face is neither cropped nor turned, unless the settings ask for that."""
        min_area = settings.min_area
        if min_area is None:
            min_area = 1 if is_aligned else DEFAULT_MIN_AREA
        rotation = settings.rotation
        if rotation is None:
            rotation = 0 if is_aligned else DEFAULT_ROTATION
        return cls(min_area, rotation, settings.flip, settings.colour_jitter, settings.seed)

    @property
    def limits(self) -> tuple[float, float, bool, float]:
        """The last arguments of ``vary_views``."""
        return float(self.min_area), float(self.rotation), self.flip, float(self.colour_jitter)


def whole_picture_bounds(size: Size, plain: View) -> CropBounds:
    """Return the bounds for the plain view of a picture of that size: all of the picture, and any padding."""
    width, height = plain.size
    return max(width, size[0] / plain.steps[0]), max(height, size[1] / plain.steps[1])


def augment(plain: View, bounds: CropBounds, settings: Augmentation, key: tuple[object, ...]) -> View:
    """Return a random variation of a view, which depends on ``settings.seed`` and ``key`` alone."""
    from feedmill.album.render.variation import RANDOM_NUMBERS, vary_views  # An album with no copies may need no numba.

    random = Random(ascii((settings.seed, *key)))
    numbers = np.array([[random.random() for _ in range(RANDOM_NUMBERS)]])
    row = to_row(plain)
    vary_views(row[np.newaxis], np.array([[*plain.size, *bounds]], float), numbers, *settings.limits)
    return from_row(row, plain.size)
