"""Reads one line of JSON in Python, keeping each number as it is written, and finds Arrow's types for such lines."""

import json
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

#: The keys that lead to a value, from the outermost object on.
KeyPath = tuple[str, ...]


class _IntegerText(str):
    """A JSON integer, as it was written."""


class _FloatText(str):
    """Any other JSON number, as it was written."""


_DECODER = json.JSONDecoder(parse_int=_IntegerText, parse_float=_FloatText, parse_constant=_FloatText)


def parse_object(line: bytes) -> dict[str, Any]:
    """Return a line's object. Raise ValueError, with the cause of a bad row, if it holds anything else."""
    try:
        record = _DECODER.decode(line.decode())
    except json.JSONDecodeError as error:
        raise ValueError(f"expected JSON ({error.msg} at character {error.pos + 1})") from None
    if not isinstance(record, dict):
        raise ValueError("expected a JSON object")
    return record


def key_paths(record: dict[str, Any], above: KeyPath = ()) -> Iterator[KeyPath]:
    """Yield the path of each value that is no object, and those within a list of objects."""
    for key, value in record.items():
        if isinstance(value, dict):
            yield from key_paths(value, (*above, key))
        else:
            yield (*above, key)
        if isinstance(value, list):
            for item in value:
                if isinstance(item, dict):
                    yield from key_paths(item, (*above, key))


def values_at(record: dict[str, Any], paths: dict[str, KeyPath]) -> dict[str, Any]:
    """Return each column's value, or None where a key is missing."""
    return {column: value_at(record, path) for column, path in paths.items()}


def value_at(value: Any, path: KeyPath, depth: int = 0) -> Any:
    """Return what a path leads to, given the value that its first ``depth`` keys lead to."""
    for level in range(depth, len(path)):
        if value is None:
            return None
        if isinstance(value, list):
            return [value_at(item, path, level) for item in value]
        if not isinstance(value, dict):
            raise ValueError(f"expected an object around {'.'.join(path)}")
        value = value.get(path[level])
    return value


def cell_texts(value: Any, column: str) -> list[bytes]:
    """Return the text of a value, or of each item of a list. Booleans give 1 and 0, and nulls nothing."""
    if isinstance(value, _FloatText) and value == "NaN":  # As Python writes a missing value of pandas.
        return []
    texts = []
    for item in value if isinstance(value, list) else [value]:
        if isinstance(item, str):
            texts.append(item.encode())
        elif isinstance(item, bool):
            texts.append(b"1" if item else b"0")
        elif item is not None:
            raise ValueError(f"expected {column} to be a number, text or a list of them")
    return texts


def arrow_type(values: list[Any], may_round: bool) -> pa.DataType | None:
    """Return the type as which Arrow reads these values to the same effect, if there is one.

    :param may_round: Whether they are only used as numbers, so that how one was written does not matter.
    """
    values = [value for value in values if value is not None]
    kinds = set(map(type, values))
    if kinds == {list}:
        items = [item for value in values for item in value]
        if any(isinstance(item, list) for item in items):
            return None
        item_type = arrow_type(items, may_round)
        return None if item_type is None else pa.list_(item_type)
    if kinds <= {str}:
        return pa.string()
    if kinds == {bool}:
        return pa.bool_()
    if may_round and kinds <= {_IntegerText, _FloatText}:
        return pa.float64()
    if kinds == {_IntegerText}:
        return pa.int64() if any(value.startswith("-") for value in values) else pa.uint64()
    return None


def arrow_fields(types: dict[KeyPath, pa.DataType]) -> list[pa.Field]:
    """Return the fields of a schema, with a struct for each object that the paths lead through."""
    by_first_key: dict[str, dict[KeyPath, pa.DataType]] = {}
    for path, data_type in types.items():
        by_first_key.setdefault(path[0], {})[path[1:]] = data_type
    fields = []
    for key, inner_types in by_first_key.items():
        is_leaf = () in inner_types
        fields.append(pa.field(key, inner_types[()] if is_leaf else pa.struct(arrow_fields(inner_types))))
    return fields
