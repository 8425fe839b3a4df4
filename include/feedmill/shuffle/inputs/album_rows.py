"""An album artifact's encoded pictures as rows of base64 and class numbers."""

import base64
import binascii
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import msgspec
import numpy as np
import xxhash

from feedmill.compute.arrays import offsets_of
from feedmill.errors import DataError
from feedmill.runtime.context import Run
from feedmill.runtime.training_set.holdout import HOLDOUT, HoldoutRule, distinct_labels, holdout_part_names
from feedmill.shuffle.inputs.album_classes import AlbumClasses
from feedmill.shuffle.inputs.row_source import RowSource, Scatter, SourceTotals
from feedmill.shuffle.order.budget import InputSize
from feedmill.shuffle.order.gather import ShuffledLines
from feedmill.shuffle.order.scatter import RowPlaces, ScatteredBatch, ShuffleBatch
from feedmill.shuffle.output.class_counts import ClassCounter
from feedmill.sources.bad_rows import BadRow
from feedmill.sources.column_batch import ColumnBatch
from feedmill.sources.columnar import Batching, read_columns
from feedmill.sources.files import InputFile
from feedmill.sources.inputs import Inputs
from feedmill.sources.text.blocks import MAX_LINE_BYTES
from feedmill.store.artifact import Artifact

if TYPE_CHECKING:
    import pyarrow as pa

Result = TypeVar("Result")

#: The exchange file with the ``AlbumRow.key`` of each picture that goes to neither split, if any were looked for.
DUPLICATE_KEYS = "duplicate_keys"

_COLUMNS = ("id", "face", "label", "copy", "image")
_LABEL_COUNTS = "label_counts"
# Only short rows bear on the budget, and no picture makes one.
_SMALL_PICTURE_BYTES = 1000


class AlbumRow(NamedTuple):
    """A row that has one label, and belongs to one of the splits."""

    file_index: int
    #: In its file.
    number: int
    cells: dict[str, Any]
    label: str
    held_out: bool

    @property
    def is_plain(self) -> bool:
        return not self.cells.get("copy")

    @property
    def key(self) -> int:
        """A hash that the copies of one picture share."""
        return xxhash.xxh3_64_intdigest(ascii((self.file_index, self.cells["id"], self.cells.get("face"))).encode())


class _LabelCounts(msgspec.Struct):
    """The rows of each label, in a batch, a shard or all shards."""

    training: dict[str, int] = {}
    holdout: dict[str, int] = {}
    dropped_copies: int = 0

    def add_row(self, row: AlbumRow) -> None:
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

    def __init__(self, inputs: Inputs, holdout: HoldoutRule, classes: AlbumClasses) -> None:
        self._holdout = holdout
        self._classes = classes
        self._album_of: dict[InputFile, Artifact] = {}
        for origin in inputs["source"].origins:
            album = origin.artifact
            assert album is not None
            if album.details["image_format"] not in ("jpeg", "png"):
                raise DataError(f'{album} holds no encoded pictures. Make it with image_format="jpeg" or "png".')
            holdout_files = [inputs.file_of(album, name) for name in holdout_part_names(album)]
            self._album_of |= dict.fromkeys([*origin.files, *holdout_files], album)
        self.files = list(self._album_of)
        self._index_of = {file: index for index, file in enumerate(self.files)}

    def estimate_size(self) -> InputSize:
        # Base64 takes four characters for every three bytes.
        total_bytes = sum(file.size for file in self.files) * 4 // 3
        return InputSize(total_bytes, _SMALL_PICTURE_BYTES)

    def map_rows(
        self, run: Run, task: str, batch_bytes: int, function: Callable[[list[AlbumRow]], Result]
    ) -> Iterator[Result]:
        """Yield what a function makes of each batch of the shard's good rows, on any thread."""
        class_numbers = self._classes.numbers(run) if self._classes.is_frozen else {}

        def parse(batch: ColumnBatch) -> Result:
            return function(self._good_rows(batch, class_numbers))

        batching = Batching(batch_bytes=batch_bytes, large_cells=True, span_row_groups=True)
        return read_columns(run, task, self.files, _present_columns, parse, batching)

    def read(self, run: Run, block_bytes: int, scatter: Scatter) -> Iterator[ScatteredBatch]:
        keys = b"".join(file.read() for file in run.exchange.files(DUPLICATE_KEYS))
        duplicates = set(np.frombuffer(keys, np.uint64).tolist())

        def scatter_rows(rows: list[AlbumRow]) -> tuple[ScatteredBatch, _LabelCounts]:
            if duplicates:
                rows = [row for row in rows if row.key not in duplicates]
            # An augmented copy of a held-out record is fit neither to train nor to validate on.
            kept = [row for row in rows if row.is_plain or not row.held_out]
            counts = _LabelCounts(dropped_copies=len(rows) - len(kept))
            for row in kept:
                counts.add_row(row)
            return scatter(_encode(kept)), counts

        total = _LabelCounts()
        for scattered, counts in self.map_rows(run, "Encoding pictures", block_bytes, scatter_rows):
            total.add(counts)
            yield scattered
        with run.exchange.create(_LABEL_COUNTS) as file:
            file.write(msgspec.msgpack.encode(total))

    def add_up(self, run: Run) -> SourceTotals:
        total = _LabelCounts()
        for file in run.exchange.files(_LABEL_COUNTS):
            total.add(msgspec.msgpack.decode(file.read(), type=_LabelCounts))
        self._classes.extend(run, total.training, total.holdout)

        counters = [_count_classes(run, total.training, self._classes.numbers(run))]
        if self._holdout.fraction:
            counters.append(_count_classes(run, total.holdout, self._classes.numbers(run, held_out=True)))
        return SourceTotals(counters, total.dropped_copies)

    def line_finisher(self, run: Run, held_out: bool) -> Callable[[ShuffledLines], ShuffledLines]:
        return partial(_with_class_numbers, self._classes.numbers(run, held_out))

    def _good_rows(self, batch: ColumnBatch, class_numbers: Mapping[str, int]) -> list[AlbumRow]:
        """Reject the rows whose labels cannot be used, and return the others."""
        album = self._album_of[batch.file]
        file_index = self._index_of[batch.file]
        good_rows = []
        bad_rows: dict[int, BadRow] = {}
        for index, cells in enumerate(_rows_of(batch)):
            labels = distinct_labels(cells.get("label"))
            held_out = self._holdout.splits_of(cells["id"], labels) == HOLDOUT
            error = self._label_error(labels, held_out, class_numbers)
            if error is None:
                good_rows.append(AlbumRow(file_index, batch.row_numbers[index], cells, labels[0], held_out))
            else:
                bad_rows[index] = BadRow(f"{album} record {cells['id']}", None, ", ".join(labels), error)
        is_bad = np.zeros(len(batch), np.bool_)
        is_bad[list(bad_rows)] = True
        batch.reject_as(is_bad, bad_rows.__getitem__)
        return good_rows

    def _label_error(self, labels: list[str], held_out: bool, class_numbers: Mapping[str, int]) -> str | None:
        if len(labels) != 1:
            return f"expected one label, but found {len(labels)}"
        is_numbered_apart = held_out and self._classes.holdout_name is not None
        if self._classes.is_frozen and not is_numbered_apart and labels[0] not in class_numbers:
            return "the classes are frozen, and this label is not among them"
        return None


def _count_classes(run: Run, rows_by_label: Mapping[str, int], class_numbers: Mapping[str, int]) -> ClassCounter:
    counter = ClassCounter(run.memory)
    numbers = np.array([class_numbers[label] for label in rows_by_label], np.uint64)
    counter.add(numbers, np.array(list(rows_by_label.values()), np.int64))
    return counter


def _encode(rows: list[AlbumRow]) -> ShuffleBatch:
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
    file_index = rows[0].file_index if rows else 0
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


def _picture_as_base64(row: AlbumRow) -> bytes:
    body = base64.b64encode(row.cells["image"])
    if len(body) + len(row.label) >= MAX_LINE_BYTES:
        raise DataError(f"The picture of record {row.cells['id']} makes a line longer than the limit of 64 MiB.")
    return body
