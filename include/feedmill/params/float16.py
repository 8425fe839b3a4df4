"""Reads IEEE 754's half precision, for which numba has no type."""

import numpy as np

from feedmill.compute.arrays import Float32Array, UInt16Array
from feedmill.compute.kernels import f32, inline

HALF_BYTES = 2
LARGEST_HALF = 65504

_SIGN = 0x8000
_EXPONENT = 0x7C00
_WITHOUT_SIGN = 0x7FFF
# A float32 has 13 more bits of fraction, and an exponent whose bias is larger by 112.
_MORE_FRACTION_BITS = 13
_MORE_BIAS = 112 << 23
_SUBNORMAL_STEP = 2.0**-24


@inline
def widen(bits: int) -> float:
    """Return the float32 that equals a finite float16, given its bits.

    It makes no subnormal float32 on the way, as a process that has loaded PyTorch may flush those to zero.
    """
    magnitude = np.int32(bits & _WITHOUT_SIGN)
    normal = np.int32((magnitude << _MORE_FRACTION_BITS) + _MORE_BIAS).view(np.float32)
    subnormal = f32(magnitude) * f32(_SUBNORMAL_STEP)
    value = normal if bits & _EXPONENT else subnormal
    return -value if bits & _SIGN else value  # type: ignore[return-value]


@inline
def widen_all(halves: UInt16Array, floats: Float32Array) -> None:
    """Convert a flat array. numpy's own conversion is not vectorised on most processors."""
    for position in range(len(halves)):
        floats[position] = widen(halves[position])
