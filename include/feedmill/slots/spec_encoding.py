"""The work of one shard of the stage ``encode``, by a spec."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, TypeVar

from feedmill.compute.arrays import Borrowed, ByteArray
from feedmill.compute.repeats import RepeatSampler
from feedmill.runtime.blocks import FileBlocks
from feedmill.runtime.context import Run
from feedmill.slots.encode.encoder import BatchEncoder, EncodedBatch
from feedmill.slots.inputs.batch import BatchWork, FieldBatch, RejectRows
from feedmill.slots.inputs.reading import read_batches
from feedmill.slots.output import EncodedShard
from feedmill.slots.parts import write_arrow_parts, write_text_parts
from feedmill.slots.settings import SlotSettings
from feedmill.sources.files import InputFile

if TYPE_CHECKING:
    import pyarrow as pa

Output = TypeVar("Output")


class _ShardEncoder:
    """Encodes one shard's rows, counts them and samples them for repeats."""

    def __init__(self, run: Run, files: list[InputFile], encoder: BatchEncoder, settings: SlotSettings) -> None:
        self._run = run
        self._files = files
        self._encoder = encoder
        self._settings = settings
        self.row_count = 0
        self.repeats = RepeatSampler()
        self.has_read_tables = False

    def write_text(self) -> list[FileBlocks]:
        def to_text(batch: Borrowed[EncodedBatch], is_table: bool) -> ByteArray:
            return self._encoder.write_lines(batch, self.repeats if is_table else None)

        return write_text_parts(self._run, self._encode(to_text), self._settings)

    def write_arrow(self) -> list[FileBlocks]:
        # Text needs no Arrow loaded.
        from feedmill.slots.columns.arrow import to_record_batch
        from feedmill.slots.columns.layout import SlotSchema
        from feedmill.slots.encode.columns import write_columns

        shapes = [slot.shape() for slot in self._encoder.spec.slots]
        schema = SlotSchema(shapes, self._settings.instance_id is not None)

        def to_arrow(batch: Borrowed[EncodedBatch], is_table: bool) -> "pa.RecordBatch":
            if is_table:
                self._encoder.write_lines(batch, self.repeats)
            return to_record_batch(write_columns(batch.program, batch.items, schema.types), schema)

        return write_arrow_parts(self._run, self._encode(to_arrow), schema.arrow, self._settings)

    def _encode(self, convert: Callable[[Borrowed[EncodedBatch], bool], Output]) -> Iterator[Output]:
        """Yield what ``convert`` makes of each batch that has a good row, and of whether that came from a table.

        A table has no lines, and only some of its columns are read. So its encoded lines stand for its rows in the
        sample of repeats.
        """

        def work(is_table: bool) -> BatchWork[tuple[int, Output] | None]:
            def encode(fields: FieldBatch, reject: RejectRows) -> tuple[int, Output] | None:
                if is_table:
                    self.has_read_tables = True
                batch = self._encoder.encode(fields, reject)
                return None if batch is None else (batch.row_count, convert(batch, is_table))

            return BatchWork(self._encoder.wanted, encode)

        spec = self._encoder.spec
        on_text = work(is_table=False)
        on_tables = work(is_table=True)
        results = read_batches(self._run, "Encoding", self._files, spec, on_text, on_tables, self.repeats)
        for row_count, output in filter(None, results):
            self.row_count += row_count
            yield output


def encode_shard(run: Run, files: list[InputFile], encoder: BatchEncoder, settings: SlotSettings) -> EncodedShard:
    """Write this shard's rows."""
    shard = _ShardEncoder(run, files, encoder, settings)
    parts = shard.write_arrow() if settings.format == "arrow" else shard.write_text()
    return EncodedShard(
        shard.row_count, parts, encoder.take_statistics(), shard.repeats.sample(), shard.has_read_tables
    )
