"""Where a version stands among the others of its name."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

from feedmill.errors import FeedmillError
from feedmill.store.artifact import Artifact
from feedmill.store.formats import Entry
from feedmill.store.history import History
from feedmill.store.store import Store

_RECENT_VERSIONS = 10


@dataclass(frozen=True)
class Version:
    entry: Entry
    status: str
    #: None if it was pruned, or cannot be read.
    artifact: Artifact | None


class Subject:
    """The version that a report is about. The log is read from its end, and only as far as is needed."""

    def __init__(self, store: Store, artifact: Artifact) -> None:
        self.artifact = artifact
        self._store = store
        self._history = store.history(artifact.name, artifact.partition)
        self.state = self._history.state()

    @cached_property
    def versions(self) -> list[Version]:
        """The newest versions of the name, the newest first, and this one even if it is older."""
        moved_to: set[str] = set()
        versions: list[Version] = []
        found = False
        for entry in self._history.entries():
            if entry.action in ("promote", "rollback"):
                moved_to.add(entry.version)
            elif entry.action == "publish":
                is_this = entry.version == self.artifact.version
                if is_this or len(versions) < _RECENT_VERSIONS:
                    status: str = "past" if entry.version in moved_to else entry.not_current or "past"
                    status = "current" if entry.version == self.state.current else status
                    versions.append(Version(entry, status, _load(self._history, entry.version)))
                found |= is_this
                if found and len(versions) >= _RECENT_VERSIONS:
                    break
        return versions

    @property
    def status(self) -> str | None:
        """None for a version that came from another store."""
        return next((it.status for it in self.versions if it.entry.version == self.artifact.version), None)

    @cached_property
    def previous(self) -> Artifact | None:
        """What was current when this version was published or, for a partition's first, in the partition before."""
        entries = self._history.entries()
        if not any(entry.action == "publish" and entry.version == self.artifact.version for entry in entries):
            return None
        for entry in islice(entries, 1):
            if entry.state.current:
                return _load(self._history, entry.state.current)
        partitions = self._store.partitions(self.artifact.name) if self.artifact.partition else []
        if self.artifact.partition not in partitions[1:]:
            return None
        before = partitions[partitions.index(self.artifact.partition) - 1]
        return _load(self._store.history(self.artifact.name, before), None)


def _load(history: History, version: str | None) -> Artifact | None:
    with suppress(FeedmillError):
        return history.load(version)
    return None
