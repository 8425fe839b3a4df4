"""Chooses the edges that are held out, to score embeddings on.

An edge's *priority* is a hash of its two ids, in either order, so it is the same every night and in both directions.
Edges of low priority are held out. But each node keeps its edge of the highest priority, and in a directed graph one
that leaves it and one that arrives. So no node is isolated and none becomes a dead end, whatever the order of the rows.
"""

import threading
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from feedmill.compute.arrays import BoolArray, Int32Array, Int64Array, UInt32Array, UInt64Array
from feedmill.compute.kernels import i64, inline, kernel, u32, u64
from feedmill.compute.random_numbers import mix_bits
from feedmill.graph.build.edges import Edges
from feedmill.sources.values.cells import Cells
from feedmill.sources.values.ids import as_text, cells_from_arrow
from feedmill.sources.values.words import hash_bytes

#: What a node takes: the hash of its id, and two priorities.
HOLDOUT_NODE_BYTES = 16

# "edges" in ASCII. Changing this, or a hash below, would move edges that users have scored on into training.
_HASH_SEED = 0x6564676573
_PRIORITY_BITS = 31
# Priorities count from 1, which leaves this for a node that has no edge in some direction.
_NO_PRIORITY = 0


class _Priorities(NamedTuple):
    """The rule, as kernels take it."""

    id_hashes: UInt64Array
    #: Of each node's edges that leave it, and of those that arrive. In an undirected graph these are one array.
    highest_out: UInt32Array
    highest_in: UInt32Array
    #: The highest priority that is held out.
    threshold: int


@kernel
def _hash_ids(cells: Cells, hashes: UInt64Array) -> None:
    for cell in range(len(hashes)):
        start = i64(cells.starts[cell])
        hashes[cell] = hash_bytes(cells.text, start, i64(cells.ends[cell]) - start, _HASH_SEED)


@inline
def _priority_of(priorities: _Priorities, source: int, target: int) -> int:
    bits = mix_bits(priorities.id_hashes[u64(source)] + priorities.id_hashes[u64(target)])
    return u32((bits >> u64(64 - _PRIORITY_BITS)) + u64(1))


@kernel
def _note_highest_priorities(priorities: _Priorities, sources: UInt32Array, targets: UInt32Array) -> None:
    for edge in range(len(sources)):
        source = sources[edge]
        target = targets[edge]
        if source != target:
            priority = _priority_of(priorities, source, target)
            priorities.highest_out[source] = max(priorities.highest_out[source], priority)
            priorities.highest_in[target] = max(priorities.highest_in[target], priority)


@inline
def _is_kept_by(priorities: _Priorities, node: int, priority: int) -> bool:
    return priority == priorities.highest_out[u64(node)] or priority == priorities.highest_in[u64(node)]


@kernel
def _mark_arcs(
    priorities: _Priorities, first_node: int, offsets: Int64Array, indices: Int32Array, is_held_out: BoolArray
) -> None:
    for row in range(len(offsets) - 1):
        source = first_node + row
        for arc in range(offsets[row], offsets[row + 1]):
            target = i64(indices[arc])
            priority = _priority_of(priorities, source, target)
            if priority <= priorities.threshold and source != target:
                is_kept = _is_kept_by(priorities, source, priority) or _is_kept_by(priorities, target, priority)
                is_held_out[arc] = not is_kept


class EdgeHoldout:
    """Give it all ids, and then all edges. It can then say which arcs are held out."""

    def __init__(self, share: float, node_count: int, is_one_way: bool) -> None:
        highest_out = np.full(node_count, _NO_PRIORITY, np.uint32)
        highest_in = highest_out.copy() if is_one_way else highest_out
        threshold = int(share * 2**_PRIORITY_BITS)
        self._priorities = _Priorities(np.empty(node_count, np.uint64), highest_out, highest_in, threshold)
        self._lock = threading.Lock()

    def noting_ids(self, id_slices: Iterable[pa.Array]) -> Iterator[pa.Array]:
        """Pass on the ids of all nodes, in order. They are hashed as text, so 7 and "7" are the same."""
        first_node = 0
        for ids in id_slices:
            cells, _ = cells_from_arrow(as_text(ids))
            _hash_ids(cells, self._priorities.id_hashes[first_node : first_node + len(ids)])
            first_node += len(ids)
            yield ids

    def add(self, edges: Edges) -> None:
        """Note some edges between node numbers. Any thread may."""
        with self._lock:
            _note_highest_priorities(self._priorities, edges.sources, edges.targets)

    def mark(self, first_node: int, offsets: Int64Array, indices: Int32Array) -> BoolArray:
        """Return which arcs in the rows of some consecutive nodes are held out."""
        is_held_out = np.zeros(len(indices), np.bool_)
        _mark_arcs(self._priorities, first_node, offsets, indices, is_held_out)
        return is_held_out
