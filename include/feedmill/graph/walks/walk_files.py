"""Reads users' files of ids: start nodes, and ready-made walks."""

import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import TypeVar

import pyarrow as pa

from feedmill.compute.arrays import BoolArray, Int32Array, Int64Array, UInt32Array, distinct, offsets_of
from feedmill.errors import quote, setting
from feedmill.graph.ids.id_lists import cells_of_lists, find_bad_ids, reject_bad_ids, reject_lists
from feedmill.graph.ids.id_space import IdSpace, keep_ids, require_memory_for_ids
from feedmill.graph.ids.node_index import NodeIndex
from feedmill.graph.walk_batches import walk_array
from feedmill.graph.walks.walk_tables import TableWalks, select_walk_column
from feedmill.runtime.context import Run
from feedmill.sources.column_batch import ColumnBatch
from feedmill.sources.columnar import Batching, read_columns
from feedmill.sources.files import InputFile
from feedmill.sources.splits import BLOCK_BYTES, runs_by_format
from feedmill.sources.text.detection import TableDetector
from feedmill.sources.text.dialect import Dialect
from feedmill.sources.text.expected import Expected, Role
from feedmill.sources.text.head import FileHead
from feedmill.sources.text.layout import TableLayout
from feedmill.sources.text.reading import read_rows
from feedmill.sources.text.rows import BlockRows
from feedmill.sources.values.cells import Cells
from feedmill.sources.values.ids import as_text, cells_from_arrow, read_text

Result = TypeVar("Result")

_START_HEADERS = {b"id", b"ids", b"node", b"nodes", b"node_id", b"node id", b"nodeid", b"start", b"source", b"seed"}

# A list as pandas, numpy or PostgreSQL print it, or numbers that were joined.
_LIST_IN_A_CELL = re.compile(rb"\[.+[, ].+\]|\{.+,.+\}|\d+(?:[,;| ] ?\d+){2,}")
_ROWS_SEARCHED_FOR_LISTS = 20


def read_starts(run: Run, files: list[InputFile], index: NodeIndex) -> Iterator[Int32Array]:
    """Yield the nodes in files that have one id on each line, a block at a time."""

    def is_node(text: bytes) -> bool:
        return index.find_ids(pa.array([text]))[0] >= 0

    def detect_dialect(head: FileHead) -> Dialect:
        return head.list_dialect(_START_HEADERS, is_node)

    def parse(rows: BlockRows, _: Dialect) -> Int32Array:
        rows.require_width(1, "the id of one node")
        nodes = index.find(rows.cells, rows.firsts)
        keep = rows.reject(nodes < 0, lambda row: "the graph has no such node")
        return nodes[keep]

    return read_rows(run, "Reading starts", files, detect_dialect, parse)


class WalkFiles:
    """Reads ``walkpath_files``, of which each is text or a table.

    :param column: As the setting ``walkpath_column``.
    """

    def __init__(self, run: Run, column: str | None) -> None:
        self._run = run
        self._column = column
        self.files = run.inputs["walkpath_files"].files

    def collect_ids(self, space: IdSpace) -> None:
        """Add the ids of all good walks to an id space, for walks that come with no graph."""

        def parse_text(rows: BlockRows, _: Dialect) -> None:
            picks, offsets = cells_of_lists(rows)
            ids = space.read(rows.cells, picks)
            space.add(keep_ids(ids, reject_bad_ids(rows, offsets, space, ids)))

        def parse_table(batch: ColumnBatch) -> None:
            walks = TableWalks.of(batch)
            ids = space.read_column(walks.ids)
            space.add(keep_ids(ids, walks.reject(*find_bad_ids(space, ids))))

        for _ in self._read("Finding the walks' ids", parse_text, parse_table, BLOCK_BYTES):
            require_memory_for_ids(self._run.memory, [space])

    def read(self, index: NodeIndex, use: Callable[[pa.ListArray, str], Result], block_bytes: int) -> Iterator[Result]:
        """Yield what ``use`` makes of each block's good walks.

        :param use: Runs on all threads. It also gets a name for the block, which is the same at any count of shards.
        """
        file_numbers = {file: number for number, file in enumerate(self.files)}

        def parse_text(rows: BlockRows, _: Dialect) -> Result:
            picks, offsets = cells_of_lists(rows)
            nodes = index.find(rows.cells, picks)
            keep = reject_lists(rows, offsets, nodes < 0, partial(_describe_unknown_id, rows.cells, picks))
            return use(_kept_walks(nodes, offsets, keep), f"{file_numbers[rows.block.file]} {rows.block.offset}")

        def parse_table(batch: ColumnBatch) -> Result:
            block_name = f"{file_numbers[batch.file]} {batch.row_numbers[0]}"
            walks = TableWalks.of(batch)
            cells, picks = cells_from_arrow(as_text(walks.ids))
            nodes = index.find(cells, picks)
            keep = walks.reject(nodes < 0, partial(_describe_unknown_id, cells, picks))
            return use(_kept_walks(nodes, walks.offsets, keep), block_name)

        return self._read("Reading walks", parse_text, parse_table, block_bytes)

    def _read(
        self,
        title: str,
        parse_text: Callable[[BlockRows, Dialect], Result],
        parse_table: Callable[[ColumnBatch], Result],
        block_bytes: int,
    ) -> Iterator[Result]:
        run = self._run
        detector = TableDetector(run.workers, self.files, Expected((Role("walk", "id", run=True),), separator="\t"))

        def detect_layout(head: FileHead) -> TableLayout | None:
            layout = detector(head)
            if layout is not None:
                _refuse_lists_in_cells(head, layout)
            return layout

        select = partial(select_walk_column, self._column)
        for are_tables, splits in runs_by_format(run, self.files):
            if are_tables:
                yield from read_columns(run, title, splits, select, parse_table, Batching(batch_bytes=block_bytes))
            else:
                yield from read_rows(run, title, splits, detect_layout, parse_text, block_bytes)


def _refuse_lists_in_cells(head: FileHead, layout: TableLayout) -> None:
    """Ask about a table of histories that was saved as text, of which each list would be read as one id."""
    if head.file.text_options.separator:
        return
    rows = layout.sample[:_ROWS_SEARCHED_FOR_LISTS]
    lines_with_lists = [line for line, cells in rows if any(map(_LIST_IN_A_CELL.fullmatch, cells))]
    # A header has no list, and neither has a history of one item.
    if len(lines_with_lists) > len(rows) // 4:
        raise head.question(
            lines_with_lists[0],
            "a cell holds a whole list, which would be read as one id",
            "Save the table as Parquet with a column of lists, or write only a walk's ids on each line. "
            f"If such a cell is one id, set {setting('separator', layout.separator)}.",
        )


def _describe_unknown_id(cells: Cells, picks: UInt32Array, place: int) -> str:
    text = read_text(cells, picks[place : place + 1])[0].as_py()
    return f"there is no node {quote(text)}"


def _kept_walks(nodes: Int32Array, offsets: Int64Array, keep: BoolArray | slice) -> pa.ListArray:
    """Return the walks that are neither rejected nor empty."""
    if not isinstance(keep, slice):
        nodes = nodes[keep]
        offsets = offsets_of(keep)[offsets]
    return walk_array(nodes, distinct(offsets))
