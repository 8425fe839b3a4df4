"""What the shuffle asks of its rows, be they text or an album's pictures."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import NamedTuple

from feedmill.runtime.context import Run
from feedmill.shuffle.order.budget import InputSize
from feedmill.shuffle.order.gather import ShuffledLines
from feedmill.shuffle.order.scatter import ScatteredBatch, ShuffleBatch
from feedmill.shuffle.output.class_counts import ClassCounter
from feedmill.sources.files import InputFile

#: Groups a batch's rows by bucket, on any thread.
Scatter = Callable[[ShuffleBatch], ScatteredBatch]


class SourceTotals(NamedTuple):
    """What all shards of a source have counted."""

    #: The rows of each class, for each split.
    classes: list[ClassCounter]
    #: How many augmented copies of an album's held-out records go to neither split.
    dropped_copies: int = 0


class RowSource(ABC):
    """The rows of some files. Each method belongs to one of the shuffle's stages."""

    files: list[InputFile]
    #: Whether the rows are lines that are shuffled untouched, and not base64 with labels.
    whole_lines: bool

    @abstractmethod
    def estimate_size(self) -> InputSize:
        """Estimate the size of all shards' rows. It may peek at a file."""

    @abstractmethod
    def read(self, run: Run, block_bytes: int, scatter: Scatter) -> Iterator[ScatteredBatch]:
        """Yield the shard's good rows in order, about ``block_bytes`` at a time.

        It then leaves their counts by class in the exchange, as millions of classes are too much for a stage's result.
        """

    @abstractmethod
    def add_up(self, run: Run) -> SourceTotals:
        """Add up what the shards have counted, and number any labels that are not numbers yet."""

    def line_finisher(self, run: Run, held_out: bool) -> Callable[[ShuffledLines], ShuffledLines]:
        """Return what turns a split's lines that were scattered into those of the output, on any thread."""
        return lambda lines: lines
