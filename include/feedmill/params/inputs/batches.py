"""Turns rows, as any kind of input gives them, into records, and finds the rows that are bad by themselves."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from feedmill.compute.arrays import BoolArray, Float32Array, Int64Array, UInt32Array, UInt64Array, distinct
from feedmill.params.float16 import LARGEST_HALF
from feedmill.params.records import Records, feasign_records, text_records
from feedmill.params.settings import MAX_KEY_BYTES, MAX_SLOT, Dtype, KeyKind
from feedmill.sources.values.cells import Cells
from feedmill.sources.values.floats import quote_number, read_float_runs
from feedmill.sources.values.integers import read_integers

#: Stands for a slot that is missing or is no number. It is above ``MAX_SLOT``, so its row is bad.
INVALID_SLOT = np.uint64(2**64 - 1)
#: A row's shape is its slot and its width as one number: ``slot << SHAPE_SHIFT | width``.
SHAPE_SHIFT = 32

_STRAY = re.compile(rb"-?\d+\.\d+(e\+?\d+)?|null|none|nan|n/a|<?na>?|\\N|", re.IGNORECASE)

#: Given the positions of some values, returns a function that shows the nth of them as it was written.
ShowValues = Callable[[Int64Array], Callable[[int], str]]


class RowErrors(NamedTuple):
    """The rows of a batch that fail one check."""

    mask: BoolArray
    #: Says what is wrong with one of them.
    cause: Callable[[int], str]


@dataclass(frozen=True)
class ParsedVectors:
    """Unchecked rows. Row r has ``values[offsets[r] : offsets[r + 1]]``, which is nothing for a delete."""

    #: A cell of text for each row, or else feasigns.
    keys: Cells | UInt64Array
    slots: UInt64Array
    values: Float32Array
    offsets: Int64Array
    #: What parsing has found wrong.
    errors: list[RowErrors] = field(default_factory=list)
    #: The width that every row stands for, if rows are stored without the zeros at their end.
    full_width: int | None = None
    #: None unless the values were text.
    show_values: ShowValues | None = None
    #: Which rows of a block of text these are, if a user's parser may have skipped some.
    kept_rows: list[int] | None = None
    #: The rows of another node type than the one that is loaded. Nothing counts as wrong with them.
    is_skipped: BoolArray | None = None


@dataclass(frozen=True)
class PackedBatch:
    """A record for each row, bad or not, with what the checks that run in input order need."""

    records: Records
    #: The first that marks a row gives its cause.
    errors: list[RowErrors]
    shapes: UInt64Array
    distinct_shapes: UInt64Array
    #: The rows whose key was taken for a feasign, but is no integer.
    has_text_key: BoolArray
    #: Whether each of those keys is what an export makes of an integer or of none, such as ``3.0`` or ``NULL``.
    are_text_keys_strays: bool
    is_skipped: BoolArray


def parse_value_runs(
    cells: Cells, firsts: UInt32Array, offsets: Int64Array, decimal: str
) -> tuple[Float32Array, ShowValues]:
    """Parse runs of cells as ``read_float_runs`` does, and also return what shows a value that is refused."""

    def show_values(positions: Int64Array) -> Callable[[int], str]:
        runs = np.searchsorted(offsets, positions, "right") - 1
        text, starts, ends = cells.take(firsts[runs] + positions - offsets[runs])
        return lambda number: quote_number(text[starts[number] : ends[number]].tobytes(), decimal)

    return read_float_runs(cells, firsts, offsets, decimal), show_values


def pack(vectors: ParsedVectors, key_kind: KeyKind | None, dtype: Dtype) -> PackedBatch:
    """Make a batch's records and check each row. Any thread may call it.

    :param key_kind: None takes the keys for feasigns, but does not count one that is text as bad.
    """
    keys = vectors.keys
    slots = vectors.slots
    errors = list(vectors.errors)
    has_text_key = np.zeros(len(slots), np.bool_)
    is_skipped = np.zeros(len(slots), np.bool_) if vectors.is_skipped is None else vectors.is_skipped
    are_strays = False
    if isinstance(keys, Cells):
        key_sizes = keys.ends - keys.starts
        errors.append(_errors(key_sizes == 0, "the key is empty"))
        errors.append(_errors(key_sizes > MAX_KEY_BYTES, f"the key is longer than the limit of {MAX_KEY_BYTES} bytes"))
        if key_kind != "text":
            feasigns, is_integer, _ = read_integers(keys, np.arange(len(slots), dtype=np.uint32))
            has_text_key = ~(is_integer | is_skipped)
            are_strays = key_kind is None and are_all_strays(keys, has_text_key)
            keys = feasigns
    errors.append(_errors(slots > MAX_SLOT, "expected a slot from 0 to 2^32 - 1"))

    with np.errstate(over="ignore"):  # What overflows becomes infinite, and is refused below.
        values = vectors.values.astype(dtype, copy=False)
    if isinstance(keys, Cells):
        errors.append(_errors(slots > 0, "expected no slot, as the keys are read as text"))
        records = text_records(keys, values, vectors.offsets)
    else:
        # A key that has a slot cannot be text, whatever the other keys are.
        has_wrong_key = has_text_key if key_kind else has_text_key & (slots > 0)
        errors.append(_errors(has_wrong_key, "expected a 64-bit integer as the key"))
        records = feasign_records(keys, slots, values, vectors.offsets)
    is_finite = np.isfinite(values)
    if not is_finite.all():
        errors.append(_not_finite(vectors, is_finite, dtype))

    shapes = _shapes_of(vectors)
    errors = [error for error in errors if error.mask.any()]
    return PackedBatch(records, errors, shapes, distinct(shapes), has_text_key, are_strays, is_skipped)


def are_all_strays(keys: Cells, chosen: BoolArray) -> bool:
    """Return whether each chosen key is what an export makes of an integer or of none, as ``3.0`` and ``NULL`` are."""
    rows = np.flatnonzero(chosen)
    return all(_STRAY.fullmatch(keys.text[keys.starts[row] : keys.ends[row]].tobytes()) for row in rows)


def _errors(mask: BoolArray, cause: str) -> RowErrors:
    return RowErrors(mask, lambda row: cause)


def _not_finite(vectors: ParsedVectors, is_finite: BoolArray, dtype: Dtype) -> RowErrors:
    """Mark the rows that have a value that is not finite. The cause shows a row's first such value."""
    positions = np.flatnonzero(~is_finite)
    row_of_each = np.searchsorted(vectors.offsets, positions, "right") - 1
    bad_rows, first_of_each_row = np.unique(row_of_each, return_index=True)
    positions = positions[first_of_each_row]
    show = vectors.show_values(positions) if vectors.show_values else vectors.values[positions].__getitem__

    expected = "a finite float32, such as 0.5"
    if dtype == "float16":
        expected = f"a number from -{LARGEST_HALF} to {LARGEST_HALF}, which is all that float16 holds"

    def cause(row: int) -> str:
        number = int(np.searchsorted(bad_rows, row))
        return f"expected {expected}, but found {show(number)}"

    mask = np.zeros(len(vectors.slots), np.bool_)
    mask[bad_rows] = True
    return RowErrors(mask, cause)


def _shapes_of(vectors: ParsedVectors) -> UInt64Array:
    widths = np.uint64(vectors.full_width) if vectors.full_width else np.diff(vectors.offsets).view(np.uint64)
    return (vectors.slots << np.uint64(SHAPE_SHIFT)) | widths
