"""The files of a graph artifact."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import DTypeLike

from feedmill.runtime.arrays import Array
from feedmill.store.artifact import Artifact
from feedmill.store.draft import Draft

INDPTR, INDICES, WEIGHTS, ALIAS, NODES = ("indptr.npy", "indices.npy", "weights.npy", "_alias.npy", "nodes.parquet")


class Graph(NamedTuple):
    """Node i's neighbours are ``indices[indptr[i] : indptr[i + 1]]``, ascending."""

    indptr: Array
    indices: Array
    #: These two are empty if the graph has no weights.
    weights: Array
    alias: Array


def map_graph(artifact: Artifact) -> Graph:
    """Map a verified graph's files into memory."""

    def mapped(name: str) -> Array:
        return np.asarray(np.load(artifact.path / name, mmap_mode="r"))

    if artifact.details["weighted"]:
        return Graph(mapped(INDPTR), mapped(INDICES), mapped(WEIGHTS), mapped(ALIAS))
    weights, alias = np.empty(0, np.float32), np.empty((0, 3), np.uint32)
    weights.flags.writeable = alias.flags.writeable = False  # As if mapped, so one kernel serves both.
    return Graph(mapped(INDPTR), mapped(INDICES), weights, alias)


def read_node_ids(path: Path) -> pa.Array:
    with pq.ParquetFile(path) as file:
        return file.read()["id"].combine_chunks()


@contextmanager
def growing_array(draft: Draft, name: str, dtype: DTypeLike, *row_shape: int) -> Iterator[Callable[[Array], None]]:
    """Give a function that appends rows to a ``.npy`` file whose length is not known yet."""
    length = 0

    def write_header() -> None:
        # numpy pads the header so that the first dimension can grow in place.
        fields = {"descr": np.dtype(dtype).str, "fortran_order": False, "shape": (length, *row_shape)}
        np.lib.format.write_array_header_1_0(file, fields)

    def append(rows: Array) -> None:
        nonlocal length
        length += len(rows)
        file.write(rows.reshape(-1).data)

    with draft.create(name) as file:
        write_header()
        yield append
        file.seek(0)
        write_header()
