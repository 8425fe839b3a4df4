"""Ready-made walks in Parquet, ORC and Arrow files: a column of lists of ids, such as users' histories."""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from feedmill.compute.arrays import BoolArray, Int64Array, offsets_of
from feedmill.errors import DataError, question, quote, setting
from feedmill.graph.ids.columns import can_hold_ids, with_plain_type, without_nulls
from feedmill.graph.ids.id_lists import reject_lists
from feedmill.graph.walks.formats import ListFormat, PairFormat
from feedmill.sources.column_batch import ColumnBatch
from feedmill.sources.files import InputFile
from feedmill.sources.tables import find_columns
from feedmill.sources.values.arrow_numpy import numpy_view, valid_mask

_WALK = "walk"
_LIST_TYPES = (pa.ListType, pa.LargeListType, pa.FixedSizeListType, pa.ListViewType, pa.LargeListViewType)


def select_walk_column(name: str | None, file: InputFile, schema: pa.Schema) -> dict[str, str]:
    """Choose the column that ``walkpath_column`` names, or else a table's only column of lists."""
    field = _only_list_field(file, schema) if name is None else _named_field(file, schema, name)
    if not isinstance(field.type, _LIST_TYPES) or not _can_hold_walks(field.type):
        raise DataError(
            f"{file.url}: the column {quote(field.name)} holds {field.type}, "
            "where lists of integers or of text were expected. Cast it, or set walkpath_column."
        )
    return {_WALK: field.name}


def _can_hold_walks(list_type: pa.DataType) -> bool:
    # A part whose lists are all empty has no type for their items.
    return can_hold_ids(list_type.value_type) or pa.types.is_null(list_type.value_type)


def _named_field(file: InputFile, schema: pa.Schema, name: str) -> pa.Field:
    (position,) = find_columns(schema.names, [name])
    if position is None:
        raise DataError(f"{file.url} has no column {name!r}. It has: {quote(', '.join(schema.names))}.")
    return schema.field(position)


def _only_list_field(file: InputFile, schema: pa.Schema) -> pa.Field:
    if schema in (ListFormat.schema, PairFormat.schema):
        raise DataError(
            f"{file.url} was written by sample_walks, and holds node numbers where ids were expected. "
            'Train on that artifact as it is, or sample it with format="text".'
        )
    fields = [field for field in schema if isinstance(field.type, _LIST_TYPES)]
    if not fields:
        raise DataError(
            f"{file.url}: expected a column of lists, with a walk in each row, but found "
            f"{quote(', '.join(schema.names))}. Group the rows first, as SQL's list(item ORDER BY time) does."
        )
    if len(fields) > 1:
        doubt = f"the walks could be in any of the columns {quote(', '.join(field.name for field in fields))}"
        raise question(file.url, None, None, doubt, f"Set {setting('walkpath_column', fields[0].name)}, or another.")
    return fields[0]


class TableWalks(NamedTuple):
    """The lists of a batch. That of row r is ``ids[offsets[r] : offsets[r + 1]]``, and a null one is empty."""

    batch: ColumnBatch
    #: Integers or text. Some other value stands in for a null.
    ids: pa.Array
    is_null: BoolArray
    offsets: Int64Array

    @classmethod
    def of(cls, batch: ColumnBatch) -> Self:
        lists = batch.columns[_WALK]
        lengths = np.where(valid_mask(lists), numpy_view(lists.value_lengths()), 0)
        ids = lists.flatten()
        ids = ids.cast(pa.int64()) if pa.types.is_null(ids.type) or not len(ids) else with_plain_type(ids)
        return cls(batch, without_nulls(ids), ~valid_mask(ids), offsets_of(lengths))

    def reject(self, is_bad_id: BoolArray, describe: Callable[[int], str]) -> BoolArray | slice:
        """Reject each row that has a null or a bad id. Returns an index that removes all ids of those rows.

        :param describe: Says what is wrong with an id, given its place in ``ids``.
        """

        def describe_id(place: int) -> str:
            return "an id is null" if self.is_null[place] else describe(place)

        # Name the null first. The ids beside it may be unknown only because its row was rejected when ids were listed.
        has_null = np.diff(offsets_of(self.is_null)[self.offsets]) > 0
        is_bad = np.where(np.repeat(has_null, np.diff(self.offsets)), self.is_null, is_bad_id)
        return reject_lists(self.batch, self.offsets, is_bad, describe_id)
