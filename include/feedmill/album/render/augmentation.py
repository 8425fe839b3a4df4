"""The random changes that make an augmented copy of a view."""

import math
from random import Random
from typing import NamedTuple, Self

from feedmill.album.render.geometry import ColourJitter, View
from feedmill.album.settings import DEFAULT_MIN_AREA, DEFAULT_ROTATION, AlbumSettings

#: A width and a height in the plain view's pixels. Random crops stay within it, around that view's centre.
CropBounds = tuple[float, float]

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


def augment(plain: View, bounds: CropBounds, settings: Augmentation, key: tuple[object, ...]) -> View:
    """Return a random variation of a view, which depends on ``settings.seed`` and ``key`` alone."""
    random = Random(ascii((settings.seed, *key)))

    def around_zero(limit: float) -> float:
        return limit * (2 * random.random() - 1)

    # Each random number is taken whatever the settings, so that turning one change off leaves the others as they were.
    area = 1 - random.random() * (1 - settings.min_area)
    aspect_ratio = _MAX_ASPECT_RATIO ** around_zero(1)
    shift_x = around_zero(0.5)
    shift_y = around_zero(0.5)
    flipped = random.random() < 0.5 and settings.flip
    angle = plain.angle + math.radians(around_zero(settings.rotation))
    brightness = 1 + around_zero(settings.colour_jitter)
    contrast = 1 + around_zero(settings.colour_jitter)
    saturation = 1 + around_zero(settings.colour_jitter)

    jitter = ColourJitter(brightness, contrast, saturation) if settings.colour_jitter else None
    cropped = plain
    if settings.min_area < 1:
        cropped = _crop_within(plain, bounds, area, aspect_ratio, complex(shift_x, shift_y))
    return View(plain.size, cropped.centre, cropped.steps, angle, flipped, jitter)


def _crop_within(plain: View, bounds: CropBounds, area: float, aspect_ratio: float, shift: complex) -> View:
    """Return a crop with a fraction of the area of the largest that fits, shifted by a fraction of the room left."""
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
    return View(plain.size, centre, steps)
