"""Which nodes get a vector, and in which row of the artifact."""

import numpy as np

from feedmill.compute.arrays import Float32Array, Int64Array, spans
from feedmill.graph.edge_sets import Arcs

_CHUNK_VALUES = 1 << 20


class VectorRows:
    """Each node that a walk visits has a row, in the order of the nodes."""

    def __init__(self, visits: Int64Array) -> None:
        #: Each row's node.
        self.nodes = np.flatnonzero(visits)
        self._has_all_nodes = len(self.nodes) == len(visits)
        self._row_of_node = np.full(len(visits), -1, np.int32)
        self._row_of_node[self.nodes] = np.arange(len(self.nodes), dtype=np.int32)

    def __len__(self) -> int:
        return len(self.nodes)

    def span_of(self, nodes: range) -> range:
        """Return the rows of some consecutive nodes."""
        return range(*np.searchsorted(self.nodes, [nodes.start, nodes.stop]))

    def renumber(self, arcs: Arcs) -> Arcs:
        """Return arcs between nodes as arcs between rows, without those that have an end with no row."""
        if self._has_all_nodes:
            return arcs
        renumbered = arcs.renumbered(self._row_of_node)
        return renumbered.take(renumbered.have_both_ends)

    def compact(self, matrix: Float32Array) -> Float32Array:
        """Move each node's row of a matrix up to its own, in place, and return the part that is then in use."""
        if not self._has_all_nodes:
            for span in spans(len(self), max(1, _CHUNK_VALUES // matrix.shape[1])):
                matrix[span.start : span.stop] = matrix[self.nodes[span.start : span.stop]]
        return matrix[: len(self)]
