"""The work of one shard of the stage ``encode``, by a spec."""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Generic, NamedTuple, TypeVar

from feedmill.compute.arrays import Borrowed, ByteArray
from feedmill.compute.repeats import RepeatSampler
from feedmill.runtime.blocks import FileBlocks
from feedmill.runtime.context import Run
from feedmill.runtime.training_set.holdout import HOLDOUT
from feedmill.slots.encode.encoder import BatchEncoder, EncodedBatch
from feedmill.slots.inputs.batch import BatchWork, FieldBatch, RejectRows
from feedmill.slots.inputs.reading import read_batches
from feedmill.slots.output import EncodedShard
from feedmill.slots.parts import write_arrow_parts, write_text_parts
from feedmill.slots.settings import SlotSettings
from feedmill.slots.splitting import RowSplitter
from feedmill.sources.files import InputFile

if TYPE_CHECKING:
    import pyarrow as pa

Output = TypeVar("Output")


class _BatchResult(NamedTuple, Generic[Output]):
    #: Each split that has good rows, their count, and what was made of them.
    outputs: list[tuple[int, int, Output]]
    dropped_rows: int


class _ShardEncoder:
    """Encodes one shard's rows, counts them and samples them for repeats."""

    def __init__(
        self, run: Run, files: list[InputFile], encoder: BatchEncoder, splitter: RowSplitter, settings: SlotSettings
    ) -> None:
        self._run = run
        self._files = files
        self._encoder = encoder
        self._settings = settings
        self._splitter = splitter
        self.rows_by_split: Counter[int] = Counter()
        self.dropped_negatives = 0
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

    def _encode(self, convert: Callable[[Borrowed[EncodedBatch], bool], Output]) -> Iterator[tuple[int, Output]]:
        """Yield each split that has good rows in a batch, and what ``convert`` makes of those rows.

        ``convert`` is also told whether they came from a table.

        A table has no lines, and only some of its columns are read. So its encoded lines stand for its rows in the
        sample of repeats.
        """

        def work(is_table: bool) -> BatchWork[_BatchResult[Output]]:
            def encode(fields: FieldBatch, reject: RejectRows) -> _BatchResult[Output]:
                if is_table:
                    self.has_read_tables = True
                outputs = []
                dropped_rows = len(fields.row_offsets)
                for rows in self._splitter.split(fields, reject):
                    dropped_rows -= len(rows.fields.row_offsets)
                    batch = self._encoder.encode(rows.fields, rows.reject)
                    if batch is not None:
                        outputs.append((rows.split, batch.row_count, convert(batch, is_table)))
                return _BatchResult(outputs, dropped_rows)

            return BatchWork([*self._encoder.wanted, *self._splitter.wanted], encode)

        spec = self._encoder.spec
        on_text = work(is_table=False)
        on_tables = work(is_table=True)
        for result in read_batches(self._run, "Encoding", self._files, spec, on_text, on_tables, self.repeats):
            self.dropped_negatives += result.dropped_rows
            for split, row_count, output in result.outputs:
                self.rows_by_split[split] += row_count
                yield split, output


def encode_shard(
    run: Run, files: list[InputFile], encoder: BatchEncoder, splitter: RowSplitter, settings: SlotSettings
) -> EncodedShard:
    """Write this shard's rows."""
    shard = _ShardEncoder(run, files, encoder, splitter, settings)
    parts = shard.write_arrow() if settings.format == "arrow" else shard.write_text()
    return EncodedShard(
        line_count=shard.rows_by_split.total(),
        parts=parts,
        statistics=encoder.take_statistics(),
        repeats=shard.repeats.sample(),
        repeats_are_encoded=shard.has_read_tables,
        holdout_rows=shard.rows_by_split[HOLDOUT],
        dropped_negatives=shard.dropped_negatives,
    )
