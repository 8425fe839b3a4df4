"""The statistics by which embeddings are checked."""

import logging
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from feedmill.compute.arrays import Float32Array
from feedmill.errors import DamagedError
from feedmill.graph.ids.node_index import NodeIndex
from feedmill.graph.settings import EmbeddingSettings
from feedmill.graph.train.evaluation.metrics import LEAST_TELLING_EDGES
from feedmill.graph.train.vector_files import read_keys
from feedmill.runtime.checks.statistics import ANY_VALUE, MIN_ROWS, Bounds, Statistic, amount
from feedmill.runtime.checks.vectors import SAMPLE_ROWS, VectorProfile, vector_statistics
from feedmill.runtime.context import Run

log = logging.getLogger(__name__)

# Limits of the loss, in multiples of that of random vectors.
_UNTRAINED_LOSS = 0.99
_DIVERGED_LOSS = 2
# Earlier vectors start with a high loss, as the model's two rows of a node are then alike. It may rise a little more.
_WARM_LOSS_FACTOR = 1.5
_MOST_WARM_LOSS = 10
# Once a loss beyond its limit has been accepted, later ones may be this much higher.
_ACCEPTED_LOSS_FACTOR = 1.1

_CHANCE_AUC = 0.5
_UNTRAINED_AUC = 0.55
# A share of n trials has a standard error of at most 0.5 / sqrt(n), and so has its square root. This makes four.
_CHANCE_MARGIN = 2
_LEAST_TELLING_NODES = 100
_MORE_TRAINING_HINT = (
    "Take more walks or longer ones, or raise epochs. If dead ends cut the walks short, as where all edges lead from "
    "users to items, build the graph without directed."
)
_WORSE_HINT = "The vectors predict links far worse than they did. The edges may be scrambled, or training has failed."

# The share of replaced keys that is allowed until the series shows what is usual.
_FIRST_REPLACED_LIMIT = 0.8


def training_statistics(
    settings: EmbeddingSettings, stats: dict[str, Any], walk_count: int, profile: VectorProfile
) -> list[Statistic]:
    """Return the statistics of the walks, the vectors, the loss and the links. A model of few nodes has no limits."""
    vectors = stats["vectors"]
    is_warm = stats["carried_over"] > 0
    basis = [settings.dim, settings.win_size, settings.neg_num, settings.epochs, settings.learning_rate]
    basis += [settings.weight_decay, is_warm]
    return [
        amount("rows_in", walk_count, min(walk_count, vectors)),
        amount("vectors", vectors, is_main=True),
        *vector_statistics(profile, basis),
        *_loss_statistics(settings, stats, is_warm, basis),
        _fit_auc(stats, basis),
        _link_auc(stats, [basis, stats["scored_on_holdout"]]),
        _recall(stats, [basis, stats["scored_on_holdout"]]),
    ]


def profile_of(vectors: Float32Array) -> VectorProfile:
    """Describe some vectors by an evenly spread sample."""
    step = math.ceil(len(vectors) / SAMPLE_ROWS)
    return VectorProfile.of_sample(vectors[::step], len(vectors))


def replaced_keys(run: Run, ids: pa.Array) -> Statistic:
    """Return the share of the keys that are not in both this version and the last good one, of whichever is smaller.

    A quiet day has fewer keys, which ``vectors`` judges. Keys count here only if others take their place.
    """
    key_count = len(ids)
    replaced = 0.0
    limit = _FIRST_REPLACED_LIMIT
    if baseline := run.baseline():
        earlier = baseline[0]
        try:
            earlier.verify(run.workers)
        except DamagedError as damage:
            log.warning("%s Its keys are not compared.", damage)
            return Statistic(name="replaced_keys", value=None)
        index = NodeIndex(ids)
        kept = 0
        for keys in read_keys(earlier):
            run.workers.raise_if_cancelled()
            kept += int(np.count_nonzero(index.find_ids(keys) >= 0))
        key_count = min(key_count, earlier.stats["vectors"])
        replaced = round(1 - kept / key_count, 4)
        limit = (1 + replaced) / 2  # Later versions must keep half as many.
    return Statistic(
        name="replaced_keys",
        value=replaced,
        allows=Bounds(None, limit) if key_count >= MIN_ROWS else None,
        hint="That share of the last version's ids has given way to others. They may be written in a new format.",
    )


def _loss_statistics(
    settings: EmbeddingSettings, stats: dict[str, Any], is_warm: bool, basis: Any
) -> Iterator[Statistic]:
    # Random vectors score every pair at about 0, which costs log 2 for the partner and for each negative.
    random_loss = (1 + settings.neg_num) * math.log(2)
    ratios = [round(loss / random_loss, 4) for loss in stats["loss"]]

    def held_below(name: str, value: float | None, limit: float | None, hint: str) -> Statistic:
        if value is None or limit is None or stats["vectors"] < MIN_ROWS:
            return Statistic(name=name, value=value, basis=basis)
        allows = Bounds(None, max(_MOST_WARM_LOSS, value * _ACCEPTED_LOSS_FACTOR))
        return Statistic(name=name, value=value, required=Bounds(None, limit), allows=allows, basis=basis, hint=hint)

    diverged_loss: float = _DIVERGED_LOSS
    if is_warm and ratios:
        diverged_loss = min(max(_DIVERGED_LOSS, _WARM_LOSS_FACTOR * ratios[0]), _MOST_WARM_LOSS)
    yield held_below(
        "loss_ratio.lowest",
        min(ratios, default=None),
        None if is_warm else _UNTRAINED_LOSS,
        f"At 1 the vectors are as good as random ones. {_MORE_TRAINING_HINT}",
    )
    yield held_below(
        "loss_ratio.last",
        ratios[-1] if ratios else None,
        diverged_loss,
        "The loss is that many times that of random vectors, so training has diverged. Lower learning_rate.",
    )


def _fit_auc(stats: dict[str, Any], basis: Any) -> Statistic:
    """Require that the vectors know the edges that they were trained on, which holds whatever the holdout shows."""
    if stats["vectors"] < MIN_ROWS:
        return Statistic(name="fit_auc", value=stats["fit_auc"], basis=basis)
    return Statistic(
        name="fit_auc",
        value=stats["fit_auc"],
        required=Bounds(_UNTRAINED_AUC, None),
        allows=ANY_VALUE,  # Once a person has accepted such vectors, later ones pass.
        basis=basis,
        hint="At 0.5 the vectors know no more of the walks' steps than which nodes are popular. "
        f"{_MORE_TRAINING_HINT} A lower weight_decay can help too.",
    )


def _link_auc(stats: dict[str, Any], basis: Any) -> Statistic:
    """Let the AUC lose half of its lead over chance. A quiet day's graph is sparser, and harder to predict."""
    auc = stats["link_auc"]
    edges = stats["scored_edges"]
    allows = None
    if stats["vectors"] >= MIN_ROWS and edges >= LEAST_TELLING_EDGES:
        allows = Bounds(min(auc, (auc + _CHANCE_AUC) / 2) - _CHANCE_MARGIN / math.sqrt(edges), None)
    return _link_statistic("link_auc", auc, allows, basis)


def _recall(stats: dict[str, Any], basis: Any) -> Statistic:
    """Let the recall fall by half."""
    recall = stats["recall_at_20"]
    nodes = stats["scored_nodes"]
    allows = None
    if stats["vectors"] >= MIN_ROWS and nodes >= _LEAST_TELLING_NODES:
        allows = Bounds(max(0.0, math.sqrt(recall / 2) - _CHANCE_MARGIN / math.sqrt(nodes)) ** 2, None)
    return _link_statistic("recall_at_20", recall, allows, basis)


def _link_statistic(name: str, value: float | None, allows: Bounds | None, basis: Any) -> Statistic:
    """A sample that is too small to set limits is not held to any either."""
    return Statistic(
        name=name, value=value, allows=allows, is_exempt=allows is None, basis=basis, hint=_WORSE_HINT, is_main=True
    )
