"""What is swapped in, and what is refused."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import feedmill
from feedmill.errors import DamagedError, DataError, MissingError, NotCurrentError, SettingsError
from tests.params.support import before_first_publish, in_rocksdb, when_logged
from tests.support import flip_a_bit, task_of


def test_a_delta_links_to_its_base_and_writes_only_what_changes(swap):
    base = swap("".join(f"{key} 1 1\n" for key in range(20_000)))
    delta = swap("".join(f"{key} 1 {key // 9990}.0\n" for key in range(9990, 19_990)), mode="delta")
    inherited = [file for file in delta.manifest.files if file.origin]
    assert len(inherited) == 3  # The SST file, its index and the sample.
    assert all((delta.path / file.path).samefile(base.path / file.origin.path) for file in inherited)
    assert (delta.stats["changed_keys"], delta.details["layers"][1]["files"][0]["rows"]) == (10, 10)


def test_racing_deltas_all_land(swap, served):
    swap("0 0 0\n")
    with ThreadPoolExecutor(5) as pool:
        list(pool.map(lambda key: swap(f"{key} {key} 1\n", f"delta {key}", mode="delta"), range(1, 6)))
    assert [vector[0] for vector in served(range(6))] == [0, 1, 2, 3, 4, 5]


def test_a_retried_delta_is_not_applied_over_a_later_one(store, swap, served):
    swap("1 1 1\n")
    first = swap("1 2 2\n", mode="delta", store=feedmill.Store(store.url, task_of()))
    swap("1 3 3\n", "later", mode="delta")
    retry = swap("1 2 2\n", mode="delta", store=feedmill.Store(store.url, task_of(try_number=2)))
    assert (retry.version, served([1])) == (first.version, [[3, 3]])


@pytest.mark.parametrize("keep", [9, 1], ids=["kept", "pruned"])
def test_a_delta_that_loses_a_race_is_built_again_only_on_the_same_base(store, swap, served, keep):
    @contextmanager
    def rival(text, mode):
        with (
            before_first_publish(lambda: swap(text, "rival", mode=mode)),
            when_logged("Starting again", lambda: store.prune(keep=keep, days=0)),
        ):
            yield

    swap("1 1 1\n2 1 1\n")
    with rival("2 2 2\n", "delta"):
        swap("1 3 3\n", mode="delta")
    assert served([1, 2]) == [[3, 3], [2, 2]]
    with rival("1 2 2\n", "base"), pytest.raises(NotCurrentError, match="was replaced while this delta ran"):
        swap("1 4 4\n", mode="delta")
    assert served([1]) == [[2, 2]]


def test_a_delta_needs_a_base_and_must_become_current(store, swap):
    with pytest.raises(MissingError, match="no base"):
        swap("1 1 1\n", mode="delta")
    swap("1 1 1\n", store=feedmill.Store(store.url, task_of(day=2)))
    with pytest.raises(NotCurrentError, match="later run"):
        swap("2 2 2\n", mode="delta", store=feedmill.Store(store.url, task_of(day=1)))
    with pytest.raises(NotCurrentError, match="staged"):
        swap("2 2 2\n", mode="delta", stage=True)
    assert len(store.ls("table")) == 1


def test_under_tasks_test_a_delta_goes_on_a_tested_base(store, swap):
    testing = feedmill.Store(store.url, task_of(test=True))
    swap("1 1 1\n", store=testing)
    delta = swap("2 2 2\n", mode="delta", store=testing)
    assert (delta.stats["keys"], delta.not_current) == (2, "test")


@pytest.mark.parametrize(
    ("mode", "text", "message"),
    [
        ("base", "", "no rows"),
        ("base", "1 1 1\n2 2\n3 3 3\n", "line 2: expected a key and 2 values"),
        ("base", "1 1 1\n2 oops 2 2\n3 3 3\n", "line 2: expected a key and 2 values"),
        ("delta", "1 1 1 1\n", "line 1: expected a key and 2 values"),
        ("base", "1 1 1\n2 nan 2\n", 'line 2: .* found "nan"'),
        ("delta", "1 1 1\n\n2 2 1e39\n", 'line 3: .* found "1e39": "2 2 1e39"'),
        ("base", "3 2\n1 1 1\n2 2 2\n", "announces 3 rows, but the file has 2"),
        ("base", "2 3\n1 1 1\n2 2 2\n", "line 2: expected a key and 3 values"),
        ("base", "1 1 1 1\n2 2 2 2\n", "set dim=3"),
        ("base", "1 1 1\nx 2 2\n", "set key_kind='text'"),
        ("delta", "1 1 1\nx 2 2\n", "line 2: expected a 64-bit integer"),
        ("base", "1 1 1\n", "1 keys in place of 3.*max_shrink"),
    ],
)
def test_a_doubtful_input_is_refused_and_the_old_table_keeps_serving(store, swap, mode, text, message):
    old = swap("1 1 1\n2 2 2\n3 3 3\n")
    with pytest.raises(DataError, match=message):
        swap(text, mode=mode)
    assert feedmill.ParamDict(store, "table").version == old.version


def test_a_slot_keeps_its_width(swap, served):
    swap("1 0 1 1 1\n1 5 2\n", format="slotted")
    with pytest.raises(DataError, match="line 2: expected 1 values, as slot 5 has, but found 2"):
        swap("2 6 1 1\n2 5 1 1\n", format="slotted", mode="delta")
    with pytest.raises(DataError, match="line 1: expected from 1 to 3 values"):
        swap("2 6 1 1 1 1\n", format="slotted", mode="delta")
    with pytest.raises(DataError, match="2 values in slot 5, not 1"):
        swap("1 0 1 1 1\n1 5 2 2\n", format="slotted")
    swap("1 0 1 1 1\n1 5 2 2\n", format="slotted", dim=3)
    assert served([1], 5) == [[2, 2, 0]]


def test_deletes_alone_can_empty_a_table_only_if_that_is_meant(store, swap, served):
    swap("1 1 1\n2 2 2\n3 3 3\n")

    def delete(keys, **settings):
        return feedmill.swap_params(None, deletes=keys, mode="delta", store=store, name="table", **settings)

    assert delete([2, 99]).stats["removed_keys"] == 1
    with pytest.raises(DataError, match="0 keys in place of 2"):
        delete([1, 3])
    assert in_rocksdb(delete(np.array([1, 3]), max_shrink=1)) == {}
    swap("3 4 4\n", mode="delta")
    assert served([1, 2, 3]) == [None, None, [4, 4]]


def test_a_delete_in_a_table_with_slots_needs_its_slot(store, swap, write, served):
    swap("1 5 1\n2 5 2\n3 5 3\n", format="slotted")
    for deletes in (write("deletes", "1\n"), [1]):
        with pytest.raises(DataError, match="slot"):
            feedmill.swap_params([], deletes=deletes, mode="delta", store=store, name="table")
    feedmill.swap_params([], deletes=([1], 5), mode="delta", store=store, name="table")
    assert served([1, 2], 5) == [None, [2]]


@pytest.mark.parametrize("settings", [{"deletes": [1]}, {"parser": 5}, {"format": "paddle", "key_kind": "text"}])
def test_settings_that_cannot_be_meant_are_refused(swap, settings):
    with pytest.raises(SettingsError):
        swap("1 1 1\n", **settings)


@pytest.mark.parametrize("file", ["_manifest.json", "_slots.npy", "db/*.sst"])
def test_a_damaged_table_takes_no_delta_but_a_base_replaces_it(swap, served, file):
    flip_a_bit(next(swap("1 1 1\n").path.glob(file)), 40)
    with pytest.raises(DamagedError):
        swap("1 2 2\n", mode="delta")
    swap("1 2 2\n")
    assert served([1]) == [[2, 2]]


@pytest.mark.parametrize("file", ["_slots.npy", "_sample.npy", "_index-0", "db/*.sst"])
def test_a_missing_file_blocks_no_base_and_hides_no_loss_of_keys(swap, served, file):
    next(swap("1 1 1\n2 2 2\n3 3 3\n").path.glob(file)).unlink()
    with pytest.raises(DamagedError, match="is missing"):
        swap("1 2 2\n", mode="delta")
    with pytest.raises(feedmill.CheckError, match="max_shrink"):
        swap("1 2 2\n")
    swap("1 2 2\n2 3 3\n")
    assert served([1, 3]) == [[2, 2], None]


@pytest.mark.parametrize("moment", ["Reading vectors", "Writing the table"])
def test_a_delta_whose_table_is_pruned_under_it_starts_again(store, swap, served, moment):
    def replace_and_prune():
        swap("2 2 2\n", "rival", mode="delta", compact=True)
        store.prune(keep=1, days=0)

    swap("1 1 1\n2 1 1\n")
    with when_logged(moment, replace_and_prune):
        swap("1 3 3\n", mode="delta")
    assert served([1, 2]) == [[3, 3], [2, 2]]


def test_an_empty_delta_is_a_quiet_success(store, swap, write, tmp_path):
    pq.write_table(pa.table({"key": [1], "vector": [[1.0, 1.0]]})[:0], tmp_path / "no rows.parquet")
    (tmp_path / "empty folder").mkdir()
    files = [write("empty", ""), write("blank", "\n"), write("header.csv", "key,a,b\n"), write("counts", "0 2\n")]
    files.append(write("other header.csv", "item_id,e0,e1\n"))
    folders = [tmp_path / "empty folder", write("export/_SUCCESS", "").parent]
    arrays = np.empty(0, np.int64), np.empty((0, 2))
    with pytest.raises(MissingError, match="no base"):
        swap("", mode="delta")
    base = swap("1 1 1\n")
    for source in [*files, *folders, tmp_path / "no rows.parquet", arrays, []]:
        assert feedmill.swap_params(source, mode="delta", store=store, name="table").version == base.version
    assert swap("", mode="delta", deletes=folders[0]).version == base.version
    with pytest.raises(MissingError):
        feedmill.swap_params(tmp_path / "misspelt", mode="delta", store=store, name="table")
    with pytest.raises(SettingsError, match="source is missing"):
        feedmill.swap_params(mode="delta", store=store, name="table")
    assert len(store.ls("table")) == 1


def test_a_staged_base_does_not_undo_a_later_delta(store, swap, served):
    swap("1 1 1\n7 7 7\n")
    staged = swap("1 2 2\n7 7 7\n", stage=True)
    feedmill.swap_params([], deletes=[7], mode="delta", store=store, name="table")
    with pytest.raises(SettingsError, match="force"):
        store.promote("table", staged.version)
    assert served([7]) == [None]
    store.promote("table", staged.version, force=True)
    assert served([7]) == [[7, 7]]


@pytest.mark.parametrize("mode", ["base", "delta"])
def test_a_reviewed_fix_reaches_a_held_table(store, swap, served, mode):
    swap("1 1 1\n")
    swap("1 666 666\n", mode="delta")
    store.rollback("table")
    fix = swap("1 2 2\n", mode=mode, stage=True)
    assert served([1]) == [[1, 1]]
    store.promote("table", fix.version)
    assert served([1]) == [[2, 2]]
