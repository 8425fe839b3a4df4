import io
import math
from contextlib import suppress
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import simplejpeg
from PIL import Image

from feedmill.album.columns import USUAL_TYPES, read_schema
from feedmill.album.decoding import Picture
from feedmill.album.faces import BOXES, LANDMARKS, move_faces
from feedmill.album.geometry import Geometry
from feedmill.album.records import BadRecord, Record, find_records
from feedmill.album.resampling import resample
from feedmill.album.settings import AlbumSettings, parse_sides
from feedmill.errors import SettingsError
from feedmill.runtime.arrays import Array, spans
from feedmill.runtime.job import Context, Job, Run, Summary
from feedmill.runtime.rejects import BadRow
from feedmill.sources.tables import PLAIN_PARQUET
from feedmill.store.parts import Parts

_PART_ROWS = 4096
_BATCH_BYTES = 4 << 20
_MOST_BATCH_RECORDS = 32
_JPEG_QUALITY = 95


class _Batch(NamedTuple):
    records: int
    table: pa.RecordBatch | None
    bad_rows: list[BadRow]
    removed_faces: int


class AlbumJob(Job[AlbumSettings]):
    kind = "album"

    def __init__(self, settings: AlbumSettings, context: Context) -> None:
        super().__init__(settings, context)
        schema = None if settings.schema is None else read_schema(context.inputs.find_one(settings.schema))
        self._records, self._types = find_records(self.source, schema, context)
        # Points that were whole numbers are no longer so once they have moved.
        self._types |= {column: USUAL_TYPES[column] for column in (BOXES, LANDMARKS) if column in self._types}
        self._sides = parse_sides(settings.resize), parse_sides(settings.crop)
        self._raw = settings.image_format == "raw"
        boxed = next((r for r in self._records if r.values.get(BOXES) or BOXES in r.linked), None)
        if boxed and settings.box_format is None:
            raise SettingsError(
                f"{boxed.file.url} has boxes. Set box_format to xyxy, xywh, xyxy_fraction or xywh_fraction."
            )

    def build(self, run: Run) -> Summary:
        shape = self._first_shape()
        image_type = pa.fixed_shape_tensor(pa.uint8(), shape) if self._raw else pa.large_binary()
        id_type = pa.int64() if isinstance(self._records[0].id, int) else pa.string()
        schema = pa.schema({"id": id_type, "image": image_type, **self._types})
        step = min(max(1, _BATCH_BYTES // math.prod(shape)), _MOST_BATCH_RECORDS)
        chunks = [self._records[span.start : span.stop] for span in spans(len(self._records), step)]
        suffix, removed_faces = ".arrow" if self._raw else ".parquet", 0
        with Parts(run.draft, suffix, _PART_ROWS, lambda file: self._writer(file, schema)) as parts:
            for batch in run.workers.stage("Transforming", lambda it: self._batch(it, schema), chunks, "batches"):
                run.rejects.add(batch.records, batch.bad_rows)
                if batch.table is not None:
                    parts.writer_for(len(batch.table)).write_batch(batch.table)
                removed_faces += batch.removed_faces
        stats = {"rows_out": run.rejects.good, "removed_faces": removed_faces, "parts": parts.count}
        return Summary(stats, {"image_format": self.settings.image_format})

    def _writer(self, file: BinaryIO, schema: pa.Schema) -> Any:
        return pa.ipc.new_file(file, schema) if self._raw else pq.ParquetWriter(file, schema, **PLAIN_PARQUET)

    def _open(self, record: Record) -> tuple[Picture, Geometry]:
        assert record.picture
        picture = Picture(record.picture.read())
        return picture, Geometry.of(picture.size, picture.orientation, *self._sides)

    def _first_shape(self) -> tuple[int, int, int]:
        """Raw pixels all have the shape that the first picture comes out in."""
        for record in self._records:
            with suppress(BadRecord):
                if not record.bad:
                    return self._open(record)[1].shape
        return 1, 1, 3  # Every record is bad, and will be named.

    def _batch(self, records: list[Record], schema: pa.Schema) -> _Batch:
        rows, images, bad_rows, removed_faces = [], [], [], 0
        for record in records:
            if record.bad:
                bad_rows.append(record.bad)
                continue
            try:
                picture, geometry = self._open(record)
                values = record.read_values()
                removed = move_faces(values, geometry, self.settings.box_format)
                if self._raw:
                    _require_shape(record, geometry.shape, schema.field("image").type.shape)
                images.append(self._render(picture, geometry))
            except BadRecord as problem:
                named = record.picture.url if record.picture and record.picture != record.file else ""
                bad_rows.append(BadRow(record.file.url, None, named, str(problem)))
            else:
                rows.append({**values, "id": record.id})
                removed_faces += removed
        if not rows:
            return _Batch(len(records), None, bad_rows, 0)
        columns: dict[str, Any] = {field.name: [row.get(field.name) for row in rows] for field in schema}
        columns["image"] = _tensors(images, schema.field("image").type) if self._raw else images
        return _Batch(len(records), pa.RecordBatch.from_pydict(columns, schema), bad_rows, removed_faces)

    def _render(self, picture: Picture, geometry: Geometry) -> Array | bytes:
        pixels = resample(*picture.decode(geometry.allowed_shrink), geometry)
        picture.correct_colours(pixels)
        if self._raw:
            return pixels
        if self.settings.image_format == "jpeg":
            return simplejpeg.encode_jpeg(pixels, _JPEG_QUALITY)
        encoded = io.BytesIO()
        Image.fromarray(pixels).save(encoded, "PNG", compress_level=1)
        return encoded.getvalue()


def _tensors(images: list[Any], kind: pa.DataType) -> pa.Array:
    flat = pa.FixedSizeListArray.from_arrays(np.stack(images).ravel(), images[0].size)
    return pa.ExtensionArray.from_storage(kind, flat)


def _require_shape(record: Record, shape: tuple[int, ...], wanted: list[int]) -> None:
    if list(shape) != wanted:
        raise SettingsError(
            f"Raw pixels need one size, but {record.file.url} comes out as {shape[1]}x{shape[0]} and the first "
            f'picture as {wanted[1]}x{wanted[0]}. Set crop, or resize to "WIDTHxHEIGHT".'
        )
