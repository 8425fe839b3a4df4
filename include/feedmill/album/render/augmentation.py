"""The random changes that make an augmented copy of a view."""

import math
from collections.abc import Sequence
from random import Random
from typing import NamedTuple, Self

from feedmill.album.render.geometry import ColourJitter, Size, View
from feedmill.album.settings import DEFAULT_MIN_AREA, DEFAULT_ROTATION, AlbumSettings

#: A width and a height in the plain view's pixels. Random crops stay within it, around that view's centre.
CropBounds = tuple[float, float]

#: How many random numbers one variation takes.
RANDOM_NUMBERS = 9

_MAX_ASPECT_RATIO = 4 / 3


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


def whole_picture_bounds(size: Size, plain: View) -> CropBounds:
    """Return the bounds for the plain view of a picture of that size: all of the picture, and any padding."""
    width, height = plain.size
    return max(width, size[0] / plain.steps[0]), max(height, size[1] / plain.steps[1])


def augment(plain: View, bounds: CropBounds, settings: Augmentation, key: tuple[object, ...]) -> View:
    """Return a random variation of a view, which depends on ``settings.seed`` and ``key`` alone."""
    random = Random(ascii((settings.seed, *key)))
    return vary(plain, bounds, settings, [random.random() for _ in range(RANDOM_NUMBERS)])


def vary(plain: View, bounds: CropBounds, settings: Augmentation, numbers: Sequence[float]) -> View:
    """Return the variation of a view that some random numbers in [0, 1) choose.

    Each change has numbers of its own, so that turning one off leaves the others as they were.
    """
    for_area, for_aspect, for_x, for_y, for_flip, for_angle, *for_colours = numbers
    centre = plain.centre
    steps = plain.steps
    if settings.min_area < 1:
        area = 1 - for_area * (1 - settings.min_area)
        aspect_ratio = _MAX_ASPECT_RATIO ** (2 * for_aspect - 1)
        centre, steps = _crop_within(plain, bounds, area, aspect_ratio, complex(for_x - 0.5, for_y - 0.5))
    angle = plain.angle + math.radians(settings.rotation * (2 * for_angle - 1))
    flipped = settings.flip and for_flip < 0.5
    jitter = None
    if settings.colour_jitter:
        jitter = ColourJitter(*[1 + settings.colour_jitter * (2 * number - 1) for number in for_colours])
    return View(plain.size, centre, steps, angle, flipped, jitter)


def _crop_within(
    plain: View, bounds: CropBounds, area: float, aspect_ratio: float, shift: complex
) -> tuple[complex, tuple[float, float]]:
    """Return a crop with a fraction of the area of the largest that fits, shifted by a fraction of the room left.

    That is its centre and its steps.
    """
    width, height = plain.size
    # These lengths are in units of the plain view's sides.
    max_width = bounds[0] / width
    max_height = bounds[1] / height
    side = math.sqrt(area) * min(max_width, max_height)
    stretch = math.sqrt(aspect_ratio)
    crop_width = min(side * stretch, max_width)
    crop_height = min(side / stretch, max_height)

    centre_x = width * (0.5 + shift.real * (max_width - crop_width))
    centre_y = height * (0.5 + shift.imag * (max_height - crop_height))
    centre = plain.to_frame(complex(centre_x, centre_y))
    steps = plain.steps[0] * crop_width, plain.steps[1] * crop_height
    return centre, steps
