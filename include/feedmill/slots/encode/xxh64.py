"""XXH64 with seed 0.

The algorithm is Yann Collet's: https://github.com/Cyan4973/xxHash/blob/dev/doc/xxhash_spec.md. It consumes its input
in stripes of 32 bytes, then the remaining words and bytes, and mixes the result.
"""

import numpy as np

from feedmill.compute.arrays import ByteArray, Padded, UInt64Array
from feedmill.compute.kernels import i64, inline, kernel, u32, u64
from feedmill.slots.encode.hash_input import input_word, prefix_size
from feedmill.slots.encode.program import PREFIX_PADDING
from feedmill.sources.values.cells import Cells

NO_PREFIX = np.zeros(PREFIX_PADDING, np.uint8)

_PRIME_1 = u64(0x9E3779B185EBCA87)
_PRIME_2 = u64(0xC2B2AE3D27D4EB4F)
_PRIME_3 = u64(0x165667B19E3779F9)
_PRIME_4 = u64(0x85EBCA77C2B2AE63)
_PRIME_5 = u64(0x27D4EB2F165667C5)
_STRIPE_BYTES = 32


@kernel
def xxh64_cells(prefix: Padded[ByteArray], cells: Cells, hashes: UInt64Array) -> None:
    """Fill ``hashes`` with the hash of the prefix followed by each cell."""
    text, starts, ends = cells
    for cell in range(len(hashes)):
        hashes[cell] = xxh64(prefix, text, i64(starts[cell]), i64(ends[cell]))


@inline
def xxh64(prefix: Padded[ByteArray], text: Padded[ByteArray], start: int, end: int) -> int:
    """Return the hash of the prefix followed by ``text[start:end]``."""
    size = prefix_size(prefix) + end - start
    tail_offset = size & ~(_STRIPE_BYTES - 1)
    accumulator = _PRIME_5
    if tail_offset > 0:
        accumulator = _consume_stripes(prefix, text, start, tail_offset)
    accumulator = _consume_tail(accumulator + u64(size), prefix, text, start, tail_offset, size)
    return _avalanche(accumulator)


@inline
def _rotate_left(bits: int, count: int) -> int:
    return (bits << u64(count)) | (bits >> u64(64 - count))


@inline
def _round(accumulator: int, lane: int) -> int:
    return _rotate_left(accumulator + lane * _PRIME_2, 31) * _PRIME_1


@inline
def _consume_stripes(prefix: Padded[ByteArray], text: Padded[ByteArray], start: int, size: int) -> int:
    """Return the accumulator after an input's first ``size`` bytes, which are whole stripes."""
    first = _PRIME_1 + _PRIME_2
    second = _PRIME_2
    third = u64(0)
    fourth = u64(0) - _PRIME_1
    for offset in range(0, size, _STRIPE_BYTES):
        first = _round(first, input_word(prefix, text, start, offset))
        second = _round(second, input_word(prefix, text, start, offset + 8))
        third = _round(third, input_word(prefix, text, start, offset + 16))
        fourth = _round(fourth, input_word(prefix, text, start, offset + 24))
    merged = _rotate_left(first, 1) + _rotate_left(second, 7) + _rotate_left(third, 12) + _rotate_left(fourth, 18)
    for accumulator in (first, second, third, fourth):
        merged = (merged ^ _round(u64(0), accumulator)) * _PRIME_1 + _PRIME_4
    return merged


@inline
def _consume_tail(
    accumulator: int, prefix: Padded[ByteArray], text: Padded[ByteArray], start: int, offset: int, size: int
) -> int:
    """Consume an input from ``offset`` to its end: words of 8 bytes, then one of 4, and then single bytes."""
    while offset + 8 <= size:
        accumulator ^= _round(u64(0), input_word(prefix, text, start, offset))
        accumulator = _rotate_left(accumulator, 27) * _PRIME_1 + _PRIME_4
        offset += 8
    last_bytes = input_word(prefix, text, start, offset)
    if size & 4:
        accumulator ^= u64(u32(last_bytes)) * _PRIME_1
        accumulator = _rotate_left(accumulator, 23) * _PRIME_2 + _PRIME_3
        last_bytes >>= u64(32)
    for _ in range(size & 3):
        accumulator ^= (last_bytes & u64(0xFF)) * _PRIME_5
        accumulator = _rotate_left(accumulator, 11) * _PRIME_1
        last_bytes >>= u64(8)
    return accumulator


@inline
def _avalanche(bits: int) -> int:
    """Mix the accumulator, so that each bit of the input can change each bit of the hash."""
    bits = (bits ^ (bits >> u64(33))) * _PRIME_2
    bits = (bits ^ (bits >> u64(29))) * _PRIME_3
    return bits ^ (bits >> u64(32))
