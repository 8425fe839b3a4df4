"""Finds the versions that a new one is compared with: the last good ones of its series."""

import logging
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import Any

from feedmill.core.digests import digest
from feedmill.core.workers import Workers
from feedmill.errors import DamagedError, MissingError
from feedmill.runtime.checks.judging import BASELINE_VERSIONS
from feedmill.store.artifact import Artifact
from feedmill.store.catalog import partition_folders
from feedmill.store.credentials import without_credentials
from feedmill.store.formats import VERSION
from feedmill.store.history import History
from feedmill.store.store import Store

log = logging.getLogger(__name__)

_YEAR = r"(?:19|20)\d\d"
_MONTH = r"(?:0[1-9]|1[0-2])"
_DAY = r"(?:0[1-9]|[12]\d|3[01])"
_TIME = r"(?:[T_-]?[0-2]\d(?:[:-]?[0-5]\d){0,2})"
# A day with or without a time, a month, or a week. In each form, text sorts as time does.
_DATE = re.compile(rf"(?<!\d){_YEAR}(?:[-_./]?{_MONTH}[-_./]?{_DAY}{_TIME}?|-{_MONTH}|-?W[0-5]\d)(?!\d)")
_DIGIT = re.compile(r"\d")
_NUMBER = re.compile(r"\d+")


class Series:
    """The earlier versions that are like the one that a run is making.

    :param source: The setting of that name.
    :param is_served: Whether servers read this name, which is then one series whoever publishes there.
    """

    def __init__(self, store: Store, history: History, source: Any, is_served: bool, workers: Workers) -> None:
        self._store = store
        self._history = history
        self.is_served = is_served
        self._workers = workers
        #: What commands and functions have in common that are run on the same input, day after day.
        self.key = _key_of(source)

    @cached_property
    def baseline(self) -> list[Artifact]:
        """The last good versions, the newest first."""
        days_before = self._days_before()
        # A day that is run again is compared with what it replaces, and still with the days before it.
        own_count = 1 if days_before else BASELINE_VERSIONS
        own_versions = [good.version for good in self._history.good_versions(own_count)]
        own = self._workers.map_io(partial(_load_if_whole, self._history), own_versions)
        baseline = [artifact for artifact in own if artifact and self._includes(artifact)]
        return baseline + days_before

    def _includes(self, artifact: Artifact) -> bool:
        """Whether a version of the same name and partition belongs to this series."""
        if self.is_served:
            return True
        task = self._store.producer
        earlier_task = artifact.manifest.producer
        if task and earlier_task:
            return (task.dag_id, task.task_id) == (earlier_task.dag_id, earlier_task.task_id)
        return self.key is not None and artifact.manifest.series == self.key

    def _days_before(self) -> list[Artifact]:
        """Return the current versions of the partitions that differ from this one only in an earlier date."""
        partition = self._history.partition
        if partition is None or not _DATE.search(partition):
            return []
        form = _form_of(partition)
        others = partition_folders(self._store.storage, self._history.name)
        days = [other for other in others if other < partition and _form_of(other) == form]
        days.sort(reverse=True)
        # A long run of rejected days must not leave the next one without a baseline.
        for start in range(0, len(days), BASELINE_VERSIONS):
            week = [self._store.history(self._history.name, day) for day in days[start : start + BASELINE_VERSIONS]]
            found = [artifact for artifact in self._workers.map_io(_load_if_whole, week) if artifact]
            if found:
                return found
        return []


def _load_if_whole(history: History, version: str | None = None) -> Artifact | None:
    """Return a version, by default the current one, if there is one. Damage to it never blocks a new version."""
    try:
        return history.load(version)
    except MissingError:
        return None
    except DamagedError as damage:
        log.warning("%s It is left out of the baseline.", damage)
        return None


def _form_of(partition: str) -> str:
    """Return a partition's name with the digits of its dates masked."""
    return _DATE.sub(lambda date: _DIGIT.sub("#", date[0]), partition)


def _key_of(source: Any) -> str | None:
    """Return a hash of where a source lies, without any date or version. Data in memory has none."""
    places = {_DATE.sub("#", VERSION.sub("#", place)) for place in _places_of(source)}
    if len(places) > 1:  # A shell has expanded a glob, and tomorrow's export has another count of parts.
        places = {_NUMBER.sub("#", place) for place in places}
    return digest(sorted(places)) if places else None


def _places_of(source: Any) -> Iterator[str]:
    if isinstance(source, Artifact):
        yield source.uri
    elif isinstance(source, Mapping):
        yield str(source.get("uri", source.get("name")))
    elif isinstance(source, str | os.PathLike):
        place = os.fspath(source)
        yield without_credentials(place).rstrip("/") if "://" in place else os.path.abspath(place)
    elif isinstance(source, Sequence) and not isinstance(source, bytes):
        for item in source:
            if isinstance(item, Artifact | Mapping | str | os.PathLike | list):
                yield from _places_of(item)
