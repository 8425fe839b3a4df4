"""The numbers by which any two versions can be compared."""

from collections.abc import Mapping
from typing import Any

from feedmill.store.artifact import Artifact


def numeric_stats(artifact: Artifact) -> dict[str, float]:
    """Return the statistics that are single numbers, nested ones under dotted names. Lists are for the figures."""
    return _flatten(artifact.stats, prefix="")


def total_bytes(artifact: Artifact) -> int:
    """Return the size of all of a version's files, inherited ones included."""
    return sum(file.size for file in artifact.manifest.files)


def _flatten(stats: Mapping[str, Any], prefix: str) -> dict[str, float]:
    numbers: dict[str, float] = {}
    for key, value in stats.items():
        if isinstance(value, Mapping):
            numbers |= _flatten(value, f"{prefix}{key}.")
        elif isinstance(value, int | float):
            numbers[prefix + key] = value
    return numbers
