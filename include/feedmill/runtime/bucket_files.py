"""Moves buckets between the tasks of a sharded job.

A sender spills its runs straight into one exchange file, and a receiver reads its buckets' range of every run. So the
records are written once and read once, as on one machine that spills, and neither task needs room on a local disk.
A second file has the records' dtype and the position of each bucket in each run, as two arrays in numpy's format.
"""

import io
from collections.abc import Collection, Iterator
from functools import partial
from itertools import islice
from typing import BinaryIO, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from feedmill.compute.arrays import Array, Borrowed, ByteArray, Int64Array, Scratch
from feedmill.compute.spill import BucketLoader, BucketSink, HeldBatches
from feedmill.core.memory import MemoryBudget
from feedmill.core.workers import Workers
from feedmill.runtime.exchange_files import ExchangeFile

# A window is some buckets in a row, and takes one read of each run. Reads of this size are worth their request.
_BEST_READ_BYTES = 4 << 20
# One window is in use and the one before may still be. The next is being read, and checking a read copies it.
_WINDOWS_IN_SPILL_BUFFERS = 5
_MAX_INDEXES_IN_FLIGHT = 16
# The allocator keeps a few reads' worth of memory for each thread that has made one.
_SPILL_BYTES_PER_READER = 4 * _BEST_READ_BYTES
_MIN_READERS = 2
_MAX_READERS = 16


class BucketSender(BucketSink):
    """Writes a shard's buckets to an exchange file, a run at a time."""

    def __init__(self, count: int, dtype: DTypeLike, memory: int, file: BinaryIO) -> None:
        super().__init__(count, dtype, memory)
        self._file = file
        self._positions: list[Int64Array] = []

    def finish(self, index_file: BinaryIO) -> None:
        """Write the last run, close the file, and write its index."""
        self._spill()
        self._file.close()
        np.save(index_file, np.empty(0, self._dtype))
        np.save(index_file, np.array(self._positions, np.int64).reshape(-1, len(self.sizes) + 1))

    def _write_run(self, pieces: Iterator[Borrowed[ByteArray]], byte_offsets: Int64Array) -> None:
        self._positions.append(self._file.tell() + byte_offsets)
        for piece in pieces:
            self._file.write(piece.data)


class _SentRun(NamedTuple):
    file: ExchangeFile
    #: Where in the file each of the receiver's boundaries between buckets lies.
    positions: Int64Array


class BucketReceiver:
    """Gives back the wanted buckets of all senders, in the senders' order.

    :param files: Each sender's runs, and ``index_files`` their indexes.
    """

    def __init__(
        self,
        files: list[ExchangeFile],
        index_files: list[ExchangeFile],
        wanted: Collection[int],
        workers: Workers,
        memory: MemoryBudget,
    ) -> None:
        affordable_readers = memory.spill_buffers // _SPILL_BYTES_PER_READER
        self._readers = workers.with_threads(max(_MIN_READERS, min(affordable_readers, _MAX_READERS)))
        self._taken = Scratch()
        # Keeping only these, the positions of all senders take as much memory as those of one did.
        self._boundaries = np.array(sorted({*wanted, *(bucket + 1 for bucket in wanted)}), np.int64)
        self._runs: list[_SentRun] = []

        largest_index = max(file.size for file in index_files)
        in_flight = min(_MAX_INDEXES_IN_FLIGHT, memory.per_thread // largest_index + 1)
        indexes = map(_parse_index, workers.map_io(ExchangeFile.read, index_files, in_flight))
        bytes_by_bucket = []
        for file, (dtype, positions) in zip(files, indexes, strict=True):
            self._dtype = dtype
            self._runs += [_SentRun(file, run) for run in positions.take(self._boundaries, axis=1)]
            bytes_by_bucket.append(np.diff(positions.sum(axis=0)))
        #: The count of records in each bucket.
        self.sizes: Int64Array = np.sum(bytes_by_bucket, axis=0) // self._dtype.itemsize
        self._window_bytes = min(len(self._runs) * _BEST_READ_BYTES, memory.spill_buffers // _WINDOWS_IN_SPILL_BUFFERS)

    def take(self, bucket: int) -> Borrowed[Array]:
        """Return one bucket's records, at the cost of a read of each run. They last until this thread's next call."""
        (load,) = self.loaders(range(bucket, bucket + 1))
        return load()

    def loaders(self, buckets: range) -> Iterator[BucketLoader]:
        """Yield a function for each of some buckets that takes it. The reads stay a window ahead."""
        windows = list(self._windows(buckets))
        reads = ((run, window) for window in windows for run in self._runs)
        batches = self._readers.map(self._read, reads, in_flight=len(self._runs) + 1)
        for window in windows:
            held = HeldBatches(len(window), record_bytes=1)
            for records, offsets in islice(batches, len(self._runs)):
                held.add(records, offsets, np.diff(offsets))
            for index in range(len(window)):
                yield partial(self._gather, held, index)

    def _windows(self, buckets: range) -> Iterator[range]:
        first = buckets.start
        filled = 0
        for bucket in buckets:
            filled += self.sizes[bucket] * self._dtype.itemsize
            if filled >= self._window_bytes or bucket == buckets[-1]:
                yield range(first, bucket + 1)
                first = bucket + 1
                filled = 0

    def _read(self, run_and_window: tuple[_SentRun, range]) -> tuple[ByteArray, Int64Array]:
        """Return a run's bytes of a window's buckets, and each bucket's offset in them."""
        run, window = run_and_window
        first = int(self._boundaries.searchsorted(window.start))
        positions = run.positions[first : first + len(window) + 1]
        data = run.file.read(int(positions[0]), int(positions[-1]))
        return np.frombuffer(data, np.uint8), positions - positions[0]

    def _gather(self, held: HeldBatches, index: int) -> Borrowed[Array]:
        records = self._taken.borrow(held.sizes[index], np.uint8)
        held.gather(index, index + 1, records)
        return records.view(self._dtype)


def _parse_index(data: bytes) -> tuple[np.dtype[np.generic], Int64Array]:
    """Return the records' dtype, and for each run where each bucket starts and the last one ends."""
    stream = io.BytesIO(data)
    dtype = np.load(stream).dtype
    return dtype, np.load(stream)
