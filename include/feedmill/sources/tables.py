"""Opening Parquet, ORC and Arrow files, and finding a table's columns by name.

pyarrow is imported where it is used, so that a job that reads only text does not wait for it to load.
"""

import mmap
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from feedmill.errors import DataError
from feedmill.sources.decoding import decompressed, is_from_storage
from feedmill.sources.fetch_cache import ScratchFile
from feedmill.sources.files import InputFile
from feedmill.sources.formats import ARROW, ARROW_STREAM, ORC, PARQUET
from feedmill.sources.partitions import Partitions
from feedmill.sources.remote_stream import WHOLE_FILE_BYTES, Access, RemoteStream

if TYPE_CHECKING:
    import pyarrow as pa
    import pyarrow.parquet as pq

_LOCAL_BUFFER_BYTES = 1 << 16
_FOOTER_BYTES = 1 << 16
_CHUNK_BYTES = 1 << 20
_SAMPLE_ROWS = 256
# However narrow a cell is, a job keeps about this much for it.
_MIN_CELL_BYTES = 16
_PARTITION_MARK = {b"feedmill": b"partition"}
# With a sign or a leading zero it is a code, and stays as it is written.
_PLAIN_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")


class RowGroupStart(NamedTuple):
    """Where a row group of a Parquet file starts."""

    number: int
    #: Counted from 0.
    first_row: int
    rows: int
    #: Its place among the file's bytes, were all rows of one size.
    offset: int


class TableBytes:
    """A table file, which any thread may open for itself. Damage that is met in a ``with`` block is a DataError."""

    def __init__(self, file: InputFile) -> None:
        self.file = file
        self._content = decompress_whole(file) if file.codec else file.kept_bytes()

    @contextmanager
    def open_parquet(
        self, access: Access = "ranges", metadata: "pq.FileMetaData | None" = None
    ) -> Iterator["pq.ParquetFile"]:
        """Open it as Parquet.

        :param metadata: Its footer, if that has been read.
        """
        import pyarrow.parquet as pq

        with self._open(access) as stored:
            is_remote = isinstance(stored, RemoteStream)
            # By default Arrow reads each column of a row group whole, however large that is.
            buffer_size = 0 if is_remote or self._content is not None else _LOCAL_BUFFER_BYTES
            yield pq.ParquetFile(
                stored,
                metadata=metadata,
                page_checksum_verification=True,
                pre_buffer=is_remote,
                buffer_size=buffer_size,
            )

    @contextmanager
    def open_batches(self, access: Access = "ranges") -> Iterator["BatchReader"]:
        """Open it as ORC or Arrow. A local Arrow file is mapped, so the columns that are not used are never read."""
        with self._open("stream" if self.file.format is ARROW_STREAM else access) as stored:
            yield BatchReader(stored, self.file)

    @contextmanager
    def _open(self, access: Access) -> Iterator[Any]:
        import pyarrow as pa

        file = self.file
        if self._content is not None:
            stored = pa.BufferReader(self._content)
        elif not file.is_local:
            stored = file.open_ranges(access)
        else:
            is_mapped = file.format in (ARROW, ARROW_STREAM)
            stored = pa.memory_map(file.path) if is_mapped else pa.OSFile(file.path)
        try:
            with stored:
                yield stored
        except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
            if isinstance(stored, RemoteStream) and stored.error:  # ORC's reader keeps only the message.
                raise stored.error from None
            if is_from_storage(error):
                raise
            raise DataError(f"{file.url} cannot be read as {file.format.name}: {error}") from None


class BatchReader:
    """An ORC or Arrow file, as the stripes or the batches that it was written in."""

    def __init__(self, stored: Any, file: InputFile) -> None:
        import pyarrow as pa

        self._format = file.format
        if self._format is ORC:
            from pyarrow import orc

            self._reader = orc.ORCFile(stored)
        else:
            self._reader = pa.ipc.open_file(stored) if self._format is ARROW else pa.ipc.open_stream(stored)
        self.schema: pa.Schema = self._reader.schema

    def batches(self, names: list[str]) -> Iterator["pa.RecordBatch"]:
        """Yield the columns of those names, and the structs that have fields of those names."""
        columns = [top for top in self.schema.names if any(f"{name}.".startswith(f"{top}.") for name in names)]
        if self._format is ORC:
            for number in range(self._reader.nstripes):
                yield self._reader.read_stripe(number, columns)
        elif self._format is ARROW:
            for number in range(self._reader.num_record_batches):
                yield self._reader.get_batch(number).select(columns)
        else:
            for batch in self._reader:
                yield batch.select(columns)


def fetch_footer(file: InputFile) -> None:
    """Fetch the end of a remote table, which is read first. Many files' ends can so be fetched at once."""
    if not file.is_local and file.size > WHOLE_FILE_BYTES and file.codec is None and file.format is not ARROW_STREAM:
        with file.for_peeking().open_ranges("peek") as stored:
            stored.seek(file.size - _FOOTER_BYTES)
            stored.read(_FOOTER_BYTES)


def read_schema(file: InputFile) -> "pa.Schema":
    """Return a table's columns, as ``read_columns`` gives them to ``select``."""
    table = TableBytes(file.for_peeking())
    if file.format is PARQUET:
        with table.open_parquet("peek") as parquet:
            return as_read(parquet.schema_arrow, file.partitions)
    with table.open_batches("peek") as reader:
        return as_read(reader.schema, file.partitions)


def read_first_rows(file: InputFile, count: int) -> "pa.Table":
    """Return up to that many of a table's first rows, with the columns of ``read_schema``."""
    import pyarrow as pa

    table = TableBytes(file.for_peeking())
    if file.format is PARQUET:
        with table.open_parquet("peek") as parquet:
            schema = parquet.schema_arrow
            groups = [group for group in range(parquet.num_row_groups) if parquet.metadata.row_group(group).num_rows]
            batch = next(parquet.iter_batches(count, groups[:1], use_threads=False), None) if groups else None
    else:
        with table.open_batches("peek") as reader:
            schema = reader.schema
            batch = next(filter(len, reader.batches(schema.names)), None)
            if batch is not None:
                batch = batch.slice(0, count)
                batch.validate(full=True)
    full_schema = as_read(schema, file.partitions)
    if batch is None:
        return pa.Table.from_batches([], full_schema)
    added = [constant_column(file.partitions[name], len(batch)) for name in full_schema.names[len(schema) :]]
    return pa.Table.from_arrays([*map(without_views, batch.columns), *added], schema=full_schema)


def as_read(schema: "pa.Schema", partitions: Partitions) -> "pa.Schema":
    """Return a file's schema as jobs see it: without view types, and with its folders' columns at the end."""
    import pyarrow as pa

    if "_view" in schema.to_string(show_field_metadata=False, show_schema_metadata=False):
        schema = pa.schema([field.with_type(_without_view_type(field.type)) for field in schema], schema.metadata)
    own = {name.casefold() for name in schema.names}
    for name, value in partitions.items():
        if name.casefold() not in own:
            schema = schema.append(pa.field(name, constant_column(value, 0).type, metadata=_PARTITION_MARK))
    return schema


def own_names(schema: "pa.Schema") -> list[str]:
    """Return the names of the columns that are in the file itself, and not in the names of its folders."""
    return [field.name for field in schema if field.metadata != _PARTITION_MARK]


def constant_column(value: str | None, rows: int) -> "pa.Array":
    """Return a folder's value as a column. It is built from buffers, as ``pa.array`` would import pandas."""
    import pyarrow as pa

    if value is None:
        return pa.nulls(rows, pa.string())
    if _PLAIN_INTEGER.fullmatch(value):
        return pa.Array.from_buffers(pa.int64(), rows, [None, pa.py_buffer(np.full(rows, int(value), np.int64))])
    text = value.encode(errors="surrogateescape")
    offsets = np.arange(rows + 1, dtype=np.int32) * np.int32(len(text))
    return pa.Array.from_buffers(pa.string(), rows, [None, pa.py_buffer(offsets), pa.py_buffer(text * rows)])


def without_views(column: "pa.Array") -> "pa.Array":
    """Return a column with its text laid end to end. Polars writes views, which point to it."""
    plain_type = _without_view_type(column.type)
    return column if plain_type == column.type else column.cast(plain_type)


def _without_view_type(data_type: "pa.DataType") -> "pa.DataType":
    import pyarrow as pa

    if pa.types.is_string_view(data_type):
        return pa.large_string()
    if pa.types.is_binary_view(data_type):
        return pa.large_binary()
    if "_view" not in str(data_type):
        return data_type
    if pa.types.is_list(data_type) or pa.types.is_large_list(data_type):
        return pa.large_list(_without_view_type(data_type.value_type))
    if pa.types.is_dictionary(data_type):
        return pa.dictionary(data_type.index_type, _without_view_type(data_type.value_type))
    if pa.types.is_struct(data_type):
        return pa.struct([field.with_type(_without_view_type(field.type)) for field in data_type])
    return data_type


def find_columns(names: Sequence[str], wanted: Iterable[str]) -> list[int | None]:
    """Return the position of each wanted column: by its name or, failing that, by its name in any letter case."""
    exact: dict[str, int] = {}
    folded: dict[str, int] = {}
    for position, name in enumerate(names):
        exact.setdefault(name, position)
        folded.setdefault(name.casefold(), position)
    return [exact.get(column, folded.get(column.casefold())) for column in wanted]


def flatten_structs(table: "pa.Table") -> "pa.Table":
    """Give each field of a struct a column of its own, such as ``user.id``."""
    import pyarrow as pa

    while any(map(pa.types.is_struct, table.schema.types)):
        table = table.flatten()
    return table


def flat_column_names(schema: "pa.Schema") -> list[str]:
    """Return the names of the columns that ``flatten_structs`` leaves."""
    import pyarrow as pa

    if not any(map(pa.types.is_struct, schema.types)):
        return schema.names
    return flatten_structs(pa.Table.from_batches([], schema)).column_names


def row_group_starts(parquet: "pq.ParquetFile", file_size: int) -> list[RowGroupStart]:
    """Return where each row group starts, which decides the shard that reads it."""
    total_rows = max(parquet.metadata.num_rows, 1)
    starts = []
    first_row = 0
    for number in range(parquet.num_row_groups):
        rows = parquet.metadata.row_group(number).num_rows
        starts.append(RowGroupStart(number, first_row, rows, first_row * file_size // total_rows))
        first_row += rows
    return starts


def rows_in_a_batch(parquet: "pq.ParquetFile", columns: list[str], batch_bytes: int) -> int:
    """Estimate from the first rows how many take that much memory.

    The footer has the columns' sizes too, but asking a damaged one for them would abort the process.
    """
    if parquet.metadata.num_rows <= _SAMPLE_ROWS:
        return _SAMPLE_ROWS
    sample = next(parquet.iter_batches(_SAMPLE_ROWS, [0], columns, use_threads=False), None)
    if sample is None:
        return _SAMPLE_ROWS
    sample_bytes = sum(map(bytes_in_memory, sample.columns))
    return max(1, batch_bytes * len(sample) // sample_bytes)


def bytes_in_memory(column: "pa.Array") -> int:
    """Estimate what a column takes once a job has decoded it."""
    if hasattr(column, "dictionary"):
        column = column.dictionary_decode()
    return max(column.nbytes, _MIN_CELL_BYTES * len(column))


def decompress_whole(file: InputFile) -> bytes | mmap.mmap:
    """Return a compressed file's content, to be read in any order. That of a large one lies in a scratch file."""
    codec = file.codec
    assert codec
    with file.open_kept() as stored:
        read_chunk = partial(decompressed(stored, codec, file.url).read, _CHUNK_BYTES)
        first_chunk = read_chunk()
        if len(first_chunk) < _CHUNK_BYTES:
            return first_chunk
        scratch = ScratchFile([first_chunk])
        for chunk in iter(read_chunk, b""):
            file.cache.raise_if_cancelled()
            scratch.append(chunk)
    return mmap.mmap(scratch.fileno(), 0, access=mmap.ACCESS_READ)
