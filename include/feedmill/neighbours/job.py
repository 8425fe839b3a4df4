"""``find_neighbours``: each key's ``k`` best others, by an exact search while that is quick, and by an index beyond.

- ``read`` turns any source into the keys, the queries and the candidates.
- ``tune`` clusters the candidates, and finds how much of that index a query must search.
- ``search`` writes each shard's queries, and searches a sample of them exactly, to measure the recall.
"""

import math
from dataclasses import dataclass

import numpy as np

from feedmill.compute.allocation import release_freed_memory
from feedmill.core.workers import Progress, Workers
from feedmill.neighbours.checks import neighbour_statistics
from feedmill.neighbours.collection import Collection, Sizes, read_source, within
from feedmill.neighbours.index import Clusters, InvertedFile, find_clusters, load_faiss
from feedmill.neighbours.links import SeenEdges, check_source
from feedmill.neighbours.output import WRITING_BYTES, open_parts, write_lists
from feedmill.neighbours.search import NO_ROW, Searcher
from feedmill.neighbours.settings import NeighbourSettings
from feedmill.neighbours.tuning import SAMPLE_QUERIES, is_exact_quick, recalls_of, tune_probes
from feedmill.runtime.context import Context, Run
from feedmill.runtime.job import Job, Summary
from feedmill.runtime.stages import Map, Reduce, Stage

# A thread's queries and matches, and the buffers of faiss and its BLAS.
_THREAD_BYTES = 16 << 20
# OpenBLAS ends the process if more threads call it than it was built for.
_MAX_THREADS = 64
# A block as it is read and checked, and as it is searched.
_COPIES_OF_A_BLOCK = 3
# The index holds a candidate's float32s and its number.
_VALUE_BYTES = 4
_NUMBER_BYTES = 8


@dataclass(frozen=True)
class Tuning:
    """How to search, if not exactly."""

    clusters: Clusters
    #: By band.
    probes: dict[int, int]


@dataclass(frozen=True)
class ShardOutcome:
    """What a shard has written."""

    #: How many of its lists have fewer than ``k`` neighbours.
    short_lists: int
    #: Of each query that was also searched exactly.
    recalls: list[float]
    #: A bit for each row, which says whether it is in any list.
    listed: np.ndarray


class NeighbourJob(Job[NeighbourSettings, None]):
    """Makes a neighbours artifact."""

    kind = "neighbours"
    version = 1
    libraries = ("faiss-cpu", "numpy", "pyarrow")

    @classmethod
    def thread_bytes(cls, settings: NeighbourSettings) -> int:
        return _THREAD_BYTES

    @classmethod
    def plan(cls, settings: NeighbourSettings, context: Context) -> None:
        """Refuse at once what would fail only after the source has been read."""
        load_faiss()
        check_source(settings, context.inputs["source"])

    def stages(self) -> list[Stage]:
        return [
            Reduce("read", self.read),
            Reduce("tune", self.tune),
            Map("search", self.search, over=lambda run: len(run.result(self.read).blocks)),
            Reduce("summarise", self.summarise),
        ]

    def read(self, run: Run) -> Sizes:
        """Read the source into exchange files."""
        sizes = read_source(run, self.settings)
        release_freed_memory()
        return sizes

    def tune(self, run: Run) -> Tuning | None:
        """Build the index and tune it, or return None for an exact search."""
        if is_exact_quick(run.result(self.read)):
            return None
        searcher = self._searcher(run)
        candidates = searcher.collection.candidates
        clusters = find_clusters(searcher.workers, candidates, on_sphere=self.settings.score == "cosine")
        searcher.index = InvertedFile(searcher.workers, candidates, clusters)
        probes = tune_probes(searcher, searcher.index.list_count)
        return Tuning(clusters, probes) if probes else None

    def search(self, run: Run) -> ShardOutcome:
        """Find and write the neighbours of this shard's blocks of queries."""
        tuning = run.result(self.tune)
        searcher = self._searcher(run)
        collection = searcher.collection
        if tuning:
            searcher.index = InvertedFile(searcher.workers, collection.candidates, tuning.clusters)
        all_blocks = collection.sizes.blocks
        blocks = [all_blocks[number] for number in run.shard.of(len(all_blocks))]
        sample = np.random.default_rng(1).integers(collection.sizes.queries, size=SAMPLE_QUERIES if tuning else 0)

        short_lists = 0
        recalls = []
        is_listed = np.zeros(len(collection.keys), np.bool_)
        progress = Progress("Searching", sum(map(len, blocks)), "keys")
        with open_parts(run, collection.keys) as parts:
            for block in blocks:
                queries = collection.queries(block)
                found = searcher.search(queries, tuning.probes if tuning else {})
                write_lists(parts, collection.keys, queries.rows, found)
                short_lists += int(np.count_nonzero(found.rows[:, -1] == NO_ROW))
                is_listed[found.rows[found.rows != NO_ROW]] = True
                picks = within(block, sample)
                if len(picks):
                    recalls += recalls_of(found.take(picks), searcher.search(queries.take(picks), {})).tolist()
                del queries, found  # Or they would stay beside the next block's.
                release_freed_memory()
                progress.advance(len(block))
        progress.finish()
        return ShardOutcome(short_lists, recalls, np.packbits(is_listed))

    def summarise(self, run: Run) -> Summary:
        """Add up the shards' outcomes."""
        sizes = run.result(self.read)
        tuning = run.result(self.tune)
        shards = run.results(self.search)
        listed = int(np.bitwise_count(np.bitwise_or.reduce([shard.listed for shard in shards])).sum())
        recalls = [recall for shard in shards for recall in shard.recalls]
        stats = {
            "keys": sizes.queries,
            "candidates": sizes.candidates,
            "zero_vectors": sizes.zero_vectors,
            "short_lists": sum(shard.short_lists for shard in shards),
            "exact": int(tuning is None),
            "recall": round(math.fsum(recalls) / len(recalls), 4) if tuning else 1.0,
            "coverage": round(listed / sizes.candidates, 6),
        }
        details = {}
        if tuning:
            details = {"lists": len(tuning.clusters.centroids), "probes": list(tuning.probes.values())}
        return Summary(stats, details, neighbour_statistics(self.settings, stats))

    def _searcher(self, run: Run) -> Searcher:
        """Return a searcher for one stage. On NFS, a file that stayed mapped after that would show in the draft."""
        sizes = run.result(self.read)
        workers = _workers_within_memory(run, sizes)
        return Searcher(workers, Collection(run, sizes), SeenEdges.of(self.settings, run))


def _workers_within_memory(run: Run, sizes: Sizes) -> Workers:
    """Return as many threads as fit beside the keys, the index and the output. Raises SettingsError if none does."""
    held_bytes = WRITING_BYTES + sizes.key_bytes + _COPIES_OF_A_BLOCK * len(sizes.blocks[0]) * sizes.query_bytes
    if not is_exact_quick(sizes):
        held_bytes += sizes.candidates * (_VALUE_BYTES * sizes.width + _NUMBER_BYTES)
    run.memory.require(held_bytes + _THREAD_BYTES, f"A search among {sizes.candidates:,} vectors")
    affordable = (run.memory.total - held_bytes) // _THREAD_BYTES
    return run.workers.with_threads(min(run.workers.threads, affordable, _MAX_THREADS))
