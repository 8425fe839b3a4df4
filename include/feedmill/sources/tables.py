"""Tables: their columns by name, and Parquet files as batches of rows."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from feedmill.errors import DataError, FeedmillError
from feedmill.sources.files import InputFile

if TYPE_CHECKING:
    import pyarrow as pa
    import pyarrow.parquet as pq

#: Writing is several times faster without these, and they gain little on random numbers or pictures.
PLAIN_PARQUET = {"use_dictionary": False, "write_statistics": False, "compression": "none"}


def find_columns(names: Sequence[str], wanted: Iterable[str]) -> list[int | None]:
    """Return the place of each wanted column: by its name or, failing that, by its name in any letter case."""
    numbered = list(enumerate(names))[::-1]
    exact, folded = {name: at for at, name in numbered}, {name.casefold(): at for at, name in numbered}
    return [exact.get(column, folded.get(column.casefold())) for column in wanted]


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
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        if getattr(error, "errno", None) or isinstance(error, FeedmillError | MemoryError):
            raise
        raise DataError(f"{file.url} cannot be read as Parquet: {error}") from None


def read_batches(file: InputFile, columns: list[str], batch_rows: int) -> Iterator[tuple[int, "pa.RecordBatch"]]:
    """Yield each batch of those columns, after the number of its first row, counted from 1."""
    with open_parquet(file) as parquet:
        first_row = 1
        for batch in parquet.iter_batches(batch_rows, columns=columns, use_threads=False):
            yield first_row, batch
            first_row += len(batch)
