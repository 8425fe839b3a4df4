"""The default checks of an album."""

from dataclasses import replace

import numpy as np

from feedmill.album.output.parts import PartOutcome, record_outcomes
from feedmill.album.output.splitting import holdout_rule
from feedmill.album.settings import AlbumSettings
from feedmill.compute.repeat_sample import SAMPLE_SIZE, RepeatSample
from feedmill.runtime.checks.classes import ClassProfile, class_statistics
from feedmill.runtime.checks.repeats import repeat_statistics
from feedmill.runtime.checks.statistics import Statistic, amount


def selection_of(settings: AlbumSettings) -> list[object]:
    """Return the settings that choose the records. Versions that differ in them are not compared."""
    return [settings.ids, settings.where]


def album_statistics(settings: AlbumSettings, outcomes: list[PartOutcome], classes: ClassProfile) -> list[Statistic]:
    """Return the statistics of all parts of a version."""
    hashes = record_outcomes(outcomes)["content_hash"]
    record_count = len(hashes)
    row_count = sum(outcome.rows for outcome in outcomes)
    distinct, counts = np.unique(hashes[hashes != 0], return_counts=True)
    repeats = RepeatSample(distinct[:SAMPLE_SIZE].tolist(), counts[:SAMPLE_SIZE].tolist())
    selection = selection_of(settings)
    rows_basis = [selection, settings.faces, settings.copies]
    if settings.align:
        rows_basis.append("aligned")
    if settings.leaves_records_out:
        rows_basis += [settings.drop_duplicates, holdout_rule(settings).details]
    statistics = [
        amount("rows_in", record_count, basis=selection, is_main=True),
        amount("rows_out", row_count, record_count, basis=rows_basis),
        *class_statistics(classes),
        *repeat_statistics(repeats, record_count, basis=selection),
    ]
    if settings.holdout:
        statistics.append(holdout_rule(settings).statistic(sum(outcome.holdout_rows for outcome in outcomes)))
    if settings.works_off_backlog:
        return [replace(statistic, allows=None, is_exempt=True) for statistic in statistics]
    return statistics
