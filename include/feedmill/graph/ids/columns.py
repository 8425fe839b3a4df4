"""Columns of ids in Parquet, ORC and Arrow files."""

import pyarrow as pa

from feedmill.sources.values.ids import TEXT

_TEXT_TYPES = (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())


def value_type_of(data_type: pa.DataType) -> pa.DataType:
    """Return a column's type once any dictionary is decoded."""
    return data_type.value_type if pa.types.is_dictionary(data_type) else data_type


def can_hold_ids(data_type: pa.DataType) -> bool:
    value_type = value_type_of(data_type)
    return pa.types.is_integer(value_type) or value_type in _TEXT_TYPES


def with_plain_type(column: pa.Array) -> pa.Array:
    """Return a column as integers, floats or ``TEXT``."""
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if pa.types.is_primitive(column.type):
        return column
    return column.cast(pa.float64() if pa.types.is_decimal(column.type) else TEXT)


def without_nulls(column: pa.Array) -> pa.Array:
    if not column.null_count:
        return column
    return column.fill_null(b"" if column.type == TEXT else 0)
