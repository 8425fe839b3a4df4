import numpy as np
import pytest
from scipy.special import expit

from feedmill.graph.alias import alias_table_of
from feedmill.graph.train.skip_gram import SkipGramModel, TrainingBuffers, TrainingSchedule, train
from feedmill.graph.walk_batches import FlatWalks, walk_array


def test_a_step_follows_the_gradient_of_the_loss():
    """One walk of two nodes, and a third as every negative."""
    inputs, outputs = np.random.default_rng(0).normal(0, 0.3, (2, 3, 32)).astype(np.float32)
    expected_inputs = inputs.astype(float)
    expected_outputs = outputs.astype(float)
    expected_loss = 0
    decays = np.array([0.2, 0.7, 0.9], np.float32)
    for centre, partner in ((0, 1), (1, 0)):
        targets = [centre, 2, 2, 2]
        truth = np.array([1, 0, 0, 0])
        chances = expit(expected_outputs[targets] @ expected_inputs[partner])
        expected_loss -= np.log(np.where(truth, chances, 1 - chances)).sum()
        change = 0.1 * (truth - chances) @ expected_outputs[targets]
        np.add.at(expected_outputs, targets, 0.1 * np.outer(truth - chances, expected_inputs[partner]))
        expected_inputs[partner] += change
        expected_inputs[centre] /= 1 + 0.1 * decays[centre]
        expected_outputs[centre] /= 1 + 0.1 * decays[centre]
    model = SkipGramModel(
        inputs.reshape(-1), outputs.reshape(-1), 32, alias_table_of(np.array([0, 0, 1])), 1, 3, decays
    )
    walks = FlatWalks.of(walk_array(np.array([0, 1], np.int32), np.array([0, 2])))
    schedule = TrainingSchedule(key=0, first_rate=0.1, total_centres=10**12, measure_every=1)
    outcome = train(model, schedule, walks, 0, TrainingBuffers.for_negatives(3))
    assert outcome == (2, 2, pytest.approx(expected_loss, rel=1e-3))
    assert np.allclose([inputs, outputs], [expected_inputs, expected_outputs], atol=2e-4)
