"""Keys and vectors that the caller of ``swap_params`` holds in memory."""

from collections.abc import Iterator
from numbers import Integral
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash

from feedmill.compute.arrays import Array
from feedmill.errors import SettingsError
from feedmill.params.inputs.columns import VectorColumns, is_vector_type
from feedmill.params.keys import as_bytes, as_feasigns
from feedmill.sources.columnar import BATCH_BYTES
from feedmill.sources.values.arrow_numpy import arrow_view
from feedmill.sources.values.ids import TEXT

_LOCATION = "the arrays"
# However narrow a row is, its record and its checks take about this much.
_MIN_ROW_BYTES = 32


class InMemoryRows:
    """``(keys, vectors)`` or ``(keys, slots, vectors)``. For deletes, ``keys`` or ``(keys, slots)``."""

    def __init__(self, given: Any, keys_only: bool) -> None:
        is_tuple_of_arrays = isinstance(given, tuple) and hasattr(given[0], "__len__")
        arrays = [given] if keys_only and not is_tuple_of_arrays else list(given)
        try:
            self._table = _as_table(arrays, keys_only)
        except (TypeError, ValueError, pa.ArrowException) as error:
            forms = "keys or (keys, slots)" if keys_only else "(keys, vectors) or (keys, slots, vectors)"
            raise SettingsError(f"Arrays are {forms}, of one length: {error}.") from None
        vectors = self._columns(0, 0).by_role.get("vector")  # That checks their types.
        if vectors is not None and not is_vector_type(vectors.type):
            raise SettingsError(f"The vectors are a matrix or lists of numbers, not {vectors.type}.")

    def fingerprint(self) -> str:
        """Return a hash of the rows, which stands for them when reuse is decided."""
        digest = xxhash.xxh3_128(str(self._table.schema).encode())
        for column in self._table.columns:
            for buffer in column.buffers():
                if buffer is not None:
                    digest.update(buffer)
        return digest.hexdigest()

    def batches(self) -> Iterator[VectorColumns]:
        rows = len(self._table)
        row_bytes = max(_MIN_ROW_BYTES, self._table.nbytes // max(rows, 1))
        batch_rows = max(1, BATCH_BYTES // row_bytes)
        for start in range(0, rows, batch_rows):
            yield self._columns(start, min(start + batch_rows, rows))

    def _columns(self, start: int, stop: int) -> VectorColumns:
        batch = self._table[start:stop]
        by_role = dict(zip(batch.schema.names, batch.columns, strict=True))
        return VectorColumns(by_role, _LOCATION, np.arange(start + 1, stop + 1))


def _as_table(arrays: list[Any], keys_only: bool) -> pa.RecordBatch:
    """Return the arrays as columns by role."""
    columns = {}
    if not keys_only:
        *arrays, vectors = arrays
        columns["vector"] = _vector_column(vectors)
    if len(arrays) == 1:
        columns["key"] = _key_column(arrays[0])
    else:
        keys, slots = arrays
        columns["key"] = _key_column(keys)
        columns["slot"] = _number_column(np.broadcast_to(slots, len(keys)))
    return pa.record_batch(columns)


def _number_column(array: Array) -> pa.Array:
    """Return an array as a column. One that holds no plain numbers is left to Arrow, and is then refused."""
    if array.ndim == 1 and array.dtype.kind in "iuf" and array.dtype.isnative:
        return arrow_view(np.ascontiguousarray(array))
    return pa.array(array)


def _key_column(keys: Any) -> pa.Array:
    if isinstance(keys, str | bytes):
        raise TypeError("the keys are one text")
    try:
        return _number_column(as_feasigns(keys))
    except TypeError:
        pass
    given = keys.tolist() if hasattr(keys, "tolist") else list(keys)
    for key in given:
        if not isinstance(key, str | bytes | Integral):
            raise TypeError(f"a key is an integer or text, not {key!r}")
    if any(isinstance(key, Integral) for key in given):
        raise TypeError("the keys are either all text, or all integers of 64 bits")
    return pa.array(as_bytes(given), TEXT)


def _vector_column(vectors: Any) -> pa.Array:
    """Return a list for each row. A contiguous matrix is not copied."""
    if hasattr(vectors, "shape") and len(vectors.shape) == 2:
        matrix = np.ascontiguousarray(vectors)
        offsets = np.arange(len(matrix) + 1) * matrix.shape[1]
        return pa.LargeListArray.from_arrays(_number_column(offsets), _number_column(matrix.ravel()))
    if isinstance(vectors, list | tuple):
        return pa.array(list(vectors), pa.large_list(pa.float64()))
    return pa.array(list(vectors))
