"""The check that stops an export that was written twice, which by its amount looks like a holiday."""

from typing import Any

from feedmill.compute.repeat_sample import RepeatSample
from feedmill.runtime.checks.statistics import MIN_ROWS, Bounds, Statistic


def repeat_statistics(sample: RepeatSample, rows: int, basis: Any = None) -> list[Statistic]:
    """Return ``doubled_share``, which has limits, and ``repeated_share``, which follows the traffic and has none.

    :param rows: How many rows the sample was taken from.
    """
    doubled = Statistic(
        name="doubled_share",
        value=sample.doubled_share,
        allows=Bounds(None, sample.max_doubled_share) if rows >= MIN_ROWS else None,
        basis=basis,
        hint="That share of the distinct rows comes in twos or threes. Was the export written twice, or more?",
    )
    return [doubled, Statistic(name="repeated_share", value=sample.repeated_share, basis=basis)]
