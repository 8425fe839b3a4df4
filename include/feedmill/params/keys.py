"""Converts keys as Python's callers give them."""

import operator
import struct
from array import array
from contextlib import suppress
from typing import Any

import numpy as np

from feedmill.compute.arrays import UInt64Array
from feedmill.errors import quote
from feedmill.params.records import NO_VALUES, Records, feasign_records, text_records
from feedmill.params.settings import MAX_SLOT, KeyKind
from feedmill.sources.values.cells import cells_from_bytes

_INTEGERS = (int, np.integer)
_FEASIGN_KEY = struct.Struct(">QI")


def as_bytes(keys: Any) -> list[bytes]:
    """Return text keys as bytes. Raises TypeError for anything else."""
    if isinstance(keys, np.ndarray):
        keys = keys.tolist()
    key_types = set(map(type, keys))
    if not all(issubclass(key_type, str | bytes) for key_type in key_types):
        raise TypeError("This table's keys are text.")
    return [key.encode("utf-8", "surrogateescape") if isinstance(key, str) else key for key in keys]


def as_feasigns(keys: Any) -> UInt64Array:
    """Return integers as uint64, a negative one as its two's complement. Raises TypeError for anything else."""
    if hasattr(keys, "__array__"):
        keys = np.asarray(keys)
        if keys.ndim == 1 and keys.dtype.kind in "iu":
            return keys.astype(np.uint64)
    # numpy would make floats of a list with both small and very large integers.
    with suppress(TypeError, OverflowError):
        return np.frombuffer(array("Q", keys), np.uint64)
    try:
        unsigned = [key + 2**64 if -(2**63) <= key < 0 else key for key in map(operator.index, keys)]
        return np.frombuffer(array("Q", unsigned), np.uint64)
    except (TypeError, OverflowError):
        raise TypeError("This table's keys are 64-bit integers, in a flat array or list.") from None


def _as_slots(slots: Any, count: int) -> UInt64Array:
    """Return a slot for each of ``count`` keys, given one for all or one for each."""
    given = np.asarray(slots)
    if given.shape not in ((), (count,)):
        raise ValueError(f"Expected one slot, or one for each of the {count} keys, but got {given.size}.")
    converted = np.empty(count, np.uint64)
    are_integers = given.dtype.kind in "iu"
    if are_integers:
        converted[:] = given  # A negative slot wraps round to one that is too large.
    if count and (not are_integers or converted.max() > MAX_SLOT):
        raise TypeError("A slot is an integer from 0 to 2^32 - 1.")
    return converted


def key_records(keys: Any, slots: Any, kind: KeyKind) -> Records:
    """Return the keys of a lookup as records without values. Raises TypeError for the wrong kind of key."""
    if isinstance(keys, str | bytes) or not hasattr(keys, "__len__"):
        raise TypeError("Expected an array or a list of keys. For one key, use table[key].")
    offsets = np.zeros(len(keys) + 1, np.int64)
    if kind == "feasign":
        return feasign_records(as_feasigns(keys), _as_slots(slots, len(keys)), NO_VALUES, offsets)
    if np.any(slots):
        raise TypeError("This table's keys are text, and have no slots.")
    return text_records(cells_from_bytes(as_bytes(keys)), NO_VALUES, offsets)


def single_key(key: Any, slot: Any, kind: KeyKind) -> bytes:
    """Return one key as a table stores it. The usual types are converted without an array, which is faster."""
    if isinstance(slot, _INTEGERS) and not isinstance(slot, bool):
        if kind == "text" and isinstance(key, str) and slot == 0:
            return key.encode("utf-8", "surrogateescape")
        if kind == "feasign" and isinstance(key, _INTEGERS) and 0 <= slot <= MAX_SLOT:
            feasign = int(key)
            if -(2**63) <= feasign < 2**64:
                return _FEASIGN_KEY.pack(feasign % 2**64, slot)
    return key_records([key], slot, kind).key(0)


def describe_key(key: bytes, kind: KeyKind) -> str:
    """Return a record's key as an error message shows it."""
    if kind == "text":
        return quote(key)
    feasign, slot = _FEASIGN_KEY.unpack(key)
    return f'"{feasign}" of slot {slot}' if slot else f'"{feasign}"'
