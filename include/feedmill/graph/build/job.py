"""``build_graph``: an external sort from edge lists to compressed sparse rows.

1. The edges are read, with provisional codes for their ids, and wait in a spool.
2. Once all ids are known, they are numbered.
3. The edges become arcs between node numbers, which are scattered to buckets of sources.
4. Each bucket is sorted by itself, and written as the rows of its nodes. Any holdout is taken out of those.
"""

import logging
from collections.abc import Iterator

import numpy as np

from feedmill.compute.allocation import release_freed_memory
from feedmill.compute.arrays import Array, Int64Array
from feedmill.compute.spill import Buckets
from feedmill.errors import DataError, SettingsError, quote, setting
from feedmill.graph.build.buckets import BucketPlan, plan_buckets, scatter_arcs
from feedmill.graph.build.checks import EdgeSample, graph_statistics
from feedmill.graph.build.csr import CsrRows, build_rows
from feedmill.graph.build.csr_files import write_csr
from feedmill.graph.build.edge_spool import EdgeSpool
from feedmill.graph.build.edges import Edges
from feedmill.graph.build.holdout import HOLDOUT_NODE_BYTES, EdgeHoldout
from feedmill.graph.build.inputs.columns import UnlikeEnds
from feedmill.graph.build.inputs.edge_reader import EdgeReader
from feedmill.graph.build.nodes import GraphNodes, SharedEnds
from feedmill.graph.files import NODES_FILE, write_node_ids
from feedmill.graph.ids.id_space import check_node_count, require_memory_for_ids
from feedmill.graph.settings import GraphSettings, IdType
from feedmill.runtime.context import Context, Run
from feedmill.runtime.job import Job, Summary
from feedmill.runtime.stages import Reduce, Stage
from feedmill.sources.text.reading import text_thread_bytes

log = logging.getLogger(__name__)

# Edges scattered together: enough that each bucket's part of them is worth a copy of its own.
_BEST_GROUP_EDGES = 1 << 20
# Arcs sorted together: few enough for the cache.
_BEST_BUCKET_ARCS = 1 << 17
_SMALLEST_CHUNK = 1 << 12

# What a thread takes while it reads: the reader's buffers, and the ids and weights of a block.
_READING_BYTES = text_thread_bytes() + (5 << 20)
# What an edge takes while it is scattered, and an arc while it is sorted.
_SCATTERING_BYTES = 32
_SORTING_BYTES = 20
_WEIGHTED_SORTING_BYTES = 80
_CHUNKS_IN_FLIGHT_PER_THREAD = 2
# A thread keeps the buffers that it read with. Its later chunks get what those leave, and at least this part.
_LEAST_CHUNK_FRACTION = 1 / 4

# The parts of the spill buffers for edges and for arcs. Together they are more than the whole, as the spool empties
# while the buckets fill, and an edge's arcs take at most 5/3 of its room.
_SPOOL_FRACTION = 5 / 8
_BUCKETS_FRACTION = 5 / 6
# The write buffers of the two further large files that a weighted graph has.
_WEIGHT_WRITERS_BYTES = 32 << 20


class GraphJob(Job[GraphSettings, None]):
    """Builds a graph artifact."""

    kind = "graph"
    version = 3
    libraries = ("pyarrow",)

    @classmethod
    def thread_bytes(cls, settings: GraphSettings) -> int:
        """Reading takes the most: a thread's blocks of text, the index of their cells, and their edges."""
        return _READING_BYTES

    def __init__(self, settings: GraphSettings, context: Context, plan: None) -> None:
        super().__init__(settings, context, plan)
        #: For the sources and for the targets. A first reading may find that they are integers with strays.
        self._id_types: list[IdType | None] = [settings.id_type] * 2

    def stages(self) -> list[Stage]:
        return [Reduce("build", self.build, fallback=self.build)]

    def build(self, run: Run) -> Summary | None:
        """Build the graph, or return None if the ids turn out to be integers with strays such as ``3.0`` or ``NULL``.

        The input is then read again, as only a reader can name a bad row's line.
        """
        reader = EdgeReader(run, run.inputs["source"].files, self.settings, self._id_types)
        with _new_spool(run, reader.weighted) as spool:
            nodes, zero_weight_edges = _read_edges(run, reader, spool)
            if any(strays and strays.are_certain for strays in nodes.strays):
                self._id_types = ["integer" if strays and strays.are_certain else None for strays in nodes.strays]
                log.info("Some ids are integers written as floats, or are missing, so the input is read again.")
                return None
            self._check_input(run, reader, nodes)
            if not spool.edge_count:
                cause = "Every edge has a weight of zero" if zero_weight_edges else "No node has a neighbour"
                raise DataError(f"{cause}, so the graph has no edges.")
            return self._write_graph(run, reader, spool, nodes, zero_weight_edges)

    def _check_input(self, run: Run, reader: EdgeReader, nodes: GraphNodes) -> None:
        """Raise the errors and the questions that take all of the input."""
        if reader.header_question is not None and not nodes.are_integers:
            raise reader.header_question
        reader.check_announced_counts(nodes.node_count)
        run.row_counter.raise_if_over_limit()
        for strays in filter(None, nodes.strays):
            raise SettingsError(
                f"Nearly all ids are integers, but {quote(strays.example)} is not.\n"
                f"Set {setting('id_type', 'text')} to keep them all as text, "
                f"or {setting('id_type', 'integer')} to have the rows with such ids named."
            )
        check_node_count(nodes.node_count)

    def _write_graph(
        self, run: Run, reader: EdgeReader, spool: EdgeSpool, nodes: GraphNodes, zero_weight_edges: int
    ) -> Summary:
        settings = self.settings
        is_one_way = settings.directed and not reader.is_mirrored
        id_slices = nodes.id_slices(reader.node_types)
        holdout = None
        holdout_bytes = 0
        if settings.holdout:
            holdout_bytes = HOLDOUT_NODE_BYTES * nodes.node_count
            run.memory.require(nodes.nbytes + holdout_bytes, f"A holdout among {nodes.node_count:,} nodes")
            holdout = EdgeHoldout(settings.holdout, nodes.node_count, is_one_way)
            id_slices = holdout.noting_ids(id_slices)
        with run.draft.create(NODES_FILE) as file:
            write_node_ids(file, id_slices)

        weighted = spool.weighted or settings.duplicates == "count"
        sorting_bytes = _WEIGHTED_SORTING_BYTES if weighted else _SORTING_BYTES
        most_arcs = spool.edge_count if is_one_way else 2 * spool.edge_count
        wanted_buckets = most_arcs // _chunk_size(run, sorting_bytes, _BEST_BUCKET_ARCS)
        plan = plan_buckets(nodes.node_count, wanted_buckets, nodes.renumber(spool.sample()), is_one_way)
        bucket_memory = _bucket_memory(run, nodes.nbytes + holdout_bytes, weighted)
        with Buckets(plan.bucket_count, plan.arc_type, bucket_memory, run.draft.path) as buckets:
            sample = _scatter_edges(run, plan, spool, nodes, buckets, reader.unlike_ends, holdout)
            rows = self._sort_buckets(run, plan, buckets, sorting_bytes, holdout)
            written = write_csr(run.draft, rows, weighted, has_holdout=holdout is not None)

        # A row that leads both ways is two arcs, unless it is a self loop.
        kept_rows = written.arcs if is_one_way else (written.arcs + written.self_loops) // 2
        held_out_rows = written.held_out_arcs if is_one_way else written.held_out_arcs // 2
        stats = {
            "nodes": nodes.node_count,
            "repeated_edges": spool.edge_count - kept_rows - held_out_rows,
            "zero_weight_edges": zero_weight_edges,
            "edges": written.arcs if settings.directed else kept_rows,
            "holdout_edges": written.held_out_arcs if settings.directed else held_out_rows,
            "self_loops": written.self_loops,
            "dead_ends": int(written.degree_histogram[0]),
            "max_degree": written.max_degree,
            "degree_histogram": np.trim_zeros(written.degree_histogram, "b").tolist(),
        }
        node_types = reader.node_types or settings.node_types
        details = {
            "directed": settings.directed,
            "weighted": weighted,
            "node_types": node_types,
        }
        return Summary(stats, details, graph_statistics(settings, stats, sample, run.row_counter.good))

    def _sort_buckets(
        self, run: Run, plan: BucketPlan, buckets: Buckets, sorting_bytes: int, holdout: EdgeHoldout | None
    ) -> Iterator[CsrRows]:
        counts_repeats = self.settings.duplicates == "count"

        def sort_bucket(bucket: int) -> CsrRows:
            return build_rows(plan, bucket, buckets.take(bucket), counts_repeats, holdout)

        # A hub's arcs cannot be divided, so its bucket may be far larger than was planned.
        largest_buckets = np.sort(buckets.sizes)[-run.workers.threads :]
        run.memory.require(int(largest_buckets.sum()) * sorting_bytes, "Sorting the edges of the busiest nodes")
        return run.workers.map_with_progress("Sorting arcs", sort_bucket, range(plan.bucket_count), "buckets")


def _chunk_size(run: Run, item_bytes: int, best: int) -> int:
    """Return how many items to give a thread at once: the best count, or as many as its memory allows."""
    per_thread = run.memory.per_thread
    chunk_bytes = max(per_thread - _READING_BYTES, int(per_thread * _LEAST_CHUNK_FRACTION))
    affordable = chunk_bytes // (_CHUNKS_IN_FLIGHT_PER_THREAD * item_bytes)
    return min(max(affordable, _SMALLEST_CHUNK), best)


def _new_spool(run: Run, weighted: bool) -> EdgeSpool:
    group_edges = _chunk_size(run, _SCATTERING_BYTES, _BEST_GROUP_EDGES)
    return EdgeSpool(weighted, group_edges, int(run.memory.spill_buffers * _SPOOL_FRACTION), run.draft.path)


def _bucket_memory(run: Run, table_bytes: int, weighted: bool) -> int:
    """Return the bytes for arcs that wait to be sorted. Up to half give way to what else must then be in memory."""
    available = int(run.memory.spill_buffers * _BUCKETS_FRACTION)
    needed_elsewhere = table_bytes
    if weighted:
        needed_elsewhere += _WEIGHT_WRITERS_BYTES
    return max(available - needed_elsewhere, available // 2)


def _read_edges(run: Run, reader: EdgeReader, spool: EdgeSpool) -> tuple[GraphNodes, int]:
    """Put all edges in the spool, and number their ids. Also counts the edges of weight zero, which give only nodes."""
    edge_count = 0
    for edges in reader:
        edge_count += len(edges.sources)
        spool.add(edges.without_zero_weights())
        require_memory_for_ids(run.memory, reader.id_spaces)
    nodes = GraphNodes([space.finish() for space in reader.id_spaces])
    release_freed_memory()
    return nodes, edge_count - spool.edge_count


def _scatter_edges(
    run: Run,
    plan: BucketPlan,
    spool: EdgeSpool,
    nodes: GraphNodes,
    buckets: Buckets,
    unlike_ends: UnlikeEnds | None,
    holdout: EdgeHoldout | None,
) -> EdgeSample:
    """Move the edges from the spool to the buckets, and return a sample of them. Asks if unlike ends share ids."""
    sample = EdgeSample(spool.edge_count)
    shared_ends = SharedEnds(nodes.node_count) if unlike_ends else None

    def scatter(edges: Edges) -> tuple[Array, Int64Array]:
        nodes.renumber(edges)
        sample.add(edges)
        if shared_ends is not None:
            shared_ends.add(edges)
        if holdout is not None:
            holdout.add(edges)
        return scatter_arcs(plan, edges)

    for arcs, offsets in run.workers.map_with_progress("Grouping arcs", scatter, spool.drain()):
        buckets.add(arcs, offsets)
    if unlike_ends and shared_ends and (count := shared_ends.count()):
        raise unlike_ends.question(f"{count:,} of the ids")
    release_freed_memory()
    return sample
