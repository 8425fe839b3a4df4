"""The lists against a brute-force search, exact and approximate."""

import numpy as np
import pyarrow.parquet as pq
import pytest

import feedmill
from feedmill.neighbours import job, tuning
from feedmill.runtime.embedding_files import LINK_BIAS_FILE
from tests.neighbours.support import clustered, cosines_of, lists_of, recalls, train_on, write_vectors
from tests.report.pages import report_of
from tests.support import rows_of, run_sharded


@pytest.fixture
def approximate(monkeypatch):
    """Use the index for a few thousand vectors."""
    monkeypatch.setattr(tuning, "_QUICK_PRODUCTS", 0)
    monkeypatch.setattr(tuning, "_FEW_QUERIES", 0)


@pytest.fixture(scope="module")
def purchases(tmp_path_factory):
    """Edges from 3,000 users to 2,500 items in 50 genres, and their embeddings. A few of each are hubs."""
    rng = np.random.default_rng(0)
    degrees = np.minimum(3 * (rng.pareto(1, 3000) + 1), 1500).astype(int)
    users = np.repeat(np.arange(3000), degrees)
    genres = np.where(rng.random(len(users)) < 0.8, users % 50, rng.integers(50, size=len(users)))
    edges = np.column_stack([users, 50 * genres + (50 * rng.random(len(users)) ** 3).astype(int)])
    folder = tmp_path_factory.mktemp("purchases")
    return edges, train_on(edges, folder, folder / "store", node_types=["user", "item"], holdout=0.1)


def link_recalls(found, purchases, k):
    """Return each user's recall, by link scores with that user's items left out."""
    edges, embeddings = purchases
    table = pq.read_table(embeddings.data_files)
    row_of = {key: row for row, key in enumerate(table["key"].to_pylist())}
    vectors = np.array(table["vector"].to_pylist(), "f")
    scores = vectors[:3000] @ vectors.T + np.load(embeddings.file(LINK_BIAS_FILE))
    scores[:, :3000] = -np.inf
    scores[edges[:, 0], [row_of[f"item:{item}"] for item in edges[:, 1]]] = -np.inf
    lists = lists_of(found)
    assert list(lists) == [f"user:{user}" for user in range(3000)]
    rows = [[row_of[key] for key in keys] for keys in lists.values()]
    written_scores = pq.read_table(found.data_files)["scores"].to_pylist()
    np.testing.assert_allclose(written_scores, np.take_along_axis(scores, np.array(rows), 1), atol=1e-4)
    return recalls(rows, scores, k)


def test_an_exact_search_is_the_same_for_any_threads_memory_and_shards(any_store, tmp_path):
    vectors = clustered(2500)
    vectors[100:150] = vectors[0]
    source = write_vectors(tmp_path / "vectors.parquet", vectors)
    found = feedmill.find_neighbours(source, store=any_store)
    lists = lists_of(found)
    assert recalls([lists[key] for key in range(2500)], cosines_of(vectors), 20).min() == 1
    assert (found.stats["exact"], found.stats["recall"]) == (1, 1)
    assert found.stats["coverage"] == len(np.unique(list(lists.values()))) / 2500
    assert all(row["scores"] == sorted(row["scores"], reverse=True) for row in rows_of(found))

    settings = {"source": source, "threads": 1, "memory": "60MB", "store": any_store, "name": "sharded"}
    sharded = run_sharded(feedmill.find_neighbours, 3, **settings)
    assert (len(sharded.data_files), rows_of(sharded), sharded.stats) == (3, rows_of(found), found.stats)


def test_links_leave_out_each_users_items_whether_held_out_or_not(store, purchases):
    found = feedmill.find_neighbours(purchases[1], score="link", of="user", among="item", unseen=True, store=store)
    assert link_recalls(found, purchases, 20).min() == 1


def test_approximate_links_reach_the_recall_for_hubs_too(store, purchases, approximate):
    settings = {"score": "link", "of": "user", "among": "item", "unseen": True, "k": 10, "store": store}
    found = run_sharded(feedmill.find_neighbours, 2, source=purchases[1], **settings)
    of_each = link_recalls(found, purchases, 10)
    degrees = np.bincount(purchases[0][:, 0])
    assert not found.stats["exact"]
    assert min(of_each.mean(), of_each[degrees > 20].mean(), of_each[degrees > 200].mean()) >= 0.95
    assert found.stats["recall"] == pytest.approx(of_each.mean(), abs=0.015)


@pytest.mark.parametrize(
    ("vectors", "k"),
    [
        (clustered(4000), 20),
        (clustered(4000), 1),
        (clustered(4000), 150),
        (np.random.default_rng(0).standard_normal((3000, 64), "f"), 20),
        (np.repeat(clustered(30), 100, axis=0), 20),
    ],
    ids=["clusters", "one neighbour", "more than a cluster has", "no structure", "repeats"],
)
def test_the_search_tunes_itself_and_reports_its_true_recall(store, tmp_path, approximate, vectors, k):
    found = feedmill.find_neighbours(write_vectors(tmp_path / "vectors.parquet", vectors), k=k, store=store)
    lists = lists_of(found)
    recall = recalls([lists[key] for key in range(len(vectors))], cosines_of(vectors), k).mean()
    assert recall >= 0.95
    assert found.stats["recall"] == pytest.approx(recall, abs=0.02)


def test_a_key_in_a_small_cluster_still_gets_a_whole_list_and_poor_lists_are_rejected(
    store, tmp_path, approximate, monkeypatch
):
    monkeypatch.setattr(job, "tune_probes", lambda searcher, list_count: {0: 1})
    source = write_vectors(tmp_path / "vectors.parquet", clustered(3000))
    with pytest.raises(feedmill.CheckError, match=r"recall is 0\.\d+, below the limit of 0.9") as caught:
        feedmill.find_neighbours(source, k=30, store=store)
    assert caught.value.reference["stats"]["short_lists"] == 0


def test_vectors_that_have_collapsed_are_rejected(store, tmp_path):
    feedmill.find_neighbours(write_vectors(tmp_path / "vectors.parquet", clustered(1000)), store=store)
    with pytest.raises(feedmill.CheckError, match="coverage fell"):
        feedmill.find_neighbours(write_vectors(tmp_path / "vectors.parquet", np.ones((1000, 16))), store=store)


def test_the_report_shows_lists_and_keys_stay_text(store, write):
    found = feedmill.find_neighbours(write("vectors", "<b>a</b> 1 0\nb 3 4\nc 0 1\n"), store=store)
    page = report_of(store, found)
    assert page["Some neighbours"].rows[1] == ["<b>a</b>", "b (0.60), c (0.00)"]
    assert "svg" in page["Score of the best neighbour"].texts
    assert page["Recall"].caption == "The search was exact."
