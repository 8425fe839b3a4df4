"""Holds each statistic to its limits. Nothing here reads or writes."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from math import inf, isfinite, nextafter
from statistics import fmean, median
from typing import Any

from msgspec.structs import replace

from feedmill.core.digests import digest
from feedmill.core.rules import Rule
from feedmill.errors import SettingsError
from feedmill.runtime.checks.statistics import ABOVE_ZERO, ANY_VALUE, Statistic, span
from feedmill.store.formats import Bounds, CheckRecord

#: How many good versions make a baseline: a week of days.
BASELINE_VERSIONS = 7

# A shorter baseline may have seen only weekdays, or only a weekend, so its amounts get this much more room.
_UNSEEN_DAYS_FACTOR = 1.6
# Where this many hits are to be expected, chance gives none once in 3,000 times.
_MIN_EXPECTED_HITS = 8
_MAX_NAMES_LISTED = 40

#: One version's records, by their names.
Records = Mapping[str, CheckRecord]


@dataclass(frozen=True)
class Judge:
    """Decides for each statistic whether it passes."""

    #: The newest first.
    baseline: Sequence[Records]
    #: The user's rules, by name or pattern.
    rules: Mapping[str, Rule]
    #: Whether a person has accepted a change in an artifact that this one is made from. That explains this one's.
    source_change_accepted: bool = False

    def judge_all(self, statistics: Sequence[Statistic]) -> list[CheckRecord]:
        """Return a record for each statistic. Raise SettingsError if a rule is for none of them."""
        self._require_known_names([statistic.name for statistic in statistics])
        return [self._judge(statistic) for statistic in statistics]

    def judge_again(self, records: Records) -> list[CheckRecord]:
        """Hold a stored version to the user's rules alone."""
        self._require_known_names(list(records))
        judged = []
        for record in records.values():
            rule = self._rule_for(record.name)
            if rule and not rule.waives and record.value is not None:
                judged.append(self._held_to_rule(rule, self._with_baseline(record)))
        return judged

    def _require_known_names(self, names: list[str]) -> None:
        for pattern, rule in self.rules.items():
            if not rule.waives and not any(_matches(pattern, name) for name in names):
                closest_first = dict.fromkeys([*get_close_matches(pattern, names), *names])
                listed = ", ".join(list(closest_first)[:_MAX_NAMES_LISTED])
                more = " and more" if len(names) > _MAX_NAMES_LISTED else ""
                raise SettingsError(f"expect has a rule for {pattern}, but the statistics are {listed}{more}.")

    def _judge(self, statistic: Statistic) -> CheckRecord:
        record = self._with_baseline(unjudged_record(statistic))
        if statistic.value is None:
            return record
        rule = self._rule_for(statistic.name)
        if rule and not rule.waives:
            return self._held_to_rule(rule, record)
        if statistic.is_exempt:
            return record

        required = self._required_limits(statistic, record)
        usual = _usual_limits(statistic, self._comparable_with(record))
        record = _held_to(_intersection(required, usual), record, statistic.hint)
        if rule and record.status != "unchecked":
            return replace(record, status="waived", reason=None)
        if record.status == "failed" and self.source_change_accepted and _is_within(record.value, required):
            return replace(record, status="accepted")
        return record

    def _with_baseline(self, record: CheckRecord) -> CheckRecord:
        values = [past.value for past in self._comparable_with(record) if past.value is not None]
        return replace(record, baseline=median(values) if values else None)

    def _held_to_rule(self, rule: Rule, record: CheckRecord) -> CheckRecord:
        limits = _limits_of_rule(rule, record.baseline, self._comparable_with(record))
        return _held_to(limits, record, f"expect has {rule.text}.")

    def _comparable_with(self, record: CheckRecord) -> list[CheckRecord]:
        same_name = [version[record.name] for version in self.baseline if record.name in version]
        return [past for past in same_name if past.basis == record.basis]

    def _rule_for(self, name: str) -> Rule | None:
        """Return the rule of that very name, or else of the longest pattern that matches it."""
        if name in self.rules:
            return self.rules[name]
        patterns = [pattern for pattern in self.rules if _matches(pattern, name)]
        return self.rules[max(patterns, key=len)] if patterns else None

    def _required_limits(self, statistic: Statistic, record: CheckRecord) -> Bounds | None:
        """Return the fixed limits, widened to the last good version if that lay beyond them."""
        required = statistic.required
        last = self.baseline[0].get(record.name) if self.baseline else None
        if required is None or last is None or last.basis != record.basis:
            return required
        if statistic.is_change and last.allows is None:
            return required
        if last.value is None or last.value in required:
            return required
        return span([required, last.allows or Bounds(last.value, last.value)])


def unjudged_record(statistic: Statistic) -> CheckRecord:
    """Return what the manifest keeps of a statistic, with no limits yet."""
    is_number = statistic.value is not None and isfinite(statistic.value)
    return CheckRecord(
        name=statistic.name,
        value=_as_builtin(statistic.value) if is_number else None,
        status="unchecked",
        allows=statistic.allows if is_number else None,
        basis=None if statistic.basis is None else digest(statistic.basis),
        is_main=statistic.is_main,
    )


def _as_builtin(number: Any) -> float:
    return number.item() if hasattr(number, "item") else number


def _matches(pattern: str, name: str) -> bool:
    """Whether a name fits a pattern, in which only ``*`` is special: a slot's name may have brackets."""
    expression = ".*".join(map(re.escape, pattern.split("*")))
    return re.fullmatch(expression, name) is not None


def _usual_limits(statistic: Statistic, earlier: Sequence[CheckRecord]) -> Bounds | None:
    """Return the limits that the baseline sets, or None if none of its versions was large enough to."""
    ranges = [past.allows for past in earlier if past.allows]
    if not ranges:
        return None
    limits = span(ranges)
    newest = earlier[0]
    if newest.allows is None and not _is_within(newest.value, limits):
        return None  # A person has accepted a version that is too small to set limits.
    if statistic.is_amount and len(ranges) < BASELINE_VERSIONS:
        low = None if limits.low is None else limits.low / _UNSEEN_DAYS_FACTOR
        high = None if limits.high is None else limits.high * _UNSEEN_DAYS_FACTOR
        return Bounds(low, high)
    if statistic.first_week_factor and len(ranges) < BASELINE_VERSIONS:
        factor = statistic.first_week_factor
        values = [past.value for past in earlier if past.allows and past.value and past.value > 0]
        return span([limits, *(Bounds(value / factor, value * factor) for value in values)])
    if statistic.value == 0 and 0 in limits and _is_zero_unlikely(statistic, earlier):
        return Bounds(ABOVE_ZERO.low, limits.high)
    return limits


def _is_zero_unlikely(statistic: Statistic, earlier: Sequence[CheckRecord]) -> bool:
    """Whether the baseline as a whole rules out a rate of 0. One day with a few clicks cannot, but a week can."""
    rated = [past for past in earlier if past.allows]
    if statistic.trials is None:
        return False
    if not all(past.value and past.allows != ANY_VALUE for past in rated):
        return False  # It has been 0 before, or it has been the same in all rows, as a weekday is.
    return statistic.trials * fmean(past.value or 0 for past in rated) >= _MIN_EXPECTED_HITS


def _limits_of_rule(rule: Rule, baseline: float | None, earlier: Sequence[CheckRecord]) -> Bounds | None:
    if not rule.is_relative:
        return Bounds(rule.low, rule.high)
    if baseline is None:
        return None
    # It takes days for the median to follow a change that was accepted or waived.
    accepted = [past.value for past in earlier if past.status in ("failed", "accepted", "waived")]
    ranges = []
    for centre in [baseline, *accepted]:
        if centre is not None:
            low = None if rule.low is None else centre + rule.low * abs(centre)
            high = None if rule.high is None else centre + rule.high * abs(centre)
            ranges.append(Bounds(low, high))
    return span(ranges)


def _intersection(first: Bounds | None, second: Bounds | None) -> Bounds | None:
    if first is None or second is None:
        return first or second
    lows = [low for low in (first.low, second.low) if low is not None]
    highs = [high for high in (first.high, second.high) if high is not None]
    return Bounds(max(lows, default=None), min(highs, default=None))


def _is_within(value: float | None, limits: Bounds | None) -> bool:
    return limits is None or (value is not None and value in limits)


def _held_to(limits: Bounds | None, record: CheckRecord, hint: str) -> CheckRecord:
    if limits is None:
        return record
    if _is_within(record.value, limits):
        return replace(record, status="passed", limits=limits)
    reason = f"{_describe_failure(record, limits)} {hint}".strip()
    return replace(record, status="failed", limits=limits, reason=reason)


def _describe_failure(record: CheckRecord, limits: Bounds) -> str:
    """Say which statistic moved from what to what, and past which limit."""
    if record.value is None:
        return f"{record.name} is not a finite number."
    value = _text(record.value)
    if record.baseline is None or record.baseline == record.value or _was_further_out(record, limits):
        movement = f"is {value}"
    else:
        verb = "fell" if record.value < record.baseline else "rose"
        movement = f"{verb} from {_text(record.baseline)} to {value}"
    if limits.low == nextafter(record.value, inf):
        return f"{record.name} {movement}, but must be above that."
    if limits.low is not None and record.value < limits.low:
        return f"{record.name} {movement}, below the limit of {_text(limits.low)}."
    assert limits.high is not None
    return f"{record.name} {movement}, above the limit of {_text(limits.high)}."


def _was_further_out(record: CheckRecord, limits: Bounds) -> bool:
    """Whether the value has moved towards the limit that it breaks, so that its movement explains nothing."""
    assert record.value is not None
    assert record.baseline is not None
    is_too_low = limits.low is not None and record.value < limits.low
    return is_too_low == (record.baseline < record.value)


def _text(number: float) -> str:
    if 1000 <= abs(number) < 1e15:
        return f"{number:,.0f}"
    return f"{round(number, 12):.4g}"  # The limit of >0 is the least float.
