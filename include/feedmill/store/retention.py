"""Says what a prune keeps for its age and its place in the log. Nothing here reads or writes."""

from collections.abc import Sequence
from typing import Annotated

import msgspec

from feedmill.store.formats import Entry

_SECONDS_PER_DAY = 86_400
_USES = ("publish", "reuse", "rollback", "promote")


class RetentionPolicy(msgspec.Struct):
    """The options of ``Store.prune``. All times are Unix times."""

    #: Counts the current version.
    keep: Annotated[int, msgspec.Meta(ge=1)]
    days: Annotated[float, msgspec.Meta(ge=0)]
    partitions_older_than: Annotated[float, msgspec.Meta(ge=0)] | None
    dry_run: bool

    def is_recent(self, time: float, now: float) -> bool:
        """Return whether something that was last written or current at that time stays for its age alone."""
        return now - time < self.days * _SECONDS_PER_DAY

    def kept_versions(self, oldest_first: Sequence[Entry], may_go_whole: bool, now: float) -> set[str]:
        """Return the versions of a log that stay.

        :param may_go_whole: Whether it is a partition's, and nothing but idleness decides if its current one stays.
        """
        last_uses = _last_uses(oldest_first)
        recent = {version for version, time in last_uses.items() if self.is_recent(time, now)}
        if may_go_whole and not recent and self._is_idle(max(last_uses.values(), default=now), now):
            return set()
        served = [entry.state.current for entry in reversed(oldest_first) if entry.state.current]
        last_served = [version for version in dict.fromkeys(served) if version in last_uses]
        return recent.union(last_served[: self.keep])

    def _is_idle(self, last_use: float, now: float) -> bool:
        if self.partitions_older_than is None:
            return False
        return now - last_use >= self.partitions_older_than * _SECONDS_PER_DAY


def _last_uses(oldest_first: Sequence[Entry]) -> dict[str, float]:
    """Return when each version that is not pruned was last published or chosen, or stopped being current."""
    last_uses = {}
    current = None
    for entry in oldest_first:
        used: list[str | None] = [entry.version] if entry.action in _USES else []
        if entry.state.current != current:
            used += [current, entry.state.current]
            current = entry.state.current
        for version in filter(None, used):
            last_uses[version] = entry.time.timestamp()
        for version in entry.pruned:
            last_uses.pop(version, None)
    return last_uses
