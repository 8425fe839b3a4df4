"""Reading edge lists."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from feedmill.errors import DataError, SettingsError
from feedmill.graph.edge_layout import EdgeLayout, edge_layout
from feedmill.graph.settings import GraphSettings
from feedmill.runtime.arrays import Array
from feedmill.runtime.job import Run
from feedmill.runtime.rejects import quote
from feedmill.sources.files import InputFile
from feedmill.sources.ids import TEXT, binary_parts, read_ids
from feedmill.sources.numbers import read_floats, read_integers
from feedmill.sources.rows import Rows, read_rows
from feedmill.sources.scanner import HASH, PERCENT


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
    for batch in read_rows(run, "Reading edges", layouts, partial(_parse, settings=settings)):
        size += batch.ids.nbytes + batch.weights.nbytes
        run.require_memory(2 * size, "Holding the edges read so far")
        batches.append(batch)
    only_integers = run.rejects.rows and all(batch.ids.type != TEXT for batch in batches)
    if not only_integers and any(layout.header_is_guessed for _, layout in layouts):
        batches.clear()
        run.rejects.start_again()
        return read_edges(run, files, settings, integer_ids=False)
    run.rejects.check()
    return [batch for batch in batches if len(batch.ids)]


def _parse(rows: Rows, layout: EdgeLayout, settings: GraphSettings) -> EdgeBatch:
    expected = "a source and a target" if layout.weight is None else "a source, a target and a weight"
    in_all = "" if layout.width == 2 + (layout.weight is not None) else f" among {layout.width} fields"
    rows.require_width(layout.width, expected + in_all)

    def picks() -> Array:
        return np.concatenate([rows.column(layout.source), rows.column(layout.target)])

    if (num_nodes := settings.num_nodes) is not None:
        numbers, valid, _ = read_integers(rows.cells, picks())
        rows.reject(
            _either_end(~valid | (numbers >= num_nodes)), lambda row: f"expected node numbers from 0 to {num_nodes - 1}"
        )
    weights = np.empty(0, np.float32)
    if (column := layout.weight) is not None:
        weights = read_floats(rows.cells, rows.column(column), 1).ravel()
        good = rows.reject(
            ~((weights >= 0) & (weights < np.inf)),
            lambda row: f"expected a weight of 0 or more, such as 0.5, but found {quote(rows.cell(row, column))}",
        )
        weights = weights[good]
    ids = read_ids(rows.cells, picks())
    if ids.type == TEXT:
        if settings.comments is None:
            _refuse_comment_marks(rows, layout)
        faults = _text_faults(ids, layout)
        if (bad := np.logical_or.reduce(list(faults.values()))).any():
            good = rows.reject(bad, lambda row: next(cause for cause, mask in faults.items() if mask[row]))
            ids, weights = read_ids(rows.cells, picks()), weights[good] if len(weights) else weights
    return EdgeBatch(ids, weights)


def _either_end(of_ids: Array) -> Array:
    return of_ids[: len(of_ids) // 2] | of_ids[len(of_ids) // 2 :]


def _refuse_comment_marks(rows: Rows, layout: EdgeLayout) -> None:
    """If a target can be ``#tag``, so can a source, and its line would be lost as a comment."""
    starts = rows.cells.starts[rows.column(layout.target)]
    marked = np.isin(rows.cells.text[starts], (HASH, PERCENT)) & (starts < rows.block.size)  # Quoted ones are safe.
    if layout.source == 0 and marked.any():
        raise SettingsError(
            f"{rows.block.file.url}: the id {quote(rows.cell(int(marked.argmax()), layout.target))} starts as a "
            "comment does. Set comments to false if lines that start so are edges, or to true if they are not."
        )


def _text_faults(ids: pa.Array, layout: EdgeLayout) -> dict[str, Array]:
    """Return, for each thing that can be wrong with text ids, the rows that have it."""
    import pyarrow.compute as pc

    faults = {"an id is empty": _either_end(np.diff(binary_parts(ids)[0]) == 0)}
    try:
        ids.view(pa.large_string()).validate(full=True)
    except pa.ArrowInvalid:
        mangled = [id_.decode(errors="ignore").encode() != id_ for id_ in ids.to_pylist()]
        faults["an id is not in UTF-8. Save the file as UTF-8"] = _either_end(np.array(mangled))
    if layout.end_names:
        ends = zip((ids[: len(ids) // 2], ids[len(ids) // 2 :]), layout.end_names, strict=True)
        repeats = pc.and_(*(pc.equal(column, pa.scalar(name, TEXT)) for column, name in ends))
        faults["the header stands here again"] = repeats.to_numpy(zero_copy_only=False)
    return faults
