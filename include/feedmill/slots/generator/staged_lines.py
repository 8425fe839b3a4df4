"""A generator's rows as Arrow. Its slots' types are known only at the end, so its lines wait in exchange files."""

import struct
from collections.abc import Iterable, Iterator

import pyarrow as pa

from feedmill.compute.arrays import ByteArray
from feedmill.runtime.blocks import FileBlocks
from feedmill.runtime.context import Run
from feedmill.runtime.training_set.holdout import TRAINING
from feedmill.slots.columns.arrow import to_record_batch
from feedmill.slots.columns.layout import SlotSchema
from feedmill.slots.columns.parsing import parse_lines
from feedmill.slots.parts import write_arrow_parts
from feedmill.slots.settings import SlotSettings

#: Stands before each batch's lines.
_TEXT_SIZE = struct.Struct("<Q")


def stage_lines(run: Run, name: str, texts: Iterable[ByteArray]) -> None:
    """Leave this shard's lines in an exchange file."""
    with run.exchange.create(name) as file:
        for text in texts:
            file.write(_TEXT_SIZE.pack(len(text)))
            file.write(text.data)


def convert_staged_lines(run: Run, name: str, schema: SlotSchema, settings: SlotSettings) -> list[FileBlocks]:
    """Write all shards' lines as Arrow parts."""

    def convert(text: bytes) -> tuple[int, pa.RecordBatch]:
        return TRAINING, to_record_batch(parse_lines(text, schema.types), schema)

    batches = run.workers.map_with_progress("Converting to Arrow", convert, _staged_texts(run, name), "batches")
    return write_arrow_parts(run, batches, schema.arrow, settings)


def _staged_texts(run: Run, name: str) -> Iterator[bytes]:
    for shard_file in run.exchange.files(name):
        with shard_file.open() as file:
            while header := file.read(_TEXT_SIZE.size):
                (size,) = _TEXT_SIZE.unpack(header)
                if size:
                    yield file.read(size)
