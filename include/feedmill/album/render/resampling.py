"""Orients, resizes and crops decoded pixels in one pass, with an antialiased bilinear or bicubic filter.

The filter is separable: a triangle or a cubic along each axis, which widens with the reduction so that every source
pixel counts. They are Pillow's ``BILINEAR`` and ``BICUBIC``. Rows are blended first, as that takes many bytes at a
time, and then the pixels within each blended row. An orientation or a flip only changes where the results are stored.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from feedmill.album.render.decoding import CHANNELS, DecodedPicture
from feedmill.album.render.geometry import Affine, Frame, View
from feedmill.compute import simd
from feedmill.compute.arrays import ByteArray, Float32Array, Int64Array, Padded, Scratch
from feedmill.compute.kernels import i64, inline, kernel, u64

#: A pixel in a vector has a fourth lane, which nothing reads.
PIXEL_LANES = 4

# How many bytes of a row are blended at a time.
_ROW_LANES = 32
# A band is the blended rows that are narrowed together, so that they share each weight. The kernel spells all four out.
_BAND_ROWS = 4
_CACHED_FILTERS = 16
_WHITE = 255

_BAND = Scratch()


class _Axis(NamedTuple):
    """A line of output pixels, laid along one axis of the decoded picture."""

    #: Where the first one starts and how wide each is, in decoded pixels. A negative step runs backwards.
    start: float
    step: float
    pixel_count: int
    #: How many bytes apart they lie in the output.
    out_stride: int
    #: Where the picture ends. Its last decoded pixel may be only partly inside.
    picture_end: float


class _Filter(NamedTuple):
    """Along one axis, output pixel i is the sum of the pixels from ``first_taps[i]`` on, times ``weights[i]``."""

    first_taps: Int64Array
    weights: Float32Array
    out_stride: int


def resample(decoded: DecodedPicture, frame: Frame, view: View, is_bicubic: bool, out: ByteArray) -> None:
    """Fill ``out``, which is contiguous, with a view that is not rotated. Its colours stay as they are."""
    vertical, horizontal = _filters(frame, decoded.reduction, view, is_bicubic)
    band = _BAND.borrow(_BAND_ROWS * (decoded.row_bytes + _ROW_LANES), np.float32)
    _apply_filters(decoded.pixels, decoded.row_bytes, vertical, horizontal, band, out.reshape(-1))


@lru_cache(_CACHED_FILTERS)  # Most of an album comes from a few cameras.
def _filters(frame: Frame, reduction: int, view: View, is_bicubic: bool) -> tuple[_Filter, _Filter]:
    """Return the filters along the decoded picture's y and x."""
    reduce = Affine(1 / reduction, 1j / reduction)
    to_decoded = view.to_frame.then(frame.from_stored.inverse()).then(reduce)
    origin = to_decoded.origin
    width, height = view.size
    row_bytes = CHANNELS * width
    end_x = frame.stored_size[0] / reduction
    end_y = frame.stored_size[1] / reduction

    swaps_axes = to_decoded.across.real == 0
    if swaps_axes:
        along_y = _Axis(origin.imag, to_decoded.across.imag, width, CHANNELS, end_y)
        along_x = _Axis(origin.real, to_decoded.down.real, height, row_bytes, end_x)
    else:
        along_y = _Axis(origin.imag, to_decoded.down.imag, height, row_bytes, end_y)
        along_x = _Axis(origin.real, to_decoded.across.real, width, CHANNELS, end_x)
    return _axis_filter(along_y, is_bicubic), _axis_filter(along_x, is_bicubic)


def _axis_filter(axis: _Axis, is_bicubic: bool) -> _Filter:
    radius = max(abs(axis.step), 1.0) * (2 if is_bicubic else 1)
    tap_count = min(math.ceil(axis.picture_end), math.ceil(2 * radius))
    first_taps = np.empty(axis.pixel_count, np.int64)
    weights = np.empty((axis.pixel_count, tap_count), np.float32)
    _fill_weights(axis.start, axis.step, radius, is_bicubic, axis.picture_end, first_taps, weights)
    return _Filter(first_taps, weights, axis.out_stride)


@kernel
def _fill_weights(
    start: float,
    step: float,
    radius: float,
    is_bicubic: bool,
    picture_end: float,
    first_taps: Int64Array,
    weights: Float32Array,
) -> None:
    """Give each output pixel its taps, all inside the picture, and weights that add up to one.

    A pixel whose centre is outside the picture gets no weight, and so is black.
    """
    tap_count = weights.shape[1]
    max_first_tap = i64(math.ceil(picture_end)) - tap_count
    for pixel in range(len(first_taps)):
        centre = start + (pixel + 0.5) * step
        first_tap = i64(math.floor(centre - radius + 0.5))
        first_tap = max(0, min(first_tap, max_first_tap))
        first_taps[pixel] = first_tap

        total = 0.0
        for tap in range(tap_count):
            distance = abs(first_tap + tap + 0.5 - centre) / radius
            weights[pixel, tap] = _cubic(2 * distance) if is_bicubic else max(0.0, 1 - distance)
            total += weights[pixel, tap]
        scale = 1 / total if 0 <= centre < picture_end else 0.0
        for tap in range(tap_count):
            weights[pixel, tap] *= scale


@inline
def _cubic(distance: float) -> float:
    """Return the weight at a distance in Keys's cubic convolution (1981), with a = -1/2."""
    if distance < 1:
        return 1.5 * distance**3 - 2.5 * distance**2 + 1
    if distance < 2:
        return -0.5 * distance**3 + 2.5 * distance**2 - 4 * distance + 2
    return 0.0


@kernel
def _apply_filters(
    pixels: Padded[ByteArray],
    row_bytes: int,
    vertical: _Filter,
    horizontal: _Filter,
    band: Padded[Float32Array],
    out: ByteArray,
) -> None:
    """Blend a band of rows, narrow it, and go on to the next. The last band repeats the last row to be full."""
    last_row = len(vertical.first_taps) - 1
    band_stride = len(band) // _BAND_ROWS
    # Only the stretch of each row that the horizontal filter reads is blended.
    leftmost_tap = min(horizontal.first_taps[0], horizontal.first_taps[-1])
    rightmost_first_tap = max(horizontal.first_taps[0], horizontal.first_taps[-1])
    left = CHANNELS * leftmost_tap
    byte_count = CHANNELS * (rightmost_first_tap + horizontal.weights.shape[1]) - left

    for top in range(0, last_row + 1, _BAND_ROWS):
        for band_row in range(_BAND_ROWS):
            row = min(top + band_row, last_row)
            start = vertical.first_taps[row] * row_bytes + left
            _blend_rows(pixels, start, row_bytes, vertical.weights[row], byte_count, band, band_row * band_stride)
        out_starts = (
            top * vertical.out_stride,
            min(top + 1, last_row) * vertical.out_stride,
            min(top + 2, last_row) * vertical.out_stride,
            min(top + 3, last_row) * vertical.out_stride,
        )
        _narrow_band(band, band_stride, left, horizontal, out, out_starts)


@inline
def _blend_rows(
    pixels: Padded[ByteArray],
    start: int,
    row_bytes: int,
    weights: Float32Array,
    byte_count: int,
    band: Padded[Float32Array],
    band_start: int,
) -> None:
    """Write the weighted sum of consecutive rows' bytes, from ``pixels[start]`` on, to the band."""
    for offset in range(0, byte_count, _ROW_LANES):
        # The horizontal weights add up to one, so this half rounds the final pixel.
        total = simd.broadcast(0.5, _ROW_LANES)
        for tap in range(len(weights)):
            values = simd.load(pixels, start + tap * row_bytes + offset, _ROW_LANES)
            total = simd.multiply_add(values, simd.broadcast(weights[tap], _ROW_LANES), total)
        simd.store(band, band_start + offset, total)


@inline
def _narrow_band(
    band: Padded[Float32Array],
    band_stride: int,
    left: int,
    horizontal: _Filter,
    out: ByteArray,
    out_starts: tuple[int, int, int, int],
) -> None:
    """Apply the horizontal filter to the band's four rows, whose first byte is byte ``left`` of a decoded row."""
    tap_count = horizontal.weights.shape[1]
    for column in range(len(horizontal.first_taps)):
        total_0 = simd.broadcast(0, PIXEL_LANES)
        total_1 = total_0
        total_2 = total_0
        total_3 = total_0
        # An unsigned index spares numba's test for a negative one.
        position = CHANNELS * horizontal.first_taps[u64(column)] - left
        for tap in range(tap_count):
            weight = horizontal.weights[u64(column), u64(tap)]
            total_0 = add_weighted_pixel(total_0, band, position, weight)
            total_1 = add_weighted_pixel(total_1, band, position + band_stride, weight)
            total_2 = add_weighted_pixel(total_2, band, position + 2 * band_stride, weight)
            total_3 = add_weighted_pixel(total_3, band, position + 3 * band_stride, weight)
            position += CHANNELS

        offset = column * horizontal.out_stride
        store_pixel(out, out_starts[0] + offset, total_0)
        store_pixel(out, out_starts[1] + offset, total_1)
        store_pixel(out, out_starts[2] + offset, total_2)
        store_pixel(out, out_starts[3] + offset, total_3)


@inline
def store_pixel(out: ByteArray, position: int, pixel: simd.Vector) -> None:
    """Write a pixel, rounded down. It is clipped, as a cubic or a jitter can take it beyond black and white."""
    pixel = simd.maximum(pixel, simd.broadcast(0, PIXEL_LANES))
    pixel = simd.minimum(pixel, simd.broadcast(_WHITE, PIXEL_LANES))
    simd.store_bytes(out, position, pixel, CHANNELS)


@inline
def add_weighted_pixel(
    total: simd.Vector, pixels: Padded[ByteArray | Float32Array], position: int, weight: float
) -> simd.Vector:
    """Return ``total`` plus ``weight`` times the pixel that starts at ``pixels[position]``."""
    pixel = simd.load(pixels, position, PIXEL_LANES)
    return simd.multiply_add(pixel, simd.broadcast(weight, PIXEL_LANES), total)
