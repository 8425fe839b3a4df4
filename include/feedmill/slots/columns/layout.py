"""The columns that a MultiSlot artifact has, and how some rows of them lie in one buffer."""

from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa

from feedmill.compute.arrays import ByteArray, Int64Array, offsets_of
from feedmill.slots.proto import SlotShape
from feedmill.sources.values.arrow_numpy import allocate_bytes

#: A column's kind is the size of its items in bytes. The items of a word, such as an instance id, are its bytes.
WORD = 1
FLOAT = 4
ID = 8

#: Each array in a buffer starts at a multiple of this many bytes.
ALIGNMENT = 8
OFFSET_BYTES = 4

#: The fields of a column's place. ``VALUES_AT`` and ``OFFSETS_AT`` count bytes. The offsets are int32, and there is
#: one more than rows. A column has none if its ``WIDTH``, the count of items in every row, is not 0.
VALUES_AT, VALUE_COUNT, OFFSETS_AT, WIDTH = range(4)
PLACE_FIELDS = 4

_VALUE_TYPES = {FLOAT: pa.float32(), ID: pa.uint64()}


class ColumnTypes(NamedTuple):
    """The columns of a line, as kernels need them."""

    kinds: Int64Array
    #: That of a dense slot, and otherwise 0.
    widths: Int64Array


class Columns(NamedTuple):
    """Some rows, column by column."""

    data: ByteArray
    #: A row for each column.
    places: Int64Array
    row_count: int


class SlotSchema:
    """The columns of an artifact: any instance id and its content, and then the slots."""

    def __init__(self, shapes: list[SlotShape], has_instance_ids: bool, has_contents: bool = False) -> None:
        words = ["instance_id"] if has_instance_ids else []
        if has_contents:
            words.append("content")
        kinds = [WORD] * len(words) + [FLOAT if shape.type == "float" else ID for shape in shapes]
        widths = [0] * len(words) + [shape.dense_width or 0 for shape in shapes]
        self.names = words + [shape.name for shape in shapes]
        self.types = ColumnTypes(np.array(kinds, np.int64), np.array(widths, np.int64))
        self.arrow = pa.schema(zip(self.names, map(_arrow_type, kinds, widths), strict=True))

    @classmethod
    def of(cls, details: dict[str, Any]) -> Self:
        """Return the schema that a manifest's details describe."""
        slots = details["slots"]
        shapes = [SlotShape(*shape) for shape in slots["shapes"]]
        return cls(shapes, slots["instance_ids"], slots.get("contents", False))


def _arrow_type(kind: int, width: int) -> pa.DataType:
    if kind == WORD:
        return pa.string()
    return pa.list_(_VALUE_TYPES[kind], width) if width else pa.list_(_VALUE_TYPES[kind])


def allocate_columns(types: ColumnTypes, value_counts: Int64Array, row_count: int) -> Columns:
    """Return unfilled columns of that many values each."""
    sizes = np.empty((len(value_counts), 2), np.int64)
    sizes[:, 0] = np.where(types.widths, 0, OFFSET_BYTES * (row_count + 1))
    sizes[:, 1] = value_counts * types.kinds
    sizes += -sizes % ALIGNMENT
    starts = offsets_of(sizes.ravel())

    places = np.empty((len(value_counts), PLACE_FIELDS), np.int64)
    places[:, OFFSETS_AT] = starts[0:-1:2]
    places[:, VALUES_AT] = starts[1::2]
    places[:, VALUE_COUNT] = value_counts
    places[:, WIDTH] = types.widths
    return Columns(allocate_bytes(int(starts[-1])), places, row_count)
