"""Encodes one request: finds its columns, stands in for a missing label, and stops at the first bad row."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from feedmill.compute.arrays import Array, BoolArray, Borrowed, Int64Array
from feedmill.errors import DataError, SettingsError
from feedmill.slots.columns.layout import FLOAT, ID, OFFSET_BYTES, Columns, SlotSchema
from feedmill.slots.encode.columns import write_columns
from feedmill.slots.encode.encoder import BatchEncoder
from feedmill.slots.inputs.arrow_columns import batch_from_arrow
from feedmill.slots.inputs.batch import FieldBatch
from feedmill.slots.requests.columns import columns_of_dicts, columns_of_lists, columns_of_table
from feedmill.slots.requests.python_values import PythonColumns
from feedmill.slots.spec.model import ColumnSpec, SlotSpec
from feedmill.sources.values.arrow_numpy import arrow_view

#: A slot's values, as int64 or float32, and its offsets unless it is dense.
SlotColumn = tuple[Array, Int64Array | None]

#: Is encoded in the place of a missing label, and then dropped.
_STAND_IN = 1


class RequestEncoder:
    """Encodes requests with an encoder that has its vocabularies and means. It is safe on threads."""

    def __init__(self, encoder: BatchEncoder) -> None:
        slots = encoder.spec.slots
        self._encoder = encoder
        self._schema = SlotSchema([slot.shape() for slot in slots], has_instance_ids=False)
        self._names = encoder.spec.input_columns()
        titles = [feature.title for feature in encoder.features]
        self._python_columns = PythonColumns(encoder.wanted, titles)
        self._label_slots = _label_slots(slots)
        self._load_kernels()

    def encode(self, rows: Any) -> tuple[dict[str, SlotColumn], int]:
        """Return the column of each slot by its name, and the count of rows."""
        fields, missing_labels = self._read(rows)
        try:
            batch = self._encoder.encode(fields, _raise_for_first, measure=False)
        except SettingsError:
            raise DataError(
                "The lists and crosses of these rows take over 1 GiB. Send fewer or shorter ones."
            ) from None
        assert batch is not None
        columns = _column_views(write_columns(batch.program, batch.items, self._schema.types), self._schema)
        for label in missing_labels:
            for slot in self._label_slots[label]:
                del columns[slot]
        return columns, batch.row_count

    def _load_kernels(self) -> None:
        """Encode a row, so that no request waits for the kernels, and no child of a fork loads them again."""
        row: dict[str, Any] = {}
        for slot in self._encoder.spec.slots:
            for column in slot.inputs():
                value = "2025-01-01T00:00" if column.time else _STAND_IN
                row[str(column.column)] = [value] * (column.width or 1)
        with suppress(DataError):  # The spec may refuse the row.
            self.encode([row])

    def _read(self, rows: Any) -> tuple[Borrowed[FieldBatch], list[str]]:
        """Return a request's fields, and the columns of labels that it lacks."""
        if isinstance(rows, list | tuple):
            _require_rows(len(rows))
            return self._read_lists(columns_of_dicts(rows, self._names), len(rows))
        if isinstance(rows, Mapping):
            return self._read_lists(*columns_of_lists(rows, self._names))
        if hasattr(rows, "__arrow_c_stream__"):
            try:
                table = pa.table(rows)
            except (pa.ArrowInvalid, pa.ArrowTypeError) as error:
                raise DataError(f"Each column of a table needs one type: {error}. Give the rows as dicts.") from None
            return self._read_table(table)
        raise DataError(f"Expected a list of dicts, a dict of columns or a table, but found a {type(rows).__name__}.")

    def _read_lists(self, columns: dict[str, list[Any]], row_count: int) -> tuple[Borrowed[FieldBatch], list[str]]:
        _require_rows(row_count)
        missing = [label for label in self._label_slots if all(value is None for value in columns.get(label, ()))]
        for label in missing:
            columns[label] = [_STAND_IN] * row_count
        self._require_columns(columns)
        return self._python_columns.to_batch([columns[column.name] for column in self._encoder.wanted]), missing

    def _read_table(self, table: pa.Table) -> tuple[Borrowed[FieldBatch], list[str]]:
        _require_rows(len(table))
        columns = columns_of_table(table, self._names)
        filled = [name for name, column in columns.items() if column.null_count < len(table)]
        missing = [label for label in self._label_slots if label not in filled]
        for label in missing:
            columns[label] = arrow_view(np.full(len(table), _STAND_IN))
        self._require_columns(columns)
        return batch_from_arrow(columns, self._encoder.wanted, "rows"), missing

    def _require_columns(self, found: Collection[str]) -> None:
        if len(found) < len(self._names):
            missing = ", ".join(name for name in self._names if name not in found)
            raise DataError(f"The rows lack columns that the spec reads: {missing}.")


def _label_slots(slots: Sequence[SlotSpec]) -> dict[str, list[str]]:
    """Return the columns that a request may leave out, each with its slots. No other slot reads one."""
    labels: dict[str, list[str]] = {}
    for slot in filter(_could_be_label, slots):
        labels.setdefault(str(slot.inputs()[0].column), []).append(str(slot.name))
    needed = {column.column for slot in slots if not _could_be_label(slot) for column in slot.inputs()}
    return {column: names for column, names in labels.items() if column not in needed}


def _could_be_label(slot: SlotSpec) -> bool:
    """Whether a slot is one number that may be 0, and either has no transform or is named ``label``."""
    column, *others = slot.inputs()
    if others or column.width or not slot.keeps_zeros:
        return False
    return slot.name == "label" or (slot.pad is None and column == ColumnSpec(column=column.column))


def _require_rows(count: int) -> None:
    if count == 0:
        raise DataError("There are no rows to encode.")


def _raise_for_first(is_bad: BoolArray, explain: Callable[[int], str]) -> None:
    row = int(is_bad.argmax())
    raise DataError(f"rows[{row}]: {explain(row)}.")


def _column_views(columns: Columns, schema: SlotSchema) -> dict[str, SlotColumn]:
    data = columns.data
    typed: dict[int, Array] = {FLOAT: data.view(np.float32), ID: data.view(np.int64)}
    all_offsets = data.view(np.int32)
    views: dict[str, SlotColumn] = {}
    for name, kind, place in zip(schema.names, schema.types.kinds.tolist(), columns.places.tolist(), strict=True):
        values_at, value_count, offsets_at, width = place
        first_value = values_at // kind
        first_offset = offsets_at // OFFSET_BYTES
        offsets = None if width else all_offsets[first_offset : first_offset + columns.row_count + 1].astype(np.int64)
        views[name] = typed[kind][first_value : first_value + value_count], offsets
    return views
