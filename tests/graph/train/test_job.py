import numpy as np
import pyarrow.parquet as pq
import pytest

import feedmill
from feedmill.errors import DataError, SettingsError
from tests.support import SAMPLES, contents, task_of


def directions_of(artifact):
    table = pq.read_table(artifact.uri)
    vectors = np.array(table["vector"].to_pylist())
    return dict(zip(table["key"].to_pylist(), vectors / np.linalg.norm(vectors, axis=1, keepdims=True), strict=True))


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
    # As text, the ids give the nodes other numbers.
    edges = write("edges", (SAMPLES / "edges.tsv").read_text() + "new\t0\n")
    grown = feedmill.build_graph(edges, id_type="text", store=store)
    second = train(grown, 1, **nightly)
    assert (first.stats["carried_over"], second.stats["carried_over"], second.stats["vectors"]) == (0, 300, 301)
    assert likeness(second) > 0.8
    assert likeness(train(grown, 1)) < 0.4
    with pytest.raises(SettingsError, match="dim is 8"):
        train(grown, 1, dim=8, init_from=first)
    with pytest.raises(DataError, match="none of the walks' ids"):
        train(feedmill.build_graph(write("edges", "a b\n"), name="other", store=store), 1, init_from=first)


def test_only_visited_nodes_get_a_vector(store, write):
    graph = feedmill.build_graph(write("edges", "1 2\n3 4\n"), store=store)
    walks = feedmill.sample_walks(graph, train_files=write("starts", "3\n"), store=store)
    embeddings = feedmill.train_embeddings(walks, store=store)
    assert (list(directions_of(embeddings)), embeddings.stats["unvisited_nodes"]) == ([3, 4], 2)


def test_training_that_diverges_publishes_nothing(store, communities):
    walks = feedmill.sample_walks(communities, store=store)
    with pytest.raises(DataError, match="Lower learning_rate"):
        feedmill.train_embeddings(walks, learning_rate=1, win_size=20, store=store)


WAYS_TO_NAME = {
    "artifact": lambda artifact: artifact,
    "reference": lambda artifact: artifact.reference,
    "uri": lambda artifact: artifact.uri,
    "version": repr,
    "list": lambda artifact: [artifact.reference],
}


@pytest.mark.parametrize("partition", [None, "eu"])
@pytest.mark.parametrize("fate", ["staged", "rejected", "tested", "rolled back"])
def test_only_a_current_version_moves_init_from(store, communities, fate, partition):
    walks = feedmill.sample_walks(communities, walks_per_node=1, store=store)
    address = "artifact://nightly" if partition is None else f"artifact://nightly/{partition}"

    def train(init_from=address, store=store, **settings):
        return feedmill.train_embeddings(
            walks, dim=4, name="nightly", partition=partition, init_from=init_from, store=store, **settings
        )

    def start_of(embeddings):
        return [parent.version for parent in embeddings.manifest.parents if parent.role == "init_from"]

    good = train()
    if fate == "rejected":
        with pytest.raises(feedmill.CheckError) as error:
            train(expect={"vectors": "<10"})
        other = store.show(error.value.reference)
    elif fate == "tested":
        other = train(store=feedmill.Store(store.url, producer=task_of(test=True)))
    else:
        other = train(stage=fate == "staged")
    if fate == "rolled back":
        store.rollback(address)
        store.promote(address, good.version)

    for name_of in WAYS_TO_NAME.values():
        with pytest.raises(SettingsError, match="whose status is"):
            train(name_of(other))
    assert start_of(train(other, stage=True)) == [other.version]
    assert (start_of(good), start_of(train())) == ([], [good.version])
    for name_of in WAYS_TO_NAME.values():
        assert start_of(train(name_of(good))) == [good.version]


def test_an_item_that_is_always_alone_in_its_history_gets_no_vector(store, write):
    walks = feedmill.sample_walks(walkpath_files=write("walks", "1\n2\t3\n4\t4\n2\n5\t5\t6\n7\n"), store=store)
    embeddings = feedmill.train_embeddings(walks, dim=4, store=store)
    assert (list(directions_of(embeddings)), embeddings.stats["unvisited_nodes"]) == ([2, 3, 5, 6], 3)
    assert np.load(embeddings.file("_link_bias.npy")) == pytest.approx(0.75 * np.log([2, 1, 2, 1]))
