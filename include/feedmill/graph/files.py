"""The files that graphs, walks and embeddings share: their names, the table of ids, and arrays that grow."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import DTypeLike

from feedmill.compute.arrays import Array
from feedmill.core.parquet_options import PLAIN_PARQUET
from feedmill.runtime.embedding_files import SEEN_INDICES_FILE, SEEN_INDPTR_FILE
from feedmill.store.draft import Draft

INDPTR_FILE = "indptr.npy"
INDICES_FILE = "indices.npy"
WEIGHTS_FILE = "weights.npy"
ALIAS_FILE = "_alias.bin"
NODES_FILE = "nodes.parquet"


class EdgeFiles(NamedTuple):
    """The names of the two arrays of some compressed sparse rows."""

    indptr: str
    indices: str


GRAPH_EDGES = EdgeFiles(INDPTR_FILE, INDICES_FILE)
#: A graph's edges, as the walks that were made with it keep them.
WALKED_EDGES = EdgeFiles("_indptr.npy", "_indices.npy")
SEEN_EDGES = EdgeFiles(SEEN_INDPTR_FILE, SEEN_INDICES_FILE)
HELD_OUT_EDGES = EdgeFiles("_holdout_indptr.npy", "_holdout_indices.npy")


def read_node_ids(source: Path | BinaryIO) -> pa.Array:
    """Return the ids in a table of nodes. Node i's id is item i."""
    with pq.ParquetFile(source) as file:
        return file.read()["id"].combine_chunks()


def write_node_ids(file: BinaryIO, slices: Iterable[pa.Array]) -> None:
    """Write a table of nodes from at least one slice of their ids."""
    tables = (pa.table({"id": ids}) for ids in slices)
    first = next(tables)
    with pq.ParquetWriter(file, first.schema, **PLAIN_PARQUET) as writer:
        writer.write_table(first)
        for table in tables:
            writer.write_table(table)


@contextmanager
def growing_array(draft: Draft, name: str, dtype: DTypeLike) -> Iterator[Callable[[Array], None]]:
    """Give a function that appends to a ``.npy`` file whose length is not known yet."""
    length = 0

    def write_header() -> None:
        # numpy pads the header so that the length can grow in place.
        fields = {"descr": np.dtype(dtype).str, "fortran_order": False, "shape": (length,)}
        np.lib.format.write_array_header_1_0(file, fields)

    def append(items: Array) -> None:
        nonlocal length
        length += len(items)
        file.write(items.data)

    with draft.create(name, local=True) as file:
        write_header()
        yield append
        file.seek(0)
        write_header()
