"""The numbers by which a job's output is judged, and the usual ways to say how far each may move."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import sqrt, ulp
from typing import Any, Literal

from feedmill.store.formats import Bounds

__all__ = ["ABOVE_ZERO", "ANY_VALUE", "MIN_ROWS", "Bounds", "Statistic", "amount", "magnitude", "mean", "share", "span"]

#: A statistic of fewer rows is mostly chance, and sets no limits for later versions.
MIN_ROWS = 1000
ABOVE_ZERO = Bounds(ulp(0), None)
ANY_VALUE = Bounds(None, None)

# A weekend has 60% of a weekday's rows, and a holiday twice as many.
_AMOUNT_FACTOR = 2.5
# How many standard errors a share may move by chance alone.
_STANDARD_ERRORS = 4

#: Which way a statistic must not move too far.
Direction = Literal["both", "fall", "rise"]


@dataclass(frozen=True, kw_only=True)
class Statistic:
    """One number of a version. With neither ``allows`` nor ``required``, only the user's ``expect`` checks it."""

    #: What ``expect`` calls it, such as ``label.mean``.
    name: str
    #: None if this version has no such number, as a first table has no lost keys. NaN fails any check.
    value: float | None
    #: The values that later versions may have, if this one is in their baseline. Their limits span all such ranges.
    allows: Bounds | None = None
    #: Limits that hold with no baseline too. A value beyond them that a person has accepted passes from then on.
    required: Bounds | None = None
    #: Whether it measures a change from the current version. Accepting one change then says nothing of the next,
    #: unless it has ``allows``.
    is_change: bool = False
    #: Whether no default limit holds for this version, which still passes ``allows`` on to later ones.
    is_exempt: bool = False
    #: Whether it grows with the traffic, and so with the day of the week.
    is_amount: bool = False
    #: Until the baseline has seen a week, it may also be any earlier value times or over this.
    first_week_factor: float | None = None
    #: For a rate, out of how many rows. It then must not be 0 if the baseline's rates make that unlikely.
    trials: int | None = None
    #: Any JSON value of the settings that give it its meaning. It is compared only with versions that have the same.
    basis: Any = None
    #: A sentence that the error adds, such as what a failure usually means.
    hint: str = ""
    #: Whether the report draws it over the series. Mark two or three.
    is_main: bool = False


def amount(name: str, count: int, rows: int | None = None, **fields: Any) -> Statistic:
    """Return a count that follows the traffic, such as of rows or of edges.

    :param rows: How large the input was, if the count itself does not say.
    :param fields: Further fields of ``Statistic``, here and below.
    """
    bounds = Bounds(count / _AMOUNT_FACTOR, count * _AMOUNT_FACTOR)
    allows = _if_large(bounds, count if rows is None else rows)
    return Statistic(name=name, value=count, allows=allows, is_amount=True, **fields)


def magnitude(
    name: str, value: float, rows: int, factor: float, direction: Direction = "both", **fields: Any
) -> Statistic:
    """Return a positive number, such as a spread or a norm, that may be multiplied or divided by ``factor``."""
    allows = _bounds(value / factor, value * factor, direction)
    return Statistic(name=name, value=value, allows=_if_large(allows, rows), **fields)


def mean(name: str, value: float, rows: int, tolerance: float, **fields: Any) -> Statistic:
    """Return a number that may move by ``tolerance`` either way, such as a mean by its standard deviation."""
    allows = Bounds(value - tolerance, value + tolerance)
    return Statistic(name=name, value=value, allows=_if_large(allows, rows), **fields)


def share(
    name: str,
    value: float,
    rows: int,
    factor: float = 2,
    points: float = 0.2,
    slack: float = 0.01,
    direction: Direction = "both",
    **fields: Any,
) -> Statistic:
    """Return a share of some rows, from 0 to 1. Beyond what is said here, it may move as far as chance takes it.

    :param factor: It may be multiplied or divided by this,
    :param points: but not move by more than this.
    :param slack: It may always rise by this, however small it was.
    """
    fall = min(points, value - value / factor)
    rise = max(slack, min(points, value * factor - value))
    # The square root of a small share has about this standard error, whatever the share.
    chance = _STANDARD_ERRORS / (2 * sqrt(max(rows, 1)))
    low = max(0.0, sqrt(value - fall) - chance) ** 2
    high = min(1.0, sqrt(value + rise) + chance) ** 2
    return Statistic(name=name, value=value, allows=_if_large(_bounds(low, high, direction), rows), **fields)


def span(ranges: Sequence[Bounds]) -> Bounds:
    """Return the least range that includes all of these."""
    lows = [bounds.low for bounds in ranges if bounds.low is not None]
    highs = [bounds.high for bounds in ranges if bounds.high is not None]
    low = min(lows) if len(lows) == len(ranges) else None
    high = max(highs) if len(highs) == len(ranges) else None
    return Bounds(low, high)


def _bounds(low: float, high: float, direction: Direction) -> Bounds:
    return Bounds(None if direction == "rise" else low, None if direction == "fall" else high)


def _if_large(allows: Bounds, rows: int) -> Bounds | None:
    return allows if rows >= MIN_ROWS else None
