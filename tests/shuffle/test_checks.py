"""The default checks of ranks, and the class numbers of runs that do not become current."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import feedmill
from feedmill.errors import DataError
from tests.album.support import encoded, noise
from tests.classes import labels_of_day
from tests.shuffle.rows import label_first, random_rows, shuffle
from tests.simulation import false_alarms, healthy_year
from tests.support import lines_of, run_sharded, task_of


def rows_with(labels, generator):
    """Return rows of which some are equal by chance."""
    bodies = generator.integers(0, 20_000, len(labels)).tolist()
    return b"".join(b"%d\tA%07d\n" % row for row in zip(labels.tolist(), bodies, strict=True))


def test_a_year_of_healthy_days_raises_no_alarm(store, write):
    generator = np.random.default_rng(0)

    def run_day(day):
        source = write("rows", rows_with(labels_of_day(generator, day, 2500, classes=300), generator))
        shuffle(source, store, partition=day.date, holdout=0.05, threads=1)

    assert false_alarms(run_day, healthy_year()) == []


HEALTHY = label_first(random_rows(4000, longest=20, classes=2))
BAD_DAYS = {
    "rows_in fell from 4,000 to 400": label_first(random_rows(400, classes=2)),
    "doubled_share rose from 0 to 1": HEALTHY * 2,
    "lost_classes rose from 0 to 0.5": label_first(random_rows(4000, classes=1)),
    "classes rose from 2 to 4,000": label_first(random_rows(4000, classes=4000)),
}


@pytest.mark.parametrize("shards", [None, 2])
@pytest.mark.parametrize("message", BAD_DAYS)
def test_a_bad_day_is_stopped_until_a_person_accepts_it(store, write, message, shards):
    def run(text):
        if shards:
            return run_sharded(feedmill.shuffle_base64, shards, source=write("rows", text), nranks=2, store=store)
        return shuffle(write("rows", text), store)

    good = run(HEALTHY)
    with pytest.raises(feedmill.CheckError, match=message) as caught:
        run(BAD_DAYS[message])
    assert store.show("shuffle_base64").version == good.version
    store.promote("shuffle_base64", caught.value.reference["version"])
    assert not run(BAD_DAYS[message] + b"\n").not_current


def test_lines_that_were_written_twice_are_stopped(store, write):
    shuffle(write("lines", HEALTHY), store, layout="lines")
    with pytest.raises(feedmill.CheckError, match="written twice"):
        shuffle(write("lines", HEALTHY * 2), store, layout="lines")


def test_an_empty_holdout_fails_at_any_size(store, write):
    source = write("rows", label_first(random_rows(5)))
    with pytest.raises(feedmill.CheckError, match="The holdout is empty"):
        shuffle(source, store, holdout=0.001)
    assert shuffle(source, store, holdout=0.001, expect={"holdout_rows": "any"}).stats["holdout_rows"] == 0


@pytest.fixture
def album_of(store, write):
    """Make an album artifact with a few pictures for each label."""

    def make(labels, name="album", pictures=1, **settings):
        for place, label in enumerate(labels):
            for number in range(pictures):
                path = write(f"{name} {labels}/{label}/{number}.png", encoded(noise(4, 4, place * pictures + number)))
        return feedmill.augment_album(path.parents[1], image_format="png", name=name, store=store, **settings)

    return make


def test_more_copies_upstream_or_another_holdout_are_no_alarm(store, album_of):
    task = feedmill.Store(store.url, task_of(1))
    shuffle(album_of("abcdefgh", pictures=5, copies=26), task)
    album = album_of("abcdefgh", pictures=5, copies=1)
    assert shuffle(album, feedmill.Store(store.url, task_of(2))).stats["rows"] == 40


def class_names(ranks):
    names = json.loads(ranks.read("_classes.json"))
    assert all(int(line.split()[1]) < len(names) for line in lines_of(ranks))
    return "".join(names)


def shuffle_aside(kind, album, store, run=feedmill.shuffle_base64, **settings):
    """Run a shuffle whose version does not become current, and return that version."""
    if kind == "rejected":
        with pytest.raises(feedmill.CheckError) as caught:
            run(source=album, store=store, expect={"rows_in": ">=99"}, **settings)
        return caught.value.reference["version"]
    if kind == "tested":
        store = feedmill.Store(store.url, task_of(test=True))
    ranks = run(source=album, store=store, stage=kind == "staged", **settings)
    assert ranks.not_current
    return ranks.version


def in_shards(**settings):
    return run_sharded(feedmill.shuffle_base64, 2, nranks=2, **settings)


@pytest.mark.parametrize("run", [feedmill.shuffle_base64, in_shards], ids=["single", "sharded"])
@pytest.mark.parametrize("restart", [False, True], ids=["grown", "restarted"])
@pytest.mark.parametrize("kind", ["rejected", "staged", "tested"])
def test_a_run_that_does_not_become_current_leaves_the_class_numbers(store, album_of, kind, restart, run):
    first = shuffle(album_of("mn"), store)
    classes = store.show("shuffle_base64.classes").version
    shuffle_aside(kind, album_of("abn"), store, run, restart_classes=restart)
    assert store.show("shuffle_base64.classes").version == classes
    later = shuffle(album_of("mz"), store)
    assert class_names(later) == "mnz"
    assert later.details["classes"] == first.details["classes"]


@pytest.mark.parametrize("restart", [False, True], ids=["grown", "restarted"])
@pytest.mark.parametrize("kind", ["rejected", "staged"])
def test_a_promotion_brings_the_versions_class_numbers_along(store, album_of, kind, restart):
    shuffle(album_of("mn"), store)
    store.promote("shuffle_base64", shuffle_aside(kind, album_of("an"), store, restart_classes=restart))
    assert class_names(shuffle(album_of("z"), store)) == ("anz" if restart else "mnaz")


def test_a_staged_version_whose_numbers_were_given_away_is_not_promoted(store, album_of):
    shuffle(album_of("m"), store)
    staged = shuffle_aside("staged", album_of("a"), store)
    current = shuffle(album_of("z"), store)
    with pytest.raises(DataError, match="Another run has changed"):
        store.promote("shuffle_base64", staged)
    assert store.show("shuffle_base64").version == current.version


@pytest.mark.parametrize("run", [feedmill.shuffle_base64, in_shards], ids=["single", "sharded"])
def test_runs_that_race_agree_on_the_numbers_and_a_rejected_one_gets_none(store, album_of, run):
    albums = {labels: album_of(labels) for labels in ("ab", "bc", "de", "xy")}
    all_numbered = threading.Barrier(len(albums))

    def race(labels):
        waits = [all_numbered.wait]

        def check(artifact, baseline):
            while waits:  # Only the first try waits for the others.
                waits.pop()(timeout=60)
            return "not wanted" if labels == "xy" else None

        try:
            return run(source=albums[labels], store=store, name=labels, classes_of="shared", check=check)
        except feedmill.CheckError:
            return None

    with ThreadPoolExecutor(len(albums)) as pool:
        *published, rejected = pool.map(race, albums)
    assert rejected is None
    names = max(map(class_names, published), key=len)
    assert sorted(names) == list("abcde")
    for labels, ranks in zip(albums, published, strict=False):
        assert names.startswith(class_names(ranks))
        assert {names[int(line.split()[1])] for line in lines_of(ranks)} == set(labels)
