"""``train_embeddings``: a vector for each node that a walks artifact visits, by skip-gram with negative sampling."""

import numpy as np

from feedmill.compute.arrays import Float32Array, Int64Array, round_up, spans
from feedmill.compute.random_numbers import stream_key
from feedmill.core.workers import Workers
from feedmill.errors import DataError
from feedmill.graph.budget import budget_beside, workers_within
from feedmill.graph.corpus import Corpus
from feedmill.graph.sampling import link_bias, unigram_table
from feedmill.graph.settings import EmbeddingSettings
from feedmill.graph.train.checks import profile_of, replaced_keys, training_statistics
from feedmill.graph.train.edge_files import write_edges
from feedmill.graph.train.evaluation.ranking import LinkScores
from feedmill.graph.train.evaluation.tasks import evaluate, first_steps, link_ends
from feedmill.graph.train.matrices import LANES, aligned_zeros, set_random_rows
from feedmill.graph.train.rows import VectorRows
from feedmill.graph.train.skip_gram import SkipGramModel, decays_of
from feedmill.graph.train.trainer import TrainingResult, train_model
from feedmill.graph.train.vector_files import write_vectors
from feedmill.graph.train.warm_start import WarmStart, plan_warm_start
from feedmill.runtime.context import Context, Run
from feedmill.runtime.embedding_files import LINK_BIAS_FILE
from feedmill.runtime.job import Job, Summary
from feedmill.runtime.stages import Reduce, Stage
from feedmill.sources.values.arrow_numpy import arrow_view

# What a node takes: for each column, a float32 in both matrices; and its id, visits, decay and negative-sampling entry.
_COLUMN_BYTES = 8
_NODE_TABLES_BYTES = 64
# How many random values a thread sets at once.
_CHUNK_VALUES = 1 << 24


class EmbeddingJob(Job[EmbeddingSettings, bool]):
    """Makes an embeddings artifact. Its plan is whether there are earlier vectors to start from."""

    kind = "embeddings"
    version = 2
    # The compiler chooses the order in which floats are added.
    libraries = ("numba", "pyarrow")
    own_inputs = ("init_from",)

    @classmethod
    def thread_bytes(cls, settings: EmbeddingSettings) -> int:
        """Writing takes the most: a batch of vectors, and Parquet's copies of it."""
        return 16 << 20

    @classmethod
    def plan(cls, settings: EmbeddingSettings, context: Context) -> bool:
        return plan_warm_start(settings, context)

    def stages(self) -> list[Stage]:
        return [Reduce("train", self.train)]

    def train(self, run: Run) -> Summary:
        """Train the model in memory, write the vectors, and score them."""
        settings = self.settings
        walks = run.inputs["source"].artifact("walks")
        node_count = walks.stats["nodes"]
        model_bytes = node_count * (_COLUMN_BYTES * round_up(settings.dim, LANES) + _NODE_TABLES_BYTES)
        run.memory.require(model_bytes, f"A model of {node_count:,} nodes")
        workers = workers_within(run, budget_beside(run, model_bytes, self.thread_bytes(settings)))

        corpus = Corpus(walks)
        run.row_counter.add(corpus.walk_count)
        visits = corpus.count_visits(workers)
        matrix, result, start = self._fit(run, workers, corpus, visits)

        if walks.details.get("ready_made"):
            # A node that is always alone is trained only as a negative, which makes all such nodes look alike.
            visits[~corpus.find_paired_nodes(workers)] = 0
        rows = VectorRows(visits)
        keys = corpus.ids.take(arrow_view(rows.nodes))
        link = LinkScores(rows.compact(matrix), link_bias(visits[rows.nodes]))
        vectors = link.vectors[:, : settings.dim]
        write_vectors(run, workers, keys, vectors)
        with run.draft.create(LINK_BIAS_FILE) as file:
            np.lib.format.write_array(file, link.bias)
        edges = write_edges(run, workers, walks, rows, start)

        details = {name: walks.details.get(name) for name in ("node_types", "ready_made")}
        steps = first_steps(workers, corpus, rows)
        stats = {
            "vectors": len(rows),
            "unvisited_nodes": node_count - len(rows),
            "carried_over": 0 if start is None else int(np.count_nonzero(start.earlier_rows[rows.nodes] >= 0)),
            "dim": settings.dim,
            "pairs": result.pairs,
            "loss": result.loss_curve,
            **evaluate(workers, link, steps, edges, link_ends(keys, details["node_types"]), result.pairs),
        }
        statistics = training_statistics(settings, stats, corpus.walk_count, profile_of(vectors))
        return Summary(stats, details, [*statistics, replaced_keys(run, keys)])

    def _fit(
        self, run: Run, workers: Workers, corpus: Corpus, visits: Int64Array
    ) -> tuple[Float32Array, TrainingResult, WarmStart | None]:
        """Train a model, and return a padded vector for each node. The other half of its memory is then free."""
        settings = self.settings
        width = round_up(settings.dim, LANES)
        inputs = self._random_matrix(workers, len(visits), width)
        outputs = aligned_zeros(len(visits), width)
        has_earlier_vectors = self.planned
        start = WarmStart.carry_over(run, settings, corpus.ids, inputs, outputs) if has_earlier_vectors else None
        model = SkipGramModel(
            inputs=inputs.reshape(-1),
            outputs=outputs.reshape(-1),
            width=width,
            negative_table=unigram_table(visits),
            window=settings.win_size,
            negative_count=settings.neg_num,
            decays=decays_of(visits, settings.weight_decay),
        )
        result = train_model(workers, settings, model, corpus, epoch_centres=int(visits.sum()))
        if not result.pairs:
            raise DataError("No walk visits two different nodes, so there is nothing to learn from.")

        # Each of a node's two rows has random errors of its own, so their mean is a better vector than either.
        inputs += outputs
        inputs /= 2
        return inputs, result, start

    def _random_matrix(self, workers: Workers, node_count: int, width: int) -> Float32Array:
        matrix = aligned_zeros(node_count, width)
        key = stream_key(self.settings.seed, "vectors")

        def fill(nodes: range) -> None:
            set_random_rows(key, nodes.start, self.settings.dim, matrix[nodes.start : nodes.stop])

        for _ in workers.map(fill, spans(node_count, max(1, _CHUNK_VALUES // width))):
            pass
        return matrix
