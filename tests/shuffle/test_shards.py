import gzip
import io

import pytest

import feedmill
from feedmill.errors import DamagedError
from feedmill.runtime import replay, sharded
from feedmill.shuffle.settings import ShuffleSettings
from tests.shuffle.rows import all_files, label_first, random_rows, shuffle
from tests.support import flip_a_bit, run_sharded


def assert_same_as_single(source, store, shards, **settings):
    single = shuffle(source, store, name="single", **settings)
    spread = run_sharded(feedmill.shuffle_base64, shards, source=source, store=store, memory="4MB", **settings)
    assert all_files(spread) == all_files(single)
    assert (spread.stats, spread.details) == (single.stats, single.details)
    return spread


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


def scattered(store, source, shards):
    """Return the settings and the plan of a shuffle that is ready for its last round."""
    settings = ShuffleSettings.parse({"source": source, "store": store, "nranks": 8, "memory": "8MB", "threads": 2})
    plan_id, _ = sharded.plan(settings, shards)
    for name in ("count", "scatter"):
        for index in range(shards):
            sharded.work(settings, plan_id, name, index)
    return settings, plan_id


def test_each_shard_moves_about_its_share(store, write, tmp_path, monkeypatch):
    source = write("rows", label_first(random_rows(16_001, longest=1500)))
    settings, plan_id = scattered(store, source, 4)
    most = source.stat().st_size / 4 * 1.3
    sent = [path.stat().st_size for path in tmp_path.glob("store/*/versions/*/_exchange/rows-*")]
    assert len(sent) == 4
    assert max(sent) < most
    received, open_file = [], replay.Replay.open

    class Counted(io.BufferedReader):
        def read(self, size):
            received.append(size)
            return super().read(size)

    monkeypatch.setattr(replay.Replay, "open", lambda *arguments: Counted(open_file(*arguments)))
    for index in range(4):
        received.clear()
        sharded.work(settings, plan_id, "write", index)
        assert most / 2 < sum(received) < most


def test_rows_that_changed_between_rounds_are_not_used(store, write, tmp_path):
    settings, plan_id = scattered(store, write("rows", label_first(random_rows(100))), 2)
    flip_a_bit(next(tmp_path.glob("store/*/versions/*/_exchange/rows-0")), 0)
    with pytest.raises(DamagedError, match="What shard 0 wrote"):
        sharded.work(settings, plan_id, "write", 0)
