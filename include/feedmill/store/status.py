"""A version's status, and the rules that say which version is current. Nothing here reads or writes."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

from msgspec.structs import replace

from feedmill.store.formats import Entry, Producer, Reason, State

Status = Literal["current", "past", "rolled_back"] | Reason

#: How messages explain that a version is not current.
REASONS: dict[Status, str] = {
    "test": "it comes from airflow tasks test",
    "superseded": "a later run of the same DAG has already published there",
    "held": "the name is held after a rollback, until promote",
    "rejected": "it was rejected",
    "rolled_back": "it was rolled back",
    "staged": "it is staged, and waits for promote",
}

#: A search for good versions ends after that many pruned ones, as a prune takes the oldest first.
_MAX_PRUNED_TO_SKIP = 100


@dataclass(frozen=True)
class PublishedVersion:
    """A version, and what the log says of it."""

    version: str
    #: The entry that published it or, if that is damaged, the first that has it as current.
    entry: Entry
    status: Status
    #: Whether it is current, or ever was.
    was_current: bool
    is_pruned: bool
    #: Why it was rejected, if it is and a reason was given.
    reason: str | None = None

    @property
    def is_good(self) -> bool:
        """Whether it is or was current, and has not been rolled back or rejected since."""
        return self.status in ("current", "past")


class _Replay:
    """Works out each version's status from the entries, the newest first. The newest word on a version counts.

    A rollback undoes every version that was current since its target last was, or else since that was published.
    """

    def __init__(self) -> None:
        self.statuses: dict[str, Status] = {}
        #: For each version that was current, the oldest entry so far that says so.
        self.served: dict[str, Entry] = {}
        self._pruned: set[str] = set()
        self._reasons: dict[str, str | None] = {}
        #: The targets of the rollbacks whose undoing reaches further back.
        self._targets: set[str] = set()
        self._is_newest = True

    def step_back(self, entry: Entry) -> None:
        self._pruned.update(entry.pruned)
        if entry.action == "reject" and entry.version not in self.statuses:
            self.statuses[entry.version] = "rejected"
            self._reasons[entry.version] = entry.reason
        current = entry.state.current
        if current is not None:
            self._targets.discard(current)
            self.statuses.setdefault(current, self._status_of_served())
            self.served[current] = entry
        if entry.action == "rollback" and entry.moved:
            self._targets.add(entry.version)
        elif entry.action == "publish":
            self._targets.discard(entry.version)
        self._is_newest = False

    def published(self, version: str, entry: Entry) -> PublishedVersion:
        status = self.statuses.get(version) or entry.not_current or "past"
        reason = self._reasons.get(version, entry.reason) if status == "rejected" else None
        return PublishedVersion(version, entry, status, version in self.served, version in self._pruned, reason)

    def _status_of_served(self) -> Status:
        if self._is_newest:
            return "current"
        return "rolled_back" if self._targets else "past"


def published_versions(newest_first: Iterable[Entry]) -> Iterator[PublishedVersion]:
    """Yield the versions that a log's entries published, the newest first. Entries are read only as needed."""
    replay = _Replay()
    listed = set()
    for entry in newest_first:
        replay.step_back(entry)
        if entry.action == "publish" and entry.version not in listed:
            listed.add(entry.version)
            yield replay.published(entry.version, entry)
    for version, entry in replay.served.items():
        if version not in listed:
            yield replay.published(version, entry)


def good_versions(newest_first: Iterable[Entry], limit: int) -> list[PublishedVersion]:
    """Return up to ``limit`` good versions that are still stored, the newest first."""
    good: list[PublishedVersion] = []
    pruned = 0
    has_current = False
    for published in published_versions(newest_first) if limit > 0 else ():
        has_current = has_current or published.status == "current"
        if published.is_pruned:
            pruned += 1
        elif published.is_good:
            good.append(published)
        if len(good) == limit or (has_current and pruned > _MAX_PRUNED_TO_SKIP):
            break
    return good


def rollback_targets(newest_first: Iterable[Entry]) -> Iterator[str]:
    """Yield the good versions other than the current one, first the one that was current last.

    Those that a person has removed are left out. Pruned ones are not, as all that lies behind them is far older.
    """
    replay = _Replay()
    removed: set[str] = set()
    for entry in newest_first:
        if entry.action == "remove":
            removed.update(entry.pruned)
        current = entry.state.current
        is_new = current not in replay.statuses and current not in removed
        replay.step_back(entry)
        if current is not None and is_new and replay.statuses[current] == "past":
            yield current


def waiting_versions(newest_first: Iterable[Entry]) -> list[PublishedVersion]:
    """Return the staged and the held versions since the last move or hold, the newest first. A delta is no move."""
    since_last_move = []
    for entry in newest_first:
        is_delta = entry.base not in (None, entry.version)
        if (entry.moved and not is_delta) or entry.action == "rollback":
            break
        since_last_move.append(entry)
    versions = published_versions(since_last_move)
    return [published for published in versions if published.status in ("staged", "held") and not published.is_pruned]


def why_not_current(state: State, producer: Producer | None, stage: bool, rejected: bool = False) -> Reason | None:
    """Return why a publish would not make its version current, or None if it would."""
    if producer and producer.test:
        return "test"
    if rejected:
        return "rejected"
    if producer and producer.run_time < state.latest_runs.get(producer.dag_id, producer.run_time):
        return "superseded"
    if stage:
        return "staged"
    if state.held:
        return "held"
    return None


def with_current(state: State, version: str | None) -> State:
    """Return the state once a version is known to be the current one."""
    return replace(state, current=version, in_doubt=False)


def with_run_noted(state: State, producer: Producer | None) -> State:
    """Return the state once a run has published or reused a version, so that it supersedes its DAG's earlier runs."""
    if producer is None or producer.test:
        return state
    latest_so_far = state.latest_runs.get(producer.dag_id, producer.run_time)
    latest_runs = {**state.latest_runs, producer.dag_id: max(latest_so_far, producer.run_time)}
    return replace(state, latest_runs=latest_runs)
