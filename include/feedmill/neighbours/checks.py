"""The statistics by which neighbours are checked."""

from typing import Any

from feedmill.neighbours.settings import NeighbourSettings
from feedmill.runtime.checks.statistics import Bounds, Statistic, amount, magnitude

# The search is tuned to 0.95 or more. The rest is room for the chance of a sample.
_LEAST_RECALL = 0.9
_COVERAGE_FACTOR = 3


def neighbour_statistics(settings: NeighbourSettings, stats: dict[str, Any]) -> list[Statistic]:
    """Return the amounts, the recall and the coverage."""
    return [
        amount("keys", stats["keys"], basis=settings.of, is_main=True),
        amount("candidates", stats["candidates"], basis=settings.among),
        Statistic(
            name="recall",
            value=stats["recall"],
            required=Bounds(_LEAST_RECALL, None),
            hint="That share of the true neighbours was found, in a sample of the lists that were written.",
            is_main=True,
        ),
        magnitude(
            "coverage",
            stats["coverage"],
            min(stats["keys"], stats["candidates"]),
            _COVERAGE_FACTOR,
            "fall",
            basis=[settings.k, settings.score, settings.of, settings.among, settings.unseen],
            hint="That share of the candidates is in any list. The same few have become everybody's neighbours.",
            is_main=True,
        ),
    ]
