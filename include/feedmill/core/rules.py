"""The rules of the setting ``expect``. Light enough to import while a DAG is parsed."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from math import inf, nextafter

_NUMBER = r"[-+]?(?:\d+(?:\.\d+)?|\.\d+)(?:e[-+]?\d+)?%?"
_BOUND = re.compile(rf"(?P<sign>>=|<=|>|<|==?) *(?P<number>{_NUMBER})")
_RANGE = re.compile(rf"(?P<low>{_NUMBER}) *\.\. *(?P<high>{_NUMBER})")
_CHANGE = re.compile(r"(?P<sign>\+-|\+/-|±|\+|-) *(?P<number>\d+(?:\.\d+)?%)")


@dataclass(frozen=True)
class Rule:
    """What a statistic must lie within. With neither end, it waives the check."""

    text: str
    low: float | None = None
    high: float | None = None
    #: Whether the ends are changes from the baseline, as shares of it.
    is_relative: bool = False

    @property
    def waives(self) -> bool:
        return self.low is None and self.high is None


def parse_rules(expect: Mapping[str, str] | None) -> dict[str, Rule]:
    """Return the rule for each name or pattern. Raise ValueError if a text is no rule."""
    rules = {}
    for pattern, text in (expect or {}).items():
        rule = _parse_rule(text)
        if rule is None:
            raise ValueError(
                f'expect has {text!r} for {pattern}. A rule is a bound such as ">=1000", a range from low to high '
                'such as "0.02..0.06", a change from the baseline such as "+-30%", or "any"'
            )
        rules[pattern] = rule
    return rules


def _parse_rule(text: str) -> Rule | None:
    spelling = text.strip().lower()
    if spelling == "any":
        return Rule(text)
    if match := _RANGE.fullmatch(spelling):
        low = _number(match["low"])
        high = _number(match["high"])
        return Rule(text, low, high) if low <= high else None
    if match := _CHANGE.fullmatch(spelling):
        change = _number(match["number"])
        fall = None if match["sign"] == "+" else -change
        rise = None if match["sign"] == "-" else change
        return Rule(text, fall, rise, is_relative=True)
    if match := _BOUND.fullmatch(spelling):
        return _bound(text, match["sign"], _number(match["number"]))
    return None


def _bound(text: str, sign: str, number: float) -> Rule:
    match sign:
        case ">=":
            return Rule(text, low=number)
        case ">":
            return Rule(text, low=nextafter(number, inf))
        case "<=":
            return Rule(text, high=number)
        case "<":
            return Rule(text, high=nextafter(number, -inf))
    return Rule(text, number, number)


def _number(text: str) -> float:
    if text.endswith("%"):
        return float(text.removesuffix("%")) / 100
    return float(text)
