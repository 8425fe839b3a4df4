"""Writing SST files, and making a RocksDB of them without copying any."""

import os
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
import rocksdict

from feedmill.errors import DamagedError
from feedmill.params.index import read_back
from feedmill.params.keys import Keys
from feedmill.params.table import map_file
from feedmill.runtime.arrays import Array, spans
from feedmill.sources.ids import binary_array

_BATCH_ROWS = 4096
# What RocksDB and rocksdict rewrite on opening a database. It opens without them.
_NOT_PART_OF_A_VERSION = ("LOCK", "LOG", "rocksdict-config.json")


def _options() -> rocksdict.Options:
    """With these, each value lies whole in its file, where the index can point at it."""
    blocks = rocksdict.BlockBasedOptions()
    blocks.set_block_restart_interval(1)
    blocks.set_block_size(16 << 10)
    blocks.set_format_version(5)  # The newest that Debian's ldb reads.
    options = rocksdict.Options(raw_mode=True)
    options.set_block_based_table_factory(blocks)
    options.set_compression_type(rocksdict.DBCompressionType.none())
    options.set_disable_auto_compactions(True)
    return options


@contextmanager
def _storage_errors() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if type(error) is Exception:  # rocksdict has no finer kind, even for a full disk.
            raise OSError(f"RocksDB: {error}") from None
        raise


def _as_bytes(array: pa.Array) -> list[bytes]:
    return array.to_numpy(zero_copy_only=False).tolist()


def write_sst(path: Path, keys: Keys, vectors: Array, rows: Array) -> tuple[Array, Array]:
    """Write ``vectors[rows]`` under ascending keys, and read them back. Returns each one's hash and offset."""
    width = vectors.shape[1] * vectors.itemsize
    data = np.empty(len(rows) * width + 8, np.uint8)
    values = data[:-8].view(f"V{width}")
    vectors.view(values.dtype).ravel().take(rows, out=values, mode="clip")
    key_array = binary_array(keys.offsets, keys.data)
    with _storage_errors():
        writer = rocksdict.SstFileWriter(_options())
        writer.open(str(path))
        for span in spans(len(rows), _BATCH_ROWS):
            batch = slice(span.start, span.stop)
            deque(map(writer.__setitem__, _as_bytes(key_array[batch]), values[batch].tolist()), maxlen=0)
        writer.finish()
    hashes, offsets = np.empty(len(rows), np.uint64), np.empty(len(rows), np.int64)
    if not read_back(map_file(path), keys, data, hashes, offsets):
        raise DamagedError(f"{path} does not hold the rows that were written to it.")
    return hashes, offsets


def assemble(folder: Path, layers: list[list[Path]], probe: tuple[bytes, bytes]) -> list[list[str]]:
    """Move layers of SST files, the oldest first, into a new database. Returns the names that it gives them.

    ``probe`` is a key and the value that RocksDB itself must then find for it.
    """
    inodes = [[os.stat(path).st_ino for path in layer] for layer in layers]
    moving = rocksdict.IngestExternalFileOptions()
    moving.set_move_files(True)
    with _storage_errors():
        database = rocksdict.Rdict(str(folder), _options())
        try:
            for layer in layers:
                database.ingest_external_file([str(path) for path in layer], moving)
            answer = database.get(probe[0])
        finally:
            database.close()
    if answer != probe[1]:
        raise DamagedError(f"The RocksDB at {folder} does not give back what was written to it.")
    for name in _NOT_PART_OF_A_VERSION:
        (folder / name).unlink(missing_ok=True)
    names = {path.stat().st_ino: path.name for path in folder.glob("*.sst")}
    return [[f"{folder.name}/{names[inode]}" for inode in layer] for layer in inodes]
