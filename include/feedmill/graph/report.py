"""The figures of a graph, of walks and of embeddings."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from feedmill.report import charts
from feedmill.report.figures import Figure, KindReport, Table, data_names
from feedmill.report.numbers import share, short
from feedmill.report.versions import Subject
from feedmill.store.artifact import Artifact

_SEARCHED_BYTES = 128 << 20
_SHOWN_NODES, _NEIGHBOURS = 6, 4
_MOST_BARS = 60


def degree_distribution(subject: Subject) -> Figure:
    stats = subject.artifact.stats
    counts = stats["degree_histogram"]
    # After degree 0, a bar counts the degrees from one power of two up to the next.
    spans = [f"{short(1 << power)}\N{EN DASH}{short((2 << power) - 1)}" for power in range(1, len(counts) - 1)]
    labels = ["0", "1", *spans][: len(counts)]
    caption = f"Nodes: {stats['nodes']:,}. Largest degree: {stats['max_degree']:,}. Dead ends: {stats['dead_ends']:,}."
    degree = "out-degree" if subject.artifact.details["directed"] else "degree"
    return Figure("Degree distribution", caption, charts.bars(labels, counts, degree, "nodes", log=True))


def walk_lengths(subject: Subject) -> Figure:
    steps, walks = np.array(subject.artifact.details["walk_lengths"]).T
    asked = subject.artifact.manifest.settings["walk_len"]
    counts, edges = np.histogram(steps, min(asked + 1, _MOST_BARS), (-0.5, asked + 0.5), weights=walks)
    whole = walks[steps == asked].sum() / walks.sum()
    caption = f"{share(whole)} of the walks take all {asked:,} steps. A walk ends sooner at a dead end."
    return Figure("Walk lengths", caption, charts.histogram(edges.tolist(), counts.tolist(), "steps", "walks"))


def coverage(subject: Subject) -> Figure:
    nodes, visited = subject.artifact.stats["nodes"], subject.artifact.stats["visited_nodes"]
    caption = f"The walks visit {visited:,} of {nodes:,} nodes."
    return Figure("Coverage", caption, charts.ring(visited, nodes))


def loss_curve(subject: Subject) -> Figure | None:
    if not (losses := subject.artifact.stats["loss"]):
        return None
    done = [100 * (stretch + 1) / len(losses) for stretch in range(len(losses))]
    caption = f"The mean loss of a pair went from {losses[0]:.3g} to {losses[-1]:.3g}."
    return Figure("Loss", caption, charts.line(done, losses, "% of the training", "loss"))


def nearest_neighbours(subject: Subject) -> Figure:
    table = pa.Table.from_batches(list(_first_vectors(subject.artifact)))
    keys = table["key"]
    vectors = table["vector"].combine_chunks().flatten().to_numpy().reshape(len(table), -1)
    norms = np.maximum(np.sqrt(np.einsum("ij,ij->i", vectors, vectors)), 1e-20)
    rows = []
    for node in np.unique(np.linspace(0, len(table) - 1, _SHOWN_NODES).astype(int)).tolist():
        cosines = vectors @ vectors[node] / norms / norms[node]
        nearest = [other for other in np.argsort(-cosines)[: _NEIGHBOURS + 1].tolist() if other != node]
        listed = ", ".join(f"{keys[other].as_py()} ({cosines[other]:.2f})" for other in nearest[:_NEIGHBOURS])
        rows.append([str(keys[node].as_py()), listed])
    total = subject.artifact.stats["vectors"]
    among = f", among the first {len(table):,} of {total:,} vectors" if len(table) < total else ""
    return Figure("Nearest neighbours", f"By cosine{among}.", table=Table(["Node", "Neighbours"], rows))


def _first_vectors(artifact: Artifact) -> Iterator[pa.RecordBatch]:
    room = _SEARCHED_BYTES
    batch_rows = max(1, room // 16 // (4 * artifact.stats["dim"]))
    for name in data_names(artifact):
        with artifact.open(name) as file:
            parquet = pq.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
            for batch in parquet.iter_batches(batch_rows, columns=["key", "vector"]):
                yield batch
                room -= batch.nbytes
                if room <= 0:
                    return


REPORTS = {
    "graph": KindReport("edges", "edges", [degree_distribution]),
    "walks": KindReport("walks", "walks", [walk_lengths, coverage]),
    "embeddings": KindReport("vectors", "vectors", [loss_curve, nearest_neighbours]),
}
