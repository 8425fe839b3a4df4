"""Parquet files as batches of rows."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from feedmill.errors import DataError
from feedmill.sources.files import InputFile

if TYPE_CHECKING:
    import pyarrow as pa
    import pyarrow.parquet as pq

#: Writing is several times faster without these, and they gain little on random numbers or pictures.
PLAIN_PARQUET = {"use_dictionary": False, "write_statistics": False, "compression": "none"}


def is_parquet(file: InputFile) -> bool:
    return file.suffix in (".parquet", ".pq")


@contextmanager
def open_parquet(file: InputFile) -> Iterator["pq.ParquetFile"]:
    # A job that only asks whether its files are Parquet does not wait for pyarrow to load.
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        with pa.OSFile(file.path) if file.is_local else file.open_stored() as stored:
            # By default Arrow reads each column of a row group whole, however large that is.
            yield pq.ParquetFile(stored, pre_buffer=not file.is_local, buffer_size=(1 << 16) * file.is_local)
    except pa.ArrowInvalid as error:
        raise DataError(f"{file.url} cannot be read as Parquet: {error}") from None


def read_batches(file: InputFile, columns: list[str], batch_rows: int) -> Iterator[tuple[int, "pa.RecordBatch"]]:
    """Yield each batch of those columns, after the number of its first row, counted from 1."""
    with open_parquet(file) as parquet:
        names = parquet.schema_arrow.names
        if missing := [column for column in columns if column not in names]:
            raise DataError(f"{file.url} has no column {missing[0]!r}. It has: {', '.join(names)}.")
        first_row = 1
        for batch in parquet.iter_batches(batch_rows, columns=columns, use_threads=False):
            yield first_row, batch
            first_row += len(batch)
