from collections import Counter, defaultdict
from itertools import pairwise

import networkx as nx
import numpy as np
import pyarrow.parquet as pq
import pytest
from scipy.stats import chi2

import feedmill
from feedmill.errors import DataError
from tests.support import SAMPLES, contents, lines_of


def walks_of(artifact):
    ids = pq.read_table(artifact.path / "_nodes.parquet")["id"].to_pylist()
    return [[ids[node] for node in walk] for walk in pq.read_table(artifact.uri)["walk"].to_pylist()]


def vectors_of(artifact):
    table = pq.read_table(artifact.uri)
    return table["key"].to_pylist(), np.array(table["vector"].to_pylist())


@pytest.fixture
def communities(store):
    return feedmill.build_graph(SAMPLES / "edges.tsv", store=store)


@pytest.mark.parametrize(("p", "q"), [(1, 1), (0.25, 2), (4, 0.5), (1e-9, 1), (1e9, 1e9), (1, 1e-300), (30, 40)])
@pytest.mark.parametrize(("weighted", "directed"), [(False, False), (True, False), (True, True)])
def test_steps_come_with_the_frequencies_of_the_definition(store, write, weighted, directed, p, q):
    graph = nx.gnm_random_graph(9, 30 if directed else 17, seed=1, directed=directed)
    graph.add_edge(0, 0)
    weight = {edge: 1 + (sum(edge) * 5 % 7 if weighted else 0) for edge in graph.to_directed().edges}
    source = write("edges", "".join(f"{a} {b} {weight[a, b] if weighted else ''}\n" for a, b in graph.edges))
    built = feedmill.build_graph(source, directed=directed, store=store)
    seen = defaultdict(Counter)
    for walk in walks_of(feedmill.sample_walks(built, p=p, q=q, walk_len=6, walks_per_node=1500, store=store)):
        for previous, (node, target) in zip([None, *walk], pairwise(walk), strict=False):
            seen[previous, node][target] += 1
    statistic = freedom = 0
    for (previous, node), counts in seen.items():
        assert counts.keys() <= set(graph[node])
        bias = [
            1 if previous is None else 1 / p if x == previous else 1 if x in graph[previous] else 1 / q
            for x in graph[node]
        ]
        shares = np.array(bias) * [weight[node, x] for x in graph[node]]
        expected, found = counts.total() * (shares / shares.sum()), np.array([counts[x] for x in graph[node]])
        assert not found[expected < 1e-4].any()
        statistic += ((found - expected)[expected > 3] ** 2 / expected[expected > 3]).sum()
        freedom += max((expected > 3).sum() - 1, 0)
    assert chi2.sf(statistic, max(freedom, 1)) > 1e-4


@pytest.mark.parametrize("p", [1, 2])
def test_a_dead_end_shortens_a_walk(store, write, p):
    graph = feedmill.build_graph(write("edges", "0 1\n1 2\n"), directed=True, num_nodes=4, store=store)
    walks = feedmill.sample_walks(graph, walks_per_node=1, p=p, store=store)
    assert sorted(walks_of(walks)) == [[0, 1, 2], [1, 2], [2], [3]]
    assert walks.stats["steps"] == 3


def test_each_pass_starts_everywhere_in_a_new_order(store, communities):
    walks = walks_of(feedmill.sample_walks(communities, walks_per_node=2, store=store))
    first, second = [walk[0] for walk in walks[:300]], [walk[0] for walk in walks[300:]]
    assert sorted(first) == sorted(second) == list(range(300))
    assert sorted(first) != first != second
    assert {len(walk) for walk in walks} == {41}


def test_walks_depend_on_the_seed_and_not_on_threads(store, communities):
    def sample(**settings):
        return contents(
            feedmill.sample_walks(communities, walk_len=10_000, walks_per_node=3, reuse=False, store=store, **settings)
        )

    expected = sample(threads=1)
    assert len(expected) == 2
    assert sample(threads=3) == expected != sample(seed=1)


def test_text_has_the_same_walks_and_train_files_choose_the_starts(store, write):
    graph = feedmill.build_graph(write("edges", "007,7\n7,a b\n"), store=store)
    settings = {"train_files": write("starts", "a b\r\n007\r\n"), "walks_per_node": 2, "store": store}
    walks = walks_of(feedmill.sample_walks(graph, **settings))
    assert [walk[0] for walk in walks] == ["a b", "007"] * 2
    assert [
        line.decode().split("\t") for line in lines_of(feedmill.sample_walks(graph, format="text", **settings))
    ] == walks


def test_the_wrong_kind_of_source_is_named(store, communities):
    with pytest.raises(DataError, match="one artifact of kind graph"):
        feedmill.sample_walks(SAMPLES / "edges.tsv", store=store)
    with pytest.raises(DataError, match=r"kind walks, but .* is of kind graph"):
        feedmill.train_embeddings(communities, store=store)


@pytest.mark.parametrize("dim", [20, 64])
def test_embeddings_find_the_communities(store, communities, dim):
    embeddings = feedmill.train_embeddings(feedmill.sample_walks(communities, store=store), dim=dim, store=store)
    keys, vectors = vectors_of(embeddings)
    assert (keys, vectors.shape) == (list(range(300)), (300, dim))
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    nearest = (vectors @ vectors.T - 2 * np.eye(300)).argmax(axis=1)
    assert np.mean(nearest // 50 == np.arange(300) // 50) > 0.85
    assert embeddings.stats["loss"][-1] < 0.7 * embeddings.stats["loss"][0]


def test_training_on_one_thread_is_repeatable_from_either_format(store, communities):
    def train(format):
        walks = feedmill.sample_walks(communities, walks_per_node=1, format=format, store=store)
        return contents(feedmill.train_embeddings(walks, dim=8, epochs=2, threads=1, store=store))

    assert train("parquet") == train("text")


def test_the_reader_pairs_neighbours_in_the_walks(store, communities):
    artifact = feedmill.sample_walks(communities, walks_per_node=2, store=store)
    reader = feedmill.SkipGramReader(artifact.reference, batch_size=100, win_size=1, neg_num=3)
    batches = list(reader)
    src, dst = (np.concatenate(arrays) for arrays in zip(*batches, strict=True))
    assert (len(batches), src.shape[1:], dst.shape[1:], dst.dtype) == (6, (1, 1), (4, 1), np.int64)
    steps = Counter(step for walk in walks_of(artifact) for a, b in pairwise(walk) for step in ((a, b), (b, a)))
    assert Counter(zip(reader.ids[src.ravel()].tolist(), reader.ids[dst[:, 0, 0]].tolist(), strict=True)) == steps
    counts = np.bincount(dst[:, 1:].ravel(), minlength=300)
    assert chi2.sf(((counts - counts.mean()) ** 2 / counts.mean()).sum(), 299) > 1e-4
    assert not np.array_equal(next(iter(reader))[1], batches[0][1])
