import gzip
import os
import random

import pytest

import feedmill
from feedmill.errors import DataError
from feedmill.runtime import sharded
from tests.runtime.upper_job import UpperSettings, upper
from tests.support import lines_of, publish_text, rejects_of, run_sharded, task_of, versions_in


@pytest.fixture
def lines():
    draws = random.Random(1)
    lines = [draws.randbytes(draws.choice([1, 30, 2000])).hex().encode() for _ in range(3000)]
    lines[1000] = b"f" * 2_500_000  # No line starts in some ranges.
    return lines


def text_of(lines):
    return b"\n".join(lines)


def steps(store, source, **values):
    return lambda: UpperSettings.parse({"source": source, "store": store, **values})


@pytest.mark.parametrize("shards", [1, 5])
def test_shards_give_the_single_tasks_rows(any_store, write, lines, shards):
    files = [
        write("in/1", b"\xef\xbb\xbf" + text_of(lines[:2500])),
        write("in/2.gz", gzip.compress(text_of(lines[2500:]))),
        write("in/3", b""),
    ]
    artifact = run_sharded(upper, shards, source=files, store=any_store)
    assert lines_of(artifact) == [b"%d %s" % (number, line.upper()) for number, line in enumerate(lines)]
    assert [path.name for path in artifact.data_files] == [f"part-{n:05d}" for n in range(len(artifact.data_files))]
    assert artifact.stats == upper(files, store=any_store, name="single").stats
    assert versions_in(any_store, "upper") == {any_store.verify("upper").version}


def test_one_file_is_split_evenly(store, write):
    settings = steps(store, write("in", (b"x" * 1023 + b"\n") * 4096))
    plan_id, _ = sharded.plan(settings(), 4)
    for index in range(4):
        sharded.work(settings(), plan_id, "read", index)
    drafts = [store.history("upper").load(name) for name in store.storage.names("upper/versions") if name != plan_id]
    assert [draft.stats["rows_in"] for draft in drafts] == [1024] * 4


def test_an_artifact_is_split_too(any_store, lines):
    source = publish_text(any_store, "text", text_of(lines).decode())
    assert lines_of(run_sharded(upper, 4, source="artifact://text", store=any_store)) == lines_of(
        upper(source, store=any_store, name="single")
    )


def test_bad_rows_keep_their_lines_and_one_limit(any_store, write, lines):
    for number in (5, 1500, 2999):
        lines[number] = b"bad"
    source = write("in", text_of(lines))
    artifact = run_sharded(upper, 4, source=source, store=any_store, max_bad_rows=3)
    assert [row["line"] for row in rejects_of(artifact)] == [6, 1501, 3000]
    assert (artifact.stats["rows_in"], artifact.stats["bad_rows"]) == (3000, 3)
    with pytest.raises(DataError, match=r"(?s)More than max_bad_rows=2 .* line 6"):
        run_sharded(upper, 4, source=source, store=any_store, max_bad_rows=2)
    with pytest.raises(DataError, match="line 3000: bad"):
        run_sharded(upper, 4, source=source, store=any_store)


def test_a_finished_shard_is_not_done_again_and_a_missing_one_is_named(store, write, lines):
    settings = steps(store, write("in", text_of(lines)))
    plan_id, _ = sharded.plan(settings(), 2)
    sharded.work(settings(), plan_id, "read", 0)
    before = store.storage.files("upper")
    sharded.work(settings(), plan_id, "read", 0)
    assert store.storage.files("upper") == before
    with pytest.raises(DataError, match=r"has no read-1\.json"):
        sharded.finish(settings(), plan_id)
    for name, index in [("read", 1), ("write", 0), ("write", 1)]:
        sharded.work(settings(), plan_id, name, index)
    assert len(lines_of(sharded.finish(settings(), plan_id))) == len(lines)


def test_shards_read_the_version_that_was_planned(store):
    planned = publish_text(store, "text", "planned")
    settings = steps(store, "artifact://text")
    plan_id, _ = sharded.plan(settings(), 1)
    publish_text(store, "text", "later")
    for name in UpperSettings.rounds:
        sharded.work(settings(), plan_id, name, 0)
    artifact = sharded.finish(settings(), plan_id)
    assert (lines_of(artifact), artifact.manifest.parents) == ([b"0 PLANNED"], [planned.as_parent()])


def test_a_file_that_changed_since_the_plan_stops_the_job(store, write):
    settings = steps(store, write("in", "a\n"))
    plan_id, _ = sharded.plan(settings(), 2)
    write("in", "b\nc\n")
    with pytest.raises(DataError, match=r"differ from the plan's.*Clear the whole task group"):
        sharded.work(settings(), plan_id, "read", 0)
    assert store.prune(days=0)["removed"][0]["attempt"] == plan_id
    assert os.listdir(f"{store.url}/upper/versions") == []


def test_unchanged_inputs_need_no_shard_and_a_retried_finish_gets_its_version(store, write):
    source = write("in", "a\n")
    first = run_sharded(upper, 3, source=source, store=feedmill.Store(store.url, task_of()))
    assert sharded.plan(steps(store, source)(), 3)[1] == 1
    assert run_sharded(upper, 3, source=source, store=store).version == first.version
    retry = steps(feedmill.Store(store.url, task_of(try_number=2)), source)
    assert sharded.finish(retry(), "gone").version == first.version
