"""Looks up the node numbers of ids, once the nodes are known."""

import numpy as np
import pyarrow as pa

from feedmill.compute.arrays import Int32Array, UInt32Array
from feedmill.graph.ids.id_table import IdTable
from feedmill.graph.ids.ordering import slices_of
from feedmill.graph.settings import MAX_NODES
from feedmill.sources.values.arrow_numpy import numpy_view
from feedmill.sources.values.cells import Cells
from feedmill.sources.values.ids import as_text, cells_from_arrow
from feedmill.sources.values.integers import read_small_numbers

# Integer ids are used as indices if the array for that needs no more than this many places for each of them.
_MOST_PLACES_PER_ID = 4


class NodeIndex:
    """Finds the nodes of ids as they are written. Any thread may use it.

    :param ids: Each node's id.
    """

    def __init__(self, ids: pa.Array) -> None:
        #: Gives ids their codes. None if they are small integers, which are their own codes.
        self._table: IdTable | None = None
        if _are_dense_integers(ids):
            codes = numpy_view(ids)
        else:
            self._table = IdTable()
            code_slices = []
            for part in slices_of(ids):
                cells, _ = cells_from_arrow(as_text(part))
                code_slices.append(self._table.add(cells))
            codes = np.concatenate(code_slices)
        # No node has the last place. Codes that are too large are clipped to it.
        self._node_of_code = np.full(int(codes.max()) + 2, -1, np.int32)
        self._node_of_code[codes] = np.arange(len(codes), dtype=np.int32)

    def find(self, cells: Cells, picks: UInt32Array) -> Int32Array:
        """Return each picked cell's node number, or -1 if there is no such node."""
        codes = read_small_numbers(cells, picks) if self._table is None else self._table.find(cells.take(picks))
        return self._node_of_code.take(codes, mode="clip")

    def find_ids(self, ids: pa.Array) -> Int32Array:
        """Like ``find``, for an Arrow array of integers or text."""
        return np.concatenate([self.find(*cells_from_arrow(as_text(part))) for part in slices_of(ids)])


def _are_dense_integers(ids: pa.Array) -> bool:
    if not pa.types.is_integer(ids.type):
        return False
    values = numpy_view(ids)
    return values.min() >= 0 and values.max() < min(_MOST_PLACES_PER_ID * len(ids), MAX_NODES)
