"""How build_graph reads files: their formats, headers, columns and bad rows."""

import gzip
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import feedmill
from feedmill.errors import DataError, SettingsError
from tests.graph.artifacts import arcs_of, ids_of
from tests.support import rejects_of


def test_a_spark_folder_of_parquet_and_compressed_text(store, write, tmp_path):
    write("out/_SUCCESS", "")
    write("out/.part-0.crc", b"\0\1")
    pq.write_table(pa.table({"ts": [9], "dst": [2], "src": [1]}), tmp_path / "out/part-0.snappy.parquet")
    write("out/part-1.csv.gz", gzip.compress(b"src,dst\n2,3\n"))
    write("out/part-2.zst", pa.compress(b"3;4\n", "zstd", asbytes=True))
    graph = feedmill.build_graph(tmp_path / "out", directed=True, store=store)
    assert arcs_of(graph).keys() == {(1, 2), (2, 3), (3, 4)}


@pytest.fixture
def from_table(store, tmp_path):
    def build(table, **settings):
        pq.write_table(pa.table(table), tmp_path / "edges.parquet")
        return feedmill.build_graph(tmp_path / "edges.parquet", directed=True, store=store, **settings)

    return build


@pytest.mark.parametrize(
    "ids",
    [
        pa.array([1, 2], pa.int8()),
        pa.array([-5, 2**62]),
        pa.array([3, 2**64 - 1], pa.uint64()),
        pa.array(["1", "2"]),
        pa.array(["a\nb", "节点"], pa.string_view()),
        pa.array(["a", "b"]).dictionary_encode(),
    ],
    ids=lambda ids: str(ids.type),
)
def test_parquet_ids_come_back_as_they_were(from_table, ids):
    graph = from_table({"a": ids[:1], "b": ids[1:], "clicks": [3]})
    assert arcs_of(graph) == {tuple(ids.to_pylist()): None}


@pytest.mark.parametrize("weight", [2, 2.0, Decimal("2.00"), "2"])
def test_parquet_weights(from_table, weight):
    assert arcs_of(from_table({"a": [1], "b": [2], "Weight": [weight]})) == {(1, 2): 2}
    assert arcs_of(from_table({"n": [weight], "b": [2], "a": [1]}, columns=["a", 1, "n"])) == {(1, 2): 2}


def test_bad_rows_in_parquet(from_table):
    table = {"a": [1, None, 1, 1, 9, -1], "b": [2, 2, 3, 3, 1, 1], "weight": [1, 1, None, -1.0, 1, 1]}
    graph = from_table(table, num_nodes=4, max_bad_rows=5)
    assert arcs_of(graph) == {(1, 2): 1}
    assert [(row["line"], row["cause"][:18]) for row in rejects_of(graph)] == [
        (2, "an id is null"),
        (3, "expected a weight "),
        (4, "expected a weight "),
        (5, "expected node numb"),
        (6, "expected node numb"),
    ]
    with pytest.raises(DataError, match='source column "a" holds double'):
        from_table({"a": [1.0], "b": [2]})


@pytest.mark.parametrize(
    "text",
    [
        "1\t2\n2\t3",
        "\ufeff1,2\r\n\r\n,\r\n2,3\r\n",
        "# made by hand\n% twice\n  1   2 \n2\t3\n",
        "1\t2\n" * 30 + "2 3\n",
        '"Source";"Target"\n"1";"2"\n"2";"3"\n',
        "1\t2\t\n2\t3\t\n",
        "Who follows whom,\n\nfrom,to\n1,2\n2,3\n",
        "left, right\n1, 2\n2, 3\n",
        "id,target,source,year\n0,2,1,1999\n1,3,2,2001\n",
        ",a,b\n0,1,2\n1,2,3\n",
    ],
)
def test_edge_lists_as_people_save_them(store, write, text):
    assert arcs_of(feedmill.build_graph(write("edges", text), directed=True, store=store)) == {
        (1, 2): None,
        (2, 3): None,
    }


def test_headers_and_columns(store, write):
    def arcs(text, **settings):
        return arcs_of(feedmill.build_graph(write("edges", text), directed=True, store=store, **settings))

    assert arcs("ann\tNew York\n") == {("ann", "New York"): None}
    assert arcs("who,whom\nann,bob\n", header=True) == arcs("src,dst\nann,bob\n") == {("ann", "bob"): None}
    for rows in ("1,2\n" * 30 + "2,cy\n", "0001,9304\n", "1.5,2.5\n"):
        with pytest.raises(SettingsError, match=r"edges line 1: .* could be a header or an edge.*\nSet header"):
            arcs(f"citing,cited\n{rows}")
        assert arcs(f"citing,cited\n{rows}", header=True) == arcs(rows)
        assert arcs(f"Citations\nciting,cited\n{rows}", header=True) == arcs(rows)
        assert ("citing", "cited") in arcs(f"citing,cited\n{rows}", header=False)
    assert arcs("WEIGHT,from,to\n2,a,b\n") == arcs("x,y,n\nb,a,2\n", columns=["y", "x", "n"]) == {("a", "b"): 2}
    with pytest.raises(SettingsError, match="Unix times"):
        arcs("1 2 1700000000\n")
    assert arcs("1 2 1700000000\n", columns=[0, 1]) == {(1, 2): None}


def test_what_could_be_misread_among_text_ids_is_asked_about(store, write):
    tags = write("tags", "ann #ai\n#ai #ml\n")
    with pytest.raises(SettingsError, match='"#ai" starts as a comment'):
        feedmill.build_graph(tags, store=store)
    assert feedmill.build_graph(tags, comments=False, store=store).stats["edges"] == 2
    assert feedmill.build_graph(tags, comments=True, store=store).stats["edges"] == 1
    assert ids_of(feedmill.build_graph(write("joined", "src,dst\n1,2\nsrc,dst\n2,3\n"), store=store)) == [1, 2, 3]
    with pytest.raises(SettingsError, match="line 2: this looks like a header"):
        feedmill.build_graph(write("titled", "My graph\nfrom to\nann bob\n"), store=store)


def test_a_part_with_only_a_header_adds_no_edge(store, write):
    parts = [write("part-0", "left,right\n"), write("part-1", "left,right\n1,2\n")]
    assert ids_of(feedmill.build_graph(parts, store=store)) == [1, 2]


@pytest.mark.parametrize(
    "line", [b"1,2", b"1,2,-1", b"1,2,nan", b"1,2,1e39", b"1,2,", b",2,1", b"caf\xe9,2,1", b"1,2,3,4"]
)
def test_bad_rows(store, write, line):
    source = write("edges", b"1,2,1\n" + line + b"\n2,3,1\n")
    with pytest.raises(DataError, match="edges line 2: "):
        feedmill.build_graph(source, store=store)
    assert arcs_of(feedmill.build_graph(source, directed=True, max_bad_rows=1, store=store)) == {(1, 2): 1, (2, 3): 1}


@pytest.mark.parametrize("text", ["1;2;0,5\n", "1 2 0,5\n", "1\t2\t0,5\n"])
def test_a_decimal_comma_is_not_taken_for_a_separator(store, write, text):
    with pytest.raises(DataError, match="decimal"):
        feedmill.build_graph(write("edges", text), store=store)
    assert arcs_of(feedmill.build_graph(write("edges", text), decimal=",", store=store))[1, 2] == 0.5


def test_files_must_agree_on_having_weights(store, write):
    with pytest.raises(DataError, match=r"a has weights, but .*b has none"):
        feedmill.build_graph([write("a", "1 2 3\n"), write("b", "1 2\n")], store=store)


def test_a_bad_row_leaves_no_node_behind(store, write):
    graph = feedmill.build_graph(write("edges", "1,2,1\nann,9,-1\n"), max_bad_rows=1, store=store)
    assert ids_of(graph) == [1, 2]


def test_a_lone_row_of_words_is_an_edge_if_the_ids_are_text(store, write):
    parts = [write("part-0", "ann,bob\n"), write("part-1", "bob,cy\n,cy\ncy,dee\n")]
    graph = feedmill.build_graph(parts, directed=True, max_bad_rows=1, store=store)
    assert arcs_of(graph).keys() == {("ann", "bob"), ("bob", "cy"), ("cy", "dee")}
    assert (graph.stats["rows_in"], len(rejects_of(graph))) == (4, 1)
