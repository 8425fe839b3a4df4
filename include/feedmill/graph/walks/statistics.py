"""Counts of walks, steps, pairs and visited nodes, which add up over batches, parts and shards."""

from typing import Self

import msgspec
import numpy as np

from feedmill.compute.arrays import Int32Array, Int64Array
from feedmill.errors import DataError
from feedmill.runtime.context import Run

# Each shard's exchange file with a bit for each node.
_VISITED = "visited"


class WalkStatistics(msgspec.Struct):
    """What some walks come to."""

    #: How many walks have each count of steps.
    walks_by_steps: dict[int, int] = {}
    pairs: int = 0

    @classmethod
    def of(cls, walk_offsets: Int32Array, pairs: int = 0) -> Self:
        steps_of_each = np.diff(walk_offsets) - 1
        steps, counts = np.unique(steps_of_each, return_counts=True)
        return cls(dict(zip(steps.tolist(), counts.tolist(), strict=True)), pairs)

    def add(self, other: "WalkStatistics") -> None:
        for steps, count in other.walks_by_steps.items():
            self.walks_by_steps[steps] = self.walks_by_steps.get(steps, 0) + count
        self.pairs += other.pairs

    @property
    def walks(self) -> int:
        return sum(self.walks_by_steps.values())

    @property
    def steps(self) -> int:
        return sum(steps * count for steps, count in self.walks_by_steps.items())


def no_walks_error() -> DataError:
    return DataError("Every list in walkpath_files is empty, so there are no walks.")


def save_visited(run: Run, visits: Int64Array) -> None:
    """Note which nodes this shard has visited."""
    with run.exchange.create(_VISITED) as file:
        file.write(np.packbits(visits > 0).data)


def count_visited(run: Run, node_count: int) -> int:
    """Return how many nodes any shard has visited."""
    visited = np.packbits(np.zeros(node_count, np.bool_))
    for file in run.exchange.files(_VISITED):
        visited |= np.frombuffer(file.read(), np.uint8)
    return int(np.bitwise_count(visited).sum())
