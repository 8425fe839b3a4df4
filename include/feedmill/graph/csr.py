"""From edges to compressed sparse rows: arcs are scattered to buckets of sources, and each is sorted in cache."""

from typing import NamedTuple

import numpy as np

from feedmill.graph.alias import alias_table
from feedmill.runtime.arrays import Array, offsets_of, stable_order
from feedmill.runtime.kernels import i64, kernel, u64

_BUCKET_ARCS = 1 << 18
_MOST_BUCKETS = 4096


class Plan(NamedTuple):
    """An arc's key is ``source << node_bits | target``, and its bucket is ``source >> bucket_shift``."""

    nodes: int
    node_bits: int
    bucket_shift: int
    buckets: int
    directed: bool


class Rows(NamedTuple):
    """One bucket's share of the graph."""

    degrees: Array
    indices: Array
    weights: Array
    alias: Array
    self_loops: int


def plan_buckets(nodes: int, edges: int, directed: bool) -> Plan:
    wanted = min(max(1, edges * (1 if directed else 2) // _BUCKET_ARCS), _MOST_BUCKETS)
    shift = (nodes // wanted).bit_length()
    return Plan(nodes, nodes.bit_length(), shift, ((nodes - 1) >> shift) + 1, directed)


@kernel
def _count(plan: Plan, sources: Array, targets: Array, weights: Array, sizes: Array) -> None:
    for edge in range(len(sources)):
        if len(weights) == 0 or weights[edge] > 0:
            sizes[sources[edge] >> u64(plan.bucket_shift)] += 1
            if not plan.directed and sources[edge] != targets[edge]:
                sizes[targets[edge] >> u64(plan.bucket_shift)] += 1


@kernel
def _scatter(
    plan: Plan, sources: Array, targets: Array, weights: Array, free: Array, keys: Array, arc_weights: Array
) -> None:
    """An undirected edge's way back carries its weight negated, so that the two ways can be told apart."""
    for edge in range(len(sources)):
        if len(weights) == 0 or weights[edge] > 0:
            source, target = u64(sources[edge]), u64(targets[edge])
            for way in range(1 if plan.directed or source == target else 2):
                bucket = source >> u64(plan.bucket_shift)
                at = u64(free[bucket])
                free[bucket] += 1
                keys[at] = (source << u64(plan.node_bits)) | target
                if len(weights):
                    arc_weights[at] = -weights[edge] if way else weights[edge]
                source, target = target, source


def scatter_arcs(plan: Plan, batches: list[tuple[Array, Array]]) -> tuple[Array, Array, Array]:
    """Return the keys and weights of the batches' arcs grouped by bucket, and where each bucket starts."""
    edges = [(ends[: len(ends) // 2], ends[len(ends) // 2 :], weights) for ends, weights in batches]
    sizes = np.zeros(plan.buckets, np.int64)
    for batch in edges:
        _count(plan, *batch, sizes)
    offsets = offsets_of(sizes)
    keys = np.empty(offsets[-1], np.uint64)
    weights = np.empty(offsets[-1] if len(batches[0][1]) else 0, np.float32)
    free = offsets.copy()
    for batch in edges:
        _scatter(plan, *batch, free, keys, weights)
    return keys, weights, offsets


@kernel
def _merge(plan: Plan, first_node: int, keys: Array, weights: Array, degrees: Array, indices: Array) -> tuple[int, int]:
    """Make one arc of each run of equal keys, with its weight written back. Returns the arcs and self loops."""
    arcs = self_loops = start = 0
    while start < len(keys):
        key = keys[u64(start)]
        end = start + 1
        while end < len(keys) and keys[u64(end)] == key:
            end += 1
        source, target = i64(key >> u64(plan.node_bits)), i64(key) & ((1 << plan.node_bits) - 1)
        if len(weights):
            once_each_way = end - start == 2 and weights[start] == -weights[start + 1]
            total = 0.0
            for arc in range(start, start + 1 if once_each_way else end):
                total += abs(weights[u64(arc)])
            weights[u64(arcs)] = total
        degrees[u64(source - first_node)] += 1
        indices[u64(arcs)] = target
        arcs += 1
        self_loops += source == target
        start = end
    return arcs, self_loops


def finish_bucket(plan: Plan, bucket: int, keys: Array, weights: Array) -> Rows:
    """Turn a bucket's arcs into rows. ``keys`` is used up."""
    if len(weights):
        order = stable_order(keys)
        keys, weights = keys.take(order), weights.take(order)
    else:
        keys.sort()
    first_node = bucket << plan.bucket_shift
    degrees = np.zeros(min(1 << plan.bucket_shift, plan.nodes - first_node), np.int64)
    indices = np.empty(len(keys), np.int32)
    arcs, self_loops = _merge(plan, first_node, keys, weights, degrees, indices)
    indices, weights = indices[:arcs], weights[:arcs]
    alias = alias_table(offsets_of(degrees), indices, weights) if len(weights) else np.empty((0, 3), np.uint32)
    return Rows(degrees, indices, weights, alias, self_loops)
