"""Writes a graph's arrays, a bucket of rows at a time."""

from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass, field

import numpy as np

from feedmill.compute.arrays import Int64Array
from feedmill.graph.build.csr import CsrRows
from feedmill.graph.edge_sets import edge_set_writer
from feedmill.graph.files import ALIAS_FILE, GRAPH_EDGES, HELD_OUT_EDGES, WEIGHTS_FILE, growing_array
from feedmill.store.draft import Draft

# A degree has from 0 to 32 bits.
_DEGREE_CLASSES = 33


@dataclass
class ArcStatistics:
    """What the rows written so far come to."""

    arcs: int = 0
    held_out_arcs: int = 0
    self_loops: int = 0
    max_degree: int = 0
    #: Item k counts the nodes whose degree has k bits.
    degree_histogram: Int64Array = field(default_factory=lambda: np.zeros(_DEGREE_CLASSES, np.int64))

    def add(self, rows: CsrRows) -> None:
        degrees = np.diff(rows.offsets)
        _, bit_lengths = np.frexp(degrees)
        self.degree_histogram += np.bincount(bit_lengths, minlength=_DEGREE_CLASSES)
        self.max_degree = max(self.max_degree, int(degrees.max()))
        self.arcs += len(rows.indices)
        if rows.held_out is not None:
            self.held_out_arcs += len(rows.held_out.indices)
        self.self_loops += rows.self_loops


def write_csr(draft: Draft, buckets: Iterable[CsrRows], weighted: bool, has_holdout: bool) -> ArcStatistics:
    """Write the rows of all buckets, which come in the order of their nodes."""
    statistics = ArcStatistics()
    with ExitStack() as files:
        append_rows = files.enter_context(edge_set_writer(draft, GRAPH_EDGES))
        if has_holdout:
            append_held_out = files.enter_context(edge_set_writer(draft, HELD_OUT_EDGES))
        if weighted:
            append_weights = files.enter_context(growing_array(draft, WEIGHTS_FILE, np.float32))
            alias_file = files.enter_context(draft.create(ALIAS_FILE))
        for rows in buckets:
            append_rows(rows.offsets, rows.indices)
            if rows.held_out is not None:
                append_held_out(*rows.held_out)
            if weighted:
                append_weights(rows.weights)
                alias_file.write(rows.alias.reshape(-1).data)
            statistics.add(rows)
    return statistics
