"""AUC and Recall@20 of a model and of popularity, each on the same sample."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from feedmill.compute.arrays import Float32Array, Int64Array
from feedmill.core.workers import Workers
from feedmill.graph.edge_sets import Arcs, EdgeSet
from feedmill.graph.train.evaluation.ranking import Exclusions, LinkScores, best_candidates

#: The AUC of fewer edges is too much a matter of chance to be checked.
LEAST_TELLING_EDGES = 200

_RANKED = 20
_MOST_SCORED_EDGES = 10_000
_MOST_QUERIES = 1000
_LEAST_QUERIES = 24
# Scoring a candidate costs about a fifth of training a pair. One for so many pairs keeps it well under a tenth.
_PAIRS_PER_CANDIDATE = 6
# So many scores take a few hundredths of a second, which the shortest training can spare.
_LEAST_CANDIDATE_SCORES = 1 << 22


@dataclass(frozen=True)
class LinkTask:
    """Some edges to predict. Nodes are the rows of the vectors."""

    #: The edges.
    truth: EdgeSet
    #: Edges that exist. Unless they are in ``truth``, they count neither for the model nor against it.
    known: EdgeSet
    #: The nodes whose edges are predicted, and those that they can lead to.
    sources: range
    candidates: range

    @property
    def arcs(self) -> range:
        """The places in ``truth`` of the sources' arcs, or none if there is no candidate to compare them with."""
        if not self.candidates:
            return range(0)
        return range(self.truth.indptr[self.sources.start], self.truth.indptr[self.sources.stop])

    def sample_arcs(self, rng: np.random.Generator) -> Arcs:
        count = min(len(self.arcs), _MOST_SCORED_EDGES)
        return self.truth.arcs_at(self.arcs.start + np.sort(rng.choice(len(self.arcs), count, replace=False)))

    def sample_queries(self, rng: np.random.Generator, count: int) -> Int64Array:
        """Return up to so many of the sources that have an edge to predict."""
        offsets = self.truth.indptr[self.sources.start : self.sources.stop + 1]
        nodes = self.sources.start + np.flatnonzero(offsets[1:] > offsets[:-1])
        return rng.choice(nodes, min(count, len(nodes)), replace=False)


def link_metrics(
    workers: Workers, rng: np.random.Generator, task: LinkTask, model: LinkScores, pairs: int
) -> dict[str, Any]:
    """Return the statistics of a model that was trained on so many pairs. One that has no sample is None."""
    by_popularity = model.without_vectors()
    edges = task.sample_arcs(rng)
    others = rng.integers(task.candidates.start, task.candidates.stop, len(edges.sources))
    edges, non_edges = _against(task, edges, others)

    candidate_scores = max(pairs // _PAIRS_PER_CANDIDATE, _LEAST_CANDIDATE_SCORES)
    affordable = candidate_scores // max(1, len(task.candidates))
    queries = task.sample_queries(rng, min(max(affordable, _LEAST_QUERIES), _MOST_QUERIES, len(task.arcs)))
    return {
        "link_auc": _auc(model.of(edges), model.of(non_edges)),
        "popularity_auc": _auc(by_popularity.of(edges), by_popularity.of(non_edges)),
        "recall_at_20": _recall(workers, task, model, queries),
        "popularity_recall_at_20": _recall(workers, task, by_popularity, queries),
        "scored_edges": len(edges.sources),
        "scored_nodes": len(queries),
    }


def vector_auc(rng: np.random.Generator, task: LinkTask, model: LinkScores) -> float | None:
    """Return the AUC of the dot products alone, or None if there are too few edges to go by.

    Each edge's target is compared with another edge's, so vectors that know only popularity score 0.5.
    """
    edges = task.sample_arcs(rng)
    edges, non_edges = _against(task, edges, rng.permutation(edges.targets))
    if len(edges.sources) < LEAST_TELLING_EDGES:
        return None
    return _auc(model.products_of(edges), model.products_of(non_edges))


def _against(task: LinkTask, edges: Arcs, others: Int64Array) -> tuple[Arcs, Arcs]:
    """Pair each edge with one from the same source to another node, if those two are not linked as well."""
    non_edges = Arcs(edges.sources, others)
    is_linked = task.truth.has(non_edges) | task.known.has(non_edges) | (others == edges.sources)
    return edges.take(~is_linked), non_edges.take(~is_linked)


def _auc(edge_scores: Float32Array, non_edge_scores: Float32Array) -> float | None:
    """Return the share of the pairs in which the edge scores higher. A tie counts as half."""
    if not len(edge_scores):
        return None
    wins = np.mean(edge_scores > non_edge_scores) + np.mean(edge_scores == non_edge_scores) / 2
    return round(float(wins), 4)


def _recall(workers: Workers, task: LinkTask, link: LinkScores, queries: Int64Array) -> float | None:
    """Return the mean share of a query's edges that lead to one of its best candidates."""
    if not len(queries):
        return None
    best = best_candidates(workers, link, queries, task.candidates, Exclusions(task.known, task.truth), _RANKED)
    is_hit = task.truth.has(Arcs(np.repeat(queries, _RANKED), best.ravel()))
    hits = is_hit.reshape(best.shape).sum(axis=1)
    edge_counts = task.truth.indptr[queries + 1] - task.truth.indptr[queries]
    return round(float(np.mean(hits / edge_counts)), 4)
