import gzip
import random
from collections import Counter
from decimal import Decimal

import networkx as nx
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import feedmill
from feedmill.errors import DataError, SettingsError
from feedmill.graph import csr
from feedmill.graph.alias import alias_table
from tests.support import contents, rejects_of


def ids_of(graph):
    return pq.read_table(graph.path / "nodes.parquet")["id"].to_pylist()


def arcs_of(graph):
    """Return the weight of each (source id, target id), or None where there are no weights."""
    ids, indptr, indices = ids_of(graph), np.load(graph.path / "indptr.npy"), np.load(graph.path / "indices.npy")
    sources = np.repeat(np.arange(len(ids)), np.diff(indptr))
    assert (np.diff(sources * len(ids) + indices) > 0).all()
    weights = np.load(graph.path / "weights.npy").tolist() if graph.details["weighted"] else [None] * len(indices)
    return {
        (ids[source], ids[target]): weight for source, target, weight in zip(sources, indices, weights, strict=True)
    }


ID_KINDS = {
    "dense": lambda rng: rng.randrange(3, 80),
    "sparse": lambda rng: rng.randrange(60) * 70_000_000,
    "unsigned": lambda rng: 2**64 - 1 - rng.randrange(60) * 2**58,
    "signed": lambda rng: rng.randrange(-30, 30) * 2**57,
    "small and large": lambda rng: rng.choice([rng.randrange(20)] * 40 + [2**40 + rng.randrange(5)]),
    "ten digits": lambda rng: rng.choice([10**8, 10**9, 2**32 - 3, 10**10 - 3]) + rng.randrange(-3, 6),
    "long": lambda rng: "https://example.org/" + "a" * rng.randrange(40) + rng.choice("bc"),
    "text": lambda rng: rng.choice(["", "0", "00", "节点"]) + str(rng.randrange(15)),
}


@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize("kind", ID_KINDS)
def test_the_graph_is_networkxs(store, write, kind, directed):
    rng = random.Random(0)
    edges = [(ID_KINDS[kind](rng), ID_KINDS[kind](rng)) for _ in range(600)]
    files = [write(f"edges-{at}", "".join(f"{a} {b}\n" for a, b in edges[at::40])) for at in range(40)]
    graph = feedmill.build_graph(files, directed=directed, store=store)
    expected = (nx.DiGraph if directed else nx.Graph)(edges)
    assert arcs_of(graph).keys() == set(expected.to_directed().edges)
    assert ids_of(graph) == sorted(expected.nodes)
    counts = expected.number_of_edges(), 600 - expected.number_of_edges(), nx.number_of_selfloops(expected)
    assert (graph.stats["edges"], graph.stats["repeated_edges"], graph.stats["self_loops"]) == counts
    classes = Counter(len(expected[node]).bit_length() for node in expected)
    assert graph.stats["degree_histogram"] == [classes[bits] for bits in range(max(classes) + 1)]


@pytest.mark.parametrize("seed", range(12))
def test_random_lists_follow_the_rules_for_weights(store, write, monkeypatch, seed):
    monkeypatch.setattr(csr, "_KEY_BITS", 64 if seed < 8 else 0)  # As if the graph were too large for the fast sort.
    rng = random.Random(seed)
    directed, counting, weighted = seed % 2 == 0, seed % 4 < 2, seed % 3 > 0
    nodes = rng.choice([3, 12, 90])
    rows = [(rng.randrange(nodes), rng.randrange(nodes), rng.randrange(3) if weighted else 1) for _ in range(150)]
    listed = {}
    for a, b, weight in rows:
        if weight:
            listed.setdefault((a, b), []).append(weight)
    expected = {}
    for (a, b), there in listed.items():
        back = [] if directed or a == b else listed.get((b, a), [])
        total = there[0] if len(there) == 1 and there == back and not counting else sum(there + back)
        expected |= dict.fromkeys([(a, b)] if directed else [(a, b), (b, a)], total if weighted or counting else None)
    source = write("edges", "".join(f"{a} {b} {weight if weighted else ''}\n" for a, b, weight in rows))
    graph = feedmill.build_graph(source, directed=directed, duplicates="count" if counting else "merge", store=store)
    assert arcs_of(graph) == expected
    assert ids_of(graph) == sorted({node for row in rows for node in row[:2]})


def test_the_rules_for_weights(store, write):
    edges = write("edges", "1 2 0.5\n1 2 0.25\n3 4 2\n4 3 2\n5 6 1\n6 5 3\n7 7 4\n8 9 0\n")
    graph = feedmill.build_graph(edges, store=store)
    one_way = {(1, 2): 0.75, (3, 4): 2, (5, 6): 4, (7, 7): 4}
    assert arcs_of(graph) == one_way | {(b, a): weight for (a, b), weight in one_way.items()}
    assert (graph.stats["zero_weight_edges"], graph.stats["dead_ends"]) == (1, 2)


@pytest.mark.parametrize("prefix", ["", "n"])
def test_a_large_build_is_the_same_for_any_threads_and_memory(store, write, caplog, prefix):
    rng = np.random.default_rng(1)
    # Ids in order of popularity, and for integers spread over more nodes than a bucket can span.
    ends = (rng.random((250_000, 2)) ** 3 * (5_000 if prefix else 300_000)).astype(int)
    edges = np.c_[ends, rng.integers(1, 3000, len(ends))].tolist()
    source = write("edges", "".join(f"{prefix}{a},{prefix}{b},{weight}\n" for a, b, weight in edges))
    graph = feedmill.build_graph(source, store=store)
    with caplog.at_level("INFO", "feedmill"):
        small = feedmill.build_graph(source, store=store, reuse=False, threads=3, memory="9MB")
    assert caplog.text.count("spilling") == 2
    assert contents(small) == contents(graph)
    expected = Counter()
    for a, b, weight in edges:
        expected[(f"n{a}", f"n{b}") if prefix else (a, b)] += weight
    assert arcs_of(feedmill.build_graph(source, directed=True, store=store)) == expected


def test_alias_tables_give_each_choice_its_share():
    rng = np.random.default_rng(0)
    groups = [rng.random(size) ** power + 1e-9 for size in (0, 1, 2, 3, 7, 500) for power in (0, 1, 9)]
    weights, offsets = np.concatenate(groups).astype(np.float32), np.cumsum([0, *map(len, groups)])
    thresholds, own, other = alias_table(offsets, np.arange(len(weights), dtype=np.int32), weights).T
    shares = np.bincount(own, thresholds / 2**32) + np.bincount(other, 1 - thresholds / 2**32, len(weights))
    assert np.allclose(shares, np.concatenate([it / it.mean() for it in groups if len(it)]), rtol=1e-6, atol=1e-7)


def test_a_hub_that_cannot_be_sorted_in_memory_is_refused(store, write):
    star = write("edges", "".join(f"0 {leaf % 1000}\n" for leaf in range(200_000)))
    with pytest.raises(SettingsError, match=r"busiest nodes needs about \d+ MB"):
        feedmill.build_graph(star, memory="2MB", store=store)


def test_many_nodes_with_few_edges(store, write):
    graph = feedmill.build_graph(write("edges", "0 299999\n65536 131072\n"), num_nodes=300_000, store=store)
    assert arcs_of(graph).keys() == {(0, 299999), (299999, 0), (65536, 131072), (131072, 65536)}
    assert graph.stats["degree_histogram"] == [299_996, 4]


def test_ids_that_no_integer_type_holds_together_are_text(store, write):
    graph = feedmill.build_graph(write("edges", f"-1 {2**64 - 1}\n"), store=store)
    assert ids_of(graph) == ["-1", str(2**64 - 1)]


def test_node_types_keep_two_id_spaces_apart(store, write):
    def build(text, node_types=("user", "item")):
        return feedmill.build_graph(write("edges", text), directed=True, node_types=node_types, store=store)

    graph = build("who,what\n42,42\n7,42\n42,100\n")
    assert ids_of(graph) == ["user:7", "user:42", "item:42", "item:100"]
    assert arcs_of(graph).keys() == {("user:42", "item:42"), ("user:7", "item:42"), ("user:42", "item:100")}
    assert arcs_of(build("ann,007\nbob,7\n")).keys() == {("user:ann", "item:007"), ("user:bob", "item:7")}
    assert ids_of(build("1,2\n2,1\n", ("user", "user"))) == ["user:1", "user:2"]
    with pytest.raises(SettingsError, match="node_types"):
        build("1,2\n", ("user", "user:1"))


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
    for rows in ("1,2\n" * 30 + "2,cy\n", "0001,9304\n", "1.0,2.0\n"):
        with pytest.raises(SettingsError, match=r"edges line 1: .* could be a header or an edge.* Set header"):
            arcs(f"citing,cited\n{rows}")
        assert arcs(f"citing,cited\n{rows}", header=True) == arcs(rows)
        assert arcs(f"Citations\nciting,cited\n{rows}", header=True) == arcs(rows)
        assert ("citing", "cited") in arcs(f"citing,cited\n{rows}", header=False)
    assert arcs("WEIGHT,from,to\n2,a,b\n") == arcs("x,y,n\nb,a,2\n", columns=["y", "x", "n"]) == {("a", "b"): 2}
    with pytest.raises(SettingsError, match="Unix times"):
        arcs("1 2 1700000000\n")
    assert arcs("1 2 1700000000\n", columns=[0, 1]) == {(1, 2): None}


def test_what_could_be_misread_among_text_ids_is_asked_about(store, write, caplog):
    tags = write("tags", "ann #ai\n#ai #ml\n")
    with pytest.raises(SettingsError, match='"#ai" starts as a comment'):
        feedmill.build_graph(tags, store=store)
    assert [feedmill.build_graph(tags, comments=it, store=store).stats["edges"] for it in (False, True)] == [2, 1]
    with pytest.raises(DataError, match="line 3: the header stands here again"):
        feedmill.build_graph(write("joined", "src,dst\n1,2\nsrc,dst\n2,3\n"), store=store)
    with pytest.raises(DataError, match="line 2: this looks like a header"):
        feedmill.build_graph(write("titled", "My graph\nfrom to\nann bob\n"), store=store)
    feedmill.build_graph(write("floats", "1,2\n2,3.0\n"), store=store)
    assert '"3.0" is not' in caplog.text


def test_a_part_with_only_a_header_adds_no_edge(store, write):
    parts = [write("part-0", "left,right\n"), write("part-1", "left,right\n1,2\n")]
    assert ids_of(feedmill.build_graph(parts, store=store)) == [1, 2]


def test_with_num_nodes_ids_are_node_numbers(store, write):
    graph = feedmill.build_graph(write("edges", "1 3\n"), num_nodes=5, store=store)
    assert (ids_of(graph), np.load(graph.path / "indptr.npy").tolist()) == ([0, 1, 2, 3, 4], [0, 0, 1, 1, 2, 2])
    with pytest.raises(DataError, match="line 2: expected node numbers from 0 to 4"):
        feedmill.build_graph(write("edges", "1 3\n5 0\n"), num_nodes=5, store=store)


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
    with pytest.raises(DataError, match='found "0,5"'):
        feedmill.build_graph(write("edges", text), store=store)


def test_files_must_agree_on_having_weights(store, write):
    with pytest.raises(DataError, match=r"a has weights, but .*b has none"):
        feedmill.build_graph([write("a", "1 2 3\n"), write("b", "1 2\n")], store=store)


def test_gnutella(store, public_data):
    stats = feedmill.build_graph(public_data / "graphs/p2p-Gnutella08.edgelist", directed=True, store=store).stats
    assert (stats["nodes"], stats["edges"], stats["dead_ends"]) == (6301, 20777, 3836)


def test_a_bad_row_leaves_no_node_behind(store, write):
    graph = feedmill.build_graph(write("edges", "1,2,1\nann,9,-1\n"), max_bad_rows=1, store=store)
    assert ids_of(graph) == [1, 2]
