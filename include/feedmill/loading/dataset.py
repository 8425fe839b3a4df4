"""The blocks of one split of some artifacts."""

import logging
from bisect import bisect_right
from collections.abc import Callable
from functools import partial
from itertools import accumulate, chain

import msgspec
import numpy as np

from feedmill.compute.arrays import offsets_of
from feedmill.core.digests import digest
from feedmill.core.workers import Workers
from feedmill.errors import DamagedError
from feedmill.loading.files import Block, BlockFile
from feedmill.runtime.blocks import FileBlocks, read_block_index
from feedmill.store.artifact import Artifact
from feedmill.store.cache.derived import derived_from
from feedmill.store.cache.layout import size_bound
from feedmill.store.remote import network_errors

log = logging.getLogger(__name__)

#: Finds the blocks of a file that has no index, by reading it whole. It also computes the file's checksum.
Scan = Callable[[Artifact, str], FileBlocks]

#: Data is kept in the cache only if it takes at most this share. More would be evicted before it is read again.
_SHARE_OF_CACHE = 0.5


class Dataset:
    """Some files of some artifacts, as one list of blocks. Its rows are numbered through them in order.

    :param names: For each artifact, the names of its files.
    """

    def __init__(self, artifacts: list[Artifact], names: list[list[str]], scan: Scan, threads: int | None) -> None:
        with Workers(threads) as workers:
            self.files = _open_files(artifacts, names, scan, workers)
        rows_by_file = [_rows_of_blocks(file) for file in self.files]
        self._first_blocks = [0, *accumulate(map(len, rows_by_file))]
        #: The rows of each block. A footer has none.
        self.block_rows = np.concatenate([np.empty(0, np.int64), *rows_by_file])
        #: The number of each block's first row, and then the count of rows.
        self.first_rows = offsets_of(self.block_rows)
        self.row_count = int(self.first_rows[-1])
        #: Is equal for the same rows in the same blocks, wherever they are stored.
        self.digest = digest([[file.index.xxh3 for file in self.files], digest(self.block_rows.tolist())])

    def block(self, number: int) -> Block:
        file_number = bisect_right(self._first_blocks, number) - 1
        return Block(self.files[file_number], number - self._first_blocks[file_number])

    def locate(self, row: int) -> str:
        """Return where a row is stored, for a message."""
        number = int(np.searchsorted(self.first_rows, row, "right")) - 1
        block = self.block(number)
        row_in_file = row - self.first_rows[number - block.number]
        return f"{block.file.artifact}, row {row_in_file + 1} of {block.file.name}"


def _open_files(artifacts: list[Artifact], names: list[list[str]], scan: Scan, workers: Workers) -> list[BlockFile]:
    indexes = workers.map_io(read_block_index, artifacts)
    listed = [
        [(artifact, name, index.get(artifact.record(name).xxh3)) for name in own_names]
        for artifact, own_names, index in zip(artifacts, names, indexes, strict=True)
    ]
    files = list(chain.from_iterable(listed))
    remote_bytes = sum(artifact.record(name).size for artifact, name, _ in files if not artifact.storage.is_local)
    is_cached = remote_bytes > 0 and remote_bytes <= _SHARE_OF_CACHE * size_bound()

    unindexed = [(artifact, name) for artifact, name, index in files if index is None]
    scanned = workers.map(lambda file: _scanned_blocks(*file, scan), unindexed)
    return [BlockFile(artifact, name, index or next(scanned), is_cached) for artifact, name, index in files]


def _scanned_blocks(artifact: Artifact, name: str, scan: Scan) -> FileBlocks:
    """Return the blocks of a file that was stored with no index. Each machine reads it for that only once."""
    encoded = derived_from(artifact.record(name), "blocks", partial(_scan_checked, artifact, name, scan))
    return msgspec.msgpack.decode(encoded, type=FileBlocks)


@network_errors()
def _scan_checked(artifact: Artifact, name: str, scan: Scan) -> bytes:
    log.info("%s has no block index, so %s is read once to make one.", artifact, name)
    try:
        blocks = scan(artifact, name)
    except FileNotFoundError:
        raise DamagedError(f"{artifact} is damaged or was pruned: {name} is missing.") from None
    if blocks.xxh3 != artifact.record(name).xxh3:
        raise DamagedError(f"{artifact} is damaged: {name} has changed.")
    return msgspec.msgpack.encode(blocks)


def _rows_of_blocks(file: BlockFile) -> np.ndarray:
    """Return the rows of each of a file's blocks, without the row that a shuffle may have padded the file with."""
    rows = file.blocks["rows"].copy()
    if file.name in file.artifact.details.get("padding", {}):
        rows[-1] -= 1
    return rows
