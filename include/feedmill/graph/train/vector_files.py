"""Reads and writes the parts of an embeddings artifact."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from feedmill.compute.arrays import Float32Array, Int64Array, spans
from feedmill.core.parquet_options import PLAIN_PARQUET
from feedmill.core.workers import Workers
from feedmill.graph.train.trainer import divergence_error
from feedmill.runtime.context import Run
from feedmill.store.artifact import Artifact

# Counted in float32s.
_PART_VALUES = 1 << 24
_BATCH_VALUES = 1 << 20


def read_vectors(artifact: Artifact) -> Iterator[tuple[pa.Array, Float32Array]]:
    """Yield batches of ids, each with the matrix of their vectors."""
    dim = artifact.stats["dim"]
    for path in artifact.data_files:
        with pq.ParquetFile(path) as file:
            for batch in file.iter_batches(max(1, _BATCH_VALUES // dim)):
                yield batch["key"], batch["vector"].flatten().to_numpy().reshape(-1, dim)


def read_keys(artifact: Artifact) -> Iterator[pa.Array]:
    """Yield batches of a verified artifact's ids, without fetching their vectors."""
    for record in artifact.manifest.files:
        if record.role == "data":
            with artifact.open(record.path) as stream, pq.ParquetFile(stream) as file:
                for batch in file.iter_batches(columns=["key"], use_threads=False):
                    yield batch["key"]


def write_vectors(run: Run, workers: Workers, ids: pa.Array, vectors: Float32Array, nodes: Int64Array) -> None:
    """Write the ids and the vectors of some nodes. Raises DataError if one of those is not finite."""
    dim = vectors.shape[1]
    schema = pa.schema({"key": ids.type, "vector": pa.list_(pa.float32(), dim)})

    def write_part(part: tuple[str, range]) -> None:
        name, span = part
        part_nodes = nodes[span.start : span.stop]
        with run.draft.create(name) as file, pq.ParquetWriter(file, schema, **PLAIN_PARQUET) as writer:
            for batch in spans(len(part_nodes), max(1, _BATCH_VALUES // dim)):
                batch_nodes = part_nodes[batch.start : batch.stop]
                values = vectors[batch_nodes].ravel()
                if not np.isfinite(values).all():
                    raise divergence_error()
                columns = [ids.take(batch_nodes), pa.FixedSizeListArray.from_arrays(values, dim)]
                writer.write(pa.record_batch(columns, schema=schema))

    parts = [(run.next_part(".parquet"), span) for span in spans(len(nodes), max(1, _PART_VALUES // dim))]
    for _ in workers.map_with_progress("Writing vectors", write_part, parts, "parts"):
        pass
