"""Reading edge lists."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from feedmill.errors import DataError
from feedmill.graph.edge_layout import EdgeLayout, edge_layout
from feedmill.graph.settings import GraphSettings
from feedmill.runtime.arrays import Array
from feedmill.runtime.job import Run
from feedmill.runtime.rejects import quote
from feedmill.sources.files import InputFile
from feedmill.sources.ids import TEXT, binary_parts, read_ids
from feedmill.sources.numbers import read_floats, read_integers
from feedmill.sources.rows import Rows, read_rows


@dataclass
class EdgeBatch:
    #: The ids of all the sources, and then of all the targets.
    ids: pa.Array
    #: Empty if the graph has none.
    weights: Array


def read_edges(run: Run, files: list[InputFile], settings: GraphSettings, integer_ids: bool = True) -> list[EdgeBatch]:
    layouts = [(file, layout) for file in files if (layout := edge_layout(file, settings, integer_ids))]
    examples = {layout.weight is not None: file for file, layout in reversed(layouts)}
    if len(examples) == 2:
        raise DataError(
            f"{examples[True].url} has weights, but {examples[False].url} has none. "
            "Add them, or set columns to [0, 1] to leave them all out."
        )
    batches, size = [], 0
    for batch in read_rows(run, "Reading edges", layouts, partial(_parse, num_nodes=settings.num_nodes)):
        size += batch.ids.nbytes + batch.weights.nbytes
        run.require_memory(2 * size, "Holding the edges read so far")
        batches.append(batch)
    if any(layout.header_is_guessed for _, layout in layouts) and any(batch.ids.type == TEXT for batch in batches):
        batches.clear()
        run.rejects.start_again()
        return read_edges(run, files, settings, integer_ids=False)
    run.rejects.check()
    return [batch for batch in batches if len(batch.ids)]


def _parse(rows: Rows, layout: EdgeLayout, num_nodes: int | None) -> EdgeBatch:
    expected = "a source and a target" if layout.weight is None else "a source, a target and a weight"
    in_all = "" if layout.width == 2 + (layout.weight is not None) else f" among {layout.width} fields"
    rows.require_width(layout.width, expected + in_all)

    def picks() -> Array:
        return np.concatenate([rows.column(layout.source), rows.column(layout.target)])

    def reject_either_end(bad_ids: Array, cause: str) -> Array | slice:
        return rows.reject(bad_ids[: len(rows)] | bad_ids[len(rows) :], lambda row: cause)

    if num_nodes is not None:
        numbers, valid, _ = read_integers(rows.cells, picks())
        reject_either_end(~valid | (numbers >= num_nodes), f"expected node numbers from 0 to {num_nodes - 1}")
    weights = np.empty(0, np.float32)
    if (column := layout.weight) is not None:
        weights = read_floats(rows.cells, rows.column(column), 1).ravel()
        good = rows.reject(
            ~((weights >= 0) & (weights < np.inf)),
            lambda row: f"expected a weight of 0 or more, such as 0.5, but found {quote(rows.cell(row, column))}",
        )
        weights = weights[good]
    ids = read_ids(rows.cells, picks())
    if ids.type == TEXT and (bad_ids := _unfit_ids(ids)).any():
        good = reject_either_end(bad_ids, "expected two ids in UTF-8, but one is empty or in another encoding")
        ids, weights = read_ids(rows.cells, picks()), weights[good] if len(weights) else weights
    return EdgeBatch(ids, weights)


def _unfit_ids(ids: pa.Array) -> Array:
    try:
        ids.view(pa.large_string()).validate(full=True)
    except pa.ArrowInvalid:
        return np.array([not id_ or id_.decode(errors="ignore").encode() != id_ for id_ in ids.to_pylist()])
    return np.diff(binary_parts(ids)[0]) == 0
