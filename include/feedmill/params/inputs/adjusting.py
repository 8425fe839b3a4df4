"""What the settings ``node_type`` and ``normalise`` do to rows before they become records."""

from dataclasses import replace

import numpy as np

from feedmill.compute.arrays import BoolArray, Float32Array, Int64Array
from feedmill.compute.kernels import kernel
from feedmill.errors import SettingsError, quote, setting
from feedmill.params.inputs.batches import ParsedVectors
from feedmill.sources.values.cells import Cells


def of_node_type(vectors: ParsedVectors, node_type: str) -> ParsedVectors:
    """Take a prefix such as ``item:`` off the keys that have it, and mark the other rows as skipped."""
    if not isinstance(vectors.keys, Cells):
        return replace(vectors, is_skipped=np.ones(len(vectors.slots), np.bool_))
    text, starts, ends = vectors.keys
    prefix = f"{node_type}:".encode()
    has_prefix = _start_with(vectors.keys, prefix)
    keys = Cells(text, np.where(has_prefix, starts + len(prefix), starts), ends)
    return replace(vectors, keys=keys, is_skipped=~has_prefix)


def refuse_prefixed_keys(vectors: ParsedVectors, node_type: str) -> None:
    """Raise SettingsError if a key has the prefix that the table's keys have lost, as it would match none of them."""
    prefix = f"{node_type}:"
    if isinstance(vectors.keys, Cells) and _start_with(vectors.keys, prefix.encode()).any():
        raise SettingsError(
            f"A key starts with {quote(prefix)}, which was taken off the table's keys. "
            f"Set {setting('node_type', node_type)}, as for its base."
        )


def _start_with(keys: Cells, prefix: bytes) -> BoolArray:
    has_prefix = keys.ends - keys.starts >= len(prefix)
    for position, byte in enumerate(prefix):
        has_prefix &= keys.text.take(keys.starts + position, mode="clip") == byte
    return has_prefix


def normalised(vectors: ParsedVectors) -> ParsedVectors:
    """Scale each vector to a length of 1. One of zeros stays as it is, and so does one that is not finite."""
    values = vectors.values.copy()
    _normalise(values, vectors.offsets)
    return replace(vectors, values=values)


@kernel
def _normalise(values: Float32Array, offsets: Int64Array) -> None:
    for row in range(len(offsets) - 1):
        sum_of_squares = 0.0
        for position in range(offsets[row], offsets[row + 1]):
            sum_of_squares += np.float64(values[position]) ** 2
        if 0 < sum_of_squares < np.inf:
            scale = 1 / np.sqrt(sum_of_squares)
            for position in range(offsets[row], offsets[row + 1]):
                values[position] *= scale
