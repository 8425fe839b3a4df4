"""An album artifact's encoded pictures as rows of base64 and class numbers."""

import base64
import binascii
import unicodedata
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec
import numpy as np

from feedmill.compute.arrays import offsets_of
from feedmill.errors import DataError
from feedmill.runtime.context import Run
from feedmill.shuffle.inputs.holdout import HoldoutRule
from feedmill.shuffle.inputs.row_source import RowSource, Scatter, SourceTotals
from feedmill.shuffle.order.budget import InputSize
from feedmill.shuffle.order.gather import ShuffledLines
from feedmill.shuffle.order.scatter import RowPlaces, ScatteredBatch, ShuffleBatch
from feedmill.shuffle.output.class_counts import ClassCounter
from feedmill.shuffle.settings import ShuffleSettings
from feedmill.sources.bad_rows import BadRow
from feedmill.sources.column_batch import ColumnBatch
from feedmill.sources.columnar import Batching, read_columns
from feedmill.sources.files import InputFile
from feedmill.sources.origins import Origin
from feedmill.sources.text.blocks import MAX_LINE_BYTES
from feedmill.store.artifact import Artifact

if TYPE_CHECKING:
    import pyarrow as pa

_COLUMNS = ("id", "label", "copy", "image")
_LABEL_COUNTS = "label_counts"
# Only short rows bear on the budget, and no picture makes one.
_SMALL_PICTURE_BYTES = 1000


class _AlbumRow(NamedTuple):
    """A row that has one label, and belongs to one of the splits."""

    #: In its file.
    number: int
    cells: dict[str, Any]
    label: str
    held_out: bool


class _LabelCounts(msgspec.Struct):
    """The rows of each label, in a batch, a shard or all shards."""

    training: dict[str, int] = {}
    holdout: dict[str, int] = {}
    dropped_copies: int = 0

    def add_row(self, row: _AlbumRow) -> None:
        counts = self.holdout if row.held_out else self.training
        counts[row.label] = counts.get(row.label, 0) + 1

    def add(self, other: "_LabelCounts") -> None:
        for counts, more in ((self.training, other.training), (self.holdout, other.holdout)):
            for label, rows in more.items():
                counts[label] = counts.get(label, 0) + rows
        self.dropped_copies += other.dropped_copies


class AlbumRows(RowSource):
    """The rows of albums.

    A new label's number depends on all other labels. So that the albums are read only once, rows are scattered with
    their label's text, in hexadecimal, and get its number when they are written.
    """

    whole_lines = False

    def __init__(
        self,
        origins: list[Origin],
        holdout: HoldoutRule,
        split_count: int,
        vocabulary_name: str,
        settings: ShuffleSettings,
    ) -> None:
        self._holdout = holdout
        self._split_count = split_count
        self._vocabulary_name = vocabulary_name
        self._frozen = settings.freeze_classes
        self._restart = settings.restart_classes
        self._album_of: dict[InputFile, Artifact] = {}
        for origin in origins:
            album = origin.artifact
            assert album is not None
            if album.details["image_format"] == "raw":
                raise DataError(f'{album} holds raw pixels. Make it with image_format="jpeg" or "png".')
            self._album_of |= dict.fromkeys(origin.files, album)
        self.files = list(self._album_of)
        self._index_of = {file: index for index, file in enumerate(self.files)}

    def estimate_size(self) -> InputSize:
        # Base64 takes four characters for every three bytes.
        total_bytes = sum(file.size for file in self.files) * 4 // 3
        return InputSize(total_bytes, _SMALL_PICTURE_BYTES)

    def read(self, run: Run, block_bytes: int, scatter: Scatter) -> Iterator[ScatteredBatch]:
        class_numbers = self._class_numbers(run) if self._frozen else {}

        def parse(batch: ColumnBatch) -> tuple[ScatteredBatch, _LabelCounts]:
            rows = self._good_rows(batch, class_numbers)
            kept = [row for row in rows if not _is_dropped_copy(row)]
            counts = _LabelCounts(dropped_copies=len(rows) - len(kept))
            for row in kept:
                counts.add_row(row)
            return scatter(_encode(kept, self._index_of[batch.file])), counts

        total = _LabelCounts()
        batching = Batching(batch_bytes=block_bytes, large_cells=True, span_row_groups=True)
        for scattered, counts in read_columns(run, "Encoding pictures", self.files, _present_columns, parse, batching):
            total.add(counts)
            yield scattered
        with run.exchange.create(_LABEL_COUNTS) as file:
            file.write(msgspec.msgpack.encode(total))

    def add_up(self, run: Run) -> SourceTotals:
        total = _LabelCounts()
        for file in run.exchange.files(_LABEL_COUNTS):
            total.add(msgspec.msgpack.decode(file.read(), type=_LabelCounts))
        if not self._frozen:
            vocabulary = run.inputs.vocabulary(self._vocabulary_name)
            vocabulary.extend([*total.training, *total.holdout], run.workers, restart=self._restart)

        class_numbers = self._class_numbers(run)
        counters = []
        for counts in (total.training, total.holdout)[: self._split_count]:
            numbers = np.array([class_numbers[label] for label in counts], np.uint64)
            counters.append(ClassCounter(run.memory))
            counters[-1].add(numbers, np.array(list(counts.values()), np.int64))
        return SourceTotals(counters, total.dropped_copies)

    def line_finisher(self, run: Run) -> Callable[[ShuffledLines], ShuffledLines]:
        return partial(_with_class_numbers, self._class_numbers(run))

    def _class_numbers(self, run: Run) -> Mapping[str, int]:
        return run.inputs.vocabulary(self._vocabulary_name).numbers

    def _good_rows(self, batch: ColumnBatch, class_numbers: Mapping[str, int]) -> list[_AlbumRow]:
        """Reject the rows whose labels cannot be used, and return the others."""
        album = self._album_of[batch.file]
        good_rows = []
        bad_rows: dict[int, BadRow] = {}
        for index, cells in enumerate(_rows_of(batch)):
            labels = _normalised_labels(cells.get("label"))
            error = self._label_error(labels, class_numbers)
            if error is None:
                held_out = self._holdout.holds_record(cells["id"], labels[0])
                good_rows.append(_AlbumRow(batch.row_numbers[index], cells, labels[0], held_out))
            else:
                bad_rows[index] = BadRow(f"{album} record {cells['id']}", None, ", ".join(labels), error)
        is_bad = np.zeros(len(batch), np.bool_)
        is_bad[list(bad_rows)] = True
        batch.reject_as(is_bad, bad_rows.__getitem__)
        return good_rows

    def _label_error(self, labels: list[str], class_numbers: Mapping[str, int]) -> str | None:
        if len(labels) != 1:
            return f"expected one label, but found {len(labels)}"
        if self._frozen and labels[0] not in class_numbers:
            return "the classes are frozen, and this label is not among them"
        return None


def _encode(rows: list[_AlbumRow], file_index: int) -> ShuffleBatch:
    """Return some rows of one file as a batch."""
    # The text has each row's body and then its label, with nothing between them.
    pieces = []
    for row in rows:
        pieces.append(_picture_as_base64(row))
        pieces.append(binascii.hexlify(row.label.encode()))
    text = np.frombuffer(bytearray().join(pieces), np.uint8)
    piece_sizes = np.array([len(piece) for piece in pieces], np.int64)
    offsets = offsets_of(piece_sizes).astype(np.uint32)

    # Contiguous copies, so that the kernels are compiled for one type of array.
    body_starts = offsets[:-1:2].copy()
    label_starts = offsets[1::2].copy()
    label_ends = offsets[2::2].copy()
    held_out = np.array([row.held_out for row in rows], np.bool_)
    row_numbers = np.array([row.number for row in rows], np.uint32)
    places = RowPlaces(np.array([file_index]), np.array([0]), np.array([0, len(rows)]), row_numbers)
    return ShuffleBatch(text, body_starts, label_starts, label_starts, label_ends, held_out, places)


def _with_class_numbers(class_numbers: Mapping[str, int], lines: ShuffledLines) -> ShuffledLines:
    """Replace the label at the end of each line by its number."""
    text = lines.text.tobytes()
    view = memoryview(text)
    pieces: list[bytes | memoryview] = []
    for start, stop in pairwise(lines.offsets.tolist()):
        label_start = text.rindex(b"\t", start, stop) + 1
        label = binascii.unhexlify(text[label_start : stop - 1]).decode()
        pieces.append(view[start:label_start])
        pieces.append(b"%d\n" % class_numbers[label])
    offsets = offsets_of(np.array([len(piece) for piece in pieces], np.int64))
    return ShuffledLines(np.frombuffer(b"".join(pieces), np.uint8), offsets[::2])


def _present_columns(file: InputFile, schema: "pa.Schema") -> list[str]:
    """An album need not have labels or copies."""
    return [name for name in _COLUMNS if name in schema.names]


def _rows_of(batch: ColumnBatch) -> list[dict[str, Any]]:
    import pyarrow as pa  # A shuffle of text does not wait for it to load.

    return pa.record_batch(batch.columns).to_pylist()


def _normalised_labels(cell: Any) -> list[str]:
    """Return a cell's distinct labels, trimmed and in Unicode's composed form.

    Labels that look the same must be one class, and macOS, for one, decomposes the accents in a folder's name.
    """
    values = cell if isinstance(cell, list) else [cell]
    trimmed = [str(value).strip() for value in values if value is not None]
    composed = [unicodedata.normalize("NFC", label) for label in trimmed if label]
    return list(dict.fromkeys(composed))


def _is_dropped_copy(row: _AlbumRow) -> bool:
    """Whether a row is an augmented copy of a held-out record, which is fit neither to train nor to validate on."""
    return row.held_out and bool(row.cells.get("copy"))


def _picture_as_base64(row: _AlbumRow) -> bytes:
    body = base64.b64encode(row.cells["image"])
    if len(body) + len(row.label) >= MAX_LINE_BYTES:
        raise DataError(f"The picture of record {row.cells['id']} makes a line longer than the limit of 64 MiB.")
    return body
