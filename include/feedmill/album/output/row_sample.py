"""Picks a few rows from all over an album's artifact, and reads only the batches that hold them."""

import random
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate
from typing import BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from feedmill.store.artifact import Artifact

_BatchReader = Callable[[int], pa.RecordBatch | pa.Table]


def sample_rows(artifact: Artifact, parts: Sequence[str], row_count: int, wanted: int) -> Iterator[pa.Table]:
    """Yield up to ``wanted`` of the ``row_count`` rows of some parts, in order, each as a table of one row."""
    if row_count <= wanted:
        for part in parts:
            yield from _all_rows(artifact, part)
        return

    # One place in each of equal stretches. Even steps could meet the same copy of every record.
    generator = random.Random(0)
    places = [(stretch + generator.random()) / wanted for stretch in range(wanted)]
    part_sizes = [artifact.record(part).size for part in parts]
    for number, places_in_part in _divide(places, part_sizes).items():
        yield from _rows_at(artifact, parts[number], places_in_part)


def _all_rows(artifact: Artifact, part: str) -> Iterator[pa.Table]:
    with artifact.open(part) as file:
        batch_count, read_batch = _open_batches(file, part)
        for batch in map(read_batch, range(batch_count)):
            yield from (pa.table(batch.slice(row, 1)) for row in range(len(batch)))


def _rows_at(artifact: Artifact, part: str, places: list[float]) -> Iterator[pa.Table]:
    with artifact.open(part) as file:
        batch_count, read_batch = _open_batches(file, part)
        for number, places_in_batch in _divide(places, [1] * batch_count).items():
            batch = read_batch(number)
            rows = dict.fromkeys(int(place * len(batch)) for place in places_in_batch)
            yield from (pa.table(batch.slice(row, 1)) for row in rows)


def _divide(places: list[float], sizes: list[int]) -> dict[int, list[float]]:
    """Given places from 0 to 1 along some pieces, return by a piece's number its places, from 0 to 1 along itself."""
    starts = [0, *accumulate(sizes)]
    by_piece = defaultdict(list)
    for place in places:
        offset = place * starts[-1]
        piece = bisect_right(starts, offset) - 1
        by_piece[piece].append((offset - starts[piece]) / sizes[piece])
    return by_piece


def _open_batches(file: BinaryIO, part: str) -> tuple[int, _BatchReader]:
    """Return the count of a part's batches, and a function that reads one."""
    if part.endswith(".arrow"):
        reader = pa.ipc.open_file(file)
        return reader.num_record_batches, reader.get_batch
    parquet = pq.ParquetFile(file)
    return parquet.num_row_groups, parquet.read_row_group
