"""Fetches single blocks of an artifact's files, and checks them."""

import io
import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import xxhash

from feedmill.compute.arrays import offsets_of
from feedmill.errors import DamagedError
from feedmill.runtime.blocks import BLOCK, FileBlocks
from feedmill.store.artifact import Artifact
from feedmill.store.cache.copies import checked_copy
from feedmill.store.formats import FileRecord


class BlockFile:
    """One file of an artifact, with its index. It is safe on threads.

    :param is_cached: Whether blocks from object storage are kept in the local cache.
    """

    def __init__(self, artifact: Artifact, name: str, index: FileBlocks, is_cached: bool) -> None:
        self.artifact = artifact
        self.name = name
        self.index = index
        self.blocks = np.frombuffer(index.blocks, BLOCK)
        #: Where each block starts, and then where the file ends.
        self.starts = offsets_of(self.blocks["size"])
        self._is_cached = is_cached

    def read(self, number: int) -> pa.Buffer:
        """Return a block's bytes, or raise DamagedError."""
        start, stop = self.starts[number : number + 2].tolist()
        xxh3 = f"{self.blocks['xxh3'][number]:016x}"
        try:
            data = self._fetch(start, stop, xxh3)
        except FileNotFoundError:
            raise DamagedError(f"{self.artifact} is damaged or was pruned: {self.name} is missing.") from None
        except DamagedError:
            data = None
        if data is None or xxhash.xxh3_64_hexdigest(data) != xxh3:
            raise DamagedError(f"{self.artifact} is damaged: {self.name} has changed.")
        return data

    def _fetch(self, start: int, stop: int, xxh3: str) -> pa.Buffer:
        storage = self.artifact.storage
        key = self.artifact.key_of(self.name)
        if storage.is_local:
            return _read_range(storage.url_of(key), start, stop)
        if not self._is_cached:
            return pa.py_buffer(storage.read_range(key, start, stop))
        record = FileRecord(self.name, "data", stop - start, xxh3)
        with checked_copy(record, lambda: io.BytesIO(storage.read_range(key, start, stop)), lambda: None) as copy:
            return _read_range(copy, 0, record.size)


@dataclass(frozen=True)
class Block:
    """One block of a file."""

    file: BlockFile
    number: int

    def read(self) -> pa.Buffer:
        return self.file.read(self.number)


def _read_range(path: str | Path, start: int, stop: int) -> pa.Buffer:
    """Read a range of a file, or as much of it as there is. Mapping it would cost twice as much, in page faults."""
    data = pa.allocate_buffer(stop - start)
    descriptor = os.open(path, os.O_RDONLY)
    try:
        return data[: os.preadv(descriptor, [data], start)]
    finally:
        os.close(descriptor)
