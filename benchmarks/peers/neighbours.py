"""The rival at finding neighbours, and the recall of either side."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.peers import THREADS

K = 20


def _unit_vectors(source):
    table = pq.read_table(sorted(source.glob("part-*.parquet")))
    vectors = table["vector"].combine_chunks().flatten().to_numpy().reshape(len(table), -1)
    return table["key"].to_numpy(), vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def faiss_hnsw(source, out):
    """faiss's defaults: 32 links a node, efConstruction of 40 and efSearch of 16."""
    import faiss

    faiss.omp_set_num_threads(THREADS)
    keys, vectors = _unit_vectors(source)
    index = faiss.index_factory(vectors.shape[1], "HNSW", faiss.METRIC_INNER_PRODUCT)
    index.add(vectors)
    scores, rows = index.search(vectors, K + 1)
    # Each key drops itself or, if it did not find itself, its last match.
    is_dropped = rows == np.arange(len(rows))[:, None]
    is_dropped[~is_dropped.any(axis=1), -1] = True
    columns = {
        "key": keys,
        "neighbours": pa.FixedSizeListArray.from_arrays(keys[rows[~is_dropped]], K),
        "scores": pa.FixedSizeListArray.from_arrays(scores[~is_dropped], K),
    }
    pq.write_table(pa.table(columns), out / "part-00000.parquet", use_dictionary=False, compression="none")


def recall(source, out):
    """Print the share of 1,000 random keys' true neighbours that the lists in ``out`` have."""
    keys, vectors = _unit_vectors(source)
    lists = pq.read_table(sorted(out.rglob("part-*.parquet")))
    assert np.array_equal(lists["key"].to_numpy(), keys)
    sample = np.random.default_rng(2).permutation(len(keys))[:1000]
    hits = 0
    for rows in np.array_split(sample, 20):
        for row, scores in zip(rows, vectors[rows] @ vectors.T, strict=True):
            scores[row] = -np.inf
            true_keys = keys[np.argpartition(scores, -K)[-K:]]
            hits += np.isin(true_keys, lists["neighbours"][row].as_py()).sum()
    print(f"recall {hits / (K * len(sample)):.3f}")
