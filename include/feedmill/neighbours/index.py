"""The calls into faiss: an exact search, and an inverted file, which is its ``IndexIVFFlat``.

An inverted file divides the candidates into *lists* around centroids. A query *probes* only the lists whose centroids
score best. It suits this job better than a graph such as HNSW: it is built in a fraction of the time, holds the
vectors as they are, and becomes exact as the probes grow.

Each call into faiss is short and runs on one of the job's threads, so that the job keeps to ``threads`` and can stop.
"""

import math
from dataclasses import dataclass
from types import ModuleType
from typing import NamedTuple

import numpy as np

from feedmill.compute.arrays import Array, Float32Array, Int32Array, Int64Array, offsets_of, spans
from feedmill.core.workers import Workers
from feedmill.errors import SettingsError

# One call multiplies about this many values, which takes under a second, and holds about this many.
_PRODUCTS_PER_CALL = 1 << 31
_VALUES_PER_CALL = 1 << 18
_MAX_QUERIES_PER_CALL = 512
# Ranking a pair costs about as much as multiplying this many values.
_PAIR_OVERHEAD = 16

# There are this many lists for each square root of the candidates, which balances choosing lists and scanning them.
_LISTS_PER_ROOT = 2
_TRAINING_ROWS_PER_LIST = 32
_TRAINING_ROUNDS = 5


def load_faiss() -> ModuleType:
    """Import faiss, or raise SettingsError."""
    try:
        import faiss
    except ImportError as error:
        raise SettingsError(f"Finding neighbours needs faiss: pip install 'feedmill[neighbours]' ({error}).") from None
    return faiss


def _faiss_on_this_thread() -> ModuleType:
    """Return faiss, which will start no threads for this one's calls. Its OpenBLAS follows OpenMP's count."""
    faiss = load_faiss()
    faiss.omp_set_num_threads(1)
    return faiss


class Matches(NamedTuple):
    """For each query, its best candidates in order. Where there were too few, the numbers end in -1."""

    scores: Float32Array
    candidates: Int64Array


def products_of(pairs: int, width: int) -> int:
    """Return the cost of scoring some pairs of vectors, in multiplications."""
    return pairs * (width + _PAIR_OVERHEAD)


def queries_per_call(scanned: int, width: int, count: int) -> int:
    """Return how many queries make a short call, if each is compared with ``scanned`` vectors and keeps ``count``."""
    by_time = _PRODUCTS_PER_CALL // products_of(scanned, width)
    by_memory = _VALUES_PER_CALL // (width + count)
    return max(1, min(by_time, by_memory, _MAX_QUERIES_PER_CALL))


def search_exactly(queries: Float32Array, candidates: Float32Array, count: int) -> Matches:
    """Return the candidates with the largest inner products."""
    faiss = _faiss_on_this_thread()
    return Matches(*faiss.knn(queries, candidates, count, faiss.METRIC_INNER_PRODUCT))


@dataclass(frozen=True)
class Clusters:
    """All that a shard needs to build the inverted file."""

    centroids: np.ndarray
    #: Each candidate's list.
    lists: np.ndarray


def _list_count_for(candidates: int) -> int:
    return max(1, min(round(_LISTS_PER_ROOT * math.sqrt(candidates)), candidates // _TRAINING_ROWS_PER_LIST))


def find_clusters(workers: Workers, candidates: Float32Array, on_sphere: bool) -> Clusters:
    """Divide the candidates by k-means on a sample. faiss's own k-means is one long call, which cannot be stopped.

    :param on_sphere: Whether the vectors have a length of 1, which the centroids then keep. Otherwise a centroid is
        its list's mean, and so a query's score for it is its mean score for the list, whatever the norms and biases.
    """
    list_count = _list_count_for(len(candidates))
    random = np.random.default_rng(0)
    sample_size = min(len(candidates), list_count * _TRAINING_ROWS_PER_LIST)
    sample = candidates[np.sort(random.choice(len(candidates), sample_size, replace=False))]
    centroids = sample[random.choice(sample_size, list_count, replace=False)]
    for round_number in range(_TRAINING_ROUNDS):
        lists = _nearest_centroids(workers, f"Clustering, round {round_number + 1}", sample, centroids)
        for number, members in enumerate(_members_of(lists, list_count)):
            if len(members):
                centroids[number] = sample[members].mean(axis=0)
        if on_sphere:
            _faiss_on_this_thread().normalize_L2(centroids)
    return Clusters(centroids, _nearest_centroids(workers, "Indexing", candidates, centroids))


def _nearest_centroids(workers: Workers, title: str, vectors: Float32Array, centroids: Float32Array) -> Int32Array:
    def assign(span: range) -> Int32Array:
        _, nearest = _faiss_on_this_thread().knn(vectors[span.start : span.stop], centroids, 1)
        return nearest[:, 0].astype(np.int32)

    step = queries_per_call(len(centroids), centroids.shape[1], 1)
    return np.concatenate(list(workers.map_with_progress(title, assign, spans(len(vectors), step), "batches")))


def _members_of(lists: Int32Array, list_count: int) -> list[Int64Array]:
    """Return the numbers of each list's vectors."""
    bounds = offsets_of(np.bincount(lists, minlength=list_count))
    return np.split(np.argsort(lists, kind="stable"), bounds[1:-1])


class InvertedFile:
    """A copy of the candidates in memory, list by list. Any thread may search it."""

    def __init__(self, workers: Workers, candidates: Float32Array, clusters: Clusters) -> None:
        faiss = _faiss_on_this_thread()
        self._centroids = clusters.centroids
        self.list_count, width = self._centroids.shape
        self._quantizer = faiss.IndexFlatIP(width)
        self._quantizer.add(self._centroids)
        self._index = faiss.IndexIVFFlat(self._quantizer, width, self.list_count, faiss.METRIC_INNER_PRODUCT)
        # A list that is added whole takes only the memory that it needs.
        all_members = _members_of(clusters.lists, self.list_count)
        for number, members in enumerate(all_members):
            workers.raise_if_cancelled()
            codes = candidates[members].view(np.uint8)
            self._index.invlists.add_entries(number, len(members), faiss.swig_ptr(members), faiss.swig_ptr(codes))
        self._index.ntotal = len(candidates)
        self._sizes_descending = sorted(map(len, all_members), reverse=True)

    def most_scanned(self, probes: int) -> int:
        """Return the most candidates that a query can meet in that many lists."""
        return sum(self._sizes_descending[:probes])

    def choose_lists(self, workers: Workers, queries: Float32Array, probes: int) -> Int32Array:
        """Return each query's best lists, the best first."""

        def choose(span: range) -> Array:
            best = search_exactly(queries[span.start : span.stop], self._centroids, probes)
            return best.candidates.astype(np.int32)

        step = queries_per_call(self.list_count, queries.shape[1], probes)
        return np.concatenate(list(workers.map(choose, spans(len(queries), step))))

    def search(self, queries: Float32Array, lists: Int32Array, count: int) -> Matches:
        """Return each query's best candidates in the lists that were chosen for it."""
        _faiss_on_this_thread()
        self._index.nprobe = lists.shape[1]  # All searches at one time have the same.
        return Matches(*self._index.search_preassigned(queries, count, lists.astype(np.int64), None))
