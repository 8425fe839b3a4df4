"""Stores and caches on what clusters mount. The file systems are imitated, by the answers that their calls give."""

import errno
import fcntl
import os
import shutil
import stat
import tempfile
from pathlib import Path

import pytest

import feedmill
from feedmill.core.workers import Workers
from feedmill.errors import DamagedError, SettingsError
from feedmill.store.draft import Draft
from tests.store.forks import exit_code, fork
from tests.store.mounts import limit_links, lock_as_nfs, refuse
from tests.support import contents, publish_text, versions_in


def test_a_prune_on_nfs_spares_a_running_draft(store, monkeypatch):
    lock_as_nfs(monkeypatch)
    publish_text(store, "name")
    with store.publish("name") as draft:
        (draft.path / "data").write_text("new")
        store.prune(days=0)
    assert contents(store.verify("name")) == {"data": b"new"}


def test_a_store_works_on_a_mount_without_locks(store, monkeypatch):
    monkeypatch.setattr(fcntl, "flock", refuse(errno.ENOLCK))
    for text in ("old", "new"):
        artifact = publish_text(store, "name", text)
    store.prune(keep=1, days=0)
    assert versions_in(store) == {artifact.version}


def test_a_prune_removes_the_lock_of_a_killed_writer(store):
    artifact = publish_text(store, "name")

    def die_while_writing():
        with store.publish("name") as draft:
            draft.path.rmdir()
            os._exit(0)

    assert exit_code(fork(die_while_writing)) == 0
    store.prune(days=0)
    assert os.listdir(artifact.path.parent) == [artifact.version]


def test_a_disk_without_hard_links_is_refused_before_any_work(store, monkeypatch, tmp_path):
    monkeypatch.setattr(os, "link", refuse(errno.EPERM))
    with pytest.raises(SettingsError, match="no hard links"), store.publish("name"):
        pytest.fail("The work has begun.")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("take_over", [Draft.carry, Draft.inherit])
def test_a_file_is_handed_on_past_the_limit_on_its_links(store, monkeypatch, take_over):
    limit_links(monkeypatch, 5)
    versions = [publish_text(store, "name", "kept")]
    for _ in range(11):
        with store.publish("name") as draft:
            take_over(draft, versions[-1], "data")
        versions.append(draft.artifact)
    assert contents(store.verify("name")) == {"data": b"kept"}
    assert len({version.file("data").stat().st_ino for version in versions}) == 3


def test_an_inherited_file_can_always_take_the_link_by_which_rocksdb_moves_it(store, monkeypatch):
    limit_links(monkeypatch, 3)
    artifact = publish_text(store, "name", "kept")
    for _ in range(4):
        with store.publish("name") as draft:
            link = draft.inherit(artifact, "data")
            os.link(link, draft.path / "moved")
            link.unlink()
            (draft.path / "moved").rename(link)
        artifact = draft.artifact
    assert contents(store.verify("name")) == {"data": b"kept"}


@pytest.fixture
def groups_folder():
    """A folder that the group 4000 shares. pytest's own are private."""
    if os.geteuid() != 0:
        pytest.skip("only root can act as two users")
    with tempfile.TemporaryDirectory() as folder:
        os.chown(folder, 0, 4000)
        os.chmod(folder, 0o2775)
        yield Path(folder)


def as_user(user, work):
    def become_and_work():
        os.setgroups([4000])
        os.setgid(user)
        os.setuid(user)
        os.umask(0o002)
        work()

    assert exit_code(fork(become_and_work)) == 0


def test_a_second_user_links_and_prunes_what_a_library_wrote_for_the_first(groups_folder, store):
    def write_as_rocksdb_does(store):
        with store.publish("name") as draft:
            (draft.path / "db").mkdir(0o755)
            (draft.path / "db/table").touch(0o644)

    def inherit_and_prune(store):
        earlier = store.show("name")
        with store.publish("name") as draft:
            assert draft.inherit(earlier, "db/table").samefile(earlier.file("db/table"))
        store.prune(keep=1, days=0)
        assert versions_in(store) == {draft.version}

    # The users may not be able to read the modules that these import.
    write_as_rocksdb_does(store)
    inherit_and_prune(store)
    as_user(4001, lambda: write_as_rocksdb_does(feedmill.Store(groups_folder)))
    as_user(4002, lambda: inherit_and_prune(feedmill.Store(groups_folder)))


def test_a_store_that_a_user_may_not_write_is_refused_before_any_work(groups_folder):
    groups_folder.chmod(0o755)

    def publish():
        with pytest.raises(PermissionError, match="cannot be written"), feedmill.Store(groups_folder).publish("name"):
            pytest.fail("The work has begun.")

    as_user(4001, publish)


def test_a_private_file_stays_private(store):
    with store.publish("name") as draft:
        draft.path.chmod(0o775)
        (draft.path / "data").touch(0o600)
    assert stat.S_IMODE(draft.artifact.file("data").stat().st_mode) == 0o600


def lose_the_folder(draft):
    (draft.path / "rank-0").write_text("x")
    shutil.rmtree(draft.path)
    with draft.create("rank-1", local=True) as file:
        file.write(b"x")


def lose_a_file(draft):
    for name in ("rank-0", "rank-1"):
        with draft.create(name, local=True) as file:
            file.write(b"x")
    (draft.path / "rank-0").unlink()


@pytest.mark.parametrize("lose", [lose_the_folder, lose_a_file])
def test_a_draft_that_has_lost_files_is_not_published(any_store, lose):
    earlier = publish_text(any_store, "name")
    with pytest.raises(DamagedError, match="Nothing was published"), any_store.publish("name") as draft:
        lose(draft)
    assert versions_in(any_store) == {any_store.show("name").version} == {earlier.version}


def test_a_file_that_changes_while_the_checks_run_is_not_sealed(any_store):
    with Draft(any_store.history("name"), "files", None) as draft, Workers(1) as workers:
        (draft.path / "data").write_text("whole")
        stored = draft.store_files(workers)
        any_store.storage.put(stored.key_of("data"), b"cut")
        with pytest.raises(DamagedError, match="data was removed or changed"):
            draft.seal(workers)
