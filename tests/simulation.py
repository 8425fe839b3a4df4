"""A seeded year of healthy days, for the tests of the default checks."""

import random
from datetime import date, timedelta
from typing import NamedTuple

import pytest

import feedmill

HOLIDAYS = {date(2025, 7, 15), date(2025, 11, 28), date(2025, 12, 21)}

#: The days to simulate for a pipeline whose whole year takes about a minute.
SHORT_AND_WHOLE_YEAR = [60, pytest.param(365, marks=pytest.mark.soak)]


class Day(NamedTuple):
    number: int
    date: date
    #: 1 is an ordinary weekday at the start.
    traffic: float
    #: The share of all ids that has been replaced since the start. Add that share of their count to each id.
    turnover: float


def healthy_year(seed=0, days=365):
    """Yield days with weekends at 60%, 60% growth a year, holidays at twice the traffic, and 5% noise."""
    generator = random.Random(seed)
    for number in range(days):
        day = date(2025, 1, 1) + timedelta(number)
        traffic = 1.6 ** (number / 365) * generator.lognormvariate(0, 0.05)
        if day in HOLIDAYS:
            traffic *= 2
        elif day.weekday() >= 5:
            traffic *= 0.6
        yield Day(number, day, traffic, turnover=0.02 * number)


def false_alarms(run_day, days):
    """Call ``run_day(day)`` for each day, and return the messages of the checks that failed."""
    alarms = []
    for day in days:
        try:
            run_day(day)
        except feedmill.CheckError as error:
            alarms.append(f"{day.date}: {error}")
    return alarms
