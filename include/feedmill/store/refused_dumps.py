"""Remembers which dumps of a trainer were rolled back or rejected, so that a table that follows it skips them.

The log's state holds them, each with the version that was refused for it, because that version may be pruned long
before the trainer writes its next base. A manifest lists its dumps in ``details["followed"]``.
"""

from collections.abc import Mapping

from feedmill.store.formats import Manifest

# Every entry of the log carries them. A table that goes on following notes its skipped patches by itself.
_MAX_DUMPS = 256


def refusing(refused_dumps: Mapping[str, str], bad: Manifest, kept: Manifest | None) -> dict[str, str]:
    """Add the dumps that a refused version has, and that the one which serves in its place has not."""
    kept_dumps = set(_dumps_of(kept))
    bad_dumps = _dumps_of(bad)
    if bad_dumps and bad_dumps[0] not in kept_dumps:
        bad_dumps = bad_dumps[:1]  # A base's patches go with it.
    newly_refused = {dump: bad.version for dump in bad_dumps if dump not in kept_dumps}
    oldest_first = list({**refused_dumps, **newly_refused}.items())
    return dict(oldest_first[-_MAX_DUMPS:])


def accepting(refused_dumps: Mapping[str, str], chosen: Manifest) -> dict[str, str]:
    """Leave out the dumps of a version that becomes current."""
    accepted = set(_dumps_of(chosen))
    return {dump: version for dump, version in refused_dumps.items() if dump not in accepted}


def _dumps_of(manifest: Manifest | None) -> list[str]:
    """Return the labels of a version's base and then of its patches, or none if it follows no trainer."""
    if manifest is None or manifest.kind != "params":
        return []
    followed = manifest.details.get("followed")
    if not followed:
        return []
    return [followed["base"], *followed["patches"]]
