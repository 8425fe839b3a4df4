"""Writing the values of good rows as MultiSlot lines."""

import numpy as np

from feedmill.runtime.arrays import Array, scratch
from feedmill.runtime.intrinsics import copy_bytes, store_word
from feedmill.runtime.kernels import i64, inline, kernel, u64
from feedmill.slots.formatting import MAX_VALUE_BYTES, as_float, put_float_again, put_unsigned
from feedmill.slots.items import Items, items_of, length_of
from feedmill.slots.program import INSTANCE, Program
from feedmill.sources.blocks import PADDING
from feedmill.sources.scanner import NEWLINE, SPACE

_COUNT_OF_ONE = int.from_bytes(b"1 ", "little")


@inline
def _put_value(out: Array, at: int, value: int, is_float: bool, memo: Array) -> int:
    at = put_float_again(out, at, as_float(value), memo) if is_float else put_unsigned(out, at, value)
    out[u64(at)] = SPACE
    return at + 1


@inline
def _put_instance_id(out: Array, at: int, items: Items, row: int) -> int:
    text, starts, ends = items.cells
    size = i64(ends[row]) - i64(starts[row])
    store_word(out, at, _COUNT_OF_ONE)
    copy_bytes(out, at + 2, text, starts[row], size)
    out[at + 2 + size] = SPACE
    return at + 3 + size


@kernel
def _write(program: Program, items: Items, bases: Array, memo: Array, out: Array) -> int:
    """``bases`` has the first item of each uniform slot, and -1 for the others."""
    values, bounds, at = items.values, items.bounds, 0
    rows, has_instance_ids = bounds.shape[1] - 1, program.features[0].kind == INSTANCE
    for row in range(rows):
        if has_instance_ids:
            at = _put_instance_id(out, at, items, row)
        for number in range(len(bases)):
            slot, base = program.slots[number], bases[number]
            features, is_float = slot.stop - slot.first, slot.is_float
            if base >= 0:
                store_word(out, at, slot.count_text)
                at += slot.count_size
                if features == 1 and not is_float:
                    at = _put_value(out, at, values[u64(base + row)], False, memo)
                    continue
                for feature in range(features):
                    at = _put_value(out, at, values[u64(base + feature * rows + row)], is_float, memo)
                continue
            length = length_of(slot, bounds, row)
            at = _put_value(out, at, u64(max(length, slot.least_length)), False, memo)
            for feature in range(slot.first, slot.stop):
                for item in range(bounds[u64(feature), row], bounds[u64(feature), row + 1]):
                    at = _put_value(out, at, values[u64(item)], is_float, memo)
            for _ in range(length, slot.least_length):
                at = _put_value(out, at, slot.pad, is_float, memo)
        out[u64(at - 1)] = NEWLINE
    return at


def write_lines(program: Program, items: Items, uniform: Array, memo: Array) -> Array:
    rows, slots = items.bounds.shape[1] - 1, program.slots
    counts_and_pads = rows * (len(slots) + int(slots["least_length"] @ slots["has_pad"]))
    room = (int(items.bounds[-1, -1]) + counts_and_pads) * MAX_VALUE_BYTES + PADDING
    if program.features[0]["kind"] == INSTANCE:
        _, starts, ends = items_of(items, 0)[0]
        room += int((ends - starts).sum())
    out = scratch("slot lines", room, np.uint8)
    bases = np.where(uniform, items.bounds[slots["first"], 0].astype(np.int64), -1)
    return out[: _write(program, items, bases, memo, out)].copy()
