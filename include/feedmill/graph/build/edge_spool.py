"""Where edges wait after they are read, until their ids have node numbers."""

from collections.abc import Iterator
from pathlib import Path
from typing import Self

import numpy as np

from feedmill.compute.allocation import mapped_buffer
from feedmill.compute.arrays import UInt32Array
from feedmill.compute.spill import SpillQueue
from feedmill.graph.build.edges import NO_WEIGHTS, Edges

# A prime, so that the sample does not fall into step with a pattern in the input.
_FIRST_SAMPLE_STRIDE = 61
_MOST_SAMPLED_EDGES = 1 << 19


class EdgeSpool:
    """Packs edges into groups of one size, and keeps a sample of them. Use it in a ``with`` block.

    A group is a matrix with a row of sources, one of targets, and one with the bits of any weights.
    Those that exceed ``memory`` wait on disk.
    """

    def __init__(self, weighted: bool, group_edges: int, memory: int, folder: Path) -> None:
        self.weighted = weighted
        self.edge_count = 0
        self._group_edges = group_edges
        self._full_groups = SpillQueue(memory, folder)
        self._group = self._new_group()
        self._filled = 0
        self._samples: list[UInt32Array] = []
        self._sample_stride = _FIRST_SAMPLE_STRIDE

    def __enter__(self) -> Self:
        self._full_groups.__enter__()
        return self

    def __exit__(self, *error: object) -> None:
        self._full_groups.__exit__(*error)

    def add(self, edges: Edges) -> None:
        columns = [edges.sources, edges.targets]
        if self.weighted:
            columns.append(edges.weights.view(np.uint32))
        self.edge_count += len(edges.sources)
        copied = 0
        while copied < len(edges.sources):
            size = min(len(edges.sources) - copied, self._group_edges - self._filled)
            for row, column in zip(self._group, columns, strict=True):
                row[self._filled : self._filled + size] = column[copied : copied + size]
            copied += size
            self._filled += size
            if self._filled == self._group_edges:
                self._end_group()

    def sample(self) -> Edges:
        """Return a copy of some of the edges, evenly spread."""
        last_sample = self._group[:, : self._filled : self._sample_stride]
        sample = np.concatenate([*self._samples, last_sample], axis=1)
        return self._as_edges(np.ascontiguousarray(sample))

    def drain(self) -> Iterator[Edges]:
        """Yield each group in order, and let go of it, so that its memory is free once it has been used."""
        for group in self._full_groups.drain():
            yield self._as_edges(group)
        yield self._as_edges(self._group[:, : self._filled])

    def _new_group(self) -> UInt32Array:
        """Return an unfilled group. Its memory goes back to the system when it is dropped, so that arcs can have it."""
        row_count = 3 if self.weighted else 2
        size = row_count * self._group_edges * np.dtype(np.uint32).itemsize
        return mapped_buffer(size).view(np.uint32).reshape(row_count, self._group_edges)

    def _end_group(self) -> None:
        self._samples.append(self._group[:, :: self._sample_stride].copy())
        if self.edge_count > self._sample_stride * _MOST_SAMPLED_EDGES:
            every_other = np.concatenate(self._samples, axis=1)[:, ::2]
            self._samples = [every_other.copy()]
            self._sample_stride *= 2
        stays_in_memory = self._full_groups.add(self._group)
        if stays_in_memory:
            self._group = self._new_group()
        self._filled = 0

    def _as_edges(self, group: UInt32Array) -> Edges:
        weights = group[2].view(np.float32) if self.weighted else NO_WEIGHTS
        return Edges(group[0], group[1], weights)
