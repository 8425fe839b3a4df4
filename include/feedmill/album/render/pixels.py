"""Renders one view of a decoded picture as sRGB bytes. Importing it loads numba."""

import math

import numpy as np
from PIL import Image

from feedmill.album.render.decoding import CHANNELS, PIXEL_PADDING, DecodedPicture
from feedmill.album.render.geometry import HALF_PIXEL, Affine, ColourJitter, Frame, Size, View
from feedmill.album.render.resampling import resample
from feedmill.album.render.warping import warp
from feedmill.compute.arrays import ByteArray, Scratch

# Bilinear sampling reaches a pixel beyond each edge.
_CANVAS_BORDER = 1

_CANVAS = Scratch()


def render_view(decoded: DecodedPicture, frame: Frame, view: View, is_bicubic: bool, out: ByteArray) -> None:
    """Fill ``out``, which is contiguous and has the shape (height, width, 3)."""
    if view.angle or view.jitter:
        _render_by_canvas(decoded, frame, view, is_bicubic, out)
    else:
        _render_directly(decoded, frame, view, is_bicubic, out)


def _render_directly(decoded: DecodedPicture, frame: Frame, view: View, is_bicubic: bool, out: ByteArray) -> None:
    resample(decoded, frame, view, is_bicubic, out)
    if decoded.to_srgb:
        out[:] = np.asarray(decoded.to_srgb.apply(Image.fromarray(out)))


def _render_by_canvas(decoded: DecodedPicture, frame: Frame, view: View, is_bicubic: bool, out: ByteArray) -> None:
    """Resample an upright canvas that covers the view, and then warp that.

    At the output's scale a rotation costs the same for any photo, and needs no antialiasing.
    """
    width, height = _canvas_size(view)
    canvas_view = View((width, height), view.centre, view.steps)
    canvas = _CANVAS.borrow(height * width * CHANNELS + PIXEL_PADDING, np.uint8)
    canvas_pixels = canvas[:-PIXEL_PADDING].reshape(height, width, CHANNELS)
    _render_directly(decoded, frame, canvas_view, is_bicubic, canvas_pixels)

    # Views count from the corners of the first pixels, and warping from their centres.
    frame_to_canvas = canvas_view.to_frame.inverse().then(Affine(origin=-HALF_PIXEL))
    out_to_canvas = Affine(origin=HALF_PIXEL).then(view.to_frame).then(frame_to_canvas)
    photo_start = frame_to_canvas(0)
    photo_end = frame_to_canvas(complex(*frame.size))
    low = complex(max(photo_start.real, 0), max(photo_start.imag, 0))
    high = complex(min(photo_end.real, width - 1), min(photo_end.imag, height - 1))
    warp(canvas, width, out_to_canvas, (low, high), view.jitter or ColourJitter(), out)


def _canvas_size(view: View) -> Size:
    """Return the size of the upright box around a rotated view, with a border."""
    width, height = view.size
    cos = abs(math.cos(view.angle))
    sin = abs(math.sin(view.angle))
    canvas_width = math.ceil(width * cos + height * sin) + 2 * _CANVAS_BORDER
    canvas_height = math.ceil(width * sin + height * cos) + 2 * _CANVAS_BORDER
    return canvas_width, canvas_height
