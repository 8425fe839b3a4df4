"""Users' files of ids: starts, and ready-made walks."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import takewhile

import numpy as np
import pyarrow as pa

from feedmill.graph.corpus import walk_array
from feedmill.graph.nodes import IdSpace, NodeIndex, Numbered, check_node_count, only
from feedmill.runtime.arrays import Array, offsets_of
from feedmill.runtime.job import Run
from feedmill.runtime.rejects import quote
from feedmill.sources.files import InputFile
from feedmill.sources.rows import Dialect, Head, Parsed, Rows, read_rows

_TABS = Dialect(separator="\t", quotes=True)


def read_starts(run: Run, files: list[InputFile], index: NodeIndex) -> Array:
    def parse(rows: Rows, _: Dialect) -> Array:
        rows.require_width(1, "the id of one node")
        nodes = index.find(rows.cells, rows.firsts)
        return nodes[rows.reject(nodes < 0, lambda row: "the graph has no such node")]

    starts = list(read_rows(run, "Reading starts", [(file, _TABS) for file in files], parse))
    run.rejects.check()
    return np.concatenate(starts)


@dataclass(frozen=True, kw_only=True)
class _Layout(Dialect):
    #: The file's place among the files.
    place: int


def _layouts(files: list[InputFile]) -> Iterator[tuple[InputFile, _Layout]]:
    for place, file in enumerate(files):
        # Most walks on a directed graph may be of one node, so a single TAB settles it.
        head = Head(file)
        dialect = _TABS if any(len(cells) > 1 for _, cells in head.rows(_TABS)) else head.dialect(_TABS)
        # An id may start with a comment's mark, so only a mark and a space at the top of a file make a comment.
        remarks = takewhile(lambda row: row[1][0].startswith((b"# ", b"% ")), head.rows(_TABS))
        dialect = replace(dialect, skip_lines=max((line for line, _ in remarks), default=0))
        yield file, _Layout(**vars(dialect), place=place)


def _cells_of_walks(rows: Rows) -> tuple[Array, Array]:
    """Return the cells of all rows, less the empty ones at a row's end, and where each row's begin."""
    widths = rows.widths.astype(np.int64)
    unsure = np.arange(len(rows))
    while len(unsure):
        last = rows.firsts[unsure] + widths[unsure] - 1
        unsure = unsure[rows.cells.starts[last] == rows.cells.ends[last]]
        widths[unsure] -= 1
    offsets = offsets_of(widths)
    return (np.repeat(rows.firsts - offsets[:-1], widths) + np.arange(offsets[-1])).astype(np.uint32), offsets


def _reject_walks(rows: Rows, offsets: Array, bad_ids: Array, cause: Callable[[int, bytes], str]) -> Array | slice:
    """Reject each walk that has a bad id. Returns an index that removes those walks' ids."""
    if not bad_ids.any():
        return slice(None)

    def first_cause(row: int) -> str:
        position = int(bad_ids[offsets[row] : offsets[row + 1]].argmax())
        return cause(int(offsets[row]) + position, rows.cell(row, position))

    bad_walks = np.logical_or.reduceat(bad_ids, offsets[:-1])
    rows.reject(bad_walks, first_cause)
    return np.repeat(~bad_walks, np.diff(offsets))


def number_nodes(run: Run, files: list[InputFile], num_nodes: int | None) -> Numbered:
    """Return the nodes of walks that come with no graph. Their rows are left to be counted when they are read."""
    space = IdSpace(num_nodes, sum(file.size for file in files), run.memory)

    def parse(rows: Rows, _: Dialect) -> None:
        picks, offsets = _cells_of_walks(rows)
        ids = space.read(rows.cells, picks)
        if faults := space.faults(ids):
            bad = np.logical_or.reduce(list(faults.values()))
            good = _reject_walks(rows, offsets, bad, lambda at, _: next(it for it in faults if faults[it][at]))
            ids = only(ids, good)
        space.add(ids)

    if num_nodes is None:
        for _ in read_rows(run, "Finding the walks' ids", _layouts(files), parse):
            run.require_memory(2 * space.nbytes, "Holding the ids read so far")
        run.rejects.check()
        run.rejects.start_again()
    numbered = space.finish()
    check_node_count(numbered.size)
    return numbered


def read_walks(
    run: Run, files: list[InputFile], index: NodeIndex, use: Callable[[pa.ListArray, str], Parsed], block_bytes: int
) -> Iterator[Parsed]:
    """Yield what ``use`` makes of each block's walks, and of a name for the block that is the same on any shard."""

    def parse(rows: Rows, layout: _Layout) -> Parsed:
        picks, offsets = _cells_of_walks(rows)
        nodes = index.find(rows.cells, picks)
        good = _reject_walks(rows, offsets, nodes < 0, lambda _, id_: f"there is no node {quote(id_)}")
        if not isinstance(good, slice):
            nodes, offsets = nodes[good], offsets_of(np.diff(offsets)[good[offsets[:-1]]])
        return use(walk_array(nodes, offsets), f"{layout.place} {rows.block.offset}")

    return read_rows(run, "Reading walks", _layouts(files), parse, block_bytes)
