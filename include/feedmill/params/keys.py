"""A key as RocksDB holds it: a big-endian uint64 feasign and uint32 slot, or text byte for byte."""

from typing import Any, NamedTuple

import numpy as np

from feedmill.runtime.arrays import Array, offsets_of

_FEASIGN_KEY = np.dtype([("feasign", ">u8"), ("slot", ">u4")])
# Keys are read 8 bytes at a time.
_PADDING = 8


class Keys(NamedTuple):
    """Key i is ``data[offsets[i] : offsets[i + 1]]``."""

    data: Array
    offsets: Array


def feasign_keys(feasigns: Array, slots: Array | int) -> Keys:
    keys = np.empty(len(feasigns) + 1, _FEASIGN_KEY)
    keys["feasign"][:-1], keys["slot"][:-1] = feasigns, slots
    return Keys(keys.view(np.uint8), np.arange(0, keys.nbytes, _FEASIGN_KEY.itemsize))


def text_keys(texts: list[bytes]) -> Keys:
    data = np.frombuffer(bytearray().join([*texts, bytes(_PADDING)]), np.uint8)
    return Keys(data, offsets_of(np.fromiter(map(len, texts), np.int64, len(texts))))


def keys_of(keys: Any, slots: Any, kind: str) -> Keys:
    """Return what a reader asks for as keys. Raises TypeError for the wrong kind."""
    if isinstance(keys, str | bytes) or not hasattr(keys, "__len__"):
        raise TypeError("Expected an array or a list of keys. For one key, use table[key].")
    if kind == "text":
        if np.any(slots) or not all(isinstance(key, str | bytes) for key in keys):
            raise TypeError("This table's keys are text, and have no slots.")
        return text_keys([key.encode(errors="surrogateescape") if isinstance(key, str) else key for key in keys])
    slots = np.asarray(slots)
    if slots.size and (slots.dtype.kind not in "iu" or slots.min() < 0 or slots.max() >= 2**32):
        raise TypeError("A slot is an integer from 0 to 2^32 - 1.")
    return feasign_keys(_feasigns(keys), slots)


def _feasigns(keys: Any) -> Array:
    array = np.asarray(keys)
    if array.ndim == 1 and array.dtype.kind in "iu":
        return array.astype(np.uint64, copy=False)
    # numpy makes floats of a list with both negative and very large integers.
    if all(isinstance(key, int | np.integer) and -(2**63) <= int(key) < 2**64 for key in keys):
        return np.array([int(key) % 2**64 for key in keys], np.uint64)
    raise TypeError("This table's keys are 64-bit integers, in a flat array or list.")
