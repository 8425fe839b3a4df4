"""Renders one view of a decoded picture as sRGB bytes. Importing it loads numba."""

import math

import numpy as np
from PIL import Image

from feedmill.album.render.decoding import CHANNELS, PIXEL_PADDING, DecodedPicture
from feedmill.album.render.geometry import Frame
from feedmill.album.render.resampling import resample
from feedmill.album.render.view_rows import ANGLE, FLIPPED, HAS_JITTER, ViewRow
from feedmill.album.render.warping import warp
from feedmill.compute.arrays import ByteArray, Scratch

# Bilinear sampling reaches a pixel beyond each edge.
_CANVAS_BORDER = 1

_CANVAS = Scratch()


def render_view(decoded: DecodedPicture, frame: Frame, view: ViewRow, is_bicubic: bool, out: ByteArray) -> None:
    """Fill ``out``, which is contiguous and has the shape (height, width, 3)."""
    if view[ANGLE] or view[HAS_JITTER]:
        _render_by_canvas(decoded, frame, view, is_bicubic, out)
    else:
        _render_upright(decoded, frame, view, bool(view[FLIPPED]), is_bicubic, out)


def _render_upright(
    decoded: DecodedPicture, frame: Frame, view: ViewRow, is_flipped: bool, is_bicubic: bool, out: ByteArray
) -> None:
    resample(decoded, frame, view, is_flipped, is_bicubic, out)
    if decoded.to_srgb:
        out[:] = np.asarray(decoded.to_srgb.apply(Image.fromarray(out)))


def _render_by_canvas(decoded: DecodedPicture, frame: Frame, view: ViewRow, is_bicubic: bool, out: ByteArray) -> None:
    """Resample an upright canvas that covers the view, and then warp that.

    At the output's scale a rotation costs the same for any photo, and needs no antialiasing.
    """
    out_height, out_width, _ = out.shape
    cos = abs(math.cos(view[ANGLE]))
    sin = abs(math.sin(view[ANGLE]))
    width = math.ceil(out_width * cos + out_height * sin) + 2 * _CANVAS_BORDER
    height = math.ceil(out_width * sin + out_height * cos) + 2 * _CANVAS_BORDER
    canvas = _CANVAS.borrow(height * width * CHANNELS + PIXEL_PADDING, np.uint8)
    _render_upright(decoded, frame, view, False, is_bicubic, canvas[:-PIXEL_PADDING].reshape(height, width, CHANNELS))
    warp(canvas, (width, height), frame.size, view, out)
