"""The files of an album's artifact: its parts, and the index by which a rerun finds its records in them."""

import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from feedmill.album.inputs.box_columns import AlbumBoxes
from feedmill.album.inputs.columns import ColumnTypes, deserialize_schema
from feedmill.album.render.image_spec import ImageSpec
from feedmill.album.settings import AlbumSettings
from feedmill.compute.arrays import Array
from feedmill.core.parquet_options import PLAIN_PARQUET
from feedmill.runtime.blocks import BlockRecorder, FileBlocks, IndexedFile
from feedmill.runtime.training_set.holdout import in_holdout, normalised_labels

RECORD_INDEX = "_records.msgpack"

# A rerun writes a whole part again for one changed record, and a trainer dislikes a great many files.
_PART_BYTES = 64 << 20
_MAX_RECORDS_PER_PART = 1024
_UNSIZED_PICTURE_BYTES = 1 << 20
_TYPICAL_COMPRESSION = {"raw": 1, "png": 2, "jpeg": 6}

#: The statistics to which each record adds its share. They are kept for each record, so that a rerun has them too.
COUNTS = ("removed_faces", "photos_without_faces", "unaligned_faces")
#: What became of one record. A bad one has only zeros.
RECORD_OUTCOME = np.dtype(
    [
        ("content_hash", "<u8"),  # As in PlannedRecord.
        ("picture_hash", "<u8"),
        ("content_key", "<u8"),  # Only with annotate_version. See content_key.
        ("rows", "<u4"),
        *[(name, "<u4") for name in COUNTS],
    ]
)


class PartOutcome(msgspec.Struct):
    """What became of a part's records. It is stored in the index."""

    #: Those for training.
    rows: int = 0
    #: The positions of the bad records in the part, and of those that go to neither split.
    bad: list[int] = []
    left_out: list[int] = []
    #: Each record's ``RECORD_OUTCOME``, end to end.
    records: bytes = b""
    #: How often each label is in the plain rows for training.
    training_classes: dict[str, int] = {}
    #: The labels of each held-out row.
    holdout_labels: list[list[str]] = []

    @property
    def holdout_rows(self) -> int:
        return len(self.holdout_labels)


class PartFiles(NamedTuple):
    """The names of a part's files. A split that got no rows from it has none."""

    training: str | None
    holdout: str | None


class AnnotatedColumns(msgspec.Struct):
    """The columns from ``annotate``."""

    #: Their Arrow schema, serialized.
    schema: bytes
    #: Those of them that are vectors.
    embeddings: list[str]

    @property
    def types(self) -> ColumnTypes:
        return {field.name: field.type for field in deserialize_schema(self.schema)}


class RecordIndex(msgspec.Struct):
    """The content of ``RECORD_INDEX``."""

    #: The rows' Arrow schema before ``annotate`` adds to it, serialized.
    schema: bytes
    #: For each part, its records' fingerprints end to end. A part that gave no rows has no file.
    parts: list[tuple[bytes, PartOutcome]]
    boxes: AlbumBoxes
    annotated: AnnotatedColumns | None


def record_outcomes(parts: Iterable[PartOutcome]) -> Array:
    """Return the ``RECORD_OUTCOME`` of each record of some parts."""
    return np.frombuffer(b"".join(part.records for part in parts), RECORD_OUTCOME)


def records_per_part(settings: AlbumSettings) -> int:
    """Return how many records a part usually has. That depends on the settings alone."""
    if settings.image_format == "none":
        return _MAX_RECORDS_PER_PART
    spec = ImageSpec.of(settings)
    picture_bytes: float = _UNSIZED_PICTURE_BYTES
    if spec.typical_size:
        picture_bytes = spec.byte_count(spec.typical_size) / _TYPICAL_COMPRESSION[settings.image_format]
    return min(_MAX_RECORDS_PER_PART, math.ceil(_PART_BYTES / picture_bytes / settings.copies))


def part_suffix(settings: AlbumSettings) -> str:
    return ".arrow" if settings.image_format == "raw" else ".parquet"


def holdout_part_name(number: int, settings: AlbumSettings) -> str:
    """Return the name of the file for a part's held-out rows. Shards need not agree on it, so numbers may have gaps."""
    return in_holdout(f"part-{number:05d}{part_suffix(settings)}")


def open_part_writer(file: IndexedFile, schema: pa.Schema, settings: AlbumSettings) -> Any:
    """Return an Arrow or a Parquet writer. Either has ``write_batch``, and is a context manager."""
    if settings.image_format == "raw":
        return pa.ipc.new_file(file, schema)
    # Raw pixels do not need Parquet loaded.
    from pyarrow.parquet import ParquetWriter

    return ParquetWriter(file, schema, **PLAIN_PARQUET)


class PartRecorder(BlockRecorder):
    """Notes a part's blocks, and which labels its rows have."""

    def __init__(self) -> None:
        super().__init__()
        self._labels: set[str] = set()
        self._most_labels = 0

    def end_batch(self, rows: pa.RecordBatch | pa.Table) -> None:
        """End the block that holds these rows."""
        self.end_block(len(rows))
        for cell in rows["label"].to_pylist() if "label" in rows.schema.names else []:
            labels = normalised_labels(cell)
            self._labels.update(labels)
            self._most_labels = max(self._most_labels, len(labels))

    def finish(self, xxh3: str) -> FileBlocks:
        return replace(super().finish(xxh3), labels=sorted(self._labels), most_labels=self._most_labels)


def read_part(path: Path) -> pa.Table:
    """Return a part's rows. Those of an Arrow file are mapped, and not read."""
    if path.suffix == ".arrow":
        with pa.memory_map(str(path)) as mapped:
            return pa.ipc.open_file(mapped).read_all()
    from pyarrow.parquet import ParquetFile

    with ParquetFile(path) as parquet:
        return parquet.read(use_threads=False)
