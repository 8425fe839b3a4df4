"""Giving each id a node number. Ids are numbered in sorted order, so the order of the rows does not matter."""

import logging

import numpy as np
import pyarrow as pa

from feedmill.errors import DataError
from feedmill.graph.settings import MAX_NODES
from feedmill.runtime.arrays import Array
from feedmill.runtime.kernels import kernel
from feedmill.runtime.rejects import quote
from feedmill.runtime.workers import Workers
from feedmill.sources.ids import TEXT, cells_of, unify
from feedmill.sources.numbers import read_integers

log = logging.getLogger(__name__)


def number_nodes(batches: list[pa.Array], num_nodes: int | None, workers: Workers) -> tuple[pa.Array, list[Array]]:
    """Return node i's id at place i, and the batches as uint32 node numbers."""
    ids = unify(batches)
    if num_nodes is not None:
        return pa.array(np.arange(num_nodes)), [chunk.to_numpy() for chunk in ids.chunks]
    if ids.type == pa.uint32():
        chunks = [chunk.to_numpy() for chunk in ids.chunks]
        span = int(max(workers.map(np.max, chunks))) + 1
        if span <= min(2 * len(ids) + (1 << 16), MAX_NODES):
            return _number_dense(chunks, span, workers)
    return _number_sparse(ids, workers)


@kernel
def _mark(ids: Array, seen: Array) -> None:
    for id_ in ids:
        if not seen[id_]:  # Threads share the table, and a read does not take its cache line from the others.
            seen[id_] = True


def _number_dense(chunks: list[Array], span: int, workers: Workers) -> tuple[pa.Array, list[Array]]:
    seen = np.zeros(span, np.bool_)
    list(workers.map(lambda chunk: _mark(chunk, seen), chunks))
    if not seen.all():
        numbers = np.cumsum(seen, dtype=np.uint32) - np.uint32(1)
        chunks = list(workers.map(numbers.take, chunks))
    return pa.array(np.flatnonzero(seen)), chunks


def _number_sparse(ids: pa.ChunkedArray, workers: Workers) -> tuple[pa.Array, list[Array]]:
    import pyarrow.compute as pc

    encoded = ids.dictionary_encode()
    distinct = encoded.chunks[-1].dictionary
    if len(distinct) > MAX_NODES:
        raise DataError(f"The graph has {len(distinct):,} nodes, and the limit is {MAX_NODES:,}.")
    if ids.type == TEXT:
        is_integer = read_integers(*cells_of(distinct))[1]
        if 2 * is_integer.sum() >= len(distinct) > is_integer.sum():
            example = quote(distinct[int(is_integer.argmin())].as_py())
            log.warning("Most ids are integers, but %s is not, so all of them are kept as text.", example)
    order = pc.sort_indices(distinct).to_numpy()
    numbers = np.empty(len(order), np.uint32)
    numbers[order] = np.arange(len(order))
    kind = {TEXT: pa.string(), pa.uint32(): pa.int64()}.get(ids.type, ids.type)
    chunks = list(workers.map(lambda chunk: numbers.take(chunk.indices.to_numpy()), encoded.chunks))
    return distinct.take(order).cast(kind), chunks
