"""Chooses the edges that embeddings are scored on: held-out ones if there are any, and else some that were walked."""

import logging
from bisect import bisect_left
from typing import Any

import numpy as np
import pyarrow as pa

from feedmill.core.workers import Workers
from feedmill.graph.corpus import Corpus
from feedmill.graph.edge_sets import Arcs, EdgeSet
from feedmill.graph.train.edge_files import KeptEdges
from feedmill.graph.train.evaluation.metrics import LEAST_TELLING_EDGES, LinkTask, link_metrics, vector_auc
from feedmill.graph.train.evaluation.ranking import LinkScores
from feedmill.graph.train.rows import VectorRows
from feedmill.graph.walk_batches import FlatWalks

log = logging.getLogger(__name__)

# So many steps of the first walks stand for the training edges.
_SAMPLED_STEPS = 1 << 16


def first_steps(workers: Workers, corpus: Corpus, rows: VectorRows) -> EdgeSet:
    """Return the steps of the first walks that lead to another node, as arcs between rows."""
    steps = []
    missing = _SAMPLED_STEPS
    for block in corpus.blocks(workers):
        walks = FlatWalks.of(block)
        places = walks.step_starts()[:missing]
        steps.append(Arcs(walks.nodes[places].astype(np.int64), walks.nodes[places + 1].astype(np.int64)))
        missing -= len(places)
        if not missing:
            break
    return EdgeSet.of(rows.renumber(Arcs.joined(steps)), len(rows))


def link_ends(keys: pa.Array, node_types: list[str] | None) -> tuple[range, range]:
    """Return the rows whose links are predicted, and their candidates. With two types, those are users and items."""
    if node_types is None or len(set(node_types)) == 1:
        return range(len(keys)), range(len(keys))
    prefix = f"{node_types[0]}:"
    source_count = bisect_left(keys, True, key=lambda key: not key.as_py().startswith(prefix))
    return range(source_count), range(source_count, len(keys))


def evaluate(
    workers: Workers,
    model: LinkScores,
    steps: EdgeSet,
    edges: KeptEdges,
    ends: tuple[range, range],
    pairs: int,
) -> dict[str, Any]:
    """Return the statistics of a model that was trained on so many pairs."""
    known = steps if edges.seen is None else edges.seen
    training = LinkTask(steps, known, *ends)
    task = training
    if edges.held_out is not None and LinkTask(edges.held_out, known, *ends).arcs:
        task = LinkTask(edges.held_out, known, *ends)

    # The sample does not follow the job's seed, so that runs on one graph are scored alike.
    stats = link_metrics(workers, np.random.default_rng(0), task, model, pairs)
    stats["scored_on_holdout"] = int(task is not training)
    stats["unusable_holdout_share"] = edges.unusable_share
    stats["fit_auc"] = vector_auc(np.random.default_rng(0), training, model)
    _log_scores(stats)
    return stats


def _log_scores(stats: dict[str, Any]) -> None:
    if stats["unusable_holdout_share"]:
        log.info(
            "%.1f%% of the holdout is not scored: earlier vectors or ready-made walks may have learnt those edges, "
            "or an end has no vector.",
            100 * stats["unusable_holdout_share"],
        )
    log.info(
        "On %s, the AUC is %s (popularity's: %s) and Recall@20 of %d nodes is %s (popularity's: %s).",
        "held-out edges" if stats["scored_on_holdout"] else "training edges, which flatters the vectors",
        stats["link_auc"],
        stats["popularity_auc"],
        stats["scored_nodes"],
        stats["recall_at_20"],
        stats["popularity_recall_at_20"],
    )
    if stats["scored_edges"] >= LEAST_TELLING_EDGES and stats["link_auc"] < stats["popularity_auc"]:
        log.warning("Popularity alone has a higher AUC than these vectors. The graph may have too few edges a node.")
