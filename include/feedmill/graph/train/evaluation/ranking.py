"""Scores links, and finds the best candidates of a few nodes by scoring them all."""

from typing import NamedTuple

import numpy as np

from feedmill.compute.arrays import Float32Array, Int64Array, round_up, spans
from feedmill.compute.kernels import inline, kernel, u64
from feedmill.core.workers import Workers
from feedmill.graph.edge_sets import Arcs, EdgeSet, has_arc
from feedmill.graph.train.target_blocks import BLOCK_TARGETS, score_block

NO_NODE = -1

# Candidates whose vectors stay in the cache while all the queries of a group pass by.
_TILE_NODES = 64
_GROUP_QUERIES = 16 * BLOCK_TARGETS
# Values of candidates' vectors in one call of the kernel: a few hundredths of a second.
_CALL_VALUES = 1 << 23


class LinkScores(NamedTuple):
    """The score of a link from a to b is ``vectors[a] @ vectors[b] + bias[b]``."""

    #: Padded, as the model has them. With no columns, the bias alone ranks.
    vectors: Float32Array
    bias: Float32Array

    def without_vectors(self) -> "LinkScores":
        """Return the scores by popularity alone."""
        return LinkScores(np.empty((len(self.bias), 0), np.float32), self.bias)

    def of(self, arcs: Arcs) -> Float32Array:
        return self.products_of(arcs) + self.bias[arcs.targets]

    def products_of(self, arcs: Arcs) -> Float32Array:
        products = np.empty(len(arcs.sources), np.float32)
        _multiply_rows(self.vectors, arcs.sources, arcs.targets, products)
        return products


@kernel
def _multiply_rows(vectors: Float32Array, sources: Int64Array, targets: Int64Array, products: Float32Array) -> None:
    for arc in range(len(sources)):
        total = 0.0
        for column in range(vectors.shape[1]):
            total += vectors[u64(sources[arc]), column] * vectors[u64(targets[arc]), column]
        products[arc] = total


class Exclusions(NamedTuple):
    """A query's candidates leave out its own node, and its neighbours in ``known`` that are not in ``kept``."""

    known: EdgeSet
    kept: EdgeSet


@inline
def _is_excluded(exclusions: Exclusions, source: int, node: int) -> bool:
    return node == source or (has_arc(exclusions.known, source, node) and not has_arc(exclusions.kept, source, node))


class _Ranking(NamedTuple):
    """The best candidates so far of a group of queries, and the buffers in which more are scored."""

    queries: Int64Array
    #: Where each query's row starts in the matrix, padded to whole blocks.
    query_rows: Int64Array
    #: A row for each query, the best first.
    nodes: Int64Array
    scores: Float32Array
    tile_rows: Int64Array
    tile_products: Float32Array


@inline
def _insert(nodes: Int64Array, scores: Float32Array, node: int, score: float) -> None:
    """Put a node in its place in a descending list, whose last one it beats."""
    place = len(nodes) - 1
    while place > 0 and scores[place - 1] < score:
        nodes[place] = nodes[place - 1]
        scores[place] = scores[place - 1]
        place -= 1
    nodes[place] = node
    scores[place] = score


@inline
def _offer_tile(
    ranking: _Ranking, query: int, exclusions: Exclusions, first_node: int, products: Float32Array, bias: Float32Array
) -> None:
    """Rank some consecutive nodes for one query. Few beat its worst, so only those are looked up."""
    source = ranking.queries[query]
    scores = ranking.scores[query]
    worst = scores[-1]
    for place in range(len(bias)):
        score = products[u64(place)] + bias[u64(place)]
        node = first_node + place
        if score > worst and not _is_excluded(exclusions, source, node):
            _insert(ranking.nodes[query], scores, node, score)
            worst = scores[-1]


@kernel
def _rank(link: LinkScores, exclusions: Exclusions, start: int, stop: int, ranking: _Ranking) -> None:
    """Rank the nodes from ``start`` to ``stop`` for each query."""
    width = link.vectors.shape[1]
    for tile_start in range(start, stop, _TILE_NODES):
        bias = link.bias[tile_start : min(tile_start + _TILE_NODES, stop)]
        rows = ranking.tile_rows[: len(bias)]
        for place in range(len(rows)):
            rows[place] = (tile_start + place) * width
        for block in range(0, len(ranking.queries), BLOCK_TARGETS):
            if width:
                score_block(link.vectors, link.vectors, width, rows, ranking.query_rows[block:], ranking.tile_products)
            for query in range(block, min(block + BLOCK_TARGETS, len(ranking.queries))):
                _offer_tile(ranking, query, exclusions, tile_start, ranking.tile_products[query - block], bias)


def best_candidates(
    workers: Workers, link: LinkScores, queries: Int64Array, candidates: range, exclusions: Exclusions, count: int
) -> Int64Array:
    """Return a row for each query with its best candidates, or NO_NODE where there are too few."""
    width = link.vectors.shape[1]

    def rank_group(span: range) -> Int64Array:
        group = queries[span.start : span.stop]
        ranking = _Ranking(
            queries=group,
            query_rows=np.resize(group * width, round_up(len(group), BLOCK_TARGETS)),
            nodes=np.full((len(group), count), NO_NODE, np.int64),
            scores=np.full((len(group), count), -np.inf, np.float32),
            tile_rows=np.empty(_TILE_NODES, np.int64),
            tile_products=np.zeros((BLOCK_TARGETS, _TILE_NODES), np.float32),
        )
        for part in spans(len(candidates), _CALL_VALUES // (width + 1)):
            workers.raise_if_cancelled()
            _rank(link, exclusions, candidates.start + part.start, candidates.start + part.stop, ranking)
        return ranking.nodes

    queries_per_thread = round_up(len(queries) // workers.threads + 1, BLOCK_TARGETS)
    return np.concatenate(list(workers.map(rank_group, spans(len(queries), min(_GROUP_QUERIES, queries_per_thread)))))
