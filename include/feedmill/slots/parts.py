"""Writes one shard's parts, as text, gzipped text or Arrow, and notes their blocks."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING, Any, BinaryIO

import numpy as np

from feedmill.compute.arrays import ByteArray
from feedmill.core.settings import parse_size
from feedmill.runtime.blocks import BlockRecorder, FileBlocks, IndexedFile
from feedmill.runtime.context import Run
from feedmill.runtime.line_blocks import LineRecorder, count_lines, find_newline
from feedmill.runtime.parts import Parts, Writer
from feedmill.runtime.training_set.holdout import HOLDOUT, HOLDOUT_FOLDER, TRAINING
from feedmill.slots.settings import SlotSettings

if TYPE_CHECKING:
    import pyarrow as pa

#: A split, and some of its batches.
_BatchGroup = tuple[int, list["pa.RecordBatch"]]

#: A Loader spends as long on opening a record batch as on moving a megabyte of it.
_ARROW_BLOCK_BYTES = 4 << 20
_GZIP_LEVEL = 1
#: zlib's ``wbits`` for the largest window, with a gzip header.
GZIP_WINDOW_BITS = 31


def write_text_parts(run: Run, texts: Iterable[tuple[int, ByteArray]], settings: SlotSettings) -> list[FileBlocks]:
    """Write texts of whole lines, each given after its split, and return the blocks of each part."""
    part_size = parse_size(settings.part_size)
    pieces = _cut_at_part_ends(texts, part_size)
    written: list[FileBlocks] = []

    def open_part(file: BinaryIO) -> IndexedFile:
        return IndexedFile(file, BlockRecorder() if settings.gzip else LineRecorder(), written.append)

    with _parts_by_split(run, ".gz" if settings.gzip else "", part_size, open_part) as parts:
        if settings.gzip:
            for split, text, member in run.workers.map(_with_gzip_member, pieces):
                part = parts[split].writer_for(len(text))
                part.write(member)
                part.recorder.end_block(count_lines(text.data))
        else:
            for split, text in pieces:
                parts[split].writer_for(len(text)).write(text.data)
    return written


def write_arrow_parts(
    run: Run, batches: Iterable[tuple[int, "pa.RecordBatch"]], schema: "pa.Schema", settings: SlotSettings
) -> list[FileBlocks]:
    """Write record batches that are not empty, each given after its split, and return the blocks of each part."""
    import pyarrow as pa  # Text needs no Arrow loaded.

    written: list[FileBlocks] = []

    @contextmanager
    def open_part(file: BinaryIO) -> Iterator[tuple[Any, BlockRecorder]]:
        with IndexedFile(file, BlockRecorder(), written.append) as indexed, pa.ipc.new_file(indexed, schema) as writer:
            yield writer, indexed.recorder

    def join(group: _BatchGroup) -> tuple[int, pa.RecordBatch]:
        split, members = group
        return split, pa.concat_batches(members)

    part_size = parse_size(settings.part_size)
    groups = _in_groups(batches, min(part_size, _ARROW_BLOCK_BYTES))
    with _parts_by_split(run, ".arrow", part_size, open_part) as parts:
        for split, block in run.workers.map(join, groups, in_flight=2):
            writer, recorder = parts[split].writer_for(block.get_total_buffer_size())
            writer.write_batch(block)
            recorder.end_block(len(block))
    return written


def _in_groups(batches: Iterable[tuple[int, "pa.RecordBatch"]], size: int) -> Iterator[_BatchGroup]:
    """Yield groups of batches of one split, each of which ends with the batch that brings it to that many bytes."""
    groups: dict[int, list[pa.RecordBatch]] = defaultdict(list)
    group_bytes: Counter[int] = Counter()
    for split, batch in batches:
        groups[split].append(batch)
        group_bytes[split] += batch.get_total_buffer_size()
        if group_bytes[split] >= size:
            del group_bytes[split]
            yield split, groups.pop(split)
    yield from groups.items()


@contextmanager
def _parts_by_split(
    run: Run, suffix: str, part_size: int, open_part: Callable[[BinaryIO], AbstractContextManager[Writer]]
) -> Iterator[dict[int, Parts[Writer]]]:
    """Give the parts of both splits. One that gets no rows has no file."""
    with (
        Parts(run, suffix, part_size, open_part) as training,
        Parts(run, suffix, part_size, open_part, HOLDOUT_FOLDER) as holdout,
    ):
        yield {TRAINING: training, HOLDOUT: holdout}


def _cut_at_part_ends(texts: Iterable[tuple[int, ByteArray]], part_size: int) -> Iterator[tuple[int, ByteArray]]:
    """Cut the texts after each line that brings a part of its split to its size."""
    room = {TRAINING: part_size, HOLDOUT: part_size}
    for split, text in texts:
        while len(text) >= room[split]:
            end = find_newline(np.frombuffer(text.data.toreadonly(), np.uint8), room[split] - 1) + 1
            yield split, text[:end]
            text = text[end:]
            room[split] = part_size
        if len(text):
            yield split, text
            room[split] -= len(text)


def _with_gzip_member(piece: tuple[int, ByteArray]) -> tuple[int, ByteArray, bytes]:
    """Return a split, a text, and the same as a gzip member. A file may have many, so threads can make one each."""
    from isal import isal_zlib

    split, text = piece
    return split, text, isal_zlib.compress(text.data, _GZIP_LEVEL, GZIP_WINDOW_BITS)
