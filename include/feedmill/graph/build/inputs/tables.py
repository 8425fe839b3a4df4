"""Edges in Parquet, ORC and Arrow files: their columns, and the types of those."""

import numpy as np
import pyarrow as pa

from feedmill.compute.arrays import Float32Array
from feedmill.errors import DataError, quote
from feedmill.graph.build.inputs.columns import (
    SAMPLE_ROWS,
    SOURCE,
    TARGET,
    WEIGHT,
    ColumnJudge,
    Sample,
    edge_roles,
    take_from_folders,
)
from feedmill.graph.ids.columns import can_hold_ids, value_type_of, with_plain_type, without_nulls
from feedmill.graph.settings import GraphSettings
from feedmill.sources.files import InputFile
from feedmill.sources.tables import own_names, read_first_rows, read_schema
from feedmill.sources.text.expected import Expected
from feedmill.sources.text.roles import assign_roles
from feedmill.sources.values.floats import read_floats
from feedmill.sources.values.ids import TEXT, cells_from_arrow


class TableColumns:
    """Finds the columns of a source's tables."""

    def __init__(self, settings: GraphSettings, judge: ColumnJudge) -> None:
        self._settings = settings
        self._judge = judge
        self._roles = edge_roles(settings)
        #: The positions in a table with these columns of its own, once one that has rows has been looked at.
        self._positions: dict[tuple[str, ...], dict[str, int]] = {}

    def of(self, file: InputFile) -> dict[str, str]:
        """Return the name of the column of the source, of the target and of any weight, having checked their types."""
        if self._settings.format == "adjacency":
            raise DataError(f"{file.url} is a table, and adjacency lists are text. Give it a row for each edge.")
        schema = read_schema(file)
        names = tuple(own_names(schema))
        folder_cells, roles = take_from_folders(file, self._roles, names)
        if len(names) + len(folder_cells) < 2:
            raise DataError(f"{file.url}: expected a column of sources and one of targets, but found {list(names)}.")
        positions = self._positions.get(names)
        if positions is None or not {SOURCE, TARGET} <= {*positions, *folder_cells}:
            rows = _first_rows(file, len(names))
            assigned = assign_roles(Expected(roles), names, rows, file.url)
            sample = Sample(file.url, names, [(None, cells) for cells in rows], len(names))
            positions = self._judge.complete(sample, {role: at[0] for role, at in assigned.items()}, folder_cells)
            if rows:
                self._positions[names] = positions
        for role, position in positions.items():
            _check_type(file, schema.field(position), role)
        columns = {role: key for role, (key, _) in folder_cells.items()}
        columns |= {role: names[position] for role, position in positions.items()}
        return {role: columns[role] for role in (SOURCE, TARGET, WEIGHT) if role in columns}


def read_weights(column: pa.Array) -> Float32Array:
    """Return the weights. A null becomes NaN, and one that no float32 holds becomes infinite."""
    if column.type == TEXT:
        return read_floats(*cells_from_arrow(without_nulls(column)))
    with np.errstate(over="ignore"):
        return column.to_numpy(zero_copy_only=False).astype(np.float32)


def as_cell(value: object) -> bytes:
    """Return a value of a plain type as text would have it."""
    if value is None:
        return b""
    return value if isinstance(value, bytes) else str(value).encode()


def _first_rows(file: InputFile, width: int) -> list[list[bytes]]:
    """Return a table's first rows as text. Columns that can hold neither ids nor weights are left empty."""
    table = read_first_rows(file, SAMPLE_ROWS)
    columns = []
    for column in table.columns[:width]:
        if len(table) and _can_hold(column.type, WEIGHT):
            columns.append(list(map(as_cell, with_plain_type(column.chunk(0)).to_pylist())))
        else:
            columns.append([b""] * len(table))
    return [list(cells) for cells in zip(*columns, strict=True)]


def _can_hold(data_type: pa.DataType, role: str) -> bool:
    if can_hold_ids(data_type):
        return True
    value_type = value_type_of(data_type)
    return role == WEIGHT and (pa.types.is_floating(value_type) or pa.types.is_decimal(value_type))


def _check_type(file: InputFile, field: pa.Field, role: str) -> None:
    if not _can_hold(field.type, role):
        expected = "numbers" if role == WEIGHT else "integers or text"
        raise DataError(
            f"{file.url}: the {role} column {quote(field.name)} holds {field.type}, where {expected} were expected. "
            "Cast it, or set columns."
        )
