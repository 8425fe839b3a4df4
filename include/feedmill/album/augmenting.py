"""The random changes that make an augmented copy of a view."""

import math
from random import Random

from feedmill.album.geometry import View
from feedmill.album.settings import AlbumSettings

_MOST_STRETCH = 4 / 3


def augment(plain: View, room: tuple[float, float], settings: AlbumSettings, row: tuple[object, ...]) -> View:
    """Return a copy that is drawn from the seed and ``row`` alone.

    Its crop lies within ``room``, a width and a height in the plain view's pixels, around that view's centre.
    """
    draws = Random(ascii((settings.seed, *row)))

    def around_zero(most: float) -> float:
        return most * (2 * draws.random() - 1)

    # Each is drawn whatever the settings, so that turning one change off leaves the others as they were.
    area = 1 - draws.random() * (1 - settings.min_area)
    stretch, slide_x, slide_y = math.sqrt(_MOST_STRETCH ** around_zero(1)), around_zero(0.5), around_zero(0.5)
    flipped = draws.random() < 0.5 and settings.flip
    angle = plain.angle + math.radians(around_zero(settings.rotation))
    brightness, contrast, saturation = (1 + around_zero(settings.colour_jitter) for _ in range(3))
    colours = (brightness, contrast, saturation) if settings.colour_jitter else None

    centre, steps = plain.centre, plain.steps
    if settings.min_area < 1:
        width, height = plain.size
        most_x, most_y = room[0] / width, room[1] / height
        zoom = math.sqrt(area) * min(most_x, most_y)
        zoom_x, zoom_y = min(zoom * stretch, most_x), min(zoom / stretch, most_y)
        x = width * (0.5 + slide_x * (most_x - zoom_x))
        y = height * (0.5 + slide_y * (most_y - zoom_y))
        centre, steps = plain.to_frame(complex(x, y)), (steps[0] * zoom_x, steps[1] * zoom_y)
    return View(plain.size, centre, steps, angle, flipped, colours)
