"""Where a picture's points go. A point is ``x + yj``, measured from the top left corner. A size is (width, height)."""

import cmath
from collections.abc import Sequence
from typing import NamedTuple

from feedmill.album.settings import USUAL_MARGIN

Size = tuple[int, int]

# For each EXIF orientation: whether the stored axes are swapped, and whether upright x and y run backwards.
_ORIENTATIONS = {
    1: (False, False, False),
    2: (False, True, False),
    3: (False, True, True),
    4: (False, False, True),
    5: (True, False, False),
    6: (True, True, False),
    7: (True, True, True),
    8: (True, False, True),
}

# The eyes, the nose and the corners of the mouth in ArcFace's square of 112, from its centre and in units of its side.
_ALIGNED_FACE = [
    (point - 56 - 56j) / 112
    for point in (38.2946 + 51.6963j, 73.5318 + 51.5014j, 56.0252 + 71.7366j, 41.5493 + 92.3655j, 70.7299 + 92.2041j)
]


class Affine(NamedTuple):
    """Takes (x, y) to ``x * across + y * down + origin``."""

    across: complex = 1
    down: complex = 1j
    origin: complex = 0

    def __call__(self, point: complex) -> complex:
        return point.real * self.across + point.imag * self.down + self.origin

    @classmethod
    def from_matrix(cls, numbers: Sequence[float]) -> "Affine":
        return cls(*map(complex, numbers[:3], numbers[3:]))

    @property
    def matrix(self) -> list[float]:
        """The two rows of its 2x3 matrix, end to end."""
        return [part.real for part in self] + [part.imag for part in self]

    @property
    def determinant(self) -> float:
        """Negative if it mirrors."""
        return (self.across.conjugate() * self.down).imag

    def then(self, other: "Affine") -> "Affine":
        linear = Affine(other.across, other.down)
        return Affine(linear(self.across), linear(self.down), other(self.origin))

    def inverse(self) -> "Affine":
        across, down, scale = self.across, self.down, 1 / self.determinant
        linear = Affine(scale * complex(down.imag, -across.imag), scale * complex(-down.real, across.real))
        return Affine(linear.across, linear.down, -linear(self.origin))


class Frame(NamedTuple):
    """A stored picture, seen in one of EXIF's orientations."""

    stored: Size
    orientation: int

    @property
    def size(self) -> Size:
        return self.stored[::-1] if _ORIENTATIONS[self.orientation][0] else self.stored

    @property
    def from_stored(self) -> Affine:
        swapped, x_backwards, y_backwards = _ORIENTATIONS[self.orientation]
        along_x, along_y = -1 if x_backwards else 1, -1j if y_backwards else 1j
        origin = complex(self.size[0] * x_backwards, self.size[1] * y_backwards)
        return Affine(along_y, along_x, origin) if swapped else Affine(along_x, along_y, origin)


class View(NamedTuple):
    """The part of a frame that one row's picture shows."""

    size: Size
    centre: complex
    #: How many of the frame's pixels go to one of the view's, along the frame's x and y.
    steps: tuple[float, float]
    #: In radians.
    angle: float = 0
    flipped: bool = False
    #: The factors of brightness, contrast and saturation, if they change.
    colours: tuple[float, float, float] | None = None

    @property
    def to_frame(self) -> Affine:
        turn, stretch = cmath.rect(1, self.angle), Affine(self.steps[0], self.steps[1] * 1j)
        linear = Affine(stretch(-turn if self.flipped else turn), stretch(1j * turn))
        return Affine(linear.across, linear.down, self.centre - linear(complex(*self.size) / 2))


def rectangle(sides: tuple[int, ...]) -> Size:
    """One side stands for a square."""
    return sides[0], sides[-1]


def plain_view(size: Size, resize: tuple[int, ...], crop: tuple[int, ...], letterbox: bool) -> View:
    """Return the view of a picture that is resized, letterboxed and cropped, in that order."""
    resized = rectangle(resize) if resize else size
    if letterbox or len(resize) == 1:
        scale = (min if letterbox else max)(resized[0] / size[0], resized[1] / size[1])
        resized = max(1, round(size[0] * scale)), max(1, round(size[1] * scale))
    boxed = rectangle(resize) if letterbox else resized
    cropped = rectangle(crop) if crop else boxed
    steps = size[0] / resized[0], size[1] / resized[1]
    # Rounding down puts the odd pixel of padding at the top and left, as MindSpore does.
    x, y = (
        step * ((whole - box) // 2 + (box - kept) // 2 + kept / 2)
        for step, whole, box, kept in zip(steps, resized, boxed, cropped, strict=True)
    )
    return View(cropped, complex(x, y), steps)


def face_view(corners: tuple[complex, complex], landmarks: list[complex], size: Size, margin: float) -> View:
    """Return the view that shows a face's box with a margin or, given five landmarks, the face aligned."""
    extent = corners[1] - corners[0]
    step = max(abs(extent.real) / size[0], abs(extent.imag) / size[1]) * (1 + 2 * margin)
    if len(landmarks) == len(_ALIGNED_FACE):
        side = min(size) * (1 + 2 * USUAL_MARGIN) / (1 + 2 * margin)
        middle, found_middle = sum(_ALIGNED_FACE) / 5, sum(landmarks) / 5
        offsets = [side * (point - middle) for point in _ALIGNED_FACE]
        # Among complex numbers, the turn and the scale that fit best are one least-squares factor.
        factor = sum(offset.conjugate() * found for offset, found in zip(offsets, landmarks, strict=True))
        scale, angle = cmath.polar(factor / sum(abs(offset) ** 2 for offset in offsets))
        # A detector that found no landmarks leaves one point five times, and then the box has to do.
        if step / 10 < scale < step * 10:
            return View(size, found_middle - cmath.rect(scale, angle) * side * middle, (scale, scale), angle)
    return View(size, sum(corners) / 2, (step, step))
