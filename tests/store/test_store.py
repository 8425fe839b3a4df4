"""Publishing versions, and finding them again."""

import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import xxhash

import feedmill
from feedmill.cli import main
from feedmill.core.workers import Workers
from feedmill.errors import DamagedError, DataError, MissingError, SettingsError
from feedmill.store.vocabulary import StoredVocabulary
from tests.store.counting import counting_requests
from tests.support import publish_text, task_of


def test_the_manifest_describes_files_parents_and_task(store):
    parent = publish_text(store, "parent")
    with feedmill.Store(store.url, task_of()).publish("child", parents=[parent.reference]) as draft:
        (draft.path / "deep").mkdir()
        (draft.path / "deep" / "rows").write_bytes(b"rows")
        (draft.path / "_notes").write_bytes(b"")
        draft.stats = {"loss": np.float32(0.25), "gain": float("nan")}
    manifest = json.loads((draft.path / "_manifest.json").read_text())
    assert manifest["format"] == 2
    assert manifest["files"] == [
        {"path": "_notes", "role": "side", "size": 0, "xxh3": xxhash.xxh3_64_hexdigest(b"")},
        {"path": "deep/rows", "role": "data", "size": 4, "xxh3": xxhash.xxh3_64_hexdigest(b"rows")},
    ]
    assert manifest["parents"] == [{"name": "parent", "partition": None, "version": parent.version}]
    assert manifest["producer"]["task_id"] == "task"
    assert draft.reference == {
        "name": "child",
        "version": draft.version,
        "uri": str(draft.path),
        "stats": {"loss": 0.25, "gain": None},
    }


def test_racing_processes_all_land_and_one_is_current(store):
    program = f"""
import feedmill, sys
sys.stdin.read()
for _ in range(15):
    with feedmill.Store({store.url!r}).publish("name") as draft:
        (draft.path / "data").write_text(draft.version)
    print(draft.version)
"""
    command = [sys.executable, "-c", program]
    racers = [subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) for _ in range(6)]
    with ThreadPoolExecutor(len(racers)) as pool:
        # The end of their input starts them all at once.
        outputs = list(pool.map(lambda racer: racer.communicate("")[0], racers))
    published = "".join(outputs).split()
    listed = store.ls("name")
    assert len(published) == 90
    assert sorted(row["version"] for row in listed) == sorted(published)
    assert [row["status"] for row in listed] == ["past"] * 89 + ["current"]


def test_every_form_of_address_finds_its_version(store, tmp_path):
    old = publish_text(store, "name", partition="day")
    new = publish_text(store, "name", partition="day")
    for target in (old, old.reference, old.uri, old.path, f"artifact://name/day@{old.version}"):
        assert store.show(target).version == old.version
    assert store.show("name/day").version == new.version
    assert feedmill.Store(tmp_path / "other").show(old.reference).version == old.version
    moved = feedmill.Store(shutil.move(store.url, tmp_path / "moved"))
    assert moved.verify(old.reference).version == old.version
    with pytest.raises(MissingError, match="such as name/day"):
        moved.show("name")


@pytest.mark.parametrize(
    "days", [["2024-02-28", "2024-02-29", "2024-03-01"], ["20241231", "20250101", "20250102"], "789"]
)
def test_a_range_needs_every_day(store, days):
    for day in (days[0], days[2]):
        publish_text(store, "name", partition=day)
    span = f"artifact://name/{days[0]}..{days[2]}"
    with pytest.raises(MissingError, match=f"name/{days[1]} has no current version"):
        store.resolve(span)
    publish_text(store, "name", partition=days[1])
    assert [artifact.partition for artifact in store.resolve(span)] == list(days)
    with pytest.raises(SettingsError, match="ends before it starts"):
        store.resolve(f"artifact://name/{days[2]}..{days[0]}")


@pytest.mark.parametrize(
    "word", ["..", "../outside", "/outside", "a/b", "a@b", "a..b", ".hidden", "", "a\n", "x" * 300]
)
def test_a_name_or_partition_cannot_leave_its_folder(store, tmp_path, word):
    for name, partition in ((word, None), ("name", word)):
        with pytest.raises(SettingsError):
            publish_text(store, name, partition=partition)
    assert not list(tmp_path.iterdir())


def test_nothing_and_links_are_not_published(store, write):
    with pytest.raises(DataError, match="Nothing was written"), store.publish("name"):
        pass
    with pytest.raises(DataError, match="symbolic link"), store.publish("name") as draft:
        (draft.path / "data").symlink_to(write("elsewhere", "x"))
    assert store.ls() == []


def test_a_missing_file_a_damaged_log_and_a_newer_format_are_named(store):
    artifact = publish_text(store, "name")
    (artifact.path / "data").unlink()
    with pytest.raises(DamagedError, match="data is missing"):
        store.verify("name")
    (artifact.path / "_manifest.json").write_text('{"format": 3}')
    with pytest.raises(DataError, match="Upgrade feedmill"):
        store.show("name")
    (artifact.path.parents[1] / "log" / "0000000001.json").write_text("")
    with pytest.raises(DamagedError, match=r"0000000001\.json is damaged"):
        store.show("name")


def test_numbers_keep_their_meaning_under_racing_growth(store):
    def grow(racer):
        vocabulary = StoredVocabulary(store.history("classes"))
        vocabulary.grows_at_once = True
        with Workers(1) as workers:
            vocabulary.extend([f"only {racer}", "shared"], workers)
        return vocabulary.numbers

    with ThreadPoolExecutor(6) as pool:
        views = list(pool.map(grow, range(6)))
    final = StoredVocabulary(store.history("classes")).numbers
    assert sorted(final.values()) == list(range(7))
    assert all(view.items() <= final.items() for view in views)


def test_an_empty_string_never_means_all_or_the_default(store, monkeypatch):
    """It is what an unset shell variable or an empty template gives."""
    monkeypatch.setenv("FEEDMILL_STORE", store.url)
    versions = [publish_text(store, "name").version for _ in range(2)]
    versions.append(publish_text(store, "name", stage=True).version)
    for use in (
        lambda: store.prune("", keep=1, days=0),
        lambda: feedmill.Store("").prune(keep=1, days=0),
        lambda: store.rollback("name", ""),
        lambda: store.promote("name", ""),
        lambda: store.history("name").load(""),
        lambda: store.histories(""),
    ):
        with pytest.raises(SettingsError):
            use()
    for words in (["prune", ""], ["prune", "--store", ""]):
        assert main([*words, "--keep", "1", "--days", "0"]) == 1
    statuses = {row["version"]: row["status"] for row in store.ls("name")}
    assert statuses == {versions[0]: "past", versions[1]: "current", versions[2]: "staged"}


@pytest.mark.parametrize("name", [None, "b", "b/10"])
@pytest.mark.parametrize("limit", [1, 3])
def test_the_pages_of_ls_make_up_the_whole(store, name, limit):
    for place in ("a", "b", "b/9", "b/10", "b/10", "b/10", "b/10", "b/11", "b/11", "c/1"):
        published_name, _, partition = place.partition("/")
        publish_text(store, published_name, partition=partition or None)
    store.remove("b/9")
    rows = []
    before = None
    while page := store.ls(name, limit=limit, before=before):
        assert len(page) <= limit
        rows[:0] = page
        before = "/".join(filter(None, [page[0]["name"], page[0]["partition"]]))
        if name is not None:
            before += f"@{page[0]['version']}"
    assert rows == store.ls(name)


def test_ls_makes_three_requests_for_a_partition(store):
    for day in range(40):
        publish_text(store, "name", partition=day)
    for name in (None, "name"):
        for limit, most in ((None, 40 * 3 + 4), (5, 5 * 3 + 2)):
            with counting_requests() as requests:
                feedmill.Store(store.url).ls(name, limit)
            assert len(requests) <= most


def test_ls_warns_of_a_folder_that_is_not_there(store, caplog):
    assert store.ls() == []
    assert "There is no store at" in caplog.text


@pytest.mark.services
def test_ls_fails_on_a_bucket_that_is_not_there(s3):
    for name in (None, "name", "name/day"):
        with pytest.raises(SettingsError, match="no bucket not-there"):
            feedmill.Store("s3://not-there/store").ls(name)
