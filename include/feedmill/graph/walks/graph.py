"""A graph in compressed sparse rows, as the walking kernels take it."""

from functools import partial
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import DTypeLike

from feedmill.compute.arrays import Array, Float32Array, Int32Array, Int64Array, UInt32Array
from feedmill.compute.intrinsics import prefetch
from feedmill.compute.kernels import i64, inline, u64
from feedmill.compute.random_numbers import uniform_index
from feedmill.core.workers import Workers
from feedmill.graph.alias import ENTRY_WORDS, AliasTable, choose, empty_alias_table
from feedmill.graph.edge_sets import NO_ARC, degree, first_arc, read_only
from feedmill.graph.files import ALIAS_FILE, INDICES_FILE, INDPTR_FILE, WEIGHTS_FILE
from feedmill.store.artifact import Artifact


class CsrGraph(NamedTuple):
    """Node i's neighbours are ``indices[indptr[i] : indptr[i + 1]]``, ascending. An arc is a place in ``indices``.

    All its arrays are read-only, mapped or not, as numba would compile each kernel again for writable ones.
    """

    indptr: Int64Array | UInt32Array
    indices: Int32Array
    #: Each arc's weight, and each node's alias table in the rows of its arcs. Both are empty if there are no weights.
    weights: Float32Array
    alias: AliasTable
    directed: bool

    @classmethod
    def mapped(cls, artifact: Artifact, workers: Workers, for_node2vec: bool) -> Self:
        """Map the files of a verified graph artifact that a walk reads. From object storage they are fetched at once.

        A weighted first-order walk finds its neighbours in the alias tables, so ``indices`` is then left empty.
        """
        names = [INDPTR_FILE, INDICES_FILE]
        if artifact.details["weighted"]:
            names = [*names, WEIGHTS_FILE, ALIAS_FILE] if for_node2vec else [INDPTR_FILE, ALIAS_FILE]
        fetch = partial(artifact.file, check=workers.raise_if_cancelled)
        paths = dict(zip(names, workers.map_io(fetch, names), strict=True))

        def map_array(name: str, dtype: DTypeLike) -> Array:
            return np.asarray(np.load(paths[name], mmap_mode="r")) if name in paths else read_only(np.empty(0, dtype))

        alias = read_only(empty_alias_table())
        if ALIAS_FILE in paths:
            alias = np.asarray(np.memmap(paths[ALIAS_FILE], np.uint32, "r")).reshape(-1, ENTRY_WORDS)
        return cls(
            indptr=map_array(INDPTR_FILE, np.int64),
            indices=map_array(INDICES_FILE, np.int32),
            weights=map_array(WEIGHTS_FILE, np.float32),
            alias=alias,
            directed=artifact.details["directed"],
        )

    @property
    def arc_count(self) -> int:
        return int(self.indptr[-1])

    @property
    def node_count(self) -> int:
        return len(self.indptr) - 1

    @property
    def walked_bytes(self) -> int:
        """The size of the arrays that a first-order walk reads."""
        arcs = self.alias if len(self.alias) else self.indices
        return self.indptr.nbytes + arcs.nbytes

    def copied(self) -> Self:
        """Copy what a walk reads into memory, where huge pages and narrow offsets make walking a third faster."""
        offset_type = np.uint32 if self.arc_count < 2**32 else np.int64
        indptr = read_only(self.indptr.astype(offset_type))
        if len(self.alias):
            return self._replace(indptr=indptr, alias=read_only(self.alias.copy()))
        return self._replace(indptr=indptr, indices=read_only(self.indices.copy()))


def read_degrees(artifact: Artifact) -> Int32Array:
    """Return each node's count of arcs in a graph artifact."""
    indptr = np.load(artifact.file(INDPTR_FILE), mmap_mode="r")
    degrees = np.empty(len(indptr) - 1, np.int32)
    return np.subtract(indptr[1:], indptr[:-1], out=degrees, casting="unsafe")


@inline
def pick_arc(graph: CsrGraph, weighted: bool, node: int, bits: int) -> int:
    """Take the first half of a step: pick one of a node's arcs evenly, and prefetch it. A dead end gives NO_ARC."""
    arc_count = degree(graph, node)
    arc = first_arc(graph, node) + uniform_index(bits, arc_count)
    if weighted:
        # An entry can straddle two cache lines.
        prefetch(graph.alias, ENTRY_WORDS * arc)
        prefetch(graph.alias, ENTRY_WORDS * arc + ENTRY_WORDS - 1)
    else:
        prefetch(graph.indices, arc)
    return arc if arc_count else NO_ARC


@inline
def follow_arc(graph: CsrGraph, weighted: bool, arc: int, bits: int) -> int:
    """Take the second half of a step, with the same random bits: return the next node, and prefetch its offsets."""
    node = choose(graph.alias, arc, bits) if weighted else i64(graph.indices[u64(arc)])
    prefetch(graph.indptr, node)
    return node
