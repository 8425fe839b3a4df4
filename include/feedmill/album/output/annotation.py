"""Adds the columns that the user's ``annotate`` function returns for each batch of pictures."""

import json
from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from feedmill.album.inputs.columns import (
    ADDED_TYPES,
    BOXES,
    EMBEDDING,
    FACE_COUNT,
    FACE_EMBEDDINGS,
    FLOAT_LIST,
    FOR_TRAINING,
    LANDMARKS,
    STANDARD_TYPES,
    ColumnTypes,
    coerce,
    flatten,
    to_array,
    widen_type,
)
from feedmill.album.inputs.records import BadRecord
from feedmill.album.output.batches import RenderedBatch
from feedmill.album.output.updates import check_column_name
from feedmill.album.render.faces import Faces
from feedmill.album.render.image_spec import ImageSpec
from feedmill.album.settings import AlbumSettings
from feedmill.core.user_functions import load_function
from feedmill.errors import DataError, SettingsError, describe_exception

# Lists of floats are stored as float32. A first batch of empty lists is taken to mean the same.
_STORED_TYPES = {pa.list_(pa.null()): FLOAT_LIST, pa.list_(pa.float64()): FLOAT_LIST}
_WHOLE_PHOTO_COLUMNS = (BOXES, LANDMARKS, FACE_COUNT, FOR_TRAINING)


def _to_python(value: Any) -> Any:
    """Return an array or a scalar, of numpy or the like, as Python's lists and numbers."""
    return value.tolist() if hasattr(value, "tolist") else value


class Annotator:
    """Calls the function on one thread and in order, as a model expects. Its first answer fixes the columns."""

    def __init__(self, settings: AlbumSettings) -> None:
        self._settings = settings
        self._spec = ImageSpec.of(settings)
        self._function = load_function("annotate", settings.annotate)
        self.types: ColumnTypes = {}
        #: The columns that are vectors. ``_embedding`` comes first.
        self.embeddings: list[str] = []

    def annotate(self, batch: RenderedBatch) -> pa.RecordBatch:
        """Return a batch's rows with the function's columns, which replace any of the same name."""
        location = f"the batch that starts with record {batch.rows['id'][0]}"
        answer = self._call(batch, location)
        new_columns = {}
        for column in list(self.types or answer):
            new_columns[column] = self._to_column(column, answer[column], len(batch.rows), location)
        if self._settings.write_back:
            self._check_writable(new_columns, batch, location)
        columns = dict(zip(batch.rows.schema.names, batch.rows.columns, strict=True))
        return pa.RecordBatch.from_pydict(columns | new_columns)

    def _call(self, batch: RenderedBatch, location: str) -> Mapping[str, Any]:
        try:
            # Raw pictures are the artifact's own bytes, which the function must not be able to change.
            answer = self._function(batch.pictures.copy())
        except Exception as error:
            raise DataError(f"annotate failed on {location}: {describe_exception(error)}") from error
        if not self._has_expected_columns(answer):
            raise DataError(f"annotate must return a dict with the same columns each time, and did not for {location}.")
        return answer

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
            self.embeddings.insert(0, column)
        elif is_embedding:
            self.embeddings.append(column)

    def _check_allowed(self, column: str) -> None:
        settings = self._settings
        check_column_name(column)
        if column in ADDED_TYPES:
            raise SettingsError(f"annotate returned {column!r}, which is a column of feedmill's own.")
        if column == BOXES and settings.box_format is None:
            raise SettingsError("annotate returned boxes. Set box_format to say how they are written.")
        if settings.faces and settings.write_back and column in _WHOLE_PHOTO_COLUMNS:
            raise SettingsError(f"{column} describes a whole photo, and cannot be written back from faces=True.")

    def _check_writable(self, columns: dict[str, pa.Array], batch: RenderedBatch, location: str) -> None:
        """Raise DataError for values that the album could not take, before the version is published."""
        json_columns = {column: array for column, array in columns.items() if column not in self.embeddings}
        if not json_columns:
            return
        for values, picture in zip(pa.table(json_columns).to_pylist(), batch.pictures, strict=True):
            try:
                json.dumps(values, allow_nan=False)
                Faces(values, self._spec.size_of(picture.shape), self._settings)
            except (BadRecord, ValueError, TypeError) as error:
                raise DataError(f"What annotate gave for {location} cannot be written back: {error}.") from None
