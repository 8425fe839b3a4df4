"""Rotates a picture and jitters its colours in one pass, by bilinear sampling."""

import numpy as np

from feedmill.album.render.decoding import CHANNELS
from feedmill.album.render.geometry import Affine, Box, ColourJitter
from feedmill.album.render.resampling import PIXEL_LANES, add_weighted_pixel, store_pixel
from feedmill.compute import simd
from feedmill.compute.arrays import ByteArray, Float32Array, Float64Array, Padded
from feedmill.compute.kernels import f32, i64, inline, kernel

# Positions on the canvas are fixed-point numbers, which split into a pixel and a fraction faster than floats do.
_FRACTION_BITS = 24
_FIXED_ONE = 1 << _FRACTION_BITS

# How much red, green and blue count in a pixel's grey, by ITU-R BT.601.
_LUMA_WEIGHTS = np.array([0.299, 0.587, 0.114])
_MIDDLE_GREY = 127.5
# Where the colour matrix's last row starts.
_COLOUR_OFFSET = CHANNELS * PIXEL_LANES


def warp(
    canvas: Padded[ByteArray], canvas_width: int, to_canvas: Affine, photo: Box, jitter: ColourJitter, out: ByteArray
) -> None:
    """Fill ``out``, which is contiguous and has the shape (height, width, 3), from a flat canvas of about its scale.

    :param to_canvas: Maps output pixels to the canvas. On both sides, whole numbers are the centres of pixels.
    :param photo: The part of the canvas that is sampled. It must end a pixel before the canvas does.
        Outside it lies padding, which stays black whatever the jitter.
    """
    low, high = photo
    bounds = np.array([low.real, low.imag, high.real, high.imag], np.float64)
    colours = _colour_matrix(jitter)
    _warp_pixels(canvas, CHANNELS * canvas_width, to_canvas, bounds, colours, out.shape[1], out.reshape(-1))


def _colour_matrix(jitter: ColourJitter) -> Float32Array:
    """Return four pixels end to end: what red, green and blue each add to a new pixel, and what that starts from."""
    brightness, contrast, saturation = jitter
    saturate = saturation * np.eye(CHANNELS) + (1 - saturation) * _LUMA_WEIGHTS[:, np.newaxis]
    matrix = np.zeros((CHANNELS + 1, PIXEL_LANES), np.float32)
    matrix[:CHANNELS, :CHANNELS] = brightness * contrast * saturate
    # The half rounds the final pixel.
    matrix[CHANNELS] = (1 - contrast) * _MIDDLE_GREY + 0.5
    return matrix.ravel()


@kernel
def _warp_pixels(
    canvas: Padded[ByteArray],
    canvas_row_bytes: int,
    to_canvas: Affine,
    bounds: Float64Array,
    colours: Float32Array,
    width: int,
    out: ByteArray,
) -> None:
    """Walk along each output row's line on the canvas, and sample and recolour what lies within the bounds."""
    left = _to_fixed(bounds[0])
    top = _to_fixed(bounds[1])
    right = _to_fixed(bounds[2])
    bottom = _to_fixed(bounds[3])
    step_x = _to_fixed(to_canvas.across.real)
    step_y = _to_fixed(to_canvas.across.imag)
    row_bytes = CHANNELS * width

    for row in range(len(out) // row_bytes):
        start = to_canvas.origin + row * to_canvas.down
        x = _to_fixed(start.real)
        y = _to_fixed(start.imag)
        for position in range(row * row_bytes, (row + 1) * row_bytes, CHANNELS):
            pixel = simd.broadcast(0, PIXEL_LANES)
            if left <= x < right and top <= y < bottom:
                pixel = _recolour(_sample_bilinear(canvas, canvas_row_bytes, x, y), colours)
            store_pixel(out, position, pixel)
            x += step_x
            y += step_y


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
