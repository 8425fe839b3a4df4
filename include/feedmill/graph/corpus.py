"""Reads walks back from a walks artifact."""

import operator
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from feedmill.compute.arrays import BoolArray, Int64Array, offsets_of
from feedmill.core.workers import Workers
from feedmill.errors import DataError
from feedmill.graph.files import read_node_ids
from feedmill.graph.ids.node_index import NodeIndex
from feedmill.graph.walk_batches import WALK_TYPE, FlatWalks, VisitCounter, walk_array
from feedmill.sources.splits import BLOCK_BYTES
from feedmill.sources.values.cells import PADDING, Cells
from feedmill.sources.values.characters import NEWLINE, TAB
from feedmill.store.artifact import Artifact

#: The files that a walks artifact has beside its parts. It has degrees only if it was made with a graph.
WALK_NODES_FILE = "_nodes.parquet"
DEGREES_FILE = "_degrees.npy"

#: Decodes a row group or a block of lines. Any thread may call it.
_BlockDecoder = Callable[[], pa.ListArray]


class Corpus:
    """The walks of a verified artifact, numbered from 0. Threads decode them ahead, a block at a time."""

    def __init__(self, artifact: Artifact) -> None:
        details = artifact.expect("walks").details
        if details["format"] == "pairs":
            raise DataError(f'{artifact} holds pairs, where walks were expected. Sample it with format="parquet".')
        self._artifact = artifact
        self._part_names = [file.path for file in artifact.manifest.files if file.role == "data"]
        #: The number of each part's first walk.
        self._part_offsets = offsets_of(np.array(details["part_walks"]))
        self.walk_count = int(self._part_offsets[-1])
        self.ids = read_node_ids(artifact.file(WALK_NODES_FILE))
        #: Only text needs one, as it holds ids where Parquet holds node numbers.
        self._index = NodeIndex(self.ids) if details["format"] == "text" else None

    def count_visits(self, workers: Workers) -> Int64Array:
        """Return how often the walks visit each node."""
        visits = VisitCounter(len(self.ids))
        decoders = self._block_decoders(first_part=0)
        for _ in workers.map_with_progress("Counting visits", lambda decode: visits.add(decode()), decoders):
            pass
        return visits.counts

    def find_paired_nodes(self, workers: Workers) -> BoolArray:
        """Return which nodes share a walk with another node."""
        is_paired = np.zeros(len(self.ids), np.bool_)
        for block in self.blocks(workers):
            walks = FlatWalks.of(block)
            places = walks.step_starts()
            is_paired[walks.nodes[places]] = True
            is_paired[walks.nodes[places + 1]] = True
        return is_paired

    def blocks(self, workers: Workers, first_walk: int = 0) -> Iterator[pa.ListArray]:
        """Yield the walks from that one on, in the blocks that they are stored in."""
        first_part = int(np.searchsorted(self._part_offsets, first_walk, "right")) - 1
        to_skip = first_walk - int(self._part_offsets[first_part])
        for block in workers.map(operator.call, self._block_decoders(first_part)):
            if to_skip < len(block):
                yield block[to_skip:]
            to_skip = max(0, to_skip - len(block))

    def batches(self, workers: Workers, spans: Iterable[range]) -> Iterator[tuple[range, pa.ListArray]]:
        """Yield each span of walk numbers with its walks. Each span must start where the one before it stops."""
        blocks = None
        rest_of_block = pa.array([], WALK_TYPE)
        for span in spans:
            if blocks is None:
                blocks = self.blocks(workers, span.start)
            slices = []
            missing = len(span)
            while missing:
                if not len(rest_of_block):
                    rest_of_block = next(blocks)
                taken = rest_of_block[:missing]
                rest_of_block = rest_of_block[missing:]
                slices.append(taken)
                missing -= len(taken)
            yield span, slices[0] if len(slices) == 1 else pa.concat_arrays(slices)

    def _block_decoders(self, first_part: int) -> Iterator[_BlockDecoder]:
        for name in self._part_names[first_part:]:
            path = self._artifact.file(name)
            if self._index is None:
                yield from _row_group_decoders(path)
            else:
                yield from _text_decoders(path, self._index)


def _row_group_decoders(path: Path) -> Iterator[_BlockDecoder]:
    metadata = pq.read_metadata(path)
    for group in range(metadata.num_row_groups):
        yield partial(_read_row_group, path, metadata, group)


def _read_row_group(path: Path, metadata: pq.FileMetaData, group: int) -> pa.ListArray:
    with pq.ParquetFile(path, metadata=metadata) as file:
        return file.read_row_group(group, use_threads=False)["walk"].chunk(0)


def _text_decoders(path: Path, index: NodeIndex) -> Iterator[_BlockDecoder]:
    with path.open("rb") as file:
        while block := file.read(BLOCK_BYTES):
            rest_of_line = file.readline()
            padded_lines = b"".join([block, rest_of_line, bytes(PADDING)])
            yield partial(_parse_lines, index, padded_lines)


def _parse_lines(index: NodeIndex, padded_lines: bytes) -> pa.ListArray:
    """Return the walks on lines that feedmill wrote.

    An id there is exactly what stands between TABs, blanks and quotes included, so the scanner's rules do not apply.
    """
    text = np.frombuffer(padded_lines, np.uint8).copy()
    ends = np.flatnonzero((text == TAB) | (text == NEWLINE)).astype(np.uint32)
    starts = np.concatenate([np.zeros(1, np.uint32), ends[:-1] + np.uint32(1)])
    nodes = index.find(Cells(text, starts, ends), np.arange(len(ends), dtype=np.uint32))
    walk_ends = np.flatnonzero(text.take(ends) == NEWLINE) + 1
    return walk_array(nodes, np.concatenate([[0], walk_ends]))
