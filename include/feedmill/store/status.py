"""A version's status, and the rules that say which version is current. Nothing here reads or writes."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

from msgspec.structs import replace

from feedmill.store.formats import Entry, Producer, Reason, State

Status = Literal["current", "past"] | Reason

#: How messages explain that a version is not current.
REASONS: dict[Reason, str] = {
    "test": "it comes from airflow tasks test",
    "superseded": "a later run of the same DAG has already published there",
    "held": "the name is held after a rollback, until promote",
    "rejected": "it was rejected",
    "staged": "it is staged, and waits for promote",
}


@dataclass(frozen=True)
class PublishedVersion:
    """A version, and what the log says of it."""

    #: The entry that published it.
    entry: Entry
    is_current: bool
    #: Whether a promotion or a rollback has made it current since it was published.
    was_chosen: bool

    @property
    def version(self) -> str:
        return self.entry.version

    @property
    def status(self) -> Status:
        """Whether it is current, or was once. If it never was, why its publish did not make it so."""
        if self.is_current:
            return "current"
        if self.was_chosen:
            return "past"
        return self.entry.not_current or "past"


def published_versions(newest_first: Iterable[Entry]) -> Iterator[PublishedVersion]:
    """Yield the versions that a log's entries published, the newest first. Entries are read only as needed."""
    current = None
    chosen: set[str] = set()
    for position, entry in enumerate(newest_first):
        if position == 0:
            current = entry.state.current
        if entry.action in ("promote", "rollback"):
            chosen.add(entry.version)
        elif entry.action == "publish":
            yield PublishedVersion(entry, is_current=entry.version == current, was_chosen=entry.version in chosen)


def why_not_current(state: State, producer: Producer | None, stage: bool) -> Reason | None:
    """Return why a publish would not make its version current, or None if it would."""
    if producer and producer.test:
        return "test"
    if producer and producer.run_time < state.latest_runs.get(producer.dag_id, producer.run_time):
        return "superseded"
    if state.held:
        return "held"
    if stage:
        return "staged"
    return None


def with_run_noted(state: State, producer: Producer | None) -> State:
    """Return the state once a run has published or reused a version, so that it supersedes its DAG's earlier runs."""
    if producer is None or producer.test:
        return state
    latest_so_far = state.latest_runs.get(producer.dag_id, producer.run_time)
    latest_runs = {**state.latest_runs, producer.dag_id: max(latest_so_far, producer.run_time)}
    return replace(state, latest_runs=latest_runs)


def rollback_target(newest_first: Iterable[Entry]) -> str | None:
    """Return the version that was current before the current one. Versions that were rolled back are skipped."""
    # Replay the log on a stack, which a new current version is pushed on, and which a rollback unwinds.
    served: list[str] = []
    for entry in reversed(list(newest_first)):
        current = entry.state.current
        if entry.action == "rollback" and entry.version in served:
            while served[-1] != entry.version:
                served.pop()
        elif current and (not served or served[-1] != current):
            served.append(current)
    return served[-2] if len(served) >= 2 else None


def promotion_target(newest_first: Iterable[Entry], state: State) -> str | None:
    """Return the newest staged or held version since the last move, or else the current one if the name is held."""
    for entry in newest_first:
        if entry.not_current in ("staged", "held"):
            return entry.version
        is_move = entry.action != "reuse" and entry.not_current is None
        if is_move:
            break
    return state.current if state.held else None
