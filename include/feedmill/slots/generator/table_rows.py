"""Gives a generator the rows of Parquet, ORC and Arrow files, each as a dict."""

from collections.abc import Callable, Iterator
from typing import TypeVar

import pyarrow as pa

from feedmill.core.processes import Processes
from feedmill.runtime.context import Run
from feedmill.slots.generator.samples import FlatSamples
from feedmill.sources.column_batch import ColumnBatch
from feedmill.sources.columnar import Batching, read_columns
from feedmill.sources.splits import FileSplit

Result = TypeVar("Result")


def generate_from_tables(
    run: Run,
    title: str,
    splits: list[FileSplit],
    processes: Processes,
    work: Callable[[ColumnBatch, FlatSamples], Result],
    batch_bytes: int,
) -> Iterator[Result]:
    """Yield what ``work`` makes of each batch's samples, in order."""

    def parse(batch: ColumnBatch) -> Result:
        try:
            samples = processes.call(title, _as_stream(pa.record_batch(batch.columns)), True)
        except OSError as error:
            first, last = batch.row_numbers[[0, -1]]
            raise OSError(f"{error} It was handling {batch.file.url} rows {first} to {last}.") from None
        return work(batch, samples)

    return read_columns(run, title, splits, lambda _, schema: schema.names, parse, Batching(batch_bytes=batch_bytes))


def _as_stream(batch: pa.RecordBatch) -> bytes:
    """Return a batch as bytes. The subprocess makes the dicts, as that holds the GIL."""
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batch.schema) as writer:
        writer.write_batch(batch)
    return sink.getvalue().to_pybytes()
