"""Puts distinct ids in order: as integers if all of them are, and otherwise as text."""

import os
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from feedmill.compute.arrays import BoolArray, Int64Array, UInt64Array, spans
from feedmill.compute.kernels import i64, kernel
from feedmill.sources.values.cells import Cells
from feedmill.sources.values.ids import TEXT, cells_from_arrow, read_ids, unify
from feedmill.sources.values.integers import read_integers
from feedmill.sources.values.words import sorting_word

#: How many ids are handled at once. Cells cannot hold more than 4 GB of text.
SLICE_IDS = 1 << 18


def slices_of(ids: pa.Array) -> Iterator[pa.Array]:
    """Cut ids into slices that are small enough to make cells of."""
    for span in spans(len(ids), SLICE_IDS):
        yield ids[span.start : span.stop]


def which_are_integers(texts: pa.Array) -> BoolArray:
    """Return which ids are written as plain integers."""
    parts = [read_integers(*cells_from_arrow(part))[1] for part in slices_of(texts)]
    return np.concatenate([np.empty(0, np.bool_), *parts])


def as_integers(texts: pa.Array) -> pa.Array | None:
    """Return ids that are written as plain integers as int64 or uint64, if one of those holds them all."""
    ids = unify([read_ids(*cells_from_arrow(part)) for part in slices_of(texts)]).combine_chunks()
    if ids.type == TEXT:  # Some are negative, and some too large for an int64.
        return None
    return ids.cast(pa.int64()) if ids.type == pa.uint32() else ids


@kernel
def _read_sort_keys(cells: Cells, prefix_length: int, keys: UInt64Array) -> None:
    for cell in range(len(keys)):
        start = i64(cells.starts[cell]) + prefix_length
        keys[cell] = sorting_word(cells.text, start, i64(cells.ends[cell]) - start)


def text_order(texts: pa.Array) -> Int64Array:
    """Return the indices that sort distinct texts by their bytes.

    They are sorted by the 8 bytes after their common prefix, which is several times faster, and only the ties as text.
    """
    import pyarrow.compute as pc

    extremes = pc.min_max(texts).as_py()
    prefix = os.path.commonprefix([extremes["min"], extremes["max"]])  # noqa: RUF071 (these are no paths)
    keys = np.empty(len(texts), np.uint64)
    for span in spans(len(texts), SLICE_IDS):
        cells, _ = cells_from_arrow(texts[span.start : span.stop])
        _read_sort_keys(cells, len(prefix), keys[span.start : span.stop])
    order = np.argsort(keys)

    equals_next = np.diff(keys.take(order)) == 0
    is_tied = np.append(equals_next, False) | np.append(False, equals_next)
    tied = order[is_tied]
    order[is_tied] = tied[pc.sort_indices(texts.take(tied)).to_numpy()]
    return order
