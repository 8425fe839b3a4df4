"""Each job stays within ``memory`` at any count of threads."""

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import csv

import feedmill
from tests.memory import peak_megabytes

pytestmark = pytest.mark.parametrize("threads", [2, 64])


def write_edges(path, node_count, edge_count):
    """Write a random weighted edge list in which every node has an edge."""
    rng = np.random.default_rng(0)
    columns = {
        "src": np.arange(edge_count, dtype=np.int32) % node_count,
        "dst": rng.integers(0, node_count, edge_count, np.int32),
        "weight": rng.integers(1, 10, edge_count, np.int8),
    }
    csv.write_csv(pa.table(columns), path)
    return path


def added_megabytes(function, tiny_source, source, **settings):
    """Return a job's peak memory, less that of the same job on a tiny input."""
    peak_megabytes(function, source=tiny_source, reuse=False, **settings)  # This run may have to compile.
    baseline = peak_megabytes(function, source=tiny_source, reuse=False, **settings)
    return peak_megabytes(function, source=source, reuse=False, **settings) - baseline


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("memory")


@pytest.fixture(scope="module")
def tiny_edges(folder):
    return write_edges(folder / "tiny.csv", 10, 20)


@pytest.fixture(scope="module")
def many_edges(folder):
    """As arcs they take 280 MB."""
    return write_edges(folder / "many.csv", 200_000, 14_000_000)


@pytest.fixture(scope="module")
def tiny_graph(folder, tiny_edges):
    return feedmill.build_graph(tiny_edges, name="tiny", store=folder / "store")


@pytest.fixture(scope="module")
def graph(folder):
    edges = write_edges(folder / "edges.csv", 100_000, 200_000)
    return feedmill.build_graph(edges, name="graph", store=folder / "store")


def test_building_a_graph(tmp_path, tiny_edges, many_edges, threads):
    settings = {"threads": threads, "memory": "256MB", "store": tmp_path}
    assert added_megabytes(feedmill.build_graph, tiny_edges, many_edges, **settings) < 256


@pytest.mark.parametrize(
    "output", [{"format": "text", "walks_per_node": 12}, {"format": "pairs", "walks_per_node": 1, "walk_len": 20}]
)
def test_sampling_walks(tmp_path, tiny_graph, graph, threads, output):
    """Either output is about 300 MB."""
    settings = {"threads": threads, "memory": "130MB", "store": tmp_path, **output}
    assert added_megabytes(feedmill.sample_walks, tiny_graph.path, graph.path, **settings) < 130


def test_training_a_model_that_takes_most_of_the_memory(store, tmp_path, tiny_graph, graph, threads):
    """The model takes 211 MB, which leaves no room for the six threads that the whole budget would allow."""
    sampling = {"format": "text", "walk_len": 9, "walks_per_node": 3, "store": store}
    tiny_walks = feedmill.sample_walks(tiny_graph, name="tiny", **sampling)
    walks = feedmill.sample_walks(graph, **sampling)
    settings = {"threads": threads, "memory": "280MB", "dim": 256, "win_size": 1, "store": tmp_path}
    settings["expect"] = {"loss_ratio.lowest": "any", "fit_auc": "any"}  # So few pairs teach it nothing.
    assert added_megabytes(feedmill.train_embeddings, tiny_walks.path, walks.path, **settings) < 280
