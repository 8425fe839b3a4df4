"""Pairs of held-out rows, on which to measure whether a model tells the same person from another."""

import itertools
from collections.abc import Iterator

import numpy as np

from feedmill.compute.arrays import Array, Int64Array
from feedmill.errors import DataError
from feedmill.runtime.training_set.holdout import HASH_KEY, in_holdout
from feedmill.store.draft import Draft

PAIRS = in_holdout("pairs.tsv")


def write_pairs(draft: Draft, labels: Array, wanted: int) -> int:
    """Write up to ``wanted`` distinct pairs, of one label and of two in turn, and return how many they are.

    :param labels: A number for the label of each held-out row, in order. A row with a negative one is in no pair.
    """
    rows = np.flatnonzero(labels >= 0)
    rows = rows[np.argsort(labels[rows], kind="stable")]
    # With the rows in the order of their labels, a row's later partners of either kind are a range.
    places = np.arange(len(rows))
    class_ends = labels[rows].searchsorted(labels[rows], "right")
    same_counts = class_ends - places - 1
    other_counts = len(rows) - class_ends
    count = min((wanted + 1) // 2, int(same_counts.sum()), int(other_counts.sum()))
    if count == 0:
        raise DataError("holdout_pairs needs two held-out labels, and two pictures of one of them. Raise holdout.")

    same = rows[_sample_pairs(places + 1, same_counts, count)].tolist()
    other = rows[_sample_pairs(class_ends, other_counts, count)].tolist()
    lines = list(itertools.islice(_lines(same, other), wanted))
    with draft.create(PAIRS) as file:
        file.write("".join(["first\tsecond\tsame\n", *lines]).encode())
    return len(lines)


def _sample_pairs(first_partners: Int64Array, partner_counts: Int64Array, count: int) -> Int64Array:
    """Draw pairs of places uniformly and without replacement, given each place's range of partners."""
    ends = partner_counts.cumsum()
    numbers = np.random.default_rng(HASH_KEY).choice(ends[-1], count, replace=False)
    firsts = ends.searchsorted(numbers, "right")
    seconds = first_partners[firsts] + ends[firsts] - 1 - numbers
    return np.column_stack([firsts, seconds])


def _lines(same: list[list[int]], other: list[list[int]]) -> Iterator[str]:
    for same_pair, other_pair in zip(same, other, strict=True):
        yield f"{same_pair[0]}\t{same_pair[1]}\t1\n"
        yield f"{other_pair[0]}\t{other_pair[1]}\t0\n"
