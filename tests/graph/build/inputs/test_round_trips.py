"""Random graphs, as other libraries write them, come back as they were."""

import csv
import random

import networkx as nx
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.dataset
import pytest
import scipy.io
import scipy.sparse

import feedmill
from tests.graph.artifacts import arcs_of, ids_of

SEEDS = range(12)
PLAIN_IDS = [lambda node: node, lambda node: 10**12 + 7 * node, lambda node: f"n{node:x}", lambda node: f"Köln_{node}"]
QUOTED_IDS = [lambda node: f'Lind, "Ada" {node}', lambda node: f"two\nlines {node}"]


def random_graph(seed, id_kinds=PLAIN_IDS):
    """Return a graph of 3 to 600 edges with no isolated node. It may be directed, and may have weights."""
    rng = random.Random(seed)
    id_of = rng.choice(id_kinds)
    node_count = rng.choice([4, 20, 300])
    is_weighted = rng.random() < 0.6
    graph = rng.choice([nx.Graph, nx.DiGraph])()
    while len(graph.edges) < 2 * node_count - 5:
        attributes = {"weight": rng.randrange(1, 400) / 8} if is_weighted else {}
        graph.add_edge(id_of(rng.randrange(node_count)), id_of(rng.randrange(node_count)), **attributes)
    return graph


def frame_of(graph):
    return nx.to_pandas_edgelist(graph)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "written"


@pytest.fixture
def read_back(store, path):
    def check(graph, **settings):
        built = feedmill.build_graph(path, directed=graph.is_directed(), store=store, **settings)
        assert arcs_of(built) == {(a, b): weight for a, b, weight in graph.to_directed().edges(data="weight")}
        assert ids_of(built) == sorted(graph)

    return check


@pytest.mark.parametrize("seed", SEEDS)
def test_networkxs_edge_lists(path, read_back, seed):
    graph = random_graph(seed)
    delimiter = " \t,;"[seed % 4]
    nx.write_edgelist(graph, path, delimiter=delimiter)
    read_back(graph)
    nx.write_weighted_edgelist(graph, path, delimiter=delimiter)
    read_back(graph)

    labelled = type(graph)()
    for a, b, attributes in graph.edges(data=True):
        weights = {name: np.float64(value) for name, value in attributes.items()}
        labelled.add_edge(a, b, note="it's {a}, 'weight': 9", inner={"weight": 3}, **weights, year=1999)
    nx.write_edgelist(labelled, path, delimiter=delimiter)
    read_back(graph)


@pytest.mark.parametrize("seed", SEEDS)
def test_networkxs_adjacency_lists(path, read_back, seed):
    weighted = random_graph(seed)
    graph = type(weighted)(list(weighted.edges))
    graph.add_node(max(graph) * 2)
    nx.write_adjlist(graph, path, delimiter=" \t,"[seed % 3])
    read_back(graph, format="adjacency")
    with pytest.raises(feedmill.errors.SettingsError, match='format="adjacency"'):
        read_back(graph)


@pytest.mark.parametrize("seed", SEEDS)
def test_scipys_matrices(store, path, seed):
    rng = np.random.default_rng(seed)
    size = int(rng.choice([6, 90]))
    columns = size + 3 if seed % 3 == 0 else size
    dense = rng.integers(1, 9, (size, columns)) * (rng.random((size, columns)) < 0.3)
    symmetry = "symmetric" if seed % 3 == 1 else "general"
    if symmetry == "symmetric":
        dense += dense.T
    field = ["real", "integer", "pattern"][seed // 3 % 3]
    with path.open("wb") as file:
        scipy.io.mmwrite(file, scipy.sparse.coo_array(dense), "made by a test", field, symmetry=symmetry)

    def ends(row, column):
        return (row + 1, column + 1) if columns == size else (f"row:{row + 1}", f"column:{column + 1}")

    expected = {
        ends(*place): None if field == "pattern" else dense[place] for place in zip(*dense.nonzero(), strict=True)
    }
    assert arcs_of(feedmill.build_graph(path, directed=True, store=store)) == expected


@pytest.mark.parametrize("seed", SEEDS)
def test_pandas_and_csv(path, read_back, seed):
    graph = random_graph(seed, PLAIN_IDS + QUOTED_IDS)
    frame = frame_of(graph)
    separator = ",\t;|"[seed % 4]
    for index in (False, True):
        frame[frame.columns[::-1]].to_csv(path, sep=separator, index=index)
        read_back(graph)
    frame.rename(columns={"source": "citing", "target": "cited"}).to_csv(path, sep=separator)
    read_back(graph)
    with path.open("w", newline="") as file:
        quoting = [csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC][seed % 3]
        csv.writer(file, delimiter=separator, quoting=quoting).writerows(frame.itertuples(index=False))
    read_back(graph)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("format", ["parquet", "ipc", "csv"])
def test_pyarrows_datasets_in_folders_by_any_column(path, read_back, seed, format):
    graph = random_graph(seed)
    table = pa.Table.from_pandas(frame_of(graph).assign(day=lambda frame: frame.index % 3))
    key = "day" if len(graph) > 20 else table.column_names[seed % table.num_columns]
    pa.dataset.write_dataset(table, path, format=format, partitioning=[key], partitioning_flavor="hive")
    read_back(graph)


@pytest.mark.parametrize("options", [{}, {"fmt": "%.1f"}, {"fmt": "%g", "delimiter": ","}], ids=str)
def test_numpys_matrices_of_floats(path, read_back, options):
    graph = nx.gnm_random_graph(30, 200, seed=0, directed=True)
    nx.set_edge_attributes(graph, 0.5, "weight")
    np.savetxt(path, list(graph.edges(data="weight")), **options)
    read_back(graph)


def test_a_column_that_pandas_has_made_floats_for_one_gap(store, path):
    pd.DataFrame({"source": [1, 2, 3], "target": [2, None, 1]}).to_csv(path, index=False)
    graph = feedmill.build_graph(path, directed=True, max_bad_rows=1, store=store)
    assert arcs_of(graph).keys() == {(1, 2), (3, 1)}
