"""Writes sorted records as a layer of a table: SST files, their hash indexes, and a Bloom filter."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from feedmill.compute.arrays import Array, UInt32Array, UInt64Array
from feedmill.params.records import Records
from feedmill.params.settings import KeyKind
from feedmill.params.sort.runs import KeyRange
from feedmill.params.sort.sorter import RecordSorter
from feedmill.params.table import bloom_filter, hash_index
from feedmill.params.table.changes import KeyChanges
from feedmill.params.table.layout import Layer, SstFile, ValueFormat
from feedmill.params.table.mapped_table import MappedTable
from feedmill.params.table.measuring import LocatedValues, VectorSample, largest_value
from feedmill.params.table.sample import SAMPLE_ROW, KeySample, sample_limit_for, sample_rows
from feedmill.params.table.sst_reader import read_back
from feedmill.params.table.sst_writer import SstWriter
from feedmill.runtime.context import Run

_ROWS_WORTH_SUBPROCESSES = 400_000
_PREFIX_BYTES = 8
# The filter cannot spill, and must leave room for the sorter and the writers.
_MEMORY_PER_FILTER_BYTE = 3
_SAMPLED_ROWS_OF_A_DELTA = 2048


@dataclass(frozen=True)
class NewLayer:
    """A layer whose files lie at the top of the draft. It has none if its records changed nothing."""

    layer: Layer
    changes: KeyChanges
    sample: KeySample
    #: A sample of its vectors. Of a delta, only of those that replace one.
    vectors: VectorSample
    #: The vectors that those replace.
    replaced: VectorSample
    largest_value: float
    #: The first key and value of each file.
    first_rows: list[tuple[bytes, bytes]]


@dataclass(frozen=True)
class _NewFile:
    """An SST file that has been written and read back, and its part of what ``NewLayer`` has."""

    file: SstFile
    size: int
    index: UInt32Array
    key_hashes: UInt64Array
    changes: KeyChanges
    sampled_rows: Array
    vectors: VectorSample
    replaced: VectorSample
    largest_value: float
    first_row: tuple[bytes, bytes]


@dataclass(frozen=True)
class LayerWriter:
    """Writes what a sorter holds as one layer."""

    run: Run
    sorter: RecordSorter
    #: The layer's place in its table. The lowest is 0.
    level: int
    sample_limit: int
    key_kind: KeyKind
    value_format: ValueFormat
    #: The table that a delta goes on. Records that would not change it are left out.
    below: MappedTable | None = None
    #: Whether to leave deletes out, as no layer below can hold their keys.
    drop_deletes: bool = False

    def write(self) -> NewLayer:
        """Write each range of keys as a file, on all threads, and gather the files' indexes into one."""
        pool = self.run.workers.with_threads(self.sorter.budget.writer_threads())
        numbered_ranges = list(enumerate(self.sorter.ranges()))
        with SstWriter(pool, use_subprocesses=self.sorter.rows > _ROWS_WORTH_SUBPROCESSES) as writer:

            def write_file(numbered_range: tuple[int, KeyRange]) -> _NewFile | None:
                return self._write_file(writer, *numbered_range)

            def new_files() -> Iterator[_NewFile]:
                for new in pool.map_with_progress("Writing the table", write_file, numbered_ranges, "files"):
                    if new is not None:
                        yield new

            # After an error this waits for the other threads, which still use the writer's buffers.
            return pool.supervise(lambda: self._write_index(new_files()))

    def _write_file(self, writer: SstWriter, number: int, keys: KeyRange) -> _NewFile | None:
        """Write, check and index one range. Returns None if none of its records has an effect."""
        self.run.workers.raise_if_cancelled()
        records, old_values, changes = self._effective(self.sorter.merge(keys))
        if not records.rows:
            return None
        path = self.run.draft.path / f"new-{self.level}-{number}.sst"
        records = writer.write(path, records)
        checked = read_back(path, records)
        self.run.draft.know_checksum(path, checked.checksum)

        size = path.stat().st_size
        sampled = np.flatnonzero(checked.key_hashes <= np.uint64(self.sample_limit))
        if old_values is None:
            vectors = VectorSample.of(LocatedValues.of(records.select(sampled)), self.value_format)
            replaced = VectorSample.joined([])
        else:
            vectors, replaced = self._sample_replacements(records, checked.key_hashes, old_values)
        prefix = records.key(0)[:_PREFIX_BYTES].ljust(_PREFIX_BYTES, b"\0")
        return _NewFile(
            file=SstFile(path.name, records.rows, int.from_bytes(prefix, "big")),
            size=size,
            index=hash_index.build_index(checked.key_hashes, checked.row_offsets, size),
            key_hashes=checked.key_hashes,
            changes=changes,
            sampled_rows=sample_rows(records.select(sampled), checked.key_hashes[sampled], self.value_format),
            vectors=vectors,
            replaced=replaced,
            largest_value=largest_value(records, self.value_format),
            first_row=records.item(0),
        )

    def _effective(self, records: Records) -> tuple[Records, LocatedValues | None, KeyChanges]:
        """Return the records that change the table, the values that their keys have below, and what they change."""
        if self.drop_deletes:
            records = records.select(records.value_sizes() > 0)
        if self.below is None:
            return records, None, KeyChanges.of_new_keys(records, self.key_kind)
        is_change, old_values = self.below.compare(records)
        records = records.select(is_change)
        old_values = old_values.select(is_change)
        return records, old_values, KeyChanges.of_upserts(records, old_values.sizes, self.key_kind)

    def _sample_replacements(
        self, records: Records, key_hashes: UInt64Array, old_values: LocatedValues
    ) -> tuple[VectorSample, VectorSample]:
        """Return the new and the old vectors of some keys that have both. The table's sample has too few of those."""
        limit = sample_limit_for(self.sorter.rows, _SAMPLED_ROWS_OF_A_DELTA)
        rows = np.flatnonzero(key_hashes <= np.uint64(limit))
        new = LocatedValues.of(records.select(rows))
        old = old_values.select(rows)
        has_both = (new.sizes > 0) & (old.sizes > 0)
        new_vectors = VectorSample.of(new.select(has_both), self.value_format)
        old_vectors = VectorSample.of(old.select(has_both), self.value_format)
        return new_vectors, old_vectors

    def _write_index(self, new_files: Iterable[_NewFile]) -> NewLayer:
        """Write the layer's index file as the SST files come, so that their indexes need not all be in memory."""
        has_filter = self.level > 0
        filter_words = bloom_filter.empty_filter(self.sorter.rows) if has_filter else np.empty(0, np.uint64)
        self.run.memory.require(_MEMORY_PER_FILTER_BYTE * filter_words.nbytes, "The filter of a delta this large")
        files = []
        first_rows = []
        sampled_rows = [np.empty(0, SAMPLE_ROW)]
        vectors = []
        replaced = []
        largest = 0.0
        changes = KeyChanges()
        size = 0

        path = self.run.draft.path / f"_index-{self.level}"
        with path.open("wb") as index_file:
            for new in new_files:
                index_file.write(new.index.data)
                if has_filter:
                    bloom_filter.add_keys(filter_words, new.key_hashes)
                files.append(new.file)
                first_rows.append(new.first_row)
                sampled_rows.append(new.sampled_rows)
                vectors.append(new.vectors)
                replaced.append(new.replaced)
                largest = max(largest, new.largest_value)
                changes += new.changes
                size += new.size
            index_file.write(bytes(hash_index.PADDING))
            index_file.write(filter_words.data)
            size += index_file.tell()
        if not files:
            path.unlink()

        return NewLayer(
            layer=Layer(index=path.name, filter_words=len(filter_words), files=files, size=size),
            changes=changes,
            sample=KeySample(np.concatenate(sampled_rows), self.sample_limit),
            vectors=VectorSample.joined(vectors),
            replaced=VectorSample.joined(replaced),
            largest_value=largest,
            first_rows=first_rows,
        )
