"""The work of one shard of the stage ``encode``, by a spec."""

from feedmill.compute.repeats import RepeatSampler
from feedmill.runtime.context import Run
from feedmill.slots.encode.encoder import BatchEncoder
from feedmill.slots.encode.lines import EncodedLines
from feedmill.slots.inputs.batch import BatchWork, FieldBatch, RejectRows
from feedmill.slots.inputs.reading import read_batches
from feedmill.slots.output import EncodedShard, write_parts
from feedmill.slots.settings import SlotSettings
from feedmill.sources.files import InputFile


def encode_shard(run: Run, files: list[InputFile], encoder: BatchEncoder, settings: SlotSettings) -> EncodedShard:
    """Write the lines of this shard's rows."""
    repeats = RepeatSampler()
    has_read_tables = False

    def encode_table(fields: FieldBatch, reject: RejectRows) -> EncodedLines:
        """A table has no lines, and only some of its columns are read. So its encoded lines stand for its rows."""
        nonlocal has_read_tables
        has_read_tables = True
        return encoder.encode(fields, reject, repeats)

    on_text = BatchWork(encoder.wanted, encoder.encode)
    on_tables = BatchWork(encoder.wanted, encode_table)
    batches = read_batches(run, "Encoding", files, encoder.spec, on_text, on_tables, repeats)
    line_count, part_count = write_parts(run, batches, settings)
    return EncodedShard(line_count, part_count, encoder.take_statistics(), repeats.sample(), has_read_tables)
