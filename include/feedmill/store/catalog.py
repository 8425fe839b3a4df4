"""Finds the names and partitions of a store, and what was published there."""

from functools import partial
from itertools import compress
from typing import NamedTuple

from feedmill.core.ordering import natural_key, natural_sorted
from feedmill.core.workers import Workers
from feedmill.errors import DataError
from feedmill.store.address import Address, checked_name, is_valid_name
from feedmill.store.artifact import Artifact
from feedmill.store.formats import Entry, Producer
from feedmill.store.history import History
from feedmill.store.storage import Storage


class _TaskEntry(NamedTuple):
    """An entry by which a task published or reused a version."""

    history: History
    entry: Entry
    producer: Producer


def all_histories(storage: Storage, name: str | None) -> list[History]:
    """Return the history of each name, or of one, followed by those of its partitions. Some may be empty."""
    names = _valid_names_in(storage, "") if name is None else [checked_name(name, "an artifact's name")]
    histories = []
    with Workers() as workers:
        for listed_name, partitions in zip(
            names, workers.map_io(partial(partition_folders, storage), names), strict=True
        ):
            histories += [History(storage, listed_name, partition) for partition in [None, *partitions]]
    return histories


def partition_folders(storage: Storage, name: str) -> list[str]:
    """Return a name's partitions in natural order, from one listing. Some may hold no version."""
    return _valid_names_in(storage, f"{name}/partitions")


def order_of(place: History | Address) -> tuple[str, ...]:
    """Return a key that sorts names and partitions as ``all_histories`` does."""
    partition = place.partition or ""
    return natural_key(place.name), place.name, natural_key(partition), partition


def histories_with_versions(storage: Storage, name: str | None) -> list[History]:
    """Return those of ``all_histories`` that hold a version."""
    histories = all_histories(storage, name)
    with Workers() as workers:
        return list(compress(histories, workers.map_io(_may_have_versions, histories)))


def partitions_with_versions(storage: Storage, name: str) -> list[str]:
    """Return a name's partitions that hold a version, in natural order."""
    histories = histories_with_versions(storage, name)
    return [history.partition for history in histories if history.partition is not None]


def newest_from_task(storage: Storage, dag_id: str, task_id: str) -> list[Artifact]:
    """Return what a task last published or reused: one version, or one for each map index of that run."""
    oldest_first = sorted(_entries_of_task(storage, dag_id, task_id), key=lambda found: found.entry.time)
    if not oldest_first:
        return []
    last_producer = oldest_first[-1].producer
    by_map_index = {}
    for found in oldest_first:
        # Each map index of a test is run by a command of its own, under a run id of its own.
        both_are_tests = found.producer.test and last_producer.test
        if found.producer.run_id == last_producer.run_id or both_are_tests:
            by_map_index[found.producer.map_index] = found
    newest = [by_map_index[map_index] for map_index in sorted(by_map_index)]
    return [found.history.load(found.entry.version) for found in newest]


def _may_have_versions(history: History) -> bool:
    try:
        return history.has_versions()
    except DataError:  # A newer format must not hide the other names. Whoever reads this one hears of it.
        return True


def _entries_of_task(storage: Storage, dag_id: str, task_id: str) -> list[_TaskEntry]:
    found = []
    for history in histories_with_versions(storage, None):
        for entry in history.entries():
            producer = entry.producer
            if producer is None or entry.action not in ("publish", "reuse") or entry.not_current == "rejected":
                continue
            if producer.dag_id == dag_id and producer.task_id == task_id:
                found.append(_TaskEntry(history, entry, producer))
    return found


def _valid_names_in(storage: Storage, folder: str) -> list[str]:
    return natural_sorted(sorted(name for name in storage.names(folder) if is_valid_name(name)))
