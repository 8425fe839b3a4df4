"""Writes the columns from ``annotate`` from a published version back into the album's records."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from operator import itemgetter
from typing import Any

import numpy as np

from feedmill.album.inputs.box_columns import item_count
from feedmill.album.inputs.columns import (
    ADDED_TYPES,
    BOXES,
    EMBEDDING,
    FACE_EMBEDDINGS,
    LANDMARKS,
    NUMBERS_PER_BOX,
    STANDARD_TYPES,
    flatten,
)
from feedmill.album.inputs.records import Record
from feedmill.album.output.parts import read_part
from feedmill.album.output.updates import update_record
from feedmill.album.render.geometry import Affine, Size
from feedmill.album.render.labels import Labels
from feedmill.album.render.views import picture_view
from feedmill.album.settings import AlbumSettings, parse_sides
from feedmill.core.workers import Workers
from feedmill.store.artifact import Artifact

_Row = dict[str, Any]


def write_back(artifact: Artifact, records: Iterable[Record], settings: AlbumSettings, workers: Workers) -> None:
    """Put the new columns of each record's plain copy into the album. Doing it again changes nothing."""
    columns = artifact.details["annotated"]
    embedding_columns = [*artifact.details["embeddings"], FACE_EMBEDDINGS]

    def write(record_and_rows: tuple[Record, list[_Row]]) -> None:
        record, rows = record_and_rows
        if settings.faces:
            values = _values_of_faces(rows, columns, record.box_count)
        else:
            values = _values_of_photo(rows[0], columns, settings)
        embeddings = {}
        json_values = {}
        for column, value in values.items():
            if column in embedding_columns:
                embeddings[column] = value
            else:
                json_values[column] = _with_shortest_digits(value)
        update_record(record.id, record.file.path, json_values, embeddings, settings)

    joined = _join_by_id(records, _plain_rows(artifact))
    for _ in workers.map_with_progress("Writing back", write, joined, "records"):
        pass


def _join_by_id(records: Iterable[Record], rows: Iterable[_Row]) -> Iterator[tuple[Record, list[_Row]]]:
    """Yield each record that has rows, with them. Both must come in the order of their ids.

    Rows may have no record: on a retry, ``where`` may no longer choose the records that were written.
    """
    remaining = iter(records)
    record = next(remaining, None)
    for record_id, its_rows in groupby(rows, itemgetter("id")):
        while record and record.id < record_id:
            record = next(remaining, None)
        if record and record.id == record_id:
            yield record, list(its_rows)


def _plain_rows(artifact: Artifact) -> Iterator[_Row]:
    """Yield each plain copy's new columns."""
    wanted = {"id", *ADDED_TYPES, *artifact.details["annotated"]}
    for path in artifact.data_files:
        table = read_part(path)
        rows = table.select([name for name in table.column_names if name in wanted]).to_pylist()
        yield from (row for row in rows if row["copy"] == 0)


def _picture_size(transform: Affine, photo_size: Size, settings: AlbumSettings) -> Size:
    """Return the size of a plain copy's picture, which the artifact may not hold."""
    swaps_axes = transform.across.real == 0
    size = photo_size[::-1] if swaps_axes else photo_size
    resize = parse_sides(settings.resize)
    return picture_view(size, resize, parse_sides(settings.crop), settings.letterbox, settings.rounding).size


def _values_of_photo(row: _Row, columns: list[str], settings: AlbumSettings) -> dict[str, Any]:
    """Return a row's new values, with boxes and landmarks moved from the row's picture back onto the photo."""
    values = {column: row[column] for column in columns if row[column] is not None}
    if BOXES not in values and LANDMARKS not in values:
        return values
    box_count = item_count(values.get(BOXES)) // NUMBERS_PER_BOX
    own_columns = values.keys() - STANDARD_TYPES.keys()
    box_columns = [column for column in own_columns if item_count(values[column]) == box_count]

    transform = Affine.from_matrix(row["transform"])
    photo_size = tuple(row["original_size"])
    labels = Labels(values, _picture_size(transform, photo_size, settings), settings, box_columns=box_columns)
    return labels.moved_values(transform.inverse(), photo_size)


def _values_of_faces(rows: list[_Row], columns: list[str], face_count: int) -> dict[str, Any]:
    """Lay the faces' new values end to end. A face with none gets blanks, which keeps the others in their places."""
    values = {}
    for column in columns:
        items_by_face = {row["face"]: flatten(row[column]) for row in rows if row[column] is not None}
        if not items_by_face:
            continue
        first_items = next(iter(items_by_face.values()))
        blanks = [type(item)() for item in first_items]  # Zeros, or empty text.
        items = []
        for face in range(face_count):
            items += items_by_face.get(face, blanks)
        values[FACE_EMBEDDINGS if column == EMBEDDING else column] = items
    return values


def _with_shortest_digits(value: Any) -> Any:
    """Return a list of float32 so that JSON gives it no more digits than it has. Other values stay as they are."""
    if isinstance(value, list) and all(isinstance(item, float) for item in value):
        return [float(str(item)) for item in np.array(value, np.float32)]
    return value
