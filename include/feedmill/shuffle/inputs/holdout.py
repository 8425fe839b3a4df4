"""Which rows of text are held out for validation."""

import numpy as np

from feedmill.compute.arrays import BoolArray, ByteArray, Padded, UInt32Array, UInt64Array
from feedmill.compute.intrinsics import load_word
from feedmill.compute.kernels import i64, inline, kernel, u64
from feedmill.compute.random_numbers import random_bits
from feedmill.runtime.training_set.holdout import HASH_KEY, HoldoutRule

_WORD_BYTES = 8


def mark_held_out(
    rule: HoldoutRule, text: Padded[ByteArray], body_starts: UInt32Array, body_ends: UInt32Array, labels: UInt64Array
) -> BoolArray:
    """Return which rows are held out. By row, equal bodies share a split whatever their labels."""
    held_out = np.zeros(len(body_starts), np.bool_)
    if rule.fraction == 0:
        return held_out
    if rule.by == "label":
        _mark_by_label(labels, rule.threshold, held_out)
    else:
        _mark_by_text(text, body_starts, body_ends, rule.threshold, held_out)
    return held_out


@inline
def _is_below(digest: int, threshold: int) -> bool:
    return i64(digest >> u64(1)) < threshold


@inline
def _hash_text(text: Padded[ByteArray], start: int, end: int) -> int:
    """Hash ``text[start:end]`` to 64 bits.

    Each word is mixed with its position and the results are summed, so that no word waits for the one before it.
    """
    whole_words, tail_bytes = divmod(end - start, _WORD_BYTES)
    tail_mask = (u64(1) << u64(8 * tail_bytes)) - u64(1)
    tail = load_word(text, start + _WORD_BYTES * whole_words) & tail_mask
    total = random_bits(tail, whole_words + 1)
    for index in range(whole_words):
        word = load_word(text, start + _WORD_BYTES * index)
        total += random_bits(word, index + 1)
    return random_bits(total, end - start)


@kernel
def _mark_by_text(
    text: Padded[ByteArray], starts: UInt32Array, ends: UInt32Array, threshold: int, held_out: BoolArray
) -> None:
    for row in range(len(starts)):
        digest = _hash_text(text, i64(starts[row]), i64(ends[row]))
        held_out[row] = _is_below(digest, threshold)


@kernel
def _mark_by_label(labels: UInt64Array, threshold: int, held_out: BoolArray) -> None:
    for row in range(len(labels)):
        digest = random_bits(HASH_KEY, labels[row])
        held_out[row] = _is_below(digest, threshold)
