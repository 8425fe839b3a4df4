"""Reads a field of a list of structs, such as ``history.item``, as a list."""

import pyarrow as pa

from feedmill.compute.arrays import offsets_of
from feedmill.sources.tables import find_columns, flat_column_names, flatten_structs
from feedmill.sources.values.arrow_numpy import arrow_view, numpy_view, valid_mask


def find_sources(schema: pa.Schema, names: list[str]) -> list[str | None]:
    """Return the column that holds each name, as the schema spells it: its own, a list of structs, or None."""
    present = flat_column_names(schema)
    sources = {name: name for name in present}
    if None in find_columns(present, names):
        for field in flatten_structs(pa.Table.from_batches([], schema)).schema:
            if _is_struct_list(field.type):
                inner_names = flat_column_names(pa.schema({field.name: field.type.value_type}))
                sources = dict.fromkeys(inner_names, field.name) | sources
    holders = list(sources.values())
    return [None if place is None else holders[place] for place in find_columns(list(sources), names)]


def column_in(source: pa.Array, name: str) -> pa.Array:
    """Return the column of a name, given the one that ``find_sources`` has found for it."""
    if not _is_struct_list(source.type):
        return source
    fields = flatten_structs(pa.table({"": source.flatten()}))
    endings = [name[position:] for position, character in enumerate(name) if character == "."]
    places = [place for place in find_columns(fields.column_names, endings) if place is not None]
    if not places:
        return source  # The list itself was named, which the encoder refuses.
    lengths = numpy_view(source.value_lengths()) * valid_mask(source)
    return pa.LargeListArray.from_arrays(arrow_view(offsets_of(lengths)), fields.column(places[0]).combine_chunks())


def _is_struct_list(data_type: pa.DataType) -> bool:
    is_list = isinstance(data_type, pa.ListType | pa.LargeListType | pa.FixedSizeListType)
    return is_list and pa.types.is_struct(data_type.value_type)
