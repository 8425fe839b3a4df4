"""The order of an epoch: which rows of which blocks each step has. It does not depend on the count of ranks.

The blocks are put in a random order, and so are the rows within each. That sequence of all rows is cut into up to 128
*lanes*. A global batch has a *group* of places for each lane, and fills it with the lane's next rows. So a batch mixes
as many blocks as there are lanes, and a rank, which takes a stretch of each batch, reads only its own lanes' blocks.
A batch that has fewer places than there are lanes gives each group several lanes, which take turns.

Odd lanes run backwards. Two neighbours then need the block between them at the same time, and it is read only once.

MosaicML Streaming's "canonical nodes" keep an order for any count of ranks in a similar way.
"""

import math
from typing import NamedTuple

import numpy as np

from feedmill.compute.arrays import BoolArray, Int64Array, offsets_of
from feedmill.compute.kernels import brief_kernel, i64, inline, u64
from feedmill.compute.random_numbers import random_bits, stream_key, uniform_index
from feedmill.loading.settings import LoaderSettings

#: More lanes mix better and serve more ranks. Each costs a block of memory.
LANES = 128


class Step(NamedTuple):
    """One rank's rows of one step, as runs. Run i is ``counts[i]`` rows of block ``blocks[i]``, from ``starts[i]`` on.

    Places in a block are those of the epoch's order of its rows.
    """

    blocks: Int64Array
    starts: Int64Array
    counts: Int64Array
    row_count: int
    #: Whether the last row is only there so that all ranks have equally many.
    is_padded: bool


class _Lanes(NamedTuple):
    """Each has a row for each group, and a column for each turn."""

    #: Where a lane's first row is in the sequence or, if it runs backwards, where that row ends.
    origins: Int64Array
    is_backward: BoolArray


def step_count(row_count: int, settings: LoaderSettings) -> int:
    """Return how many steps an epoch has."""
    full_steps, left_over = divmod(row_count, settings.global_batch_size)
    return full_steps + 1 if left_over and not settings.drop_last else full_steps


class EpochOrder:
    """The order of one epoch. Any step can be asked for at once.

    :param block_rows: How many rows each block has.
    """

    def __init__(self, block_rows: Int64Array, settings: LoaderSettings, epoch: int) -> None:
        self._settings = settings
        self._epoch = epoch
        self._block_rows = block_rows
        blocks = np.flatnonzero(block_rows)
        self._blocks = blocks[self._permutation(len(blocks), "blocks")]
        self._block_starts = offsets_of(block_rows[self._blocks])
        self._full_steps, self._left_over = divmod(int(self._block_starts[-1]), settings.global_batch_size)

        lane_count = LANES if settings.shuffle else 1
        self._group_count = min(lane_count, settings.global_batch_size)
        #: After this many steps, each lane has had its turn.
        self.turn_count = lane_count // self._group_count
        self._full_groups = self._groups(settings.global_batch_size)
        self._lanes = self._lay_out_lanes()

    def rows_of_block(self, block: int) -> Int64Array:
        """Return the places of a block's rows, in this epoch's order."""
        return self._permutation(int(self._block_rows[block]), f"rows of block {block}")

    def step(self, step: int) -> Step:
        """Return this rank's rows of a step."""
        settings = self._settings
        is_full = step < self._full_steps
        size = settings.global_batch_size if is_full else self._left_over
        groups = self._full_groups if is_full else self._groups(size)
        first = size * settings.rank // settings.world_size
        stop = size * (settings.rank + 1) // settings.world_size
        row_count = math.ceil(size / settings.world_size)
        is_padded = stop - first < row_count

        # A rank that is a row short repeats its first. If it has none, that is the first of a later rank.
        places = np.array([(first, stop), (first, first + 1)] if is_padded else [(first, stop)])
        runs = np.empty((3, stop - first + 1), np.int64)
        count = _find_runs(
            step, places, groups, self._full_groups, *self._lanes, self._blocks, self._block_starts, runs
        )
        blocks, starts, counts = runs[:, :count].copy()
        return Step(blocks, starts, counts, row_count, is_padded)

    def _groups(self, size: int) -> Int64Array:
        """Return where each group starts in a global batch of that size, and then the size."""
        return size * np.arange(self._group_count + 1) // self._group_count

    def _lay_out_lanes(self) -> _Lanes:
        turn_count = self.turn_count
        rounds, further_turns = divmod(self._full_steps, turn_count)
        turns_taken = rounds + (np.arange(turn_count) < further_turns)
        lengths = np.outer(np.diff(self._full_groups), turns_taken)
        lengths[:, further_turns] += np.diff(self._groups(self._left_over))

        # A group's lanes lie side by side. If they also took their turns in that order, few blocks would not mix.
        orders = [self._permutation(turn_count, f"turns of group {group}") for group in range(self._group_count)]
        lane_numbers = np.array(orders) + turn_count * np.arange(self._group_count)[:, np.newaxis]
        lengths_in_order = np.empty(lengths.size, np.int64)
        lengths_in_order[lane_numbers] = lengths
        starts = offsets_of(lengths_in_order)[lane_numbers]
        is_backward = lane_numbers % 2 == 1
        return _Lanes(np.where(is_backward, starts + lengths, starts), is_backward)

    def _permutation(self, count: int, purpose: str) -> Int64Array:
        """Return ``range(count)`` in an order that depends on the seed, the epoch and the purpose alone."""
        if not self._settings.shuffle:
            return np.arange(count, dtype=np.int64)
        numbers = np.empty(count, np.int64)
        _fill_permutation(stream_key(self._settings.seed, f"{purpose} in epoch {self._epoch}"), numbers)
        return numbers


@brief_kernel
def _fill_permutation(key: int, numbers: Int64Array) -> None:
    """Fisher and Yates's shuffle, inside out. numpy does not promise the same order in its later releases."""
    for number in range(len(numbers)):
        place = u64(uniform_index(random_bits(key, number), number + 1))
        numbers[u64(number)] = numbers[place]
        numbers[place] = number


@brief_kernel
def _find_runs(
    step: int,
    places: Int64Array,
    groups: Int64Array,
    full_groups: Int64Array,
    origins: Int64Array,
    is_backward: BoolArray,
    blocks: Int64Array,
    block_starts: Int64Array,
    runs: Int64Array,
) -> int:
    """Write the block, the start and the count of each run that fills some ranges of places in a global batch.

    Returns the count of runs.
    """
    earlier_turns, turn = divmod(step, origins.shape[1])
    run_count = 0
    for index in range(len(places)):
        for group in range(len(origins)):
            first = max(places[index, 0], groups[group])
            stop = min(places[index, 1], groups[group + 1])
            if first >= stop:
                continue
            rows_given = earlier_turns * (full_groups[group + 1] - full_groups[group])
            if is_backward[group, turn]:
                group_start = origins[group, turn] - rows_given - (groups[group + 1] - groups[group])
            else:
                group_start = origins[group, turn] + rows_given
            start = group_start + first - groups[group]
            run_count = _add_runs(start, start + stop - first, blocks, block_starts, runs, run_count)
    return run_count


@inline
def _add_runs(
    start: int, stop: int, blocks: Int64Array, block_starts: Int64Array, runs: Int64Array, run_count: int
) -> int:
    """Add a run for each block that a range of the sequence touches, and return the new count of runs."""
    place = i64(np.searchsorted(block_starts, start, "right")) - 1
    while start < stop:
        end = min(stop, block_starts[place + 1])
        runs[0, run_count] = blocks[place]
        runs[1, run_count] = start - block_starts[place]
        runs[2, run_count] = end - start
        run_count += 1
        start = end
        place += 1
    return run_count
