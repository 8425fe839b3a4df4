"""The local cache, which all processes share."""

import errno
import fcntl
import io
import os

import pytest
import xxhash

from feedmill.errors import SettingsError
from feedmill.store.cache import drafts
from feedmill.store.cache.copies import checked_copy, version_folder
from feedmill.store.cache.drafts import draft_folder, remove_abandoned_drafts
from feedmill.store.cache.eviction import drop_copies
from feedmill.store.cache.layout import cache_folder
from feedmill.store.formats import FileRecord
from tests.store.forks import exit_code, fork
from tests.store.mounts import lock_as_nfs, refuse


class Holder:
    """Stands for an artifact."""


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FEEDMILL_CACHE", str(tmp_path / "cache"))
    lock_as_nfs(monkeypatch)
    return tmp_path / "cache"


def fetch(data, folder=None):
    """Bring some bytes into the cache, link them into any folder, and return their record."""
    record = FileRecord("data", "data", len(data), xxhash.xxh3_64_hexdigest(data))
    with checked_copy(record, lambda: io.BytesIO(data), lambda: None) as copy:
        if folder:
            os.link(copy, folder / "data")
    return record


def cached(cache):
    return {path.read_bytes() for path in cache.rglob("*") if path.is_file() and not path.name.endswith(".lock")}


def test_it_is_trimmed_although_each_process_fetches_little(cache, monkeypatch):
    monkeypatch.setenv("FEEDMILL_CACHE_SIZE", "100kB")
    fetch(bytes(99_700))
    for number in range(10):
        assert exit_code(fork(lambda number=number: fetch(b"%090d" % number))) == 0
        assert sum(map(len, cached(cache))) <= 100_000
    assert len(cached(cache)) == 10


def test_copies_that_were_removed_by_hand_cost_no_others_their_place(cache, monkeypatch):
    monkeypatch.setenv("FEEDMILL_CACHE_SIZE", "1kB")
    fetch(b"old")
    fetch(b"a" * 900)
    next((cache / "files").glob("*-900")).unlink()
    fetch(b"b" * 900)
    assert cached(cache) == {b"old", b"b" * 900}


def test_a_held_version_outlasts_eviction(cache, monkeypatch):
    monkeypatch.setenv("FEEDMILL_CACHE_SIZE", "1kB")
    holder = Holder()
    fetch(b"h" * 400, version_folder("held", holder))
    fetch(b"i" * 400, version_folder("idle", Holder()))
    fetch(b"n" * 400)
    assert cached(cache) == {b"h" * 400, b"n" * 400}


def test_room_that_is_held_is_an_error_and_not_waited_for(monkeypatch):
    monkeypatch.setenv("FEEDMILL_CACHE_SIZE", "1kB")
    holder = Holder()
    fetch(b"h" * 700, version_folder("held", holder))
    with pytest.raises(OSError, match="lacks 400 bytes"):
        fetch(b"n" * 700)


def test_dropping_leaves_only_what_other_versions_hold(cache):
    holder = Holder()
    fetch(b"removed", version_folder("removed", holder))
    fetch(b"shared", version_folder("kept", holder))
    fetch(b"idle", version_folder("idle", Holder()))
    fetch(b"loose")
    drop_copies(["removed"])
    assert cached(cache) == {b"shared"}


def die_with_a_draft():
    with draft_folder() as folder:
        (folder / "data").write_bytes(b"killed")
        os._exit(0)


def test_a_killed_jobs_draft_goes_and_a_running_ones_stays(cache):
    with draft_folder() as folder:
        (folder / "data").write_bytes(b"running")
        assert exit_code(fork(die_with_a_draft)) == 0
        remove_abandoned_drafts()
        assert cached(cache) == {b"running"}
    assert not list((cache / "drafts").iterdir())


def test_another_hosts_draft_goes_only_after_a_day_as_its_lock_may_not_be_seen(cache, monkeypatch):
    assert exit_code(fork(die_with_a_draft)) == 0
    monkeypatch.setattr(drafts, "_host", lambda: "another")
    remove_abandoned_drafts()
    assert cached(cache) == {b"killed"}
    for path in (cache / "drafts").rglob("*"):
        os.utime(path, (0, 0))
    remove_abandoned_drafts()
    assert not list((cache / "drafts").iterdir())


def test_a_cache_without_locks_is_refused(monkeypatch):
    monkeypatch.setattr(fcntl, "flock", refuse(errno.ENOSYS))
    with pytest.raises(SettingsError, match="Set FEEDMILL_CACHE"), draft_folder():
        pass


def test_a_second_user_gets_folders_of_their_own(monkeypatch):
    first = cache_folder("files")
    monkeypatch.setattr(os, "geteuid", lambda: 4001)
    assert cache_folder("files") == first.parent / "user-4001" / "files"
