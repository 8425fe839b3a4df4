"""MultiSlot rows, in text, gzipped text or Arrow."""

import msgspec
import numpy as np
import pyarrow as pa
from isal import isal_zlib

from feedmill.compute.arrays import Int64Array
from feedmill.core.workers import Workers
from feedmill.loading.batches import Batch, batch_key
from feedmill.loading.files import Block
from feedmill.loading.formats.slot_batches import slot_batch
from feedmill.loading.formats.splits import open_split
from feedmill.loading.row_format import BatchRows, RowFormat
from feedmill.runtime.training_set.meaning import largest_cardinalities
from feedmill.slots.cardinalities import cardinalities
from feedmill.slots.columns.arrow import map_columns
from feedmill.slots.columns.layout import ID, VALUE_COUNT, VALUES_AT, Columns, SlotSchema
from feedmill.slots.columns.parsing import parse_lines
from feedmill.slots.columns.reordering import PackedColumns, join_runs, reorder
from feedmill.slots.parts import GZIP_WINDOW_BITS
from feedmill.slots.spec.model import SlotSpec
from feedmill.store.artifact import Artifact


class SlotRows(RowFormat[PackedColumns]):
    """A dense slot is a matrix, a sparse one is ``Ragged``, and instance ids are a list of text."""

    rows_per_task = 16_384

    def __init__(self, artifacts: list[Artifact], threads: int | None) -> None:
        self._artifacts = artifacts
        self._threads = threads
        self._schema = SlotSchema.of(artifacts[0].details)
        self._keys = [batch_key(name) for name in self._schema.names]

    def decode(self, block: Block, data: pa.Buffer, order: Int64Array) -> PackedColumns:
        return reorder(self._columns(block, data), self._schema.types, order)

    def collate(self, rows: BatchRows) -> Batch:
        columns = join_runs(rows.blocks, rows.starts, rows.counts, self._schema.types)
        return slot_batch(self._keys, columns, len(rows.numbers))

    def cardinalities(self) -> dict[str, int]:
        counts = largest_cardinalities(self._artifacts)
        if counts is None:  # Release 0.1.0 did not state them.
            slots = msgspec.convert(self._artifacts[0].details["slots"].get("spec", []), list[SlotSpec])
            counts = cardinalities(self._largest_ids(), slots)
        return {batch_key(name): count for name, count in counts.items()}

    def _columns(self, block: Block, data: pa.Buffer) -> Columns:
        if block.file.name.endswith(".arrow"):
            return map_columns(data, self._schema)
        text = isal_zlib.decompress(data, GZIP_WINDOW_BITS) if block.file.name.endswith(".gz") else memoryview(data)
        return parse_lines(text, self._schema.types)

    def _largest_ids(self) -> dict[str, int]:
        """Read the rows of both splits, and return the largest id of each slot."""
        id_columns = np.flatnonzero(self._schema.types.kinds == ID)

        def largest_in(block: Block) -> list[int]:
            columns = self._columns(block, block.read())
            places = columns.places[id_columns]
            ids = columns.data.view(np.uint64)
            return [int(ids[place[VALUES_AT] // ID :][: place[VALUE_COUNT]].max()) for place in places]

        largest = [0] * len(id_columns)
        with Workers(self._threads) as workers:
            for split in ("train", "holdout"):
                dataset = open_split(self._artifacts, split, self._threads)
                for found in workers.map(largest_in, map(dataset.block, np.flatnonzero(dataset.block_rows).tolist())):
                    largest = list(map(max, largest, found))
        return {self._schema.names[column]: value for column, value in zip(id_columns, largest, strict=True)}
