"""The form that a column of an album takes in a batch, which follows from its type."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from feedmill.loading.batches import as_int64


class ColumnForm(NamedTuple):
    #: None if it holds no numbers, and so stays as Python has it.
    dtype: np.dtype[Any] | None
    #: Of one row's value. It starts with -1 if its length varies.
    shape: tuple[int, ...] = ()

    @property
    def is_ragged(self) -> bool:
        return self.shape[:1] == (-1,)

    def convert(self, value: Any) -> Any:
        """Return a row's value in this form. A missing float is NaN, and a missing integer -1."""
        if self.dtype is None:
            return value
        missing = np.nan if self.dtype.kind == "f" else -1
        if not self.shape:
            return self.dtype.type(missing if value is None else as_int64(value))
        if value is None:
            return np.full([max(side, 0) for side in self.shape], missing, self.dtype)
        return np.array([missing if item is None else as_int64(item) for item in value], self.dtype).reshape(self.shape)


def form_of(column_type: pa.DataType) -> ColumnForm:
    """Return the form for a column of numbers or lists of them. Integers and flags become int64."""
    shape: tuple[int, ...] = ()
    item_type = column_type
    if pa.types.is_fixed_size_list(column_type):
        shape = (column_type.list_size,)
        item_type = column_type.value_type
    elif pa.types.is_list(column_type):
        shape = (-1,)
        item_type = column_type.value_type
    if pa.types.is_floating(item_type):
        return ColumnForm(np.dtype(f"f{item_type.byte_width}"), shape)
    if pa.types.is_integer(item_type) or pa.types.is_boolean(item_type):
        return ColumnForm(np.dtype(np.int64), shape)
    return ColumnForm(None)
