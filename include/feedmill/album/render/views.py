"""Chooses the plain view, before any augmentation, of a whole picture or of one face."""

import cmath
import math

from feedmill.album.render.geometry import HALF_PIXEL, Affine, Box, Size, View
from feedmill.album.settings import DEFAULT_FACE_MARGIN, Rounding, as_rectangle

_ARCFACE_SIDE = 112
# The eyes, the nose and the corners of the mouth, as insightface places them in ArcFace's square.
_ARCFACE_LANDMARKS = (
    38.2946 + 51.6963j,
    73.5318 + 51.5014j,
    56.0252 + 71.7366j,
    41.5493 + 92.3655j,
    70.7299 + 92.2041j,
)
# The same, from the square's centre and in units of its side.
_TEMPLATE = [(point - complex(_ARCFACE_SIDE, _ARCFACE_SIDE) / 2) / _ARCFACE_SIDE for point in _ARCFACE_LANDMARKS]
# Landmarks whose scale is this many times off their box's do not describe its face.
_MAX_SCALE_MISMATCH = 10


def picture_view(
    size: Size, resize: tuple[int, ...], crop: tuple[int, ...], letterbox: bool, rounding: Rounding
) -> View:
    """Return the view of a picture that is resized, letterboxed and cropped, in that order."""
    resized = _resized_size(size, resize, letterbox, rounding)
    padded = as_rectangle(resize) if letterbox else resized
    cropped = as_rectangle(crop) if crop else padded
    step_x = size[0] / resized[0]
    step_y = size[1] / resized[1]
    centre_x = step_x * _crop_centre(resized[0], padded[0], cropped[0], rounding)
    centre_y = step_y * _crop_centre(resized[1], padded[1], cropped[1], rounding)
    return View(cropped, complex(centre_x, centre_y), (step_x, step_y))


def _resized_size(size: Size, resize: tuple[int, ...], letterbox: bool, rounding: Rounding) -> Size:
    if not resize:
        return size
    target = as_rectangle(resize)
    if len(resize) == 2 and not letterbox:
        return target
    if rounding != "mindspore" and not letterbox:
        return size[0] * resize[0] // min(size), size[1] * resize[0] // min(size)
    scales = target[0] / size[0], target[1] / size[1]
    scale = min(scales) if letterbox else max(scales)
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))


def _crop_centre(resized: int, padded: int, cropped: int, rounding: Rounding) -> float:
    """Return where the middle of the crop lies along one axis of the resized picture."""
    start = _crop_start(resized - padded, rounding) + _crop_start(padded - cropped, rounding)
    return start + cropped / 2


def _crop_start(spare: int, rounding: Rounding) -> int:
    """Return where a centre crop starts in a picture that has so many pixels more, or fewer if it is padded."""
    if rounding != "torchvision":
        return spare // 2  # This puts the odd pixel of padding at the top and left.
    if spare < 0:
        return math.ceil(spare / 2)
    return round(spare / 2)


def face_view(box: Box, size: Size, margin: float) -> View:
    """Return the view that shows a face's box with a margin."""
    extent = box[1] - box[0]
    step = max(abs(extent.real) / size[0], abs(extent.imag) / size[1]) * (1 + 2 * margin)
    return View(size, sum(box) / 2, (step, step))


def aligned_view(unaligned: View, landmarks: list[complex | None], margin: float) -> View | None:
    """Return a face's view turned and scaled onto the template, or None unless it has five landmarks that fit its box.

    The rotation, scale and shift take the landmarks closest to the template, as in insightface's ``norm_crop``. This is
    Procrustes analysis in the plane. With both shapes centred, and points as complex numbers, the rotation and the
    scale together are the one coefficient of a least-squares regression.
    """
    points = [point for point in landmarks if point is not None]
    if not len(points) == len(landmarks) == len(_TEMPLATE):
        return None
    side = min(unaligned.size) * (1 + 2 * DEFAULT_FACE_MARGIN) / (1 + 2 * margin)
    template_mean = sum(_TEMPLATE) / len(_TEMPLATE)
    points_mean = sum(points) / len(points)
    offsets = [point - points_mean for point in points]

    covariance = side * sum(offset.conjugate() * target for offset, target in zip(offsets, _TEMPLATE, strict=True))
    variance = sum(abs(offset) ** 2 for offset in offsets)
    if not covariance or not unaligned.steps[0]:
        return None
    # The regression's coefficient takes the photo to the output, and a view goes the other way.
    to_frame = variance / covariance
    step, angle = cmath.polar(to_frame)
    if not 1 / _MAX_SCALE_MISMATCH < step / unaligned.steps[0] < _MAX_SCALE_MISMATCH:
        return None
    return View(unaligned.size, points_mean - to_frame * side * template_mean, (step, step), angle)


def opencv_shift(view: View) -> complex:
    """Return how far to move a view for the pixels that OpenCV's ``warpAffine`` gives with the same matrix.

    OpenCV counts from the centre of the first pixel, on both sides, and a view from its corner.
    """
    across, down, _ = view.to_frame
    return HALF_PIXEL - Affine(across, down)(HALF_PIXEL)
