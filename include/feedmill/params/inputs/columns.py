"""Keys and vectors in Arrow columns: those of a table's file, of an album's parts, or of the caller's arrays.

Columns go by their role: ``key``, ``slot`` if there are slots, and unless the rows are deletes, ``vector``. That is a
column of lists, or of lists as text. A vector may also be many columns of numbers: ``vector 0``, ``vector 1``...
"""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from feedmill.compute.arrays import Array, Float32Array, Int64Array, UInt64Array, offsets_of
from feedmill.errors import DataError
from feedmill.params.inputs.batches import INVALID_SLOT, ParsedVectors, RowErrors
from feedmill.params.inputs.value_lists import parse_lists
from feedmill.params.records import NO_VALUES
from feedmill.params.settings import MAX_DIM, KeyKind
from feedmill.sources.bad_rows import BadRow
from feedmill.sources.values.arrow_numpy import numpy_view, valid_mask
from feedmill.sources.values.cells import Cells
from feedmill.sources.values.ids import TEXT, as_text, cells_from_arrow

#: The roles of two more fields of Spark's vector. Where it is sparse, ``vector`` has only the values at those indices.
SPARSE_SIZE = "sparse size"
SPARSE_INDICES = "sparse indices"

_TEXT_TYPES = (pa.string(), pa.large_string(), pa.string_view(), pa.binary(), TEXT)


def _is_key_type(data_type: pa.DataType) -> bool:
    if pa.types.is_dictionary(data_type):
        data_type = data_type.value_type
    return pa.types.is_integer(data_type) or data_type in _TEXT_TYPES


def _is_number_type(data_type: pa.DataType) -> bool:
    return pa.types.is_floating(data_type) or pa.types.is_integer(data_type)


def is_vector_type(data_type: pa.DataType) -> bool:
    is_list = isinstance(data_type, pa.ListType | pa.LargeListType | pa.FixedSizeListType)
    return is_list and _is_number_type(data_type.value_type)


def _expected_type(role: str, data_type: pa.DataType) -> str | None:
    """Return what a role's column should hold, or None if it does."""
    if role == "key":
        return None if _is_key_type(data_type) else "integers or text"
    if role in ("slot", SPARSE_SIZE):
        return None if pa.types.is_integer(data_type) else "integers"
    if role == "vector" and (data_type in _TEXT_TYPES or _is_number_type(data_type)):
        return None
    if role in ("vector", SPARSE_INDICES):
        return None if is_vector_type(data_type) else "lists of numbers"
    return None if _is_number_type(data_type) else "numbers"


@dataclass(frozen=True)
class VectorColumns:
    """Some rows as columns by role. Making one raises DataError if a column has the wrong type."""

    by_role: dict[str, pa.Array]
    #: Where the rows come from, for errors.
    location: str
    #: Each row's number there, counted from 1.
    row_numbers: Int64Array
    #: Of lists that are text.
    decimal: str = "."

    def __post_init__(self) -> None:
        for role, column in self.by_role.items():
            if expected := _expected_type(role, column.type):
                raise DataError(f"{self.location}: expected {expected} as the {role}, not {column.type}.")

    def __len__(self) -> int:
        return len(self.row_numbers)

    @property
    def are_keys_only(self) -> bool:
        return not any(role.startswith("vector") for role in self.by_role)

    def describe_row(self, row: int, cause: str) -> BadRow:
        """Name a bad row, which is shown by its key."""
        key = self.by_role["key"][row].as_py()
        if isinstance(key, bytes):
            key = key.decode(errors="backslashreplace")
        return BadRow(self.location, int(self.row_numbers[row]), "" if key is None else str(key), cause)

    def vectors(self, key_kind: KeyKind | None) -> ParsedVectors:
        """Convert the columns. A null becomes an empty key, an invalid slot, an empty vector or NaN: a bad row."""
        keys = self._keys(key_kind)
        slots = self._slots()
        if self.are_keys_only:
            return ParsedVectors(keys, slots, NO_VALUES, np.zeros(len(self) + 1, np.int64))
        columns = [column for role, column in self.by_role.items() if role.startswith("vector")]
        if _is_number_type(columns[0].type):
            matrix = np.column_stack([_as_float32(column) for column in columns])
            return ParsedVectors(keys, slots, matrix.ravel(), np.arange(len(self) + 1) * len(columns))
        (vectors,) = columns
        if vectors.type in _TEXT_TYPES:
            return parse_lists(keys, slots, _as_cells(vectors), self.decimal)
        parsed = ParsedVectors(keys, slots, _as_float32(vectors.flatten()), offsets_of(_lengths_of(vectors)))
        sizes = self.by_role.get(SPARSE_SIZE)
        if sizes is None or sizes.null_count == len(sizes):
            return parsed
        return _made_dense(parsed, sizes, self.by_role[SPARSE_INDICES])

    def _keys(self, key_kind: KeyKind | None) -> Cells | UInt64Array:
        keys = self.by_role["key"]
        if pa.types.is_dictionary(keys.type):
            keys = keys.dictionary_decode()
        if pa.types.is_integer(keys.type) and key_kind != "text" and not keys.null_count:
            return _as_numpy(keys).astype(np.uint64)
        return _as_cells(keys)

    def _slots(self) -> UInt64Array:
        if "slot" not in self.by_role:
            return np.zeros(len(self), np.uint64)
        given = _as_numpy(self.by_role["slot"])
        slots = np.full(len(self), INVALID_SLOT)
        np.copyto(slots, given, casting="unsafe", where=given >= 0)
        return slots


def _as_numpy(numbers: pa.Array) -> Array:
    """Return numbers, with NaN for a null."""
    view = numpy_view(numbers)
    return np.where(valid_mask(numbers), view, np.nan) if numbers.null_count else view


def _as_float32(numbers: pa.Array) -> Float32Array:
    with np.errstate(over="ignore"):  # What overflows is infinite, and is rejected for that.
        return _as_numpy(numbers).astype(np.float32)


def _as_cells(column: pa.Array) -> Cells:
    texts = as_text(column)
    return cells_from_arrow(texts.fill_null(b"") if texts.null_count else texts)[0]


def _lengths_of(lists: pa.Array) -> Int64Array:
    return np.nan_to_num(_as_numpy(lists.value_lengths())).astype(np.int64)


def _made_dense(parsed: ParsedVectors, sizes: pa.Array, indices: pa.Array) -> ParsedVectors:
    """Put the values of each sparse row, which is one that has a size, at their indices among zeros."""
    given_sizes = _as_numpy(sizes).astype(np.float64)
    is_sparse = ~np.isnan(given_sizes)
    value_counts = np.diff(parsed.offsets)
    index_counts = _lengths_of(indices)
    is_bad = is_sparse & ((given_sizes < 0) | (given_sizes > MAX_DIM) | (index_counts != value_counts))
    widths = np.where(is_sparse, np.where(is_bad, 0, given_sizes), value_counts).astype(np.int64)

    row_of_value = np.repeat(np.arange(len(widths)), value_counts)
    places = np.arange(len(row_of_value)) - parsed.offsets[row_of_value]
    has_indices = is_sparse & ~is_bad
    all_indices = np.nan_to_num(_as_numpy(indices.flatten()), nan=-1)
    places[has_indices[row_of_value]] = all_indices[np.repeat(has_indices, index_counts)]
    fits = (places >= 0) & (places < widths[row_of_value])
    is_bad[row_of_value[~fits]] = True

    offsets = offsets_of(widths)
    values = np.zeros(offsets[-1], np.float32)
    values[(offsets[row_of_value] + places)[fits]] = parsed.values[fits]
    errors = RowErrors(is_bad, lambda row: "expected an index below the sparse vector's size for each of its values")
    return ParsedVectors(parsed.keys, parsed.slots, values, offsets, [errors])
