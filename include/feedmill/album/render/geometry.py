"""Affine maps, EXIF orientations and views.

A point is the complex number ``x + yj``, in pixels from the top left corner. A size is (width, height).
"""

import cmath
from collections.abc import Sequence
from typing import NamedTuple

Size = tuple[int, int]
#: The top left corner and the bottom right one.
Box = tuple[complex, complex]

#: EXIF's number for a picture that is stored as it is shown.
UPRIGHT = 1
#: From a pixel's top left corner to its centre.
HALF_PIXEL = 0.5 + 0.5j


class Affine(NamedTuple):
    """The map from (x, y) to ``x * across + y * down + origin``. By default it is the identity."""

    across: complex = 1
    down: complex = 1j
    origin: complex = 0

    def __call__(self, point: complex) -> complex:
        return point.real * self.across + point.imag * self.down + self.origin

    @classmethod
    def from_matrix(cls, numbers: Sequence[float]) -> "Affine":
        """Return the map whose ``matrix`` these numbers are."""
        x_row = numbers[:3]
        y_row = numbers[3:]
        return cls(*map(complex, x_row, y_row))

    @property
    def matrix(self) -> list[float]:
        """The two rows of its 2x3 matrix, end to end."""
        return [column.real for column in self] + [column.imag for column in self]

    @property
    def determinant(self) -> float:
        """The factor by which areas change. It is negative if the map mirrors."""
        return (self.across.conjugate() * self.down).imag

    def then(self, other: "Affine") -> "Affine":
        """Return the map that applies this one first, and then the other."""
        linear = Affine(other.across, other.down)
        return Affine(linear(self.across), linear(self.down), other(self.origin))

    def inverse(self) -> "Affine":
        scale = 1 / self.determinant
        across = scale * complex(self.down.imag, -self.across.imag)
        down = scale * complex(-self.down.real, self.across.real)
        linear = Affine(across, down)
        return Affine(across, down, -linear(self.origin))


class _Orientation(NamedTuple):
    """What turns a stored picture upright: first its axes are swapped, then the upright ones are reversed."""

    swaps_axes: bool = False
    reverses_x: bool = False
    reverses_y: bool = False


#: By EXIF's numbers.
ORIENTATIONS = {
    UPRIGHT: _Orientation(),
    2: _Orientation(reverses_x=True),
    3: _Orientation(reverses_x=True, reverses_y=True),
    4: _Orientation(reverses_y=True),
    5: _Orientation(swaps_axes=True),
    6: _Orientation(swaps_axes=True, reverses_x=True),
    7: _Orientation(swaps_axes=True, reverses_x=True, reverses_y=True),
    8: _Orientation(swaps_axes=True, reverses_y=True),
}


class Frame(NamedTuple):
    """The coordinates of a stored picture that is seen in one of EXIF's orientations."""

    stored_size: Size
    orientation: int

    @property
    def size(self) -> Size:
        if ORIENTATIONS[self.orientation].swaps_axes:
            return self.stored_size[::-1]
        return self.stored_size

    @property
    def from_stored(self) -> Affine:
        """The map from the stored picture's points to this frame's."""
        orientation = ORIENTATIONS[self.orientation]
        width, height = self.size
        along_x = -1 if orientation.reverses_x else 1
        along_y = -1j if orientation.reverses_y else 1j
        origin_x = width if orientation.reverses_x else 0
        origin_y = height if orientation.reverses_y else 0
        origin = complex(origin_x, origin_y)
        if orientation.swaps_axes:
            return Affine(along_y, along_x, origin)
        return Affine(along_x, along_y, origin)

    def map_to(self, other: "Frame") -> Affine:
        """Return the map from this frame's points to those of another frame of the same picture."""
        return self.from_stored.inverse().then(other.from_stored)


class ColourJitter(NamedTuple):
    """The factors by which a picture's colours change. By default they stay."""

    brightness: float = 1
    contrast: float = 1
    saturation: float = 1


class View(NamedTuple):
    """The region of a frame that one output picture shows."""

    #: The output picture's.
    size: Size
    #: The point of the frame that is in the middle of the output.
    centre: complex
    #: How many of the frame's pixels go to one of the output's, along the frame's x and y.
    steps: tuple[float, float]
    #: In radians.
    angle: float = 0
    flipped: bool = False
    jitter: ColourJitter | None = None

    @property
    def to_frame(self) -> Affine:
        """The map from the output picture's points to the frame's: flip, rotate, stretch, and move to the centre."""
        rotation = cmath.rect(1, self.angle)
        stretch = Affine(self.steps[0], self.steps[1] * 1j)
        across = stretch(-rotation if self.flipped else rotation)
        down = stretch(1j * rotation)
        linear = Affine(across, down)
        output_centre = complex(*self.size) / 2
        return Affine(across, down, self.centre - linear(output_centre))
