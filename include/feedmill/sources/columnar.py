"""Reading Parquet, ORC and Arrow files as batches of columns, on all threads and in order."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import chain, groupby
from operator import call
from typing import TYPE_CHECKING, NamedTuple, TypeVar, cast

import numpy as np

from feedmill.core.workers import Progress
from feedmill.errors import DataError, quote
from feedmill.sources.column_batch import ColumnBatch
from feedmill.sources.context import ReadContext, chunks_in_flight
from feedmill.sources.files import InputFile
from feedmill.sources.formats import PARQUET
from feedmill.sources.reading_log import SKIPPED, Form
from feedmill.sources.splits import FilesOrSplits, FileSplit, is_small, splits_to_read
from feedmill.sources.tables import (
    RowGroupStart,
    TableBytes,
    as_read,
    bytes_in_memory,
    constant_column,
    find_columns,
    flat_column_names,
    flatten_structs,
    row_group_starts,
    rows_in_a_batch,
    without_views,
)

if TYPE_CHECKING:
    import pyarrow as pa
    import pyarrow.parquet as pq

Parsed = TypeVar("Parsed")

#: Chooses a file's columns from its schema. It returns their names, or a dict of the job's keys to those names.
#: A name such as ``user.id`` can stand for a field of a struct.
SelectColumns = Callable[[InputFile, "pa.Schema"], Sequence[str] | Mapping[str, str]]

BATCH_BYTES = 2 << 20

# A thread decodes a row group of up to this size whole. A larger one is decoded batch by batch, a thread to a column.
_MAX_WHOLE_GROUP_BYTES = 32 << 20
# The same, where that would leave threads without a column.
_MAX_WHOLE_NARROW_GROUP_BYTES = 256 << 20


@dataclass(frozen=True, kw_only=True)
class Batching:
    """How files are cut into batches."""

    #: About how much memory the selected columns of a batch take.
    batch_bytes: int = BATCH_BYTES
    #: Whether a batch may run on into the next row group. That is faster for small groups, but the cuts then
    #: depend on the shards, so the job's output must not depend on the cuts.
    span_row_groups: bool = False
    #: For pictures, which are most of their file: estimate a row's size from the file's, and not by reading a sample.
    large_cells: bool = False


DEFAULT_BATCHING = Batching()


class _DecodedBatch(NamedTuple):
    file: InputFile
    #: Counted from 0.
    first_row: int
    row_count: int
    columns: dict[str, "pa.Array"]
    #: Its part of the file's bytes, for showing progress.
    stored_bytes: float


def read_columns(
    run: ReadContext,
    title: str,
    files: FilesOrSplits,
    select: SelectColumns,
    parse: Callable[[ColumnBatch], Parsed],
    batching: Batching = DEFAULT_BATCHING,
) -> Iterator[Parsed]:
    """Yield what ``parse`` makes of each batch of the shard's row groups, and count the rows and the bad rows.

    :param select: Runs on this thread, once for each file that the shard reads.
    :param parse: Runs on all threads.
    """

    def parse_batch(decoded: _DecodedBatch) -> tuple[ColumnBatch, Parsed, float]:
        first_number = decoded.first_row + 1
        row_numbers = np.arange(first_number, first_number + decoded.row_count)
        batch = ColumnBatch(decoded.file, decoded.columns, row_numbers, run.row_counter.worth_naming)
        return batch, parse(batch), decoded.stored_bytes

    splits = splits_to_read(files, run.shard)
    progress = Progress(title, sum(split.size for split in splits) / 1e6, "MB")
    batches = _Decoder(run, select, batching).decode(splits)
    in_flight = chunks_in_flight(run, 2 * batching.batch_bytes)  # A batch, and as much again for its result.
    for batch, parsed, stored_bytes in run.workers.map(parse_batch, batches, in_flight):
        run.row_counter.add(batch.total, batch.bad_rows())
        progress.advance(stored_bytes / 1e6)
        yield parsed
    progress.finish()


class _Selection:
    """The columns that a job has chosen in one file. Raises DataError unless each name stands for exactly one."""

    def __init__(self, file: InputFile, own_schema: "pa.Schema", select: SelectColumns) -> None:
        self._file = file
        schema = as_read(own_schema, file.partitions)
        chosen = select(file, schema)
        self._names_by_key = dict(chosen) if isinstance(chosen, Mapping) else {name: name for name in chosen}
        self._flat_names = flat_column_names(schema)
        self._has_views = schema.types[: len(own_schema)] != own_schema.types
        counts = Counter(own_schema.names) | Counter(flat_column_names(own_schema))
        #: The values of the columns that come from the file's folders.
        self._constants: dict[str, str | None] = {}
        for name in self._names_by_key.values():
            if counts[name] == 0:
                self._constants[name] = self._folder_value(name)
            elif counts[name] > 1:
                raise DataError(f"{file.url}: two columns are named {quote(name)}.")
        own_names = [name for name in dict.fromkeys(self._names_by_key.values()) if name not in self._constants]
        #: The columns to decode. There must be one, to count the rows by.
        self.names = own_names or own_schema.names[:1]

    def form(self) -> Form:
        roles = {name: key for key, name in reversed(self._names_by_key.items())}
        names = dict.fromkeys([*self._flat_names, *roles])
        columns = tuple((name, roles.get(name, SKIPPED)) for name in names)
        notes = (f"with {', '.join(self._constants)} from the folders",) if self._constants else ()
        return Form(self._file.format.name, columns=columns, notes=notes)

    def decoded(self, batch: "pa.RecordBatch", first_row: int, stored_bytes: float) -> _DecodedBatch:
        """Return a batch of the file's own columns under the job's keys."""
        import pyarrow as pa

        columns = dict(zip(batch.schema.names, batch.columns, strict=True))
        if any(name not in columns for name in self.names):
            flat = flatten_structs(pa.Table.from_batches([batch]))
            for name, field in zip(flat.column_names, flat.columns, strict=True):
                columns[name] = field.chunk(0)
        for name, value in self._constants.items():
            columns[name] = constant_column(value, len(batch))
        selected = {key: columns[name] for key, name in self._names_by_key.items()}
        if self._has_views:
            selected = {key: without_views(column) for key, column in selected.items()}
        return _DecodedBatch(self._file, first_row, len(batch), selected, stored_bytes)

    def _folder_value(self, name: str) -> str | None:
        partitions = self._file.all_partitions
        (position,) = find_columns(list(partitions), [name])
        if position is None:
            raise DataError(f"{self._file.url} has no column {name!r}. It has: {quote(', '.join(self._flat_names))}.")
        return list(partitions.values())[position]


#: Batches that have been decoded, or a function that decodes some on any thread.
_Piece = _DecodedBatch | Callable[[], list[_DecodedBatch]]


class _Decoder:
    """Decodes tables. Threads take whole row groups of Parquet where those are small, and else a column each."""

    def __init__(self, run: ReadContext, select: SelectColumns, batching: Batching) -> None:
        self._run = run
        self._select = select
        self._batching = batching
        self._threads = run.workers.threads

    def decode(self, splits: list[FileSplit]) -> Iterator[_DecodedBatch]:
        pieces = chain.from_iterable(self._pieces(split, len(splits)) for split in splits)
        for are_decoded, group in groupby(pieces, lambda piece: isinstance(piece, _DecodedBatch)):
            if are_decoded:
                yield from cast(Iterator[_DecodedBatch], group)
                continue
            tasks = cast(Iterator[Callable[[], list[_DecodedBatch]]], group)
            for batches in self._run.workers.map(call, tasks, self._threads):
                yield from batches

    def _pieces(self, split: FileSplit, split_count: int) -> Iterator[_Piece]:
        table = TableBytes(split.file)
        if split.file.format is PARQUET:
            return self._parquet_pieces(table, split, split_count)
        return self._joined_batches(table, split)

    def _selection(self, split: FileSplit, own_schema: "pa.Schema") -> _Selection:
        selection = _Selection(split.file, own_schema, self._select)
        if split.start == 0:
            self._run.row_counter.reading.add(split.file, selection.form())
        return selection

    def _parquet_pieces(self, table: TableBytes, split: FileSplit, split_count: int) -> Iterator[_Piece]:
        batch_bytes = self._batching.batch_bytes
        with table.open_parquet("peek") as parquet:
            selection = self._selection(split, parquet.schema_arrow)
            groups = [group for group in row_group_starts(parquet, split.file.size) if split.owns(group.offset)]
            if not groups:
                return
            if self._batching.large_cells:
                batch_rows = parquet.metadata.num_rows * batch_bytes // max(split.file.size, batch_bytes) + 1
            else:
                batch_rows = rows_in_a_batch(parquet, selection.names, batch_bytes)
            reader = _ParquetReader(table, parquet.metadata, selection, batch_rows)
            if is_small(split.file):  # Another thread would have to open it again, which costs more than decoding.
                for read_together in self._reads(groups, batch_rows):
                    yield from reader.batches_in(parquet, read_together)
                return

        reads = list(self._reads(groups, batch_rows))
        has_work_for_all = self._threads > 1 and len(reads) * split_count >= min(
            self._threads, len(selection.names) + 1
        )
        is_narrow = len(selection.names) < self._threads
        max_bytes = _MAX_WHOLE_NARROW_GROUP_BYTES if is_narrow else _MAX_WHOLE_GROUP_BYTES
        max_bytes = min(max_bytes, self._run.memory.per_thread // 4)
        for read_together in reads:
            decoded_bytes = sum(group.rows for group in read_together) * batch_bytes // batch_rows
            if has_work_for_all and decoded_bytes <= max_bytes:
                yield partial(list, reader.batches(read_together))
            else:
                with _arrow_threads(self._threads):
                    yield from reader.batches(read_together, use_threads=self._threads > 1)

    def _reads(self, groups: list[RowGroupStart], batch_rows: int) -> Iterator[list[RowGroupStart]]:
        """Yield the row groups that are read together: one alone, or enough to fill a batch."""
        together = []
        rows = 0
        for group in groups:
            together.append(group)
            rows += group.rows
            if rows >= batch_rows or not self._batching.span_row_groups:
                yield together
                together = []
                rows = 0
        if together:
            yield together

    def _joined_batches(self, table: TableBytes, split: FileSplit) -> Iterator[_DecodedBatch]:
        """Yield the rows of an ORC or Arrow file, in batches that are worth a thread's while."""
        first_row = 0
        bytes_left = float(split.size)
        with table.open_batches() as reader:
            selection = self._selection(split, reader.schema)
            for batch in self._resized(reader.batches(selection.names)):
                # How many rows there are is not known, so progress goes by their size in memory.
                stored_bytes = min(batch.nbytes, bytes_left)
                yield selection.decoded(batch, first_row, stored_bytes)
                bytes_left -= stored_bytes
                first_row += len(batch)

    def _resized(self, batches: Iterator["pa.RecordBatch"]) -> Iterator["pa.RecordBatch"]:
        """Join small batches and cut large ones. Each is a copy, which lets go of the buffer that it lay in."""
        import pyarrow as pa

        batch_bytes = self._batching.batch_bytes
        pending = []
        pending_bytes = 0.0
        for batch in filter(len, batches):
            if not self._batching.large_cells:
                batch.validate(full=True)  # Arrow has no checksums, and a kernel would follow a damaged offset.
            row_bytes = sum(map(bytes_in_memory, batch.columns)) / len(batch)
            step = len(batch) if self._batching.large_cells else int(batch_bytes / row_bytes) + 1
            for start in range(0, len(batch), step):
                pending.append(pa.concat_batches([batch.slice(start, step)]))
                pending_bytes += row_bytes * len(pending[-1])
                if pending_bytes >= batch_bytes:
                    yield pending[0] if len(pending) == 1 else pa.concat_batches(pending)
                    pending = []
                    pending_bytes = 0.0
        if pending:
            yield pa.concat_batches(pending)


class _ParquetReader(NamedTuple):
    """Reads row groups of one file, on any thread."""

    table: TableBytes
    metadata: "pq.FileMetaData"
    selection: _Selection
    batch_rows: int

    def batches(self, groups: list[RowGroupStart], use_threads: bool = False) -> Iterator[_DecodedBatch]:
        with self.table.open_parquet(metadata=self.metadata) as parquet:
            yield from self.batches_in(parquet, groups, use_threads)

    def batches_in(
        self, parquet: "pq.ParquetFile", groups: list[RowGroupStart], use_threads: bool = False
    ) -> Iterator[_DecodedBatch]:
        bytes_per_row = self.table.file.size / max(self.metadata.num_rows, 1)
        first_row = groups[0].first_row
        numbers = [group.number for group in groups]
        for batch in parquet.iter_batches(self.batch_rows, numbers, self.selection.names, use_threads=use_threads):
            yield self.selection.decoded(batch, first_row, bytes_per_row * len(batch))
            first_row += len(batch)


@contextmanager
def _arrow_threads(threads: int) -> Iterator[None]:
    """Hold Arrow's own pool, which is one for the process, to the job's count of threads."""
    import pyarrow as pa

    before = pa.cpu_count()
    pa.set_cpu_count(threads)
    try:
        yield
    finally:
        pa.set_cpu_count(before)
