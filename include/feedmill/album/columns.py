"""The columns of an album's records, and their types."""

import json
from collections.abc import Iterable
from typing import Any, Literal

import msgspec
import numpy as np
import pyarrow as pa

from feedmill.errors import SettingsError
from feedmill.sources.files import InputFile

_FLOATS, _TEXTS = pa.list_(pa.float32()), pa.list_(pa.string())

#: The types of MindSpore's face columns, for an album with no schema.
USUAL_TYPES = {
    "label": _TEXTS,
    "_isForTrain": pa.int32(),
    "_noOfFaces": pa.int32(),
    "_embedding": _FLOATS,
    "_boundingBoxes": _FLOATS,
    "_confidences": _FLOATS,
    "_landmarks": _FLOATS,
    "_faceFileNames": _TEXTS,
    "_imageQualities": _FLOATS,
    "_faceEmbeddings": _FLOATS,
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
        columns = msgspec.convert(json.loads(file.read()), _Schema).columns
    except (ValueError, msgspec.ValidationError) as error:
        raise SettingsError(f"{file.url} is not an album's schema: {error}") from None
    named = columns if isinstance(columns, dict) else {column.name: column for column in columns}
    types = {name: pa.type_for_alias(column.type) for name, column in named.items()}
    return {name: pa.list_(kind) if named[name].rank else kind for name, kind in types.items()}


def number_type(kind: pa.DataType | None) -> np.dtype[Any] | None:
    """Return the type of a column's items if it is a list of numbers. In such a column, text is a file's path."""
    if kind is None or not pa.types.is_list(kind) or kind.value_type == pa.string():
        return None
    return np.dtype(kind.value_type.to_pandas_dtype())


def tidy(value: Any, kind: pa.DataType | None) -> Any:
    """Make a list of a lone value where a list belongs, text of whole numbers in text, and None of ``{}``."""
    if value == {}:
        return None
    if value is None or kind is None or not pa.types.is_list(kind):
        return value
    items = value if isinstance(value, list) else [value]
    return [str(item) if type(item) is int else item for item in items] if kind == _TEXTS else items


def infer_type(values: Iterable[Any]) -> pa.DataType:
    """Return the type of all the values or, if they disagree, of the first."""
    given = [value for value in values if value is not None]
    for sample in (given, given[:1]):
        try:
            kind = pa.array(sample).type
        except UNFIT:
            continue
        return pa.null() if "struct<>" in str(kind) else kind  # Parquet cannot hold an object with no keys.
    return pa.null()


def misfits(values: list[Any], kind: pa.DataType) -> list[int]:
    """Return the places of the values that are not of a type."""

    def fit(some: list[Any]) -> bool:
        try:
            pa.array(some, kind)
        except UNFIT:
            return False
        # Arrow would take text for a list of its characters.
        return not pa.types.is_list(kind) or not any(isinstance(value, str) for value in some)

    return [] if fit(values) else [place for place, value in enumerate(values) if not fit([value])]
