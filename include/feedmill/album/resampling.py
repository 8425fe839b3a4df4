"""Orienting, resizing and cropping in one pass, with an antialiased bilinear filter."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from feedmill.album.geometry import Axis, Geometry
from feedmill.runtime.arrays import Array
from feedmill.runtime.kernels import f32, i64, kernel_with_fast_math, u64


class Taps(NamedTuple):
    """Output pixel i is the pixels from ``firsts[i]`` on, weighed by ``weights[i]``."""

    firsts: Array
    weights: Array
    #: How many bytes apart neighbours along this axis lie in the output.
    stride: int


@lru_cache(256)
def _taps(axis: Axis, decoded: int, shrink: int, stride: int) -> Taps:
    places = np.arange(axis.cropped) + axis.crop_start
    inside = (places >= 0) & (places < axis.resized)
    places = np.clip(axis.resized - 1 - places if axis.backwards else places, 0, axis.resized - 1)
    scale = axis.original / shrink / axis.resized
    centres, reach = (places + 0.5) * scale, max(scale, 1.0)
    count = min(decoded, math.ceil(2 * reach))
    firsts = np.clip(np.floor(centres - reach + 0.5), 0, decoded - count).astype(np.int64)
    weights = np.maximum(0, 1 - np.abs(firsts[:, None] + np.arange(count) + 0.5 - centres[:, None]) / reach)
    weights *= (inside / weights.sum(axis=1))[:, None]
    return Taps(firsts, weights.astype(np.float32), stride)


@kernel_with_fast_math
def _resample(pixels: Array, down: Taps, across: Taps, blend: Array, out: Array) -> None:
    """Blend whole rows first, which vectorises, and then the pixels of that one row."""
    left = 3 * min(across.firsts[0], across.firsts[-1])
    right = 3 * (max(across.firsts[0], across.firsts[-1]) + across.weights.shape[1])
    blended = blend[left:right]
    for y in range(len(down.firsts)):
        for at in range(len(blended)):
            blended[at] = 0
        for tap in range(down.weights.shape[1]):
            row, weight = pixels[down.firsts[y] + tap, left:right], down.weights[y, tap]
            for at in range(len(blended)):
                blended[at] += weight * f32(row[at])
        for x in range(len(across.firsts)):
            red = green = blue = f32(0.5)
            for tap in range(across.weights.shape[1]):
                at, weight = 3 * (across.firsts[x] + tap), across.weights[x, tap]
                red += weight * blend[u64(at)]
                green += weight * blend[u64(at + 1)]
                blue += weight * blend[u64(at + 2)]
            to = y * down.stride + x * across.stride
            out[u64(to)], out[u64(to + 1)], out[u64(to + 2)] = i64(red), i64(green), i64(blue)


def resample(pixels: Array, shrink: int, geometry: Geometry) -> Array:
    """Return the upright, resized and cropped picture of stored pixels that were decoded ``shrink`` times smaller."""
    out = np.empty(geometry.shape, np.uint8)
    axes = [(geometry.y, out.strides[0]), (geometry.x, out.strides[1])]
    (down, down_stride), (across, across_stride) = reversed(axes) if geometry.swapped else axes
    height, width, _ = pixels.shape
    taps = _taps(down, height, shrink, down_stride), _taps(across, width, shrink, across_stride)
    _resample(pixels.reshape(height, -1), *taps, np.empty(3 * width, np.float32), out.reshape(-1))
    return out
