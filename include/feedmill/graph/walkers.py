"""The kernels that walk. A walk depends only on the graph, the seed and its own number.

Walkers move in lock step, and each asks for its next cache line a round before it needs it, so that their
cache misses overlap.
"""

from typing import NamedTuple, Self

import numpy as np

from feedmill.graph.alias import choose
from feedmill.graph.files import Graph
from feedmill.runtime.arrays import Array, offsets_of, scratch
from feedmill.runtime.draws import below, draw, fraction, permuted
from feedmill.runtime.intrinsics import prefetch
from feedmill.runtime.kernels import i64, inline, kernel, u64

_IN_STEP = 128
# A step is refused at least this often before its neighbours are weighed one by one.
_FEWEST_TRIES = 16


class Bias(NamedTuple):
    """node2vec's weights for a step back, to a neighbour of the last node, and further away."""

    back: float
    near: float
    far: float
    #: Each node's total weight. Only a weighted graph with ``back > 1`` needs it.
    totals: Array

    @classmethod
    def of(cls, graph: Graph, p: float, q: float) -> Self:
        """The larger of ``near`` and ``far`` is 1, so they are the chances that a proposal is taken."""
        p, q = (min(max(value, 1e-100), 1e100) for value in (p, q))
        scale = min(1.0, q)
        totals = np.zeros(len(graph.indptr) - 1 if len(graph.weights) and scale > p else 0)
        _add_weights(graph, totals)
        return cls(scale / p, scale, scale / q, totals)


class Walkers(NamedTuple):
    """What is kept for each of the walkers that move together."""

    #: The walk that it is on, as a row of the output.
    rows: Array
    keys: Array
    bits: Array
    nodes: Array
    arcs: Array
    tries: Array


@kernel
def _add_weights(graph: Graph, totals: Array) -> None:
    for node in range(len(totals)):
        for arc in range(graph.indptr[node], graph.indptr[node + 1]):
            totals[node] += graph.weights[arc]


@kernel
def shuffled_starts(key: int, first_walk: int, nodes: int, starts: Array) -> None:
    """Every pass starts at each node once, in an order of its own."""
    for row in range(len(starts)):
        walk = first_walk + row
        starts[row] = permuted(draw(key, walk // nodes), walk % nodes, nodes)


@inline
def _degree(graph: Graph, node: int) -> int:
    return graph.indptr[u64(node + 1)] - graph.indptr[u64(node)]


@inline
def _propose(graph: Graph, node: int, bits: int) -> int:
    """Pick one of a node's arcs, or -1 at a dead end, and start loading it."""
    degree = _degree(graph, node)
    arc = graph.indptr[u64(node)] + below(bits, degree)
    if len(graph.alias):
        prefetch(graph.alias, 3 * arc)
        prefetch(graph.alias, 3 * arc + 2)
    else:
        prefetch(graph.indices, arc)
    return arc if degree else -1


@inline
def _follow(graph: Graph, arc: int, bits: int) -> int:
    node = choose(graph.alias, arc, bits) if len(graph.alias) else i64(graph.indices[u64(arc)])
    prefetch(graph.indptr, node)
    return node


@kernel
def _walk(graph: Graph, key: int, first_walk: int, walkers: Walkers, walks: Array, lengths: Array) -> None:
    """Uniform or weighted walks, from the starts in the first column."""
    for first in range(0, len(walks), _IN_STEP):
        count = min(_IN_STEP, len(walks) - first)
        for walker in range(count):
            walkers.keys[walker] = draw(key, first_walk + first + walker)
            walkers.nodes[walker] = walks[first + walker, 0]
            lengths[first + walker] = walks.shape[1]
        for step in range(1, walks.shape[1]):
            for walker in range(count):
                walkers.bits[walker] = bits = draw(walkers.keys[walker], step)
                walkers.arcs[walker] = _propose(graph, walkers.nodes[walker], bits)
            for walker in range(count):
                row = u64(first + walker)
                if walkers.arcs[walker] < 0:
                    lengths[row] = min(lengths[row], step)
                else:
                    node = _follow(graph, walkers.arcs[walker], walkers.bits[walker])
                    walks[row, u64(step)] = walkers.nodes[walker] = node


@inline
def _find_arc(graph: Graph, source: int, target: int) -> int:
    """Return the arc between two nodes, or -1. The search has no branches to guess wrong."""
    arc, count = graph.indptr[u64(source)], _degree(graph, source)
    if count == 0:
        return -1
    while count > 1:
        half = count >> 1
        arc += half if graph.indices[u64(arc + half)] <= target else 0
        count -= half
    return arc if graph.indices[u64(arc)] == target else -1


@inline
def _bias_of(graph: Graph, bias: Bias, previous: int, target: int) -> float:
    if target == previous:
        return bias.back
    return bias.near if _find_arc(graph, previous, target) >= 0 else bias.far


@inline
def _weigh_all(graph: Graph, bias: Bias, previous: int, node: int, chance: float) -> int:
    """Take node2vec's step by its definition: one pass adds the weights up, and a second finds the draw."""
    first, last = graph.indptr[node], graph.indptr[node + 1] - 1
    goal = np.inf
    for _ in range(2):
        total = 0.0
        for arc in range(first, last + 1):
            weight = graph.weights[arc] if len(graph.weights) else 1.0
            total += weight * _bias_of(graph, bias, previous, graph.indices[arc])
            if total > goal:
                return i64(graph.indices[arc])
        goal = chance * total
    return i64(graph.indices[last])


@inline
def _judge(graph: Graph, bias: Bias, previous: int, node: int, proposal: int, bits: int) -> int:
    """Return where a try of node2vec's step leads, or -1 if it is refused.

    What the way back weighs above 1 is an outcome of its own, so a small p does not make the rest rare.
    """
    arc = _find_arc(graph, node, previous) if bias.back > 1 else -1
    if arc >= 0:
        share = graph.weights[arc] / bias.totals[node] if len(graph.weights) else 1 / _degree(graph, node)
        excess = (bias.back - 1) * share
        if fraction(bits >> u64(32)) * (1 + excess) < excess:
            return previous
    chance = fraction(bits)
    if proposal != previous and chance < min(bias.near, bias.far):
        return proposal
    return proposal if chance < _bias_of(graph, bias, previous, proposal) else -1


@kernel
def _walk_node2vec(
    graph: Graph, bias: Bias, key: int, first_walk: int, walkers: Walkers, walks: Array, lengths: Array
) -> None:
    """Exact node2vec walks by rejection. A walker that finishes makes room for the next walk."""
    count = started = 0
    while count or started < len(walks):
        while count < _IN_STEP and started < len(walks):
            walkers.rows[count], walkers.nodes[count], walkers.tries[count] = started, walks[started, 0], 0
            walkers.keys[count] = draw(key, first_walk + started)
            lengths[started] = 1
            count, started = count + 1, started + 1
        for walker in range(count):
            walkers.keys[walker] = walkers.bits[walker] = bits = draw(walkers.keys[walker], 1)
            walkers.arcs[walker] = _propose(graph, walkers.nodes[walker], bits)
        kept = 0
        for walker in range(count):
            if walkers.arcs[walker] < 0:
                continue
            row, node, bits = u64(walkers.rows[walker]), walkers.nodes[walker], walkers.bits[walker]
            length, tries = lengths[row], walkers.tries[walker]
            target = _follow(graph, walkers.arcs[walker], bits)
            if length > 1:
                previous = i64(walks[row, u64(length - 2)])
                if tries < _FEWEST_TRIES or tries < _degree(graph, node):
                    target = _judge(graph, bias, previous, node, target, draw(bits, 2))
                else:
                    target = _weigh_all(graph, bias, previous, node, fraction(bits))
            walks[row, u64(length)] = target
            lengths[row] = length + (target >= 0)
            walkers.rows[kept], walkers.keys[kept] = row, walkers.keys[walker]
            walkers.nodes[kept], walkers.tries[kept] = (target, 0) if target >= 0 else (node, tries + 1)
            kept += lengths[row] < walks.shape[1]
        count = kept


def walk(graph: Graph, bias: Bias, key: int, first_walk: int, starts: Array, steps: int) -> tuple[Array, Array]:
    """Return the nodes of a walk from each start, end to end in a reused buffer, and where each walk begins."""
    walks = scratch("walks", len(starts) * (steps + 1), np.int32).reshape(len(starts), -1)
    walks[:, 0] = starts
    lengths = np.empty(len(starts), np.int64)
    kinds = (np.int64, np.uint64, np.uint64, np.int64, np.int64, np.int64)
    walkers = Walkers(*(np.empty(_IN_STEP, kind) for kind in kinds))
    if bias.back == bias.near == bias.far:
        _walk(graph, key, first_walk, walkers, walks, lengths)
    else:
        _walk_node2vec(graph, bias, key, first_walk, walkers, walks, lengths)
    offsets = offsets_of(lengths)
    return walks.ravel() if offsets[-1] == walks.size else walks[np.arange(steps + 1) < lengths[:, None]], offsets
