"""What each task of a sharded album costs."""

import json
import sys
from collections import Counter

import pytest

import feedmill
from feedmill.runtime import sharded
from feedmill.runtime.exchange_files import ExchangeFile
from tests.album.support import encoded, noise, table_of
from tests.store.counting import counting_requests
from tests.support import output_of

RECORDS_PER_SHARD = 4


@pytest.fixture
def album_of(write, monkeypatch):
    """Make an album with a part for each few records."""
    monkeypatch.setattr("feedmill.album.job.records_per_part", lambda settings: RECORDS_PER_SHARD)
    monkeypatch.setattr("feedmill.album.inputs.scan._PART_SIZE_SPREAD", 1)

    def make(name, count):
        for number in range(count):
            picture = write(f"{name}/{number % 3}/{number:03d}.png", encoded(noise(6, 6, number)))
        return picture.parents[1]

    return make


def costs_by_task(monkeypatch, shards, **values):
    """Run the tasks in turn. Return the artifact, and for each kind of task the most requests and bytes of a task."""
    settings = feedmill.augment_album.settings.parse({"crop": 4, **values})
    most = Counter()
    received = []
    read = ExchangeFile.read

    def counted_read(*arguments):
        received.append(read(*arguments))
        return received[-1]

    def counted(kind, task, *arguments):
        received.clear()
        with counting_requests() as requests, monkeypatch.context() as patch:
            patch.setattr(ExchangeFile, "read", counted_read)
            result = task(settings, *arguments)
        most[kind] = max(most[kind], len(requests))
        most[f"{kind} bytes"] = max(most[f"{kind} bytes"], sum(map(len, received)))
        return result

    plan_id, tasks = counted("plan", sharded.plan, shards)
    assert tasks == {"pictures": shards}
    for position in range(shards):
        counted("shard", sharded.work, plan_id, "pictures", position)
    return counted("finish", sharded.finish, plan_id), most


def test_with_64_shards_a_shards_costs_do_not_grow_with_the_album(store, album_of, monkeypatch):
    costs = {}
    for name, shards in (("small", 8), ("large", 64)):
        source = album_of(name, shards * RECORDS_PER_SHARD)
        _, first = costs_by_task(monkeypatch, shards, source=source, name=name, store=store)
        (source / "0" / "000.png").write_bytes(encoded(noise(6, 6, 999)))
        artifact, again = costs_by_task(monkeypatch, shards, source=source, name=name, store=store)
        assert artifact.stats["redone_records"] == 1
        single = feedmill.augment_album(source, crop=4, name=f"single_{name}", store=store)
        assert (table_of(artifact), artifact.details) == (table_of(single), single.details)
        costs[name] = first, again

    for small, large in zip(costs["small"], costs["large"], strict=True):
        assert large["shard"] == small["shard"]
        assert large["shard bytes"] < 1.1 * small["shard bytes"]
        assert large["plan"] <= 8 * small["plan"]
        assert large["finish"] <= 8 * small["finish"]
    assert costs["large"][0]["plan"] == costs["small"][0]["plan"]


TASK = """
import json, sys, feedmill
from feedmill.runtime import sharded
values, step, *arguments = json.loads(sys.argv[1])
result = getattr(sharded, step)(feedmill.augment_album.settings.parse(values), *arguments)
print(json.dumps([result, sorted({"numba", "pandas", "scipy"} & sys.modules.keys())], default=str))
"""


def test_the_tasks_that_run_alone_load_no_compiler(store, album):
    values = {"source": str(album({"label": "a"}, {})), "crop": 4, "store": store.url}

    def run(*step):
        return json.loads(output_of(sys.executable, "-c", TASK, json.dumps([values, *step])))

    (plan_id, _), loaded = run("plan", 1)
    assert loaded == []
    sharded.work(feedmill.augment_album.settings.parse(values), plan_id, "pictures", 0)
    assert run("finish", plan_id)[1] == []
