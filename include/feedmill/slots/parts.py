"""Writes one shard's parts, as text, gzipped text or Arrow, and notes their blocks."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, BinaryIO

import numpy as np

from feedmill.compute.arrays import ByteArray
from feedmill.core.settings import parse_size
from feedmill.runtime.blocks import BlockRecorder, FileBlocks, IndexedFile
from feedmill.runtime.context import Run
from feedmill.runtime.line_blocks import LineRecorder, count_lines, find_newline
from feedmill.runtime.parts import Parts
from feedmill.slots.settings import SlotSettings

if TYPE_CHECKING:
    import pyarrow as pa

#: A Loader spends as long on opening a record batch as on moving a megabyte of it.
_ARROW_BLOCK_BYTES = 4 << 20
_GZIP_LEVEL = 1
#: zlib's ``wbits`` for the largest window, with a gzip header.
GZIP_WINDOW_BITS = 31


def write_text_parts(run: Run, texts: Iterable[ByteArray], settings: SlotSettings) -> list[FileBlocks]:
    """Write texts of whole lines, and return the blocks of each part."""
    part_size = parse_size(settings.part_size)
    pieces = _cut_at_part_ends(texts, part_size)
    written: list[FileBlocks] = []

    def open_part(file: BinaryIO) -> IndexedFile:
        return IndexedFile(file, BlockRecorder() if settings.gzip else LineRecorder(), written.append)

    with Parts[IndexedFile](run, ".gz" if settings.gzip else "", part_size, open_part) as parts:
        if settings.gzip:
            for text, member in run.workers.map(_with_gzip_member, pieces):
                part = parts.writer_for(len(text))
                part.write(member)
                part.recorder.end_block(count_lines(text.data))
        else:
            for text in pieces:
                parts.writer_for(len(text)).write(text.data)
    return written


def write_arrow_parts(
    run: Run, batches: Iterable["pa.RecordBatch"], schema: "pa.Schema", settings: SlotSettings
) -> list[FileBlocks]:
    """Write record batches that are not empty, and return the blocks of each part."""
    import pyarrow as pa  # Text needs no Arrow loaded.

    written: list[FileBlocks] = []

    @contextmanager
    def open_part(file: BinaryIO) -> Iterator[tuple[Any, BlockRecorder]]:
        with IndexedFile(file, BlockRecorder(), written.append) as indexed, pa.ipc.new_file(indexed, schema) as writer:
            yield writer, indexed.recorder

    part_size = parse_size(settings.part_size)
    groups = _in_groups(batches, min(part_size, _ARROW_BLOCK_BYTES))
    with Parts(run, ".arrow", part_size, open_part) as parts:
        for block in run.workers.map(pa.concat_batches, groups, in_flight=2):
            writer, recorder = parts.writer_for(block.get_total_buffer_size())
            writer.write_batch(block)
            recorder.end_block(len(block))
    return written


def _in_groups(batches: Iterable["pa.RecordBatch"], size: int) -> Iterator[list["pa.RecordBatch"]]:
    """Yield groups of batches, each of which ends with the one that brings it to that many bytes."""
    group = []
    group_bytes = 0
    for batch in batches:
        group.append(batch)
        group_bytes += batch.get_total_buffer_size()
        if group_bytes >= size:
            yield group
            group = []
            group_bytes = 0
    if group:
        yield group


def _cut_at_part_ends(texts: Iterable[ByteArray], part_size: int) -> Iterator[ByteArray]:
    """Cut the texts after each line that brings a part to its size."""
    room = part_size
    for text in texts:
        while len(text) >= room:
            end = find_newline(np.frombuffer(text.data.toreadonly(), np.uint8), room - 1) + 1
            yield text[:end]
            text = text[end:]
            room = part_size
        if len(text):
            yield text
            room -= len(text)


def _with_gzip_member(text: ByteArray) -> tuple[ByteArray, bytes]:
    """Return a text, and the same as a gzip member. A file may have many, so threads can make one each."""
    from isal import isal_zlib

    return text, isal_zlib.compress(text.data, _GZIP_LEVEL, GZIP_WINDOW_BITS)
