"""What can be checked of S3's requests without a server."""

from itertools import pairwise

import pytest

from feedmill.store.clouds.s3 import copy_ranges


@pytest.mark.parametrize("size", [1, 2**28 + 1, 489 * 2**30, 5 * 2**40])
def test_a_copy_of_any_size_keeps_to_the_limits_on_parts(size):
    ranges = copy_ranges(size)
    assert len(ranges) <= 10_000
    assert (ranges[0].start, ranges[-1].stop) == (0, size)
    assert all(first.stop == second.start for first, second in pairwise(ranges))
    assert all(5 * 2**20 <= len(part) <= 5 * 2**30 for part in ranges[:-1])
