"""The files of an embeddings artifact, which one family writes and another searches.

The parts have the columns ``key`` and ``vector``. The side files go by row number, counted through all the parts.
Embeddings of release 0.1.0 have no side files.
"""

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.parquet as pq

from feedmill.compute.arrays import Float32Array
from feedmill.store.artifact import Artifact

#: A float32 for each row. The score of a link from row q to row c is ``vector[q] @ vector[c] + bias[c]``.
LINK_BIAS_FILE = "_link_bias.npy"
#: The rows that each row has an edge to, held out or not, in compressed sparse rows: int64 offsets, and int32 row
#: numbers that ascend within a row. Walks that came with no graph give neither file.
SEEN_INDPTR_FILE = "_seen_indptr.npy"
SEEN_INDICES_FILE = "_seen_indices.npy"

_BATCH_VALUES = 1 << 20


def read_vectors(artifact: Artifact) -> Iterator[tuple[pa.Array, Float32Array]]:
    """Yield batches of ids, each with the matrix of their vectors."""
    dim = artifact.stats["dim"]
    for path in artifact.data_files:
        with pq.ParquetFile(path, pre_buffer=False) as file:  # Buffering would hold the whole part.
            for batch in file.iter_batches(max(1, _BATCH_VALUES // dim), use_threads=False):
                yield batch["key"], batch["vector"].flatten().to_numpy().reshape(-1, dim)
