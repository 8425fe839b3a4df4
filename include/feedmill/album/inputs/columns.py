"""The columns of an album's records, and their Arrow types."""

import json
import posixpath
from contextlib import suppress
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

BOXES = "_boundingBoxes"
LANDMARKS = "_landmarks"
#: For each landmark, as in COCO: 0 if it is missing, 1 if it is hidden, and 2 if it shows.
LANDMARK_VISIBILITY = "_landmarkVisibility"
FACE_COUNT = "_noOfFaces"
FOR_TRAINING = "_isForTrain"
EMBEDDING = "_embedding"
FACE_EMBEDDINGS = "_faceEmbeddings"
#: Like the boxes and the landmarks, these columns hold the same count of values for each face.
PER_FACE_COLUMNS = ("_confidences", "_faceFileNames", "_imageQualities", FACE_EMBEDDINGS)
#: These change when the pixels move.
POINT_COLUMNS = (BOXES, LANDMARKS, LANDMARK_VISIBILITY)

NUMBERS_PER_BOX = 4
#: The x and the y of a landmark that is missing, in every format.
MISSING_COORDINATE = -1.0

FLOAT_LIST = pa.list_(pa.float32())
STRING_LIST = pa.list_(pa.string())

ColumnTypes = dict[str, pa.DataType]

#: The types of MindSpore's face columns, for an album with no schema.
STANDARD_TYPES: ColumnTypes = {
    "label": STRING_LIST,
    FOR_TRAINING: pa.int32(),
    FACE_COUNT: pa.int32(),
    EMBEDDING: FLOAT_LIST,
    BOXES: FLOAT_LIST,
    "_confidences": FLOAT_LIST,
    LANDMARKS: FLOAT_LIST,
    LANDMARK_VISIBILITY: pa.list_(pa.int32()),
    "_faceFileNames": STRING_LIST,
    "_imageQualities": FLOAT_LIST,
    FACE_EMBEDDINGS: FLOAT_LIST,
}
#: As in MindSpore, these come from a record's file name and its picture, whatever the record says.
DERIVED_COLUMNS = ("id", "image", "orientation")
#: The columns that feedmill adds to a row.
ADDED_TYPES: ColumnTypes = {
    "copy": pa.int32(),
    "face": pa.int32(),
    "transform": pa.list_(pa.float64(), 6),
    "original_size": pa.list_(pa.int32(), 2),
}

_CONVERSION_ERRORS = (pa.ArrowException, OverflowError, UnicodeError)


def embedding_file_name(record_id: int | str, column: str) -> str:
    """Return the name that MindSpore gives to the file of a record's embedding."""
    return f"{posixpath.basename(str(record_id))}{column}.bin"


def serialize_schema(schema: pa.Schema) -> bytes:
    return schema.serialize().to_pybytes()


def deserialize_schema(data: bytes) -> pa.Schema:
    return pa.ipc.read_schema(pa.py_buffer(data))


def with_columns(schema: pa.Schema, types: ColumnTypes) -> pa.Schema:
    """Return a schema with more columns at its end. One that it already has keeps its place."""
    return pa.schema(dict(zip(schema.names, schema.types, strict=True)) | types)


def numeric_item_dtype(column_type: pa.DataType | None) -> str | None:
    """Return the numpy dtype of a column's items if it is a list of numbers, and otherwise None."""
    if not isinstance(column_type, pa.ListType) or column_type.value_type == pa.string():
        return None
    return np.dtype(column_type.value_type.to_pandas_dtype()).name


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def flatten(value: Any) -> list[Any]:
    """Return a lone value, a list or a list of lists as one list."""
    items = as_list(value)
    while items and all(isinstance(item, list) for item in items):
        items = list(chain.from_iterable(items))
    return items


def coerce(value: Any, column_type: pa.DataType | None) -> Any:
    """Convert a value as people write it to its column's type: a flat list, a label as text, a flag as a number.

    What cannot be converted stays as it is, for ``invalid_positions`` to find.
    """
    if value is None or value == {}:
        return None
    if column_type is None:
        return value
    if isinstance(column_type, pa.ListType):
        return _coerce_items(flatten(value), column_type.value_type)
    return _coerce_items([value], column_type)[0]


def _coerce_items(items: list[Any], item_type: pa.DataType) -> list[Any]:
    if pa.types.is_string(item_type):
        return [_whole_number_as_text(item) for item in items]
    if pa.types.is_floating(item_type):
        return _parse_quoted_numbers(items)
    if pa.types.is_integer(item_type):
        return [_whole_number_as_int(item) for item in _parse_quoted_numbers(items)]
    return items


def _whole_number_as_text(item: Any) -> Any:
    if type(item) in (int, float) and item % 1 == 0:
        return str(int(item))
    return item


def _whole_number_as_int(item: Any) -> Any:
    if type(item) in (bool, float) and item % 1 == 0:
        return int(item)
    return item


def _parse_quoted_numbers(items: list[Any]) -> list[Any]:
    try:
        return [json.loads(item) if isinstance(item, str) else item for item in items]
    except (ValueError, RecursionError):
        return items


def widen_type(column_type: pa.DataType, values: list[Any]) -> pa.DataType:
    """Return a type that holds these values too. Where values disagree, the earlier ones decide."""
    with suppress(*_CONVERSION_ERRORS):
        inferred = pa.array(values).type
        # Parquet cannot hold an object with no keys.
        if "struct<>" not in str(inferred):
            schemas = [pa.schema({"": column_type}), pa.schema({"": inferred})]
            return pa.unify_schemas(schemas, promote_options="permissive").types[0]
    if len(values) > 1:
        for value in values:
            column_type = widen_type(column_type, [value])
    return column_type


def to_array(values: list[Any], column_type: pa.DataType) -> pa.Array | None:
    """Return the values as an Arrow array, or None if one is not of that type."""
    # Arrow would take text for a list of its characters.
    if isinstance(column_type, pa.ListType) and any(isinstance(value, str) for value in values):
        return None
    try:
        return pa.array(values, column_type)
    except _CONVERSION_ERRORS:
        return None


def invalid_positions(values: list[Any], column_type: pa.DataType) -> list[int]:
    """Return the positions of the values that are not of a type."""
    if to_array(values, column_type) is not None:
        return []
    return [position for position, value in enumerate(values) if to_array([value], column_type) is None]
