"""Renders a plain copy with Pillow's own resize, as torchvision and transformers do.

Pillow rounds to bytes between its two passes. That moves a sixth of the values by one, and a model can tell.
"""

import math

import numpy as np
from PIL import Image

from feedmill.album.render.decoding import UNDO_ORIENTATION, DecodedPicture
from feedmill.album.render.geometry import UPRIGHT, Frame, Size, View
from feedmill.album.render.pillow_internals import raised_pixel_limit
from feedmill.compute.arrays import ByteArray

# Pillow holds four bytes a pixel, before and after each step.
_BYTES_PER_PIXEL = 8

# Only the quarter turns are not their own inverses.
_TURN_UPRIGHT = {**UNDO_ORIENTATION, 6: Image.Transpose.ROTATE_270, 8: Image.Transpose.ROTATE_90}


def resize_with_pillow(decoded: DecodedPicture, frame: Frame, view: View, is_bicubic: bool, out: ByteArray) -> None:
    """Fill ``out`` from a photo that is decoded in full, with a view that only resizes, crops and pads it."""
    photo = Image.frombytes("RGB", frame.stored_size, decoded.pixels.data)
    if frame.orientation != UPRIGHT:
        photo = photo.transpose(_TURN_UPRIGHT[frame.orientation])

    resample = Image.Resampling.BICUBIC if is_bicubic else Image.Resampling.BILINEAR
    resized = photo.resize(_resized_size(frame, view), resample)
    if decoded.to_srgb:
        resized = decoded.to_srgb.apply(resized)
    corner = view.to_frame(0)
    left = round(corner.real / view.steps[0])
    top = round(corner.imag / view.steps[1])
    with raised_pixel_limit:
        out[:] = np.asarray(resized.crop((left, top, left + view.size[0], top + view.size[1])))


def memory_to_resize(frame: Frame, view: View) -> int:
    """Return about how many bytes ``resize_with_pillow`` needs."""
    return _BYTES_PER_PIXEL * (math.prod(frame.size) + math.prod(_resized_size(frame, view)))


def _resized_size(frame: Frame, view: View) -> Size:
    return round(frame.size[0] / view.steps[0]), round(frame.size[1] / view.steps[1])
