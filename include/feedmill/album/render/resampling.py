"""Orients, resizes and crops decoded pixels in one pass, with an antialiased bilinear or bicubic filter.

The filter is separable: a triangle or a cubic along each axis, which widens with the reduction so that every source
pixel counts. They are Pillow's ``BILINEAR`` and ``BICUBIC``. Rows are blended first, as that takes many bytes at a
time, and then the pixels within each blended row. An orientation or a flip only changes where the results are stored.
"""

import math
from typing import NamedTuple

import numpy as np

from feedmill.album.render.decoding import CHANNELS, DecodedPicture
from feedmill.album.render.geometry import ORIENTATIONS, Frame
from feedmill.album.render.view_rows import CENTRE_X, CENTRE_Y, STEP_X, STEP_Y, ViewRow
from feedmill.compute import simd
from feedmill.compute.arrays import ByteArray, Float32Array, Int32Array, Padded, Scratch
from feedmill.compute.kernels import i64, inline, kernel, u64

#: A pixel in a vector has a fourth lane, which nothing reads.
PIXEL_LANES = 4

# How many bytes of a row are blended at a time.
_ROW_LANES = 32
# A band is the blended rows that are narrowed together, so that they share each weight. The kernel spells all four out.
_BAND_ROWS = 4
# The cubic reaches this many times further than the triangle.
_CUBIC_RADIUS = 2
_WHITE = 255

_WORK = Scratch()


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
    """Along one axis, output pixel i is the sum of ``tap_count`` pixels from ``first_taps[i]`` on, each weighted."""

    first_taps: Int32Array
    #: Those of each output pixel, end to end.
    weights: Float32Array
    tap_count: int
    out_stride: int


def resample(
    decoded: DecodedPicture, frame: Frame, view: ViewRow, is_flipped: bool, is_bicubic: bool, out: ByteArray
) -> None:
    """Fill ``out``, which is contiguous, with the pixels around a view's centre, neither turned nor recoloured."""
    height, width, _ = out.shape
    most_taps = math.ceil(2 * _CUBIC_RADIUS * max(view[STEP_X], view[STEP_Y], 1.0))
    band_size = _BAND_ROWS * (decoded.row_bytes + _ROW_LANES)
    work = _WORK.borrow(band_size + (height + width) * (most_taps + 1), np.float32)
    picture = (*frame.stored_size, decoded.reduction, *ORIENTATIONS[frame.orientation])
    _resample(decoded.pixels, decoded.row_bytes, picture, view, is_flipped, is_bicubic, work, band_size, out)


@kernel
def _resample(
    pixels: Padded[ByteArray],
    row_bytes: int,
    picture: tuple[int, int, int, bool, bool, bool],
    view: ViewRow,
    is_flipped: bool,
    is_bicubic: bool,
    work: Float32Array,
    band_size: int,
    out: ByteArray,
) -> None:
    """Find the filters and apply them, in one call, as a Loader has a new view for each small picture.

    :param picture: Its stored width and height, its reduction, and the fields of its orientation.
    :param work: Room for a band, and then for both filters.
    """
    stored_width, stored_height, reduction, swaps_axes, reverses_x, reverses_y = picture
    height, width, _ = out.shape
    frame_width = stored_height if swaps_axes else stored_width
    frame_height = stored_width if swaps_axes else stored_height
    step_x = -view[STEP_X] if is_flipped else view[STEP_X]
    across = _axis(view[CENTRE_X], step_x, width, CHANNELS, frame_width, reverses_x, reduction)
    down = _axis(view[CENTRE_Y], view[STEP_Y], height, CHANNELS * width, frame_height, reverses_y, reduction)

    vertical, rest = _axis_filter(across if swaps_axes else down, is_bicubic, work[band_size:])
    horizontal, _ = _axis_filter(down if swaps_axes else across, is_bicubic, rest)
    _apply_filters(pixels, row_bytes, vertical, horizontal, work[:band_size], out.reshape(out.size))


@inline
def _axis(
    centre: float, step: float, pixel_count: int, out_stride: int, frame_size: int, is_reversed: bool, reduction: int
) -> _Axis:
    """Lay a line of output pixels, which is given in the frame's pixels, on the decoded picture."""
    start = centre - step * (pixel_count / 2)
    if is_reversed:
        start = frame_size - start
        step = -step
    return _Axis(start / reduction, step / reduction, pixel_count, out_stride, frame_size / reduction)


@inline
def _axis_filter(axis: _Axis, is_bicubic: bool, room: Float32Array) -> tuple[_Filter, Float32Array]:
    """Give each output pixel its taps, all inside the picture, and weights that add up to one.

    A pixel whose centre is outside the picture gets no weight, and so is black. Also returns what is left of the room.
    """
    radius = max(abs(axis.step), 1.0) * (_CUBIC_RADIUS if is_bicubic else 1)
    tap_count = i64(min(math.ceil(axis.picture_end), math.ceil(2 * radius)))
    max_first_tap = i64(math.ceil(axis.picture_end)) - tap_count
    first_taps = room[: axis.pixel_count].view(np.int32)
    weights = room[axis.pixel_count : axis.pixel_count * (tap_count + 1)]
    for pixel in range(axis.pixel_count):
        centre = axis.start + (pixel + 0.5) * axis.step
        first_tap = i64(math.floor(centre - radius + 0.5))
        first_tap = max(0, min(first_tap, max_first_tap))
        first_taps[pixel] = first_tap

        own_weights = weights[pixel * tap_count : (pixel + 1) * tap_count]
        total = 0.0
        for tap in range(tap_count):
            distance = abs(first_tap + tap + 0.5 - centre) / radius
            own_weights[tap] = _cubic(2 * distance) if is_bicubic else max(0.0, 1 - distance)
            total += own_weights[tap]
        scale = 1 / total if 0 <= centre < axis.picture_end else 0.0
        for tap in range(tap_count):
            own_weights[tap] *= scale
    return _Filter(first_taps, weights, tap_count, axis.out_stride), room[axis.pixel_count * (tap_count + 1) :]


@inline
def _cubic(distance: float) -> float:
    """Return the weight at a distance in Keys's cubic convolution (1981), with a = -1/2."""
    if distance < 1:
        return 1.5 * distance**3 - 2.5 * distance**2 + 1
    if distance < 2:
        return -0.5 * distance**3 + 2.5 * distance**2 - 4 * distance + 2
    return 0.0


@inline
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
    byte_count = CHANNELS * (rightmost_first_tap + horizontal.tap_count) - left

    for top in range(0, last_row + 1, _BAND_ROWS):
        for band_row in range(_BAND_ROWS):
            row = min(top + band_row, last_row)
            start = vertical.first_taps[row] * row_bytes + left
            weights = vertical.weights[row * vertical.tap_count : (row + 1) * vertical.tap_count]
            _blend_rows(pixels, start, row_bytes, weights, byte_count, band, band_row * band_stride)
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
    tap_count = horizontal.tap_count
    for column in range(len(horizontal.first_taps)):
        total_0 = simd.broadcast(0, PIXEL_LANES)
        total_1 = total_0
        total_2 = total_0
        total_3 = total_0
        # An unsigned index spares numba's test for a negative one.
        position = CHANNELS * horizontal.first_taps[u64(column)] - left
        for tap in range(tap_count):
            weight = horizontal.weights[u64(column * tap_count + tap)]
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
