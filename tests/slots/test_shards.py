"""What each task of a sharded run has to do."""

import json
import sys

import pytest

import feedmill
from feedmill.runtime import sharded
from tests.store.counting import counting_requests
from tests.support import SAMPLES, lines_of, output_of

SLOTS = [{"name": "label", "dense": True}, {"name": "word", "hash": {}}]
FITTED_SLOTS = [{"name": "label", "type": "float", "standardise": True}, {"name": "word", "vocabulary": {}}]
TASK = """
import json, sys
import feedmill
from feedmill.runtime import sharded
values, step, *arguments = json.loads(sys.argv[1])
result = getattr(sharded, step)(feedmill.encode_slots.settings.parse(values), *arguments)
print(json.dumps([result, [name for name in ("numba", "pyarrow", "pandas") if name in sys.modules]], default=str))
"""


def run_counting(shards, **values):
    """Return the artifact, and for each stage the most requests that one of its tasks made."""
    settings = feedmill.encode_slots.settings.parse(values)
    with counting_requests() as requests:
        schedule = sharded.plan(settings, shards)
    counts = {"plan": len(requests)}
    assert schedule.tasks["encode"] == shards
    for stage, task_count in schedule.tasks.items():
        for position in range(task_count):
            with counting_requests() as requests:
                sharded.work(settings, schedule.plan_id, stage, position)
            counts[stage] = max(counts.get(stage, 0), len(requests))
    with counting_requests() as requests:
        artifact = sharded.finish(settings, schedule.plan_id)
    return artifact, counts | {"finish": len(requests)}


@pytest.mark.parametrize("slots", [SLOTS, FITTED_SLOTS], ids=["plain", "fitted"])
def test_a_shards_requests_do_not_grow_with_the_count_of_shards(store, write, slots):
    """Each file is just too large to share a shard. Only the tasks that gather have a few requests for each shard."""
    rows = "".join(f"{row % 2}\tword-{row:02}-{{0:02}}\t{'.' * 700}\n" for row in range(100))
    files = [write(f"rows/{number}.tsv", "label\tword\tunused\n" + rows.format(number)) for number in range(64)]
    values = {"spec": {"slots": slots}, "threads": 1, "store": store}
    _, of_4 = run_counting(4, source=files[:4], name="few", **values)
    artifact, of_64 = run_counting(64, source=files, name="many", **values)

    for stage, count in of_64.items():
        assert count <= (16 if stage in ("fit", "finish") else 1) * of_4[stage], (of_4, of_64)
    single = feedmill.encode_slots(files, **values)
    assert lines_of(artifact) == lines_of(single)
    assert artifact.details["slot_statistics"] == single.details["slot_statistics"]


def test_only_the_shards_load_kernels(store):
    def task(*step):
        values = {"source": str(SAMPLES / "clicks.tsv"), "spec": "criteo", "store": store.url}
        return json.loads(output_of(sys.executable, "-c", TASK, json.dumps([values, *step])))

    (plan_id, _), loaded_by_plan = task("plan", 2)
    _, loaded_by_shard = task("work", plan_id, "encode", 0)
    _, loaded_by_finish = task("finish", plan_id)
    assert (loaded_by_plan, loaded_by_shard, loaded_by_finish) == ([], ["numba"], [])


def test_a_shard_refuses_a_wrong_fill_before_it_reads(store, write):
    spec = {"slots": [{"name": "x", "fill": "none"}]}
    settings = feedmill.encode_slots.settings.parse({"source": write("rows", "y\n"), "spec": spec, "store": store})
    with pytest.raises(feedmill.errors.SettingsError, match="fill is wrong in slot x"):
        sharded.work(settings, sharded.plan(settings, 2).plan_id, "encode", 0)
