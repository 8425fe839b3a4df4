"""Finds a spec's columns in a request, by the rules for files: in any letter case, and ``user.id`` inside ``user``."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from feedmill.errors import DataError
from feedmill.slots.inputs.json_values import KeyPath, key_paths, value_at
from feedmill.slots.inputs.struct_lists import column_in, find_sources
from feedmill.sources.tables import find_columns, flatten_structs, without_views


def columns_of_dicts(rows: Sequence[Any], names: list[str]) -> dict[str, list[Any]]:
    """Return each column's values. As in JSON Lines, a missing key is blank."""
    try:
        columns = {name: [row.get(name) for row in rows] for name in names}
    except AttributeError:
        place = next(place for place, row in enumerate(rows) if not hasattr(row, "get"))
        raise DataError(f"rows[{place}]: expected a dict, but found a {type(rows[place]).__name__}.") from None
    blank = [name for name, values in columns.items() if values[0] is None and all(value is None for value in values)]
    if blank:
        for name, path in _find_paths(rows, blank).items():
            columns[name] = _values_at(rows, path)
    return columns


def _find_paths(rows: Sequence[Any], names: list[str]) -> dict[str, KeyPath]:
    """Return where the rows have those columns that they nest, or spell in another letter case."""
    keys = [key for key in set().union(*rows) if isinstance(key, str)]
    first_keys = {name.casefold() for name in names} | {name.partition(".")[0].casefold() for name in names}
    candidates = [key for key in keys if key.casefold() in first_keys and key not in names]
    if not candidates:  # As for a label, which nearly every request lacks.
        return {}
    paths = {}
    for row in rows:
        for path in key_paths({key: _with_lists(row[key]) for key in candidates if key in row}):
            paths[".".join(map(str, path))] = path
    places = find_columns(list(paths), names)
    found = list(paths.values())
    return {name: found[place] for name, place in zip(names, places, strict=True) if place is not None}


def _with_lists(value: Any) -> Any:
    """Return a nested value with lists in place of its tuples and arrays. pandas gives lists of structs as arrays."""
    if isinstance(value, dict):
        return {key: _with_lists(item) for key, item in value.items()}
    if isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.dtype == object):
        return [_with_lists(item) for item in value]
    return value


def _values_at(rows: Sequence[Any], path: KeyPath) -> list[Any]:
    values = []
    for place, row in enumerate(rows):
        try:
            values.append(value_at(_with_lists(row.get(path[0])), path, 1))
        except ValueError as error:
            raise DataError(f"rows[{place}]: {error}.") from None
    return values


def columns_of_lists(given: Mapping[str, Any], names: list[str]) -> tuple[dict[str, list[Any]], int]:
    """Return those of the columns that a dict of columns has, and their length."""
    lists = {str(name): _as_list(name, values) for name, values in given.items()}
    lengths = {len(values): name for name, values in lists.items()}
    if len(lengths) > 1:
        described = " and ".join(f"{name} has {length}" for length, name in lengths.items())
        raise DataError(f"The columns differ in their counts of rows: {described}.")
    columns = {name: lists[name] for name in names if name in lists}
    missing = [name for name in names if name not in lists]
    if missing:
        rows = [dict(zip(lists, values, strict=True)) for values in zip(*lists.values(), strict=True)]
        columns |= {name: _values_at(rows, path) for name, path in _find_paths(rows, missing).items()}
        for name in missing:
            holders = lists.get(name.partition(".")[0])
            if name not in columns and holders and not any(map(_with_lists, holders)):
                columns[name] = [None] * len(holders)  # Empty lists do not show which fields their items would have.
    return columns, next(iter(lengths), 0)


def _as_list(name: str, values: Any) -> list[Any]:
    if isinstance(values, list | tuple):
        return list(values)
    if isinstance(values, np.ndarray) and values.ndim:
        return list(values) if values.dtype.kind == "M" else values.tolist()
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values.to_pylist()
    raise DataError(
        f"Expected the column {name} to be a list or an array, but found a {type(values).__name__}. "
        "Give a single row as [row]."
    )


def columns_of_table(table: pa.Table, names: list[str]) -> dict[str, pa.Array]:
    """Return those of the columns that a table has."""
    flat = flatten_structs(table)
    columns = {}
    for name, source in zip(names, find_sources(table.schema, names), strict=True):
        if source is not None:
            stored = flat.column(flat.column_names.index(source))
            columns[name] = column_in(without_views(stored.combine_chunks()), name)
        elif _has_only_empty_lists(table, name.partition(".")[0]):
            columns[name] = pa.nulls(len(table), pa.string())
    return columns


def _has_only_empty_lists(table: pa.Table, name: str) -> bool:
    """Return whether Arrow has found no type for a column's items, as in a request of one user with no history."""
    return name in table.column_names and table.schema.field(name).type in (pa.null(), pa.list_(pa.null()))
