"""Reads graphs and walks back without feedmill's help."""

import numpy as np
import pyarrow.parquet as pq


def walks_of(artifact):
    ids = pq.read_table(artifact.path / "_nodes.parquet")["id"].to_pylist()
    return [[ids[node] for node in walk] for walk in pq.read_table(artifact.uri)["walk"].to_pylist()]


def ids_of(graph):
    return pq.read_table(graph.path / "nodes.parquet")["id"].to_pylist()


def arcs_of(graph):
    """Return the weight of each (source id, target id), or None where there are no weights."""
    ids = ids_of(graph)
    indptr = np.load(graph.path / "indptr.npy")
    indices = np.load(graph.path / "indices.npy")
    sources = np.repeat(np.arange(len(ids)), np.diff(indptr))
    assert (np.diff(sources * len(ids) + indices) > 0).all()
    weights = np.load(graph.path / "weights.npy").tolist() if graph.details["weighted"] else [None] * len(indices)
    return {
        (ids[source], ids[target]): weight for source, target, weight in zip(sources, indices, weights, strict=True)
    }


def side_arcs_of(artifact, prefix, ids):
    """Return the (source id, target id) of each arc in a pair of files such as ``_holdout_indptr.npy``."""
    indptr = np.load(artifact.path / f"{prefix}_indptr.npy")
    indices = np.load(artifact.path / f"{prefix}_indices.npy")
    sources = np.repeat(np.arange(len(ids)), np.diff(indptr))
    assert (np.diff(sources * len(ids) + indices) > 0).all()
    return {(ids[source], ids[target]) for source, target in zip(sources, indices, strict=True)}


def holdout_of(graph):
    return side_arcs_of(graph, "_holdout", ids_of(graph))
