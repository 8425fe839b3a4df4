"""The figures in the report of an album: its classes, and samples of its pictures."""

import json
from typing import Any

import numpy as np
import pyarrow as pa
from PIL import Image, ImageDraw

from feedmill.album.inputs.columns import BOXES, LANDMARKS, MISSING_COORDINATE, as_list
from feedmill.album.output.classes import CLASS_COUNTS
from feedmill.album.output.row_sample import sample_rows
from feedmill.report import charts
from feedmill.report.duplicates import duplicates
from feedmill.report.figures import (
    Figure,
    FigureTable,
    KindReport,
    Picture,
    PictureLabel,
    data_names,
    fit_picture,
    open_picture,
)
from feedmill.report.versions import Subject
from feedmill.runtime.training_set.holdout import holdout_part_names
from feedmill.store.artifact import Artifact

_SHOWN_PICTURES = 24
_SHOWN_HOLDOUT_PICTURES = 6
_CHARTED_CLASSES = 30
_LISTED_CLASSES = 500
_CAPTION_LABELS = 4
_BOX_COLOUR = "#00ff66"
_BOX_LINE_WIDTH = 2
_LANDMARK_COLOUR = "#ffee00"
_LANDMARK_RADIUS = 3


def class_counts(subject: Subject) -> Figure | None:
    """Chart and list how often each label occurs, from the commonest."""
    artifact = subject.artifact
    if not artifact.has(CLASS_COUNTS):
        return None
    counts = json.loads(artifact.read(CLASS_COUNTS))
    labels = list(counts)
    charted = labels[:_CHARTED_CLASSES]
    series = {"Training": ([counts[label][0] for label in charted], charts.BLUE)}
    if "holdout" in artifact.details:
        series["Holdout"] = [counts[label][1] for label in charted], charts.GREEN
    chart = charts.stacked_bars(charted, series, "", "labels")
    rows = [[label, *counts[label][: len(series)]] for label in labels[:_LISTED_CLASSES]]

    caption = (
        f"Classes: {len(labels):,}. The commonest is “{labels[0]}”, with {sum(counts[labels[0]]):,}, and the rarest "
        f"“{labels[-1]}”, with {sum(counts[labels[-1]]):,}. Each labelled box counts, and no augmented copy."
    )
    if len(labels) > len(charted):
        caption += f" The chart has the first {len(charted)}, and the table {len(rows)}."
    return Figure("Class counts", caption, chart, table=FigureTable(["Class", *series], rows), folded=True)


def contact_sheet(subject: Subject) -> Figure | None:
    """Show a sample of the pictures for training, with their boxes and landmarks."""
    artifact = subject.artifact
    return _sheet("Contact sheet", artifact, data_names(artifact), artifact.stats["rows_out"], _SHOWN_PICTURES)


def holdout_sheet(subject: Subject) -> Figure | None:
    """Show a sample of the held-out pictures."""
    artifact = subject.artifact
    row_count = artifact.stats.get("holdout_rows", 0)
    return _sheet("Holdout", artifact, holdout_part_names(artifact), row_count, _SHOWN_HOLDOUT_PICTURES)


def _sheet(title: str, artifact: Artifact, parts: list[str], row_count: int, wanted: int) -> Figure | None:
    if not parts or artifact.details["image_format"] == "none":
        return None
    pictures = [_thumbnail(row, artifact.details) for row in sample_rows(artifact, parts, row_count, wanted)]
    caption = f"{len(pictures)} of {row_count:,} pictures, as a trainer gets them."
    if artifact.details["box_format"]:
        caption += " Boxes are drawn in green, and landmarks in yellow."
    return Figure(title, caption, pictures=pictures, wide=True)


def _thumbnail(row: pa.Table, details: dict[str, Any]) -> Picture:
    values = row.drop_columns("image").to_pylist()[0]
    image = _to_image(row["image"][0], details)
    box_format = details["box_format"] or ""
    # In the units of the row's points.
    full_size = (1, 1) if box_format.endswith("fraction") else image.size
    image = fit_picture(image)
    scale = np.divide(image.size, full_size)
    boxes = np.reshape(values.get(BOXES) or [], (-1, 2, 2)) * scale
    landmarks = np.reshape(values.get(LANDMARKS) or [], (-1, 2))
    landmarks = landmarks[(landmarks != MISSING_COORDINATE).any(axis=1)] * scale

    canvas = ImageDraw.Draw(image)
    for corner, second_point in boxes:
        far_corner = corner + second_point if box_format.startswith("xywh") else second_point
        canvas.rectangle([*corner, *far_corner], outline=_BOX_COLOUR, width=_BOX_LINE_WIDTH)
    for landmark in landmarks:
        canvas.circle(landmark.tolist(), _LANDMARK_RADIUS, fill=_LANDMARK_COLOUR, outline="black")

    labels = as_list(values.get("label"))
    box_labels = []
    if len(labels) == len(boxes):
        for (x, y), label in zip(boxes[:, 0], labels, strict=True):
            if label is not None:
                box_labels.append(PictureLabel(round(x), round(y), str(label)))
    return Picture.of(image, _caption(values), box_labels)


def _to_image(cell: pa.Scalar, details: dict[str, Any]) -> Image.Image:
    """Undo a row's encoding, or its layout and normalisation."""
    if details["image_format"] != "raw":
        return open_picture(cell.as_py())
    pixels = cell.to_numpy()
    if details["layout"] == "chw":
        pixels = pixels.transpose(1, 2, 0)
    if details["mean"] is not None:
        pixels = pixels * details["std"] + details["mean"]
        pixels = pixels.round().clip(0, 255)
    return Image.fromarray(pixels.astype(np.uint8))


def _caption(values: dict[str, Any]) -> str:
    caption = str(values["id"])
    if values.get("face") is not None:
        caption += f" face {values['face']}"
    if values["copy"]:
        caption += f" copy {values['copy']}"
    labels = list(dict.fromkeys(str(label) for label in as_list(values.get("label")) if label is not None))
    if labels:
        caption += f": {', '.join(labels[:_CAPTION_LABELS])}"
    if len(labels) > _CAPTION_LABELS:
        caption += f" and {len(labels) - _CAPTION_LABELS} more"
    return caption


REPORTS = {"album": KindReport(unit="pictures", figures=[class_counts, duplicates, contact_sheet, holdout_sheet])}
