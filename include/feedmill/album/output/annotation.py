"""Adds the columns that the user's ``annotate`` function returns for each batch of pictures."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from feedmill.album.inputs.box_columns import AlbumBoxes, box_columns_of, item_count
from feedmill.album.inputs.columns import (
    ADDED_TYPES,
    BOXES,
    EMBEDDING,
    FACE_COUNT,
    FACE_EMBEDDINGS,
    FLOAT_LIST,
    FOR_TRAINING,
    LANDMARKS,
    NUMBERS_PER_BOX,
    STANDARD_TYPES,
    ColumnTypes,
    as_list,
    coerce,
    flatten,
    serialize_schema,
    to_array,
    widen_type,
)
from feedmill.album.inputs.records import BadRecord, Record, RecordId
from feedmill.album.output.batches import RenderedBatch
from feedmill.album.output.model_calls import Model
from feedmill.album.output.parts import AnnotatedColumns
from feedmill.album.output.updates import check_column_name
from feedmill.album.render.image_spec import ImageSpec
from feedmill.album.render.labels import Labels
from feedmill.album.settings import AlbumSettings
from feedmill.compute.arrays import Array
from feedmill.core.workers import Workers
from feedmill.errors import DataError, SettingsError, setting

# Lists of floats are stored as float32. A first batch of empty lists is taken to mean the same.
_STORED_TYPES = {pa.list_(pa.null()): FLOAT_LIST, pa.list_(pa.float64()): FLOAT_LIST}
_WHOLE_PHOTO_COLUMNS = (BOXES, LANDMARKS, FACE_COUNT, FOR_TRAINING)


def _to_python(value: Any) -> Any:
    """Return a tuple, an array or a scalar of numpy or the like, or a list of those, as Python's lists and numbers."""
    if isinstance(value, tuple):
        value = list(value)
    if isinstance(value, list) and value and (isinstance(value[0], list | tuple) or hasattr(value[0], "tolist")):
        return [_to_python(item) for item in value]
    return value.tolist() if hasattr(value, "tolist") else value


def _location(first_id: RecordId) -> str:
    return f"the batch that starts with record {first_id}"


def _check_box_lengths(values: list[Any], location: str) -> None:
    """Raise DataError for boxes with a score at their end, which would pass for other boxes in a flat list."""
    for boxes in values:
        for box in as_list(boxes):
            if isinstance(box, list) and len(box) != NUMBERS_PER_BOX:
                raise DataError(
                    f"annotate gave a box of {len(box)} numbers in {location}. A box has {NUMBERS_PER_BOX}."
                )


def _check_point_lengths(points: Any, location: str) -> None:
    """Raise DataError for landmarks with a depth or a score, which would pass for other points in a flat list."""
    for item in as_list(points):
        if not isinstance(item, list):
            continue
        if item and isinstance(item[0], list):
            _check_point_lengths(item, location)
        elif len(item) % 2:
            raise DataError(f"annotate gave landmarks of {len(item)} numbers in {location}. Give only x and y.")


def _check_face_vectors(vectors: Any, boxes: list[float] | None, location: str) -> None:
    """Raise DataError unless a list of vectors has one for each box. In a flat list the boxes would share them out."""
    vectors = _to_python(vectors)
    if not isinstance(vectors, list) or not vectors or not isinstance(vectors[0], list):
        return
    lengths = [item_count(vector) for vector in vectors]
    box_count = item_count(boxes) // NUMBERS_PER_BOX
    if box_count and (len(lengths) != box_count or len(set(lengths)) > 1):
        raise DataError(
            f"annotate gave {box_count} boxes, and {FACE_EMBEDDINGS} of the lengths {lengths}, in {location}. "
            "Give one vector for each box."
        )


class Annotator:
    """Calls the function on one thread and in order, as a model expects. Its first answer fixes the columns.

    :param previous: The columns of the version that rows are taken over from. They are fixed already.
    """

    def __init__(
        self, settings: AlbumSettings, boxes: AlbumBoxes, previous: AnnotatedColumns | None, workers: Workers
    ) -> None:
        self._settings = settings
        self._boxes = boxes
        self._spec = ImageSpec.of(settings)
        self._model = Model(settings.annotate, workers)
        self.types: ColumnTypes = previous.types if previous else {}
        # The columns that are vectors. ``_embedding`` comes first.
        self._embeddings = previous.embeddings if previous else []

    @property
    def columns(self) -> AnnotatedColumns:
        return AnnotatedColumns(serialize_schema(pa.schema(self.types)), self._embeddings)

    def forget_columns(self) -> None:
        """Let the next answer fix the columns."""
        self.types = {}
        self._embeddings = []

    def annotate(self, batch: RenderedBatch, records: list[Record]) -> pa.RecordBatch:
        """Return the rows of some records with the function's columns, which replace any of the same name."""
        first_id = batch.rows["id"][0].as_py()
        answer = self.call(batch.pictures, first_id)
        if BOXES in self.types and BOXES in batch.rows.schema.names:
            self._check_replaced_boxes(answer, batch.rows, records)
        if self._settings.write_back:
            self._check_writable(answer, batch, _location(first_id))
        columns = dict(zip(batch.rows.schema.names, batch.rows.columns, strict=True))
        columns.update(zip(answer.schema.names, answer.columns, strict=True))
        return pa.RecordBatch.from_pydict(columns)

    def call(self, pictures: Array | list[Array], first_id: RecordId) -> pa.RecordBatch:
        """Return the function's columns for some pictures."""
        location = _location(first_id)
        answer = self._model.call(pictures, location)
        if not self._has_expected_columns(answer):
            message = f"annotate must return a dict with the same columns each time, and did not for {location}."
            if self._settings.annotate_version is not None:
                message += " If it has changed, change annotate_version too."
            raise DataError(message)
        columns = {}
        for column in list(self.types or answer):
            columns[column] = self._to_column(column, answer[column], len(pictures), location)
        if BOXES in columns and FACE_EMBEDDINGS in columns:
            for vectors, boxes in zip(answer[FACE_EMBEDDINGS], columns[BOXES].to_pylist(), strict=True):
                _check_face_vectors(vectors, boxes, location)
        return pa.RecordBatch.from_pydict(columns)

    def _has_expected_columns(self, answer: Any) -> bool:
        if not isinstance(answer, Mapping) or not answer:
            return False
        return not self.types or self.types.keys() == answer.keys()

    def _to_column(self, column: str, given: Any, row_count: int, location: str) -> pa.Array:
        """Return what the function gave for one column as an array of that column's type."""
        if isinstance(given, str) or not hasattr(given, "__len__") or len(given) != row_count:
            raise DataError(f"annotate must give {column} a value for each of the {row_count} pictures of {location}.")
        dimensions = getattr(given, "ndim", 0)
        if isinstance(given, pa.Array):
            values = given.to_pylist()
        else:
            values = [_to_python(value) for value in _to_python(given)]
        if column == BOXES:
            _check_box_lengths(values, location)
        if column == LANDMARKS:
            _check_point_lengths(values, location)
        if dimensions > 2:
            values = [flatten(value) for value in values]

        if column not in self.types:
            given_type = given.type if isinstance(given, pa.Array) else widen_type(pa.null(), values)
            self._add_column(column, given_type, is_matrix=dimensions > 1)
        column_type = self.types[column]
        if column in STANDARD_TYPES:
            values = [coerce(value, column_type) for value in values]
        array = to_array(values, column_type)
        if array is None:
            raise DataError(
                f"annotate gave {column} a value that is not {column_type} in {location}. "
                "The first batch decides a column's type: return a pyarrow array to state it."
            )
        return array

    def _add_column(self, column: str, given_type: pa.DataType, is_matrix: bool) -> None:
        self._check_allowed(column)
        if column in STANDARD_TYPES:
            self.types[column] = STANDARD_TYPES[column]
            is_embedding = column in (EMBEDDING, FACE_EMBEDDINGS)
        else:
            self.types[column] = _STORED_TYPES.get(given_type, given_type)
            is_embedding = is_matrix and self.types[column] == FLOAT_LIST

        if column == EMBEDDING:
            self._embeddings.insert(0, column)
        elif is_embedding:
            self._embeddings.append(column)

    def _check_allowed(self, column: str) -> None:
        settings = self._settings
        check_column_name(column)
        if column in ADDED_TYPES:
            raise SettingsError(f"annotate returned {column!r}, which is a column of feedmill's own.")
        if column == "label" and settings.holdout and settings.holdout_by == "label":
            raise SettingsError(
                'holdout_by="label" goes by the records\' labels, so annotate cannot return label. '
                "Hold out in a later job or in the shuffle."
            )
        if column == BOXES and settings.box_format is None:
            raise SettingsError("annotate returned boxes. Set box_format to say how they are written.")
        if settings.faces and settings.write_back and column in _WHOLE_PHOTO_COLUMNS:
            raise SettingsError(f"{column} describes a whole photo, and cannot be written back from faces=True.")
        if column == BOXES and settings.faces and not (self._boxes.are_detected or settings.annotate_on):
            raise SettingsError(
                "annotate returned boxes, but it got the faces that the records' own boxes cut out. Set "
                f"{setting('annotate_on', 'photos')} to find the faces anew, or {setting('annotate_on', 'faces')}."
            )

    def _check_replaced_boxes(self, answer: pa.RecordBatch, rows: pa.RecordBatch, records: list[Record]) -> None:
        """Raise SettingsError if a row gets other boxes, and keeps columns that describe its old ones."""
        if self._settings.faces:
            return  # A row is still about the same face.
        records_by_id = {record.id: record for record in records}
        kept_columns = set(rows.schema.names) - self.types.keys()
        for position, record_id in enumerate(rows["id"].to_pylist()):
            old_boxes = rows[BOXES][position].as_py() or []
            new_boxes = answer[BOXES][position].as_py() or []
            if len(old_boxes) == len(new_boxes) and np.allclose(old_boxes, new_boxes, atol=1e-3):
                continue
            columns = box_columns_of(records_by_id[record_id], self._boxes.columns) if old_boxes else set()
            stale = sorted(column for column in columns & kept_columns if rows[column][position].as_py())
            if FACE_COUNT in kept_columns:
                face_count = rows[FACE_COUNT][position].as_py()
                if face_count is not None and as_list(face_count) != [len(new_boxes) // NUMBERS_PER_BOX]:
                    stale.append(FACE_COUNT)
            if stale:
                raise SettingsError(
                    f"annotate replaces the boxes of record {record_id}, but not {', '.join(stale)}, which would still "
                    "describe the old ones. Return these columns too, or leave them out with columns."
                )

    def _check_writable(self, answer: pa.RecordBatch, batch: RenderedBatch, location: str) -> None:
        """Raise DataError for values that the album could not take, before the version is published."""
        json_columns = [column for column in self.types if column not in self._embeddings]
        if not json_columns:
            return
        for values, picture in zip(answer.select(json_columns).to_pylist(), batch.pictures, strict=True):
            try:
                json.dumps(values, allow_nan=False)
                Labels(values, self._spec.size_of(picture.shape), self._settings)
            except (BadRecord, ValueError, TypeError) as error:
                raise DataError(f"What annotate gave for {location} cannot be written back: {error}.") from None
