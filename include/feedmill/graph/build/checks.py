"""The statistics by which a graph is checked.

The largest hub and the repeated rows are measured on a sample. An edge is in it by the hash of its two node numbers, so
with all its repeats, and whatever the threads and the memory.
"""

from typing import Any

import numpy as np

from feedmill.compute.arrays import Scratch, UInt32Array, UInt64Array, spans
from feedmill.compute.kernels import kernel, u64
from feedmill.compute.repeats import RepeatSampler
from feedmill.graph.build.edges import Edges
from feedmill.graph.settings import GraphSettings
from feedmill.runtime.checks.repeats import repeat_statistics
from feedmill.runtime.checks.statistics import Statistic, amount, share

_SAMPLED_ROWS = 1 << 14
_CHUNK_EDGES = 1 << 16
_MAX_HASH = 2**63 - 1
_ODD_MULTIPLIER = 0x9E3779B97F4A7C15

# A node can be in the news, and take this much more of a day's edges.
_HUB_FACTOR = 3
_HUB_SLACK = 0.1

_KEYS = Scratch()


@kernel
def _pick_edges(sources: UInt32Array, targets: UInt32Array, threshold: int, keys: UInt64Array) -> int:
    """Put each edge whose hash is within the threshold into ``keys``, as its two ends in one word. Return the count."""
    count = 0
    for edge in range(len(sources)):
        key = (u64(sources[edge]) << u64(32)) | u64(targets[edge])
        key_hash = ((key + u64(1)) * u64(_ODD_MULTIPLIER)) >> u64(1)
        if key_hash <= u64(threshold):
            keys[u64(count)] = key
            count += 1
    return count


class EdgeSample:
    """Samples the edges that it is given, between node numbers. Any thread may add to it."""

    def __init__(self, edge_count: int) -> None:
        self._threshold = min(_MAX_HASH, _MAX_HASH * _SAMPLED_ROWS // edge_count)
        self._distinct_keys: list[UInt64Array] = []
        self.repeats = RepeatSampler()

    def add(self, edges: Edges) -> None:
        keys = _KEYS.borrow(_CHUNK_EDGES, np.uint64)
        picked = [keys[:0]]
        for span in spans(len(edges.sources), _CHUNK_EDGES):
            chunk = slice(span.start, span.stop)
            count = _pick_edges(edges.sources[chunk], edges.targets[chunk], self._threshold, keys)
            picked.append(keys[:count].copy())
        all_picked = np.concatenate(picked)
        self.repeats.add_hashes(all_picked)
        self._distinct_keys.append(_distinct(all_picked))

    def hub_share(self) -> float:
        """Return the largest share of the distinct edges that have one node at either end."""
        keys = _distinct(np.concatenate(self._distinct_keys))
        if not len(keys):
            return 0.0
        sources = keys >> 32
        targets = keys & 0xFFFFFFFF
        _, edges_of_node = np.unique(np.concatenate([sources, targets[targets != sources]]), return_counts=True)
        return round(int(edges_of_node.max()) / len(keys), 4)


def graph_statistics(settings: GraphSettings, stats: dict[str, Any], sample: EdgeSample, rows: int) -> list[Statistic]:
    """Return the statistics of a graph that was built from so many rows."""
    # These settings decide what a node is and what an edge is.
    nodes_basis = [settings.format, settings.columns, settings.node_types, settings.num_nodes]
    edges_basis = [*nodes_basis, settings.directed]
    hub = share(
        "hub_share",
        sample.hub_share(),
        min(rows, stats["edges"]),
        factor=_HUB_FACTOR,
        slack=_HUB_SLACK,
        direction="rise",
        basis=nodes_basis,
        hint="That share of the edges meets at one node. Its id may stand for a missing one, as 0 or -1 can.",
    )
    return [
        amount("nodes", stats["nodes"], min(rows, stats["nodes"]), basis=nodes_basis, is_main=True),
        amount("edges", stats["edges"], min(rows, stats["edges"]), basis=edges_basis, is_main=True),
        hub,
        *repeat_statistics(sample.repeats.sample(), rows, nodes_basis),
    ]


def _distinct(keys: UInt64Array) -> UInt64Array:
    # With counts, numpy sorts. Without, it fills a hash table, which is several times slower.
    distinct, _ = np.unique(keys, return_counts=True)
    return distinct
