"""Each kind of source, and the settings that a source cannot meet."""

import sys

import numpy as np
import pytest

import feedmill
from feedmill.errors import DataError, SettingsError
from tests.neighbours.support import cosines_of, lists_of, train_on, write_vectors
from tests.support import SAMPLES

CORNERS = [[1, 0], [1, 0.5], [0, 1]]


@pytest.fixture
def nearest(store):
    """Return each key's one nearest neighbour."""

    def nearest(source, **settings):
        return {
            key: best
            for key, (best,) in lists_of(feedmill.find_neighbours(source, k=1, store=store, **settings)).items()
        }

    return nearest


@pytest.mark.parametrize(
    "keys",
    [[-5, 2**62, 7], np.array([2**64 - 1, 0, 7], np.uint64), ["007", "7", "é"]],
    ids=["signed", "unsigned", "text"],
)
def test_keys_stay_as_they_are(nearest, tmp_path, keys):
    first, second, third = keys
    source = write_vectors(tmp_path / "vectors.parquet", CORNERS, keys)
    assert nearest(source) == {first: second, second: first, third: second}


def test_a_missing_key_among_integers_is_refused_but_among_words_is_a_word(nearest, write):
    with pytest.raises(DataError, match='Most keys are integers, but "NULL" is not'):
        nearest(write("vectors", "1 1 0.5\nNULL 1 0.25\n3 0.5 1\n"))
    assert nearest(write("vectors", "1 1 0.5\nNULL 1 0.25\nc 0.5 1\n"))["1"] == "NULL"


def test_the_columns_of_text_can_be_chosen(nearest, write):
    source = write("vectors.csv", "year,title,e0,e1\n1999,a,1,0\n1999,b,1,0.5\n2005,c,0,1\n")
    assert nearest(source, key_column="title", vector_column="e*") == {"a": "b", "b": "a", "c": "b"}


def test_zeros_bad_rows_and_repeats_are_counted_and_lists_may_be_short(store, write):
    source = write("vectors", "1 1 0\n2 0 0\n3 nan 1\n4 1 0\n5 1e-30 1e-30\n4 0 3e38\n")
    with pytest.raises(DataError, match="line 3: expected a finite float32"):
        feedmill.find_neighbours(source, store=store)
    found = feedmill.find_neighbours(source, max_bad_rows=1, store=store)
    assert {key: sorted(keys) for key, keys in lists_of(found).items()} == {1: [4, 5], 4: [1, 5], 5: [1, 4]}
    assert [found.stats[name] for name in ("rows_in", "bad_rows", "zero_vectors", "short_lists")] == [6, 1, 1, 3]
    assert [skipped["count"] for skipped in found.manifest.reading["skipped"]] == [1, 1]


def test_a_table_is_searched_as_it_is_served(any_store):
    table = {"store": any_store, "name": "table"}
    feedmill.swap_params((["a", "b", "c", "gone"], [[1, 0], [-1, 0], [0, 1], [1, 0]]), **table)
    feedmill.swap_params((["b"], [[1, 0.5]]), deletes=(["gone"], 0), mode="delta", **table)
    found = feedmill.find_neighbours("artifact://table", store=any_store)
    assert lists_of(found) == {"a": ["b", "c"], "b": ["a", "c"], "c": ["b", "a"]}


def test_a_tables_slots_are_its_node_types(store, nearest):
    table = feedmill.swap_params(([7, 7, 2**63], [1, 20, 20], CORNERS), store=store)
    assert nearest(table, among="20") == {"1:7": "20:7", "20:7": f"20:{2**63}", f"20:{2**63}": "20:7"}


def test_paddles_counters_and_linear_weight_are_no_part_of_the_vector(store, write, nearest):
    rows = "1 0 0 0 900 9 5 0 1 0 0\n2 0 0 0 1 0 0 0 1 0.5 0\n3 0 0 0 900 9 5 0 0 1 0\n4 0 0 0 900 9 5 0\n"
    table = feedmill.swap_params(write("dump", rows), format="paddle", embedx_dim=2, store=store)
    assert nearest(table) == {1: 2, 2: 1, 3: 2}


def test_an_albums_embeddings(store, nearest):
    vectors = np.random.default_rng(0).standard_normal((12, 4))
    rows = iter(vectors)

    def annotate(pictures):
        return {"_embedding": np.array([next(rows) for _ in pictures], "f")}

    album = feedmill.augment_album(SAMPLES / "album", crop=8, annotate=annotate, threads=1, store=store)
    assert nearest(album) == dict(enumerate(cosines_of(vectors).argmax(axis=1)))


def test_a_graph_of_one_type_has_no_prefixes(store, tmp_path, nearest):
    embeddings = train_on([[1, 2], [2, 3]], tmp_path, store, node_types=["user"])
    found = feedmill.find_neighbours(embeddings, of="user", score="link", unseen=True, store=store)
    assert lists_of(found) == {1: [3], 2: [], 3: [1]}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"score": "link"}, 'Say which links to rank, as with of="user" and among="item"'),
        ({"among": "items"}, 'start with "items:", but there are none. The first key is "user:1"'),
        ({"key_column": "id"}, "no columns to choose"),
    ],
)
def test_settings_that_do_not_fit_the_embeddings(store, tmp_path, settings, message):
    embeddings = train_on([[1, 1], [1, 2]], tmp_path, store, node_types=["user", "item"])
    with pytest.raises((SettingsError, DataError), match=message):
        feedmill.find_neighbours(embeddings, store=store, **settings)


def test_links_and_unseen_need_what_only_a_graph_gives(store, write):
    with pytest.raises(SettingsError, match="must be one artifact of train_embeddings"):
        feedmill.find_neighbours(write("vectors", "1 0.5 1\n"), score="link", store=store)
    walks = feedmill.sample_walks(walkpath_files=write("walks", "1\t2\t3\n"), store=store)
    with pytest.raises(SettingsError, match="walks that came with no graph"):
        feedmill.find_neighbours(feedmill.train_embeddings(walks, dim=4, store=store), unseen=True, store=store)


def test_artifacts_with_no_vectors_name_the_missing_step(store):
    graph = feedmill.build_graph(SAMPLES / "edges.tsv", store=store)
    for source in (graph, feedmill.sample_walks(graph, store=store)):
        with pytest.raises(SettingsError, match="Give the artifact of train_embeddings"):
            feedmill.find_neighbours(source, store=store)
    with pytest.raises(DataError, match="Give augment_album a model"):
        feedmill.find_neighbours(feedmill.augment_album(SAMPLES / "album", crop=8, store=store), store=store)


def test_only_zeros_are_refused(store, write):
    with pytest.raises(DataError, match="all zeros"):
        feedmill.find_neighbours(write("vectors", "a 0 0\nb 0 0\n"), store=store)


def test_without_faiss_the_error_names_the_extra(store, write, monkeypatch):
    monkeypatch.setitem(sys.modules, "faiss", None)
    with pytest.raises(SettingsError, match=r"pip install 'feedmill\[neighbours\]'"):
        feedmill.find_neighbours(write("vectors", "1 0.5 1\n"), store=store)
