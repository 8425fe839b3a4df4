"""Writes a graph's arrays, a bucket of rows at a time."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import DTypeLike

from feedmill.compute.arrays import Array, Int64Array
from feedmill.graph.build.csr import CsrRows
from feedmill.graph.files import ALIAS_FILE, INDICES_FILE, INDPTR_FILE, WEIGHTS_FILE
from feedmill.store.draft import Draft

# A degree has from 0 to 32 bits.
_DEGREE_CLASSES = 33


@dataclass
class ArcStatistics:
    """What the rows written so far come to."""

    arcs: int = 0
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
        self.self_loops += rows.self_loops


def write_csr(draft: Draft, buckets: Iterable[CsrRows], weighted: bool) -> ArcStatistics:
    """Write the rows of all buckets, which come in the order of their nodes."""
    statistics = ArcStatistics()
    with ExitStack() as files:
        append_offsets = files.enter_context(_growing_array(draft, INDPTR_FILE, np.int64))
        append_indices = files.enter_context(_growing_array(draft, INDICES_FILE, np.int32))
        if weighted:
            append_weights = files.enter_context(_growing_array(draft, WEIGHTS_FILE, np.float32))
            alias_file = files.enter_context(draft.create(ALIAS_FILE))
        append_offsets(np.zeros(1, np.int64))
        for rows in buckets:
            append_offsets(statistics.arcs + rows.offsets[1:])
            append_indices(rows.indices)
            if weighted:
                append_weights(rows.weights)
                alias_file.write(rows.alias.reshape(-1).data)
            statistics.add(rows)
    return statistics


@contextmanager
def _growing_array(draft: Draft, name: str, dtype: DTypeLike) -> Iterator[Callable[[Array], None]]:
    """Give a function that appends to a ``.npy`` file whose length is not known yet."""
    length = 0

    def write_header() -> None:
        # numpy pads the header so that the length can grow in place.
        fields = {"descr": np.dtype(dtype).str, "fortran_order": False, "shape": (length,)}
        np.lib.format.write_array_header_1_0(file, fields)

    def append(items: Array) -> None:
        nonlocal length
        length += len(items)
        file.write(items.data)

    with draft.create(name, local=True) as file:
        write_header()
        yield append
        file.seek(0)
        write_header()
