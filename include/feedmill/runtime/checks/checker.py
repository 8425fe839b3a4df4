"""Runs the default checks, the user's rules and the user's function on a version."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from feedmill.core.digests import digest
from feedmill.core.rules import parse_rules
from feedmill.core.settings import JobSettings
from feedmill.core.user_functions import load_function
from feedmill.errors import SettingsError
from feedmill.runtime.checks.baseline import Series
from feedmill.runtime.checks.judging import Judge, Records, unjudged_record
from feedmill.runtime.checks.statistics import Statistic, amount
from feedmill.store.artifact import Artifact
from feedmill.store.formats import CheckRecord
from feedmill.store.measures import numeric_stats

log = logging.getLogger(__name__)

#: The name under which the answer of the user's function is recorded.
USERS_CHECK = "check"
_ROWS_IN = "rows_in"
# These may differ from day to day, and say nothing of what the rows mean.
# A query's parameters hold the day, so counting them would leave every later job without a baseline.
_INCIDENTAL_SETTINGS = ("seed", "max_bad_rows", "parameters", "parameter_types")


class Checker:
    """The checks of one run."""

    def __init__(self, settings: JobSettings, series: Series) -> None:
        self._series = series
        self._rules = parse_rules(settings.expect)
        self._function: Callable[[Artifact, list[Artifact]], Any] | None = None
        if settings.check is not None:
            self._function = load_function("check", settings.check)

    def check(self, artifact: Artifact, statistics: Sequence[Statistic], sources: list[Artifact]) -> list[CheckRecord]:
        """Judge a new version, and return the records for its manifest.

        :param statistics: The job's own.
        :param sources: The artifacts among its sources.
        """
        if self._series.is_served:
            sources = []  # What servers get is judged by itself, whatever has changed upstream.
        origins = [_origin_of(source) for source in sources]
        defaults = [_in_light_of(origins, statistic) for statistic in self._with_rows_in(artifact, statistics)]
        baseline = self._series.baseline
        judge = Judge(list(map(_records_of, baseline)), self._rules, _has_accepted_change(sources, baseline))
        records = judge.judge_all([*defaults, *_plain_statistics(artifact, defaults)])
        # The manifest has the plain statistics already, so only those that a rule has judged get a record.
        judged = [record for record in records[len(defaults) :] if record.status != "unchecked"]
        records = [*records[: len(defaults)], *judged, *self._ask_function(artifact, baseline)]
        _log_outcome(records, baseline)
        return records

    def lets_stand(self, current: Artifact) -> bool:
        """Whether the current version may be reused: the user's rules and function may be newer than it is."""
        rules = {pattern: rule for pattern, rule in self._rules.items() if not rule.waives}
        if not rules and self._function is None:
            return True
        baseline = [artifact for artifact in self._series.baseline if artifact.version != current.version]
        judge = Judge(list(map(_records_of, baseline)), self._rules)
        records = [*judge.judge_again(_records_of(current)), *self._ask_function(current, baseline)]
        accepted = {record.name for record in failures(current.manifest.checks)}
        return all(record.name in accepted for record in failures(records))

    def _with_rows_in(self, artifact: Artifact, statistics: Sequence[Statistic]) -> list[Statistic]:
        if self._series.is_served or any(statistic.name == _ROWS_IN for statistic in statistics):
            return list(statistics)
        return [_rows_in(artifact), *statistics]

    def _ask_function(self, artifact: Artifact, baseline: list[Artifact]) -> list[CheckRecord]:
        if self._function is None:
            return []
        reason = self._function(artifact, list(baseline))
        if reason is None:
            return [CheckRecord(name=USERS_CHECK, value=None, status="passed")]
        if not isinstance(reason, str) or not reason:
            raise SettingsError(f"check returns a reason to reject the version, or None, but it returned {reason!r}.")
        return [CheckRecord(name=USERS_CHECK, value=None, status="failed", reason=reason)]


def failures(records: Sequence[CheckRecord]) -> list[CheckRecord]:
    return [record for record in records if record.status == "failed"]


def _rows_in(artifact: Artifact) -> Statistic:
    return amount(_ROWS_IN, artifact.stats.get(_ROWS_IN, 0), is_main=True)


def _plain_statistics(artifact: Artifact, others: Sequence[Statistic]) -> list[Statistic]:
    """Return the numbers of the reference that have no default check."""
    taken = {statistic.name for statistic in others}
    numbers = numeric_stats(artifact)
    return [Statistic(name=name, value=value) for name, value in numbers.items() if name not in taken]


def _records_of(artifact: Artifact) -> Records:
    """Return all that is known of a version's statistics. One that was never checked still has an amount."""
    checked = artifact.manifest.checks or [unjudged_record(_rows_in(artifact))]
    plain = map(unjudged_record, _plain_statistics(artifact, []))
    return {record.name: record for record in [*plain, *checked]}


def _in_light_of(origins: list[str], statistic: Statistic) -> Statistic:
    """Make a statistic comparable only while its sources are made alike, and an amount while they are as many."""
    if not origins:
        return statistic
    source_count = len(origins) if statistic.is_amount else None
    return replace(statistic, basis=[statistic.basis, sorted(set(origins)), source_count])


def _origin_of(source: Artifact) -> str:
    """Return a hash that changes with the settings of any job upstream, or if a command there reads another file."""
    manifest = source.manifest
    settings = {name: manifest.settings[name] for name in sorted(manifest.settings.keys() - _INCIDENTAL_SETTINGS)}
    is_own_series = manifest.producer is None and manifest.partition is None
    further_up = [record.basis for record in manifest.checks if record.name == _ROWS_IN]
    return digest([settings, manifest.series if is_own_series else None, further_up])


def _has_accepted_change(sources: list[Artifact], baseline: list[Artifact]) -> bool:
    """Whether a source that the last good version did not have has been let through in spite of a check."""
    seen = {parent.version for parent in baseline[0].manifest.parents} if baseline else set()
    for source in sources:
        statuses = {record.status for record in source.manifest.checks}
        if source.version not in seen and statuses & {"failed", "accepted"}:
            return True
    return False


def _log_outcome(records: Sequence[CheckRecord], baseline: list[Artifact]) -> None:
    passed = sum(1 for record in records if record.status == "passed")
    if baseline:
        log.info("Checks: %d passed and %d failed, against %d versions.", passed, len(failures(records)), len(baseline))
    else:
        log.info("Checks: there is no baseline yet. %d passed and %d failed.", passed, len(failures(records)))
