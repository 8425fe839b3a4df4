"""What the Loader's core asks of each kind of row."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from feedmill.compute.arrays import Int64Array, offsets_of
from feedmill.loading.batches import Batch
from feedmill.loading.files import Block

#: A block's rows in the order of one epoch, in whatever form suits a format.
Decoded = TypeVar("Decoded")


class BatchRows(NamedTuple):
    """The rows of one batch, as runs. Run i is ``counts[i]`` rows of ``blocks[i]``, from its row ``starts[i]`` on."""

    blocks: list[Any]
    starts: Int64Array
    counts: Int64Array
    #: Each row's number in the source. With the epoch, it decides all that is random about the row.
    numbers: Int64Array
    epoch: int

    def each(self) -> Iterator[Any]:
        """Yield the rows, where a decoded block is a list of them."""
        for block, start, count in zip(self.blocks, self.starts.tolist(), self.counts.tolist(), strict=True):
            yield from block[start : start + count]

    def take(self, positions: Int64Array) -> "BatchRows":
        """Return the rows at some positions of the batch, each as a run of its own."""
        run_starts = offsets_of(self.counts)
        runs = np.searchsorted(run_starts, positions, "right") - 1
        starts = self.starts[runs] + positions - run_starts[runs]
        blocks = [self.blocks[run] for run in runs]
        return BatchRows(blocks, starts, np.ones(len(positions), np.int64), self.numbers[positions], self.epoch)


class BadRow(Exception):
    """A row cannot be given, although its bytes are those that were stored."""

    def __init__(self, position: int, cause: str) -> None:
        super().__init__(cause)
        #: In the batch.
        self.position = position


class RowFormat(ABC, Generic[Decoded]):
    """Turns blocks into rows, and rows into batches. It is safe on threads."""

    #: About how many rows are worth handing to a thread.
    rows_per_task = 1
    #: The labels' names, in the order of their numbers, if they have any.
    classes: list[str] | None = None
    #: The names of classes that are held out whole, by their numbers.
    holdout_classes: dict[int, str] | None = None

    @abstractmethod
    def decode(self, block: Block, data: pa.Buffer, order: Int64Array) -> Decoded:
        """Return some rows of a block, given its checked bytes and the rows' places in it."""

    @abstractmethod
    def collate(self, rows: BatchRows) -> Batch:
        """Return a batch that shares no memory with the blocks, or raise BadRow."""

    @abstractmethod
    def cardinalities(self) -> dict[str, int]:
        """Return one more than the largest number that each column of ids or classes can hold."""
