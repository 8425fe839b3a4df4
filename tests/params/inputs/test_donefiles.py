"""Following a Paddle trainer's donefiles."""

import json
import shutil
from pathlib import Path

import pytest

import feedmill
from feedmill.errors import DataError, MissingError, NotCurrentError
from feedmill.params.inputs.donefiles import BASES, PATCHES
from tests.params.support import before_first_publish


class Trainer:
    """Writes dumps and donefiles as Paddle's trainer does."""

    def __init__(self, folder, write, store):
        self.folder = folder
        self._write = write
        self._store = store
        self.prefix = str(folder)

    def append(self, file, text):
        with (self.folder / file).open("a") as donefile:
            donefile.write(text)

    def dump(self, id, key, rows):
        place = f"{key}/{'base' if id == key else f'delta-{id}'}/000"
        self._write(self.folder / place / "part-000-00000", rows)
        return json.dumps({"id": str(id), "key": str(key), "input": f"{self.prefix}/{place}", "mpi_size": "2"})

    def finish(self, id, key, rows):
        self.append(BASES if id == key else PATCHES, self.dump(id, key, rows) + "\n")

    def follow(self, **settings):
        return feedmill.swap_params(self.folder, mode="follow", store=self._store, name="table", **settings)


@pytest.fixture
def trainer(tmp_path, write, store):
    return Trainer(tmp_path / "output", write, store)


@pytest.mark.parametrize("prefix", [None, "output", "afs://cluster:9902/user/output"])
def test_the_newest_base_and_then_its_patches_each_once(trainer, served, swap, prefix):
    trainer.prefix = prefix or trainer.prefix
    trainer.finish(100, 100, "1 0.1\n9 9.0\n")
    trainer.finish(200, 200, "1 1.0\n2 1.0\n3 1.0\n")
    trainer.finish(201, 200, "1 2.0\n2 2.0\n")
    trainer.finish(202, 100, "3 0.2\n")
    trainer.finish(203, 200, "1 3.0\n")
    first = trainer.follow()
    assert served([1, 2, 3, 9]) == [[3], [2], [1], None]
    # What was loaded is not looked at again, and does not undo a delta made by hand.
    shutil.rmtree(trainer.folder / "200")
    assert trainer.follow().version == first.version
    swap("2 7.0\n", mode="delta")
    trainer.finish(204, 200, "3 4.0\n")
    trainer.finish(301, 300, "3 6.0\n")
    assert trainer.follow().stats["rows_in"] == 1
    assert served([1, 2, 3]) == [[3], [7], [4]]
    trainer.finish(300, 300, "1 5.0\n3 5.0\n")
    trainer.follow()
    assert served([1, 2, 3]) == [[5], None, [6]]


def test_a_half_written_last_line_and_an_empty_patch_wait(trainer, served):
    trainer.finish(100, 100, "1 1.0\n")
    base = trainer.follow()
    trainer.finish(101, 100, "")
    line = trainer.dump(102, 100, "1 2.0\n")
    trainer.append(PATCHES, "\r\n" + line[:30])
    assert trainer.follow().version == base.version
    trainer.append(PATCHES, line[30:])
    trainer.follow()
    assert served([1]) == [[2]]


def test_a_folder_that_was_a_patch_is_loaded_again_when_it_is_listed_as_a_base(trainer, served):
    trainer.finish(100, 100, "1 1.0\n2 1.0\n")
    trainer.follow()
    patch = trainer.dump(101, 100, "1 2.0\n")
    trainer.append(PATCHES, patch + "\n")
    trainer.follow()
    trainer.append(BASES, json.dumps(json.loads(patch) | {"id": "200", "key": "200"}) + "\n")
    trainer.follow()
    assert served([1, 2]) == [[2], None]


def test_patches_go_on_a_delta_that_was_published_while_they_loaded(trainer, served, swap):
    trainer.finish(100, 100, "1 1.0\n2 1.0\n")
    trainer.follow()
    trainer.finish(101, 100, "1 2.0\n")
    with before_first_publish(lambda: swap("2 7.0\n", mode="delta")):
        trainer.follow()
    assert served([1, 2]) == [[2], [7]]


def test_the_trainer_may_append_while_a_dump_loads(trainer, served):
    trainer.finish(100, 100, "1 1.0\n")
    trainer.finish(101, 100, "2 1.0\n")
    with before_first_publish(lambda: trainer.finish(102, 100, "1 2.0\n")):
        trainer.follow()
    assert served([1]) == [[1]]
    trainer.follow()
    assert served([1]) == [[2]]


def test_what_is_wrong_with_donefiles_is_named(trainer, served):
    with pytest.raises(MissingError, match="lists no base"):
        trainer.follow()
    trainer.finish(100, 100, "1 1.0\n")
    trainer.finish(200, 200, "")
    trainer.finish(201, 200, "1 3.0\n")
    with pytest.raises(DataError, match="holds no rows"):
        trainer.follow()
    trainer.finish(300, 300, "1 2.0\n")
    trainer.follow()
    trainer.finish(301, 300, "1 3.0\n")
    shutil.rmtree(trainer.folder / "300" / "delta-301")
    with pytest.raises(MissingError, match="delta-301"):
        trainer.follow()
    (trainer.folder / PATCHES).write_text("{\n" + trainer.dump(302, 300, "1 3.0\n"))
    with pytest.raises(DataError, match=f"{PATCHES} line 1: expected JSON"):
        trainer.follow()
    (trainer.folder / PATCHES).unlink()
    (trainer.folder / BASES).write_text(trainer.dump(100, 100, "1 1.0\n"))
    with pytest.raises(MissingError, match="older than the served one"):
        trainer.follow()
    assert served([1]) == [[2]]
    trainer.follow(reuse=False)
    assert served([1]) == [[1]]


def test_an_empty_patch_folder_is_a_quiet_success(trainer, served):
    trainer.finish(100, 100, "1 1.0\n")
    base = trainer.follow()
    trainer.finish(101, 100, "")
    (trainer.folder / "100/delta-101/000/part-000-00000").unlink()
    assert trainer.follow().version == base.version
    trainer.finish(102, 100, "1 2.0\n")
    trainer.follow()
    assert served([1]) == [[2]]


def stored_versions(store):
    return len(list(Path(store.url).glob("table/versions/*")))


def test_a_patch_that_was_rolled_back_is_never_loaded_again(store, trainer, served):
    trainer.finish(100, 100, "1 1.0\n2 1.0\n")
    base = trainer.follow()
    trainer.finish(101, 100, "1 666.0\n")
    trainer.follow()
    store.rollback("table")
    assert [trainer.follow().version for _ in range(2)] == [base.version] * 2
    trainer.finish(102, 100, "2 2.0\n")
    with pytest.raises(NotCurrentError, match="held"):
        trainer.follow()
    assert stored_versions(store) == 2
    store.promote("table")
    store.prune(keep=1, days=0)
    trainer.follow()
    assert served([1, 2]) == [[1], [2]]
    next(trainer.follow().path.glob("db/*.sst")).unlink()
    trainer.follow()
    assert served([1, 2]) == [[1], [2]]
    trainer.follow(reuse=False)
    assert served([1, 2]) == [[666], [2]]


def test_a_base_that_was_rolled_back_is_skipped_and_the_next_waits_as_one_copy(store, trainer, served):
    trainer.finish(100, 100, "1 1.0\n")
    good = trainer.follow()
    for dump in (200, 201, 202):
        trainer.finish(dump, 200, f"1 {dump}.0\n")
        trainer.follow()
    assert store.rollback("table", past_base=True).version == good.version
    trainer.finish(203, 200, "1 203.0\n")
    assert trainer.follow().version == good.version
    store.promote("table")
    assert (trainer.follow().version, stored_versions(store)) == (good.version, 4)

    store.rollback("table", good.version)
    for dump in (300, 301, 302):
        trainer.finish(dump, 300, f"1 {dump}.0\n")
        with pytest.raises(NotCurrentError, match="held"):
            trainer.follow()
    assert (stored_versions(store), served([1])) == (5, [[1]])
    store.promote("table", store.ls("table")[-1]["version"])
    assert served([1]) == [[300]]
    trainer.follow()
    assert served([1]) == [[302]]


def test_a_staged_base_is_stored_once_and_not_again_once_it_is_rejected(store, trainer):
    trainer.finish(100, 100, "1 1.0\n")
    good = trainer.follow()
    trainer.finish(200, 200, "1 2.0\n")
    staged = trainer.follow(stage=True)
    again = trainer.follow(stage=True)
    assert (again.version, again.not_current) == (staged.version, "staged")
    store.reject("table")
    assert [trainer.follow(stage=stage).version for stage in (True, False)] == [good.version] * 2


@pytest.mark.parametrize("remedy", ["promote", "settings", "next base"])
def test_a_base_that_fails_a_check_is_stored_once(store, trainer, served, remedy):
    trainer.finish(100, 100, "1 1.0\n2 1.0\n3 1.0\n")
    good = trainer.follow()
    trainer.finish(200, 200, "1 2.0\n")
    with pytest.raises(feedmill.CheckError) as error:
        trainer.follow()
    trainer.finish(201, 200, "1 3.0\n")
    assert (trainer.follow().version, stored_versions(store)) == (good.version, 2)
    if remedy == "promote":
        store.promote("table", error.value.reference["version"])
    elif remedy == "next base":
        trainer.finish(300, 300, "1 3.0\n2 3.0\n")
    trainer.follow(max_shrink=0.9 if remedy == "settings" else 0.5)
    assert served([1]) == [[3]]


def test_a_patch_that_fails_a_check_is_skipped_and_later_ones_are_applied(store, trainer, served):
    trainer.finish(100, 100, "".join(f"{key} 0.5\n" for key in range(2000)))
    trainer.follow()
    trainer.finish(101, 100, "".join(f"{key} 0.0\n" for key in range(2000)))
    with pytest.raises(feedmill.CheckError):
        trainer.follow()
    trainer.finish(102, 100, "1 0.75\n")
    trainer.follow()
    trainer.follow(expect={"*": "any"})  # It would now undo the later patch.
    assert (served([1, 2]), stored_versions(store)) == ([[0.75], [0.5]], 3)


@pytest.mark.parametrize("file", ["db/*.sst", "_index-0", "_sample.npy", "_slots.npy", "_manifest.json"])
@pytest.mark.parametrize("has_new_patch", [False, True])
def test_a_damaged_table_is_loaded_again(store, trainer, served, file, has_new_patch):
    trainer.finish(100, 100, "1 1.0\n2 1.0\n")
    trainer.follow()
    trainer.finish(101, 100, "1 2.0\n")
    next(trainer.follow().path.glob(file)).unlink()
    if has_new_patch:
        trainer.finish(102, 100, "2 3.0\n")
    trainer.follow()
    store.verify("table")
    assert served([1, 2]) == [[2], [3 if has_new_patch else 1]]


def test_follow_compacts_once_with_nothing_new(trainer):
    trainer.finish(100, 100, "1 1.0\n2 1.0\n")
    trainer.follow()
    trainer.finish(101, 100, "1 2.0\n")
    trainer.follow()
    compacted = trainer.follow(compact=True)
    assert (compacted.stats["deltas"], trainer.follow(compact=True).version) == (0, compacted.version)
