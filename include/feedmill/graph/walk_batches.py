"""Batches of walks, as Arrow holds them and as kernels take them, and counts of the visits that they make."""

import threading
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from feedmill.compute.arrays import Array, Int32Array, Int64Array
from feedmill.compute.kernels import kernel, u64
from feedmill.sources.values.arrow_numpy import arrow_view, numpy_view

WALK_TYPE = pa.list_(pa.field("element", pa.int32(), nullable=False))


def walk_array(nodes: Int32Array, offsets: Array) -> pa.ListArray:
    """Return the Arrow array whose item w is ``nodes[offsets[w] : offsets[w + 1]]``. The nodes are not copied."""
    return pa.ListArray.from_arrays(arrow_view(offsets.astype(np.int32)), arrow_view(nodes), WALK_TYPE)


class FlatWalks(NamedTuple):
    """A batch as kernels take it. Walk w is ``nodes[offsets[w] : offsets[w + 1]]``."""

    nodes: Int32Array
    offsets: Int32Array

    @classmethod
    def of(cls, walks: pa.ListArray) -> Self:
        offsets = numpy_view(walks.offsets)
        # The values of a sliced Arrow array are still those of the whole one.
        nodes = numpy_view(walks.values)[offsets[0] : offsets[-1]]
        return cls(nodes, offsets - offsets[0])

    def step_starts(self) -> Int64Array:
        """Return the places in ``nodes`` from which a walk goes on to another node."""
        is_step = self.nodes[:-1] != self.nodes[1:]
        is_step[self.offsets[1:-1] - 1] = False  # From one walk's end to the next one's start.
        return np.flatnonzero(is_step)


@kernel
def _count_visits(nodes: Int32Array, counts: Int64Array) -> None:
    for node in nodes:
        counts[u64(node)] += 1


class VisitCounter:
    """Counts how often each node is visited. Any thread may add to it."""

    def __init__(self, node_count: int) -> None:
        self.counts: Int64Array = np.zeros(node_count, np.int64)
        self._lock = threading.Lock()

    def add(self, walks: pa.ListArray) -> None:
        with self._lock:
            _count_visits(FlatWalks.of(walks).nodes, self.counts)
