"""Finds the blocks of a file that was stored with no block index, as all files of release 0.1.0 were."""

from collections.abc import Iterator
from typing import BinaryIO

import pyarrow as pa
import xxhash
from isal import isal_zlib

from feedmill.errors import DamagedError
from feedmill.runtime.blocks import BlockRecorder, FileBlocks
from feedmill.runtime.line_blocks import LineRecorder, count_lines
from feedmill.runtime.training_set.meaning import ALBUM_KIND
from feedmill.slots.parts import GZIP_WINDOW_BITS
from feedmill.store.artifact import Artifact
from feedmill.store.storage import checksum

# An Arrow file starts with "ARROW1", padded to this many bytes.
_ARROW_MAGIC_BYTES = 8


def scan_file(artifact: Artifact, name: str) -> FileBlocks:
    """Read a file, and return its blocks under the checksum that it really has."""
    if artifact.kind == ALBUM_KIND:
        return _scan_album_part(artifact.read(name), name)
    with artifact.open(name) as file:
        if not name.endswith(".gz"):
            recorder = LineRecorder()
            return recorder.finish(checksum(file, recorder.add))
        try:
            return _scan_gzip_members(file)
        except isal_zlib.error:  # type: ignore[misc]
            raise DamagedError(f"{artifact} is damaged: {name} has changed.") from None


def _scan_gzip_members(file: BinaryIO) -> FileBlocks:
    recorder = BlockRecorder()
    member = isal_zlib.decompressobj(GZIP_WINDOW_BITS)
    line_count = 0

    def add(data: memoryview) -> None:
        nonlocal member, line_count
        while data:
            line_count += count_lines(member.decompress(data))
            used = len(data) - len(member.unused_data)
            recorder.add(data[:used])
            data = data[used:]
            if member.eof:
                recorder.end_block(line_count)
                member = isal_zlib.decompressobj(GZIP_WINDOW_BITS)
                line_count = 0

    return recorder.finish(checksum(file, add))


def _scan_album_part(content: bytes, name: str) -> FileBlocks:
    from feedmill.album.output.parts import PartRecorder  # It loads Pillow.

    recorder = PartRecorder()
    start = 0
    for end, rows in _arrow_batches(content) if name.endswith(".arrow") else _row_groups(content):
        recorder.add(memoryview(content)[start:end])
        recorder.end_batch(rows)
        start = end
    recorder.add(memoryview(content)[start:])
    return recorder.finish(xxhash.xxh3_64_hexdigest(content))


def _arrow_batches(content: bytes) -> Iterator[tuple[int, pa.RecordBatch]]:
    """Yield where each batch ends, and its rows."""
    source = pa.BufferReader(content)
    source.seek(_ARROW_MAGIC_BYTES)
    for batch in pa.ipc.open_stream(source):
        yield source.tell(), batch


def _row_groups(content: bytes) -> Iterator[tuple[int, pa.Table]]:
    """Yield where each row group ends, and its rows."""
    from pyarrow.parquet import ParquetFile

    parquet = ParquetFile(pa.BufferReader(content))
    for number in range(parquet.num_row_groups):
        group = parquet.metadata.row_group(number)
        last = group.column(group.num_columns - 1)
        start = last.dictionary_page_offset if last.has_dictionary_page else last.data_page_offset
        yield start + last.total_compressed_size, parquet.read_row_group(number, use_threads=False)
