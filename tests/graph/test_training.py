import numpy as np
import pyarrow.parquet as pq
import pytest
from scipy.special import expit

import feedmill
from feedmill.errors import DataError, SettingsError
from feedmill.graph.alias import sampler_of
from feedmill.graph.corpus import Walks, walk_array
from feedmill.graph.skipgram import Model, Schedule, Workspace, train
from tests.support import SAMPLES, contents


def directions_of(artifact):
    table = pq.read_table(artifact.uri)
    vectors = np.array(table["vector"].to_pylist())
    return dict(zip(table["key"].to_pylist(), vectors / np.linalg.norm(vectors, axis=1, keepdims=True), strict=True))


def test_a_step_follows_the_gradient_of_the_loss():
    """One walk of two nodes, and a third as every negative."""
    inputs, outputs = np.random.default_rng(0).normal(0, 0.3, (2, 3, 32)).astype(np.float32)
    expected_inputs, expected_outputs, expected_loss = inputs.astype(float), outputs.astype(float), 0
    for centre, partner in ((0, 1), (1, 0)):
        targets, truth = [centre, 2, 2, 2], np.array([1, 0, 0, 0])
        chances = expit(expected_outputs[targets] @ expected_inputs[partner])
        expected_loss -= np.log(np.where(truth, chances, 1 - chances)).sum()
        change = 0.1 * (truth - chances) @ expected_outputs[targets]
        np.add.at(expected_outputs, targets, 0.1 * np.outer(truth - chances, expected_inputs[partner]))
        expected_inputs[partner] += change
    model = Model(inputs.reshape(-1), outputs.reshape(-1), 32, sampler_of(np.array([0, 0, 1])), 1, 3)
    work = Workspace(np.empty(16, np.int64), np.empty((2, 6), np.int64), np.zeros((6, 16), np.float32))
    walks = Walks.of(walk_array(np.array([0, 1], np.int32), np.array([0, 2])))
    assert train(model, Schedule(0, 0.1, 10**12, 1), walks, 0, work) == (2, 2, pytest.approx(expected_loss, rel=1e-3))
    assert np.allclose([inputs, outputs], [expected_inputs, expected_outputs], atol=2e-4)


@pytest.mark.parametrize("settings", [{"dim": 20}, {"dim": 64, "neg_num": 8, "win_size": 12}])
def test_embeddings_find_the_communities(store, communities, settings):
    embeddings = feedmill.train_embeddings(feedmill.sample_walks(communities, store=store), store=store, **settings)
    directions = directions_of(embeddings)
    vectors = np.array(list(directions.values()))
    assert (list(directions), vectors.shape) == (list(range(300)), (300, settings["dim"]))
    nearest = (vectors @ vectors.T - 2 * np.eye(300)).argmax(axis=1)
    assert np.mean(nearest // 50 == np.arange(300) // 50) > 0.85
    assert len(embeddings.stats["loss"]) == 20
    assert embeddings.stats["loss"][-1] < 0.8 * embeddings.stats["loss"][0]


def test_training_on_one_thread_is_repeatable_from_either_format(store, communities):
    def train(format):
        walks = feedmill.sample_walks(communities, walks_per_node=1, format=format, store=store)
        return contents(feedmill.train_embeddings(walks, dim=8, epochs=2, threads=1, store=store))

    assert train("parquet") == train("text")


def test_init_from_keeps_each_ids_vector_comparable(store, write, communities):
    def train(graph, seed, **settings):
        walks = feedmill.sample_walks(graph, seed=seed, store=store)
        return feedmill.train_embeddings(walks, **{"dim": 32, "seed": seed, "store": store, **settings})

    def likeness(embeddings):
        directions = directions_of(embeddings)
        return np.mean([directions[str(key)] @ direction for key, direction in directions_of(first).items()])

    nightly = {"name": "nightly", "init_from": "artifact://nightly"}
    first = train(communities, 0, **nightly)
    # A text id turns all ids to text, and so gives the nodes other numbers.
    grown = feedmill.build_graph(write("edges", (SAMPLES / "edges.tsv").read_text() + "new\t0\n"), store=store)
    second = train(grown, 1, **nightly)
    assert (first.stats["carried_over"], second.stats["carried_over"], second.stats["vectors"]) == (0, 300, 301)
    assert likeness(second) > 0.8
    assert likeness(train(grown, 1)) < 0.4
    with pytest.raises(SettingsError, match="dim is 8"):
        train(grown, 1, dim=8, init_from=first)
    with pytest.raises(DataError, match="none of the walks' ids"):
        train(feedmill.build_graph(write("edges", "a b\n"), store=store), 1, init_from=first)


def test_only_visited_nodes_get_a_vector(store, write):
    graph = feedmill.build_graph(write("edges", "1 2\n3 4\n"), store=store)
    walks = feedmill.sample_walks(graph, train_files=write("starts", "3\n"), store=store)
    embeddings = feedmill.train_embeddings(walks, store=store)
    assert (list(directions_of(embeddings)), embeddings.stats["unvisited_nodes"]) == ([3, 4], 2)


def test_training_that_diverges_publishes_nothing(store, communities):
    walks = feedmill.sample_walks(communities, store=store)
    with pytest.raises(DataError, match="Lower learning_rate"):
        feedmill.train_embeddings(walks, learning_rate=1, win_size=20, store=store)
