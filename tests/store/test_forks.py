"""Trainers and servers fork at any moment, also while another of their threads holds one of the store's locks."""

import gc
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from feedmill.store import locks
from feedmill.store.cache.layout import lock_of
from feedmill.store.locks import in_use, locked
from tests.store.forks import exit_code, fork, idle_child
from tests.support import contents, publish_text


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FEEDMILL_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def lock_file(write):
    return write("lock", "")


def test_a_child_neither_keeps_nor_releases_its_parents_lock(lock_file):
    with ExitStack() as children:
        with ExitStack() as lock:
            lock.enter_context(locked(lock_file))
            children.enter_context(idle_child())
            assert exit_code(fork(lock.close)) == 0
            assert in_use(lock_file)
        assert not in_use(lock_file)


def test_a_killed_processs_lock_ends_although_its_child_lives(lock_file):
    child_ids, report_id = os.pipe()

    def idle():
        os.write(report_id, b"%d" % os.getpid())
        signal.pause()

    def die_with_the_lock():
        with locked(lock_file):
            fork(idle)
            os.kill(os.getpid(), signal.SIGKILL)

    assert exit_code(fork(die_with_the_lock)) == -signal.SIGKILL
    orphan = int(os.read(child_ids, 20))
    try:
        assert not in_use(lock_file)
    finally:
        os.kill(orphan, signal.SIGKILL)


def test_a_draft_is_not_kept_alive_by_a_child(store):
    with ExitStack() as children:
        with store.publish("name") as draft:
            (draft.path / "data").write_text("x")
            children.enter_context(idle_child())
            assert store.storage.is_being_written(f"name/versions/{draft.version}")
        assert not store.storage.is_being_written(draft.artifact.key)


@pytest.mark.services
def test_a_child_forked_during_a_download_reads_that_version(s3_store, cache):
    publish_text(s3_store, "name", "new")
    downloading = threading.Event()
    forked = threading.Event()

    def pause():
        downloading.set()
        forked.wait()

    def read():
        assert contents(s3_store.show("name")) == {"data": b"new"}

    with ThreadPoolExecutor(1) as pool, ExitStack() as children:
        download = pool.submit(s3_store.show("name").file, "data", pause)
        downloading.wait()
        children.enter_context(idle_child())
        reader = fork(read)
        forked.set()
        assert download.result().read_bytes() == b"new"
        assert not [path for path in (cache / "files").iterdir() if in_use(path)]
        assert exit_code(reader) == 0


@pytest.mark.services
def test_a_child_forked_while_a_thread_waits_for_the_cache_reads_on(s3_store, cache, monkeypatch):
    contents(publish_text(s3_store, "other"))
    artifact = publish_text(s3_store, "name")
    waiting = threading.Event()
    real_flock = locks.fcntl.flock

    def flock(descriptor, mode):
        waiting.set()
        real_flock(descriptor, mode)

    with ThreadPoolExecutor(1) as pool, locked(cache / "files" / ".lock"):
        monkeypatch.setattr(locks.fcntl, "flock", flock)
        pool.submit(artifact.file, "data")
        waiting.wait()
        reader = fork(lambda: contents(s3_store.show("name")))
    assert exit_code(reader) == 0


@pytest.mark.services
def test_a_child_keeps_the_cached_files_of_an_artifact_that_its_parent_drops(s3_store):
    artifact = publish_text(s3_store, "name")
    folder = artifact.path
    with idle_child():
        del artifact
        gc.collect()
        assert in_use(lock_of(folder))
    assert not in_use(lock_of(folder))
