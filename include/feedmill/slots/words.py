"""Searching, comparing and copying short texts in kernels, many bytes at a time. Each may touch bytes past the end."""

from feedmill.runtime.arrays import Array
from feedmill.runtime.intrinsics import bytes_between, load_word, store_word, trailing_zeros
from feedmill.runtime.kernels import inline, u64


@inline
def find_either(text: Array, at: int, end: int, byte: int, other: int) -> int:
    """Return the first place of one of two bytes, or else ``end``."""
    step = 64
    while step == 64 and at < end:
        step = trailing_zeros(bytes_between(text, at, byte, byte) | bytes_between(text, at, other, other))
        at += step
    return min(at, end)


@inline
def is_same(text: Array, start: int, other: Array, other_start: int, size: int) -> bool:
    at = 0
    while at + 8 <= size:
        if load_word(text, start + at) != load_word(other, other_start + at):
            return False
        at += 8
    rest = (u64(1) << u64(8 * (size - at))) - u64(1)
    return not (load_word(text, start + at) ^ load_word(other, other_start + at)) & rest


@inline
def copy_short(target: Array, to: int, text: Array, start: int, size: int) -> int:
    """Return where the copy ends. For a few words this is quicker than a call to memcpy."""
    at = 0
    while True:
        store_word(target, to + at, load_word(text, start + at))
        store_word(target, to + at + 8, load_word(text, start + at + 8))
        at += 16
        if at >= size:
            return to + size
