"""The figures of a graph, of walks and of embeddings."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from feedmill.report import charts
from feedmill.report.checks import series_label
from feedmill.report.figures import Figure, FigureTable, KindReport, Numeral, data_names
from feedmill.report.numbers import percentage, short
from feedmill.report.versions import Subject
from feedmill.store.artifact import Artifact

_MOST_BARS = 60
_LINK_SCORES = ("link_auc", "popularity_auc", "recall_at_20", "popularity_recall_at_20")

_SHOWN_NODES = 6
_SHOWN_NEIGHBOURS = 4
# Neighbours are searched for among this much of the vectors, which is read in so many batches.
_SEARCHED_BYTES = 128 << 20
_SEARCHED_BATCHES = 16
_READ_BUFFER_BYTES = 1 << 20
# It spares a vector of zeros a division by zero.
_LEAST_NORM = 1e-20


def degree_distribution(subject: Subject) -> Figure:
    """Show how many nodes have each degree, in classes that double."""
    stats = subject.artifact.stats
    counts = stats["degree_histogram"]
    labels = [_degree_class_label(bits) for bits in range(len(counts))]
    caption = f"Nodes: {stats['nodes']:,}. Largest degree: {stats['max_degree']:,}. Dead ends: {stats['dead_ends']:,}."
    axis = "out-degree" if subject.artifact.details["directed"] else "degree"
    return Figure("Degree distribution", caption, charts.bars(labels, counts, axis, "nodes", log=True))


def _degree_class_label(bits: int) -> str:
    """Name the degrees that have so many bits."""
    if bits <= 1:
        return str(bits)
    lowest = 2 ** (bits - 1)
    highest = 2**bits - 1
    return f"{short(lowest)}\N{EN DASH}{short(highest)}"


def walk_lengths(subject: Subject) -> Figure:
    """Show how many walks have each count of steps."""
    steps, walks = np.array(subject.artifact.details["walk_lengths"]).T
    walk_len = subject.artifact.manifest.settings["walk_len"]
    counts, edges = np.histogram(steps, min(walk_len + 1, _MOST_BARS), (-0.5, walk_len + 0.5), weights=walks)
    full_length = percentage(walks[steps == walk_len].sum() / walks.sum())
    caption = f"{full_length} of the walks take all {walk_len:,} steps. A walk ends sooner at a dead end."
    return Figure("Walk lengths", caption, charts.histogram(edges.tolist(), counts.tolist(), "steps", "walks"))


def coverage(subject: Subject) -> Figure:
    """Show how many of the nodes the walks visit."""
    nodes = subject.artifact.stats["nodes"]
    visited = subject.artifact.stats["visited_nodes"]
    caption = f"The walks visit {visited:,} of {nodes:,} nodes."
    return Figure("Coverage", caption, charts.ring(visited, nodes))


def loss_curve(subject: Subject) -> Figure | None:
    """Show the loss over the training, if any was measured."""
    losses = subject.artifact.stats["loss"]
    if not losses:
        return None
    percent_done = [100 * (point + 1) / len(losses) for point in range(len(losses))]
    caption = f"The mean loss of a pair went from {losses[0]:.3g} to {losses[-1]:.3g}."
    return Figure("Loss", caption, charts.line(percent_done, losses, "% of the training", "loss"))


def link_prediction(subject: Subject) -> Figure | None:
    """List how well each version of the series predicts links, beside popularity."""
    stats = subject.artifact.stats
    if "link_auc" not in stats:
        return None
    rows = []
    for version in reversed(subject.series):
        if "link_auc" in version.stats:
            edges = "held out" if version.stats["scored_on_holdout"] else "training"
            scores = [version.stats[name] for name in _LINK_SCORES]
            numerals = [Numeral("" if score is None else f"{score:.3f}") for score in scores]
            rows.append([series_label(version), edges, version.stats["scored_edges"], *numerals])
    caption = "This version, at the top, was scored on "
    if stats["scored_on_holdout"]:
        caption += "edges that it has never seen."
    elif stats["unusable_holdout_share"] is None:
        caption += "edges that it was trained on, which flatters it. For a fair score, give the graph a holdout."
    else:
        caption += "edges that it was trained on, which flatters it. No edge of the holdout was new to it."
    header = ["Version", "Edges", "Scored", "AUC", "Popularity's AUC", "Recall@20", "Popularity's Recall@20"]
    return Figure("Link prediction", caption, table=FigureTable(header, rows), wide=True)


def nearest_neighbours(subject: Subject) -> Figure:
    """List the nearest neighbours of a few evenly spread nodes."""
    table = pa.Table.from_batches(list(_first_vectors(subject.artifact)))
    keys = table["key"]
    vectors = table["vector"].combine_chunks().flatten().to_numpy().reshape(len(table), -1)
    # Unlike np.linalg.norm, einsum makes no copy of the matrix.
    norms = np.maximum(np.sqrt(np.einsum("ij,ij->i", vectors, vectors)), _LEAST_NORM)
    shown_nodes = np.unique(np.linspace(0, len(table) - 1, _SHOWN_NODES).astype(int))
    rows = []
    for node in shown_nodes.tolist():
        cosines = vectors @ vectors[node] / norms / norms[node]
        ranking = np.argsort(-cosines)
        nearest = ranking[ranking != node][:_SHOWN_NEIGHBOURS]
        listed = ", ".join(f"{keys[other].as_py()} ({cosines[other]:.2f})" for other in nearest.tolist())
        rows.append([str(keys[node].as_py()), listed])
    total = subject.artifact.stats["vectors"]
    among = f", among the first {len(table):,} of {total:,} vectors" if len(table) < total else ""
    return Figure("Nearest neighbours", f"By cosine{among}.", table=FigureTable(["Node", "Neighbours"], rows))


def _first_vectors(artifact: Artifact) -> Iterator[pa.RecordBatch]:
    """Yield the first keys and vectors, without fetching the rest of the artifact."""
    vector_bytes = artifact.stats["dim"] * np.dtype(np.float32).itemsize
    batch_rows = max(1, _SEARCHED_BYTES // _SEARCHED_BATCHES // vector_bytes)
    bytes_read = 0
    for name in data_names(artifact):
        with artifact.open(name) as file:
            parquet = pq.ParquetFile(file, buffer_size=_READ_BUFFER_BYTES, pre_buffer=False)
            for batch in parquet.iter_batches(batch_rows, columns=["key", "vector"]):
                yield batch
                bytes_read += batch.nbytes
                if bytes_read >= _SEARCHED_BYTES:
                    return


REPORTS = {
    "graph": KindReport("edges", "edges", [degree_distribution]),
    "walks": KindReport("walks", "walks", [walk_lengths, coverage]),
    "embeddings": KindReport("vectors", "vectors", [link_prediction, loss_curve, nearest_neighbours]),
}
