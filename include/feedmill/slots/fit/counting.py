"""Counts how often each value of a vocabulary occurs, within a bound on memory.

Each thread counts by itself. When its tables are full, and at the end, it appends them to the shard's exchange file,
cut into sections by the values' hashes. A value is in the same section of every table, so the stage ``fit`` can add
up a few sections at a time.
"""

import threading
from collections import defaultdict
from itertools import pairwise
from typing import BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa
from msgspec import Struct

from feedmill.compute.arrays import Int64Array, UInt64Array, offsets_of, spans
from feedmill.compute.kernels import kernel, u64
from feedmill.compute.sorting import stable_order
from feedmill.core.per_thread import PerThread
from feedmill.runtime.context import Run
from feedmill.runtime.exchange_files import ExchangeFile
from feedmill.slots.encode.xxh64 import NO_PREFIX, xxh64_cells
from feedmill.slots.fit.earlier_counts import EarlierCounts, HashCounts
from feedmill.sources.values.arrow_numpy import arrow_view, numpy_view
from feedmill.sources.values.cells import Cells
from feedmill.sources.values.ids import TEXT, binary_array, binary_parts, cells_from_arrow
from feedmill.sources.values.interner import BYTES_PER_VALUE, StringInterner

_SECTION_BITS = 7
_SECTIONS = 1 << _SECTION_BITS
_SCHEMA = pa.schema({"value": TEXT, "count": pa.int64()})
#: A table of about this many values stays in the CPU's cache.
_VALUES_IN_CACHE = 1 << 16
#: Texts are copied to be hashed, this many at a time.
_VALUES_HASHED_AT_ONCE = 1 << 13
#: While values are added up, their text is held this many times over.
_TEXT_COPIES = 3
#: A thread's tables take up to this many times their size: they grow by doubling, their text is copied when they are
#: written, and the allocator keeps much of what is freed.
_PEAK_TO_TABLE_SIZE = 6
#: A hash and a count, while they are sorted and written.
_BYTES_PER_RARE_VALUE = 64
_ONCE_EACH = np.empty(0, np.int64)


class CountedTable(Struct):
    """Where one thread's counts for one vocabulary lie in their shard's exchange file."""

    vocabulary: str
    value_count: int
    text_bytes: int
    #: Where each section starts, and where the last one ends. A section is an Arrow record batch.
    section_offsets: list[int]


class StoredCounts(NamedTuple):
    """A counted table, with the file that holds it."""

    file: ExchangeFile
    table: CountedTable


@kernel
def _add_counts(places: Int64Array, amounts: Int64Array, counts: Int64Array) -> None:
    """Add each amount to the count at its place. With no amounts, add 1 each time."""
    for item in range(len(places)):
        counts[u64(places[item])] += amounts[item] if len(amounts) else 1


class _CountTable:
    """Texts, and how often each has occurred."""

    def __init__(self) -> None:
        self._interner = StringInterner()
        self._counts = np.empty(0, np.int64)

    @property
    def nbytes(self) -> int:
        return self._interner.nbytes + self._counts.nbytes

    def add(self, cells: Cells, amounts: Int64Array = _ONCE_EACH) -> None:
        places = self._interner.add(cells)
        if len(self._interner) > len(self._counts):
            self._counts = np.pad(self._counts, (0, 2 * len(self._interner) - len(self._counts)))
        _add_counts(places, amounts, self._counts)

    def contents(self) -> tuple[pa.Array, UInt64Array, Int64Array]:
        """Return the texts, a hash of each that is the same in any process, and their counts."""
        texts = binary_array(*self._interner.texts())
        hashes = np.empty(len(texts), np.uint64)
        for span in spans(len(texts), _VALUES_HASHED_AT_ONCE):
            cells, _ = cells_from_arrow(texts[span.start : span.stop])
            xxh64_cells(NO_PREFIX, cells, hashes[span.start : span.stop])
        return texts, hashes, self._counts[: len(texts)]


class ValueCounter:
    """Counts the values of one shard, into an exchange file that is open for writing."""

    def __init__(self, run: Run, file: BinaryIO) -> None:
        self._workers = run.workers
        self._bytes_per_thread = run.memory.spill_buffers // (_PEAK_TO_TABLE_SIZE * run.workers.threads)
        self._tables = PerThread(lambda: defaultdict[str, _CountTable](_CountTable))
        self._file = file
        self._file_lock = threading.Lock()
        self._written: list[CountedTable] = []

    def add(self, vocabulary: str, cells: Cells) -> None:
        """Count each cell for a vocabulary. Any thread may call it."""
        self._tables.get()[vocabulary].add(cells)

    def write_if_full(self) -> None:
        """Write the calling thread's tables if they have outgrown its part of the memory."""
        tables = self._tables.get()
        if sum(table.nbytes for table in tables.values()) > self._bytes_per_thread:
            self._write(tables)

    def finish(self) -> list[CountedTable]:
        """Write what the threads still hold, and return all that was written."""
        list(self._workers.map(self._write, self._tables.take_all()))
        return self._written

    def _write(self, tables: dict[str, _CountTable]) -> None:
        """Write a thread's tables, and let go of each."""
        while tables:
            vocabulary, table = tables.popitem()
            texts, hashes, counts = table.contents()
            del table
            sections = (hashes >> np.uint64(64 - _SECTION_BITS)).astype(np.uint8)
            by_section = arrow_view(np.argsort(sections, kind="stable"))
            row_offsets = offsets_of(np.bincount(sections, minlength=_SECTIONS))
            batch = pa.record_batch([texts, arrow_view(counts)], _SCHEMA)
            messages = [batch.take(by_section[start:end]).serialize() for start, end in pairwise(row_offsets)]
            text_offsets, _ = binary_parts(texts)
            self._append(vocabulary, len(texts), int(text_offsets[-1]), messages)

    def _append(self, vocabulary: str, value_count: int, text_bytes: int, sections: list[pa.Buffer]) -> None:
        """Append one table's sections to the file."""
        with self._file_lock:
            section_offsets = [self._file.tell()]
            for section in sections:
                self._file.write(section)
                section_offsets.append(self._file.tell())
            self._written.append(CountedTable(vocabulary, value_count, text_bytes, section_offsets))


def frequent_values(
    run: Run, counted: list[StoredCounts], min_count: int, purpose: str, earlier: EarlierCounts | None
) -> pa.Array:
    """Return the values that occur at least that often: the most frequent first, and then in the order of hashes.

    :param counted: All that the shards have counted for one vocabulary.
    :param purpose: Begins the message if the values do not fit in memory.
    :param earlier: Is added to the counts, and is then given those of the values that are still too rare.
    """
    value_count = sum(counts.table.value_count for counts in counted)
    text_bytes = sum(counts.table.text_bytes for counts in counted)
    section_bytes = (value_count * BYTES_PER_VALUE + _TEXT_COPIES * text_bytes) // _SECTIONS
    run.memory.require(section_bytes * run.workers.threads, purpose)
    rare = [HashCounts(np.empty(0, np.uint64), np.empty(0, np.int64))]
    if earlier:
        run.memory.require(value_count * _BYTES_PER_RARE_VALUE, "With count_over, keeping the counts")

    def add_up(sections: range) -> tuple[pa.Array, Int64Array]:
        table = _CountTable()
        for counts in counted:
            batch = _read_sections(counts, sections)
            cells, _ = cells_from_arrow(batch["value"])
            table.add(cells, numpy_view(batch["count"]).copy())
        texts, hashes, totals = table.contents()
        if earlier:
            own_counts = totals
            totals = own_counts + earlier.of(hashes)
            is_rare = own_counts < min_count
            rare.append(HashCounts(hashes[is_rare], own_counts[is_rare]))
        kept = np.flatnonzero(totals >= min_count)
        kept = kept[stable_order(hashes[kept])]
        return texts.take(arrow_view(kept)), totals[kept]

    sections_at_once = max(1, _SECTIONS * _VALUES_IN_CACHE // max(value_count, 1))
    groups = spans(_SECTIONS, sections_at_once)
    values = []
    totals = []
    kept_bytes = 0
    for group_values, group_totals in run.workers.map(add_up, groups):
        values.append(group_values)
        totals.append(group_totals)
        kept_bytes += len(group_values) * BYTES_PER_VALUE + _TEXT_COPIES * group_values.nbytes
        expected_bytes = kept_bytes * len(groups) // len(values)  # The groups are about equal, so fail early.
        run.memory.require(expected_bytes, purpose)
    if earlier:
        earlier.propose(rare)
    all_totals = np.concatenate(totals)
    rarity = all_totals.max(initial=0) - all_totals
    return pa.concat_arrays(values).take(arrow_view(stable_order(rarity.view(np.uint64))))


def _read_sections(counts: StoredCounts, sections: range) -> pa.RecordBatch:
    offsets = counts.table.section_offsets
    data = counts.file.read(offsets[sections.start], offsets[sections.stop])
    messages = pa.ipc.MessageReader.open_stream(data)
    return pa.concat_batches([pa.ipc.read_record_batch(message, _SCHEMA) for message in messages])
