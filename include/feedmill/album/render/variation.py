"""The kernel that turns plain views into augmented ones, for an album's copies and for a Loader's batches."""

import cmath
import math

from feedmill.album.render.view_rows import (
    ANGLE,
    BRIGHTNESS,
    CENTRE_X,
    CENTRE_Y,
    CONTRAST,
    FLIPPED,
    HAS_JITTER,
    SATURATION,
    STEP_X,
    STEP_Y,
    ViewRow,
)
from feedmill.compute.arrays import Float64Array
from feedmill.compute.kernels import brief_kernel, inline

#: Each change has random numbers of its own, so that turning one off leaves the others as they were.
_FOR_AREA, _FOR_ASPECT, _FOR_X, _FOR_Y, _FOR_FLIP, _FOR_ANGLE, _FOR_BRIGHTNESS, _FOR_CONTRAST, _FOR_SATURATION = range(
    9
)
RANDOM_NUMBERS = 9

_MAX_ASPECT_RATIO = 4 / 3


@brief_kernel
def vary_views(
    views: Float64Array,
    extents: Float64Array,
    numbers: Float64Array,
    min_area: float,
    rotation: float,
    flip: bool,
    colour_jitter: float,
) -> None:
    """Change each plain view in place, as its random numbers in [0, 1) choose.

    :param extents: For each view, its width and height, and then those of its ``CropBounds``.
    """
    for index in range(len(views)):
        view = views[index]
        chosen = numbers[index]
        if min_area < 1:
            _crop_within(view, extents[index], chosen, min_area)
        view[ANGLE] += math.radians(_around_zero(chosen[_FOR_ANGLE], rotation))
        view[FLIPPED] = flip and chosen[_FOR_FLIP] < 0.5
        view[HAS_JITTER] = colour_jitter > 0
        view[BRIGHTNESS] = 1 + _around_zero(chosen[_FOR_BRIGHTNESS], colour_jitter)
        view[CONTRAST] = 1 + _around_zero(chosen[_FOR_CONTRAST], colour_jitter)
        view[SATURATION] = 1 + _around_zero(chosen[_FOR_SATURATION], colour_jitter)


@inline
def _around_zero(number: float, limit: float) -> float:
    return limit * (2 * number - 1)


@inline
def _crop_within(view: ViewRow, extent: Float64Array, numbers: Float64Array, min_area: float) -> None:
    """Crop to a fraction of the area of the largest crop that fits, shifted by a fraction of the room left."""
    width = extent[0]
    height = extent[1]
    area = 1 - numbers[_FOR_AREA] * (1 - min_area)
    stretch = math.sqrt(_MAX_ASPECT_RATIO ** _around_zero(numbers[_FOR_ASPECT], 1))
    # These lengths are in units of the plain view's sides.
    max_width = extent[2] / width
    max_height = extent[3] / height
    side = math.sqrt(area) * min(max_width, max_height)
    crop_width = min(side * stretch, max_width)
    crop_height = min(side / stretch, max_height)

    shift_x = width * _around_zero(numbers[_FOR_X], 0.5) * (max_width - crop_width)
    shift_y = height * _around_zero(numbers[_FOR_Y], 0.5) * (max_height - crop_height)
    shift = complex(shift_x, shift_y) * cmath.rect(1.0, view[ANGLE])  # An aligned face's plain view is turned.
    view[CENTRE_X] += shift.real * view[STEP_X]
    view[CENTRE_Y] += shift.imag * view[STEP_Y]
    view[STEP_X] *= crop_width
    view[STEP_Y] *= crop_height
