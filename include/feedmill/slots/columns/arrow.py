"""Columns as Arrow record batches and back. Neither way copies the values."""

import numpy as np
import pyarrow as pa

from feedmill.compute.arrays import Int32Array, Int64Array
from feedmill.compute.kernels import brief_kernel
from feedmill.slots.columns.layout import (
    OFFSET_BYTES,
    OFFSETS_AT,
    PLACE_FIELDS,
    VALUE_COUNT,
    VALUES_AT,
    WIDTH,
    WORD,
    Columns,
    SlotSchema,
)

#: What an Arrow IPC file starts with, padded to eight bytes.
_FILE_MAGIC = b"ARROW1\0\0"


def to_record_batch(columns: Columns, schema: SlotSchema) -> pa.RecordBatch:
    """Return the rows as a batch of the schema."""
    data = pa.py_buffer(columns.data)
    rows = columns.row_count
    arrays = []
    for field, kind, place in zip(schema.arrow, schema.types.kinds.tolist(), columns.places.tolist(), strict=True):
        values = data.slice(place[VALUES_AT], place[VALUE_COUNT] * kind)
        offsets = [] if place[WIDTH] else [data.slice(place[OFFSETS_AT], (rows + 1) * OFFSET_BYTES)]
        if kind == WORD:
            arrays.append(pa.Array.from_buffers(field.type, rows, [None, *offsets, values]))
            continue
        items = pa.Array.from_buffers(field.type.value_type, place[VALUE_COUNT], [None, values])
        arrays.append(pa.Array.from_buffers(field.type, rows, [None, *offsets], children=[items]))
    return pa.RecordBatch.from_arrays(arrays, schema=schema.arrow)


def read_record_batch(block: pa.Buffer, schema: SlotSchema) -> pa.RecordBatch:
    """Return the batch in one block of an Arrow part. The first block has the file's header too."""
    if block[: len(_FILE_MAGIC)].to_pybytes() == _FILE_MAGIC:
        return pa.ipc.open_stream(block[len(_FILE_MAGIC) :]).read_next_batch()
    return pa.ipc.read_record_batch(block, schema.arrow)


def map_columns(block: pa.Buffer, schema: SlotSchema) -> Columns:
    """Return the columns of one block of an Arrow part, where they lie."""
    batch = read_record_batch(block, schema)
    # One call gives the buffers of all columns. No column has nulls, so only those of offsets and values are there.
    addresses = [buffer.address for buffer in batch.to_struct_array().buffers() if buffer]
    starts = np.array(addresses) - block.address
    data = np.frombuffer(block, np.uint8)
    places = np.zeros((len(schema.names), PLACE_FIELDS), np.int64)
    _find_places(starts, schema.types.widths, len(batch), data.view(np.int32), places)
    return Columns(data, places, len(batch))


@brief_kernel
def _find_places(starts: Int64Array, widths: Int64Array, rows: int, offsets: Int32Array, places: Int64Array) -> None:
    """Fill in the places, given where each buffer starts. A column's offsets come before its values."""
    buffer = 0
    for column in range(len(places)):
        width = widths[column]
        if width:
            places[column, WIDTH] = width
            places[column, VALUE_COUNT] = rows * width
        else:
            places[column, OFFSETS_AT] = starts[buffer]
            places[column, VALUE_COUNT] = offsets[starts[buffer] // OFFSET_BYTES + rows]
            buffer += 1
        places[column, VALUES_AT] = starts[buffer]
        buffer += 1
