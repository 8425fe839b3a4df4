from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from feedmill.errors import DataError
from feedmill.graph.csr import Plan, Rows, finish_bucket, plan_buckets, scatter_arcs
from feedmill.graph.edges import read_edges
from feedmill.graph.files import ALIAS, INDICES, INDPTR, NODES, WEIGHTS, growing_array
from feedmill.graph.nodes import number_nodes
from feedmill.graph.settings import GraphSettings
from feedmill.runtime.arrays import Array, offsets_of
from feedmill.runtime.buckets import Buckets
from feedmill.runtime.job import Job, Run, Summary
from feedmill.sources.tables import PLAIN_PARQUET

# Edges scattered together: enough that each bucket's share is worth a copy of its own.
_GROUP_EDGES = 1 << 21
# Its id, its degree and its place in indptr.
_BYTES_PER_NODE = 24

Batch = tuple[Array, Array]


class GraphJob(Job[GraphSettings]):
    kind = "graph"

    def build(self, run: Run) -> Summary:
        run.require_memory(_BYTES_PER_NODE * (self.settings.num_nodes or 0), "A graph of that many nodes")
        nodes, batches = self._read(run)
        listed = run.rejects.good
        weighted = len(batches[0][1]) > 0
        zero_weights = sum(int(np.count_nonzero(weights == 0)) for _, weights in batches)
        if zero_weights == listed:
            raise DataError("Every edge has a weight of zero, so the graph has no edges.")
        plan = plan_buckets(nodes, listed, self.settings.directed)
        degrees, self_loops = _write_rows(run, _sorted_rows(run, plan, batches, weighted), weighted)
        arcs = int(degrees.sum())
        edges = arcs if plan.directed else (arcs + self_loops) // 2
        stats = {
            "nodes": nodes,
            "edges": edges,
            "repeated_edges": listed - zero_weights - edges,
            "zero_weight_edges": zero_weights,
            "self_loops": self_loops,
            "dead_ends": int(np.count_nonzero(degrees == 0)),
            "max_degree": int(degrees.max()),
        }
        return Summary(stats, {"directed": plan.directed, "weighted": weighted})

    def _read(self, run: Run) -> tuple[int, deque[Batch]]:
        """Write the nodes' ids. Returns their count, and the edges as node numbers and weights."""
        batches = read_edges(run, self.source.files, self.settings)
        ids, numbers = number_nodes([batch.ids for batch in batches], self.settings.num_nodes, run.workers)
        pq.write_table(pa.table({"id": ids}), run.draft.path / NODES, **PLAIN_PARQUET)
        return len(ids), deque(zip(numbers, (batch.weights for batch in batches), strict=True))


def _drain_in_groups(batches: deque[Batch]) -> Iterator[list[Batch]]:
    """Empty the queue, so that the edges' memory is free for their arcs."""
    while batches:
        group, edges = [], 0
        while batches and edges < _GROUP_EDGES:
            group.append(batches.popleft())
            edges += len(group[-1][0]) // 2
        yield group


def _sorted_rows(run: Run, plan: Plan, batches: deque[Batch], weighted: bool) -> Iterator[Rows]:
    with (
        Buckets(plan.buckets, np.uint64, run.memory // 3, run.draft.path) as keys,
        Buckets(plan.buckets, np.float32, run.memory // 6, run.draft.path) as weights,
    ):
        scattered = run.workers.stage("Grouping arcs", partial(scatter_arcs, plan), _drain_in_groups(batches))
        for group_keys, group_weights, offsets in scattered:
            keys.add(group_keys, offsets)
            if weighted:
                weights.add(group_weights, offsets)

        def finish(bucket: int) -> Rows:
            return finish_bucket(plan, bucket, keys.take(bucket), weights.take(bucket))

        yield from run.workers.stage("Sorting arcs", finish, range(plan.buckets), "buckets")


def _write_rows(run: Run, buckets: Iterator[Rows], weighted: bool) -> tuple[Array, int]:
    """Write the arrays. Returns each node's degree, and the count of self loops."""
    degrees, self_loops = [], 0
    with ExitStack() as files:
        add_indices = files.enter_context(growing_array(run.draft, INDICES, np.int32))
        if weighted:
            add_weights = files.enter_context(growing_array(run.draft, WEIGHTS, np.float32))
            add_alias = files.enter_context(growing_array(run.draft, ALIAS, np.uint32, 3))
        for rows in buckets:
            degrees.append(rows.degrees)
            self_loops += rows.self_loops
            add_indices(rows.indices)
            if weighted:
                if np.isinf(rows.weights).any():
                    raise DataError("The weights of a repeated edge add up to more than a float32 holds.")
                add_weights(rows.weights)
                add_alias(rows.alias)
    all_degrees = np.concatenate(degrees)
    np.save(run.draft.path / INDPTR, offsets_of(all_degrees))
    return all_degrees, self_loops
