"""Reads all that a mapped table serves, in batches."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from feedmill.compute.arrays import Float32Array, UInt32Array, UInt64Array, spans
from feedmill.params.records import Records
from feedmill.params.table.lookup import read_matrix
from feedmill.params.table.mapped_table import MappedTable
from feedmill.params.table.measuring import LocatedValues
from feedmill.params.table.sst_reader import read_records


class Batch(NamedTuple):
    """Some keys of a table and their vectors. ``get(keys, slots)`` would give ``values``."""

    keys: UInt64Array | list[str]
    slots: UInt32Array
    values: Float32Array


def scan(table: MappedTable, batch_size: int) -> Iterator[Batch]:
    """Yield each key once, in batches of at most ``batch_size``. It keeps no list of the keys that it has seen."""
    with table.artifact.lease():
        for records in _served_records(table):
            for span in spans(records.rows, batch_size):
                yield _batch_of(table, records.select(slice(span.start, span.stop)))


def _served_records(table: MappedTable) -> Iterator[Records]:
    """Yield the rows of each layer whose key no later layer has replaced or deleted."""
    for level, layer in enumerate(table.layout.layers):
        for file in layer.files:
            for records in read_records(table.artifact.path / file.name, file.rows):
                is_served = (records.value_sizes() > 0) & ~table.has_rows_above(level, records)
                yield records.select(is_served)


def _batch_of(table: MappedTable, records: Records) -> Batch:
    values = read_matrix(*LocatedValues.of(records), table.layout.dim, table.layout.value_format.item_size)
    if table.layout.key_kind == "feasign":
        keys = records.feasign_keys()
        return Batch(keys["feasign"].astype(np.uint64), keys["slot"].astype(np.uint32), values)
    texts = [records.key(row).decode("utf-8", "surrogateescape") for row in range(records.rows)]
    return Batch(texts, np.zeros(records.rows, np.uint32), values)
