"""Fetches remote pictures ahead of the threads that render them, so that those never wait for a server."""

import math
from collections.abc import Callable, Iterable, Iterator
from itertools import accumulate
from typing import TypeVar

from msgspec.structs import replace

from feedmill.album.inputs.records import BadRecord, Record
from feedmill.core.memory import MemoryBudget
from feedmill.core.workers import Workers

Batch = TypeVar("Batch")

#: Behind 30 ms of latency, that keeps up with 2,000 pictures a second.
REQUESTS_IN_FLIGHT = 64
# A batch waits for its slowest picture, so more are asked for than can be in flight.
_PICTURES_AHEAD = 2 * REQUESTS_IN_FLIGHT
_MAX_BATCHES_AHEAD = 32


class PicturePrefetcher:
    """Reads the pictures of the next few batches at once.

    They are held in the budget's spill buffers, for which an album has no other use. A picture that does not fit is
    left for the thread that renders it.

    :param batch_records: How many records a batch usually has.
    """

    def __init__(self, workers: Workers, memory: MemoryBudget, batch_records: int) -> None:
        self._workers = workers
        self._readers = workers.with_threads(REQUESTS_IN_FLIGHT)
        self._batches_ahead = min(math.ceil(_PICTURES_AHEAD / batch_records) + 1, _MAX_BATCHES_AHEAD)
        batches_being_rendered = 2 * memory.threads + 1
        self._batch_bytes = memory.spill_buffers // (self._batches_ahead + batches_being_rendered)

    def map(self, fetch: Callable[[Batch], Batch], batches: Iterable[Batch]) -> Iterator[Batch]:
        """Yield what ``fetch``, which calls ``with_pictures`` once, makes of each batch."""
        return self._workers.with_threads(self._batches_ahead).map(fetch, batches, self._batches_ahead)

    def with_pictures(self, records: list[Record], wanted: list[bool]) -> list[Record]:
        """Return a batch's records, with the bytes of as many of the wanted pictures as fit."""
        sizes = {
            position: record.picture_bytes
            for position, record in enumerate(records)
            if wanted[position] and record.picture and not record.error
        }
        totals = accumulate(sizes.values())
        positions = [position for position, total in zip(sizes, totals, strict=True) if total <= self._batch_bytes]

        fetched = list(records)
        contents = self._readers.map(_read_picture, [records[position] for position in positions])
        for position, content in zip(positions, contents, strict=True):
            fetched[position] = replace(records[position], picture_content=content)
        return fetched


def _read_picture(record: Record) -> bytes | None:
    try:
        return record.read_picture()
    except BadRecord:
        return None  # The thread that renders it will name it.
