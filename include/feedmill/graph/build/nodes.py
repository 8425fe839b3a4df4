"""The nodes of a graph whose sources and targets may be of different types."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from feedmill.graph.build.edges import Edges
from feedmill.graph.ids.id_space import NumberedNodes, mark_seen


class GraphNodes:
    """Joins the nodes of one id space, or of two. With two, the targets are numbered after all the sources."""

    def __init__(self, spaces: list[NumberedNodes]) -> None:
        self._spaces = spaces
        self.node_count = sum(space.node_count for space in spaces)
        self.are_integers = all(space.are_integers for space in spaces)
        #: For the sources and for the targets, what has kept their ids from being integers.
        self.strays = [spaces[0].strays, spaces[-1].strays]
        self.nbytes = sum(space.nbytes for space in spaces)

    def renumber(self, edges: Edges) -> Edges:
        """Turn the edges' codes into node numbers, in place, and return them."""
        source_space = self._spaces[0]
        target_space = self._spaces[-1]
        source_space.renumber(edges.sources)
        target_space.renumber(edges.targets)
        if target_space is not source_space:
            edges.targets[:] += np.uint32(source_space.node_count)
        return edges

    def id_slices(self, node_types: Sequence[str] | None) -> Iterator[pa.Array]:
        """Yield all ids in the order of their nodes. With types, they are written as ``user:42``."""
        if node_types is None:
            yield from self._spaces[0].id_slices
            return
        import pyarrow.compute as pc

        colon = pa.scalar(":", pa.large_string())
        # Two equal types share one space.
        for space, node_type in zip(self._spaces, node_types, strict=False):
            prefix = pa.scalar(node_type, pa.large_string())
            for ids in space.id_slices:
                yield pc.binary_join_element_wise(prefix, ids.cast(pa.large_string()), colon)


class SharedEnds:
    """Finds the nodes that are both a source and a target. Any thread may add edges."""

    def __init__(self, node_count: int) -> None:
        self._is_source = np.zeros(node_count, np.bool_)
        self._is_target = np.zeros(node_count, np.bool_)

    def add(self, edges: Edges) -> None:
        mark_seen(edges.sources, self._is_source)
        mark_seen(edges.targets, self._is_target)

    def count(self) -> int:
        return int(np.count_nonzero(self._is_source & self._is_target))
