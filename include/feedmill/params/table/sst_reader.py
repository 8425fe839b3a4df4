"""Reads an SST file from end to end: to check a new one, or to compact or search an old one."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import xxhash

from feedmill.compute.arrays import Borrowed, ByteArray, Int64Array, UInt64Array
from feedmill.compute.direct_io import bypass_cache, read_pages
from feedmill.compute.intrinsics import copy_bytes
from feedmill.compute.kernels import kernel
from feedmill.core.workers import Progress, Workers
from feedmill.errors import DamagedError
from feedmill.params.records import HEADER_BYTES, PADDING, Records, key_of, put_header, unfilled_records, value_of
from feedmill.params.table.rocksdb_internals import has_right_type, next_row, parse_row
from feedmill.sources.values.words import compare, hash_bytes

# A batch has room for the longest key with the widest vector.
_BATCH_BYTES = 1 << 20
_BATCH_ROWS = 8192


class CheckedSst(NamedTuple):
    """What reading a new file back has found."""

    key_hashes: UInt64Array
    row_offsets: Int64Array
    checksum: str


def read_back(path: Path, records: Records) -> CheckedSst:
    """Read a new file from the disk itself, and raise DamagedError unless it holds these records."""
    with path.open("rb") as file:
        bypass_cache(file.fileno())
        sst = read_pages(file.fileno(), 0, path.stat().st_size)
    key_hashes = np.empty(records.rows, np.uint64)
    row_offsets = np.empty(records.rows, np.int64)
    if not _match_rows(sst, records, key_hashes, row_offsets):
        raise DamagedError(f"{path} does not hold the rows that were written to it.")
    return CheckedSst(key_hashes, row_offsets, xxhash.xxh3_64_hexdigest(sst.data))


@kernel
def _match_rows(sst: ByteArray, records: Records, key_hashes: UInt64Array, row_offsets: Int64Array) -> bool:
    """Return whether the file's rows are the records. On the way, note each row's hash and offset."""
    offset = 0
    number_in_block = 0
    for number in range(len(records.starts)):
        row = parse_row(sst, offset)
        key_start, key_size = key_of(records.data, records.starts[number])
        value_start, value_size = value_of(records.data, records.starts[number])
        if compare(sst, row.key_start, row.key_size, records.data, key_start, key_size) != 0:
            return False
        if compare(sst, row.value_start, row.value_size, records.data, value_start, value_size) != 0:
            return False
        if not has_right_type(sst, row):
            return False
        key_hashes[number] = hash_bytes(sst, row.key_start, row.key_size, 0)
        row_offsets[number] = offset
        offset, number_in_block = next_row(sst, row, number_in_block)
    return True


def read_files(workers: Workers, title: str, files: list[tuple[Path, int]]) -> Iterator[Borrowed[Records]]:
    """Yield the records of some files, each given with its count of rows."""
    progress = Progress(title, len(files), "files")
    for path, rows in files:
        workers.raise_if_cancelled()
        yield from read_records(path, rows)
        progress.advance(1)
    progress.finish()


def read_records(path: Path, rows: int) -> Iterator[Borrowed[Records]]:
    """Yield the rows of a file in small batches, each of which overwrites the one before."""
    sst = np.asarray(np.memmap(path, np.uint8, "r"))
    batch = unfilled_records(np.empty(_BATCH_BYTES + PADDING, np.uint8), _BATCH_ROWS)
    offset = 0
    number_in_block = 0
    rows_left = rows
    while rows_left:
        copied, offset, number_in_block = _copy_rows(sst, offset, number_in_block, batch.select(slice(rows_left)))
        if not copied:
            raise DamagedError(f"{path} does not hold the {rows:,} rows that its manifest lists.")
        rows_left -= copied
        # Whoever gathers the records keeps their sizes.
        yield Records(batch.data, batch.starts[:copied], batch.sizes[:copied].copy())


@kernel
def _copy_rows(sst: ByteArray, offset: int, number_in_block: int, batch: Records) -> tuple[int, int, int]:
    """Copy rows until the batch is full or the rows end. Returns their count, and where to go on."""
    start = 0
    for number in range(len(batch.starts)):
        row = parse_row(sst, offset)
        size = HEADER_BYTES + row.key_size + row.value_size
        if row.key_size == 0 or start + size > _BATCH_BYTES:
            return number, offset, number_in_block
        put_header(batch.data, start, row.key_size, row.value_size)
        copy_bytes(batch.data, start + HEADER_BYTES, sst, row.key_start, row.key_size)
        copy_bytes(batch.data, start + HEADER_BYTES + row.key_size, sst, row.value_start, row.value_size)
        batch.starts[number] = start
        batch.sizes[number] = size
        start += size
        offset, number_in_block = next_row(sst, row, number_in_block)
    return len(batch.starts), offset, number_in_block
