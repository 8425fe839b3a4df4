"""The columns of an album's records, and their types."""

import json
from contextlib import suppress
from functools import reduce
from itertools import chain
from typing import Any, Literal

import msgspec
import numpy as np
import pyarrow as pa

from feedmill.errors import SettingsError
from feedmill.sources.files import InputFile

BOXES, LANDMARKS, FACE_COUNT, FOR_TRAINING = "_boundingBoxes", "_landmarks", "_noOfFaces", "_isForTrain"
EMBEDDING, FACE_EMBEDDINGS = "_embedding", "_faceEmbeddings"
#: With the boxes and the landmarks, these hold the same count of values for each face.
PER_FACE = ("_confidences", "_faceFileNames", "_imageQualities", FACE_EMBEDDINGS)

FLOATS, TEXTS = pa.list_(pa.float32()), pa.list_(pa.string())

#: The types of MindSpore's face columns, for an album with no schema.
USUAL_TYPES = {
    "label": TEXTS,
    FOR_TRAINING: pa.int32(),
    FACE_COUNT: pa.int32(),
    EMBEDDING: FLOATS,
    BOXES: FLOATS,
    "_confidences": FLOATS,
    LANDMARKS: FLOATS,
    "_faceFileNames": TEXTS,
    "_imageQualities": FLOATS,
    FACE_EMBEDDINGS: FLOATS,
}
#: As in MindSpore, these come from a record's name and its picture, whatever the record says.
FROM_FILES = ("id", "image", "orientation")
#: What feedmill adds to a row.
ADDED_TYPES = {
    "copy": pa.int32(),
    "face": pa.int32(),
    "transform": pa.list_(pa.float64(), 6),
    "original_size": pa.list_(pa.int32(), 2),
}
UNFIT = (pa.ArrowException, OverflowError, UnicodeError)


class _Column(msgspec.Struct):
    type: Literal[
        "bool", "string", "float16", "float32", "float64",
        "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64",
    ]  # fmt: skip
    rank: int = 1
    name: str = ""


class _Schema(msgspec.Struct):
    columns: dict[str, _Column] | list[_Column]


def read_schema(file: InputFile) -> dict[str, pa.DataType]:
    try:
        columns = msgspec.convert(json.loads(file.read()), _Schema, strict=False).columns
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        raise SettingsError(f"{file.url} is not an album's schema: {error}") from None
    named = columns if isinstance(columns, dict) else {column.name: column for column in columns}
    if unprintable := [name for name in named if not name.isprintable()]:
        raise SettingsError(f"{file.url}: expected a printable name for a column, but found {unprintable[0]!a}.")
    types = {name: pa.type_for_alias(column.type) for name, column in named.items()}
    return {name: pa.list_(kind) if named[name].rank else kind for name, kind in types.items()}


def number_type(kind: pa.DataType | None) -> str | None:
    """Return the type of a column's items if it is a list of numbers. In such a column, text is a file's path."""
    if not isinstance(kind, pa.ListType) or kind.value_type == pa.string():
        return None
    return np.dtype(kind.value_type.to_pandas_dtype()).name


def flat(value: Any) -> list[Any]:
    """Return a lone value, a list or a list of lists as one list."""
    items = value if isinstance(value, list) else [value]
    while items and all(isinstance(item, list) for item in items):
        items = list(chain.from_iterable(items))
    return items


def tidy(value: Any, kind: pa.DataType | None) -> Any:
    """Put a value as people write it into its column's form: a flat list, a label as text, a flag as a number."""
    if value is None or value == {}:
        return None
    if not isinstance(kind, pa.ListType):
        return value if kind is None else _tidy_items([value], kind)[0]
    return _tidy_items(flat(value), kind.value_type)


def _tidy_items(items: list[Any], kind: pa.DataType) -> list[Any]:
    """What cannot be read as that type stays as it is, and is later found not to fit."""
    if pa.types.is_string(kind):
        return [str(int(item)) if type(item) in (int, float) and item % 1 == 0 else item for item in items]
    is_whole = pa.types.is_integer(kind)
    if not is_whole and not pa.types.is_floating(kind):
        return items
    with suppress(ValueError, RecursionError):
        items = [json.loads(item) if isinstance(item, str) else item for item in items]
    return (
        [int(item) if type(item) in (bool, float) and item % 1 == 0 else item for item in items] if is_whole else items
    )


def widen(kind: pa.DataType, values: list[Any]) -> pa.DataType:
    """Return a type that holds these values too. Where values disagree, the earlier ones decide."""
    try:
        found = pa.array(values).type
        # Parquet cannot hold an object with no keys.
        if "struct<>" not in str(found):
            schemas = [pa.schema({"": kind}), pa.schema({"": found})]
            return pa.unify_schemas(schemas, promote_options="permissive").types[0]
    except UNFIT:
        pass
    return kind if len(values) == 1 else reduce(widen, ([value] for value in values), kind)


def as_array(values: list[Any], kind: pa.DataType) -> pa.Array | None:
    """Return None if a value is not of that type."""
    # Arrow would take text for a list of its characters.
    if isinstance(kind, pa.ListType) and any(isinstance(value, str) for value in values):
        return None
    try:
        return pa.array(values, kind)
    except UNFIT:
        return None


def misfits(values: list[Any], kind: pa.DataType) -> list[int]:
    """Return the places of the values that are not of a type."""
    if as_array(values, kind) is not None:
        return []
    return [place for place, value in enumerate(values) if as_array([value], kind) is None]
