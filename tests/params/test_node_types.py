"""A table of one node type, and one that is normalised."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import feedmill
from feedmill.errors import DataError, SettingsError


def test_one_type_is_loaded_without_its_prefix_and_the_others_are_counted(swap, served):
    table = swap("user:7 1 2\nitem:7 3 4\nitems:8 5 6\nitem 7 8\nuser:ann nan 1\nitem:9 5 6\n", node_type="item")
    assert served([7, 8, 9]) == [[3, 4], None, [5, 6]]
    assert (table.stats["keys"], table.stats["bad_rows"]) == (2, 0)
    assert [(it["what"], it["count"]) for it in table.manifest.reading["skipped"]] == [("rows of other node types", 4)]


def test_only_the_first_colon_ends_the_type_and_other_types_may_have_other_widths(store, served, tmp_path):
    rows = {"key": ["user:1", "user:2", "page:http://a"], "vector": [[1.0], [2.0], [3.0, 4.0]]}
    pq.write_table(pa.table(rows), tmp_path / "vectors.parquet")
    feedmill.swap_params(tmp_path / "vectors.parquet", node_type="page", store=store, name="table")
    assert served(["http://a", "1"]) == [[3, 4], None]


def test_a_bad_row_of_the_type_is_named_by_its_line(swap):
    with pytest.raises(DataError, match="line 3: expected a finite float32"):
        swap("user:1 1 2\nitem:1 1 2\nitem:2 inf 2\n", node_type="item", normalise=True)


@pytest.mark.parametrize("source", [(["user:1"], [[0.5]]), ([1], [[0.5]])])
def test_a_base_with_no_row_of_the_type_is_refused(store, source):
    with pytest.raises(DataError, match='No key of the source starts with "item:"'):
        feedmill.swap_params(source, node_type="item", store=store)


def test_a_key_to_delete_may_have_the_prefix_or_not(swap, served, write):
    swap("item:a 1\nitem:b 2\nitem:c 3\n", node_type="item")
    deletes = write("deletes", "item:a\nb\nuser:c\n")
    swap("item:d 4\nuser:c 5\n", node_type="item", mode="delta", deletes=deletes)
    assert served(["a", "b", "c", "d"]) == [None, None, [3], [4]]


def test_a_delta_of_users_does_not_overwrite_the_items_with_the_same_ids(swap, served):
    swap("item:1 1\n", node_type="item")
    swap("2 2\n", mode="delta")
    with pytest.raises(SettingsError, match="cannot change node_type, which is item"):
        swap("user:1 9\nitem:1 3\n", node_type="user", mode="delta")
    assert served([1, 2]) == [[1], [2]]


def test_a_delta_that_forgets_node_type_is_refused(swap, served, write):
    swap("item:a 1\n", node_type="item")
    with pytest.raises(SettingsError, match='Set node_type="item"'):
        swap("item:a 2\n", mode="delta")
    with pytest.raises(SettingsError, match='Set node_type="item"'):
        swap("b 2\n", mode="delta", deletes=write("deletes", "item:a\n"))
    swap("a 3\nhttp://b 4\n", mode="delta")
    assert served(["a", "http://b", "item:a"]) == [[3], [4], None]


def test_every_delta_to_a_normalised_table_is_normalised(swap, served):
    swap("1 3 4\n2 0 0\n3 3e38 0\n", normalise=True)
    swap("4 0 -1e-30\n", mode="delta")
    assert np.array(served([1, 2, 3, 4])) == pytest.approx(np.array([[0.6, 0.8], [0, 0], [1, 0], [0, -1]]))


def test_a_delta_cannot_start_to_normalise(swap):
    swap("1 3 4\n")
    with pytest.raises(SettingsError, match="cannot change normalise"):
        swap("2 3 4\n", mode="delta", normalise=True)
