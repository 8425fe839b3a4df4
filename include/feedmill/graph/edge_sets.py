"""Sets of arcs in compressed sparse rows: a graph's, its holdout's, and their copies in walks and embeddings."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple, Protocol, Self

import numpy as np

from feedmill.compute.arrays import Array, BoolArray, Int32Array, Int64Array, distinct, offsets_of
from feedmill.compute.kernels import i64, inline, kernel, u64
from feedmill.graph.files import EdgeFiles, growing_array
from feedmill.store.artifact import Artifact
from feedmill.store.draft import Draft

NO_ARC = -1

_CHUNK_ARCS = 1 << 17
_NODE_BITS = 32


class Csr(Protocol):
    """Node i's neighbours are ``indices[indptr[i] : indptr[i + 1]]``, ascending. An arc is a place in ``indices``."""

    @property
    def indptr(self) -> Array: ...

    @property
    def indices(self) -> Int32Array: ...


@inline
def first_arc(graph: Csr, node: int) -> int:
    return i64(graph.indptr[u64(node)])


@inline
def degree(graph: Csr, node: int) -> int:
    return first_arc(graph, node + 1) - first_arc(graph, node)


@inline
def find_arc(graph: Csr, source: int, target: int) -> int:
    """Return the arc between two nodes, or NO_ARC, by a binary search. The source must have at least one arc."""
    arc = first_arc(graph, source)
    remaining = degree(graph, source)
    while remaining > 1:
        half = remaining >> 1
        arc += half if graph.indices[u64(arc + half)] <= target else 0
        remaining -= half
    return arc if graph.indices[u64(arc)] == target else NO_ARC


@inline
def has_arc(graph: Csr, source: int, target: int) -> bool:
    return degree(graph, source) > 0 and find_arc(graph, source, target) != NO_ARC


@kernel
def _find_arcs(graph: Csr, sources: Int64Array, targets: Int64Array, is_found: BoolArray) -> None:
    for arc in range(len(sources)):
        is_found[arc] = has_arc(graph, sources[arc], targets[arc])


class Arcs(NamedTuple):
    """A list of arcs between node numbers."""

    sources: Int64Array
    targets: Int64Array

    @classmethod
    def joined(cls, lists: list["Arcs"]) -> "Arcs":
        """Return the distinct arcs of some lists, sorted."""
        keys = distinct(np.concatenate([(arcs.sources << _NODE_BITS) | arcs.targets for arcs in lists]))
        return cls(keys >> _NODE_BITS, keys & ((1 << _NODE_BITS) - 1))

    def take(self, picks: Array) -> "Arcs":
        return Arcs(self.sources[picks], self.targets[picks])

    def reversed(self) -> "Arcs":
        return Arcs(self.targets, self.sources)

    def renumbered(self, new_numbers: Int32Array) -> "Arcs":
        return Arcs(new_numbers[self.sources].astype(np.int64), new_numbers[self.targets].astype(np.int64))

    @property
    def have_both_ends(self) -> BoolArray:
        """Which arcs have no end that was renumbered to -1."""
        return (self.sources >= 0) & (self.targets >= 0)


class EdgeSet(NamedTuple):
    """A ``Csr`` with no weights. Its arrays are read-only, as numba would compile again for writable ones."""

    indptr: Int64Array
    indices: Int32Array

    @classmethod
    def mapped(cls, indptr: Path, indices: Path) -> Self:
        return cls(np.asarray(np.load(indptr, mmap_mode="r")), np.asarray(np.load(indices, mmap_mode="r")))

    @classmethod
    def stored_in(cls, artifact: Artifact, files: EdgeFiles, check: Callable[[], None]) -> Self | None:
        """Map a verified artifact's files, if it has them. A download calls ``check``, which may stop it."""
        if not artifact.has(files.indptr):
            return None
        return cls.mapped(artifact.file(files.indptr, check), artifact.file(files.indices, check))

    @classmethod
    def of(cls, arcs: Arcs, node_count: int) -> Self:
        """Return the set of some distinct and sorted arcs."""
        indptr = offsets_of(np.bincount(arcs.sources, minlength=node_count))
        return cls(read_only(indptr), read_only(arcs.targets.astype(np.int32)))

    def has(self, arcs: Arcs) -> BoolArray:
        is_found = np.empty(len(arcs.sources), np.bool_)
        _find_arcs(self, arcs.sources, arcs.targets, is_found)
        return is_found

    def arcs_at(self, places: Int64Array) -> Arcs:
        """Return the arcs at some places in ``indices``."""
        return Arcs(np.searchsorted(self.indptr, places, "right") - 1, self.indices[places].astype(np.int64))

    def arcs_from(self, nodes: range) -> Arcs:
        offsets = self.indptr[nodes.start : nodes.stop + 1]
        sources = np.repeat(np.arange(nodes.start, nodes.stop), np.diff(offsets))
        return Arcs(sources, self.indices[offsets[0] : offsets[-1]].astype(np.int64))

    def chunks(self) -> list[range]:
        """Cut the nodes into spans whose arcs take little memory."""
        starts = np.searchsorted(self.indptr, np.arange(_CHUNK_ARCS, len(self.indices), _CHUNK_ARCS))
        cuts = sorted({0, *starts.tolist(), len(self.indptr) - 1})
        return [range(start, stop) for start, stop in pairwise(cuts)]


@contextmanager
def edge_set_writer(draft: Draft, files: EdgeFiles) -> Iterator[Callable[[Int64Array, Int32Array], None]]:
    """Give a function that appends the next nodes' rows: their offsets, from 0, and their neighbours."""
    arc_count = 0

    def append(offsets: Int64Array, indices: Int32Array) -> None:
        nonlocal arc_count
        append_offsets(arc_count + offsets[1:])
        append_indices(indices)
        arc_count += len(indices)

    with (
        growing_array(draft, files.indptr, np.int64) as append_offsets,
        growing_array(draft, files.indices, np.int32) as append_indices,
    ):
        append_offsets(np.zeros(1, np.int64))
        yield append


def read_only(array: Array) -> Array:
    array.flags.writeable = False
    return array
