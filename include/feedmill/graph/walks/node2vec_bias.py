"""node2vec's bias: the factor by which a step's weight depends on the node before the current one.

It is 1/p for a step back to that node, 1 for a step to one of its neighbours, and 1/q for any other. See Grover and
Leskovec, "node2vec: Scalable Feature Learning for Networks" (2016).

To know whether a node is a neighbour takes a binary search, with a cache miss at each turn. Most are not, so each node
has a small Bloom filter of its neighbours, and only a match is searched for. The result stays exact.
"""

from typing import NamedTuple, Self

import numpy as np

from feedmill.compute.arrays import Float64Array, UInt16Array, spans
from feedmill.compute.kernels import i64, inline, kernel, u64
from feedmill.compute.random_numbers import mix_bits, uniform_index
from feedmill.core.workers import Workers
from feedmill.graph.edge_sets import degree, find_arc, first_arc
from feedmill.graph.walks.graph import CsrGraph

_CHUNK_NODES = 1 << 16
# p and q are held within these, so that no ratio of them overflows.
_LEAST_PARAMETER = 1e-100
_MOST_PARAMETER = 1e100

_FILTER_WORD_BITS = 16
#: No word of a filter has this bit, so a mask that has it never matches.
NEVER_MATCHES = 1 << _FILTER_WORD_BITS

#: The columns of ``Node2vecBias.node_weights``.
TOTAL_WEIGHT = 0
LARGEST_WEIGHT = 1


class Node2vecBias(NamedTuple):
    """The three factors, scaled so that the larger of ``near`` and ``far`` is 1, and the tables to apply them."""

    back: float
    near: float
    far: float
    #: Each node's Bloom filter, in the places of its arcs. A neighbour sets up to three bits of one word.
    filters: UInt16Array
    #: For each node, the total weight of its arcs and the largest. It has no rows if the graph has no weights.
    node_weights: Float64Array

    @classmethod
    def of(cls, graph: CsrGraph, p: float, q: float, workers: Workers) -> Self:
        p = min(max(p, _LEAST_PARAMETER), _MOST_PARAMETER)
        q = min(max(q, _LEAST_PARAMETER), _MOST_PARAMETER)
        filters = np.zeros(len(graph.indices), np.uint16)
        node_weights = np.zeros((graph.node_count if len(graph.weights) else 0, 2))

        def fill_tables(nodes: range) -> None:
            _fill_tables(graph, nodes.start, nodes.stop, filters, node_weights)

        for _ in workers.map(fill_tables, spans(graph.node_count, _CHUNK_NODES)):
            pass
        scale = min(1.0, q)
        return cls(back=scale / p, near=scale, far=scale / q, filters=filters, node_weights=node_weights)


def bias_bytes(node_count: int, edge_count: int, weighted: bool) -> int:
    """Return the most memory that a graph's ``Node2vecBias`` takes."""
    filter_bytes = 2 * edge_count * np.dtype(np.uint16).itemsize
    weight_bytes = 2 * node_count * np.dtype(np.float64).itemsize
    return filter_bytes + weight_bytes if weighted else filter_bytes


@inline
def _filter_bit(hashed: int, number: int) -> int:
    """Return a bit of a filter's word, chosen by one of a hash's groups of four bits."""
    return 1 << ((i64(hashed) >> (4 * number)) & (_FILTER_WORD_BITS - 1))


@inline
def filter_probe(graph: CsrGraph, node: int, neighbour: int) -> tuple[int, int]:
    """Return the word of a node's filter that stands for a neighbour, and the mask of its bits in that word."""
    hashed = mix_bits(neighbour + 1)
    word = first_arc(graph, node) + uniform_index(hashed, degree(graph, node))
    mask = _filter_bit(hashed, 0) | _filter_bit(hashed, 1) | _filter_bit(hashed, 2)
    return word, mask


@kernel
def _fill_tables(
    graph: CsrGraph, first_node: int, stop_node: int, filters: UInt16Array, node_weights: Float64Array
) -> None:
    for node in range(first_node, stop_node):
        for arc in range(first_arc(graph, node), first_arc(graph, node + 1)):
            word, mask = filter_probe(graph, node, i64(graph.indices[arc]))
            filters[word] |= mask
            if len(node_weights):
                node_weights[node, TOTAL_WEIGHT] += graph.weights[arc]
                node_weights[node, LARGEST_WEIGHT] = max(node_weights[node, LARGEST_WEIGHT], graph.weights[arc])


@inline
def bias_factor(graph: CsrGraph, bias: Node2vecBias, previous: int, target: int, word: int, mask: int) -> float:
    """Return the factor for a step to ``target``, given its ``filter_probe`` among the previous node's neighbours."""
    filter_matches = (bias.filters[u64(word)] & mask) == mask
    factor = bias.far
    if filter_matches and find_arc(graph, previous, target) >= 0:
        factor = bias.near
    return bias.back if target == previous else factor
