"""Finishes a MultiSlot artifact: adds up what the shards have written, and writes the side files and the summary."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from feedmill.compute.repeat_sample import RepeatSample, merge_samples
from feedmill.errors import DataError
from feedmill.runtime.blocks import FileBlocks, write_block_index
from feedmill.runtime.checks.statistics import Statistic
from feedmill.runtime.context import Run
from feedmill.runtime.job import Summary
from feedmill.slots.cardinalities import cardinalities
from feedmill.slots.proto import PROTO_FILE, SlotShape, describe_feed
from feedmill.slots.settings import SlotSettings
from feedmill.slots.spec.model import SlotSpec
from feedmill.slots.statistics.slots import SlotStatistics, describe_slots, merge_statistics


class EncodedShard(NamedTuple):
    """What a shard of the stage ``encode`` has written."""

    #: Of both splits, as the parts and the statistics are.
    line_count: int
    parts: list[FileBlocks]
    statistics: SlotStatistics
    repeats: RepeatSample
    #: Whether any of that sample is of encoded lines, and so depends on the spec.
    repeats_are_encoded: bool = False
    holdout_rows: int = 0
    dropped_negatives: int = 0


def merge_shards(shards: list[EncodedShard]) -> EncodedShard:
    """Return what all shards have written together. Raise DataError if that is nothing."""
    line_count = sum(shard.line_count for shard in shards)
    if not line_count:
        raise DataError("No good row of the input gave a sample.")
    holdout_rows = sum(shard.holdout_rows for shard in shards)
    if holdout_rows == line_count:
        raise DataError("Every row is held out. Lower holdout, or give holdout_by a column with more values.")
    parts = [part for shard in shards for part in shard.parts]
    statistics = merge_statistics([shard.statistics for shard in shards])
    repeats = merge_samples(shard.repeats for shard in shards)
    repeats_are_encoded = any(shard.repeats_are_encoded for shard in shards)
    dropped_negatives = sum(shard.dropped_negatives for shard in shards)
    return EncodedShard(line_count, parts, statistics, repeats, repeats_are_encoded, holdout_rows, dropped_negatives)


def finish_artifact(
    run: Run,
    settings: SlotSettings,
    encoded: EncodedShard,
    shapes: list[SlotShape],
    checked: list[Statistic],
    has_instance_ids: bool,
    slots: Sequence[SlotSpec] = (),
    vocabulary_slots: Collection[str] = (),
    vocabulary_sizes: Mapping[str, int] | None = None,
) -> Summary:
    """Write the side files, and return the summary of all that was encoded.

    The shuffle mixes artifacts only if their ``details["slots"]`` are equal. So the caller must add to that whatever
    else decides the meaning of the values.

    :param checked: The statistics that the runner is to check.
    :param slots: Those of the spec, if there is one.
    """
    if settings.format == "text":
        run.draft.write_side_file(PROTO_FILE, describe_feed(shapes).encode())
    write_block_index(run.draft, encoded.parts)
    slot_statistics = describe_slots(encoded.statistics, shapes, encoded.line_count, vocabulary_slots)
    largest_ids = {slot["name"]: slot["max"] for slot in slot_statistics if slot["type"] == "uint64"}
    details = {
        "slots": {"shapes": shapes, "instance_ids": has_instance_ids},
        "slot_statistics": slot_statistics,
        "cardinalities": cardinalities(largest_ids, slots, vocabulary_sizes),
    }
    stats = {"rows_out": encoded.line_count - encoded.holdout_rows, "slots": len(shapes), "parts": len(encoded.parts)}
    return Summary(stats, details, checked)
