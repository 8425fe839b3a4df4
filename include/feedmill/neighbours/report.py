"""The figures in the report of neighbours."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from feedmill.report import charts
from feedmill.report.figures import Figure, FigureTable, KindReport, data_names
from feedmill.report.versions import Subject
from feedmill.store.artifact import Artifact

_READ_LISTS = 1000
_SHOWN_LISTS = 10
_SHOWN_NEIGHBOURS = 5
_HISTOGRAM_BINS = 30


def recall(subject: Subject) -> Figure:
    """Draw the share of the true neighbours that were found."""
    artifact = subject.artifact
    caption = "The search was exact."
    if not artifact.stats["exact"]:
        caption = "The share of the true neighbours that the index found, for a random sample of the keys."
    return Figure("Recall", caption, charts.ring(artifact.stats["recall"], 1))


def best_scores(subject: Subject) -> Figure:
    """Draw a histogram of the score of each key's best neighbour."""
    lists = _first_lists(subject.artifact)
    scores = [row[0] for row in lists["scores"].to_pylist() if row]
    # As float32s, the scores of equal vectors would leave no room for the bins' edges.
    counts, edges = np.histogram(np.round(scores, 4), _HISTOGRAM_BINS)
    chart = charts.histogram(edges.tolist(), counts.tolist(), subject.artifact.manifest.settings["score"], "keys")
    return Figure("Score of the best neighbour", f"Of the first {len(lists):,} keys.", chart)


def some_neighbours(subject: Subject) -> Figure:
    """List the best neighbours of a few keys."""
    lists = _first_lists(subject.artifact)
    rows = []
    for number in range(0, len(lists), max(1, len(lists) // _SHOWN_LISTS))[:_SHOWN_LISTS]:
        key, neighbours, scores = (column[number].as_py() for column in lists.columns)
        best = zip(neighbours[:_SHOWN_NEIGHBOURS], scores, strict=False)
        rows.append([_text_of(key), ", ".join(f"{_text_of(other)} ({score:.2f})" for other, score in best)])
    return Figure("Some neighbours", table=FigureTable(["Key", "Best neighbours, with their scores"], rows), wide=True)


def _first_lists(artifact: Artifact) -> pa.RecordBatch:
    with artifact.open(data_names(artifact)[0]) as stream, pq.ParquetFile(stream) as file:
        return next(file.iter_batches(_READ_LISTS, row_groups=[0], use_threads=False))


def _text_of(key: Any) -> str:
    return key.decode(errors="backslashreplace") if isinstance(key, bytes) else str(key)


REPORTS = {"neighbours": KindReport("keys", "keys", [recall, best_scores, some_neighbours])}
