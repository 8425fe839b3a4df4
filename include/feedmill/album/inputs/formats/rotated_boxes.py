"""Makes upright the boxes that CVAT exports unturned, with their angle as the attribute ``rotation``."""

import math
from collections.abc import Sequence

from feedmill.album.inputs.records import BadRecord


def upright_box(box: Sequence[float], degrees: float) -> Sequence[float]:
    """Return the smallest upright box around one that is turned about its centre. Both are x, y, width and height."""
    if not degrees:
        return box
    if not math.isfinite(degrees):
        raise BadRecord("expected degrees in rotation", str(degrees))
    x, y, width, height = box
    cosine = abs(math.cos(math.radians(degrees)))
    sine = abs(math.sin(math.radians(degrees)))
    new_width = width * cosine + height * sine
    new_height = width * sine + height * cosine
    return x + (width - new_width) / 2, y + (height - new_height) / 2, new_width, new_height
