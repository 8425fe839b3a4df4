"""Which rows of the shuffled order go to which rank: each rank takes the next stretch of them."""

from collections.abc import Sequence

import numpy as np

from feedmill.compute.arrays import Int64Array, offsets_of
from feedmill.errors import DataError
from feedmill.runtime.training_set.holdout import in_holdout


class SplitLayout:
    """How the training split or the holdout is cut into files.

    A row's *position* is its place in the split's shuffled order. Each bucket and each rank has a range of positions.

    :param file_names: One for each rank.
    :param remainder: As the setting of that name.
    :param first_bucket: The number of the split's first bucket.
    :param rows_by_bucket: The rows in each of the split's buckets.
    """

    def __init__(
        self, file_names: Sequence[str], remainder: str, first_bucket: int, rows_by_bucket: Int64Array
    ) -> None:
        self.file_names = file_names
        self._first_bucket = first_bucket
        self._bucket_starts = offsets_of(rows_by_bucket)
        self.row_count = int(self._bucket_starts[-1])

        nranks = len(file_names)
        rows_per_rank, left_over = divmod(self.row_count, nranks)
        if remainder == "drop" and rows_per_rank == 0:
            raise DataError(f'remainder="drop" would drop all {self.row_count} rows, as there are {nranks} ranks.')

        #: How many rows each rank gets, before padding.
        self.rows_by_rank: Int64Array = np.full(nranks, rows_per_rank, np.int64)
        if remainder != "drop":
            self.rows_by_rank[:left_over] += 1
        self._rank_starts = offsets_of(self.rows_by_rank)

        #: The ranks that repeat one row, to be as long as the others.
        self.padded_ranks = range(0)
        if remainder == "pad" and left_over:
            self.padded_ranks = range(left_over, nranks)

    def positions_of_rank(self, rank: int) -> range:
        return range(self._rank_starts[rank], self._rank_starts[rank + 1])

    def positions_of_bucket(self, bucket: int) -> range:
        index = bucket - self._first_bucket
        return range(self._bucket_starts[index], self._bucket_starts[index + 1])

    def padding_position(self, rank: int) -> int:
        """Return the position of the row that a padded rank repeats. Padding cycles from the start of the order."""
        return (rank - self.padded_ranks.start) % self.row_count

    def bucket_at(self, position: int) -> int:
        """Return the bucket that holds the row at that position."""
        index = int(np.searchsorted(self._bucket_starts, position, "right")) - 1
        return self._first_bucket + index

    def buckets_of_ranks(self, ranks: range) -> range:
        """Return the buckets that hold those ranks' rows, padding aside."""
        start = self._rank_starts[ranks.start]
        stop = self._rank_starts[ranks.stop]
        if start == stop:
            return range(0)
        return range(self.bucket_at(start), self.bucket_at(stop - 1) + 1)

    def buckets_to_read(self, ranks: range) -> set[int]:
        """Return the buckets that hold those ranks' rows and their padding."""
        buckets = set(self.buckets_of_ranks(ranks))
        for rank in ranks:
            if rank in self.padded_ranks:
                buckets.add(self.bucket_at(self.padding_position(rank)))
        return buckets


def lay_out_splits(
    file_names: Sequence[str], remainder: str, rows_by_bucket: Int64Array, split_count: int
) -> list[SplitLayout]:
    """Return the layout of the training split, and then that of the holdout if there is one."""
    training_rows, *holdout = np.split(rows_by_bucket, split_count)
    if not training_rows.any():
        raise DataError(f"The holdout takes all {rows_by_bucket.sum()} rows, and leaves none to train on.")
    layouts = [SplitLayout(file_names, remainder, 0, training_rows)]
    if holdout:
        holdout_names = [in_holdout(name) for name in file_names]
        # Validation must see each row exactly once, so the holdout is neither padded nor cut.
        layouts.append(SplitLayout(holdout_names, "uneven", len(training_rows), holdout[0]))
    return layouts
