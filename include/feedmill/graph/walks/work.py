"""What the stages of ``sample_walks`` do with nodes and walks."""

import shutil
from functools import partial

import numpy as np
import pyarrow as pa

from feedmill.compute.arrays import Int32Array, Int64Array
from feedmill.core.memory import MemoryBudget
from feedmill.core.workers import Workers
from feedmill.graph.budget import budget_beside, workers_within
from feedmill.graph.corpus import DEGREES_FILE, WALK_NODES_FILE
from feedmill.graph.files import GRAPH_EDGES, HELD_OUT_EDGES, NODES_FILE, WALKED_EDGES, read_node_ids, write_node_ids
from feedmill.graph.ids.id_space import IdSpace, check_node_count
from feedmill.graph.ids.node_index import NodeIndex
from feedmill.graph.settings import WalkSettings
from feedmill.graph.walk_batches import VisitCounter
from feedmill.graph.walks.formats import LineFormat, ListFormat, PairFormat, WalkFormat
from feedmill.graph.walks.graph import CsrGraph, read_degrees
from feedmill.graph.walks.node2vec_bias import bias_bytes
from feedmill.graph.walks.pairs import PairOptions
from feedmill.graph.walks.part_writer import WalkPartWriter
from feedmill.graph.walks.sizes import one_walk_bytes, values_per_step, walk_thread_bytes
from feedmill.graph.walks.statistics import WalkStatistics, no_walks_error, save_visited
from feedmill.graph.walks.walk_files import WalkFiles, read_starts
from feedmill.graph.walks.walker import Walker
from feedmill.runtime.context import Run
from feedmill.sources.splits import BLOCK_BYTES
from feedmill.store.artifact import Artifact
from feedmill.store.links import link_or_copy

# The exchange files: a table of ids, an int32 for each start, and an int64 for each node.
_NODES = "nodes"
_STARTS = "starts"
_VISITS = "visits"

# What a node takes: in the table of ids while that is written; for its degree; for its id, visits and negatives.
_LISTED_NODE_BYTES = 24
_DEGREE_BYTES = 4
_NODE_TABLES_BYTES = 64

# Copying the graph pays if there are more steps than this for each of its arcs.
_STEPS_WORTH_A_COPY = 2
_SMALLEST_BLOCK_BYTES = 64


def number_nodes(run: Run, settings: WalkSettings) -> int:
    """List the nodes of walks that come with no graph, and return their count."""
    num_nodes = settings.num_nodes
    walk_files = WalkFiles(run, settings.walkpath_column)
    space = IdSpace(num_nodes, sum(file.size for file in walk_files.files), run.memory.spill_buffers)
    if num_nodes is None:
        walk_files.collect_ids(space)
        run.row_counter.raise_if_over_limit()
    else:
        run.memory.require(_LISTED_NODE_BYTES * num_nodes, "Listing that many nodes")
    # A walk with a stray is then a bad row, as there is no such node.
    nodes = space.finish(drop_strays=True)
    if not nodes.node_count:
        raise no_walks_error()
    check_node_count(nodes.node_count)
    with run.exchange.create(_NODES) as file:
        write_node_ids(file, nodes.id_slices)
    return nodes.node_count


class WalkWork:
    """The stages that run once the nodes are known: a graph's, or else those that ``number_nodes`` has listed."""

    def __init__(self, settings: WalkSettings, graph: Artifact | None, node_count: int) -> None:
        self._settings = settings
        self._graph = graph
        self._node_count = node_count
        self._has_starts = settings.train_files is not None
        self._walker: Walker | None = None

    def find_starts(self, run: Run) -> int:
        """Look up the nodes that ``train_files`` names, and return their count."""
        self._require_memory(run)
        index = NodeIndex(self._read_ids(run))
        with run.exchange.create(_STARTS) as file:
            for nodes in read_starts(run, run.inputs["train_files"].files, index):
                file.write(nodes.data)
        run.row_counter.raise_if_over_limit()
        return run.row_counter.good

    def count_sampled_visits(self, run: Run, walk_count: int) -> None:
        """Take all the walks, and save how often they visit each node."""
        budget = self._require_memory(run)
        workers = workers_within(run, budget)
        _save_visits(run, self._open_walker(run, budget, workers, walk_count).count_visits(workers))

    def count_ready_made_visits(self, run: Run) -> None:
        """Read all the walks, and save how often they visit each node."""
        self._require_memory(run)
        index = NodeIndex(self._read_ids(run))
        visits = VisitCounter(self._node_count)
        walk_files = WalkFiles(run, self._settings.walkpath_column)
        for _ in walk_files.read(index, lambda walks, _: visits.add(walks), BLOCK_BYTES):
            pass
        run.row_counter.raise_if_over_limit()
        if not visits.counts.any():
            raise no_walks_error()
        _save_visits(run, visits.counts)

    def write_sampled_walks(self, run: Run, parts: list[range]) -> list[WalkStatistics]:
        """Walk and write the parts that hold the walks with these numbers."""
        budget = self._require_memory(run)
        workers = workers_within(run, budget)
        walker = self._open_walker(run, budget, workers, sum(len(part) for part in parts))
        self._write_node_files(run)
        # Walks that start at every node visit every node.
        visits = VisitCounter(self._node_count) if self._has_starts else None
        writer = WalkPartWriter(run, self._settings, self._open_format(run), visits)
        statistics = writer.write_sampled(walker, parts, workers)
        if visits is not None:
            save_visited(run, visits.counts)
        return statistics

    def write_ready_made_walks(self, run: Run) -> list[WalkStatistics]:
        """Check and write this shard's part of ``walkpath_files``."""
        self._require_memory(run)
        self._write_node_files(run)
        index = NodeIndex(self._read_ids(run))
        visits = VisitCounter(self._node_count)
        writer = WalkPartWriter(run, self._settings, self._open_format(run), visits)
        # Pairs are far larger than their walks, so they are made from smaller blocks. Shards start at multiples of the
        # usual block, so dividing it by a power of two gives the same blocks at any count of shards.
        halvings = values_per_step(self._settings).bit_length() - 1
        block_bytes = max(BLOCK_BYTES >> halvings, _SMALLEST_BLOCK_BYTES)
        blocks = WalkFiles(run, self._settings.walkpath_column).read(index, writer.encode_block, block_bytes)
        statistics = writer.write_blocks(blocks)
        save_visited(run, visits.counts)
        return statistics

    def _require_memory(self, run: Run) -> MemoryBudget:
        """Raise SettingsError unless the tables about the nodes fit, and return the budget that they leave.

        The graph's own files are not counted. They are mapped, and the system takes back what it needs of them.
        """
        settings = self._settings
        table_bytes = _DEGREE_BYTES * self._node_count
        if self._graph is not None and settings.is_node2vec:
            table_bytes += bias_bytes(self._node_count, self._graph.stats["edges"], self._graph.details["weighted"])
        if self._has_starts or settings.walkpath_files is not None or settings.format != "parquet":
            table_bytes += _NODE_TABLES_BYTES * self._node_count
        run.memory.require(table_bytes + one_walk_bytes(settings), "Sampling these walks")
        return budget_beside(run, table_bytes, walk_thread_bytes(settings))

    def _read_ids(self, run: Run) -> pa.Array:
        if self._graph is not None:
            return read_node_ids(self._graph.file(NODES_FILE))
        with run.exchange.file(_NODES).open() as file:
            return read_node_ids(file)

    def _read_degrees(self) -> Int32Array:
        assert self._graph is not None  # The settings refuse whatever needs a graph if there is none.
        return read_degrees(self._graph)

    def _open_walker(self, run: Run, budget: MemoryBudget, workers: Workers, walk_count: int) -> Walker:
        """Return the walker, on a copy of the graph if that fits and this task's count of walks is worth it."""
        if self._walker is None:
            assert self._graph is not None
            graph = CsrGraph.mapped(self._graph, workers, self._settings.is_node2vec)
            is_worth_a_copy = walk_count * self._settings.walk_len > _STEPS_WORTH_A_COPY * graph.arc_count
            # This job spills nothing, so the copy can have that part of the budget.
            if is_worth_a_copy and graph.walked_bytes <= budget.spill_buffers:
                graph = graph.copied()
            starts = np.frombuffer(run.exchange.file(_STARTS).read(), np.int32) if self._has_starts else None
            self._walker = Walker(graph, self._settings, starts, workers)
        return self._walker

    def _open_format(self, run: Run) -> WalkFormat:
        if self._settings.format == "parquet":
            return ListFormat()
        if self._settings.format == "text":
            return LineFormat(self._read_ids(run))
        options = PairOptions.of(self._settings, self._node_count, self._read_degrees, partial(_load_visits, run))
        return PairFormat(options)

    def _write_node_files(self, run: Run) -> None:
        """Write the ids, degrees and edges in the first shard, which has the graph anyway, and the fewest walks."""
        if run.shard_position > 0:
            return
        if self._graph is None:
            with run.exchange.file(_NODES).open() as table, run.draft.create(WALK_NODES_FILE) as file:
                shutil.copyfileobj(table, file)
        else:
            shutil.copyfile(self._graph.file(NODES_FILE), run.draft.path / WALK_NODES_FILE)
            np.save(run.draft.path / DEGREES_FILE, self._read_degrees())
            if self._settings.format != "pairs":
                _keep_edges(run, self._graph)


def _keep_edges(run: Run, graph: Artifact) -> None:
    """Put a graph's edges in the draft, so that training has them even once the graph is pruned."""
    for name, new_name in zip([*GRAPH_EDGES, *HELD_OUT_EDGES], [*WALKED_EDGES, *HELD_OUT_EDGES], strict=True):
        if graph.has(name):
            link_or_copy(graph.file(name, run.workers.raise_if_cancelled), run.draft.path / new_name)


def _save_visits(run: Run, counts: Int64Array) -> None:
    with run.exchange.create(_VISITS) as file:
        file.write(counts.data)


def _load_visits(run: Run) -> Int64Array:
    return np.frombuffer(run.exchange.file(_VISITS).read(), np.int64)
