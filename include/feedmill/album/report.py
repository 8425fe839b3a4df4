"""The contact sheet of an album."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image, ImageDraw

from feedmill.album.columns import BOXES, LANDMARKS
from feedmill.report.figures import Figure, KindReport, Picture, data_names, decoded, fitted
from feedmill.report.versions import Subject
from feedmill.store.artifact import Artifact

_SHOWN_PICTURES = 24
_PARTS_READ = 4
_BOX_COLOUR, _LANDMARK_COLOUR = "#00ff66", "#ffee00"


def contact_sheet(subject: Subject) -> Figure:
    artifact = subject.artifact
    parts = data_names(artifact)
    spread = parts[:: -(-len(parts) // _PARTS_READ)]
    rows = [row for part in spread for row in islice(_rows(artifact, part), -(-_SHOWN_PICTURES // len(spread)))]
    pictures = [_picture(row, artifact.details) for row in rows[:_SHOWN_PICTURES]]
    caption = f"{len(pictures)} of {artifact.stats['rows_out']:,} pictures, as a trainer gets them."
    if artifact.details["box_format"]:
        caption += " Boxes are drawn in green, and landmarks in yellow."
    return Figure("Contact sheet", caption, pictures=pictures, wide=True)


def _rows(artifact: Artifact, part: str) -> Iterator[pa.RecordBatch]:
    """Yield a part's rows one by one, reading no further than is asked."""
    with artifact.open(part) as file:
        if artifact.details["image_format"] != "raw":
            yield from pq.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False).iter_batches(1)
            return
        reader = pa.ipc.open_file(file)
        for batch in map(reader.get_batch, range(reader.num_record_batches)):
            yield from (batch.slice(row, 1) for row in range(len(batch)))


def _picture(row: pa.RecordBatch, details: dict[str, Any]) -> Picture:
    values = row.drop_columns("image").to_pylist()[0]
    image = _image(row["image"], details)
    original_size = image.size
    image = fitted(image)
    box_format = details["box_format"] or ""
    scale = np.divide(image.size, 1 if box_format.endswith("fraction") else original_size)
    draw = ImageDraw.Draw(image)
    for corner, other in np.reshape(values.get(BOXES) or [], (-1, 2, 2)) * scale:
        far_corner = corner + other if box_format.startswith("xywh") else other
        draw.rectangle([*corner, *far_corner], outline=_BOX_COLOUR, width=2)
    for point in np.reshape(values.get(LANDMARKS) or [], (-1, 2)) * scale:
        draw.circle(point.tolist(), 3, fill=_LANDMARK_COLOUR, outline="black")
    return Picture.of(image, _caption(values))


def _image(column: pa.Array, details: dict[str, Any]) -> Image.Image:
    if details["image_format"] != "raw":
        return decoded(column[0].as_py())
    pixels = column[0].to_numpy()
    if details["layout"] == "chw":
        pixels = pixels.transpose(1, 2, 0)
    if details["mean"] is not None:
        pixels = (pixels * details["std"] + details["mean"]).round().clip(0, 255)
    return Image.fromarray(pixels.astype(np.uint8))


def _caption(values: dict[str, Any]) -> str:
    label = values.get("label")
    labels = [str(it) for it in (label if isinstance(label, list) else [label]) if it is not None]
    face = f" face {values['face']}" if "face" in values else ""
    copy = f" copy {values['copy']}" if values["copy"] else ""
    return f"{values['id']}{face}{copy}" + f": {', '.join(labels)}" * bool(labels)


REPORTS = {"album": KindReport(unit="pictures", figures=[contact_sheet])}
