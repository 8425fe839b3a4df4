"""The kernels of skip-gram with negative sampling."""

from typing import NamedTuple

import numpy as np

from feedmill.graph.alias import sample
from feedmill.graph.corpus import Walks
from feedmill.runtime.arrays import Array
from feedmill.runtime.draws import below, draw, fraction
from feedmill.runtime.kernels import f32, i64, inline, kernel, kernel_with_fast_math, u64

# The sigmoid and its loss are looked up, for scores from -8 to 8.
_STEPS_PER_UNIT, _STEPS = 64, 1024
_SIGMOID = (1 / (1 + np.exp(-(np.arange(_STEPS) - (_STEPS - 1) / 2) / _STEPS_PER_UNIT))).astype(np.float32)
_LOSS_IF_TRUE = -np.log(_SIGMOID)


class Model(NamedTuple):
    #: The embeddings.
    vectors: Array
    #: What they are scored against.
    outputs: Array
    #: An alias table of negatives.
    noise: Array
    window: int


@inline
def window_around(bits: int, window: int, centre: int, first: int, stop: int) -> tuple[int, int]:
    """Return the places that a centre pairs with: those within a reach drawn from 1 to ``window``."""
    reach = 1 + below(bits, window)
    return max(first, centre - reach), min(stop, centre + reach + 1)


@kernel
def start_vectors(key: int, first_node: int, vectors: Array) -> None:
    dim = vectors.shape[1]
    for row in range(len(vectors)):
        for at in range(dim):
            vectors[row, at] = (2 * fraction(draw(key, (first_node + row) * dim + at)) - 1) / dim


@inline
def _learn_pair(model: Model, context: int, targets: Array, rate: float, steps: Array, change: Array) -> float:
    """Move a node towards the first target and away from the rest. Returns the loss before the move."""
    vector = model.vectors[u64(context)]
    loss = f32(0)
    for at in range(len(targets)):
        output = model.outputs[targets[at]]
        score = f32(0)
        for i in range(len(vector)):
            score += vector[i] * output[i]
        signed = score if at == 0 else -score
        place = min(max(i64(signed * f32(_STEPS_PER_UNIT) + f32(_STEPS / 2)), 0), _STEPS - 1)
        step = (f32(1) - _SIGMOID[u64(place)]) * rate
        steps[at] = step if at == 0 else -step
        loss += _LOSS_IF_TRUE[u64(place)]
    for i in range(len(vector)):
        change[i] = 0
    for at in range(len(targets)):
        output, step = model.outputs[targets[at]], steps[at]
        for i in range(len(vector)):
            change[i] += step * output[i]
            output[i] += step * vector[i]
    for i in range(len(vector)):
        vector[i] += change[i]
    return loss


@kernel_with_fast_math
def train(
    model: Model, walks: Walks, key: int, seen: int, rate: float, decay: float, targets: Array, work: Array
) -> tuple[float, int]:
    """Learn from some walks, after ``seen`` earlier nodes. Returns the summed loss and the count of pairs.

    All pairs of one centre share their negatives, which so stay in the cache. Threads update the model without
    locks, as in word2vec.
    """
    steps, change = work[: len(targets)], work[len(targets) :]
    loss, pairs = 0.0, 0
    for walk in range(len(walks.offsets) - 1):
        first, stop = i64(walks.offsets[walk]), i64(walks.offsets[walk + 1])
        for centre in range(first, stop):
            bits = draw(key, seen)
            targets[0], count = walks.nodes[centre], 1
            for negative in range(1, len(targets)):
                targets[count] = sample(model.noise, draw(bits, negative))
                count += targets[count] != targets[0]
            low, high = window_around(bits, model.window, centre, first, stop)
            rate_now = f32(rate * max(1 - seen * decay, 1e-4))
            for place in range(low, high):
                if walks.nodes[place] != walks.nodes[centre]:
                    loss += _learn_pair(model, walks.nodes[place], targets[:count], rate_now, steps, change)
                    pairs += 1
            seen += 1
    return loss, pairs
