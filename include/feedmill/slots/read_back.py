"""Reads MultiSlot parts back as Arrow batches, to inspect them or to train without Paddle."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from feedmill.compute.arrays import Float32Array, Int64Array, UInt32Array, UInt64Array, offsets_of
from feedmill.compute.kernels import i64, kernel
from feedmill.errors import DamagedError, DataError
from feedmill.slots.proto import SlotShape
from feedmill.sources.files import LOCAL, InputFile
from feedmill.sources.text.blocks import block_loaders
from feedmill.sources.text.dialect import BLANKS, Dialect
from feedmill.sources.text.rows import BlockRows
from feedmill.sources.values.cells import Cells
from feedmill.sources.values.characters import POINT
from feedmill.sources.values.digits import parse_unsigned
from feedmill.sources.values.floats import parse_float
from feedmill.sources.values.ids import read_text
from feedmill.store.artifact import Artifact
from feedmill.store.leases import Lease
from feedmill.store.storage import checksum
from feedmill.store.store import Target, find_artifact

_BATCH_BYTES = 4 << 20


def read_slots(target: Target, store: Any = None) -> pa.RecordBatchReader:
    """Return the rows of a MultiSlot artifact, or of a shuffle of some, as Arrow batches.

    A sparse slot is a list column and a dense one a fixed-size list. Any instance ids come first, as
    ``instance_id``, and then any ``content``. Each part is fetched and checked when its turn comes. No prune
    removes the version until the batches have been read, or the reader is dropped.

    :param target: The artifact, its reference, its uri, or its name in ``store``.
    """
    artifact = find_artifact(target, store)
    if "slots" not in artifact.details:
        raise DataError(f"{artifact} is of kind {artifact.kind}, and holds no MultiSlot lines.")
    shapes = [SlotShape(*shape) for shape in artifact.details["slots"]["shapes"]]
    fields = [(shape.name, _arrow_type(shape)) for shape in shapes]
    if artifact.details["slots"].get("contents"):
        fields.insert(0, ("content", pa.string()))
    if artifact.details["slots"]["instance_ids"]:
        fields.insert(0, ("instance_id", pa.string()))
    schema = pa.schema(fields)
    return pa.RecordBatchReader.from_batches(schema, _read_batches(artifact, artifact.lease(), shapes, schema))


def _arrow_type(shape: SlotShape) -> pa.DataType:
    value_type = pa.float32() if shape.type == "float" else pa.uint64()
    return pa.list_(value_type, shape.dense_width) if shape.dense_width else pa.list_(value_type)


def _read_batches(
    artifact: Artifact, lease: Lease, shapes: list[SlotShape], schema: pa.Schema
) -> Iterator[pa.RecordBatch]:
    with lease:
        for part in _checked_parts(artifact):
            for load in block_loaders(part, _BATCH_BYTES):
                rows = BlockRows(load(), Dialect(separator=BLANKS))
                if len(rows):
                    yield _parse_block(rows, shapes, schema)


def _checked_parts(artifact: Artifact) -> Iterator[InputFile]:
    """Fetch each part in its turn, and yield it if its checksum is right."""
    for record in artifact.manifest.files:
        if record.role != "data":
            continue
        part = InputFile.at(LOCAL, str(artifact.file(record.path)))
        with part.open_stored() as stored:
            if checksum(stored) != record.xxh3:
                raise DamagedError(f"{artifact} is damaged: {record.path} has changed.")
        yield part


def _parse_block(rows: BlockRows, shapes: list[SlotShape], schema: pa.Schema) -> pa.RecordBatch:
    """Return a block's lines as a batch. An instance id and its content are written like slots, before them."""
    first_cells = np.empty((len(schema), len(rows)), np.int64)
    lengths = np.empty_like(first_cells)
    if not _find_slots(rows.cells, rows.firsts, rows.widths, first_cells, lengths):
        raise DataError(f"{rows.block.file.url} has a line that does not hold the artifact's {len(shapes)} slots.")
    columns = []
    for index in range(len(schema) - len(shapes)):
        columns.append(read_text(rows.cells, first_cells[index].astype(np.uint32)).cast(pa.string()))
    for index, shape in enumerate(shapes, start=len(columns)):
        columns.append(_parse_slot(rows.cells, shape, first_cells[index], lengths[index]))
    return pa.record_batch(columns, schema)


def _parse_slot(cells: Cells, shape: SlotShape, first_cells: Int64Array, lengths: Int64Array) -> pa.Array:
    offsets = offsets_of(lengths)
    if shape.type == "float":
        numbers = np.empty(offsets[-1], np.float32)
        _parse_numbers(cells, first_cells, lengths, numbers)
        values = pa.array(numbers)
    else:
        ids = np.empty(offsets[-1], np.uint64)
        _parse_ids(cells, first_cells, lengths, ids)
        values = pa.array(ids)
    if shape.dense_width:
        return pa.FixedSizeListArray.from_arrays(values, shape.dense_width)
    return pa.ListArray.from_arrays(offsets, values)


@kernel
def _find_slots(
    cells: Cells, row_starts: UInt32Array, row_widths: UInt32Array, first_cells: Int64Array, lengths: Int64Array
) -> bool:
    """Find the first cell and the length of each slot in each row. Returns whether the counts fit the lines."""
    text, starts, ends = cells
    for row in range(len(row_starts)):
        cell = i64(row_starts[row])
        row_end = cell + i64(row_widths[row])
        for slot in range(len(first_cells)):
            if cell == row_end:
                return False
            count, _ = parse_unsigned(text, i64(starts[cell]), i64(ends[cell]))
            length = i64(count)
            if not 0 < length < row_end - cell:
                return False
            first_cells[slot, row] = cell + 1
            lengths[slot, row] = length
            cell += 1 + length
        if cell != row_end:
            return False
    return True


@kernel
def _parse_ids(cells: Cells, first_cells: Int64Array, lengths: Int64Array, ids: UInt64Array) -> None:
    text, starts, ends = cells
    count = 0
    for row in range(len(first_cells)):
        for cell in range(first_cells[row], first_cells[row] + lengths[row]):
            ids[count], _ = parse_unsigned(text, i64(starts[cell]), i64(ends[cell]))
            count += 1


@kernel
def _parse_numbers(cells: Cells, first_cells: Int64Array, lengths: Int64Array, numbers: Float32Array) -> None:
    text, starts, ends = cells
    count = 0
    for row in range(len(first_cells)):
        for cell in range(first_cells[row], first_cells[row] + lengths[row]):
            numbers[count] = parse_float(text, i64(starts[cell]), i64(ends[cell]), POINT)
            count += 1
