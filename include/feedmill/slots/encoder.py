"""Encoding rows by a spec: one pass turns each column into values, and a second writes the lines.

Going column by column, each loop sees one kind of cell and one transform, so its branches are easy to guess.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from feedmill.errors import SettingsError
from feedmill.runtime.arrays import Array, offsets_of, scratch
from feedmill.runtime.intrinsics import store_word
from feedmill.runtime.kernels import f32, i64, inline, kernel, u32, u64
from feedmill.runtime.rejects import quote
from feedmill.slots.formatting import MAX_VALUE_BYTES, float_memo, put_float_again, put_unsigned
from feedmill.slots.hashing import xxh32
from feedmill.slots.proto import SMALLEST_KEPT
from feedmill.slots.spec import Column, Hash, Slot, Spec
from feedmill.sources.blocks import PADDING
from feedmill.sources.numbers import FLOAT32_MAX, POINT, ZERO, parse_float, parse_unsigned
from feedmill.sources.rows import Rows
from feedmill.sources.scanner import NEWLINE, SPACE, Cells

_GOOD, _NOT_ID, _NOT_NUMBER, _NOT_FINITE, _DROPPED, _BLANK, _EMPTY = range(7)
_CAUSES = {
    _NOT_ID: "expected an integer from 0 to 2^64 - 1 (text needs hash), but found {cell}",
    _NOT_NUMBER: "expected a number, such as 0.5, but found {cell}",
    _NOT_FINITE: "{cell} does not give a finite float32",
    _DROPPED: "{cell} gives 0, which Paddle's InMemoryDataset drops from a sparse slot (see dense, allow_zero)",
    _BLANK: "the cell is blank, and the spec has no fill for it",
    _EMPTY: "the slot is empty, which aborts Paddle, and the spec has no pad for it",
}
_FAULT_BITS = 3
_COUNT_OF_ONE = int.from_bytes(b"1 ", "little")
_ID, _HASH, _FLOAT = range(3)

_FEATURE = np.dtype(
    [
        *((name, np.int64) for name in ("kind", "split", "max_length", "prefix", "prefix_end", "fill", "fill_end")),
        *((name, np.uint64) for name in ("modulus", "first_id")),
        *((name, np.float64) for name in ("low", "high", "subtract", "divide_by")),
        *((name, np.bool_) for name in ("log1p", "dense", "allow_zero")),
    ],
    align=True,
)
_SLOT = np.dtype(
    [("first", np.int64), ("stop", np.int64), ("pad", np.uint64), ("has_pad", np.bool_), ("is_float", np.bool_)],
    align=True,
)


class Program(NamedTuple):
    """A spec as arrays. A slot is a run of features, and a feature is one column with its transforms."""

    slots: Array
    features: Array
    #: The text of the prefixes and the fills.
    constants: Array


@inline
def _convert(feature: Any, prefix: Array, text: Array, start: int, end: int) -> tuple[int, int]:
    """Return one value, a float as its bits, and what is wrong with it."""
    if feature.kind == _FLOAT:
        number = parse_float(text, start, end)
        if math.isnan(number):
            return u64(0), _NOT_NUMBER
        number = min(max(number, feature.low), feature.high)
        number = ((math.log1p(number) if feature.log1p else number) - feature.subtract) / feature.divide_by
        if not abs(f32(number)) <= FLOAT32_MAX:
            return u64(0), _NOT_FINITE
        value, is_zero = u64(np.float32(number).view(np.uint32)), abs(f32(number)) < SMALLEST_KEPT
    else:
        if feature.kind == _HASH:
            value = feature.first_id + u64(xxh32(prefix, text, start, end)) % feature.modulus
        else:
            if feature.dense and end - start > 2 and text[end - 2] == POINT and text[end - 1] == ZERO:
                end -= 2  # A label or a count, as pandas writes it. A sparse id is never rewritten.
            value, valid = parse_unsigned(text, start, end)
            if not valid:
                return u64(0), _NOT_ID
        is_zero = value == 0
    return value, _DROPPED if is_zero and not feature.allow_zero else _GOOD


@inline
def _next_item(text: Array, start: int, end: int, split: int) -> tuple[int, int, int]:
    """Return the first item of a list, without the spaces around it, and where the next one starts."""
    stop = start
    while stop < end and text[u64(stop)] != split:
        stop += 1
    following = stop + 1
    while start < stop and text[u64(start)] == SPACE:
        start += 1
    while start < stop and text[u64(stop - 1)] == SPACE:
        stop -= 1
    return start, stop, following


@kernel
def _read_features(
    program: Program, cells: Cells, firsts: Array, columns: Array, values: Array, bounds: Array, faults: Array
) -> int:
    """A feature's values for a row are ``values[bounds[feature, row] : bounds[feature, row + 1]]``."""
    count = 0
    for number in range(len(program.features)):
        feature = program.features[number]
        prefix = program.constants[feature.prefix : feature.prefix_end]
        for row in range(len(firsts)):
            bounds[number, row] = count
            cell = u64(firsts[row] + columns[number])
            text, start, end = cells.text, i64(cells.starts[cell]), i64(cells.ends[cell])
            if start == end:
                if feature.fill < 0:
                    if feature.dense and not faults[row]:
                        faults[row] = number << _FAULT_BITS | _BLANK
                    continue
                text, start, end = program.constants, feature.fill, feature.fill_end
            limit = count + feature.max_length
            while start <= end and count < limit:
                if feature.split:
                    item, item_end, start = _next_item(text, start, end, feature.split)
                else:
                    item, item_end, start = start, end, end + 1
                if item < item_end or not feature.split:
                    values[u64(count)], fault = _convert(feature, prefix, text, item, item_end)
                    count += 1
                    if fault and not faults[row]:
                        faults[row] = number << _FAULT_BITS | fault
        bounds[number, len(firsts)] = count
    return count


@inline
def _put_value(out: Array, at: int, value: int, is_float: bool, memo: Array) -> int:
    at = put_float_again(out, at, value, memo) if is_float else put_unsigned(out, at, value)
    out[u64(at)] = SPACE
    return at + 1


@kernel
def _write_lines(program: Program, values: Array, bounds: Array, faults: Array, memo: Array, out: Array) -> int:
    at = 0
    for row in range(len(faults)):
        if faults[row]:
            continue
        line_start = at
        for slot in program.slots:
            first, stop, is_float = slot.first, slot.stop, slot.is_float
            start = bounds[u64(first), row]
            if stop == first + 1 and bounds[u64(first), row + 1] == start + 1:
                store_word(out, at, _COUNT_OF_ONE)
                at = _put_value(out, at + 2, values[start], is_float, memo)
                continue
            count = 0
            for feature in range(first, stop):
                count += i64(bounds[u64(feature), row + 1]) - i64(bounds[u64(feature), row])
            at = _put_value(out, at, u64(max(count, 1)), False, memo)
            for feature in range(first, stop):
                for place in range(bounds[u64(feature), row], bounds[u64(feature), row + 1]):
                    at = _put_value(out, at, values[u32(place)], is_float, memo)
            if count == 0:
                at = _put_value(out, at, slot.pad, is_float, memo)
                if not slot.has_pad and not faults[row]:
                    faults[row] = first << _FAULT_BITS | _EMPTY
        out[at - 1] = NEWLINE
        at = line_start if faults[row] else at
    return at


class Encoder:
    def __init__(self, spec: Spec) -> None:
        self._features = [(slot, feature) for slot in spec.slots for feature in slot.features()]
        self._lists = sum(bool(feature.split) for _, feature in self._features)
        features, constants = np.zeros(len(self._features), _FEATURE), bytearray()
        for record, (slot, feature) in zip(features, self._features, strict=True):
            for name, value in _describe(slot, feature, constants).items():
                record[name] = value
        firsts = offsets_of(np.array([len(slot.features()) for slot in spec.slots]))
        slots = [
            (*firsts[at : at + 2], _pad_bits(s), s.pad is not None, s.type == "float")
            for at, s in enumerate(spec.slots)
        ]
        self._program = Program(np.array(slots, _SLOT), features, np.frombuffer(constants + bytes(PADDING), np.uint8))
        self._longest_fill = int((features["fill_end"] - features["fill"]).max())
        self._check_fills()

    def encode(self, rows: Rows, columns: Array) -> Array:
        """Return the lines of a block's good rows. ``columns`` has the position of each feature's column."""
        faults = np.zeros(len(rows), np.int32)
        values, bounds, count = self._read(self._program, rows.cells, rows.firsts, columns, rows.block.size, faults)
        room = (count + 2 * len(rows) * len(self._program.slots)) * MAX_VALUE_BYTES + PADDING
        out = scratch("slot lines", room, np.uint8)
        size = _write_lines(self._program, values, bounds, faults, float_memo(), out)
        rows.reject(faults != _GOOD, lambda row: self._explain(faults[row], lambda at: rows.cell(row, columns[at])))
        return out[:size].copy()

    def _read(
        self, program: Program, cells: Cells, firsts: Array, columns: Array, size: int, faults: Array
    ) -> tuple[Array, Array, int]:
        most = len(firsts) * len(columns) + self._lists * (size + len(firsts) * self._longest_fill)
        values = scratch("slot values", most, np.uint64)
        bounds = scratch("slot bounds", len(columns) * (len(firsts) + 1), np.uint32).reshape(len(columns), -1)
        return values, bounds, _read_features(program, cells, firsts, columns, values, bounds, faults)

    def _explain(self, fault: int, cell_of: Callable[[int], bytes]) -> str:
        number, kind = divmod(int(fault), 1 << _FAULT_BITS)
        slot, feature = self._features[number]
        column = "" if feature.column == slot.name else f", column {feature.column}"
        return f"slot {slot.name}{column}: {_CAUSES[kind].format(cell=quote(cell_of(number)))}"

    def _check_fills(self) -> None:
        """Try each fill on a blank cell, so that a wrong one is the spec's fault and not some row's."""
        features, zero = self._program.features.copy(), np.zeros(1, np.uint32)
        features["dense"] &= features["fill"] >= 0
        trial, faults = self._program._replace(features=features), np.zeros(1, np.int32)
        self._read(trial, Cells(trial.constants, zero, zero), zero, np.zeros(len(features), np.int64), 0, faults)
        if faults[0]:
            problem = self._explain(faults[0], lambda number: str(self._features[number][1].fill).encode())
            raise SettingsError(f"The spec's fill is wrong in {problem}.")


def _pad_bits(slot: Slot) -> int:
    return int(np.float32(slot.pad or 0).view(np.uint32) if slot.type == "float" else slot.pad or 0)


def _describe(slot: Slot, feature: Column, constants: bytearray) -> dict[str, Any]:
    """Return a feature's record, adding its text to the constants."""

    def constant(name: str, text: bytes) -> dict[str, int]:
        constants.extend(text)
        return {name: len(constants) - len(text), f"{name}_end": len(constants)}

    hashing = feature.hash or Hash()
    return {
        "kind": _FLOAT if slot.type == "float" else _HASH if feature.hash else _ID,
        "split": ord(feature.split or "\0"),
        "max_length": feature.max_length or 2**31,
        **constant("prefix", hashing.prefix.encode() + bytes(8)),
        **({"fill": -1} if feature.fill is None else constant("fill", str(feature.fill).encode())),
        "modulus": hashing.modulus,
        "first_id": hashing.first_id,
        "low": feature.bounds()[0],
        "high": feature.bounds()[1],
        "subtract": feature.subtract or 0,
        "divide_by": feature.divide_by or 1,
        "log1p": bool(feature.log1p),
        "dense": slot.dense,
        "allow_zero": slot.dense or slot.allow_zero,
    }
