"""The statistics of a set of vectors, which show a model that is empty, untrained, collapsed or diverged."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from feedmill.compute.arrays import Array
from feedmill.runtime.checks.statistics import MIN_ROWS, Bounds, Statistic, magnitude, share

#: A sample of this many vectors is enough.
SAMPLE_ROWS = 4096
#: The alignment is that of each vector's first values, so that wide vectors cost no more.
ALIGNED_VALUES = 64
#: A model that goes on from the day before can double its norms while it is young.
NORM_FACTOR = 3

_LARGEST_VALUE_FACTOR = 20
_CAPPED_QUANTILE = 0.99
_ALIGNMENT_FACTOR = 5
# Below this, vectors are too nearly random for a fall to mean anything.
_CLEAR_ALIGNMENT = 0.005
# Vectors have collapsed if they go from below the first to above the second.
_SPREAD_ALIGNMENT = 0.8
_COLLAPSED_ALIGNMENT = 0.95


@dataclass(frozen=True)
class VectorProfile:
    """What the statistics need to know of some vectors."""

    #: How many vectors there are.
    rows: int
    #: The L2 norms of a uniform sample of them.
    norms: Array
    #: Of any value, without its sign.
    largest_value: float | None
    #: As ``alignment_of`` gives it.
    alignment: float | None

    @classmethod
    def of_sample(cls, sample: Array, rows: int, largest_value: float | None = None) -> Self:
        """Describe that many vectors by a matrix of some of them.

        :param largest_value: Of all the vectors, if that is known. Default: of the sample.
        """
        if largest_value is None and sample.size:
            largest_value = float(np.abs(sample).max())
        return cls(rows, _norms_of(sample), largest_value, alignment_of(sample))


def vector_statistics(profile: VectorProfile, basis: Any = None) -> list[Statistic]:
    """Return ``zero_share``, ``norm.mean``, ``largest_value`` and ``alignment``. A value may be None."""
    return [
        _zero_share(profile, basis),
        _mean_norm(profile, basis),
        _largest_value(profile, basis),
        _alignment(profile, basis),
    ]


def mean_norm(norms: Array) -> float | None:
    """Return the mean of the norms above 0, with the top 1% capped so that no single vector moves it."""
    positive = np.sort(norms[norms != 0]).astype(np.float64)
    if not len(positive):
        return None
    cap = positive[int(_CAPPED_QUANTILE * (len(positive) - 1))]
    return _rounded(float(np.minimum(positive, cap).mean()), digits=6)


def alignment_of(sample: Array) -> float | None:
    """Return how much the rows of a matrix share their directions: 0 if they are random, and 1 if all are parallel.

    It is the mean squared cosine of two rows, scaled to that range. Training moves vectors into clusters, so it tells
    trained vectors from untrained ones even if both were scaled to one length.
    """
    values = sample[:, :ALIGNED_VALUES].astype(np.float64)
    norms = _norms_of(values)
    directions = values[norms > 0] / norms[norms > 0, None]
    count, width = directions.shape
    if count < 2 or width < 2:
        return None
    # The squared cosines of all pairs add up to the squared entries of this small matrix.
    second_moments = directions.T @ directions
    mean_square = (np.square(second_moments).sum() - count) / (count * (count - 1))
    alignment = float(width * mean_square - 1) / (width - 1)
    return round(max(0.0, alignment), 4)


def coarse(value: float) -> float:
    """Return a value to two digits. With all of them, a manifest would hold a piece of somebody's vector."""
    return _rounded(value, digits=2)


def _norms_of(matrix: Array) -> Array:
    return np.sqrt(np.einsum("ij,ij->i", matrix, matrix, dtype=np.float64))


def _rounded(number: float, digits: int) -> float:
    """Keep some significant digits, so that the order in which floats were added does not show."""
    return float(f"{number:.{digits}g}")


def _zero_share(profile: VectorProfile, basis: Any) -> Statistic:
    if not len(profile.norms):
        return Statistic(name="zero_share", value=None)
    zeros = float(np.mean(profile.norms == 0))
    sampled = max(len(profile.norms), min(profile.rows, MIN_ROWS))
    hint = "That is the share of the vectors that are all zeros."
    return share("zero_share", zeros, sampled, slack=0.1, direction="rise", basis=basis, hint=hint)


def _mean_norm(profile: VectorProfile, basis: Any) -> Statistic:
    norm = mean_norm(profile.norms)
    if norm is None:
        return Statistic(name="norm.mean", value=None)
    hint = "Vectors that are much shorter are usually untrained, and much longer ones have diverged."
    return magnitude("norm.mean", norm, profile.rows, NORM_FACTOR, basis=basis, hint=hint, is_main=True)


def _largest_value(profile: VectorProfile, basis: Any) -> Statistic:
    if not profile.largest_value:
        return Statistic(name="largest_value", value=None)
    largest = coarse(profile.largest_value)
    hint = "The model may have diverged."
    return magnitude("largest_value", largest, profile.rows, _LARGEST_VALUE_FACTOR, "rise", basis=basis, hint=hint)


def _alignment(profile: VectorProfile, basis: Any) -> Statistic:
    alignment = profile.alignment
    allows = None
    if alignment is not None and profile.rows >= MIN_ROWS:
        low = alignment / _ALIGNMENT_FACTOR if alignment >= _CLEAR_ALIGNMENT else 0.0
        high = _COLLAPSED_ALIGNMENT if alignment < _SPREAD_ALIGNMENT else None
        allows = Bounds(low, high)
    hint = "At 0 the vectors point anywhere, as untrained ones do. At 1 they all point one way."
    return Statistic(name="alignment", value=alignment, allows=allows, basis=basis, hint=hint)
