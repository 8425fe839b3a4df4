"""Finds the neighbours of some queries, exactly or in an inverted file, without those that a query must not get.

A query is never its own neighbour, and with ``unseen`` neither is a node that it has an edge to. Those are usually
its best matches, so a query with many edges needs a far deeper search than one with few. Queries are therefore
searched in *bands*, each with up to twice the depth of the one before, and each band has its own count of probes.
"""

from collections.abc import Iterable, Mapping
from typing import NamedTuple, Self

import numpy as np

from feedmill.compute.arrays import Float32Array, Int32Array, Int64Array, distinct, spans
from feedmill.compute.kernels import inline, kernel
from feedmill.core.workers import Workers
from feedmill.neighbours.collection import Collection, Queries
from feedmill.neighbours.index import InvertedFile, Matches, queries_per_call, search_exactly
from feedmill.neighbours.links import SeenEdges

#: In place of a count of probes.
EXACT = 0
#: In place of a neighbour's row, after the last of a list that has fewer than ``k``.
NO_ROW = -1

# How many chosen lists are held at once, of all queries together.
_MAX_CHOSEN_LISTS = 1 << 20
# A query whose lists held too few candidates is searched again, in this many times as many.
_RETRY_FACTOR = 4


class Neighbours(NamedTuple):
    """For each query, ``k`` rows and their scores, the best first."""

    rows: Int32Array
    scores: Float32Array

    @classmethod
    def none(cls, queries: int, k: int) -> Self:
        return cls(np.full((queries, k), NO_ROW, np.int32), np.full((queries, k), -np.inf, np.float32))

    def take(self, picks: Int64Array | slice) -> "Neighbours":
        return Neighbours(self.rows[picks], self.scores[picks])


class Searcher:
    """Searches one collection on all threads. Without an ``index``, every search must be exact."""

    def __init__(self, workers: Workers, collection: Collection, seen: SeenEdges) -> None:
        self.workers = workers
        self.collection = collection
        self.index: InvertedFile | None = None
        self._seen = seen
        self._sizes = collection.sizes

    def bands_of(self, rows: Int32Array) -> Int32Array:
        """Return each query's band: how often the depth of one with no edges must double to reach its own."""
        return np.ceil(np.log2(self._depths_of(rows) / (self._sizes.k + 1))).astype(np.int32)

    def search(self, queries: Queries, probes: Mapping[int, int]) -> Neighbours:
        """Return the queries' neighbours.

        :param probes: By band. A band that is not there is searched exactly.
        """
        found = Neighbours.none(len(queries.rows), self._sizes.k)
        bands = self.bands_of(queries.rows)
        for band in distinct(bands).tolist():
            self._search_band(queries, np.flatnonzero(bands == band), probes.get(band, EXACT), found)
        return found

    def _depths_of(self, rows: Int32Array) -> Int64Array:
        """Return how many matches each query needs, so that ``k`` are left whichever it must not get."""
        return self._sizes.k + 1 + self._seen.counts(rows)

    def _search_band(self, queries: Queries, picks: Int64Array, probes: int, found: Neighbours) -> None:
        """Fill in the neighbours of the picked queries."""
        depth = min(int(self._depths_of(queries.rows[picks]).max()), self._sizes.candidates)
        if self.index is None or probes == EXACT or probes >= self.index.list_count:
            self._search_exactly(queries, picks, depth, found)
            return
        for span in spans(len(picks), max(1, _MAX_CHOSEN_LISTS // probes)):
            self._search_lists(self.index, queries, picks[span.start : span.stop], probes, depth, found)
        short = picks[found.rows[picks, -1] == NO_ROW]
        if len(short):
            self._search_band(queries, short, _RETRY_FACTOR * probes, found)

    def _search_exactly(self, queries: Queries, picks: Int64Array, depth: int, found: Neighbours) -> None:
        def search_batch(span: range) -> None:
            batch = picks[span.start : span.stop]
            matches = search_exactly(queries.vectors[batch], self.collection.candidates, depth)
            _keep_allowed(matches, batch, queries.rows, self.collection.candidate_rows, self._seen, found)

        step = queries_per_call(self._sizes.candidates, self._sizes.width, depth)
        _wait_for(self.workers.map(search_batch, spans(len(picks), step)))

    def _search_lists(
        self, index: InvertedFile, queries: Queries, picks: Int64Array, probes: int, depth: int, found: Neighbours
    ) -> None:
        lists = index.choose_lists(self.workers, queries.vectors[picks], probes)
        # Queries with the same best list share most of their others, which then stay in the processor's cache.
        order = np.argsort(lists[:, 0])

        def search_batch(span: range) -> None:
            places = order[span.start : span.stop]
            batch = picks[places]
            matches = index.search(queries.vectors[batch], lists[places], depth)
            _keep_allowed(matches, batch, queries.rows, self.collection.candidate_rows, self._seen, found)

        step = queries_per_call(index.most_scanned(probes), self._sizes.width, depth + probes)
        _wait_for(self.workers.map(search_batch, spans(len(picks), step)))


def _wait_for(batches: Iterable[None]) -> None:
    for _ in batches:
        pass


@kernel
def _keep_allowed(
    matches: Matches,
    batch: Int64Array,
    query_rows: Int32Array,
    candidate_rows: Int32Array,
    seen: SeenEdges,
    found: Neighbours,
) -> None:
    """Copy the first ``k`` matches that each query of a batch may get to its place in ``found``."""
    k = found.rows.shape[1]
    for number, query in enumerate(batch):
        own_row = query_rows[query]
        kept = 0
        for rank, candidate in enumerate(matches.candidates[number]):
            if candidate < 0 or kept == k:
                break
            row = candidate_rows[candidate]
            if row != own_row and not _has_edge(seen, own_row, row):
                found.rows[query, kept] = row
                found.scores[query, kept] = matches.scores[number, rank]
                kept += 1


@inline
def _has_edge(seen: SeenEdges, source: int, target: int) -> bool:
    if not len(seen.indptr):
        return False
    targets = seen.indices[seen.indptr[source] : seen.indptr[source + 1]]
    place = np.searchsorted(targets, target)
    return bool(place < len(targets) and targets[place] == target)
