"""Finds the keys, slots and vectors of Parquet, ORC and Arrow files, and of an album's parts."""

from dataclasses import dataclass, replace

import pyarrow as pa

from feedmill.errors import DataError
from feedmill.params.inputs.columns import SPARSE_INDICES, SPARSE_SIZE, VectorColumns, is_vector_type
from feedmill.params.inputs.roles import (
    FirstRows,
    GuessedKey,
    VectorOrder,
    key_role,
    names_key,
    slot_folder,
    slot_role,
    vector_role,
)
from feedmill.params.settings import ParamSettings
from feedmill.sources.column_batch import ColumnBatch
from feedmill.sources.files import InputFile
from feedmill.sources.tables import find_columns, flatten_structs, own_names, read_first_rows
from feedmill.sources.text.expected import Expected
from feedmill.sources.text.roles import assign_roles
from feedmill.sources.values.ids import TEXT, as_text
from feedmill.store.artifact import Artifact

_SAMPLE_ROWS = 200
_PANDAS_INDEX = "__index_level_0__"
_SPARK_FIELDS = ["type", "size", "indices", "values"]


class TableVectors:
    """Chooses the columns of a source's tables. Files with the same columns are all read as the first of them is."""

    def __init__(self, settings: ParamSettings, keys_only: bool, table_has_slots: bool) -> None:
        self._settings = settings
        self._keys_only = keys_only
        self._table_has_slots = table_has_slots
        self._selections: dict[tuple[str, ...], dict[str, str]] = {}
        self._order = VectorOrder()
        self.guessed_key: GuessedKey | None = None

    def select(self, file: InputFile, schema: pa.Schema) -> dict[str, str]:
        """Return the name of each role's column. Those of a wide vector have the roles ``vector 0``, ``vector 1``..."""
        names = tuple(schema.names)
        selection = self._selections.get(names) or self._by_name(schema) or self._by_evidence(file, schema)
        if selection:
            self._selections[names] = selection
        folder = slot_folder(file, self._table_has_slots)
        return {"slot": folder, **selection} if folder and selection else selection

    def columns(self, batch: ColumnBatch) -> VectorColumns:
        return VectorColumns(batch.columns, batch.file.url, batch.row_numbers, self._settings.decimal)

    def _by_name(self, schema: pa.Schema) -> dict[str, str] | None:
        """Return the columns if they have the names that the user gave, or ``key`` and ``vector``."""
        if isinstance(self._settings.key_column, int) or isinstance(self._settings.vector_column, int):
            return None
        wanted = {"key": self._settings.key_column or "key", "slot": "slot"}
        if not self._keys_only:
            wanted["vector"] = self._settings.vector_column or "vector"
        positions = find_columns(schema.names, wanted.values())
        selection = {role: schema.names[at] for role, at in zip(wanted, positions, strict=True) if at is not None}
        has_all = wanted.keys() - {"slot"} <= selection.keys()
        return _with_sparse_fields(selection, schema) if has_all else None

    def _by_evidence(self, file: InputFile, schema: pa.Schema) -> dict[str, str]:
        """Choose the columns by the first rows, as for text. A file that has no rows needs no columns."""
        table = read_first_rows(file, _SAMPLE_ROWS).select(range(len(own_names(schema))))
        if not table.num_rows:
            return {}
        if _PANDAS_INDEX in table.column_names:  # It is stored last, and goes first as it does in pandas' text.
            table = table.select([_PANDAS_INDEX, *(name for name in table.column_names if name != _PANDAS_INDEX)])
        structs = [field.name for field in table.schema if _is_spark_vector(field.type)]
        columns = [flatten_structs(table.drop_columns(structs)), table.select(structs)]
        names = [name for part in columns for name in part.column_names]
        cells = [_as_cells(column) for part in columns for column in part.columns]
        first_rows = FirstRows(file.url, 1, names, list(zip(*cells, strict=True)))

        roles = [key_role(self._settings), slot_role(required=False)]
        if not self._keys_only:
            vector = vector_role(self._settings)
            struct = str(vector.chosen).removesuffix(".values")
            roles.append(replace(vector, chosen=struct) if struct in structs else vector)
        positions = assign_roles(Expected(tuple(roles)), names, first_rows.rows, file.url, 1)
        self._note_doubts(first_rows, positions)
        if "vector" in positions:
            positions["vector"] = self._order.arrange(names, positions["vector"])

        selection = {}
        for role, places in positions.items():
            for number, place in enumerate(places):
                selection[role if len(places) == 1 else f"{role} {number}"] = names[place]
        return _with_sparse_fields(selection, schema)

    def _note_doubts(self, first_rows: FirstRows, positions: dict[str, tuple[int, ...]]) -> None:
        if not self._keys_only and not positions.get("vector"):
            raise first_rows.ask("no column is left for the vector", "Add one, or set key_column.")
        if self._settings.vector_column is None:
            first_rows.refuse_ids_among_values(positions.get("vector", ()))
        if self._settings.key_column is not None:
            return
        (key,) = positions["key"]
        self.guessed_key = self.guessed_key or first_rows.guess_at(key)
        others = len(first_rows.names) - len(positions)
        if self._keys_only and others and not names_key(first_rows.names[key]):
            choices = ", ".join(first_rows.names)
            raise first_rows.ask("any column could hold the keys to delete", f"Set key_column to one of: {choices}.")


def _is_spark_vector(data_type: pa.DataType) -> bool:
    return pa.types.is_struct(data_type) and data_type.names == _SPARK_FIELDS


def _with_sparse_fields(selection: dict[str, str], schema: pa.Schema) -> dict[str, str]:
    """Replace Spark's struct by its fields. Its values alone are not the vector where that is sparse."""
    name = selection.get("vector")
    if name not in schema.names or not _is_spark_vector(schema.types[schema.names.index(name)]):
        return selection
    return selection | {"vector": f"{name}.values", SPARSE_SIZE: f"{name}.size", SPARSE_INDICES: f"{name}.indices"}


def _as_cells(column: pa.ChunkedArray) -> list[bytes]:
    """Return a column as the detector takes it: as text, with a stand-in for what is neither a key nor a value."""
    if is_vector_type(column.type) or _is_spark_vector(column.type):
        return [b"[]"] * len(column)
    if pa.types.is_nested(column.type) or pa.types.is_temporal(column.type):
        return [b"other"] * len(column)
    return [
        value if isinstance(value, bytes) else b"" if value is None else str(value).encode()
        for value in column.to_pylist()
    ]


@dataclass(frozen=True)
class AlbumVectors:
    """Finds the embedding of each record's first copy in an album's parts. The key of a face is ``id/face``."""

    album: Artifact
    settings: ParamSettings
    keys_only: bool

    def select(self, file: InputFile, schema: pa.Schema) -> dict[str, str]:
        """Return the name of each role's column, and of the two that say what a row is of its record."""
        wanted = {"key": str(self.settings.key_column or "id")}
        if not self.keys_only:
            first_embedding = next(iter(self.album.details.get("embeddings", ())), "_embedding")
            if not self.settings.vector_column and first_embedding not in schema.names:
                raise DataError(
                    f"{self.album} has no embeddings. Give augment_album a model as annotate, "
                    "or set vector_column to a column of numbers."
                )
            wanted["vector"] = str(self.settings.vector_column or first_embedding)
        selection = {}
        for (role, name), position in zip(wanted.items(), find_columns(schema.names, wanted.values()), strict=True):
            if position is None:
                choices = ", ".join(schema.names)
                raise DataError(f"{self.album} has no column {name!r}. Set {role}_column to one of: {choices}.")
            selection[role] = schema.names[position]
        if "copy" in schema.names:
            selection["copy"] = "copy"
        if "face" in schema.names and not self.settings.key_column:
            selection["face"] = "face"
        return selection

    def columns(self, batch: ColumnBatch) -> VectorColumns:
        import pyarrow.compute as pc  # It is slow to load, and other inputs do without it.

        if "copy" in batch.columns:
            batch.skip(batch.columns["copy"].to_numpy() != 0)
        by_role = {role: column for role, column in batch.columns.items() if role not in ("copy", "face")}
        if "face" in batch.columns:
            faces = as_text(batch.columns["face"])
            by_role["key"] = pc.binary_join_element_wise(as_text(by_role["key"]), faces, pa.scalar(b"/", TEXT))
        return VectorColumns(by_role, batch.file.url, batch.row_numbers)
