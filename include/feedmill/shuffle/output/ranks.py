"""Writing the ranks' files from the buckets."""

from array import array
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from typing import BinaryIO, NamedTuple

import msgspec

from feedmill.compute.arrays import Array
from feedmill.compute.spill import BucketLoader
from feedmill.core.workers import Progress
from feedmill.runtime.blocks import FileBlocks, IndexedFile
from feedmill.runtime.context import Run
from feedmill.runtime.exchange import FilledBuckets
from feedmill.runtime.line_blocks import LineRecorder
from feedmill.shuffle.order.gather import ShuffledLines
from feedmill.shuffle.output.splits import SplitLayout


class WrittenRanks(msgspec.Struct):
    """What one shard has written."""

    files: list[FileBlocks] = []
    #: The size of the padding row, by the name of each file that has one.
    padding_bytes: dict[str, int] = {}


class _SortedBucket(NamedTuple):
    """A bucket's lines, and their positions in the split's order."""

    positions: range
    lines: ShuffledLines

    def text_of(self, positions: range) -> memoryview:
        """Return the lines at some of this bucket's positions."""
        start = self.lines.offsets[positions.start - self.positions.start]
        stop = self.lines.offsets[positions.stop - self.positions.start]
        return self.lines.text[start:stop].data


class _LineStream:
    """Reads ever later lines from sorted buckets that come in order. A bucket can span ranks, and a rank buckets."""

    def __init__(self, buckets: Iterator[_SortedBucket]) -> None:
        self._buckets = buckets
        self._current: _SortedBucket | None = None

    def read(self, positions: range) -> Iterator[memoryview]:
        """Yield the lines at those positions, in one piece for each bucket."""
        while positions:
            while self._current is None or positions.start not in self._current.positions:
                self._current = next(self._buckets)
            available = self._current.positions.stop - positions.start
            yield self._current.text_of(positions[:available])
            positions = positions[available:]

    def finish(self) -> None:
        """Run the buckets' iterator to its end, where it logs that the work is done."""
        next(self._buckets, None)


def write_ranks(
    run: Run,
    split: SplitLayout,
    ranks: range,
    buckets: FilledBuckets,
    lines_of: Callable[[Array, int], ShuffledLines],
    labels: BinaryIO | None = None,
) -> WrittenRanks:
    """Write some of a split's files, one at a time, while all threads sort the buckets that come next.

    :param lines_of: Returns a bucket's lines, given its records and their count.
    :param labels: Takes the label of each row that is written, padding aside, as uint64.
    """

    def sort_bucket(numbered: tuple[int, BucketLoader]) -> _SortedBucket:
        bucket, load = numbered
        positions = split.positions_of_bucket(bucket)
        return _SortedBucket(positions, lines_of(load(), len(positions)))

    def sorted_buckets() -> Iterator[_SortedBucket]:
        numbers = split.buckets_of_ranks(ranks)
        progress = Progress("Writing ranks", len(numbers), "buckets")
        for bucket in run.workers.map(sort_bucket, zip(numbers, buckets.loaders(numbers), strict=True)):
            progress.advance(1)
            yield bucket
        progress.finish()

    # The padding rows of ranks that follow each other are nearly always in one bucket.
    @lru_cache(maxsize=1)
    def sort_bucket_for_padding(bucket: int) -> _SortedBucket:
        return sort_bucket((bucket, partial(buckets.take, bucket)))

    def padding_row(rank: int) -> memoryview:
        position = split.padding_position(rank)
        bucket = sort_bucket_for_padding(split.bucket_at(position))
        return bucket.text_of(range(position, position + 1))

    stream = _LineStream(sorted_buckets())
    written = WrittenRanks()
    for rank in ranks:
        run.workers.raise_if_cancelled()
        name = split.file_names[rank]
        with IndexedFile(run.draft.create(name), LineRecorder(), written.files.append) as file:
            for text in stream.read(split.positions_of_rank(rank)):
                file.write(text)
                if labels:
                    labels.write(array("Q", [int(line.rpartition(b"\t")[2]) for line in bytes(text).splitlines()]))
            if rank in split.padded_ranks:
                padding = padding_row(rank)
                file.write(padding)
                written.padding_bytes[name] = len(padding)
    stream.finish()
    return written
