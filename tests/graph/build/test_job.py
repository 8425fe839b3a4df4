"""The graph that build_graph makes of good rows."""

import random
from collections import Counter

import networkx as nx
import numpy as np
import pytest

import feedmill
from feedmill.errors import DataError, SettingsError
from feedmill.graph.build import csr
from tests.graph.artifacts import arcs_of, ids_of
from tests.support import contents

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
    files = [write(f"edges-{file}", "".join(f"{a} {b}\n" for a, b in edges[file::40])) for file in range(40)]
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
    if seed >= 8:  # As if the graph were too large for the fast sort.
        monkeypatch.setattr(csr, "index_fits", lambda key_bits, count: False)
    rng = random.Random(seed)
    directed = seed % 2 == 0
    counting = seed % 4 < 2
    weighted = seed % 3 > 0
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
        # The table of text ids takes 7 to 9.3 MB of this, by the process's hash seed.
        small = feedmill.build_graph(source, store=store, reuse=False, threads=3, memory="11MB")
    assert caplog.text.count("spilling") == 2
    assert contents(small) == contents(graph)
    assert contents(feedmill.build_graph(source, store=store, reuse=False, threads=3)) == contents(graph)
    expected = Counter()
    for a, b, weight in edges:
        expected[(f"n{a}", f"n{b}") if prefix else (a, b)] += weight
    assert arcs_of(feedmill.build_graph(source, directed=True, store=store)) == expected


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


def test_with_num_nodes_ids_are_node_numbers(store, write):
    graph = feedmill.build_graph(write("edges", "1 3\n"), num_nodes=5, store=store)
    assert (ids_of(graph), np.load(graph.path / "indptr.npy").tolist()) == ([0, 1, 2, 3, 4], [0, 0, 1, 1, 2, 2])
    with pytest.raises(DataError, match="line 2: expected node numbers from 0 to 4"):
        feedmill.build_graph(write("edges", "1 3\n5 0\n"), num_nodes=5, store=store)


def test_gnutella(store, public_data):
    stats = feedmill.build_graph(public_data / "graphs/p2p-Gnutella08.edgelist", directed=True, store=store).stats
    assert (stats["nodes"], stats["edges"], stats["dead_ends"]) == (6301, 20777, 3836)
