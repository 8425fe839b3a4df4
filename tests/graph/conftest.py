import itertools

import pytest

import feedmill
from tests.graph.artifacts import arcs_of
from tests.support import SAMPLES


@pytest.fixture
def communities(store):
    """Six communities of 50 nodes, with ids in their order."""
    return feedmill.build_graph(SAMPLES / "edges.tsv", store=store)


@pytest.fixture
def arcs(store, write):
    """Return a function that builds a directed graph from some files' contents, and gives its arcs' weights."""
    folders = itertools.count()

    def build(*texts, **settings):
        folder = next(folders)
        parts = [write(f"{folder}/part-{number}", text) for number, text in enumerate(texts)]
        return arcs_of(feedmill.build_graph(parts, **{"directed": True, "store": store, **settings}))

    return build
