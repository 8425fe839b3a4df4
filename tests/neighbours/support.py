"""Vectors to search, and a brute-force oracle."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import feedmill


def clustered(count, dim=16, seed=0):
    rng = np.random.default_rng(seed)
    centres = rng.standard_normal((count // 50 + 1, dim))
    return (centres[rng.integers(len(centres), size=count)] + 0.7 * rng.standard_normal((count, dim))).astype("f")


def write_vectors(path, vectors, keys=None):
    keys = np.arange(len(vectors)) if keys is None else keys
    lists = pa.FixedSizeListArray.from_arrays(np.ravel(vectors), np.shape(vectors)[1])
    pq.write_table(pa.table({"key": keys, "vector": lists}), path)
    return path


def lists_of(artifact):
    """Return each key's neighbours."""
    table = pq.read_table(artifact.data_files)
    return dict(zip(table["key"].to_pylist(), table["neighbours"].to_pylist(), strict=True))


def cosines_of(vectors):
    units = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    scores = units @ units.T
    np.fill_diagonal(scores, -np.inf)
    return scores


def recalls(lists, scores, k):
    """Return the share of each row's true neighbours that its list has. What it must not get has a score of -inf."""
    last_scores = np.partition(scores, -k)[:, -k]
    assert all(len(set(found)) == k and np.isfinite(row[found]).all() for found, row in zip(lists, scores, strict=True))
    return np.mean(np.take_along_axis(scores, np.array(lists), 1) >= last_scores[:, None] - 1e-5, axis=1)


def train_on(edges, folder, store, **graph_settings):
    np.savetxt(folder / "edges", edges, "%d")
    graph = feedmill.build_graph(folder / "edges", store=store, **graph_settings)
    walks = feedmill.sample_walks(graph, walks_per_node=4, walk_len=20, store=store)
    return feedmill.train_embeddings(walks, dim=16, threads=1, store=store)
