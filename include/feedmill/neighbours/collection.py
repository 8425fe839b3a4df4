"""The source as the search needs it, passed from the stage that reads it to the later ones.

A *query* is a key that gets neighbours, and a *candidate* is one that may be a neighbour. A *row* is a key's place in
the source. Either score is an inner product of the vectors here: for ``cosine`` they have a length of 1, and for
``link`` a candidate has its bias as one more value, where a query has a 1.
"""

import tempfile
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from feedmill.compute.arrays import Array, BoolArray, Float32Array, Int32Array, Int64Array, spans
from feedmill.errors import DataError, quote, setting
from feedmill.neighbours.links import link_bias, node_types_of
from feedmill.neighbours.settings import NeighbourSettings
from feedmill.runtime.context import Run
from feedmill.runtime.vector_readers import ColumnChoice, read_any_vectors
from feedmill.sources.values.ids import TEXT, unify

_KEYS = "keys"
_QUERIES = "queries"
_CANDIDATES = "candidates"

#: Rows are int32.
_MAX_KEYS = 2**31 - 1
_FLOAT_BYTES = 4
_COPIED_BYTES = 4 << 20
# Beside its text: a key's place among the queries and the candidates, its list in the index, and its marks.
_BYTES_PER_KEY = 40

# Shards divide the queries by blocks. The search is faster in a large one, where more queries share a list.
_WANTED_BLOCKS = 16
_MIN_BLOCK_ROWS = 1024
_MAX_BLOCK_BYTES = 32 << 20


class Queries(NamedTuple):
    rows: Int32Array
    vectors: Float32Array

    def take(self, picks: Array) -> "Queries":
        return Queries(self.rows[picks], self.vectors[picks])


@dataclass(frozen=True)
class Sizes:
    """How much the source holds."""

    queries: int
    candidates: int
    zero_vectors: int
    #: Of a vector as it is searched.
    width: int
    #: What the keys take in memory.
    key_bytes: int
    k: int

    @property
    def blocks(self) -> list[range]:
        """The queries' blocks. They depend on neither the threads nor the memory, and so an exact search does not."""
        wanted_rows = max(_MIN_BLOCK_ROWS, -(-self.queries // _WANTED_BLOCKS))
        return spans(self.queries, min(wanted_rows, max(1, _MAX_BLOCK_BYTES // self.query_bytes)))

    @property
    def query_bytes(self) -> int:
        """What a query takes, with the rows and the scores of its neighbours."""
        return _FLOAT_BYTES * (self.width + 2 * self.k)


def within(block: range, picks: Int64Array) -> Int64Array:
    """Return the places in a block of those of some queries that lie in it."""
    return picks[(picks >= block.start) & (picks < block.stop)] - block.start


def read_source(run: Run, settings: NeighbourSettings) -> Sizes:
    """Write the source's keys, queries and candidates as exchange files."""
    source = run.inputs["source"]
    node_types = node_types_of(source)
    bias = link_bias(run) if settings.score == "link" else None
    key_batches = []
    marks = []
    row_count = 0
    key_bytes = 0
    zero_vectors = 0
    with run.exchange.create(_QUERIES) as query_file, run.exchange.create(_CANDIDATES) as candidate_file:
        for keys, vectors in read_any_vectors(run, source, ColumnChoice(settings.key_column, settings.vector_column)):
            run.workers.raise_if_cancelled()
            is_query = _has_type(keys, settings.of, node_types)
            is_candidate = _has_type(keys, settings.among, node_types)
            if bias is None:
                queries, is_zero = _unit_vectors(vectors)
                candidates = queries
                zero_vectors += int(np.count_nonzero(is_zero & (is_query | is_candidate)))
                is_query &= ~is_zero
                is_candidate &= ~is_zero
            else:
                queries = np.column_stack([vectors, np.ones(len(keys), np.float32)])
                candidates = np.column_stack([vectors, bias[row_count : row_count + len(keys)]])
            query_file.write(queries[is_query].data)
            candidate_file.write(candidates[is_candidate].data)
            key_batches.append(keys)
            marks.append(np.column_stack([is_query, is_candidate]))

            row_count += len(keys)
            key_bytes += keys.nbytes + _BYTES_PER_KEY * len(keys)
            if row_count > _MAX_KEYS:
                raise DataError(f"The source has more than the limit of {_MAX_KEYS:,} keys.")
            run.memory.require(2 * key_bytes, f"Reading the first {row_count:,} keys")

    run.row_counter.raise_if_over_limit()
    run.row_counter.reading.skip("vectors of zeros, which have no cosine", zero_vectors)
    is_query, is_candidate = np.concatenate(marks).T
    all_keys = _joined(key_batches)
    _require_any(is_query, "of", settings.of, all_keys, zero_vectors)
    _require_any(is_candidate, "among", settings.among, all_keys, zero_vectors)
    table = pa.table({"key": all_keys, "is_query": is_query, "is_candidate": is_candidate})
    with run.exchange.create(_KEYS) as file, pa.ipc.new_stream(file, table.schema) as writer:
        writer.write_table(table)
    return Sizes(int(is_query.sum()), int(is_candidate.sum()), zero_vectors, queries.shape[1], key_bytes, settings.k)


def _has_type(keys: pa.Array, wanted: str | None, node_types: list[str]) -> BoolArray:
    # A graph of one type leaves its ids as they are.
    if wanted is None or node_types == [wanted]:
        return np.ones(len(keys), np.bool_)
    if pa.types.is_integer(keys.type):
        return np.zeros(len(keys), np.bool_)
    return np.array(pc.starts_with(keys, f"{wanted}:"))


def _unit_vectors(vectors: Float32Array) -> tuple[Float32Array, BoolArray]:
    """Return the vectors at a length of 1, and which of them are all zeros and so have no direction."""
    norms = np.sqrt(np.einsum("ij,ij->i", vectors, vectors, dtype=np.float64))
    is_zero = norms == 0
    norms[is_zero] = 1
    return (vectors / norms[:, None]).astype(np.float32), is_zero


def _joined(batches: list[pa.Array]) -> pa.Array:
    """Return all keys in one array. Text becomes strings, unless some of it is not UTF-8."""
    have_one_type = len({batch.type for batch in batches}) == 1
    keys = (pa.chunked_array(batches) if have_one_type else unify(batches)).combine_chunks()
    if keys.type == TEXT:
        with suppress(pa.ArrowInvalid):
            return keys.cast(pa.large_string())
    return keys


def _require_any(is_chosen: BoolArray, name: str, node_type: str | None, keys: pa.Array, zero_vectors: int) -> None:
    if is_chosen.any():
        return
    if node_type is None or (zero_vectors and _has_type(keys, node_type, []).any()):
        raise DataError("The vectors are all zeros, which have no cosine.")
    first, last = (quote(str(key.as_py())) for key in (keys[0], keys[-1]))
    raise DataError(
        f"{setting(name, node_type)} chooses the keys that start with {quote(f'{node_type}:')}, but there are none. "
        f"The first key is {first}, and the last is {last}."
    )


class Collection:
    """What ``read_source`` wrote. The keys are in memory, the candidates mapped, and the queries read by blocks."""

    def __init__(self, run: Run, sizes: Sizes) -> None:
        self.sizes = sizes
        with run.exchange.file(_KEYS).open() as file:
            table = pa.ipc.open_stream(file).read_next_batch()
        self.keys = table["key"]
        self.query_rows = np.flatnonzero(table["is_query"]).astype(np.int32)
        self.candidate_rows = np.flatnonzero(table["is_candidate"]).astype(np.int32)
        self.candidates = _mapped_copy(run, _CANDIDATES).reshape(-1, sizes.width)
        self._query_file = run.exchange.file(_QUERIES)

    def queries(self, block: range) -> Queries:
        row_bytes = _FLOAT_BYTES * self.sizes.width
        data = self._query_file.read(block.start * row_bytes, block.stop * row_bytes)
        vectors = np.frombuffer(data, np.float32).reshape(len(block), -1)
        return Queries(self.query_rows[block.start : block.stop], vectors)


def _mapped_copy(run: Run, name: str) -> Float32Array:
    """Map an exchange file's floats from a nameless copy, as the file itself may be remote, and has checksums in it."""
    exchanged = run.exchange.file(name)
    with tempfile.TemporaryFile(dir=run.draft.path) as copy:
        for span in spans(exchanged.size, _COPIED_BYTES):
            run.workers.raise_if_cancelled()
            copy.write(exchanged.read(span.start, span.stop))
        copy.flush()
        return np.asarray(np.memmap(copy, np.float32, "r"))
