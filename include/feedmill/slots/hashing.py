"""XXH32 with seed 0, of a prefix followed by a cell, without putting the two together."""

from feedmill.runtime.arrays import Array
from feedmill.runtime.intrinsics import load_word
from feedmill.runtime.kernels import inline, u32, u64

_PRIME_1, _PRIME_2, _PRIME_3, _PRIME_4, _PRIME_5 = 2654435761, 2246822519, 3266489917, 668265263, 374761393


@inline
def _rotate(bits: int, by: int) -> int:
    low = u32(bits)
    return u32(u32(low << u32(by)) | u32(low >> u32(32 - by)))


@inline
def _four(prefix: Array, text: Array, start: int, at: int) -> int:
    """Return the 4 bytes at a place in the joined message."""
    prefix_left = len(prefix) - 8 - at
    if prefix_left <= 0:
        return u32(load_word(text, start - prefix_left))
    return u32(load_word(prefix, at) | (load_word(text, start) << u64(8 * min(prefix_left, 4))))


@inline
def _lane(lane: int, word: int) -> int:
    return u32(_rotate(lane + word * _PRIME_2, 13) * _PRIME_1)


@inline
def xxh32(prefix: Array, text: Array, start: int, end: int) -> int:
    """``prefix`` ends with 8 zero bytes, which are not part of the message."""
    size = len(prefix) - 8 + end - start
    state, at = u32(_PRIME_5), 0
    if size >= 16:
        first, second, third, fourth = u32(_PRIME_1 + _PRIME_2), u32(_PRIME_2), u32(0), u32(-_PRIME_1)
        while at + 16 <= size:
            first = _lane(first, _four(prefix, text, start, at))
            second = _lane(second, _four(prefix, text, start, at + 4))
            third = _lane(third, _four(prefix, text, start, at + 8))
            fourth = _lane(fourth, _four(prefix, text, start, at + 12))
            at += 16
        state = u32(_rotate(first, 1) + _rotate(second, 7) + _rotate(third, 12) + _rotate(fourth, 18))
    state = u32(state + size)
    while at + 4 <= size:
        state = u32(_rotate(state + _four(prefix, text, start, at) * _PRIME_3, 17) * _PRIME_4)
        at += 4
    tail = u64(_four(prefix, text, start, at))
    for _ in range(size - at):
        state = u32(_rotate(state + u32(tail & u64(0xFF)) * _PRIME_5, 11) * _PRIME_1)
        tail >>= u64(8)
    state = u32((state ^ (state >> u32(15))) * _PRIME_2)
    state = u32((state ^ (state >> u32(13))) * _PRIME_3)
    return u32(state ^ (state >> u32(16)))
