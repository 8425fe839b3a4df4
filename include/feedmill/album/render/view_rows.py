"""Views as rows of numbers, which is how kernels take them. A view's size is that of the picture that it fills."""

import numpy as np

from feedmill.album.render.geometry import ColourJitter, Size, View
from feedmill.compute.arrays import Float64Array

#: The fields of a row, which mean what those of ``View`` do. ``FLIPPED`` and ``HAS_JITTER`` are 0 or 1.
CENTRE_X, CENTRE_Y, STEP_X, STEP_Y, ANGLE, FLIPPED, HAS_JITTER, BRIGHTNESS, CONTRAST, SATURATION = range(10)
VIEW_FIELDS = 10

ViewRow = Float64Array


def to_row(view: View) -> ViewRow:
    colours = view.jitter or ColourJitter()
    has_jitter = view.jitter is not None
    return np.array(
        [view.centre.real, view.centre.imag, *view.steps, view.angle, view.flipped, has_jitter, *colours], float
    )


def from_row(row: ViewRow, size: Size) -> View:
    centre_x, centre_y, step_x, step_y, angle, flipped, has_jitter, *colours = row.tolist()
    jitter = ColourJitter(*colours) if has_jitter else None
    return View(size, complex(centre_x, centre_y), (step_x, step_y), angle, bool(flipped), jitter)
