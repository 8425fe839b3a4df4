"""Which columns are the ends and the weight, in text and in tables alike."""

import io

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import csv

import feedmill
from feedmill.errors import DataError, SettingsError
from tests.graph.artifacts import arcs_of


def as_parquet(text):
    file = io.BytesIO()
    pq.write_table(csv.read_csv(pa.py_buffer(text.encode())), file)
    return file.getvalue()


@pytest.fixture(params=[str, as_parquet], ids=["text", "parquet"])
def saved(request):
    """Return a function that makes a file's content of CSV."""
    return request.param


@pytest.mark.parametrize("name", ["Weight", "weights", "score", "rating", "count"])
def test_a_column_that_says_how_strong_a_tie_is_gives_the_weights(arcs, saved, name):
    assert arcs(saved(f"ts,src,dst,{name}\n1700000000,1,2,5\n1700000009,2,3,1\n")) == {(1, 2): 5, (2, 3): 1}


@pytest.mark.parametrize("name", ["timestamp", "year", "order_id", "type", "created_at"])
def test_numbers_that_are_no_amounts_are_skipped(arcs, saved, name):
    assert arcs(saved(f"src,dst,{name}\n1,2,1999\n2,3,2001\n")) == {(1, 2): None, (2, 3): None}


def test_any_other_numbers_are_asked_about(arcs, saved):
    content = saved("src,dst,distance\n1,2,0.5\n2,3,4\n")
    with pytest.raises(
        SettingsError, match=r'columns=\["src", "dst", "distance"\] if it is, or columns=\["src", "dst"\]'
    ):
        arcs(content)
    assert arcs(content, columns=["src", "dst", "distance"]) == {(1, 2): 0.5, (2, 3): 4}
    assert arcs(content, columns=["src", "dst"]) == {(1, 2): None, (2, 3): None}


@pytest.mark.parametrize("names", ["userId,movieId", "author,paper", "customer_id,product_id"])
@pytest.mark.parametrize("rows_before", [0, 500])
def test_unlike_ends_that_share_an_id_need_node_types(arcs, saved, names, rows_before):
    apart = names + "\n" + "".join(f"{row},{row + 10**6}\n" for row in range(rows_before + 2))
    assert len(arcs(saved(apart))) == rows_before + 2
    content = saved(apart + "7,1\n")
    with pytest.raises(
        SettingsError, match=r'node_types=\["\w+", "\w+"\] to keep them apart, or node_types=\["node"\]'
    ):
        arcs(content)
    assert ("a:7", "b:1") in arcs(content, node_types=["a", "b"])
    assert (7, 1) in arcs(content, node_types=["node"])


@pytest.mark.parametrize("names", ["user_id,friend_id", "citing,cited", "a,b", "protein1,protein2", "payer,payee"])
def test_ends_of_one_kind_are_not_asked_about(arcs, saved, names):
    assert arcs(saved(f"{names}\n1,2\n2,1\n")).keys() == {(1, 2), (2, 1)}


def test_a_relation_and_a_row_number_are_no_ends(arcs, saved):
    expected = {("ann", "bob"), ("bob", "cy"), ("cy", "ann")}
    assert arcs(saved("subject,predicate,object\nann,likes,bob\nbob,knows,cy\ncy,likes,ann\n")).keys() == expected
    assert arcs(saved("id,payer_id,payee_id\n1,ann,bob\n2,bob,cy\n3,cy,ann\n")).keys() == expected
    assert arcs("ann\tlikes\tbob\nbob\tlikes\tcy\ncy\tlikes\tann\n").keys() == expected
    numbered = "h,r,t\n" + "".join(f"{node % 50},{node % 3},{node * 7 % 50}\n" for node in range(100))
    with pytest.raises(SettingsError, match="could be a relation"):
        arcs(saved(numbered))


def test_files_with_the_same_names_are_read_alike_in_any_order(arcs, saved):
    assert arcs(saved("citing,cited\n1,2\n2,3\n"), saved("cited,citing\n4,3\n")).keys() == {(1, 2), (2, 3), (3, 4)}


def test_a_header_in_the_first_part_holds_for_the_others(arcs):
    assert arcs("target,source,score\n2,1,5\n", "3,2,7\n4,3,1\n") == {(1, 2): 5, (2, 3): 7, (3, 4): 1}


def test_folders_are_columns(store, write, tmp_path, saved):
    def arcs(folder, **settings):
        return arcs_of(feedmill.build_graph(tmp_path / folder, directed=True, store=store, **settings))

    for user in (1, 2):
        write(f"by_user/day=3/user_id={user}/part", saved("item_id,rating\n1,5\n"))
    assert arcs("by_user", node_types=["u", "i"]) == {("u:1", "i:1"): 5, ("u:2", "i:1"): 5}
    assert arcs("by_user", columns=["day", "item_id"], node_types=["node"]) == {(3, 1): None}
    with pytest.raises(SettingsError, match="node_types"):
        arcs("by_user")
    write("by_origin/source=web/part", saved("citing,cited\n1,2\n"))
    assert arcs("by_origin") == {(1, 2): None}


def test_the_manifest_says_how_each_file_was_read(store, write):
    def form_of(text, **settings):
        [form] = feedmill.build_graph(write("edges", text), store=store, **settings).manifest.reading["forms"]
        return form["format"], form["notes"], dict(form["columns"])

    columns = {"year": "skipped", "dst": "target", "src": "source", "score": "weight"}
    assert form_of("year,dst,src,score\n1999,2,1,5\n")[2] == columns
    assert form_of(as_parquet("year,dst,src,score\n1999,2,1,5\n")) == ("Parquet", [], columns)
    assert form_of("% sym unweighted\n1 2\n") == ("KONECT", ["symmetric", "unweighted"], {"0": "source", "1": "target"})
    assert form_of("1 2 {'weight': 2}\n")[:2] == ("networkx edge list", ["weighted by the attribute weight"])
    assert form_of("1 2 3\n", format="adjacency")[0] == "adjacency lists"


def test_attributes(arcs):
    text = "1 2 {'weight': 4, 'capacity': 9}\n2 3 {}\n"
    assert arcs(text) == {(1, 2): 4, (2, 3): 1}
    assert arcs(text, columns=[1, 0, "capacity"]) == {(2, 1): 9, (3, 2): 1}
    assert arcs(text, columns=[0, 1]) == {(1, 2): None, (2, 3): None}
    assert arcs(text + "3 4\n3 4 {'weight': 'heavy'}\n3 4 {'weight'\n", max_bad_rows=3) == arcs(text)
    with pytest.raises(SettingsError, match=r'columns=\[0, 1, "weight"\]'):
        arcs("2 3 {}\n" * 300 + text)
    with pytest.raises(DataError, match="a delimiter that no id holds"):
        arcs("(0, 0) (0, 1) {}\n")


def test_an_empty_column_of_weights_is_asked_about(arcs):
    with pytest.raises(SettingsError, match=r'columns=\["src", "dst"\]'):
        arcs("src,dst,weight\n1,2,\n2,3,\n")
