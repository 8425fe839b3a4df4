"""Rows that are lists of ids, of any length: walks, and adjacency lists."""

from collections.abc import Callable

import numpy as np

from feedmill.compute.arrays import BoolArray, Int64Array, UInt32Array, offsets_of
from feedmill.graph.ids.id_space import Ids, IdSpace
from feedmill.sources.column_batch import ColumnBatch
from feedmill.sources.text.rows import BlockRows


def cells_of_lists(rows: BlockRows, first: int = 0) -> tuple[UInt32Array, Int64Array]:
    """Return the cells of all rows, less the empty ones at a row's end, and where each row's start among them.

    :param first: The position in a row at which its list starts.
    """
    widths = np.maximum(rows.filled_widths(), 1) - first
    offsets = offsets_of(widths)
    # A cell's number is its place in the result, plus the cells that were left out before its row.
    left_out_before = rows.firsts + first - offsets[:-1]
    picks = np.arange(offsets[-1]) + np.repeat(left_out_before, widths)
    return picks.astype(np.uint32), offsets


def reject_lists(
    rows: BlockRows | ColumnBatch, offsets: Int64Array, is_bad_id: BoolArray, describe: Callable[[int], str]
) -> BoolArray | slice:
    """Reject each row that has a bad id. Returns an index that removes all ids of those rows.

    :param describe: Says what is wrong with an id, given its place among all the ids.
    """
    if not is_bad_id.any():
        return slice(None)

    def describe_first_bad_id(row: int) -> str:
        start = int(offsets[row])
        return describe(start + int(is_bad_id[start : offsets[row + 1]].argmax()))

    bad_ids_before = offsets_of(is_bad_id)[offsets]
    is_bad_row = np.diff(bad_ids_before) > 0
    rows.reject(is_bad_row, describe_first_bad_id)
    return np.repeat(~is_bad_row, np.diff(offsets))


def find_bad_ids(space: IdSpace, ids: Ids) -> tuple[BoolArray, Callable[[int], str]]:
    """Return which ids have an error, and a function that describes the id at a place."""
    errors = space.errors(ids)

    def first_error(place: int) -> str:
        return next(message for message, applies in errors.items() if applies[place])

    return np.logical_or.reduce([np.zeros(len(ids), np.bool_), *errors.values()]), first_error


def reject_bad_ids(rows: BlockRows, offsets: Int64Array, space: IdSpace, ids: Ids) -> BoolArray | slice:
    """Like ``reject_lists``, for the errors that an id space finds."""
    return reject_lists(rows, offsets, *find_bad_ids(space, ids))
