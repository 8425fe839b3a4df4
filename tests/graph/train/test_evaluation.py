"""The scores of embeddings, the files that go with them, and what keeps a holdout from leaking."""

import logging

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import feedmill
from feedmill.errors import CheckError
from tests.graph.artifacts import arcs_of, holdout_of, side_arcs_of, walks_of

USERS = 150
TYPES = {"node_types": ["user", "item"]}


def ratings(seed=0, count=3000):
    """Users mostly rate the items of their group of 30, and the first items most."""
    rng = np.random.default_rng(seed)
    users = rng.integers(0, USERS, count)
    in_group = users // 30 + 5 * (60 * rng.random(count) ** 2).astype(int)
    return users, np.where(rng.random(count) < 0.7, in_group, rng.integers(0, 300, count))


@pytest.fixture
def build(store, tmp_path):
    def build(sources, targets, **settings):
        pq.write_table(pa.table({"src": sources, "dst": targets}), tmp_path / "edges.parquet")
        return feedmill.build_graph(tmp_path / "edges.parquet", store=store, expect={"*": "any"}, **settings)

    return build


@pytest.fixture
def train(store):
    def train(graph, walking=None, **settings):
        walks = feedmill.sample_walks(graph, store=store, **walking or {})
        return feedmill.train_embeddings(walks, **{"dim": 20, "threads": 1, "store": store, **settings})

    return train


def keys_of(embeddings):
    return pq.read_table(embeddings.uri)["key"].to_pylist()


def unlearnt_arcs_of(embeddings):
    return side_arcs_of(embeddings, "_holdout", keys_of(embeddings))


def exact_scores(keys, scores, hidden, seen, is_source, is_candidate):
    """Return the AUC and Recall@20 over all held-out edges, by their definitions."""
    wins = []
    recalls = []
    for source, row in zip(keys, scores, strict=True):
        unseen = {key: score for key, score in zip(keys, row, strict=True) if is_candidate(key) and key != source}
        truth = {key for key in unseen if (source, key) in hidden}
        if truth and is_source(source):
            others = np.array([score for key, score in unseen.items() if (source, key) not in seen])
            wins += [(np.sum(unseen[key] > others) + np.sum(unseen[key] == others) / 2, len(others)) for key in truth]
            ranked = [key for key in unseen if key in truth or (source, key) not in seen]
            best = sorted(ranked, key=lambda key: -unseen[key])[:20]
            recalls.append(len(truth.intersection(best)) / len(truth))
    won, compared = np.sum(wins, axis=0)
    return won / compared, np.mean(recalls)


@pytest.mark.parametrize("settings", [TYPES, {}, {"directed": True}], ids=str)
def test_the_scores_are_those_of_the_published_vectors_and_bias(build, train, settings):
    graph = build(*ratings(), holdout=0.2, **settings)
    embeddings = train(graph, epochs=20 if "directed" in settings else 2, threads=3)
    stats = embeddings.stats
    keys = keys_of(embeddings)
    vectors = np.array(pq.read_table(embeddings.uri)["vector"].to_pylist())
    bias = np.load(embeddings.file("_link_bias.npy"))
    hidden = holdout_of(graph)
    seen = hidden | arcs_of(graph).keys()
    ends = [lambda key, kind=kind: settings != TYPES or key.startswith(kind) for kind in ("user", "item")]

    assert (stats["scored_on_holdout"], stats["unusable_holdout_share"]) == (1, 0)
    assert stats["scored_nodes"] == len({source for source, _ in hidden if ends[0](source)})
    for products, auc_name, recall_name in (
        (vectors @ vectors.T, "link_auc", "recall_at_20"),
        (np.zeros((len(keys), len(keys))), "popularity_auc", "popularity_recall_at_20"),
    ):
        auc, recall = exact_scores(keys, products + bias, hidden, seen, *ends)
        assert stats[auc_name] == pytest.approx(auc, abs=0.06)
        assert stats[recall_name] == pytest.approx(recall, abs=0.005)


def test_a_short_training_is_scored_on_as_many_nodes_as_a_long_one(build, train):
    graph = build(*ratings(), holdout=0.2, **TYPES)
    stats = train(graph, {"walks_per_node": 1, "walk_len": 2}).stats
    assert stats["scored_nodes"] == len({source for source, _ in holdout_of(graph) if source.startswith("user")})


def test_walks_that_end_at_once_are_rejected_with_the_remedy(build, train):
    graph = build(*np.random.default_rng(0).integers(0, 1000, (2, 10_000)), directed=True, **TYPES)
    with pytest.raises(CheckError, match="build the graph without directed"):
        train(graph, {"walks_per_node": 2})


def test_vectors_beat_popularity_however_long_they_train(build, train):
    graph = build(*ratings(), holdout=0.2, **TYPES)
    usual = train(graph).stats
    long = train(graph, epochs=8).stats
    undecayed = train(graph, epochs=8, weight_decay=0).stats
    assert usual["recall_at_20"] > 1.5 * usual["popularity_recall_at_20"]
    assert long["recall_at_20"] > 1.1 * undecayed["recall_at_20"]
    assert long["recall_at_20"] > 0.9 * usual["recall_at_20"]


def test_with_no_holdout_training_edges_are_scored(build, train, caplog):
    caplog.set_level(logging.INFO, "feedmill")
    stats = train(build(*ratings(), **TYPES)).stats
    assert (stats["scored_on_holdout"], stats["unusable_holdout_share"]) == (0, None)
    assert stats["link_auc"] > stats["popularity_auc"] + 0.1
    assert "On training edges" in caplog.text


def test_side_files_go_by_row_and_outlive_the_graph(store, write, build):
    """No walk reaches the nodes below 1000, which come first."""
    users, items = ratings(count=1000)
    graph = build(np.r_[users, users + 1000], np.r_[items, items + 1000], holdout=0.2, name="graph", **TYPES)
    starts = write("starts", "".join(f"user:{user + 1000}\n" for user in range(20)))
    walks = feedmill.sample_walks(graph, train_files=starts, walks_per_node=1, store=store)
    hidden = holdout_of(graph)
    arcs = hidden | arcs_of(graph).keys()
    for file in graph.path.glob("*.npy"):
        file.unlink()

    embeddings = feedmill.train_embeddings(walks, dim=8, store=store)
    keys = keys_of(embeddings)
    visited = [key for walk in walks_of(walks) for key in walk]
    assert set(keys) == set(visited)
    assert side_arcs_of(embeddings, "_seen", keys) == {arc for arc in arcs if set(arc) <= set(keys)}
    assert unlearnt_arcs_of(embeddings) == {arc for arc in hidden if set(arc) <= set(keys)}
    bias = np.load(embeddings.file("_link_bias.npy"))
    assert bias == pytest.approx([0.75 * np.log(visited.count(key)) for key in keys], abs=1e-5)
    assert embeddings.details["node_types"] == ["user", "item"]


@pytest.mark.parametrize("directed", [False, True])
def test_edges_that_earlier_nights_trained_on_are_never_scored(build, train, directed):
    """The graph grows from a sparse one, in which many edges were their node's last. The holdout grows too."""
    sources, targets = ratings()
    trained = set()
    for count, holdout in ((200, 0), (400, 0.2), (1000, 0.2), (2000, 0.3), (3000, 0.3), (3000, 0.3)):
        graph = build(sources[:count], targets[:count], holdout=holdout, directed=directed)
        embeddings = train(graph, {"walks_per_node": 1}, name="nightly", init_from="artifact://nightly", dim=4)
        if holdout:
            hidden = holdout_of(graph)
            assert hidden & trained
            assert unlearnt_arcs_of(embeddings) == hidden - trained
            assert embeddings.stats["unusable_holdout_share"] == round(len(hidden & trained) / len(hidden), 4)
        trained |= {arc for source, target in arcs_of(graph) for arc in ((source, target), (target, source))}


def test_ready_made_walks_may_have_taken_any_edge(write, build, train):
    sources, targets = ratings()
    graph = build(sources, targets, holdout=0.2)
    walks = write("walks", "".join(f"{source}\t{target}\n" for source, target in zip(sources, targets, strict=True)))
    ready_made = train(graph, {"walkpath_files": walks})
    for embeddings in (ready_made, train(graph, init_from=ready_made)):
        assert (embeddings.stats["scored_on_holdout"], embeddings.stats["unusable_holdout_share"]) == (0, 1)


@pytest.mark.parametrize("node_type", ["user", "item"])
def test_walks_through_one_of_two_types_have_no_link_to_score(write, build, train, node_type):
    walks = write("walks", f"{node_type}:1\t{node_type}:2\n" * 9)
    stats = train(build([1, 2], [1, 2], **TYPES), {"walkpath_files": walks}).stats
    assert (stats["vectors"], stats["link_auc"], stats["recall_at_20"], stats["scored_nodes"]) == (2, None, None, 0)


def test_a_nightly_job_starts_afresh_where_it_cannot_go_on(build, train, caplog):
    def carried_over(sources, dim):
        graph = build(sources, [7 + source for source in sources])
        return train(graph, name="nightly", init_from="artifact://nightly", dim=dim).stats["carried_over"]

    nights = [([1, 2], 4), ([1, 2], 8), ([1, 2, 3], 8), ([100], 8)]
    assert [carried_over(*night) for night in nights] == [0, 0, 4, 0]
    assert caplog.text.count("this version starts from random vectors") == 2


@pytest.mark.parametrize("settings", [{}, TYPES, {"directed": True}], ids=str)
def test_a_graph_with_no_edge_to_spare_or_to_miss_has_no_auc(build, train, settings):
    stats = train(build([1], [2], holdout=0.5, **settings)).stats
    assert (stats["scored_on_holdout"], stats["link_auc"], stats["recall_at_20"]) == (0, None, 1)
