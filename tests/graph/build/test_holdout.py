"""Edges that are held out of a graph."""

from itertools import pairwise

import pytest

import feedmill
from tests.graph.artifacts import arcs_of, holdout_of, walks_of
from tests.graph.reference_runs import random_edges
from tests.support import contents


@pytest.fixture
def build(store, write):
    return lambda text, **settings: feedmill.build_graph(
        write("edges", text), store=store, expect={"*": "any"}, **settings
    )


@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize("weighted", [False, True])
def test_a_holdout_splits_the_edges_and_leaves_each_node_a_way_in_and_out(build, directed, weighted):
    text = random_edges(900, 300, weighted) + random_edges(300, 12, weighted)
    whole = build(text, directed=directed)
    graph = build(text, directed=directed, holdout=0.5)
    everything = arcs_of(whole)
    kept = arcs_of(graph)
    hidden = holdout_of(graph)

    assert len(hidden) > 100
    assert hidden <= everything.keys()
    assert kept == {arc: weight for arc, weight in everything.items() if arc not in hidden}
    assert not {(target, source) for source, target in hidden} & kept.keys()
    for end in (0, 1):
        linked = [{arc[end] for arc in arcs if arc[0] != arc[1]} for arcs in (kept, everything)]
        assert linked[0] == linked[1]
    assert graph.stats["holdout_edges"] == len(hidden) // (1 if directed else 2)
    assert graph.stats["edges"] + graph.stats["holdout_edges"] == whole.stats["edges"]
    for name in ("nodes", "repeated_edges", "self_loops", "dead_ends"):
        assert graph.stats[name] == whole.stats[name]


def test_an_edge_stays_on_its_side_from_night_to_night(build):
    lines = random_edges(9000, 300).splitlines(keepends=True)
    first = build("".join(lines[:6000]), holdout=0.1)
    assert first.stats["holdout_edges"] / first.stats["edges"] == pytest.approx(0.1 / 0.9, rel=0.15)

    # Other rows, in another order, and a word that makes the ids text and gives every node another number.
    second = build("".join(reversed(lines[3000:])) + "new\t0\n", holdout=0.1, id_type="text")
    hidden = {(int(source), int(target)) for source, target in holdout_of(second)}
    kept = {(int(source), int(target)) for source, target in arcs_of(second) if "new" not in (source, target)}
    assert len(hidden & holdout_of(first)) > 400
    assert not hidden & arcs_of(first).keys()
    assert not kept & holdout_of(first)
    assert holdout_of(first) < holdout_of(build("".join(lines[:6000]), holdout=0.2))


def test_the_holdout_is_the_same_for_any_threads_and_memory(build):
    text = random_edges(60_000, 30_000, weighted=True)
    assert contents(build(text, holdout=0.3, threads=3)) == contents(
        build(text, holdout=0.3, memory="9MB", reuse=False)
    )


@pytest.mark.parametrize("walking", [{}, {"p": 0.5, "q": 2}])
def test_no_walk_steps_along_a_held_out_edge(store, build, walking):
    graph = build(random_edges(600, 100, weighted=True), holdout=0.3)
    walks = walks_of(feedmill.sample_walks(graph, store=store, **walking))
    assert {step for walk in walks for step in pairwise(walk)} <= arcs_of(graph).keys()
