import gzip
import os
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import pytest

import feedmill
from feedmill.errors import ConflictError, DamagedError, DataError
from feedmill.runtime import sharded
from tests.runtime.upper_job import UpperJob, UpperSettings, upper
from tests.support import flip_a_bit, lines_of, publish_text, rejects_of, run_sharded, task_of, versions_in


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
    artifact = run_sharded(upper, 4, source=write("in", (b"x" * 2047 + b"\n") * 2048), store=store)
    assert [len(path.read_bytes().splitlines()) for path in artifact.data_files] == [512] * 4


def test_no_task_is_planned_for_a_shard_without_work(store, write):
    files = [write(f"{number}.gz", gzip.compress(random.Random(number).randbytes(100_000))) for number in range(3)]
    assert sharded.plan(steps(store, files)(), 64).tasks == {"read": 3, "number": 1, "write": 3}


def test_a_shard_reads_as_many_records_at_any_count_of_shards(store, write, monkeypatch):
    source = write("in", (b"x" * 1023 + b"\n") * 8 * 1024)
    reads = []
    real_read = type(store.storage).read
    monkeypatch.setattr(type(store.storage), "read", lambda self, key: reads.append(key) or real_read(self, key))

    def reads_of_a_writing_shard(shards):
        settings = steps(store, source)
        plan_id = sharded.plan(settings(), shards).plan_id
        for stage, position in [*(("read", position) for position in range(shards)), ("number", 0)]:
            sharded.work(settings(), plan_id, stage, position)
        reads.clear()
        sharded.work(settings(), plan_id, "write", 1)
        return len(reads)

    assert reads_of_a_writing_shard(8) == reads_of_a_writing_shard(2) > 0


def test_shards_overlap_and_of_two_tries_of_one_a_single_one_counts(any_store, write, lines, monkeypatch):
    all_are_writing = threading.Barrier(6, timeout=60)

    def write_together(self, run) -> None:
        all_are_writing.wait()
        real_write(self, run)
        all_are_writing.wait()

    real_write = UpperJob.write
    monkeypatch.setattr(UpperJob, "write", write_together)
    settings = steps(any_store, write("in", text_of(lines)))
    plan_id, tasks = sharded.plan(settings(), 3)
    for stage in ("read", "number", "write"):
        with ThreadPoolExecutor(6) as pool:
            work = partial(sharded.work, plan_id=plan_id, stage=stage)
            tries = [pool.submit(work, settings(), position=position) for position in 2 * list(range(tasks[stage]))]
        for one_try in tries:
            one_try.result()
    artifact = sharded.finish(settings(), plan_id)
    assert lines_of(artifact) == [b"%d %s" % (number, line.upper()) for number, line in enumerate(lines)]
    assert versions_in(any_store, "upper") == {artifact.version}


def test_a_damaged_file_between_stages_is_never_read(store, write, lines):
    settings = steps(store, write("in", text_of(lines)))
    plan_id = sharded.plan(settings(), 1).plan_id
    sharded.work(settings(), plan_id, "read", 0)
    sharded.work(settings(), plan_id, "number", 0)
    between_stages = Path(store.url).glob("upper/versions/*/_exchange/*")
    flip_a_bit(max(between_stages, key=lambda path: path.stat().st_size), 100_000)
    with pytest.raises(DamagedError, match="which an earlier stage wrote, has changed"):
        sharded.work(settings(), plan_id, "write", 0)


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
    settings = steps(any_store, source)
    plan_id, tasks = sharded.plan(settings(), 4)
    with pytest.raises(DataError, match="line 3000: bad"):
        sharded.work(settings(), plan_id, "read", tasks["read"] - 1)


def test_a_finished_shard_is_not_done_again_and_a_missing_one_is_named(store, write, lines):
    settings = steps(store, write("in", text_of(lines)))
    plan_id = sharded.plan(settings(), 2).plan_id
    sharded.work(settings(), plan_id, "read", 0)
    before = store.storage.files("upper")
    sharded.work(settings(), plan_id, "read", 0)
    assert store.storage.files("upper") == before
    with pytest.raises(DataError, match="has no read-1"):
        sharded.work(settings(), plan_id, "number", 0)
    for stage, position in [("read", 1), ("number", 0), ("write", 0)]:
        sharded.work(settings(), plan_id, stage, position)
    with pytest.raises(DataError, match="has no write-1"):
        sharded.finish(settings(), plan_id)
    sharded.work(settings(), plan_id, "write", 1)
    assert len(lines_of(sharded.finish(settings(), plan_id))) == len(lines)


def finish_one_shard(settings, plan_id):
    for stage in ("read", "number", "write"):
        sharded.work(settings(), plan_id, stage, 0)
    return sharded.finish(settings(), plan_id)


def test_shards_read_the_version_that_was_planned(store):
    planned = publish_text(store, "text", "planned")
    settings = steps(store, "artifact://text")
    plan_id = sharded.plan(settings(), 1).plan_id
    publish_text(store, "text", "later")
    artifact = finish_one_shard(settings, plan_id)
    assert (lines_of(artifact), artifact.manifest.parents) == ([b"0 PLANNED"], [planned.as_parent("source")])


def test_a_file_that_arrives_after_the_plan_needs_a_new_plan(store, write):
    settings = steps(store, write("in/1", "planned\n").parent)
    plan_id = sharded.plan(settings(), 1).plan_id
    write("in/2", "later\n")
    with pytest.raises(DataError, match=r"in/2 arrived.*Clear the whole task group"):
        finish_one_shard(settings, plan_id)
    assert lines_of(run_sharded(upper, 1, source=settings().source, store=store)) == [b"0 PLANNED", b"1 LATER"]


def test_a_file_that_changed_since_the_plan_stops_the_job(store, write):
    settings = steps(store, write("in", "a\n"))
    plan_id = sharded.plan(settings(), 2).plan_id
    write("in", "b\nc\n")
    with pytest.raises(DataError, match=r"in changed while it was being read.*Clear the whole task group"):
        sharded.work(settings(), plan_id, "read", 0)
    assert plan_id in [removed["attempt"] for removed in store.prune(days=0)["removed"]]
    assert os.listdir(f"{store.url}/upper/versions") == []


@pytest.mark.parametrize("other", [{"max_bad_rows": 1}, {"source": "elsewhere"}])
def test_a_task_whose_settings_differ_from_the_plans_stops(store, write, other):
    settings = {"source": write("in", "a\n"), "store": store}
    plan_id = sharded.plan(UpperSettings.parse(settings), 2).plan_id
    with pytest.raises(DataError, match=r"differ from the plan's.*Clear the whole task group"):
        sharded.work(UpperSettings.parse(settings | other), plan_id, "read", 0)


def test_unchanged_inputs_need_no_shard_and_a_retried_finish_gets_its_version(store, write):
    source = write("in", "a\n")
    first = run_sharded(upper, 3, source=source, store=feedmill.Store(store.url, task_of()))
    assert sharded.plan(steps(store, source)(), 3).tasks == {}
    assert run_sharded(upper, 3, source=source, store=store).version == first.version
    retry = steps(feedmill.Store(store.url, task_of(try_number=2)), source)
    assert sharded.finish(retry(), "gone").version == first.version


def test_shards_locate_bad_rows_without_reading_what_comes_before_them(store, write, lines, monkeypatch):
    for number in range(7, len(lines), 100):
        lines[number] = b"bad"
    large = write("large", text_of(lines))
    source = [large, write(os.fsdecode(b"\xff"), "bad\nfine\n"), write("copy", text_of(lines))]
    single = upper(source, store=store, name="single", max_bad_rows="2%")
    monkeypatch.setattr("feedmill.sources.text.reading.count_lines_before", lambda *_: pytest.fail("It read them."))
    for shards in (3, 11):
        spread = run_sharded(upper, shards, source=source, store=store, max_bad_rows="2%", reuse=False)
        assert rejects_of(spread) == rejects_of(single)
    assert [row["line"] for row in rejects_of(single)] == [*range(8, 3000, 100), 1, *range(8, 3000, 100)]


def test_a_shards_output_that_was_cut_short_is_not_published(store, write):
    settings = steps(store, write("in", "a\nb\n"))
    plan_id, tasks = sharded.plan(settings(), 1)
    for stage in tasks:
        sharded.work(settings(), plan_id, stage, 0)
    (part,) = Path(store.url).glob("upper/versions/*/part-00000")
    os.truncate(part, 2)
    with pytest.raises(DamagedError, match="part-00000, which a shard wrote, has changed"):
        sharded.finish(settings(), plan_id)


@pytest.mark.parametrize(("stage", "position"), [("never", 0), ("read", 1)])
def test_a_task_that_the_plan_lacks_asks_for_a_new_plan(store, write, stage, position):
    settings = steps(store, write("in", "a\n"))
    with pytest.raises(DataError, match=f"no task {position} of {stage}. Clear the whole task group"):
        sharded.work(settings(), sharded.plan(settings(), 2).plan_id, stage, position)


def test_a_failure_after_publishing_leaves_nothing_behind_and_is_retried(store, write, monkeypatch):
    followed_up = []

    def fail_at_first(job, artifact):
        followed_up.append(artifact.version)
        if len(followed_up) == 1:
            raise ConflictError("It failed.")

    monkeypatch.setattr(UpperJob, "after_publish", fail_at_first)
    source = write("in", "a\n")
    with pytest.raises(ConflictError):
        run_sharded(upper, 2, source=source, store=feedmill.Store(store.url, task_of()))
    retried = sharded.finish(steps(feedmill.Store(store.url, task_of(try_number=2)), source)(), "gone")
    assert (followed_up, versions_in(store, "upper")) == ([retried.version] * 2, {retried.version})
