"""Reads users' files of ids: start nodes, and ready-made walks."""

from collections.abc import Callable, Iterator
from typing import TypeVar

import numpy as np
import pyarrow as pa

from feedmill.compute.arrays import Int32Array, offsets_of
from feedmill.errors import quote
from feedmill.graph.ids.id_lists import cells_of_lists, reject_bad_ids, reject_lists
from feedmill.graph.ids.id_space import IdSpace, keep_ids, require_memory_for_ids
from feedmill.graph.ids.node_index import NodeIndex
from feedmill.graph.walk_batches import walk_array
from feedmill.runtime.context import Run
from feedmill.sources.files import InputFile
from feedmill.sources.text.detection import TableDetector
from feedmill.sources.text.dialect import Dialect
from feedmill.sources.text.expected import Expected, Role
from feedmill.sources.text.head import FileHead
from feedmill.sources.text.reading import read_rows
from feedmill.sources.text.rows import BlockRows

Result = TypeVar("Result")

_START_HEADERS = {b"id", b"ids", b"node", b"nodes", b"node_id", b"node id", b"nodeid", b"start", b"source", b"seed"}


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


def collect_walk_ids(run: Run, files: list[InputFile], space: IdSpace) -> None:
    """Add the ids of all good walks to an id space, for walks that come with no graph."""

    def parse(rows: BlockRows, _: Dialect) -> None:
        picks, offsets = cells_of_lists(rows)
        ids = space.read(rows.cells, picks)
        space.add(keep_ids(ids, reject_bad_ids(rows, offsets, space, ids)))

    for _ in read_rows(run, "Finding the walks' ids", files, _walk_detector(run, files), parse):
        require_memory_for_ids(run.memory, [space])


def read_walks(
    run: Run, files: list[InputFile], index: NodeIndex, use: Callable[[pa.ListArray, str], Result], block_bytes: int
) -> Iterator[Result]:
    """Yield what ``use`` makes of each block's good walks.

    :param use: Runs on all threads. It also gets a name for the block, which is the same at any count of shards.
    """
    file_numbers = {file: number for number, file in enumerate(files)}

    def parse(rows: BlockRows, _: Dialect) -> Result:
        picks, offsets = cells_of_lists(rows)
        nodes = index.find(rows.cells, picks)
        keep = reject_lists(rows, offsets, nodes < 0, lambda _, text: f"there is no node {quote(text)}")
        if not isinstance(keep, slice):
            is_good_walk = keep[offsets[:-1]]
            nodes = nodes[keep]
            offsets = offsets_of(np.diff(offsets)[is_good_walk])
        block_name = f"{file_numbers[rows.block.file]} {rows.block.offset}"
        return use(walk_array(nodes, offsets), block_name)

    return read_rows(run, "Reading walks", files, _walk_detector(run, files), parse, block_bytes)


def _walk_detector(run: Run, files: list[InputFile]) -> TableDetector:
    return TableDetector(run.workers, files, Expected((Role("walk", "id", run=True),), separator="\t"))
