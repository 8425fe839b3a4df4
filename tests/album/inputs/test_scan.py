"""The plan scans an album once, and its records reach the shards through the store."""

import json
import os
import shutil

import pytest

import feedmill
from feedmill.errors import DataError
from feedmill.runtime import sharded
from tests.album.support import encoded, noise, rows_of
from tests.support import rejects_of, run_sharded


def test_only_the_plan_and_the_last_check_look_at_the_records(store, album, monkeypatch):
    monkeypatch.setattr("feedmill.album.output.parts._MAX_RECORDS_PER_PART", 4)
    source = album(*({"number": number} for number in range(40)))
    settings = feedmill.augment_album.settings.parse({"source": source, "crop": 4, "store": store})
    schedule = sharded.plan(settings, 3)
    assert schedule.tasks == {"pictures": 3}

    away = source.rename(source.with_name("away"))
    for position in range(3):
        sharded.work(settings, schedule.plan_id, "pictures", position)
    away.rename(source)
    artifact = sharded.finish(settings, schedule.plan_id)
    assert rows_of(artifact, "number") == [{"number": number} for number in range(40)]


def test_a_record_that_changes_after_the_plan_stops_the_job(store, album):
    source = album({}, {})
    settings = feedmill.augment_album.settings.parse({"source": source, "crop": 4, "store": store})
    schedule = sharded.plan(settings, 1)
    sharded.work(settings, schedule.plan_id, "pictures", 0)
    (source / "1.json").write_text(json.dumps({"image": "picture.png", "label": "new"}))
    with pytest.raises(DataError, match=r"1\.json changed"):
        sharded.finish(settings, schedule.plan_id)


def test_a_task_on_another_host_may_see_other_inodes(store, album, tmp_path):
    source = album({}, {})
    settings = feedmill.augment_album.settings.parse({"source": source, "crop": 4, "store": store})
    schedule = sharded.plan(settings, 1)
    shutil.copytree(source.parent.rename(tmp_path / "first mount"), source.parent)
    sharded.work(settings, schedule.plan_id, "pictures", 0)
    assert sharded.finish(settings, schedule.plan_id).stats["rows_out"] == 2


def test_a_bad_record_fails_the_plan(store, album):
    settings = feedmill.augment_album.settings.parse({"source": album({}, {"image": "gone.png"}), "store": store})
    with pytest.raises(DataError, match=r"1\.json: its image is not in"):
        sharded.plan(settings, 2)


def test_values_and_names_that_msgpack_cannot_hold_reach_the_shards(store, album, write):
    odd_name = os.fsdecode(b"caf\xe9.png")
    write(f"album/{odd_name}", encoded(noise(4, 4)))
    source = album({"number": 1, "note": "a", "image": odd_name}, {"number": 10**30}, {"note": "\ud800"}, {"number": 2})
    artifact = run_sharded(feedmill.augment_album, 2, source=source, crop=4, max_bad_rows=2, store=store)
    assert rows_of(artifact, "id", "number") == [{"id": 0, "number": 1}, {"id": 3, "number": 2}]
    assert [(row["cause"], row["text"]) for row in rejects_of(artifact)] == [
        ("expected int64 in number", str(10**30)),
        ("expected string in note", "'\\ud800'"),
    ]
