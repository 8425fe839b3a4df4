import gzip
import itertools
import re
from collections import Counter

import pytest

import feedmill
from feedmill.errors import DamagedError
from feedmill.runtime import sharded
from feedmill.runtime.exchange_files import ExchangeFile
from feedmill.shuffle.settings import ShuffleSettings
from tests.shuffle.rows import all_files, label_first, random_rows, shuffle
from tests.store.counting import counting_requests
from tests.support import flip_a_bit, run_sharded


def assert_same_as_single(source, store, shards, **settings):
    single = shuffle(source, store, name="single", **settings)
    sharded_run = run_sharded(feedmill.shuffle_base64, shards, source=source, store=store, memory="4MB", **settings)
    assert all_files(sharded_run) == all_files(single)
    assert (sharded_run.stats, sharded_run.details) == (single.stats, single.details)
    assert sharded_run.manifest.checks == single.manifest.checks
    return sharded_run


@pytest.mark.parametrize(
    ("shards", "settings"),
    [
        (1, {"nranks": 3}),
        (2, {"nranks": 7, "holdout": 0.1}),
        (3, {"nranks": 2, "remainder": "drop", "holdout": 0.3, "holdout_by": "label"}),
        (5, {"nranks": 12, "layout": "lines", "holdout": 0.01}),
    ],
)
def test_shards_write_the_single_tasks_bytes(store, write, shards, settings):
    rows = random_rows(9001, longest=1500, classes=100)
    rows[5000] = (b"bad", b"row")
    source = [write("a", label_first(rows[:8000])), write("b.gz", gzip.compress(label_first(rows[8000:]), 1))]
    assert_same_as_single(source, store, shards, max_bad_rows=1, threads=2, **settings)


def test_fewer_rows_than_shards_are_padded_and_reshuffled(any_store, write):
    padded = assert_same_as_single(write("rows", label_first(random_rows(3))), any_store, 4, nranks=8, holdout=0.2)
    assert assert_same_as_single(padded, any_store, 2, nranks=2, seed=1).stats["rows_in"] == 3


def test_long_rows_travel_whole_between_shards(store, write):
    source = write("rows", label_first(random_rows(500, longest=9000)))
    single = shuffle(source, store, name="single", nranks=3)
    assert all_files(run_sharded(feedmill.shuffle_base64, 3, source=source, store=store, nranks=3)) == all_files(single)


def test_workers_with_unlike_memory_and_threads_agree_on_the_buckets(store, write):
    source = write("rows", label_first(random_rows(4000, longest=1500)))
    resources = itertools.cycle([{"memory": "3MB"}, {"memory": "1GB", "threads": 3}, {"memory": "20MB"}])

    def settings():
        return ShuffleSettings.parse({"source": source, "store": store, "nranks": 4, **next(resources)})

    plan_id, tasks = sharded.plan(settings(), 2)
    for stage, count in tasks.items():
        for position in range(count):
            sharded.work(settings(), plan_id, stage, position)
    assert all_files(sharded.finish(settings(), plan_id)) == all_files(shuffle(source, store, name="one", nranks=4))


@pytest.mark.parametrize("shards", [1, 3])
def test_the_input_is_read_once_and_no_row_is_spilled_on_its_way(store, write, caplog, shards):
    source = write("rows", label_first(random_rows(6000, longest=1500)))
    with caplog.at_level("INFO", "feedmill"):
        run_sharded(feedmill.shuffle_base64, shards, source=source, store=store, nranks=3, memory="3MB")
    passes = re.findall(r"(\w+ \w+): done", caplog.text)
    assert [title for title in passes if title.endswith("rows")] == ["Reading rows"] * shards
    assert "spilling" not in caplog.text


def requests_by_task(store, source, shards):
    """Run a shuffle's tasks in turn. Return its artifact, and the most requests that a task of each stage has made."""
    values = {"source": source, "store": store, "name": f"in_{shards}", "nranks": 64, "holdout": 0.1}
    settings = ShuffleSettings.parse(values)
    most = Counter()

    def counted(stage, task, *arguments):
        with counting_requests() as requests:
            result = task(settings, *arguments)
        most[stage] = max(most[stage], len(requests))
        return result

    plan_id, tasks = counted("plan", sharded.plan, shards)
    assert tasks == {"scatter": shards, "layout": 1, "write": shards}
    for stage, count in tasks.items():
        for position in range(count):
            counted(stage, sharded.work, plan_id, stage, position)
    return counted("finish", sharded.finish, plan_id), most


def test_with_64_shards_no_tasks_requests_grow_faster_than_the_shards(store, write):
    # Each file is large enough to be a shard's by itself.
    text = label_first(random_rows(95, longest=1500))
    source = [write(f"{part}.gz", gzip.compress(text, 0)) for part in range(64)]
    single = shuffle(source, store, nranks=64, holdout=0.1)
    _, few = requests_by_task(store, source, 8)
    artifact, many = requests_by_task(store, source, 64)
    assert all_files(artifact) == all_files(single)
    assert many["scatter"] <= few["scatter"]
    assert many["plan"] <= few["plan"]
    for stage in ("layout", "write", "finish"):
        assert many[stage] <= 8 * few[stage]
    # For each sender its index, and a read each for the training rows, the held-out ones and the padding.
    assert many["write"] <= 4 * 64 + 30


def ready_to_write(store, source, shards):
    """Return the settings and the plan of a shuffle whose next stage is ``write``."""
    settings = ShuffleSettings.parse({"source": source, "store": store, "nranks": 8, "memory": "8MB", "threads": 2})
    plan_id, tasks = sharded.plan(settings, shards)
    for stage in ("scatter", "layout"):
        for position in range(tasks[stage]):
            sharded.work(settings, plan_id, stage, position)
    return settings, plan_id


def bucket_files(tmp_path):
    """Return the files in which the shards have sent their rows. Every other file between stages is tiny."""
    return [path for path in tmp_path.glob("store/*/versions/*/_exchange/*") if path.stat().st_size > 100_000]


def test_each_shard_moves_about_its_part(store, write, tmp_path, monkeypatch):
    source = write("rows", label_first(random_rows(16_001, longest=1500)))
    settings, plan_id = ready_to_write(store, source, 4)
    most = source.stat().st_size / 4 * 1.3
    sent = [path.stat().st_size for path in bucket_files(tmp_path)]
    assert len(sent) == 4
    assert max(sent) < most

    received = []
    read = ExchangeFile.read

    def counted_read(*arguments):
        content = read(*arguments)
        received.append(len(content))
        return content

    monkeypatch.setattr(ExchangeFile, "read", counted_read)
    for position in range(4):
        received.clear()
        sharded.work(settings, plan_id, "write", position)
        assert most / 2 < sum(received) < most


def test_rows_that_changed_between_stages_are_not_used(store, write, tmp_path):
    settings, plan_id = ready_to_write(store, write("rows", label_first(random_rows(300, longest=1500))), 2)
    (sent,) = bucket_files(tmp_path)
    flip_a_bit(sent)
    with pytest.raises(DamagedError, match="which an earlier stage wrote, has changed"):
        sharded.work(settings, plan_id, "write", 1)
