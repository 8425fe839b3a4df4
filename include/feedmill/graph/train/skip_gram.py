"""The kernels of skip-gram with negative sampling.

A node has two rows. Its *input* row stands for it as a *partner*, that is, in the window around a centre. Its *output*
row stands for it as a *target*: the centre itself, which its partners should score highly, or a negative, which they
should not. A score is the dot product of the two, and the loss is logistic. See Mikolov and others, "Distributed
Representations of Words and Phrases and their Compositionality" (2013).

All partners of one centre share their negatives, so their scores are a small matrix product, and so are the updates.
See Ji, Satish, Li and Dubey, "Parallelizing Word2Vec in Shared and Distributed Memory" (2016). Here that is done for up
to ``LANES`` partners and a block of targets at once. Threads update the model without locks, as in word2vec.
"""

import math
from typing import NamedTuple, Self

import numpy as np

from feedmill.compute import simd
from feedmill.compute.arrays import Float32Array, Int64Array, round_up
from feedmill.compute.intrinsics import prefetch
from feedmill.compute.kernels import i64, inline, kernel, u64
from feedmill.compute.random_numbers import random_bits, uniform_float
from feedmill.graph.alias import AliasTable, sample
from feedmill.graph.sampling import window_around
from feedmill.graph.train.matrices import LANES, aligned_zeros
from feedmill.graph.train.target_blocks import BLOCK_TARGETS, score_block, update_block
from feedmill.graph.walk_batches import FlatWalks

# exp(-x) is taken as (1 - x / 256) ** 256, which is eight squarings.
_SQUARINGS = 8
_EXP_STEP = 1 / 2**_SQUARINGS
# The base would turn negative for a large x. From this one down, the power is as good as zero.
_LEAST_BASE = 0.75
# The learning rate is steady until this part of the training is left. Vectors then get further in the same time than
# with a rate that falls throughout, and are no nearer to diverging.
_FALLING_FRACTION = 0.5
# The learning rate never falls below this part of its first value.
_LEAST_RATE_FRACTION = 1e-4


class SkipGramModel(NamedTuple):
    """The model, as kernels take it."""

    #: The two matrices, flattened. Kernels name a row by where it starts.
    inputs: Float32Array
    outputs: Float32Array
    #: A row's length: the dimension, and zeros up to a multiple of ``LANES``.
    width: int
    negative_table: AliasTable
    window: int
    negative_count: int
    #: How strongly each node's rows shrink when it is the centre.
    decays: Float32Array


class TrainingSchedule(NamedTuple):
    """What depends on how far the training has come, which is counted in centres."""

    #: The key of its random numbers.
    key: int
    first_rate: float
    total_centres: int
    #: The loss is measured at one in so many centres.
    measure_every: int


class TrainingBuffers(NamedTuple):
    """What one call of ``train`` works in."""

    #: The input rows of up to ``LANES`` partners.
    partners: Int64Array
    #: The output rows of the targets, for even and for odd centres: the next one's are chosen a turn ahead.
    targets: Int64Array
    #: A row for each target of a block, and a lane for each partner: first their score, then their step.
    steps: Float32Array

    @classmethod
    def for_negatives(cls, negative_count: int) -> Self:
        return cls(
            partners=np.empty(LANES, np.int64),
            targets=np.empty((2, padded_target_count(negative_count)), np.int64),
            steps=aligned_zeros(BLOCK_TARGETS, LANES),
        )


def decays_of(visits: Int64Array, weight_decay: float) -> Float32Array:
    """Return each node's decay. It is ``weight_decay`` for a node of average visits.

    Without decay, long training learns the graph's edges by heart, and that all others are impossible. A popular node
    has more edges to go by, so its decay for each visit is less.
    """
    mean_visits = visits.sum() / np.count_nonzero(visits)
    decays = weight_decay * np.sqrt(np.float32(mean_visits) / np.maximum(visits, 1, dtype=np.float32))
    return decays.astype(np.float32, copy=False)


def padded_target_count(negative_count: int) -> int:
    """Return how many targets a centre is trained with: itself and its negatives, in whole blocks."""
    return round_up(1 + negative_count, BLOCK_TARGETS)


@inline
def _logistic_loss(scores: Float32Array, target: int, partner_count: int, is_centre: bool) -> float:
    """Return the sum over a target's partners of -log(sigmoid(score)), or for a negative of -log(sigmoid(-score))."""
    loss = 0.0
    for lane in range(partner_count):
        error = -scores[target, lane] if is_centre else scores[target, lane]
        # This is log(1 + exp(error)), in a form that cannot overflow.
        loss += max(error, 0) + math.log1p(math.exp(-abs(error)))
    return loss


@inline
def _turn_scores_into_steps(scores: Float32Array, target: int, label: float, rate: float) -> None:
    """Replace each of a target's scores by ``(label - sigmoid(score)) * rate``."""
    one = simd.broadcast(1, LANES)
    base = one - simd.load(scores, target * LANES, LANES) * simd.broadcast(_EXP_STEP, LANES)
    power = simd.maximum(base, simd.broadcast(_LEAST_BASE, LANES))
    for _ in range(_SQUARINGS):
        power = power * power
    sigmoid = one / (one + power)
    simd.store(scores, target * LANES, (simd.broadcast(label, LANES) - sigmoid) * simd.broadcast(rate, LANES))


@inline
def _learn(
    model: SkipGramModel, partners: Int64Array, targets: Int64Array, steps: Float32Array, rate: float, measure: bool
) -> float:
    """Move the partners towards the first target and away from the rest. Return their loss, if it is measured."""
    loss = 0.0
    for block_start in range(0, len(targets), BLOCK_TARGETS):
        block = targets[block_start:]
        score_block(model.inputs, model.outputs, model.width, partners, block, steps)
        for target in range(BLOCK_TARGETS):
            is_centre = block_start + target == 0
            # Padding has no effect, and neither has a negative that happens to be the centre.
            is_used = is_centre or block[target] != targets[0]
            if measure and is_used:
                loss += _logistic_loss(steps, target, len(partners), is_centre)
            label = 1.0 if is_centre else 0.0
            _turn_scores_into_steps(steps, target, label, rate if is_used else 0.0)
        update_block(model.inputs, model.outputs, model.width, partners, block, steps)
    return loss


@inline
def _shrink_rows(model: SkipGramModel, node: int, rate: float) -> None:
    """Apply a node's decay to its two rows. Unlike a subtraction, the division cannot overshoot zero."""
    factor = simd.broadcast(1 / (1 + rate * model.decays[u64(node)]), LANES)
    for place in range(node * model.width, (node + 1) * model.width, LANES):
        simd.store(model.inputs, place, simd.load(model.inputs, place, LANES) * factor)
        simd.store(model.outputs, place, simd.load(model.outputs, place, LANES) * factor)


@inline
def _prefetch_row(matrix: Float32Array, row: int, width: int) -> None:
    for column in range(0, width, LANES):
        prefetch(matrix, row + column)


@inline
def _choose_targets(model: SkipGramModel, centre_node: int, bits: int, targets: Int64Array) -> None:
    """Fill ``targets`` with the centre, its negatives, and the centre again as padding, and prefetch their rows."""
    for place in range(len(targets)):
        is_negative = 0 < place <= model.negative_count
        node = sample(model.negative_table, random_bits(bits, place)) if is_negative else centre_node
        targets[place] = node * model.width
        _prefetch_row(model.outputs, targets[place], model.width)


@inline
def _rate_after(schedule: TrainingSchedule, centres_done: int) -> float:
    left = 1 - centres_done / schedule.total_centres
    return schedule.first_rate * max(min(left / _FALLING_FRACTION, 1.0), _LEAST_RATE_FRACTION)


@kernel
def train(
    model: SkipGramModel, schedule: TrainingSchedule, walks: FlatWalks, centres_before: int, buffers: TrainingBuffers
) -> tuple[int, int, float]:
    """Learn from some walks, with each of their nodes as the centre in turn.

    Returns the count of pairs, how many of them were measured, and the sum of those ones' losses.
    """
    nodes = walks.nodes
    last = len(nodes) - 1
    pairs = 0
    measured_pairs = 0
    loss = 0.0
    _choose_targets(model, i64(nodes[0]), random_bits(schedule.key, centres_before), buffers.targets[0])
    for walk in range(len(walks.offsets) - 1):
        walk_start = i64(walks.offsets[walk])
        walk_stop = i64(walks.offsets[walk + 1])
        for centre in range(walk_start, walk_stop):
            centres_done = centres_before + centre

            # Prefetch what the next centre needs: its targets, and the partner that then comes within reach.
            next_node = i64(nodes[min(centre + 1, last)])
            _choose_targets(
                model, next_node, random_bits(schedule.key, centres_done + 1), buffers.targets[(centre + 1) & 1]
            )
            prefetch(model.decays, next_node)
            next_partner = nodes[min(centre + model.window + 1, last)]
            _prefetch_row(model.inputs, next_partner * model.width, model.width)

            bits = random_bits(schedule.key, centres_done)
            position, window_stop = window_around(bits, model.window, centre, walk_start, walk_stop)
            rate = _rate_after(schedule, centres_done)
            measure = uniform_float(bits) * schedule.measure_every < 1
            targets = buffers.targets[centre & 1]
            pairs_before = pairs
            while position < window_stop:
                count = 0
                while position < window_stop and count < LANES:
                    # The centre's own node is written too, and then overwritten, which needs no branch.
                    partner = nodes[u64(position)]
                    buffers.partners[u64(count)] = partner * model.width
                    if partner != nodes[centre]:
                        count += 1
                    position += 1
                loss += _learn(model, buffers.partners[:count], targets, buffers.steps, rate, measure)
                pairs += count
                if measure:
                    measured_pairs += count
            if pairs > pairs_before:
                _shrink_rows(model, i64(nodes[centre]), rate)
    return pairs, measured_pairs, loss
