"""``train_embeddings``: a vector for each node that a walks artifact visits, by skip-gram with negative sampling."""

import logging

import numpy as np
import pyarrow as pa

from feedmill.compute.arrays import BoolArray, Float32Array, round_up, spans
from feedmill.compute.random_numbers import stream_key
from feedmill.core.workers import Workers
from feedmill.errors import DataError, SettingsError
from feedmill.graph.budget import budget_beside, workers_within
from feedmill.graph.corpus import Corpus
from feedmill.graph.ids.node_index import NodeIndex
from feedmill.graph.sampling import unigram_table
from feedmill.graph.settings import EmbeddingSettings
from feedmill.graph.train.checks import profile_of, replaced_keys, training_statistics
from feedmill.graph.train.matrices import LANES, aligned_zeros, set_random_rows
from feedmill.graph.train.skip_gram import SkipGramModel
from feedmill.graph.train.trainer import train_model
from feedmill.graph.train.vector_files import read_vectors, write_vectors
from feedmill.runtime.context import Context, Run
from feedmill.runtime.job import Job, Summary
from feedmill.runtime.stages import Reduce, Stage
from feedmill.store.address import SCHEME
from feedmill.store.artifact import Artifact

log = logging.getLogger(__name__)

# What a node takes: for each column, a float32 in both matrices; and its id, visits and negative-sampling entry.
_COLUMN_BYTES = 8
_NODE_TABLES_BYTES = 64
# How many random values a thread sets at once.
_CHUNK_VALUES = 1 << 24


class EmbeddingJob(Job[EmbeddingSettings, bool]):
    """Makes an embeddings artifact. Its plan is whether there are earlier vectors to start from."""

    kind = "embeddings"
    version = 1
    # The compiler chooses the order in which floats are added.
    libraries = ("numba", "pyarrow")
    own_inputs = ("init_from",)

    @classmethod
    def thread_bytes(cls, settings: EmbeddingSettings) -> int:
        """Writing takes the most: a batch of vectors, and Parquet's copies of it."""
        return 16 << 20

    @classmethod
    def plan(cls, settings: EmbeddingSettings, context: Context) -> bool:
        """Resolve ``init_from``. A nightly job may name itself there, and then finds nothing on its first run."""
        init_from = settings.init_from
        if init_from is None:
            return False
        own_address = context.name if context.partition is None else f"{context.name}/{context.partition}"
        if init_from == f"{SCHEME}{own_address}" and context.current_at_start is None:
            log.info("%s has no current version yet, so this first one starts from random vectors.", init_from)
            context.inputs.add_value("init_from", None)
            return False
        earlier = context.inputs.add_source("init_from", init_from).artifact("embeddings")
        _require_good_start(earlier, settings, context)
        if earlier.stats["dim"] != settings.dim:
            raise SettingsError(
                f"dim is {settings.dim}, but the vectors of {earlier} have {earlier.stats['dim']} values."
            )
        return True

    def stages(self) -> list[Stage]:
        return [Reduce("train", self.train)]

    def train(self, run: Run) -> Summary:
        """Train the model in memory, and write the vectors."""
        settings = self.settings
        walks = run.inputs["source"].artifact("walks")
        node_count = walks.stats["nodes"]
        width = round_up(settings.dim, LANES)
        model_bytes = node_count * (_COLUMN_BYTES * width + _NODE_TABLES_BYTES)
        run.memory.require(model_bytes, f"A model of {node_count:,} nodes")
        workers = workers_within(run, budget_beside(run, model_bytes, self.thread_bytes(settings)))

        corpus = Corpus(walks)
        run.row_counter.add(corpus.walk_count)
        visits = corpus.count_visits(workers)

        inputs = self._random_matrix(workers, node_count, width)
        outputs = aligned_zeros(node_count, width)
        is_carried_over = self._carry_over(run, corpus.ids, inputs, outputs)
        model = SkipGramModel(
            inputs=inputs.reshape(-1),
            outputs=outputs.reshape(-1),
            width=width,
            negative_table=unigram_table(visits),
            window=settings.win_size,
            negative_count=settings.neg_num,
        )
        result = train_model(workers, settings, model, corpus, epoch_centres=int(visits.sum()))
        if not result.pairs:
            raise DataError("No walk visits two different nodes, so there is nothing to learn from.")

        # Each of a node's two rows has random errors of its own, so their mean is a better vector than either.
        inputs += outputs
        inputs /= 2
        visited_nodes = np.flatnonzero(visits)
        vectors = inputs[:, : settings.dim]
        write_vectors(run, workers, corpus.ids, vectors, visited_nodes)
        stats = {
            "vectors": len(visited_nodes),
            "unvisited_nodes": node_count - len(visited_nodes),
            "carried_over": int(np.count_nonzero(is_carried_over[visited_nodes])),
            "dim": settings.dim,
            "pairs": result.pairs,
            "loss": result.loss_curve,
        }
        statistics = training_statistics(settings, stats, corpus.walk_count, profile_of(vectors, visited_nodes))
        return Summary(stats, statistics=[*statistics, replaced_keys(run, corpus.ids, has_vector=visits > 0)])

    def _random_matrix(self, workers: Workers, node_count: int, width: int) -> Float32Array:
        matrix = aligned_zeros(node_count, width)
        key = stream_key(self.settings.seed, "vectors")

        def fill(nodes: range) -> None:
            set_random_rows(key, nodes.start, self.settings.dim, matrix[nodes.start : nodes.stop])

        for _ in workers.map(fill, spans(node_count, max(1, _CHUNK_VALUES // width))):
            pass
        return matrix

    def _carry_over(self, run: Run, ids: pa.Array, inputs: Float32Array, outputs: Float32Array) -> BoolArray:
        """Start the nodes that have an earlier vector from it, and return which those are."""
        is_carried_over = np.zeros(len(ids), np.bool_)
        has_earlier_vectors = self.planned
        if not has_earlier_vectors:
            return is_carried_over
        earlier = run.inputs["init_from"].artifact("embeddings")
        dim = self.settings.dim
        index = NodeIndex(ids)
        for earlier_ids, earlier_vectors in read_vectors(earlier):
            run.workers.raise_if_cancelled()
            found = index.find_ids(earlier_ids)
            is_known = found >= 0
            nodes = found[is_known]
            vectors = earlier_vectors[is_known]
            # The random start stays on top, as two equal rows could not learn to differ.
            inputs[nodes, :dim] += vectors
            outputs[nodes, :dim] = vectors
            is_carried_over[nodes] = True
        if not is_carried_over.any():
            raise DataError(f"{earlier} has none of the walks' ids. Leave init_from out to start afresh.")
        return is_carried_over


def _require_good_start(earlier: Artifact, settings: EmbeddingSettings, context: Context) -> None:
    """Raise SettingsError if ``init_from`` would let a version that is not good shape one that becomes current.

    A name always gives its current version. But a reference, as the last run has left it, or a uri can be of any.
    """
    published = context.store.history(earlier.name, earlier.partition).find(earlier.version)
    if published is None or published.status in ("current", "past"):
        return
    is_refused = published.status in ("rejected", "rolled_back")
    if not is_refused and earlier.name != context.name:
        return  # Another task has staged it for this one, as it could any source.
    if context.store.history(context.name, context.partition).would_become_current(
        context.store.producer, settings.stage
    ):
        raise SettingsError(
            f"init_from is {earlier}, whose status is {published.status}. Promote it, or leave out its version, "
            "so that training goes on from the current one."
        )
