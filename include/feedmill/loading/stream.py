"""One pass of one rank: loads the blocks of the coming steps ahead, and makes each step's batch."""

import logging
import math
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from functools import partial
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import numpy as np

from feedmill.compute.arrays import BoolArray, Int64Array
from feedmill.compute.intrinsics import bytes_at, load_word
from feedmill.compute.kernels import brief_kernel, i64
from feedmill.core.workers import Workers
from feedmill.errors import DataError, setting
from feedmill.loading.batches import PADDING, ROW, Batch
from feedmill.loading.dataset import Dataset
from feedmill.loading.order import EpochOrder, Step, step_count
from feedmill.loading.row_format import BadRow, BatchRows, RowFormat
from feedmill.loading.settings import LoaderSettings

log = logging.getLogger(__name__)

#: This many blocks are on their way at a time, which hides the wait for a server.
_BLOCKS_AHEAD = 16
#: Small batches of short rows could otherwise be planned for a long time before the first is given.
_MAX_STEPS_AHEAD = 256
_PLACE_BYTES = 8


class _LoadedRows(NamedTuple):
    """A block's rows, in the epoch's order."""

    decoded: Any
    #: Their places in the block.
    places: Int64Array
    #: That of ``places``.
    address: int


class _LoadingBlock:
    """A block that is loaded, or will be. It is freed with the last step that refers to it."""

    def __init__(self, future: Future[_LoadedRows]) -> None:
        self._future = future
        #: None until ``wait`` has returned. Reading it is far quicker than asking the future.
        self.rows: _LoadedRows | None = None

    def wait(self) -> _LoadedRows:
        self.rows = self._future.result()
        return self.rows


class EpochStream:
    """Makes one rank's batches of one epoch.

    :param bad_rows: The numbers of the bad rows that the Loader has met. This pass adds to them.
    """

    def __init__(
        self,
        dataset: Dataset,
        row_format: RowFormat[Any],
        settings: LoaderSettings,
        epoch: int,
        workers: Workers,
        bad_rows: set[int],
    ) -> None:
        self._dataset = dataset
        self._format = row_format
        self._settings = settings
        self._epoch = epoch
        self._bad_rows = bad_rows
        self._order = EpochOrder(dataset.block_rows, settings, epoch)
        is_local = all(file.artifact.storage.is_local for file in dataset.files)
        # Threads that wait for a server are many. On a disk, more threads than cores would only fight for the GIL.
        self._block_workers = workers if is_local else workers.with_threads(_BLOCKS_AHEAD)
        self._blocks: WeakValueDictionary[int, _LoadingBlock] = WeakValueDictionary()

    def steps(self, first_step: int) -> Iterator[Callable[[], Batch]]:
        """Yield a function for each step from that one on, which makes its batch. Its blocks are being loaded."""
        steps_ahead = self._steps_ahead()
        ahead: deque[Callable[[], Batch]] = deque()
        # A lane that waits for its turn must not lose its block meanwhile.
        held: deque[list[_LoadingBlock]] = deque(maxlen=self._order.turn_count)
        for number in range(first_step, step_count(self._dataset.row_count, self._settings)):
            step = self._order.step(number)
            blocks = [self._blocks.get(block) or self._start_loading(block) for block in step.blocks.tolist()]
            held.append(blocks)
            ahead.append(partial(self._make_batch, step, blocks))
            if len(ahead) > steps_ahead:
                yield ahead.popleft()
        while ahead:
            yield ahead.popleft()

    def _steps_ahead(self) -> int:
        """Return about how many steps use up ``_BLOCKS_AHEAD`` blocks."""
        dataset = self._dataset
        rows_per_block = dataset.row_count / np.count_nonzero(dataset.block_rows)
        rows_per_step = self._settings.batch_size if self._settings.shuffle else self._settings.global_batch_size
        return min(math.floor(_BLOCKS_AHEAD * rows_per_block / rows_per_step), _MAX_STEPS_AHEAD)

    def _start_loading(self, number: int) -> _LoadingBlock:
        block = _LoadingBlock(self._block_workers.submit(self._load, number))
        self._blocks[number] = block
        return block

    def _load(self, number: int) -> _LoadedRows:
        block = self._dataset.block(number)
        order = self._order.rows_of_block(number)
        return _LoadedRows(self._format.decode(block, block.read(), order), order, order.ctypes.data)

    def _make_batch(self, step: Step, blocks: list[_LoadingBlock]) -> Batch:
        loaded = [block.rows or block.wait() for block in blocks]
        numbers = np.empty(step.row_count, np.int64)
        addresses = np.array([block.address for block in loaded])
        _number_rows(addresses, self._dataset.first_rows[step.blocks], step.starts, step.counts, numbers)
        rows = BatchRows([block.decoded for block in loaded], step.starts, step.counts, numbers, self._epoch)
        is_padding = np.zeros(len(numbers), np.bool_)
        is_padding[-1] = step.is_padded
        while True:  # Bad rows are rare, so the batch is simply made again without them.
            try:
                return self._format.collate(rows) | {ROW: rows.numbers, PADDING: is_padding}
            except BadRow as error:
                rows = self._without_bad_row(rows, error, is_padding)

    def _without_bad_row(self, rows: BatchRows, error: BadRow, is_padding: BoolArray) -> BatchRows:
        """Return the rows with another in a bad one's place, and mark that as padding. Raise DataError if too many."""
        number = int(rows.numbers[error.position])
        problem = f"{self._dataset.locate(number)}: {error}."
        is_new = number not in self._bad_rows
        self._bad_rows.add(number)
        if len(self._bad_rows) > self._settings.max_bad_rows:
            advice = setting("max_bad_rows", len(self._bad_rows))
            raise DataError(f"{problem}\nFix the row, or set {advice} or more to give padding in its place.") from None
        if is_new:
            log.warning("%s Padding takes its place.", problem)

        is_bad = rows.numbers == number
        if is_bad.all():
            raise DataError(f"{problem}\nIts batch has no good row to repeat in its place.") from None
        is_padding |= is_bad
        return rows.take(np.where(is_bad, is_bad.argmin(), np.arange(len(is_bad))))


@brief_kernel
def _number_rows(
    addresses: Int64Array, first_rows: Int64Array, starts: Int64Array, counts: Int64Array, numbers: Int64Array
) -> None:
    """Find the number of each row in some runs. Slicing a hundred arrays in Python takes ten times as long."""
    position = 0
    for run in range(len(addresses)):
        stop = starts[run] + counts[run]
        places = bytes_at(addresses[run], stop * _PLACE_BYTES)
        for row in range(starts[run], stop):
            numbers[position] = first_rows[run] + i64(load_word(places, row * _PLACE_BYTES))
            position += 1
