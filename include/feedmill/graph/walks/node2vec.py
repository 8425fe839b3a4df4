"""Exact node2vec walks, by rejection sampling.

A table of each arc's next steps would be far larger than the graph. Instead a walker makes *trials*: it proposes a
first-order step, and accepts it with a probability equal to its bias factor. See Yang and others, "KnightKing: A Fast
Distributed Graph Random Walk Engine" (2019). Three things keep that fast at any p and q:

- Only the factor for the way back can be above 1. The excess is an outcome of its own, which a trial tests first.
  Otherwise all factors would have to be divided by it, and with a small p nearly every trial would fail.
- A random number below both other factors accepts the proposal whether it is near or far, so nothing is looked up.
- After as many rejections as the node has arcs, the step is taken by its definition, which is then no dearer.

Walkers move in lock step as in ``first_order``, one trial a turn. One that finishes makes room for the next walk.
"""

from typing import NamedTuple

import numpy as np

from feedmill.compute.arrays import Int32Array, Int64Array, UInt64Array
from feedmill.compute.intrinsics import prefetch
from feedmill.compute.kernels import i64, inline, kernel, u64
from feedmill.compute.random_numbers import random_bits, uniform_float
from feedmill.graph.edge_sets import degree, find_arc, first_arc
from feedmill.graph.walks.first_order import LOCK_STEP_WALKERS
from feedmill.graph.walks.graph import CsrGraph, follow_arc, pick_arc
from feedmill.graph.walks.node2vec_bias import (
    LARGEST_WEIGHT,
    NEVER_MATCHES,
    TOTAL_WEIGHT,
    Node2vecBias,
    bias_factor,
    filter_probe,
)

# However few arcs a node has, a step gets this many trials.
_FEWEST_TRIALS = 4
_REJECTED = -1


class _Node2vecWalkers(NamedTuple):
    """The state of the walkers that move together, with an item for each. The active ones come first."""

    #: The random number that chooses this trial's proposal. The next trial's is made from it.
    proposal_bits: UInt64Array
    #: The one that decides whether it is accepted.
    acceptance_bits: UInt64Array
    #: The row of the output that the walker fills.
    rows: Int64Array
    nodes: Int64Array
    previous_nodes: Int64Array
    #: How many trials of this step have failed.
    rejections: Int64Array
    #: This trial's arc, the node that it leads to, and that node's probe of the previous node's filter.
    arcs: Int64Array
    proposals: Int64Array
    filter_words: Int64Array
    filter_masks: Int64Array


@inline
def _start_probe(graph: CsrGraph, bias: Node2vecBias, previous: int, proposal: int, bits: int) -> tuple[int, int]:
    """Return a proposal's ``filter_probe``, and prefetch its word.

    One that is accepted whether it is near or far gets word 0, which stays in the cache, and no search.
    """
    word, mask = filter_probe(graph, previous, proposal)
    if uniform_float(bits) < min(bias.near, bias.far):
        word = 0
        mask |= NEVER_MATCHES
    prefetch(bias.filters, word)
    return word, mask


@inline
def _propose_steps(graph: CsrGraph, bias: Node2vecBias, walkers: _Node2vecWalkers, active: int) -> None:
    """Give each active walker a proposal, in separate loops so that each one's prefetches have time to arrive."""
    weighted = len(graph.alias) > 0
    for walker in range(active):
        bits = random_bits(walkers.proposal_bits[walker], 1)
        walkers.proposal_bits[walker] = bits
        walkers.acceptance_bits[walker] = random_bits(bits, 2)
    for walker in range(active):
        walkers.arcs[walker] = pick_arc(graph, weighted, walkers.nodes[walker], walkers.proposal_bits[walker])
    for walker in range(active):
        if walkers.arcs[walker] >= 0:
            proposal = follow_arc(graph, weighted, walkers.arcs[walker], walkers.proposal_bits[walker])
            previous = walkers.previous_nodes[walker]
            word, mask = _start_probe(graph, bias, previous, proposal, walkers.acceptance_bits[walker])
            walkers.proposals[walker] = proposal
            walkers.filter_words[walker] = word
            walkers.filter_masks[walker] = mask


@inline
def _falls_in_excess(graph: CsrGraph, bias: Node2vecBias, previous: int, node: int, uniform: float) -> bool:
    """Return whether a number from [0, 1) picks what the way back weighs beyond a factor of 1."""
    weighted = len(bias.node_weights) > 0
    total_weight = bias.node_weights[u64(node), TOTAL_WEIGHT] if weighted else float(degree(graph, node))
    largest_weight = bias.node_weights[u64(node), LARGEST_WEIGHT] if weighted else 1.0

    # An upper bound settles most trials without a search for the arc.
    largest_excess = (bias.back - 1) * largest_weight
    if uniform * (total_weight + largest_excess) >= largest_excess:
        return False
    if not weighted and not graph.directed:  # The arc exists, and the bound was exact.
        return True

    arc = find_arc(graph, node, previous)
    if arc < 0:
        return False
    excess = (bias.back - 1) * (graph.weights[arc] if weighted else 1.0)
    return uniform * (total_weight + excess) < excess


@inline
def _step_by_definition(graph: CsrGraph, bias: Node2vecBias, previous: int, node: int, uniform: float) -> int:
    """Choose among all of a node's neighbours by their biased weights, with a number from [0, 1).

    The first pass cannot reach its goal, and only adds the weights up. The second stops at a fraction of that sum.
    """
    start = first_arc(graph, node)
    stop = first_arc(graph, node + 1)
    goal = np.inf
    for _ in range(2):
        total = 0.0
        for arc in range(start, stop):
            weight = graph.weights[arc] if len(graph.weights) else 1.0
            target = i64(graph.indices[arc])
            word, mask = filter_probe(graph, previous, target)
            total += weight * bias_factor(graph, bias, previous, target, word, mask)
            if total > goal:
                return target
        goal = uniform * total
    return i64(graph.indices[stop - 1])


@inline
def _decide(graph: CsrGraph, bias: Node2vecBias, walkers: _Node2vecWalkers, walker: int, is_first_step: bool) -> int:
    """Return the node that a walker's trial leads to, or _REJECTED."""
    node = walkers.nodes[walker]
    previous = walkers.previous_nodes[walker]
    proposal = walkers.proposals[walker]
    bits = walkers.acceptance_bits[walker]
    if walkers.rejections[walker] >= max(_FEWEST_TRIALS, degree(graph, node)):
        return _step_by_definition(graph, bias, previous, node, uniform_float(bits))
    if is_first_step:
        return proposal
    # The upper half of the bits is for the excess, and the lower half for the proposal.
    if bias.back > 1 and _falls_in_excess(graph, bias, previous, node, uniform_float(bits >> u64(32))):
        return previous
    factor = bias_factor(graph, bias, previous, proposal, walkers.filter_words[walker], walkers.filter_masks[walker])
    return proposal if uniform_float(bits) < factor else _REJECTED


@inline
def _settle_trials(
    graph: CsrGraph, bias: Node2vecBias, walkers: _Node2vecWalkers, active: int, walks: Int32Array, lengths: Int64Array
) -> int:
    """Move the walkers whose trials succeed, and drop those that have finished. Return how many are left."""
    kept = 0
    for walker in range(active):
        if walkers.arcs[walker] < 0:  # A dead end.
            continue
        row = u64(walkers.rows[walker])
        length = lengths[row]
        node = walkers.nodes[walker]
        previous = walkers.previous_nodes[walker]
        rejections = walkers.rejections[walker]
        target = _decide(graph, bias, walkers, walker, length <= 1)

        # The same stores are made either way, as the processor cannot guess a trial's outcome. A rejection leaves
        # its mark just beyond the walk's end, where the next trial overwrites it.
        moves = target >= 0
        walks[row, u64(length)] = target
        new_length = length + 1 if moves else length
        lengths[row] = new_length
        walkers.rows[kept] = row
        walkers.proposal_bits[kept] = walkers.proposal_bits[walker]
        walkers.previous_nodes[kept] = node if moves else previous
        walkers.nodes[kept] = target if moves else node
        walkers.rejections[kept] = 0 if moves else rejections + 1
        if new_length < walks.shape[1]:
            kept += 1
    return kept


@kernel
def _walk(
    graph: CsrGraph,
    bias: Node2vecBias,
    key: int,
    first_walk: int,
    walkers: _Node2vecWalkers,
    walks: Int32Array,
    lengths: Int64Array,
) -> None:
    active = 0
    next_row = 0
    while active > 0 or next_row < len(walks):
        while active < LOCK_STEP_WALKERS and next_row < len(walks):
            walkers.rows[active] = next_row
            walkers.proposal_bits[active] = random_bits(key, first_walk + next_row)
            walkers.nodes[active] = walks[next_row, 0]
            walkers.previous_nodes[active] = walks[next_row, 0]
            walkers.rejections[active] = 0
            lengths[next_row] = 1
            active += 1
            next_row += 1
        _propose_steps(graph, bias, walkers, active)
        active = _settle_trials(graph, bias, walkers, active, walks, lengths)


def walk_node2vec(
    graph: CsrGraph, bias: Node2vecBias, key: int, first_walk: int, walks: Int32Array, lengths: Int64Array
) -> None:
    """Like ``walk_first_order``, with each step after the first one biased."""
    random_fields = np.empty((2, LOCK_STEP_WALKERS), np.uint64)
    other_fields = np.empty((len(_Node2vecWalkers._fields) - len(random_fields), LOCK_STEP_WALKERS), np.int64)
    _walk(graph, bias, key, first_walk, _Node2vecWalkers(*random_fields, *other_fields), walks, lengths)
