import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from feedmill.errors import DataError
from feedmill.graph.alias import sampler_of
from feedmill.graph.corpus import Corpus, Walks, in_batches
from feedmill.graph.settings import EmbeddingSettings
from feedmill.graph.skipgram import Model, start_vectors, train
from feedmill.runtime.arrays import Array, spans
from feedmill.runtime.draws import stream_key
from feedmill.runtime.job import Job, Run, Summary
from feedmill.runtime.workers import Progress
from feedmill.sources.tables import PLAIN_PARQUET

# Multiplications in one chunk: a few hundredths of a second.
_CHUNK_WORK = 1 << 27
_PART_VALUES = 1 << 24
_LOSS_POINTS = 20
_CACHE_LINE = 64


def _aligned_zeros(rows: int, dim: int) -> Array:
    """Rows that start on a cache line load faster, and two threads do not fight over one line."""
    memory = np.zeros(4 * rows * dim + _CACHE_LINE, np.uint8)
    start = -memory.ctypes.data % _CACHE_LINE
    return memory[start : start + 4 * rows * dim].view(np.float32).reshape(rows, dim)


class EmbeddingJob(Job[EmbeddingSettings]):
    kind = "embeddings"

    def build(self, run: Run) -> Summary:
        settings, artifact = self.settings, self.source.artifact("walks")
        corpus = Corpus(artifact)
        nodes = len(corpus.ids)
        run.require_memory(nodes * (8 * settings.dim + 32), f"A model of {nodes:,} nodes")
        run.rejects.add(artifact.stats["walks"])
        visits = np.zeros(nodes, np.int64)
        for counts in run.workers.stage("Counting visits", corpus.count_visits, corpus.parts, "parts"):
            visits += counts
        vectors, outputs = _aligned_zeros(nodes, settings.dim), _aligned_zeros(nodes, settings.dim)
        key = stream_key(settings.seed, "vectors")
        rows = spans(nodes, max(1, _PART_VALUES // settings.dim))
        list(run.workers.map(lambda span: start_vectors(key, span.start, vectors[span.start : span.stop]), rows))
        model = Model(vectors, outputs, sampler_of(visits**0.75), settings.win_size)
        losses, pairs = self._train(run, corpus, model, int(visits.sum()) * settings.epochs)
        if not pairs.any():
            raise DataError("No walk visits two different nodes, so there is nothing to learn from.")
        visited = np.flatnonzero(visits)
        self._write(run, corpus.ids, vectors, visited)
        stats = {
            "vectors": len(visited),
            "unvisited_nodes": nodes - len(visited),
            "dim": settings.dim,
            "pairs": int(pairs.sum()),
            "loss": (losses[pairs > 0] / pairs[pairs > 0]).round(4).tolist(),
        }
        return Summary(stats)

    def _train(self, run: Run, corpus: Corpus, model: Model, total: int) -> tuple[Array, Array]:
        """Return the summed loss and the count of pairs, for each stretch of the training."""
        settings = self.settings
        key = stream_key(settings.seed, "training")
        work_per_node = settings.dim * settings.win_size * (1 + settings.neg_num)
        chunk_nodes = max(1, min(_CHUNK_WORK // work_per_node, total // (4 * _LOSS_POINTS)))

        parts = run.workers.map(corpus.read, corpus.parts * settings.epochs)
        chunks = in_batches(parts, lambda part: max(1, chunk_nodes * (len(part.offsets) - 1) // len(part.nodes)))

        def learn(chunk: tuple[Walks, int]) -> tuple[int, int, float, int]:
            walks, seen = chunk
            targets = np.empty(1 + settings.neg_num, np.uint32)
            work = np.empty(len(targets) + settings.dim, np.float32)
            loss, pairs = train(model, walks, key, seen, settings.learning_rate, 1 / total, targets, work)
            return seen, int(walks.offsets[-1] - walks.offsets[0]), loss, pairs

        losses, pairs = np.zeros(_LOSS_POINTS), np.zeros(_LOSS_POINTS, np.int64)
        progress = Progress("Training", total, "nodes")
        for seen, size, chunk_loss, chunk_pairs in run.workers.map(learn, chunks):
            losses[seen * _LOSS_POINTS // total] += chunk_loss
            pairs[seen * _LOSS_POINTS // total] += chunk_pairs
            progress.advance(size)
        progress.finish()
        return losses, pairs

    def _write(self, run: Run, ids: pa.Array, vectors: Array, nodes: Array) -> None:
        def write_part(numbered: tuple[int, range]) -> None:
            number, span = numbered
            chosen = nodes[span.start : span.stop]
            values = vectors[chosen].ravel()
            if not np.isfinite(values).all():
                raise DataError("Training diverged: a vector is not finite. Lower learning_rate.")
            column = pa.FixedSizeListArray.from_arrays(values, self.settings.dim)
            with run.draft.create(f"part-{number:05d}.parquet") as file:
                pq.write_table(pa.table({"key": ids.take(chosen), "vector": column}), file, **PLAIN_PARQUET)

        parts = list(enumerate(spans(len(nodes), max(1, _PART_VALUES // self.settings.dim))))
        list(run.workers.stage("Writing vectors", write_part, parts, "parts"))
