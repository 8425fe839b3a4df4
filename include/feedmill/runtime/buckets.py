"""The first half of a sort that may not fit in memory: records scattered to buckets, spilling to disk."""

import logging
import os
import tempfile
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import DTypeLike

from feedmill.runtime.arrays import Array, scratch

log = logging.getLogger(__name__)


class Buckets:
    """Takes batches whose records are grouped by bucket, then gives back each bucket whole.

    Batches stay in memory until they fill ``memory``. Later ones go to a file in ``folder`` that has no name,
    so not even a kill leaves it behind. Use it in a ``with`` block.
    """

    def __init__(self, count: int, dtype: DTypeLike, memory: int, folder: Path) -> None:
        self.sizes = np.zeros(count, np.int64)
        self._dtype = np.dtype(dtype)
        self._room = memory
        self._folder = folder
        #: The records, or where they start in the file, and where each bucket starts among them.
        self._batches: list[tuple[Array | int, Array]] = []

    def __enter__(self) -> Self:
        self._file = tempfile.TemporaryFile(dir=self._folder)
        return self

    def __exit__(self, *error: object) -> None:
        self._batches.clear()
        self._file.close()

    def add(self, records: Array, offsets: Array) -> None:
        """Keep a batch, in which bucket b is ``records[offsets[b] : offsets[b + 1]]``."""
        self.sizes += np.diff(offsets)
        if records.nbytes <= self._room:
            self._room -= records.nbytes
            self._batches.append((records, offsets))
            return
        position = self._file.tell()
        if not position:
            log.info("The input is larger than memory allows: spilling to disk.")
        self._file.write(records.data)
        self._file.flush()
        self._batches.append((position, offsets))

    def take(self, bucket: int) -> Array:
        """Return a bucket's records in the order that they were added, in this thread's reused buffer."""
        gathered = scratch(f"bucket of {self._dtype}", self.sizes[bucket], self._dtype)
        filled = 0
        for records, offsets in self._batches:
            start, stop = offsets[bucket : bucket + 2].tolist()
            target = gathered[filled : filled + stop - start]
            if not isinstance(records, int):
                target[:] = records[start:stop]
            elif os.preadv(self._file.fileno(), [target.data], records + start * target.itemsize) < target.nbytes:
                raise OSError("Spilled rows could not be read back whole.")
            filled += stop - start
        return gathered
