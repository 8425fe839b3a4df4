"""An album's default checks, and what a run that does not become current may change."""

import itertools
import os
import shutil

import numpy as np
import pytest

import feedmill
from feedmill.album.output.checks import album_statistics
from feedmill.album.output.parts import RECORD_OUTCOME, PartOutcome
from feedmill.album.settings import AlbumSettings
from feedmill.runtime.checks.classes import profile_classes
from tests.album.support import encoded, noise, record_of
from tests.classes import Judged, labels_of_day
from tests.simulation import false_alarms, healthy_year
from tests.support import task_of

RECORDS = 1000


@pytest.mark.parametrize("classes", [2, 30, 3000])
def test_a_year_of_healthy_days_raises_no_alarm(classes):
    """It takes the job's statistics and the runner's judge, but draws no picture: there would be two million."""
    generator = np.random.default_rng(classes)
    settings = AlbumSettings.parse({"source": "album"})
    series = Judged()

    def run_day(day):
        labels = labels_of_day(generator, day, 5000, classes)
        # Some photos are uploaded more than once.
        records = np.zeros(len(labels), RECORD_OUTCOME)
        records["content_hash"] = generator.integers(1, 50_000, len(labels))
        profile = profile_classes(*np.unique(labels, return_counts=True), series.baseline, basis=None)
        outcomes = [PartOutcome(rows=len(labels), records=records.tobytes())]
        series.judge(album_statistics(settings, outcomes, profile), profile)

    assert false_alarms(run_day, healthy_year(classes)) == []


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    """Distinct pictures: a trailing number is no part of a PNG."""
    folder = tmp_path_factory.mktemp("photos")
    picture = encoded(noise(2, 2))
    for number in range(2 * RECORDS):
        (folder / str(number)).write_bytes(picture + b"%d" % number)
    return folder


@pytest.fixture
def run_day(store, photos, tmp_path):
    """Run the job on an export of those photos, in that many classes."""

    def run(numbers=range(RECORDS), classes=10, **settings):
        folder = tmp_path / "export"
        shutil.rmtree(folder, ignore_errors=True)
        for label in range(classes):
            (folder / f"class {label}").mkdir(parents=True)
        for place, number in enumerate(numbers):
            os.link(photos / str(number), folder / f"class {number % classes}" / f"{place}.png")
        return feedmill.augment_album(folder, crop=2, store=store, **settings)

    return run


def test_bad_days_are_stopped_and_a_holiday_or_other_settings_are_not(store, run_day):
    good = run_day()
    bad_days = {
        "rows_in fell from 1,000 to 100": {"numbers": range(RECORDS // 10)},
        "doubled_share rose from 0 to 1": {"numbers": [*range(RECORDS), *range(RECORDS)]},
        "lost_classes rose from 0 to 0.5": {"classes": 5},
        "classes rose from 10 to 500": {"classes": 500},
    }
    for message, day in bad_days.items():
        with pytest.raises(feedmill.CheckError, match=message):
            run_day(**day)
    assert store.show("augment_album").version == good.version

    run_day(range(2 * RECORDS))
    assert run_day(copies=10, rotation=0, colour_jitter=0).stats["rows_out"] == 10 * RECORDS
    assert run_day(where={"label": "class 3"}).stats["rows_out"] == RECORDS // 10
    assert run_day(ids=["class 0/0.png"]).stats["rows_out"] == 1


def test_rows_that_are_taken_over_count_as_repeats(store, photos, tmp_path):
    folder = shutil.copytree(photos, tmp_path / "export", copy_function=os.link)
    feedmill.augment_album(folder, crop=2, store=store)
    for path in list(folder.iterdir()):
        shutil.copy(path, f"{path} (1)")
    with pytest.raises(feedmill.CheckError, match="doubled_share rose from 0 to 1") as caught:
        feedmill.augment_album(folder, crop=2, store=store)
    assert caught.value.reference["stats"]["redone_records"] == 2 * RECORDS


def test_small_albums_are_never_stopped(run_day):
    for count, classes in itertools.product([300, 3], [1, 20]):
        run_day([*range(count), *range(count if classes == 1 else 0)], classes)


def seen(pictures):
    return {"seen": [1] * len(pictures)}


@pytest.mark.parametrize("kind", ["rejected", "staged", "tested"])
def test_a_run_that_does_not_become_current_writes_nothing_back(store, album, kind):
    source = album({}, {})
    settings = {"crop": 4, "annotate": seen, "write_back": True}
    task = feedmill.Store(store.url, task_of(test=kind == "tested"))
    for _ in ("first try", "retry"):
        if kind == "rejected":
            with pytest.raises(feedmill.CheckError):
                feedmill.augment_album(source, expect={"rows_in": ">=3"}, store=task, **settings)
        else:
            assert feedmill.augment_album(source, stage=kind == "staged", store=task, **settings).not_current
    assert sorted(path.name for path in source.iterdir()) == ["0.json", "1.json"]
    assert record_of(source) == {"image": "picture.png"}
    feedmill.augment_album(source, store=store, **settings)
    assert record_of(source)["seen"] == 1
