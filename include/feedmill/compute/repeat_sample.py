"""A sample of rows from which to estimate how many repeat another. ``repeats`` takes one. This loads no numba."""

import math
from collections import Counter
from collections.abc import Iterable

import msgspec

SAMPLE_SIZE = 1024

#: If rows arrive independently, even three times the traffic adds under 0.2 to the doubled share.
_NATURAL_RISE = 0.25
_STANDARD_ERRORS = 4


class RepeatSample(msgspec.Struct, frozen=True):
    """The smallest hashes of some rows, in ascending order, and how many rows have each."""

    hashes: list[int] = []
    counts: list[int] = []

    @property
    def repeated_share(self) -> float:
        """The share of the sampled rows that repeat an earlier one. Where rows repeat, more traffic raises it."""
        return 1 - len(self.counts) / sum(self.counts) if self.counts else 0.0

    @property
    def doubled_share(self) -> float:
        """The share of the distinct rows that occur a multiple of two times, or of three if those are more.

        It is 1 for an export that was written twice, or three times by a task with two retries. Rows that repeat by
        chance keep it under a half at any traffic.
        """
        if not self.counts:
            return 0.0
        return max(sum(count % copies == 0 for count in self.counts) for copies in (2, 3)) / len(self.counts)

    @property
    def max_doubled_share(self) -> float:
        """The highest ``doubled_share`` that chance and more traffic can give other data of the same kind."""
        # That of the difference between two shares near a half.
        standard_error = math.sqrt(0.5 / max(len(self.counts), 1))
        return min(1.0, self.doubled_share + max(_NATURAL_RISE, _STANDARD_ERRORS * standard_error))


def merge_samples(samples: Iterable[RepeatSample]) -> RepeatSample:
    """Return the sample of all the rows that some samples were taken from."""
    counts: Counter[int] = Counter()
    for sample in samples:
        counts.update(dict(zip(sample.hashes, sample.counts, strict=True)))
    hashes = sorted(counts)[:SAMPLE_SIZE]
    return RepeatSample(hashes, [counts[row_hash] for row_hash in hashes])
