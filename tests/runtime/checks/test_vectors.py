"""The statistics of vectors, against their definitions."""

import itertools

import numpy as np
import pytest

from feedmill.runtime.checks.vectors import VectorProfile, alignment_of, vector_statistics


def clustered(rng, rows=2000, dim=32):
    centres = rng.standard_normal((20, dim))
    return (centres[rng.integers(0, 20, rows)] + 0.7 * rng.standard_normal((rows, dim))).astype(np.float32)


def statistics_of(matrix):
    return {found.name: found for found in vector_statistics(VectorProfile.of_sample(matrix, len(matrix)))}


def beyond_limits(healthy, new):
    before = statistics_of(healthy)
    judged = [found for found in statistics_of(new).values() if found.value is not None and before[found.name].allows]
    return {found.name for found in judged if found.value not in before[found.name].allows}


def test_alignment_is_the_scaled_mean_of_the_squared_cosines():
    matrix = clustered(np.random.default_rng(0), rows=60, dim=8).astype(np.float64)
    squares = [(a @ b) ** 2 / (a @ a) / (b @ b) for a, b in itertools.combinations(matrix, 2)]
    assert alignment_of(matrix) == pytest.approx((8 * np.mean(squares) - 1) / 7, abs=1e-4)
    assert alignment_of(np.ones((5, 3))) == 1
    assert alignment_of(np.ones((5, 1))) is None
    assert alignment_of(np.zeros((5, 3))) is None


@pytest.mark.parametrize("dim", [2, 8, 300])
def test_random_vectors_pass_after_random_vectors(dim):
    rng = np.random.default_rng(dim)
    days = [rng.standard_normal((1000, dim)) for _ in range(12)]
    assert not any(beyond_limits(*pair) for pair in itertools.pairwise(days))


def test_each_way_in_which_a_model_fails_moves_a_statistic():
    rng = np.random.default_rng(1)
    healthy = clustered(rng)
    one_diverged = clustered(rng)
    one_diverged[7] *= 1e30
    assert beyond_limits(healthy, 1.5 * clustered(rng)) == set()
    assert beyond_limits(healthy, 0 * healthy) == {"zero_share"}
    assert beyond_limits(healthy, rng.uniform(-1 / 32, 1 / 32, healthy.shape)) == {"norm.mean", "alignment"}
    assert beyond_limits(healthy, rng.standard_normal(healthy.shape)) == {"alignment"}
    assert beyond_limits(healthy, np.ones_like(healthy)) == {"alignment"}
    assert beyond_limits(healthy, 100 * healthy) == {"norm.mean", "largest_value"}
    assert beyond_limits(healthy, one_diverged) == {"largest_value"}


@pytest.mark.parametrize("rows", [0, 1, 500])
def test_a_few_vectors_set_no_limits(rows):
    assert not any(found.allows for found in statistics_of(clustered(np.random.default_rng(2), rows)).values())
