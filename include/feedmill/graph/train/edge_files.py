"""Writes the edges that an embeddings artifact keeps, between the rows of its vectors."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from feedmill.compute.arrays import BoolArray, offsets_of
from feedmill.core.workers import Workers
from feedmill.graph.edge_sets import Arcs, EdgeSet, edge_set_writer
from feedmill.graph.files import HELD_OUT_EDGES, SEEN_EDGES, WALKED_EDGES, EdgeFiles
from feedmill.graph.train.rows import VectorRows
from feedmill.graph.train.warm_start import WarmStart
from feedmill.runtime.context import Run
from feedmill.store.artifact import Artifact


class KeptEdges(NamedTuple):
    #: All of the graph's edges, held out or not. None if the walks do not have them.
    seen: EdgeSet | None = None
    #: The held-out edges that the vectors cannot have learnt from. None if the graph has no holdout.
    held_out: EdgeSet | None = None
    #: The share of the graph's held-out edges that is not among those.
    unusable_share: float | None = None


def write_edges(run: Run, workers: Workers, walks: Artifact, rows: VectorRows, start: WarmStart | None) -> KeptEdges:
    """Write the edges that the walks have brought from their graph, and return them."""
    walked = EdgeSet.stored_in(walks, WALKED_EDGES, workers.raise_if_cancelled)
    if walked is None:
        return KeptEdges()
    holdout = EdgeSet.stored_in(walks, HELD_OUT_EDGES, workers.raise_if_cancelled)

    def write(files: EdgeFiles, chunks: list[range], arcs_from: Callable[[range], Arcs]) -> EdgeSet:
        def rows_of(nodes: range) -> EdgeSet:
            arcs = rows.renumber(arcs_from(nodes))
            chunk_rows = rows.span_of(nodes)
            degrees = np.bincount(arcs.sources - chunk_rows.start, minlength=len(chunk_rows))
            return EdgeSet(offsets_of(degrees), arcs.targets.astype(np.int32))

        with edge_set_writer(run.draft, files) as append:
            for chunk in workers.map(rows_of, chunks):
                append(*chunk)
        return EdgeSet.mapped(run.draft.path / files.indptr, run.draft.path / files.indices)

    if holdout is None:
        return KeptEdges(write(SEEN_EDGES, walked.chunks(), walked.arcs_from))

    def all_arcs_from(nodes: range) -> Arcs:
        return Arcs.joined([walked.arcs_from(nodes), holdout.arcs_from(nodes)])

    def unlearnt_arcs_from(nodes: range) -> Arcs:
        arcs = holdout.arcs_from(nodes)
        return arcs.take(~_may_be_learnt(arcs, walks, start))

    seen = write(SEEN_EDGES, walked.chunks(), all_arcs_from)
    held_out = write(HELD_OUT_EDGES, holdout.chunks(), unlearnt_arcs_from)
    unusable_arcs = len(holdout.indices) - len(held_out.indices)
    return KeptEdges(seen, held_out, round(unusable_arcs / max(1, len(holdout.indices)), 4))


def _may_be_learnt(arcs: Arcs, walks: Artifact, start: WarmStart | None) -> BoolArray:
    if walks.details["ready_made"]:
        return np.ones(len(arcs.sources), np.bool_)  # Such walks can step along any edge.
    if start is None:
        return np.zeros(len(arcs.sources), np.bool_)
    return start.may_have_learnt(arcs)
