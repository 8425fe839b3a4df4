"""What embeddings know of their graph: the node types, each node's popularity, and its edges."""

from typing import NamedTuple, Self

import numpy as np

from feedmill.compute.arrays import Array, Float32Array, Int32Array, Int64Array
from feedmill.errors import SettingsError, setting
from feedmill.neighbours.settings import NeighbourSettings
from feedmill.runtime.context import Context
from feedmill.runtime.embedding_files import LINK_BIAS_FILE, SEEN_INDICES_FILE, SEEN_INDPTR_FILE
from feedmill.runtime.vector_readers import kind_of
from feedmill.sources.origins import Source


class SeenEdges(NamedTuple):
    """Row r has edges to the rows ``indices[indptr[r] : indptr[r + 1]]``, which ascend."""

    #: Both are empty without ``unseen``.
    indptr: Int64Array
    indices: Int32Array

    @classmethod
    def of(cls, settings: NeighbourSettings, context: Context) -> Self:
        if not settings.unseen:
            # Read-only, as mapped arrays are, so that numba compiles one kernel for both.
            return cls(np.frombuffer(b"", np.int64), np.frombuffer(b"", np.int32))
        return cls(_mapped(context, SEEN_INDPTR_FILE), _mapped(context, SEEN_INDICES_FILE))

    def counts(self, rows: Int32Array) -> Int64Array:
        """Return how many edges each of some rows has."""
        if not len(self.indptr):
            return np.zeros(len(rows), np.int64)
        return self.indptr[rows + 1] - self.indptr[rows]


def link_bias(context: Context) -> Float32Array:
    """Return what each row adds to the score of a link to it."""
    return _mapped(context, LINK_BIAS_FILE)


def node_types_of(source: Source) -> list[str]:
    """Return the setting ``node_types`` of the graph that a source was trained on, if it had one."""
    if kind_of(source) != "embeddings":
        return []
    return source.artifact("embeddings").details.get("node_types") or []


def check_source(settings: NeighbourSettings, source: Source) -> None:
    """Raise SettingsError if the settings need something that the source does not have."""
    if kind_of(source) in ("graph", "walks"):
        raise SettingsError("A graph and its walks have no vectors. Give the artifact of train_embeddings instead.")
    if settings.score == "link":
        _require_file(source, LINK_BIAS_FILE, setting("score", "link"), "each node's popularity")
    if settings.unseen:
        _require_file(source, SEEN_INDPTR_FILE, setting("unseen", True), "the graph's edges")
    types = node_types_of(source)
    if settings.score == "link" and len(set(types)) > 1 and None in (settings.of, settings.among):
        raise SettingsError(
            f"The nodes are of two types, {types[0]} and {types[1]}. Say which links to rank, as with "
            f"{setting('of', types[0])} and {setting('among', types[1])}."
        )
    if kind_of(source) in ("embeddings", "params") and (settings.key_column, settings.vector_column) != (None, None):
        raise SettingsError("Embeddings and tables have no columns to choose. Leave key_column and vector_column out.")


def _require_file(source: Source, name: str, wish: str, content: str) -> None:
    if kind_of(source) != "embeddings":
        raise SettingsError(f"{wish} needs {content}, so the source must be one artifact of train_embeddings.")
    embeddings = source.artifact("embeddings")
    if embeddings.has(name):
        return
    if embeddings.has(LINK_BIAS_FILE):
        raise SettingsError(f"{wish} needs {content}, but {embeddings} was trained on walks that came with no graph.")
    raise SettingsError(f"{wish} needs {content}, which {embeddings} lacks, as release 0.1.0 made it. Train again.")


def _mapped(context: Context, name: str) -> Array:
    path = context.inputs["source"].artifact("embeddings").file(name, context.workers.raise_if_cancelled)
    return np.asarray(np.load(path, mmap_mode="r"))
