"""Writes the lists of neighbours, with keys in place of rows."""

from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from feedmill.compute.arrays import Int32Array, offsets_of, spans
from feedmill.core.parquet_options import PLAIN_PARQUET
from feedmill.neighbours.search import NO_ROW, Neighbours
from feedmill.runtime.context import Run
from feedmill.runtime.parts import Parts

#: What writing takes: the file's buffers, and Parquet's copies of a row group.
WRITING_BYTES = 32 << 20

# Counted in neighbours.
_PART_VALUES = 1 << 24
_GROUP_BYTES = 1 << 20
_SCORE_BYTES = 4


def open_parts(run: Run, keys: pa.Array) -> Parts[pq.ParquetWriter]:
    """Return the parts for lists of such keys."""
    schema = pa.schema({"key": keys.type, "neighbours": pa.list_(keys.type), "scores": pa.list_(pa.float32())})
    return Parts(run, ".parquet", _PART_VALUES, partial(pq.ParquetWriter, schema=schema, **PLAIN_PARQUET))


def write_lists(parts: Parts[pq.ParquetWriter], keys: pa.Array, query_rows: Int32Array, found: Neighbours) -> None:
    """Write some queries' lists, in row groups of about a megabyte."""
    list_bytes = found.rows.shape[1] * (keys.nbytes // len(keys) + _SCORE_BYTES)
    for span in spans(len(query_rows), max(1, _GROUP_BYTES // list_bytes)):
        group = slice(span.start, span.stop)
        rows, scores = found.take(group)
        is_filled = rows != NO_ROW
        offsets = offsets_of(is_filled.sum(axis=1)).astype(np.int32)
        columns = [
            keys.take(query_rows[group]),
            pa.ListArray.from_arrays(offsets, keys.take(rows[is_filled])),
            pa.ListArray.from_arrays(offsets, scores[is_filled]),
        ]
        writer = parts.writer_for(rows.size)
        writer.write(pa.record_batch(columns, schema=writer.schema))
