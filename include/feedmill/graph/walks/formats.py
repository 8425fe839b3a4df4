"""The three ways to write walks: as lists of node numbers, as lines of ids, and as skip-gram pairs."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager, nullcontext
from typing import Any, BinaryIO, ClassVar, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from feedmill.compute.arrays import ByteArray, Int32Array, Int64Array
from feedmill.compute.intrinsics import copy_bytes
from feedmill.compute.kernels import kernel, u64
from feedmill.core.parquet_options import PLAIN_PARQUET
from feedmill.errors import SettingsError, quote
from feedmill.graph.walk_batches import WALK_TYPE, FlatWalks, walk_array
from feedmill.graph.walks.pairs import PairMaker, PairOptions
from feedmill.graph.walks.statistics import WalkStatistics
from feedmill.sources.values.arrow_numpy import arrow_view
from feedmill.sources.values.characters import NEWLINE, RETURN, TAB
from feedmill.sources.values.ids import as_text, binary_parts

# With pyarrow's default of 1024, writing a list column takes a fifth longer.
_WRITE_BATCH_SIZE = 1 << 14


class EncodedWalks(NamedTuple):
    """A batch that is ready to be written."""

    #: What the format's writer takes.
    content: pa.RecordBatch | memoryview
    statistics: WalkStatistics


class WalkFormat(ABC):
    """Encodes batches of walks on any thread, and opens the writers that take them."""

    suffix: ClassVar[str]
    #: About how many bytes one node takes in an encoded batch.
    node_bytes = 4

    @abstractmethod
    def open(self, file: BinaryIO) -> AbstractContextManager[Any]:
        """Return a writer, whose ``write`` takes the content of encoded batches."""

    @abstractmethod
    def encode(self, walks: pa.ListArray, key: int, first_walk: int) -> EncodedWalks:
        """Encode a batch. Any random numbers come from the key and the walks' numbers."""


class _ParquetWalkFormat(WalkFormat):
    suffix = ".parquet"
    schema: ClassVar[pa.Schema]

    def open(self, file: BinaryIO) -> pq.ParquetWriter:
        return pq.ParquetWriter(file, self.schema, write_batch_size=_WRITE_BATCH_SIZE, **PLAIN_PARQUET)


class ListFormat(_ParquetWalkFormat):
    """A row for each walk, with the list of its node numbers."""

    schema = pa.schema([pa.field("walk", WALK_TYPE, nullable=False)])

    def encode(self, walks: pa.ListArray, key: int, first_walk: int) -> EncodedWalks:
        return EncodedWalks(
            pa.record_batch([walks], schema=self.schema), WalkStatistics.of(FlatWalks.of(walks).offsets)
        )


class PairFormat(_ParquetWalkFormat):
    """A row for each skip-gram pair, with its negatives."""

    schema = pa.schema(
        [
            pa.field("src", pa.int32(), nullable=False),
            pa.field("dst", pa.int32(), nullable=False),
            pa.field("negatives", WALK_TYPE, nullable=False),
        ]
    )

    def __init__(self, options: PairOptions) -> None:
        self._negative_count = options.negative_count
        self._maker = PairMaker(options)

    def encode(self, walks: pa.ListArray, key: int, first_walk: int) -> EncodedWalks:
        src, dst = self._maker.make(walks, key, first_walk)
        centres = src.astype(np.int32)
        partners = dst[:, 0].astype(np.int32)
        negatives = dst[:, 1:].astype(np.int32).ravel()
        negative_offsets = np.arange(len(src) + 1) * self._negative_count
        columns = [arrow_view(centres), arrow_view(partners), walk_array(negatives, negative_offsets)]
        batch = pa.record_batch(columns, schema=self.schema)
        return EncodedWalks(batch, WalkStatistics.of(FlatWalks.of(walks).offsets, pairs=len(src)))


@kernel
def _text_size(nodes: Int32Array, id_offsets: Int64Array) -> int:
    """Return the size of the nodes' ids, each with a TAB or a newline after it."""
    size = 0
    for node in nodes:
        size += id_offsets[u64(node + 1)] - id_offsets[u64(node)] + 1
    return size


@kernel
def _write_lines(walks: FlatWalks, id_offsets: Int64Array, id_bytes: ByteArray, text: ByteArray) -> None:
    size = 0
    for walk in range(len(walks.offsets) - 1):
        for node in walks.nodes[walks.offsets[walk] : walks.offsets[walk + 1]]:
            id_start = id_offsets[u64(node)]
            id_length = id_offsets[u64(node + 1)] - id_start
            copy_bytes(text, size, id_bytes, id_start, id_length)
            text[u64(size + id_length)] = TAB
            size += id_length + 1
        text[size - 1] = NEWLINE


class LineFormat(WalkFormat):
    """A line for each walk, with TABs between its ids."""

    suffix = ".txt"

    def __init__(self, ids: pa.Array) -> None:
        self._id_offsets, self._id_bytes = binary_parts(as_text(ids))
        all_text = self._id_bytes[: self._id_offsets[-1]]
        self.node_bytes = len(all_text) // len(ids) + 1
        separators = np.flatnonzero(np.isin(all_text, (TAB, NEWLINE, RETURN)))
        if len(separators):
            node = int(np.searchsorted(self._id_offsets, separators[0], "right")) - 1
            raise SettingsError(
                f"The id {quote(ids[node].as_py())} holds a TAB or a line break, which text cannot. "
                'Use format="parquet".'
            )

    def open(self, file: BinaryIO) -> AbstractContextManager[BinaryIO]:
        return nullcontext(file)

    def encode(self, walks: pa.ListArray, key: int, first_walk: int) -> EncodedWalks:
        flat_walks = FlatWalks.of(walks)
        text = np.empty(_text_size(flat_walks.nodes, self._id_offsets), np.uint8)
        _write_lines(flat_walks, self._id_offsets, self._id_bytes, text)
        return EncodedWalks(text.data, WalkStatistics.of(flat_walks.offsets))
