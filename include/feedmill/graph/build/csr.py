"""The second half of building the rows: a bucket's arcs are sorted, and repeats are merged.

An arc is sorted by its *key*: its source, counted from the bucket's first node, above the bits of its target.
"""

from typing import NamedTuple

import numpy as np

from feedmill.compute.arrays import (
    Array,
    Borrowed,
    Float32Array,
    Int32Array,
    Int64Array,
    Scratch,
    UInt32Array,
    UInt64Array,
    offsets_of,
)
from feedmill.compute.kernels import i64, inline, kernel, u64
from feedmill.compute.sorting import index_fits, sort_with_indices, stable_order, unpack_index, unpack_key
from feedmill.errors import DataError
from feedmill.graph.alias import AliasTable, alias_tables, empty_alias_table
from feedmill.graph.build.buckets import ArcWords, BucketPlan, arc_source, arc_target, arc_weight_bits
from feedmill.graph.build.holdout import EdgeHoldout
from feedmill.graph.edge_sets import EdgeSet

_KEYS = Scratch()
_WEIGHTS = Scratch()


class CsrRows(NamedTuple):
    """The rows of one bucket's nodes."""

    #: Where each node's arcs start in the arrays below, and then the count of arcs.
    offsets: Int64Array
    indices: Int32Array
    #: These two are empty if the graph has no weights.
    weights: Float32Array
    alias: AliasTable
    self_loops: int
    #: The rows of the arcs that are held out, and are not among those above. None if there is no holdout.
    held_out: EdgeSet | None


class _SortedArcs(NamedTuple):
    keys: Borrowed[UInt64Array]
    #: Empty if the input has none. Those of equal keys are in the order of their rows. A way back's is negative.
    weights: Borrowed[Float32Array]


@kernel
def _make_keys(plan: BucketPlan, first_node: int, words: ArcWords, keys: UInt64Array) -> None:
    for arc in range(len(keys)):
        source = arc_source(plan, words, arc, first_node)
        keys[arc] = (source << u64(plan.node_bits)) | arc_target(plan, words, arc)


@kernel
def _unpack_weights(
    plan: BucketPlan, words: ArcWords, index_bits: int, keys: UInt64Array, weight_bits: UInt32Array
) -> None:
    """Take the index out of each sorted key, and fetch the weight of the arc that it points to."""
    for place in range(len(keys)):
        arc = i64(unpack_index(keys[place], index_bits))
        weight_bits[place] = arc_weight_bits(plan, words, arc)
        keys[place] = unpack_key(keys[place], index_bits)


@kernel
def _gather_weights(plan: BucketPlan, words: ArcWords, order: Int64Array, weight_bits: UInt32Array) -> None:
    for place in range(len(order)):
        weight_bits[place] = arc_weight_bits(plan, words, order[place])


def _sort_arcs(plan: BucketPlan, nodes: range, arcs: Array) -> _SortedArcs:
    words = arcs.view(np.uint16)
    keys = _KEYS.borrow(len(arcs), np.uint64)
    weights = _WEIGHTS.borrow(len(arcs) if plan.has_weights else 0, np.float32)
    _make_keys(plan, nodes.start, words, keys)
    key_bits = len(nodes).bit_length() + plan.node_bits
    if not plan.has_weights:
        keys.sort()
    elif index_fits(key_bits, len(keys)):
        index_bits = sort_with_indices(keys, key_bits)
        _unpack_weights(plan, words, index_bits, keys, weights.view(np.uint32))
    else:
        order = stable_order(keys)
        keys[:] = keys[order]
        _gather_weights(plan, words, order, weights.view(np.uint32))
    return _SortedArcs(keys, weights)


@inline
def _merged_weight(weights: Float32Array, start: int, stop: int, counts_repeats: bool) -> float:
    """Return the weight of the one arc that stands for a run of equal ones."""
    if len(weights) == 0:
        return float(stop - start)
    if stop - start == 1:
        return abs(weights[u64(start)])
    is_listed_once_each_way = stop - start == 2 and weights[start] == -weights[start + 1]
    if is_listed_once_each_way and not counts_repeats:
        return abs(weights[u64(start)])
    total = 0.0
    for arc in range(start, stop):
        total += abs(weights[u64(arc)])
    return total


@kernel
def _merge_repeats(
    arcs: _SortedArcs,
    first_node: int,
    node_bits: int,
    counts_repeats: bool,
    offsets: Int64Array,
    indices: Int32Array,
    weights: Float32Array,
) -> tuple[int, int]:
    """Make one arc of each run of equal keys, and return the counts of arcs and of self loops.

    It sets the end in ``offsets`` of each node that has arcs.
    """
    keys = arcs.keys
    target_mask = (1 << node_bits) - 1
    arc_count = 0
    self_loops = 0
    start = 0
    while start < len(keys):
        key = keys[u64(start)]
        stop = start + 1
        while stop < len(keys) and keys[u64(stop)] == key:
            stop += 1
        source = i64(key >> u64(node_bits))
        target = i64(key) & target_mask
        if len(weights):
            weights[u64(arc_count)] = _merged_weight(arcs.weights, start, stop, counts_repeats)
        indices[u64(arc_count)] = target
        arc_count += 1
        offsets[u64(source + 1)] = arc_count
        if first_node + source == target:
            self_loops += 1
        start = stop
    return arc_count, self_loops


def build_rows(
    plan: BucketPlan, bucket: int, arcs: Array, counts_repeats: bool, holdout: EdgeHoldout | None
) -> CsrRows:
    """Return the rows that a bucket's arcs make.

    :param counts_repeats: Whether every repeat of an edge adds to its weight, as with ``duplicates="count"``.
    """
    nodes = range(plan.first_nodes[bucket], plan.first_nodes[bucket + 1])
    sorted_arcs = _sort_arcs(plan, nodes, arcs)

    offsets = np.zeros(len(nodes) + 1, np.int64)
    indices = np.empty(len(arcs), np.int32)
    weights = np.empty(len(arcs) if plan.has_weights or counts_repeats else 0, np.float32)
    arc_count, self_loops = _merge_repeats(
        sorted_arcs, nodes.start, plan.node_bits, counts_repeats, offsets, indices, weights
    )
    np.maximum.accumulate(offsets, out=offsets)  # A node with no arcs ends where the one before it does.
    indices = indices[:arc_count]
    weights = weights[:arc_count]

    if weights.max(initial=0) == np.inf:
        raise DataError("The weights of a repeated edge add up to more than a float32 holds.")

    held_out = None
    if holdout is not None:
        is_held_out = holdout.mark(nodes.start, offsets, indices)
        held_out = EdgeSet(offsets_of(is_held_out)[offsets], indices[is_held_out])
        offsets -= held_out.indptr
        indices = indices[~is_held_out]
        if len(weights):
            weights = weights[~is_held_out]

    alias = alias_tables(offsets, indices, weights) if len(weights) else empty_alias_table()
    return CsrRows(offsets, indices, weights, alias, self_loops, held_out)
