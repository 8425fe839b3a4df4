"""The kernels that walk. A walk depends only on the graph, the seed and its own number.

Walkers move in lock step, and each asks for its next cache line a round before it needs it, so that their
cache misses overlap.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from feedmill.graph.alias import choose
from feedmill.graph.corpus import Visits, walk_array
from feedmill.graph.files import Graph
from feedmill.graph.node2vec import Bias, degree, judge, prepare_to_judge, weigh_all
from feedmill.graph.settings import WalkSettings
from feedmill.runtime.arrays import Array, offsets_of, scratch, spans
from feedmill.runtime.draws import below, draw, fraction, permuted, stream_key
from feedmill.runtime.intrinsics import prefetch
from feedmill.runtime.kernels import i64, inline, kernel, u64
from feedmill.runtime.workers import Workers

_IN_STEP = 128
# A step is refused at least this often before its neighbours are weighed one by one.
_FEWEST_TRIES = 4
_COUNTED_STEPS = 1 << 18


class Walkers(NamedTuple):
    """What is kept for each of the walkers that move together."""

    #: The walk that it is on, as a row of the output.
    rows: Array
    keys: Array
    bits: Array
    nodes: Array
    arcs: Array
    #: For node2vec: the node before, the one proposed, and how many have been refused.
    previous: Array
    proposals: Array
    tries: Array


@kernel
def _shuffled_starts(key: int, first_walk: int, nodes: int, walks: Array) -> None:
    """Every pass starts at each node once, in an order of its own."""
    for row in range(len(walks)):
        walk = first_walk + row
        walks[row, 0] = permuted(draw(key, walk // nodes), walk % nodes, nodes)


@inline
def _propose(graph: Graph, node: int, bits: int) -> int:
    """Pick one of a node's arcs, or -1 at a dead end, and start loading it."""
    count = degree(graph, node)
    arc = graph.indptr[u64(node)] + below(bits, count)
    if len(graph.alias):
        prefetch(graph.alias, 3 * arc)
        prefetch(graph.alias, 3 * arc + 2)
    else:
        prefetch(graph.indices, arc)
    return arc if count else -1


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


@kernel
def _walk_node2vec(
    graph: Graph, bias: Bias, key: int, first_walk: int, walkers: Walkers, walks: Array, lengths: Array
) -> None:
    """Exact node2vec walks by rejection. A walker that finishes makes room for the next walk."""
    count = started = 0
    while count or started < len(walks):
        while count < _IN_STEP and started < len(walks):
            walkers.rows[count], walkers.tries[count] = started, 0
            walkers.nodes[count] = walkers.previous[count] = walks[started, 0]
            walkers.keys[count] = draw(key, first_walk + started)
            lengths[started] = 1
            count, started = count + 1, started + 1
        for walker in range(count):
            walkers.keys[walker] = walkers.bits[walker] = bits = draw(walkers.keys[walker], 1)
            walkers.arcs[walker] = _propose(graph, walkers.nodes[walker], bits)
        for walker in range(count):
            if walkers.arcs[walker] >= 0:
                walkers.proposals[walker] = _follow(graph, walkers.arcs[walker], walkers.bits[walker])
                prepare_to_judge(graph, bias, walkers.previous[walker], walkers.proposals[walker])
        kept = 0
        for walker in range(count):
            if walkers.arcs[walker] < 0:
                continue
            row, node, previous = u64(walkers.rows[walker]), walkers.nodes[walker], walkers.previous[walker]
            length, tries, target = lengths[row], walkers.tries[walker], walkers.proposals[walker]
            if tries >= _FEWEST_TRIES and tries >= degree(graph, node):
                target = weigh_all(graph, bias, previous, node, fraction(walkers.bits[walker]))
            elif length > 1:
                target = judge(graph, bias, previous, node, target, draw(walkers.bits[walker], 2))
            moves = target >= 0
            walks[row, u64(length)], lengths[row] = target, length + moves
            walkers.rows[kept], walkers.keys[kept] = row, walkers.keys[walker]
            walkers.previous[kept], walkers.nodes[kept] = node if moves else previous, target if moves else node
            walkers.tries[kept] = 0 if moves else tries + 1
            kept += lengths[row] < walks.shape[1]
        count = kept


@kernel
def _close_gaps(walks: Array, width: int, offsets: Array) -> None:
    """Move walks that dead ends have shortened up against each other."""
    for row in range(len(offsets) - 1):
        for step in range(offsets[row + 1] - offsets[row]):
            walks[u64(offsets[row] + step)] = walks[u64(row * width + step)]


class Walker:
    """The numbered walks that a graph and some settings stand for.

    :param starts: The nodes to start at in each pass. Default: all, in a new order each time.
    """

    def __init__(self, graph: Graph, settings: WalkSettings, starts: Array | None, workers: Workers) -> None:
        self._graph, self._settings, self._starts = graph, settings, starts
        self._bias = None if settings.p == settings.q == 1 else Bias.of(graph, settings.p, settings.q, workers)
        self.size = settings.walks_per_node * (len(graph.indptr) - 1 if starts is None else len(starts))

    def count_visits(self, workers: Workers) -> Array:
        visits = Visits(len(self._graph.indptr) - 1)
        batches = spans(self.size, max(1, _COUNTED_STEPS // self._settings.walk_len))
        list(workers.stage("Counting visits", lambda span: visits.add(self.walk(span)), batches))
        return visits.counts

    def walk(self, span: range, epoch: int = 0) -> pa.ListArray:
        """Return the walks of these numbers, in this thread's reused buffer. Each epoch has others."""
        graph, seed, width = self._graph, self._settings.seed, self._settings.walk_len + 1
        nodes = scratch("walks", len(span) * width, np.int32)
        walks, lengths = nodes.reshape(-1, width), np.empty(len(span), np.int64)
        if self._starts is None:
            _shuffled_starts(stream_key(seed, f"starts {epoch}"), span.start, len(graph.indptr) - 1, walks)
        else:
            walks[:, 0] = self._starts[np.arange(span.start, span.stop) % len(self._starts)]
        key = stream_key(seed, f"walks {epoch}")
        walkers = Walkers(
            *(np.empty(_IN_STEP, np.uint64 if it in ("keys", "bits") else np.int64) for it in Walkers._fields)
        )
        if self._bias is None:
            _walk(graph, key, span.start, walkers, walks, lengths)
        else:
            _walk_node2vec(graph, self._bias, key, span.start, walkers, walks, lengths)
        offsets = offsets_of(lengths)
        if offsets[-1] < len(nodes):
            _close_gaps(nodes, width, offsets)
        return walk_array(nodes[: offsets[-1]], offsets)
