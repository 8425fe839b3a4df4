"""Rivals at building graphs, walking, making skip-gram pairs and training, and the scores of their vectors."""

import warnings
from collections import deque
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from benchmarks.peers import THREADS, in_threads


def _read_edges(source):
    import polars as pl

    with open(source) as file:
        width = len(file.readline().split())
    schema = dict(zip("stw", [pl.Int32, pl.Int32, pl.Float32][:width], strict=False))
    return [column.to_numpy() for column in pl.read_csv(source, has_header=False, separator="\t", schema=schema)]


def graph_scipy(source, out):
    import scipy.sparse

    heads, tails, *weights = _read_edges(source)
    values = np.tile(weights[0], 2) if weights else np.ones(2 * len(heads), bool)
    matrix = scipy.sparse.csr_matrix((values, (np.r_[heads, tails], np.r_[tails, heads])))
    np.save(out / "indptr.npy", matrix.indptr)
    np.save(out / "indices.npy", matrix.indices)
    if weights:
        np.save(out / "weights.npy", matrix.data)


def graph_numpy(source, out):
    """Unweighted only: one vectorised sort of packed (source, target) keys."""
    heads, tails = _read_edges(source)
    keys = np.empty((2, len(heads), 2), np.int32)
    keys[0, :, 1] = keys[1, :, 0] = heads
    keys[0, :, 0] = keys[1, :, 1] = tails
    keys = keys.reshape(-1).view(np.int64)
    keys.sort()
    keys = keys[np.r_[True, keys[1:] != keys[:-1]]]
    np.save(out / "indptr.npy", np.searchsorted(keys, np.arange((keys[-1] >> 32) + 2) << 32))
    np.save(out / "indices.npy", keys.astype(np.int32))


def _write_walks(walker, nodes, walks_per_node, out):
    import pyarrow as pa
    import pyarrow.parquet as pq

    starts = np.tile(np.arange(nodes, dtype=np.int32), int(walks_per_node))

    def write(part):
        schema = pa.schema({"walk": pa.list_(pa.int32(), 41)})
        plain = {"use_dictionary": False, "write_statistics": False, "compression": "none"}
        with pq.ParquetWriter(out / f"part-{part}.parquet", schema, **plain) as writer:
            for at in range(part * 32768, len(starts), THREADS * 32768):
                walks = pa.FixedSizeListArray.from_arrays(walker(starts[at : at + 32768]).ravel(), 41)
                writer.write_table(pa.table({"walk": walks}, schema=schema))

    in_threads(write, range(THREADS))


def walks_numpy(source, out, walks_per_node):
    """Vectorised numpy, which is faster than PecanPy, DGL, GRAPE and PGL at uniform walks."""
    indptr, indices = np.load(source / "indptr.npy"), np.load(source / "indices.npy")
    degree = np.diff(indptr)

    def walker(nodes):
        rng, walks = np.random.default_rng(), np.empty((41, len(nodes)), np.int32)
        walks[0] = nodes
        for step in range(1, 41):
            choice = (rng.random(len(nodes)) * degree.take(nodes)).astype(np.int32)
            walks[step] = nodes = indices.take(indptr.take(nodes) + choice)
        return walks.T.copy()

    _write_walks(walker, len(degree), walks_per_node, out)


def walks_fastnode2vec(source, out, walks_per_node):
    """node2vec with p=0.5, q=2: its kernel in a compiled loop, which is faster than its public API."""
    import numba
    from fastnode2vec.graph import _random_walk

    indptr, indices = np.load(source / "indptr.npy"), np.load(source / "indices.npy")

    @numba.njit(nogil=True)
    def walk_from(indptr, indices, nodes):
        walks = np.empty((len(nodes), 41), np.int32)
        for i in range(len(nodes)):
            walk = _random_walk(indptr, indices, 41, 0.5, 2.0, nodes[i])
            for step in range(len(walk)):
                walks[i, step] = walk[step]
        return walks

    _write_walks(lambda nodes: walk_from(indptr, indices, nodes), len(indptr) - 1, walks_per_node, out)


def pairs_numpy(source, out):
    """One epoch of batches of 512 walks, window 5, 5 uniform negatives, made ahead on threads. Walks are all full."""
    import pyarrow.parquet as pq

    nodes = pq.read_metadata(source / "_nodes.parquet").num_rows
    centres, places = np.nonzero(np.abs(np.subtract.outer(np.arange(41), np.arange(41))) <= 5)
    centres, places = centres[centres != places], places[centres != places]
    distances = np.abs(centres - places).astype(np.int8)

    def pairs(walks):
        rng = np.random.default_rng()
        reach = rng.integers(1, 6, walks.shape, np.int8)
        left, right = walks.take(centres, axis=1), walks.take(places, axis=1)
        kept = np.flatnonzero((reach.take(centres, axis=1) >= distances) & (left != right))
        dst = rng.integers(0, nodes, (len(kept), 6, 1))
        dst[:, 0, 0] = right.take(kept)
        return left.take(kept).astype(np.int64).reshape(-1, 1, 1), dst

    def epoch():
        ahead = deque()
        with ThreadPoolExecutor(THREADS) as pool:
            for part in sorted(source.glob("part-*")):
                for batch in pq.ParquetFile(part).iter_batches(512, use_threads=False):
                    ahead.append(pool.submit(pairs, batch["walk"].flatten().to_numpy().reshape(-1, 41)))
                    if len(ahead) > 2 * THREADS:
                        yield ahead.popleft().result()
            yield from (batch.result() for batch in ahead)

    print(sum(len(src) for src, _ in epoch()))


def embed_gensim(source, out, window):
    """Skip-gram on a text file of walks: 128 dimensions, 5 negatives, 1 epoch."""
    from gensim.models import Word2Vec

    settings = {"vector_size": 128, "sg": 1, "negative": 5, "sample": 0, "min_count": 0, "epochs": 1}
    model = Word2Vec(corpus_file=str(source), window=int(window), workers=THREADS, **settings)
    model.wv.save(str(out / "vectors"))


def f1_scores(labels, out, splits=10):
    """Print the F1 of the vectors under ``out``, by the DeepWalk authors' method.

    That is one-vs-rest logistic regression which is told each node's number of labels, averaged over random splits.
    """
    from sklearn.linear_model import LogisticRegression
    from sklearn.metrics import f1_score
    from sklearn.multiclass import OneVsRestClassifier

    warnings.filterwarnings("ignore", "Label not")  # A tenth of the nodes can miss a rare label.
    keys, vectors = _read_vectors(out)
    members = np.loadtxt(labels, delimiter=",", dtype=np.int64)
    truth = np.zeros((members[:, 0].max() + 1, members[:, 1].max()), bool)
    truth[members[:, 0], members[:, 1] - 1] = True
    by_key = np.argsort(keys)
    truth, vectors = truth[keys[by_key]], vectors[by_key]

    def score(share, seed):
        known, unknown = np.split(np.random.default_rng(seed).permutation(len(keys)), [int(share * len(keys))])
        model = OneVsRestClassifier(LogisticRegression()).fit(vectors[known], truth[known])
        ranks = (-model.predict_proba(vectors[unknown])).argsort(axis=1).argsort(axis=1)
        guess = ranks < truth[unknown].sum(axis=1, keepdims=True)
        return [100 * f1_score(truth[unknown], guess, average=it, zero_division=0) for it in ("micro", "macro")]

    means = {share: np.mean([score(share, seed) for seed in range(int(splits))], axis=0) for share in (0.1, 0.5)}
    print("Micro/Macro-F1", " and ".join(f"{a:.2f}/{b:.2f} at {share:.0%}" for share, (a, b) in means.items()))


def link_auc(graph, out):
    """Print the AUC of a graph artifact's held-out edges, each against its source and a random node that it lacks.

    gensim gets its best of three scores. One of them is feedmill's, with the degree in place of the visits.
    """
    import pyarrow.parquet as pq
    import scipy.sparse

    ids = pq.read_table(graph / "nodes.parquet")["id"].to_numpy()

    def edges(prefix):
        indptr, indices = (np.load(graph / f"{prefix}{name}.npy") for name in ("indptr", "indices"))
        return scipy.sparse.csr_array((np.ones(len(indices)), indices, indptr), (len(ids), len(ids)))

    shown, hidden = edges(""), edges("_holdout_")
    sources, targets = hidden.nonzero()
    others = np.random.default_rng(0).integers(0, len(ids), len(sources))
    is_non_edge = ((shown + hidden)[sources, others] == 0) & (others != sources)
    sources, targets, others = sources[is_non_edge], targets[is_non_edge], others[is_non_edge]

    def auc(vectors, bias):
        true, false = ((vectors[sources] * vectors[ends]).sum(axis=1) + bias[ends] for ends in (targets, others))
        return np.mean(true > false) + np.mean(true == false) / 2

    keys, vectors = _read_vectors(out)
    vectors = vectors[np.argsort(keys)]
    log_degrees = np.log(np.diff(shown.indptr))
    if (out / "vectors").exists():
        directions = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
        no_bias = np.zeros(len(ids))
        scores = {
            "cosine": auc(directions, no_bias),
            "dot product": auc(vectors, no_bias),
            "link score": auc(vectors, 0.75 * log_degrees),
        }
    else:
        scores = {"link score": auc(vectors, _read_bias(out)), "popularity": auc(0 * vectors, log_degrees)}
    print("AUC", ", ".join(f"{value:.4f} by {name}" for name, value in scores.items()))


def _read_ratings(path):
    """Return a matrix of MovieLens-100K's users and items, by their ids, with 1 for each rating in a file."""
    users, items = np.loadtxt(path, np.int64, delimiter=",", skiprows=1).T
    matrix = np.zeros((944, 1683), np.float32)
    matrix[users, items] = 1
    return matrix


def rank_popular(source, out):
    ratings = _read_ratings(source)
    np.save(out / "scores.npy", np.broadcast_to(ratings.sum(axis=0), ratings.shape))


def rank_ease(source, out, regularisation=500):
    """Steck, "Embarrassingly Shallow Autoencoders for Sparse Data" (2019)."""
    ratings = _read_ratings(source)
    inverse = np.linalg.inv(ratings.T @ ratings + float(regularisation) * np.eye(ratings.shape[1]))
    weights = -inverse / np.diag(inverse)
    np.fill_diagonal(weights, 0)
    np.save(out / "scores.npy", ratings @ weights)


def recall_at_20(folder, out):
    """Print the mean share of a user's hidden items that are among the 20 best that the user has not rated."""
    shown, hidden = _read_ratings(folder / "train.csv"), _read_ratings(folder / "test.csv")
    if (out / "scores.npy").exists():
        scores = np.load(out / "scores.npy")
    else:
        keys, vectors = _read_vectors(out)
        is_user = np.array([key.startswith("user:") for key in keys])
        ids = np.array([int(key.partition(":")[2]) for key in keys])
        scores = np.full(shown.shape, -np.inf)
        products = vectors[is_user] @ vectors[~is_user].T
        scores[np.ix_(ids[is_user], ids[~is_user])] = products + _read_bias(out)[~is_user]
    best = np.argsort(np.where(shown, np.inf, -scores), axis=1)[:, :20]
    hits = np.take_along_axis(hidden, best, axis=1).sum(axis=1)
    has_hidden = hidden.any(axis=1)
    print(f"Recall@20 {np.mean(hits[has_hidden] / hidden.sum(axis=1)[has_hidden]):.4f}")


def _read_bias(out):
    return np.load(next(out.rglob("_link_bias.npy")))


def _read_vectors(out):
    if (out / "vectors").exists():
        from gensim.models import KeyedVectors

        saved = KeyedVectors.load(str(out / "vectors"))
        return np.array(saved.index_to_key, np.int64), saved.vectors
    import pyarrow.parquet as pq

    table = pq.read_table(sorted(out.rglob("part-*.parquet")))
    return table["key"].to_numpy(), np.stack(table["vector"].to_numpy())
