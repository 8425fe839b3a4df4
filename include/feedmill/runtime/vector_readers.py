"""Reads the keys and vectors of any source, with the reader that some family has for its kind."""

import importlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from feedmill.compute.arrays import Float32Array
from feedmill.runtime.context import Run
from feedmill.runtime.embedding_files import read_vectors
from feedmill.sources.origins import Source

#: The kind of a source that is files, several artifacts, or an artifact whose kind has no reader of its own.
ROWS = "rows"


class VectorBatch(NamedTuple):
    """Some keys, which no other batch has, and their vectors, which are finite and have one width."""

    #: Where batches differ in their type, they are from ``sources.values.ids.read_ids``.
    keys: pa.Array
    vectors: Float32Array


class ColumnChoice(NamedTuple):
    """The settings ``key_column`` and ``vector_column``."""

    key: str | int | None
    vector: str | int | None


#: It also counts the rows. A family's ``vectors.py`` has ``VECTOR_READERS``, which maps kinds to such functions.
VectorReader = Callable[[Run, Source, ColumnChoice], Iterator[VectorBatch]]


def kind_of(source: Source) -> str:
    """Return the kind of the one artifact that a source is, or else ``ROWS``."""
    first, *others = source.origins
    return first.artifact.kind if first.artifact and not others else ROWS


def read_any_vectors(run: Run, source: Source, columns: ColumnChoice) -> Iterator[VectorBatch]:
    """Yield a source's vectors. Embeddings keep the order of their rows, by which their side files go."""
    kind = kind_of(source)
    if kind == "embeddings":
        return _read_embeddings(run, source)
    readers: dict[str, VectorReader] = {}
    for file in Path(__file__).parents[1].glob("*/vectors.py"):
        readers |= importlib.import_module(f"feedmill.{file.parent.name}.vectors").VECTOR_READERS
    return readers.get(kind, readers[ROWS])(run, source, columns)


def _read_embeddings(run: Run, source: Source) -> Iterator[VectorBatch]:
    for keys, vectors in read_vectors(source.artifact("embeddings")):
        run.row_counter.add(len(keys))
        yield VectorBatch(keys, vectors)
