"""What the simulated years of albums and of ranks share."""

from types import SimpleNamespace

import msgspec
import numpy as np

import feedmill
from feedmill.runtime.checks.checker import failures
from feedmill.runtime.checks.classes import CLASS_SAMPLE
from feedmill.runtime.checks.judging import BASELINE_VERSIONS, Judge


def labels_of_day(generator, day, usual_rows, classes):
    """Return a day's labels. Their sizes have a long tail, and unless there are only two they turn over."""
    count = round(usual_rows * day.traffic)
    if classes == 2:
        return (generator.random(count) < 0.03).astype(np.uint64)
    ranks = (classes * generator.random(count) ** 3).astype(np.int64)
    # Each class is replaced by a new one now and then, at a time of its own.
    generations = np.floor(day.turnover + ranks * 0.618 % 1).astype(np.int64)
    return (ranks + generations * classes).astype(np.uint64)


class Judged:
    """A series of versions that are only their statistics."""

    def __init__(self):
        self.baseline = []

    def judge(self, statistics, profile):
        records = Judge([version.records for version in self.baseline], {}).judge_all(statistics)
        if failed := failures(records):
            raise feedmill.CheckError(failed[0].reason)
        details = {CLASS_SAMPLE: msgspec.to_builtins(profile.sample)}
        version = SimpleNamespace(records={record.name: record for record in records}, details=details)
        self.baseline = [version, *self.baseline][:BASELINE_VERSIONS]
