"""Reads any input as checked records, in input order."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from typing import TYPE_CHECKING

from feedmill.compute.arrays import UInt32Array
from feedmill.core.processes import Processes
from feedmill.errors import DataError
from feedmill.params.inputs import text_formats
from feedmill.params.inputs.adjusting import normalised, of_node_type, refuse_prefixed_keys
from feedmill.params.inputs.batches import PackedBatch, ParsedVectors, pack
from feedmill.params.inputs.parser import parse_lines
from feedmill.params.inputs.resolving import RowSource
from feedmill.params.inputs.roles import GuessedKey
from feedmill.params.inputs.validation import RowChecker, SlotWidths
from feedmill.params.inputs.vector_layout import VectorDetector, VectorLayout, detect_key_layout
from feedmill.params.inputs.word2vec import BinaryRows, binary_counts, read_binary
from feedmill.params.keys import describe_key
from feedmill.params.records import Records
from feedmill.params.settings import Accessor, KeyKind, ParamSettings
from feedmill.params.sort.sorter import RecordSorter
from feedmill.runtime.context import Run
from feedmill.sources.bad_rows import BadRow
from feedmill.sources.column_batch import ColumnBatch
from feedmill.sources.columnar import BATCH_BYTES, Batching, SelectColumns, read_columns
from feedmill.sources.files import InputFile
from feedmill.sources.origins import Origin, Source
from feedmill.sources.reading_log import Form
from feedmill.sources.splits import BLOCK_BYTES, runs_by_format
from feedmill.sources.text.dialect import BLANKS, Dialect
from feedmill.sources.text.head import FileHead
from feedmill.sources.text.reading import read_rows
from feedmill.sources.text.rows import BlockRows
from feedmill.store.artifact import Artifact

if TYPE_CHECKING:
    from feedmill.params.inputs.columns import VectorColumns
    from feedmill.params.inputs.in_memory import InMemoryRows

_COLUMNS_TITLE = "Reading columns"
_VECTORS_TITLE = "Reading vectors"
# However short a line is, its record and its checks take some 200 bytes. So short lines come in smaller blocks.
_MAX_ROWS_PER_BLOCK = 16_384
_MIN_BLOCK_BYTES = 128 << 10
# Decoding a column of lists takes many times a batch, and Arrow's allocator keeps that for each thread.
_BATCHES_PER_THREAD = 32
_BINARY_FORM = Form("word2vec binary", columns=(("word", "key"), ("values", "vector")))


@dataclass(frozen=True)
class _TextBatch:
    """A parsed block of text, with what is needed to name its rows after its thread has gone on to another."""

    rows: BlockRows
    layout: VectorLayout
    packed: PackedBatch
    #: For each packed row, its line in the block, and where that line starts.
    lines: UInt32Array
    line_starts: UInt32Array

    def describe_row(self, row: int, cause: str) -> BadRow:
        return self.rows.bad_row(int(self.lines[row]), int(self.line_starts[row]), cause)


class RecordReader:
    """Reads a table's vectors, and then its deletes. Bad rows go to the run's row counter.

    :param key_kind: With None it reads feasigns, and raises ``TextKeysFound`` if the keys turn out to be text.
    :param served_node_type: For a delta, the type whose prefix was taken off the table's keys.
    :param served_accessor: For a delta, the accessor of the table's base.
    """

    def __init__(
        self,
        run: Run,
        settings: ParamSettings,
        key_kind: KeyKind | None,
        widths: SlotWidths,
        served_node_type: str | None = None,
        served_accessor: Accessor | None = None,
    ) -> None:
        self._run = run
        self._settings = settings
        self._key_kind = key_kind
        self._widths = widths
        self._served_node_type = served_node_type
        self._checker = RowChecker(run.row_counter)
        #: Whether the table had slots before this input.
        self._had_slots = self._has_slots
        #: The column of keys, if neither a name nor a setting has said which that is.
        self.guessed_key: GuessedKey | None = None
        #: The accessor that wrote Paddle's dump, once that has been read.
        self.accessor = served_accessor

    def vectors(self, source: RowSource) -> Iterator[Records]:
        yield from self._read(source, keys_only=False)
        self._checker.reject_strays()
        self._run.row_counter.reading.skip("rows of other node types", self._checker.skipped)

    def deletes(self, source: RowSource) -> Iterator[Records]:
        return self._read(source, keys_only=True)

    def check_repeats(self, source: RowSource, sorter: RecordSorter) -> None:
        """Raise an error if the repeats among the vectors, once all are merged, show that the keys' column is wrong."""
        if self.guessed_key is not None and self._settings.mode != "follow":
            self.guessed_key.ask_if_repetitive(sorter.rows, sorter.repeats)
        # A job that makes an artifact gives each key once.
        if sorter.repeats and isinstance(source, Source) and all(origin.artifact for origin in source.origins):
            key = describe_key(sorter.repeated_key, self._key_kind or "feasign")
            raise DataError(f"The source artifact has the key {key} more than once.")

    @property
    def _has_slots(self) -> bool:
        return self._settings.format == "slotted" or any(slot != 0 for slot in self._widths.by_slot)

    def _read(self, source: RowSource, keys_only: bool) -> Iterator[Records]:
        """Hand each run of files of one kind to the reader for that kind."""
        if not isinstance(source, Source):
            yield from self._check_columns(self._pack_arrays(source), keys_only)
            return
        for album, origins in groupby(source.origins, _album_of):
            files = Source(list(origins)).files
            if album is not None:
                yield from self._check_columns(self._pack_album(files, album, keys_only), keys_only)
                continue
            for are_tables, splits in runs_by_format(self._run, files):
                group = [split.file for split in splits]
                if are_tables:
                    yield from self._check_columns(self._pack_tables(group, keys_only), keys_only)
                elif keys_only:
                    yield from self._read_key_text(group)
                elif self._settings.parser is not None:
                    yield from self._read_with_parser(group)
                else:
                    yield from self._read_vector_files(group)

    def _pack(self, vectors: ParsedVectors, keys_only: bool = False) -> PackedBatch:
        if self._settings.node_type is not None:
            vectors = of_node_type(vectors, self._settings.node_type)
        elif self._served_node_type is not None:
            refuse_prefixed_keys(vectors, self._served_node_type)
        if keys_only:  # A key to delete may also be written as the table has it, with no prefix.
            vectors = replace(vectors, is_skipped=None)
        elif self._settings.normalise:
            vectors = normalised(vectors)
        return pack(vectors, self._key_kind, self._settings.dtype)

    def _pack_columns(self, columns: "VectorColumns") -> tuple["VectorColumns", PackedBatch]:
        return columns, self._pack(columns.vectors(self._key_kind), columns.are_keys_only)

    def _pack_arrays(self, arrays: "InMemoryRows") -> Iterator[tuple["VectorColumns", PackedBatch]]:
        results = self._run.workers.map_with_progress(_COLUMNS_TITLE, self._pack_columns, arrays.batches(), "batches")
        for columns, packed in results:
            self._run.row_counter.add(len(columns))
            yield columns, packed

    def _pack_tables(self, files: list[InputFile], keys_only: bool) -> Iterator[tuple["VectorColumns", PackedBatch]]:
        from feedmill.params.inputs.table_columns import TableVectors  # Text does without pyarrow.

        finder = TableVectors(self._settings, keys_only, self._had_slots)
        yield from self._pack_files(files, finder.select, finder.columns)
        self.guessed_key = self.guessed_key or finder.guessed_key

    def _pack_album(
        self, parts: list[InputFile], album: Artifact, keys_only: bool
    ) -> Iterator[tuple["VectorColumns", PackedBatch]]:
        from feedmill.params.inputs.table_columns import AlbumVectors

        finder = AlbumVectors(album, self._settings, keys_only)
        # A remote part is mostly pictures: do not fetch it.
        return self._pack_files([part.for_peeking() for part in parts], finder.select, finder.columns)

    def _pack_files(
        self, files: list[InputFile], select: SelectColumns, by_role: Callable[[ColumnBatch], "VectorColumns"]
    ) -> Iterator[tuple["VectorColumns", PackedBatch]]:
        def parse(batch: ColumnBatch) -> tuple["VectorColumns", PackedBatch]:
            return self._pack_columns(by_role(batch))

        batch_bytes = min(BATCH_BYTES, self._run.memory.per_thread // _BATCHES_PER_THREAD)
        batching = Batching(batch_bytes=batch_bytes, span_row_groups=True)
        return read_columns(self._run, _COLUMNS_TITLE, files, select, parse, batching)

    def _check_columns(
        self, batches: Iterable[tuple["VectorColumns", PackedBatch]], keys_only: bool
    ) -> Iterator[Records]:
        widths = None if keys_only else self._widths
        for columns, packed in batches:
            if keys_only and self._has_slots and "slot" not in columns.by_role:
                raise DataError(
                    f"The table has slots, so each key to delete needs one. There are none in {columns.location}."
                )
            yield self._checker.good_records(packed, columns.describe_row, widths)

    def _read_vector_files(self, files: list[InputFile]) -> Iterator[Records]:
        """Read any binary files, and then text. Looking at each of thousands of text files would cost too much."""
        for number, file in enumerate(files):
            counts = binary_counts(file) if self._settings.format == "plain" else None
            if counts is None:
                yield from self._read_vector_text(files[number:])
                return
            counts.check_dim(file.url, self._known_dim)
            self._run.row_counter.reading.add(file, _BINARY_FORM)
            batches = read_binary(file, counts)
            for rows, packed in self._run.workers.map_with_progress(
                _VECTORS_TITLE, self._pack_binary, batches, "blocks"
            ):
                self._run.row_counter.add(len(rows))
                yield self._checker.good_records(packed, rows.describe_row, self._widths)

    def _pack_binary(self, rows: BinaryRows) -> tuple[BinaryRows, PackedBatch]:
        return rows, self._pack(rows.vectors())

    @property
    def _known_dim(self) -> int | None:
        return self._widths.by_slot.get(0, self._settings.dim)

    def _read_vector_text(self, files: list[InputFile]) -> Iterator[Records]:
        detect = VectorDetector(
            self._run.workers, files, self._settings, self._known_dim, self._had_slots, self.accessor
        )
        parse = partial(text_formats.parse_vectors, settings=self._settings, keys_are_text=self._key_kind == "text")
        yield from self._read_text(_VECTORS_TITLE, files, detect, parse, self._widths)
        self.guessed_key = self.guessed_key or detect.guessed_key
        self.accessor = detect.accessor

    def _read_with_parser(self, files: list[InputFile]) -> Iterator[Records]:
        def whole_lines(head: FileHead) -> VectorLayout:
            has_header = bool(self._settings.header)
            return VectorLayout(
                format="lines, by a parser",
                separator=head.whole_line_dialect().separator,
                skip_lines=1 if has_header else 0,
                has_header=has_header,
                width=0,
                roles=(),
            )

        with Processes(self._run.workers, parse_lines, self._settings.parser) as processes:
            parse = partial(text_formats.parse_in_subprocess, processes=processes)
            yield from self._read_text("Parsing", files, whole_lines, parse, self._widths)

    def _read_key_text(self, files: list[InputFile]) -> Iterator[Records]:
        keys_are_text = self._key_kind == "text"
        detect = partial(
            detect_key_layout, settings=self._settings, keys_are_text=keys_are_text, has_slots=self._has_slots
        )
        return self._read_text("Reading deletes", files, detect, text_formats.parse_keys, widths=None)

    def _read_text(
        self,
        title: str,
        files: list[InputFile],
        detect: Callable[[FileHead], VectorLayout | None],
        parse: text_formats.ParseBlock,
        widths: SlotWidths | None,
    ) -> Iterator[Records]:
        """Read text files, and hold each to the count of rows that it announces, if it does."""

        def parse_and_pack(rows: BlockRows, layout: VectorLayout) -> _TextBatch:
            vectors = parse(rows, layout)
            kept = slice(None) if vectors.kept_rows is None else vectors.kept_rows
            packed = self._pack(vectors, keys_only=widths is None)
            return _TextBatch(rows, layout, packed, rows.lines[kept].copy(), rows.line_starts[kept].copy())

        all_batches = read_rows(self._run, title, files, detect, parse_and_pack, _block_bytes_for(files))
        for announcement, batches in groupby(all_batches, lambda batch: batch.layout.announcement):
            row_count = 0
            for batch in batches:
                yield self._checker.good_records(batch.packed, batch.describe_row, widths)
                row_count += batch.rows.total
            if announcement is not None:
                announcement.counts.check_rows(announcement.url, row_count)


def _block_bytes_for(files: list[InputFile]) -> int:
    """Return a size of block that holds a bounded count of rows, judging by the first rows of the largest file."""
    largest = max(files, key=lambda file: file.size)
    rows = FileHead(largest).rows(Dialect(separator=BLANKS))
    if not rows:
        return BLOCK_BYTES
    text_bytes = sum(len(b" ".join(cells)) + 1 for _, cells in rows)
    block_bytes = _MAX_ROWS_PER_BLOCK * text_bytes // len(rows)
    return max(_MIN_BLOCK_BYTES, min(block_bytes, BLOCK_BYTES))


def _album_of(origin: Origin) -> Artifact | None:
    if origin.artifact is not None and origin.artifact.kind == "album":
        return origin.artifact
    return None
