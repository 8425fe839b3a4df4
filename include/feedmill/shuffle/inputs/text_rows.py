"""Reading text files as rows of base64 and labels, or as whole lines."""

import os
from collections.abc import Iterator, Mapping

import numpy as np

from feedmill.compute.arrays import BoolArray, UInt64Array
from feedmill.runtime.context import Run
from feedmill.runtime.exchange_files import ExchangeFile
from feedmill.runtime.training_set.holdout import HoldoutRule
from feedmill.shuffle.inputs.base64_rows import check_rows
from feedmill.shuffle.inputs.holdout import mark_held_out
from feedmill.shuffle.inputs.row_source import RowSource, Scatter, SourceTotals
from feedmill.shuffle.inputs.stable_slots import stable_text
from feedmill.shuffle.inputs.text_files import TextFile
from feedmill.shuffle.inputs.text_layout import BODY, LABEL, LayoutDetector
from feedmill.shuffle.order.budget import InputSize
from feedmill.shuffle.order.scatter import RowPlaces, ScatteredBatch, ShuffleBatch
from feedmill.shuffle.output.class_counts import ClassCounter
from feedmill.sources.files import InputFile
from feedmill.sources.splits import is_small
from feedmill.sources.text.blocks import block_loaders
from feedmill.sources.text.dialect import Dialect
from feedmill.sources.text.layout import TableLayout
from feedmill.sources.text.reading import read_rows
from feedmill.sources.text.rows import BlockRows
from feedmill.sources.values.cells import Cells
from feedmill.sources.values.characters import NEWLINE

# The exchange files with the counts of each split.
_CLASS_COUNTS = ("training_classes", "holdout_classes")
_COUNTS_IN_FLIGHT = 4

_USUAL_COMPRESSION_RATIO = 4
_SAMPLE_BYTES = 64 << 10
# From this size on, reading a row again costs less than the fresh memory to hold it.
_LONG_ROW_BYTES = 1500
_MAX_OPEN_FILES = 1024
# Of the descriptors that the process may have.
_SHARE_OF_DESCRIPTORS = 0.25


class TextRows(RowSource):
    """The rows of text files.

    :param stable_slots: Of MultiSlot lines, the slots that the holdout hashes. By default it hashes all.
    """

    def __init__(
        self, files: list[TextFile], holdout: HoldoutRule, split_count: int, stable_slots: BoolArray | None
    ) -> None:
        self._stable_slots = stable_slots
        self._holdout = holdout
        self._class_count_names = _CLASS_COUNTS[:split_count]
        self._text_files = files
        self._is_held_out = np.array([text.held_out for text in files], np.bool_)
        self.files = [text.file for text in files]
        self._index_of = {file: index for index, file in enumerate(self.files)}
        self._total_bytes = sum(map(_estimated_content_bytes, self.files))
        self.whole_lines = any(text.layout == "lines" for text in files)

    def estimate_size(self) -> InputSize:
        largest = max(self.files, key=lambda file: file.size)
        return InputSize(self._total_bytes, _mean_line_bytes(largest))

    def read(self, run: Run, block_bytes: int, scatter: Scatter) -> Iterator[ScatteredBatch]:
        descriptors = self._open_for_second_pass(run)

        def parse(rows: BlockRows, dialect: Dialect) -> tuple[ScatteredBatch, list[UInt64Array]]:
            batch, labels = self._parse(descriptors, rows, dialect)
            return scatter(batch), _by_split(labels, batch.held_out)

        counters = [ClassCounter(run.memory) for _ in self._class_count_names]
        detect = LayoutDetector(run.workers, self._text_files)
        for scattered, labels_by_split in read_rows(run, "Reading rows", self.files, detect, parse, block_bytes):
            for counter, labels in zip(counters, labels_by_split, strict=False):
                counter.add(labels)
            yield scattered
        if not self.whole_lines:
            for name, counter in zip(self._class_count_names, counters, strict=True):
                with run.exchange.create(name) as file:
                    counter.save(file)

    def add_up(self, run: Run) -> SourceTotals:
        counters = [ClassCounter(run.memory) for _ in self._class_count_names]
        for name, counter in zip(self._class_count_names, counters, strict=True):
            for saved in run.workers.map_io(ExchangeFile.read, run.exchange.files(name), _COUNTS_IN_FLIGHT):
                counter.add_saved(saved)
        return SourceTotals(counters)

    def _open_for_second_pass(self, run: Run) -> dict[InputFile, int]:
        """Open the files in which long rows may stay until they are written, and return their descriptors.

        If the input fits in memory, the page cache holds it after the first pass, and a copy would be waste.
        """
        if run.exchange.ships_buckets or self._total_bytes > run.memory.total:
            return {}
        large_files = [file for file in self.files if file.is_local and not is_small(file)]
        plain_files = [file for file in large_files if file.is_plain]
        largest_first = sorted(plain_files, key=lambda file: file.size, reverse=True)
        limit = min(_MAX_OPEN_FILES, int(os.sysconf("SC_OPEN_MAX") * _SHARE_OF_DESCRIPTORS))
        return {file: run.exchange.keep_open(file.open_stored()).fileno() for file in largest_first[:limit]}

    def _parse(
        self, descriptors: Mapping[InputFile, int], rows: BlockRows, dialect: Dialect
    ) -> tuple[ShuffleBatch, UInt64Array]:
        """Return a block's good rows as a batch, and their labels as numbers. Whole lines have none."""
        if isinstance(dialect, TableLayout):
            (body_column,) = dialect.positions(BODY)
            (label_column,) = dialect.positions(LABEL)
            labels, rewritten = check_rows(rows, dialect.width, body_column, label_column)
            text, body_starts, body_ends = rows.cells.take(rows.column(body_column))
            _, label_starts, label_ends = rows.cells.take(rows.column(label_column))
        else:
            labels = np.empty(0, np.uint64)
            rewritten = False
            text, body_starts, body_ends = rows.cells.take(rows.firsts)
            label_starts = np.zeros(len(rows), np.uint32)
            label_ends = label_starts

        hashed = Cells(text, body_starts, body_ends)
        if self._stable_slots is not None:
            hashed = stable_text(hashed, self._stable_slots)
        held_out = mark_held_out(self._holdout, hashed.text, hashed.starts, hashed.ends, labels)
        places = self._places_of(rows)
        in_held_out_file = self._is_held_out[places.files]
        if in_held_out_file.any():
            held_out |= np.repeat(in_held_out_file, np.diff(places.first_rows))
        batch = ShuffleBatch(text, body_starts, body_ends, label_starts, label_ends, held_out, places)

        block = rows.block
        has_long_rows = block.size >= len(rows) * _LONG_ROW_BYTES
        if has_long_rows and not rewritten and block.file in descriptors and not block.members:
            # The scanner copies a quoted cell to beyond the block's end, where the file has other bytes.
            has_quoted_bodies = (body_starts >= block.size).any()
            if not has_quoted_bodies:
                batch = batch._replace(descriptor=descriptors[block.file], file_position=block.position)
        return batch, labels

    def _places_of(self, rows: BlockRows) -> RowPlaces:
        """Return where each row's line starts in its file. A block can join small files."""
        block = rows.block
        if block.members:
            files = [self._index_of[member.file] for member in block.members]
            origins = [member.position - member.start for member in block.members]
            first_rows = rows.line_starts.searchsorted([member.start for member in block.members]).tolist()
        else:
            files = [self._index_of[block.file]]
            origins = [block.position]
            first_rows = [0]
        return RowPlaces(np.array(files), np.array(origins), np.array([*first_rows, len(rows)]), rows.line_starts)


def _by_split(labels: UInt64Array, held_out: BoolArray) -> list[UInt64Array]:
    """Return the training rows' labels, and then those of the held-out rows if there are any."""
    if len(labels) > 0 and held_out.any():
        return [labels[~held_out], labels[held_out]]
    return [labels]


def _estimated_content_bytes(file: InputFile) -> int:
    return file.size * _USUAL_COMPRESSION_RATIO if file.seems_compressed else file.size


def _mean_line_bytes(file: InputFile) -> float:
    """Return the mean size of a file's first lines, or 1 if it is empty."""
    load = next(block_loaders(file.for_peeking(), _SAMPLE_BYTES), None)
    if load is None:
        return 1
    block = load()
    line_count = np.count_nonzero(block.text[: block.size] == NEWLINE)
    return block.size / int(line_count) if line_count else 1
