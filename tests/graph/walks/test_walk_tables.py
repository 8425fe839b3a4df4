"""Ready-made walks in a table's column of lists."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import feather, orc

import feedmill
from feedmill.errors import AmbiguousInputError, DataError
from tests.graph.artifacts import walks_of
from tests.support import rejects_of


@pytest.fixture
def sample(store, tmp_path):
    def sample(columns, source=None, save=pq.write_table, **settings):
        save(pa.table(columns), tmp_path / "histories")
        return feedmill.sample_walks(source, walkpath_files=tmp_path / "histories", store=store, **settings)

    return sample


NUMBERS = [[3, 1], [2**40, 3], [-1, -1]]
WORDS = [["b", "007"], ["7", "b"], ["é", "a b"]]


@pytest.mark.parametrize(
    ("lists", "list_type", "save"),
    [
        (NUMBERS, pa.list_(pa.int64()), pq.write_table),
        (NUMBERS, pa.list_(pa.int64()), orc.write_table),
        (NUMBERS, pa.list_(pa.int64(), 2), pq.write_table),
        (NUMBERS, pa.list_view(pa.int64()), feather.write_feather),
        ([[3, 1], [200]], pa.large_list(pa.uint8()), pq.write_table),
        (WORDS, pa.list_(pa.string()), pq.write_table),
        (WORDS, pa.large_list(pa.string_view()), feather.write_feather),
        (WORDS, pa.list_(pa.dictionary(pa.int32(), pa.string())), pq.write_table),
    ],
)
def test_each_list_is_a_walk(sample, lists, list_type, save):
    walks = sample({"user": range(len(lists)), "items": pa.array(lists, list_type)}, save=save)
    assert walks_of(walks) == lists


def test_histories_train_item_vectors(store, sample):
    rng = np.random.default_rng(0)
    histories = [user % 10 * 20 + rng.integers(0, 20, rng.integers(0, 30)) for user in range(2000)]
    stats = feedmill.train_embeddings(sample({"history": histories}), dim=16, store=store).stats
    assert (stats["vectors"], stats["scored_on_holdout"]) == (200, 0)
    assert stats["link_auc"] > 0.95 > 0.6 > stats["popularity_auc"]


def test_empty_lists_are_rows_but_no_walks(store, tmp_path, write, sample):
    for part, lists in enumerate([[[], None], [None, [1, 2], [], [3]]]):
        pq.write_table(pa.table({"items": lists}), write(f"parts/{part}.parquet", ""))
    write("parts/2.txt", "2\t4\n")
    walks = feedmill.sample_walks(walkpath_files=tmp_path / "parts", store=store)
    assert (walks_of(walks), walks.stats["rows_in"], walks.stats["walks"]) == ([[1, 2], [3], [2, 4]], 7, 3)
    for settings in ({}, {"num_nodes": 3}, {"num_nodes": 3, "format": "pairs", "neg_sample_type": "unigram"}):
        with pytest.raises(DataError, match="Every list in walkpath_files is empty"):
            sample({"items": [[], None]}, **settings)


@pytest.mark.parametrize("nodes", ["any", "graph", "num_nodes"])
def test_a_list_with_a_bad_id_is_a_bad_row(store, write, sample, nodes):
    settings = {
        "any": {},
        "graph": {"source": feedmill.build_graph(write("edges", "0 1\n1 2\n"), store=store)},
        "num_nodes": {"num_nodes": 3},
    }[nodes]
    columns = {"items": [[], [1, 2], [2, None], [2, 9], [1]]}
    with pytest.raises(DataError, match="line 3: an id is null"):
        sample(columns, **settings)
    walks = sample(columns, max_bad_rows=2, **settings)
    assert walks_of(walks) == ([[1, 2], [2, 9], [1]] if nodes == "any" else [[1, 2], [1]])
    assert [row["line"] for row in rejects_of(walks)] == ([3] if nodes == "any" else [3, 4])


def test_a_null_is_named_and_not_the_good_id_before_it(sample):
    walks = sample({"items": [[1, None], [2, 3]]}, max_bad_rows=1)
    assert walks_of(walks) == [[2, 3]]
    assert [row["cause"] for row in rejects_of(walks)] == ["an id is null"]


def test_two_columns_of_lists_are_a_question(store, tmp_path, sample):
    columns = {"times": [[1700000000, 1700000009]], "items": [[1, 2]]}
    with pytest.raises(AmbiguousInputError, match="walkpath_column"):
        sample(columns)
    assert walks_of(sample(columns, walkpath_column="items")) == [[1, 2]]
    assert feedmill.SkipGramReader(tmp_path / "histories", walkpath_column="items").ids.tolist() == [1, 2]


@pytest.mark.parametrize(
    ("columns", "name", "message"),
    [
        ({"user": [1], "item": [2]}, None, "Group the rows first"),
        ({"items": [[1.5]]}, None, "where lists of integers or of text were expected"),
        ({"items": [[1]], "user": [1]}, "user", "where lists of integers or of text were expected"),
        ({"items": [[1]]}, "history", "has no column 'history'"),
    ],
)
def test_a_table_without_lists_of_ids_is_refused(sample, columns, name, message):
    with pytest.raises(DataError, match=message):
        sample(columns, walkpath_column=name)


def test_stored_node_numbers_are_not_taken_for_ids(store, communities):
    walks = feedmill.sample_walks(communities, walks_per_node=1, store=store)
    with pytest.raises(DataError, match="holds node numbers where ids were expected"):
        feedmill.sample_walks(walkpath_files=walks, store=store)
