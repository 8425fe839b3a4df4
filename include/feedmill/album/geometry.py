"""Where a picture's points go. Sizes are (width, height), and describe the upright picture."""

from dataclasses import dataclass
from typing import Self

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
# A JPEG is decoded smaller only while it stays this much larger than it is resized to.
_SHRINK_MARGIN = 1.4


@dataclass(frozen=True)
class Axis:
    """One direction of the upright picture, which is resized and then cropped."""

    original: int
    resized: int
    cropped: int
    backwards: bool

    @property
    def crop_start(self) -> int:
        """Negative where the crop is larger than the picture, which is then padded."""
        return (self.resized - self.cropped) // 2


@dataclass(frozen=True)
class Geometry:
    x: Axis
    y: Axis
    swapped: bool

    @classmethod
    def of(cls, stored: Size, orientation: int, resize: tuple[int, ...], crop: tuple[int, ...]) -> Self:
        swapped, *backwards = _ORIENTATIONS[orientation]
        upright = stored[::-1] if swapped else stored
        if len(resize) == 1:
            resize = tuple(max(1, round(side * resize[0] / min(upright))) for side in upright)
        resized = resize or upright
        cropped = (crop * 2)[:2] or resized
        x, y = map(Axis, upright, resized, cropped, backwards)
        return cls(x, y, swapped)

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.y.cropped, self.x.cropped, 3

    @property
    def allowed_shrink(self) -> int:
        spare = min(axis.original / axis.resized for axis in (self.x, self.y))
        return next((shrink for shrink in (8, 4, 2) if spare >= shrink * _SHRINK_MARGIN), 1)
