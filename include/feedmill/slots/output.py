"""Writes a MultiSlot artifact: lines in parts of a chosen size, the proto and the summary."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import nullcontext
from typing import TYPE_CHECKING, BinaryIO, NamedTuple

from feedmill.compute.arrays import ByteArray
from feedmill.compute.repeat_sample import RepeatSample, merge_samples
from feedmill.core.settings import parse_size
from feedmill.errors import DataError
from feedmill.runtime.checks.statistics import Statistic
from feedmill.runtime.context import Run
from feedmill.runtime.job import Summary
from feedmill.runtime.parts import Parts
from feedmill.slots.proto import PROTO_FILE, SlotShape, describe_feed
from feedmill.slots.settings import SlotSettings
from feedmill.slots.statistics.slots import SlotStatistics, describe_slots, merge_statistics
from feedmill.sources.values.characters import NEWLINE

if TYPE_CHECKING:
    from feedmill.slots.encode.lines import EncodedLines

_GZIP_LEVEL = 1
#: zlib's ``wbits`` for the largest window, with a gzip header.
_GZIP_WINDOW_BITS = 31


class EncodedShard(NamedTuple):
    """What a shard of the stage ``encode`` has written."""

    line_count: int
    part_count: int
    statistics: SlotStatistics
    repeats: RepeatSample
    #: Whether any of that sample is of encoded lines, and so depends on the spec.
    repeats_are_encoded: bool = False


def write_parts(run: Run, batches: Iterable["EncodedLines"], settings: SlotSettings) -> tuple[int, int]:
    """Write batches of lines to this shard's parts. Returns the counts of lines and of parts."""
    part_size = parse_size(settings.part_size)
    line_count = 0

    def counted_texts() -> Iterator[ByteArray]:
        nonlocal line_count
        for batch in batches:
            line_count += batch.line_count
            yield batch.text

    pieces = _cut_at_part_ends(counted_texts(), part_size)
    stored = run.workers.map(_compressed, pieces) if settings.gzip else map(_uncompressed, pieces)
    suffix = ".gz" if settings.gzip else ""
    with Parts[BinaryIO](run, suffix, part_size, nullcontext) as parts:
        for text_size, data in stored:
            parts.writer_for(text_size).write(data)
    return line_count, parts.count


def _cut_at_part_ends(texts: Iterable[ByteArray], part_size: int) -> Iterator[ByteArray]:
    """Cut the texts after each line that brings a part to its size."""
    room = part_size
    for text in texts:
        while len(text) >= room:
            is_line_end = text[room - 1 :] == NEWLINE
            end = room + int(is_line_end.argmax())
            yield text[:end]
            text = text[end:]
            room = part_size
        if len(text):
            yield text
            room -= len(text)


def _uncompressed(text: ByteArray) -> tuple[int, bytes | memoryview]:
    return len(text), text.data


def _compressed(text: ByteArray) -> tuple[int, bytes | memoryview]:
    """Return a text's size, and the text as a gzip member. A file may have many, so threads can make one each."""
    from isal import isal_zlib

    return len(text), isal_zlib.compress(text.data, _GZIP_LEVEL, _GZIP_WINDOW_BITS)


def merge_shards(shards: list[EncodedShard]) -> EncodedShard:
    """Return what all shards have written together. Raise DataError if that is nothing."""
    line_count = sum(shard.line_count for shard in shards)
    if not line_count:
        raise DataError("No good row of the input gave a sample.")
    part_count = sum(shard.part_count for shard in shards)
    statistics = merge_statistics([shard.statistics for shard in shards])
    repeats = merge_samples(shard.repeats for shard in shards)
    return EncodedShard(line_count, part_count, statistics, repeats, any(shard.repeats_are_encoded for shard in shards))


def finish_artifact(
    run: Run,
    encoded: EncodedShard,
    shapes: list[SlotShape],
    checked: list[Statistic],
    has_instance_ids: bool,
    vocabulary_slots: Collection[str] = (),
) -> Summary:
    """Write the proto, and return the summary of all that was encoded.

    The shuffle mixes artifacts only if their ``details["slots"]`` are equal. So the caller must add to that whatever
    else decides the meaning of the values.

    :param checked: The statistics that the runner is to check.
    """
    run.draft.write_side_file(PROTO_FILE, describe_feed(shapes).encode())
    slot_statistics = describe_slots(encoded.statistics, shapes, encoded.line_count, vocabulary_slots)
    return Summary(
        stats={"rows_out": encoded.line_count, "slots": len(shapes), "parts": encoded.part_count},
        details={"slots": {"shapes": shapes, "instance_ids": has_instance_ids}, "slot_statistics": slot_statistics},
        statistics=checked,
    )
