"""The statistics of labelled rows: how many classes there are, and how many of the last good version's are gone."""

from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np

from feedmill.compute.arrays import Int64Array, UInt64Array
from feedmill.core.digests import digest
from feedmill.runtime.checks.statistics import MIN_ROWS, Bounds, Statistic, amount
from feedmill.store.artifact import Artifact

#: The key of a version's ``ClassSample`` among its details.
CLASS_SAMPLE = "class_sample"

_SAMPLE_SIZE = 256
# A class with fewer rows can be absent from a quiet day by chance.
_ROWS_OF_A_COMMON_CLASS = 10
# Later versions may lose this share of the common classes, and half as many again as this one has lost.
_TOLERATED_LOSS = 0.25
_LOSS_FACTOR = 1.5
_ODD_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


class ClassSample(msgspec.Struct):
    """Some of a version's common classes, which the next version looks for among its own. It holds no label."""

    #: The digest of the settings that give the classes their meaning.
    basis: str
    hashes: list[int]


class ClassProfile(msgspec.Struct):
    """A version's classes in a few numbers, however many there are."""

    count: int
    rows: int
    sample: ClassSample
    #: The share of the last good version's sample that has no row now.
    lost_share: float


def profile_classes(labels: UInt64Array, rows: Int64Array, baseline: Sequence[Artifact], basis: Any) -> ClassProfile:
    """Describe some classes.

    :param labels: Each class once, as a number or a hash, with its count in ``rows``.
    :param basis: Any JSON value of the settings that give the classes their meaning.
    """
    hashes = (labels * _ODD_MULTIPLIER) >> np.uint64(32)
    common = np.sort(hashes[rows >= _ROWS_OF_A_COMMON_CLASS])
    sample = ClassSample(digest(basis), common[:_SAMPLE_SIZE].tolist())

    lost_share = 0.0
    if baseline and CLASS_SAMPLE in baseline[0].details:
        earlier = msgspec.convert(baseline[0].details[CLASS_SAMPLE], ClassSample)
        if earlier.basis == sample.basis and earlier.hashes:
            candidates = set(hashes[hashes <= earlier.hashes[-1]].tolist())
            lost_share = sum(label not in candidates for label in earlier.hashes) / len(earlier.hashes)
    return ClassProfile(len(labels), int(rows.sum()), sample, lost_share)


def class_statistics(profile: ClassProfile) -> list[Statistic]:
    """Return ``classes`` and ``lost_classes``."""
    basis = profile.sample.basis
    most_lost = Bounds(None, _TOLERATED_LOSS + _LOSS_FACTOR * profile.lost_share)
    lost = Statistic(
        name="lost_classes",
        value=profile.lost_share,
        allows=most_lost if profile.rows >= MIN_ROWS else None,
        basis=basis,
        hint=f"That is the share of the last good version's classes of {_ROWS_OF_A_COMMON_CLASS} rows or more "
        "that have none now.",
    )
    return [amount("classes", profile.count, profile.rows, basis=basis, is_main=True), lost]
