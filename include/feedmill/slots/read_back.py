"""Reads MultiSlot parts back as Arrow batches, in order."""

from collections.abc import Iterator
from typing import Any, Literal

import pyarrow as pa

from feedmill.errors import DamagedError, DataError, SettingsError
from feedmill.runtime.training_set.holdout import holdout_part_names
from feedmill.slots.columns.arrow import to_record_batch
from feedmill.slots.columns.layout import SlotSchema
from feedmill.slots.columns.parsing import parse_lines
from feedmill.sources.files import LOCAL, InputFile
from feedmill.sources.text.blocks import block_loaders
from feedmill.store.artifact import Artifact
from feedmill.store.leases import Lease
from feedmill.store.storage import checksum
from feedmill.store.store import Target, find_artifact

_BATCH_BYTES = 4 << 20


def read_slots(target: Target, store: Any = None, split: Literal["train", "holdout"] = "train") -> pa.RecordBatchReader:
    """Return the rows of a MultiSlot artifact, in text or Arrow, or of a shuffle of some, as Arrow batches.

    A sparse slot is a list column and a dense one a fixed-size list. Any instance ids come first, as
    ``instance_id``, and then any ``content``. Each part is fetched and checked when its turn comes. No prune
    removes the version until the batches have been read, or the reader is dropped.

    :param target: The artifact, its reference, its uri, or its name in ``store``.
    """
    artifact = find_artifact(target, store)
    if "slots" not in artifact.details:
        raise DataError(f"{artifact} is of kind {artifact.kind}, and holds no MultiSlot lines.")
    if split == "train":
        names = [file.path for file in artifact.manifest.files if file.role == "data"]
    elif split == "holdout" and artifact.details.get("holdout"):
        names = holdout_part_names(artifact)
    else:
        raise SettingsError(f"{artifact} has no split {split!r}.")
    schema = SlotSchema.of(artifact.details)
    return pa.RecordBatchReader.from_batches(schema.arrow, _read_batches(artifact, names, artifact.lease(), schema))


def _read_batches(artifact: Artifact, names: list[str], lease: Lease, schema: SlotSchema) -> Iterator[pa.RecordBatch]:
    with lease:
        for part in _checked_parts(artifact, names):
            yield from _mapped_batches(part) if part.path.endswith(".arrow") else _parsed_batches(part, schema)


def _checked_parts(artifact: Artifact, names: list[str]) -> Iterator[InputFile]:
    """Fetch each part in its turn, and yield it if its checksum is right."""
    for record in map(artifact.record, names):
        part = InputFile.at(LOCAL, str(artifact.file(record.path)))
        with part.open_stored() as stored:
            if checksum(stored) != record.xxh3:
                raise DamagedError(f"{artifact} is damaged: {record.path} has changed.")
        yield part


def _mapped_batches(part: InputFile) -> list[pa.RecordBatch]:
    with pa.memory_map(part.path) as mapped:
        return pa.ipc.open_file(mapped).read_all().to_batches()


def _parsed_batches(part: InputFile, schema: SlotSchema) -> Iterator[pa.RecordBatch]:
    for load in block_loaders(part, _BATCH_BYTES):
        block = load()
        if block.size:
            yield to_record_batch(parse_lines(block.text[: block.size].data, schema.types), schema)
