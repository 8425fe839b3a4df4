"""Rotates a picture and jitters its colours in one pass, by bilinear sampling."""

import cmath

import numpy as np

from feedmill.album.render.decoding import CHANNELS
from feedmill.album.render.geometry import Size
from feedmill.album.render.resampling import PIXEL_LANES, add_weighted_pixel, store_pixel
from feedmill.album.render.view_rows import (
    ANGLE,
    BRIGHTNESS,
    CENTRE_X,
    CENTRE_Y,
    CONTRAST,
    FLIPPED,
    SATURATION,
    STEP_X,
    STEP_Y,
    ViewRow,
)
from feedmill.compute import simd
from feedmill.compute.arrays import ByteArray, Float32Array, Padded, Scratch
from feedmill.compute.kernels import f32, i64, inline, kernel

# Positions on the canvas are fixed-point numbers, which split into a pixel and a fraction faster than floats do.
_FRACTION_BITS = 24
_FIXED_ONE = 1 << _FRACTION_BITS

# How much red, green and blue count in a pixel's grey, by ITU-R BT.601.
_LUMA_WEIGHTS = (0.299, 0.587, 0.114)
_MIDDLE_GREY = 127.5
# Where the colour matrix's last row starts.
_COLOUR_OFFSET = CHANNELS * PIXEL_LANES

_COLOURS = Scratch()


def warp(canvas: Padded[ByteArray], canvas_size: Size, frame_size: Size, view: ViewRow, out: ByteArray) -> None:
    """Fill ``out``, which is contiguous and has the shape (height, width, 3), with a view.

    :param canvas: Flat upright pixels that have the view's centre and steps, and a border around all that it shows.
        Where they lie outside the frame they are padding, which stays black whatever the jitter.
    """
    _warp_pixels(canvas, canvas_size, frame_size, view, _COLOURS.borrow(_COLOUR_OFFSET + PIXEL_LANES, np.float32), out)


@kernel
def _warp_pixels(
    canvas: Padded[ByteArray], canvas_size: Size, frame_size: Size, view: ViewRow, colours: Float32Array, out: ByteArray
) -> None:
    """Walk along each output row's line on the canvas, and sample and recolour what lies within the frame.

    Both on the canvas and in the output, whole numbers are the centres of pixels.
    """
    _fill_colour_matrix(view, colours)
    canvas_width, canvas_height = canvas_size
    left, right = _frame_on_canvas(view[CENTRE_X], view[STEP_X], frame_size[0], canvas_width)
    top, bottom = _frame_on_canvas(view[CENTRE_Y], view[STEP_Y], frame_size[1], canvas_height)

    height, width, _ = out.shape
    rotation = cmath.rect(1.0, view[ANGLE])
    across = -rotation if view[FLIPPED] else rotation
    down = 1j * rotation
    origin = (complex(canvas_width - 1, canvas_height - 1) - (width - 1) * across - (height - 1) * down) / 2
    step_x = _to_fixed(across.real)
    step_y = _to_fixed(across.imag)
    row_bytes = CHANNELS * width
    out_bytes = out.reshape(out.size)

    for row in range(height):
        start = origin + row * down
        x = _to_fixed(start.real)
        y = _to_fixed(start.imag)
        for position in range(row * row_bytes, (row + 1) * row_bytes, CHANNELS):
            pixel = simd.broadcast(0, PIXEL_LANES)
            if left <= x < right and top <= y < bottom:
                pixel = _recolour(_sample_bilinear(canvas, CHANNELS * canvas_width, x, y), colours)
            store_pixel(out_bytes, position, pixel)
            x += step_x
            y += step_y


@inline
def _frame_on_canvas(centre: float, step: float, frame_size: int, canvas_size: int) -> tuple[int, int]:
    """Return the range that may be sampled along one axis of the canvas, in fixed point. It ends a pixel early."""
    start = (canvas_size - 1) / 2 - centre / step
    return _to_fixed(max(start, 0)), _to_fixed(min(start + frame_size / step, canvas_size - 1))


@inline
def _fill_colour_matrix(view: ViewRow, colours: Float32Array) -> None:
    """Write four pixels end to end: what red, green and blue each add to a new pixel, and what that starts from."""
    saturation = view[SATURATION]
    for channel in range(CHANNELS):
        for lane in range(PIXEL_LANES):
            kept = saturation if lane == channel else 0.0
            greyed = (1 - saturation) * _LUMA_WEIGHTS[channel]
            colours[channel * PIXEL_LANES + lane] = view[BRIGHTNESS] * view[CONTRAST] * (kept + greyed)
    for lane in range(PIXEL_LANES):
        colours[_COLOUR_OFFSET + lane] = (1 - view[CONTRAST]) * _MIDDLE_GREY + 0.5  # The half rounds the final pixel.


@inline
def _sample_bilinear(canvas: Padded[ByteArray], row_bytes: int, x: int, y: int) -> simd.Vector:
    """Return the blend of the four pixels around a fixed-point position."""
    top_left = (y >> _FRACTION_BITS) * row_bytes + CHANNELS * (x >> _FRACTION_BITS)
    bottom_left = top_left + row_bytes
    fraction_x = _fraction_of(x)
    fraction_y = _fraction_of(y)
    product = fraction_x * fraction_y

    pixel = simd.broadcast(0, PIXEL_LANES)
    pixel = add_weighted_pixel(pixel, canvas, top_left, f32(1) - fraction_x - fraction_y + product)
    pixel = add_weighted_pixel(pixel, canvas, top_left + CHANNELS, fraction_x - product)
    pixel = add_weighted_pixel(pixel, canvas, bottom_left, fraction_y - product)
    return add_weighted_pixel(pixel, canvas, bottom_left + CHANNELS, product)


@inline
def _recolour(pixel: simd.Vector, colours: Float32Array) -> simd.Vector:
    """Multiply a pixel by the colour matrix."""
    result = simd.load(colours, _COLOUR_OFFSET, PIXEL_LANES)
    for channel in range(CHANNELS):
        result = add_weighted_pixel(result, colours, channel * PIXEL_LANES, simd.get_lane(pixel, channel))
    return result


@inline
def _to_fixed(coordinate: float) -> int:
    return i64(coordinate * _FIXED_ONE)


@inline
def _fraction_of(fixed: int) -> float:
    return f32(fixed & (_FIXED_ONE - 1)) * f32(1 / _FIXED_ONE)
