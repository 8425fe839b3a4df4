"""Where a version stands among the others of its name."""

from dataclasses import dataclass
from functools import cached_property
from itertools import islice

from feedmill.core.ordering import natural_sorted
from feedmill.errors import FeedmillError
from feedmill.store.artifact import Artifact
from feedmill.store.catalog import partition_folders
from feedmill.store.formats import Entry, Parent
from feedmill.store.history import History
from feedmill.store.status import PublishedVersion, Status
from feedmill.store.store import Store

_RECENT_VERSIONS = 10
_BASELINES_DRAWN = 2
_PARTITIONS_TRIED = 3


@dataclass(frozen=True)
class ListedVersion:
    """One of the versions that a report lists."""

    #: The entry that published it.
    entry: Entry
    status: Status
    #: None if it was pruned, or cannot be read.
    artifact: Artifact | None


class Subject:
    """The version that a report is about. The log is read from its end, and only as far as is needed."""

    def __init__(self, store: Store, artifact: Artifact) -> None:
        self.artifact = artifact
        self._store = store
        self._history = store.history(artifact.name, artifact.partition)
        self.state = self._history.state()
        self._published = self._history.find(artifact.version)

    @cached_property
    def versions(self) -> list[ListedVersion]:
        """The newest versions of the name, the newest first, and this one even if it is older."""
        published = list(islice(self._history.versions(), _RECENT_VERSIONS))
        if self._published and all(recent.version != self.artifact.version for recent in published):
            published.append(self._published)
        return [ListedVersion(each.entry, each.status, self._load(each)) for each in published]

    @property
    def status(self) -> Status | None:
        """Its status, or None for a version that came from another store."""
        return self._published.status if self._published else None

    @property
    def rejected_because(self) -> str | None:
        """The reason that a person gave for rejecting it."""
        return self._published.reason if self._published else None

    @cached_property
    def series(self) -> list[Artifact]:
        """This version, its baseline and the baseline of the oldest of those, the oldest first."""
        newest_first = [self.artifact]
        for _ in range(_BASELINES_DRAWN):
            baseline = [self._load_parent(parent) for parent in newest_first[-1].manifest.baseline]
            newest_first += [artifact for artifact in baseline if artifact]
            if not any(baseline):
                break
        return newest_first[::-1]

    def _load(self, published: PublishedVersion) -> Artifact | None:
        return None if published.is_pruned else _load_if_possible(self._history, published.version)

    def _load_parent(self, parent: Parent) -> Artifact | None:
        return _load_if_possible(self._store.history(parent.name, parent.partition), parent.version)

    @cached_property
    def previous(self) -> Artifact | None:
        """What was current when this version was published or, for a partition's first, in the partition before."""
        entries = self._history.entries()
        for entry in entries:
            if entry.action == "publish" and entry.version == self.artifact.version:
                break
        else:
            return None  # It came from another store.
        entry_before = next(entries, None)
        if entry_before and entry_before.state.current:
            return _load_if_possible(self._history, entry_before.state.current)
        return self._current_in_previous_partition()

    def _current_in_previous_partition(self) -> Artifact | None:
        if self.artifact.partition is None:
            return None
        name = self.artifact.name
        partitions = natural_sorted({*partition_folders(self._store.storage, name), self.artifact.partition})
        before = partitions[: partitions.index(self.artifact.partition)]
        for partition in reversed(before[-_PARTITIONS_TRIED:]):
            if found := _load_if_possible(self._store.history(name, partition), None):
                return found
        return None


def _load_if_possible(history: History, version: str | None) -> Artifact | None:
    try:
        return history.load(version)
    except FeedmillError:
        return None
