"""Adjacency lists, and edge lists that must not be taken for them."""

import pytest

import feedmill
from feedmill.errors import DataError, SettingsError
from tests.graph.artifacts import arcs_of, ids_of
from tests.support import rejects_of


@pytest.mark.parametrize("text", ["1 2 3\n2 3\n4\n", "1: 2 3\n2: 3\n4:\n", "# made by hand\n1,2,3\n2,3,\n4,,\n"])
def test_a_row_is_a_node_and_its_neighbours(store, write, text):
    graph = feedmill.build_graph(write("lists", text), format="adjacency", directed=True, store=store)
    assert (arcs_of(graph).keys(), ids_of(graph)) == ({(1, 2), (1, 3), (2, 3)}, [1, 2, 3, 4])
    assert (graph.stats["rows_in"], graph.stats["zero_weight_edges"]) == (3, 0)


def test_a_row_with_a_bad_id_leaves_no_node_behind(store, write):
    lists = write("lists", "1,2\n7,8,,9\n5\nNULL,6\n2,3.0\n")
    graph = feedmill.build_graph(lists, format="adjacency", directed=True, max_bad_rows=2, store=store)
    assert (arcs_of(graph).keys(), ids_of(graph)) == ({(1, 2), (2, 3)}, [1, 2, 3, 5])
    assert [row["line"] for row in rejects_of(graph)] == [2, 4]


def test_neighbours_may_be_of_another_type(arcs):
    assert arcs("1 1 2\n", format="adjacency", node_types=["u", "i"]).keys() == {("u:1", "i:1"), ("u:1", "i:2")}


@pytest.mark.parametrize(
    "text",
    [
        "1 2 3\n2 1 3\n3 1 2\n",
        "0 17 93 4\n1 80 5 61\n2 33 70 88\n",
        "ann bob cy dee\nbob ann\ncy ann bob\ndee ann\n",
        "1: 2\n2: 3\n",
    ],
)
def test_what_could_be_adjacency_lists_is_asked_about(arcs, text):
    with pytest.raises(SettingsError, match='format="adjacency"'):
        arcs(text)


@pytest.mark.parametrize(
    "text",
    ["1 2 1\n2 3 1\n3 1 1\n", "1 2 5\n2 3 1\n", "1 20 5 1999\n2 30 4 2001\n3 10 1 2001\n", "1 2 0.5 7\n2 3 1 8\n"],
)
def test_weighted_edges_from_distinct_sources_are_edges(arcs, text):
    rows = [line.split() for line in text.splitlines()]
    assert arcs(text) == {(int(row[0]), int(row[1])): float(row[2]) for row in rows}


@pytest.mark.parametrize("format", ["edges", "adjacency"])
@pytest.mark.parametrize("neighbours", ["2,3,4", "2 3 4", "[2, 3]"])
def test_neighbours_in_one_cell_do_not_become_one_id(arcs, format, neighbours):
    with pytest.raises(DataError, match="adjacency"):
        arcs(f"1\t{neighbours}\n5\t{neighbours}\n", format=format)
