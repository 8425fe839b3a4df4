"""Matrix Market, KONECT and SNAP files."""

import pytest

import feedmill
from feedmill.errors import DataError, SettingsError

SYMMETRIC = "%%MatrixMarket matrix coordinate integer symmetric\n"
GENERAL = "%%MatrixMarket matrix coordinate integer general\n"
SNAP = "# Directed graph (each unordered pair of nodes is saved once): g.txt\n# Nodes: 3 Edges: 2\n# From\tTo\n"


def test_a_symmetric_file_gives_both_arcs_and_each_loop_once(arcs, store, write):
    text = f"{SYMMETRIC}3 3 2\n2 1 5\n3 3 7\n"
    assert arcs(text) == arcs("% sym posweighted\n2 1 5\n3 3 7\n") == {(1, 2): 5, (2, 1): 5, (3, 3): 7}
    graph = feedmill.build_graph(write("g.mtx", text), directed=True, store=store)
    assert (graph.stats["edges"], graph.stats["repeated_edges"], graph.details["directed"]) == (3, 0, True)
    with pytest.raises(SettingsError, match=r"symmetric.*node_types"):
        arcs(text, node_types=["user", "item"])


def test_the_two_sides_of_a_bipartite_file_stay_apart(arcs):
    konect = "% bip unweighted\n% 2 2 1\n1 1 \n2 1 \n"
    assert arcs(konect).keys() == {("left:1", "right:1"), ("left:2", "right:1")}
    assert arcs(konect, node_types=["user", "tag"]).keys() == {("user:1", "tag:1"), ("user:2", "tag:1")}
    assert arcs(f"{GENERAL}1 2 1\n1 1 4\n") == {("row:1", "column:1"): 4}
    assert arcs(f"{GENERAL}1 2 1\n1 1 4\n", node_types=["node"]) == {(1, 1): 4}


@pytest.mark.parametrize("top", ["3 3 2\n", "%3 3 2\n", "% a note\n\n 3\t3  2\r\n", "% 3 3 2\n3 3 2\n"])
def test_the_size_is_found_wherever_it_stands(arcs, top):
    assert arcs(f"{GENERAL}{top}1 2 3\n3 1 1\n") == {(1, 2): 3, (3, 1): 1}
    with pytest.raises(DataError, match="announces 2 entries, but it has 1"):
        arcs(f"{GENERAL}{top}1 2 3\n")


def test_a_matrix_must_not_have_more_than_it_announces(arcs):
    with pytest.raises(DataError, match="announces 1 entries, but it has 2"):
        arcs(f"{GENERAL}3 3 1\n1 2 3\n3 1 1\n")
    with pytest.raises(DataError, match="announces 2 nodes, but the entries have 3"):
        arcs(f"{GENERAL}2 2 2\n1 2 3\n3 1 1\n")


@pytest.mark.parametrize(
    "tops", [("4 4 3", None, None), ("4 4 1", "4 4 1", "4 4 1"), ("4 4 3", "4 4 3", "4 4 3")], ids=str
)
def test_the_counts_hold_over_the_parts_of_a_file(arcs, tops):
    parts = [f"{SYMMETRIC}{top}\n" if top else "" for top in tops]
    parts = [f"{part}4 {node} 1\n" for node, part in enumerate(parts, 1)]
    assert arcs(*parts).keys() == {(4, 1), (4, 2), (4, 3), (1, 4), (2, 4), (3, 4)}
    with pytest.raises(DataError, match="announces"):
        arcs(parts[0], parts[1].removesuffix("4 2 1\n"), parts[2])


def test_files_must_agree_on_what_a_row_stands_for(arcs):
    symmetric = f"{SYMMETRIC}3 3 1\n2 1 1\n"
    for parts in ((symmetric, f"{GENERAL}3 3 1\n3 1 1\n"), ("3 1 1\n", symmetric), (symmetric, "3 1 1\n")):
        with pytest.raises(DataError, match="symmetric"):
            arcs(*parts)
        assert len(arcs(*parts, directed=False)) == 4
    with pytest.raises(DataError, match="bipartite"):
        arcs("% asym unweighted\n1 2\n", "% bip unweighted\n1 2\n")


def test_konects_columns(arcs):
    assert arcs("% asym unweighted\n1 2 1 1082008561\n1 2 1 1082123439\n") == {(1, 2): None}
    assert arcs("% asym positive\n1\t2 1  1082008561\n1\t2 2  1082123439\n") == {(1, 2): 3}
    assert arcs("% asym positive\n1 2\n") == {(1, 2): None}
    with pytest.raises(DataError, match="announces 3 entries"):
        arcs("% asym positive\n% 3 2 2\n1 2\n")


@pytest.mark.parametrize(
    "text",
    [
        "% asym signed\n1 2 -1\n",
        "% asym dynamic\n1 2 +1 5\n",
        "%%MatrixMarket matrix coordinate complex general\n2 2 1\n1 2 0.5 1\n",
        f"{GENERAL}2 2 3\n" + "1 2 -1\n" * 3,
        "1,2,-10\n1,2,4\n" * 3,
    ],
)
def test_values_with_a_sign_are_asked_about(arcs, text):
    with pytest.raises(SettingsError, match=r"columns=\[0, 1\]"):
        arcs(text)
    assert arcs(text, columns=[0, 1]) == {(1, 2): None}


def test_a_dense_matrix_is_named_with_the_way_in(arcs):
    with pytest.raises(DataError, match=r"dense matrix.*coo_array"):
        arcs("%%MatrixMarket matrix array real general\n2 2\n1\n0\n0\n1\n")


def test_snaps_count_of_edges_is_the_least_that_a_file_has(arcs):
    assert len(arcs(f"{SNAP}1\t2\n2\t3\n")) == 2
    assert len(arcs(f"{SNAP}1\t2\n2\t1\n2\t3\n3\t2\n")) == 4
    with pytest.raises(DataError, match="announces 2 entries, but it has 1"):
        arcs(f"{SNAP}1\t2\n")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("Pajek", "*Vertices 2\n*Edges\n1 2\n"),
        ("GML", "graph [\n  node [\n    id 1\n  ]\n]\n"),
        ("DOT", "digraph G {\n1 -> 2\n}\n"),
        ("DIMACS", "c roads\np sp 3 2\na 1 2 5\na 2 3 7\n"),
    ],
)
def test_a_format_that_is_not_read_is_named(arcs, name, text):
    with pytest.raises(DataError, match=f"is in the {name} format"):
        arcs(text)
