import io
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import ExifTags, Image


def table_of(artifact):
    if artifact.details["image_format"] != "raw":
        return pq.read_table(artifact.uri)
    return pa.concat_tables(pa.ipc.open_file(path).read_all() for path in artifact.data_files)


def rows_of(artifact, *columns):
    table = table_of(artifact)
    if columns:
        return table.select(columns).to_pylist()
    return table.drop(["image", "copy", "transform", "original_size"]).to_pylist()


def ids_of(artifact):
    return [row["id"] for row in rows_of(artifact, "id")]


def noise(width, height, seed=0):
    """A smooth picture with no symmetry."""
    return Image.fromarray(np.random.default_rng(seed).integers(0, 256, (9, 13, 3), np.uint8)).resize((width, height))


def pixels_of(artifact):
    return table_of(artifact)["image"].combine_chunks().to_numpy_ndarray()


def decibels(found, expected):
    return 10 * np.log10(255**2 / max(np.mean((np.float64(found) - np.float64(expected)) ** 2), 1e-9))


def encoded(picture, picture_format="PNG", orientation=1, **options):
    file = io.BytesIO()
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    picture.save(file, picture_format, exif=exif, **options)
    return file.getvalue()


def record_of(source, id=0):
    return json.loads((source / f"{id}.json").read_text())


def skipped_in(artifact):
    return {entry["what"]: entry["count"] for entry in artifact.manifest.reading["skipped"]}
