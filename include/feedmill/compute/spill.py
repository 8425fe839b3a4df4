"""Spilling: keeping on disk what does not fit in memory.

``SpillFile`` is the one place where that is done. ``SpillQueue`` and ``Buckets`` hold arrays in memory as long as
they may, and then use one.
"""

import io
import logging
import tempfile
import threading
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import DTypeLike

from feedmill.compute.allocation import release_freed_memory
from feedmill.compute.arrays import (
    PAGE,
    Array,
    Borrowed,
    ByteArray,
    Int64Array,
    Scratch,
    offsets_of,
    on_huge_pages,
    round_up,
)
from feedmill.compute.direct_io import DirectWriter, bypass_cache, read_at_least, read_pages
from feedmill.compute.intrinsics import bytes_at, copy_bytes, load_word
from feedmill.compute.kernels import i64, kernel

log = logging.getLogger(__name__)

# Buckets are merged into a run in pieces of about this size, which stay in the processor's cache.
_MERGE_BYTES = 1 << 20
# Smaller pieces than this are read faster through the page cache, which reads ahead.
_MIN_DIRECT_READ_BYTES = 32 << 10
_OFFSET_BYTES = 8

#: Returns a bucket's records, on any thread. They last until that thread loads another bucket.
BucketLoader = Callable[[], Borrowed[Array]]


class SpillFile:
    """An append-only file of runs, of which any range can be read back. Any thread may append and read.

    The file has no name in ``folder``, so not even a kill leaves it behind. Use it in a ``with`` block.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._size = 0
        # Held while writing too, so that no write can go to a descriptor that was closed and then reused.
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        # Bypassing the page cache is a mode of an open file, so the file is opened once for each mode.
        with tempfile.NamedTemporaryFile(dir=self._folder) as named:
            self._cached = open(named.name, "r+b")
            self._direct = io.FileIO(named.name, "r+")
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        """Give the disk space back. Closing again does nothing."""
        with self._lock:
            self._direct.close()
            self._cached.close()

    def append(self, pieces: Iterable[Array], size: int, direct: bool = False) -> int:
        """Write contiguous arrays end to end as one run, and return the run's position in the file.

        Each piece is written before the next is asked for, so a generator may reuse one buffer.

        :param size: The bytes of all the pieces together.
        :param direct: Bypass the page cache if the run is large. Only one thread at a time then writes.
        """
        position = self._reserve(size)
        if direct:
            written = self._write_directly(position, pieces, size)
        else:
            written = self._write_through_cache(position, pieces)
        if written != size:
            raise ValueError(f"A run of {size} bytes was announced, but {written} came.")
        return position

    def read_into(self, position: int, out: Array, direct: bool = False) -> None:
        """Fill a contiguous array with the file's bytes from a position on.

        :param direct: Bypass the page cache. That pays for large reads of a run that was written directly.
        """
        out_bytes = _as_bytes(out)
        if direct:
            out_bytes[:] = read_pages(self._direct.fileno(), position, position + len(out_bytes))
        else:
            read_at_least(self._cached.fileno(), position, out_bytes, len(out_bytes))
        self.raise_if_closed()

    def raise_if_closed(self) -> None:
        """Raise ValueError after ``close``. When a job fails, one of its threads can still be reading."""
        if self._cached.closed:
            raise ValueError("The spill file is closed.")

    def _reserve(self, size: int) -> int:
        """Return the position for a new run. It starts on a page, as direct writes need."""
        with self._lock:
            position = self._size
            self._size += round_up(size, PAGE)
        if position == 0:
            log.info("The input is larger than memory allows: spilling to disk.")
        return position

    def _write_through_cache(self, position: int, pieces: Iterable[Array]) -> int:
        written = 0
        for piece in pieces:
            with self._lock:
                self._cached.seek(position + written)
                self._cached.write(_as_bytes(piece).data)
                self._cached.flush()
            written += piece.nbytes
        return written

    def _write_directly(self, position: int, pieces: Iterable[Array], size: int) -> int:
        with self._lock:
            bypass_cache(self._direct.fileno(), False)  # The writer decides, and expects to start without.
            self._direct.seek(position)
            file = io.FileIO(self._direct.fileno(), "w", closefd=False)
            with DirectWriter(file, expected_bytes=size) as writer:
                for piece in pieces:
                    writer.write(_as_bytes(piece).data)
                written = writer.tell()
            bypass_cache(self._direct.fileno())  # For reading.
        return written


def _as_bytes(array: Array) -> ByteArray:
    """Return a contiguous array's own memory as bytes."""
    if not array.flags.c_contiguous:
        raise ValueError("Only a contiguous array can be spilled or read into.")
    return array.reshape(-1).view(np.uint8)


class _SpilledArray(NamedTuple):
    position: int
    shape: tuple[int, ...]
    dtype: np.dtype[np.generic]


class SpillQueue:
    """Takes arrays, and then gives them back in the same order. Those that exceed ``memory`` wait on disk.

    It is for one thread. Use it in a ``with`` block.
    """

    def __init__(self, memory: int, folder: Path) -> None:
        self._free_bytes = memory
        self._file = SpillFile(folder)
        self._entries: deque[Array | _SpilledArray] = deque()

    def __enter__(self) -> Self:
        self._file.__enter__()
        return self

    def __exit__(self, *error: object) -> None:
        self._entries.clear()
        self._file.close()

    def add(self, array: Array) -> bool:
        """Add a contiguous array. Return True if the queue holds on to it, or False if the caller may reuse it."""
        if array.nbytes <= self._free_bytes:
            self._free_bytes -= array.nbytes
            self._entries.append(array)
            return True
        position = self._file.append([array], array.nbytes)
        self._entries.append(_SpilledArray(position, array.shape, array.dtype))
        return False

    def drain(self) -> Iterator[Array]:
        """Yield each array and let go of it. At the end the disk space is given back, and no more can be added."""
        while self._entries:
            yield self._load(self._entries.popleft())
        self._file.close()

    def _load(self, entry: Array | _SpilledArray) -> Array:
        if not isinstance(entry, _SpilledArray):
            return entry
        array = on_huge_pages(entry.shape, entry.dtype)
        self._file.read_into(entry.position, array)
        return array


@kernel
def _gather_buckets(
    addresses: Int64Array, first_bucket: int, stop_bucket: int, record_bytes: int, out: ByteArray
) -> None:
    """Copy a range of buckets out of all batches: bucket by bucket, and within a bucket batch by batch.

    A kernel cannot take a list of arrays, so each row of ``addresses`` locates a batch's records and its offsets.
    """
    filled = 0
    for bucket in range(first_bucket, stop_bucket):
        for batch in range(len(addresses)):
            two_offsets = bytes_at(addresses[batch, 1] + bucket * _OFFSET_BYTES, 2 * _OFFSET_BYTES)
            start = i64(load_word(two_offsets, 0)) * record_bytes
            stop = i64(load_word(two_offsets, _OFFSET_BYTES)) * record_bytes
            records = bytes_at(addresses[batch, 0], stop)
            copy_bytes(out, filled, records, start, stop - start)
            filled += stop - start


class HeldBatches:
    """Batches of records in memory, each grouped by bucket."""

    def __init__(self, bucket_count: int, record_bytes: int) -> None:
        #: The count of records in each bucket.
        self.sizes = np.zeros(bucket_count, np.int64)
        self.nbytes = 0
        self._record_bytes = record_bytes
        self._batches: list[tuple[Array, Int64Array]] = []
        self._addresses = np.empty((0, 2), np.int64)

    def add(self, records: Array, offsets: Int64Array, sizes: Int64Array) -> None:
        """Hold on to a batch. Both its arrays are contiguous, and ``sizes`` are the offsets' differences."""
        self.sizes += sizes
        self.nbytes += records.nbytes + offsets.nbytes
        self._batches.append((records, offsets))

    def gather(self, first_bucket: int, stop_bucket: int, out: ByteArray) -> None:
        """Copy a range of buckets to the start of ``out``."""
        if len(self._addresses) != len(self._batches):
            pairs = [(records.ctypes.data, offsets.ctypes.data) for records, offsets in self._batches]
            self._addresses = np.array(pairs, np.int64)
        _gather_buckets(self._addresses, first_bucket, stop_bucket, self._record_bytes, out)


class BucketSink(ABC):
    """The first half of an external bucket sort: takes batches that are grouped by bucket, from one thread.

    Whenever the batches fill ``memory`` they are merged into one run, which a subclass writes.
    """

    def __init__(self, count: int, dtype: DTypeLike, memory: int) -> None:
        #: The count of records in each bucket.
        self.sizes = np.zeros(count, np.int64)
        self._dtype = np.dtype(dtype)
        self._memory = memory
        self._held = HeldBatches(count, self._dtype.itemsize)
        self._merged = Scratch()

    def add(self, records: Array, offsets: Array) -> None:
        """Keep a batch, in which bucket b is ``records[offsets[b] : offsets[b + 1]]``. Do not change it later."""
        records = np.ascontiguousarray(records, self._dtype)
        offsets = np.ascontiguousarray(offsets, np.int64)
        sizes = np.diff(offsets)
        if len(sizes) != len(self.sizes) or offsets[0] < 0 or sizes.min() < 0 or offsets[-1] > len(records):
            raise ValueError("A batch's offsets must rise, lie within its records, and number one more than buckets.")
        self.sizes += sizes
        self._held.add(records, offsets, sizes)
        if self._held.nbytes > self._memory:
            self._spill()

    @abstractmethod
    def _write_run(self, pieces: Iterator[Borrowed[ByteArray]], byte_offsets: Int64Array) -> None:
        """Write the pieces end to end. Bucket b is their bytes from ``byte_offsets[b]`` to the next offset."""

    def _spill(self) -> None:
        byte_offsets = offsets_of(self._held.sizes * self._dtype.itemsize)
        if byte_offsets[-1] > 0:
            self._write_run(self._merged_pieces(byte_offsets), byte_offsets)
        self._release_batches()
        # Each thread's allocator would keep the largest share of the batches that it has ever made.
        release_freed_memory()

    def _merged_pieces(self, byte_offsets: Int64Array) -> Iterator[Borrowed[ByteArray]]:
        """Yield the held records in the order of their buckets, some whole buckets at a time."""
        first_buckets = np.searchsorted(byte_offsets, range(0, byte_offsets[-1], _MERGE_BYTES)).tolist()
        for first_bucket, stop_bucket in pairwise([*first_buckets, len(self.sizes)]):
            piece = self._merged.borrow(byte_offsets[stop_bucket] - byte_offsets[first_bucket], np.uint8)
            self._held.gather(first_bucket, stop_bucket, piece)
            yield piece

    def _release_batches(self) -> None:
        # The old object is replaced, not emptied, so it stays valid for a thread that is still gathering from it.
        self._held = HeldBatches(len(self.sizes), self._dtype.itemsize)


class _BucketRun(NamedTuple):
    """Batches that were merged and spilled."""

    #: Where each bucket starts in the file, and then where the last one ends.
    positions: Int64Array
    #: Whether its buckets are large enough to be read past the page cache.
    reads_directly: bool


class Buckets(BucketSink):
    """Takes batches that are grouped by bucket, and then gives back each bucket whole.

    What exceeds ``memory`` is spilled to a file in ``folder``. One thread adds, and then any may take.
    Use it in a ``with`` block.
    """

    def __init__(self, count: int, dtype: DTypeLike, memory: int, folder: Path) -> None:
        super().__init__(count, dtype, memory)
        self._file = SpillFile(folder)
        self._runs: list[_BucketRun] = []
        self._taken = Scratch()

    def __enter__(self) -> Self:
        self._file.__enter__()
        return self

    def __exit__(self, *error: object) -> None:
        self._file.close()
        self._release_batches()

    def take(self, bucket: int) -> Borrowed[Array]:
        """Return a bucket's records in the order that they were added. They last until this thread's next call."""
        records = self._taken.borrow(self.sizes[bucket], self._dtype)
        unfilled = records.view(np.uint8)
        for run in self._runs:
            start, stop = run.positions[bucket : bucket + 2].tolist()
            if start < stop:
                self._file.read_into(start, unfilled[: stop - start], run.reads_directly)
                unfilled = unfilled[stop - start :]
        self._held.gather(bucket, bucket + 1, unfilled)
        self._file.raise_if_closed()
        return records

    def loaders(self, buckets: range) -> Iterator[BucketLoader]:
        """Yield a function for each of some buckets that takes it."""
        return (partial(self.take, bucket) for bucket in buckets)

    def _write_run(self, pieces: Iterator[Borrowed[ByteArray]], byte_offsets: Int64Array) -> None:
        size = int(byte_offsets[-1])
        position = self._file.append(pieces, size, direct=True)
        has_large_buckets = size >= _MIN_DIRECT_READ_BYTES * len(self.sizes)
        self._runs.append(_BucketRun(position + byte_offsets, has_large_buckets))
