"""Reads and writes the parts of an embeddings artifact."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from feedmill.compute.arrays import Float32Array, spans
from feedmill.core.parquet_options import PLAIN_PARQUET
from feedmill.core.workers import Workers
from feedmill.graph.train.trainer import divergence_error
from feedmill.runtime.context import Run
from feedmill.store.artifact import Artifact

# Counted in float32s.
_PART_VALUES = 1 << 24
_BATCH_VALUES = 1 << 20


def read_keys(artifact: Artifact) -> Iterator[pa.Array]:
    """Yield batches of a verified artifact's ids, without fetching their vectors."""
    for record in artifact.manifest.files:
        if record.role == "data":
            with artifact.open(record.path) as stream, pq.ParquetFile(stream) as file:
                for batch in file.iter_batches(columns=["key"], use_threads=False):
                    yield batch["key"]


def write_vectors(run: Run, workers: Workers, ids: pa.Array, vectors: Float32Array) -> None:
    """Write some ids and their vectors. Raises DataError if one of those is not finite."""
    dim = vectors.shape[1]
    schema = pa.schema({"key": ids.type, "vector": pa.list_(pa.float32(), dim)})

    def write_part(part: tuple[str, range]) -> None:
        name, span = part
        with run.draft.create(name) as file, pq.ParquetWriter(file, schema, **PLAIN_PARQUET) as writer:
            for batch in spans(len(span), max(1, _BATCH_VALUES // dim)):
                rows = slice(span.start + batch.start, span.start + batch.stop)
                values = vectors[rows].ravel()
                if not np.isfinite(values).all():
                    raise divergence_error()
                columns = [ids[rows], pa.FixedSizeListArray.from_arrays(values, dim)]
                writer.write(pa.record_batch(columns, schema=schema))

    parts = [(run.next_part(".parquet"), span) for span in spans(len(ids), max(1, _PART_VALUES // dim))]
    for _ in workers.map_with_progress("Writing vectors", write_part, parts, "parts"):
        pass
