"""What is in use is not pruned: here, on another machine, or after a fork."""

import gc
import os
import subprocess
import sys
import time

import pytest

import feedmill
from feedmill.errors import PrunedError
from feedmill.store import leases
from tests.services.servers import wait_for
from tests.store.support import DAY, publish_on_top
from tests.support import publish_text, versions_in


def pruned_by(store):
    return [gone["version"] for gone in feedmill.Store(store.url).prune(keep=1, days=0)["removed"]]


@pytest.fixture
def locks_are_not_shared(monkeypatch):
    """Let a prune see what one on another machine would, on a mount without locks."""
    monkeypatch.setattr("feedmill.store.locks.in_use", lambda path: False)


@pytest.mark.parametrize("by_uri", [False, True])
def test_an_open_version_and_what_it_inherited_stay_until_it_is_closed(any_store, locks_are_not_shared, by_uri):
    base = publish_text(any_store, "name", "base")
    opened = publish_on_top(any_store, base, "more")
    with any_store.open(feedmill.Artifact.load(opened.uri) if by_uri else "name"):
        current = publish_text(any_store, "name")
        assert pruned_by(any_store) == [base.version]
        any_store.verify(opened.reference)
    assert pruned_by(any_store) == [opened.version]
    assert versions_in(any_store) == {current.version}
    assert any_store.storage.files("name/leases") == {}


def test_a_lease_expires_unless_it_is_renewed(any_store, locks_are_not_shared, days_later):
    old = publish_text(any_store, "name")
    with old.lease():
        publish_text(any_store, "name")
        days_later((leases.LEASE_SECONDS - 30) / DAY)
        assert pruned_by(any_store) == []
        days_later((leases.LEASE_SECONDS + 30) / DAY)
        assert pruned_by(any_store) == [old.version]
        assert any_store.storage.files("name/leases") == {}


def test_a_dropped_lease_ends(any_store):
    lease = publish_text(any_store, "name").lease()
    assert len(any_store.storage.files("name/leases")) == 1
    del lease
    gc.collect()
    wait_for(lambda: not any_store.storage.files("name/leases"), "the lease to end")


def test_a_reservation_needs_no_process(any_store, days_later):
    ended, expired = (publish_text(any_store, "name") for _ in range(2))
    publish_text(any_store, "name")
    for artifact in (ended, expired):
        artifact.reserve("a plan", DAY)
        artifact.reserve("another", DAY)
        artifact.end_reservation("another")
    assert pruned_by(any_store) == []
    ended.end_reservation("a plan")
    assert pruned_by(any_store) == [ended.version]
    days_later(1.1)
    assert pruned_by(any_store) == [expired.version]


@pytest.mark.parametrize("moment", ["before the entry", "after the entry"])
def test_a_reader_that_races_with_a_prune_keeps_its_files_or_is_told(store, moment):
    old = publish_text(store, "name")
    publish_text(store, "name")
    pruner = feedmill.Store(store.url)
    create = pruner.storage.create
    taken = []

    def create_beside_a_reader(key, data):
        if moment == "before the entry":
            taken.append(old.lease())
            return create(key, data)
        create(key, data)
        with pytest.raises(PrunedError):
            old.lease()
        return True

    pruner.storage.create = create_beside_a_reader
    pruner.prune(keep=1, days=0)
    if taken:
        old.verify()
        taken[0].release()
        assert pruned_by(store) == [old.version]
    assert old.version not in versions_in(store)


def test_a_reader_that_cannot_write_reads_and_is_seen_by_its_lock(store):
    old = publish_text(store, "name")
    reader = feedmill.Store(store.url)

    def refuse(key, data):
        raise PermissionError(key)

    reader.storage.put = refuse
    with reader.open("name"):
        publish_text(store, "name")
        assert pruned_by(store) == []
    assert pruned_by(store) == [old.version]


# The child takes over: it says so once the parent has let go, and ends with its input.
FORKING_READER = """
import os, sys
import feedmill
from feedmill.store import leases

leases.RENEWAL_SECONDS = 0.05
with feedmill.Store(sys.argv[1]).open("name"):
    parent_gone, parent_alive = os.pipe()
    if os.fork() == 0:
        os.close(parent_alive)
        os.read(parent_gone, 1)
        print("alone", flush=True)
        sys.stdin.read()
        os._exit(0)
"""


def test_a_forked_child_keeps_and_renews_the_lease_of_a_parent_that_has_ended(any_store, days_later):
    old = publish_text(any_store, "name")
    command = [sys.executable, "-c", FORKING_READER, any_store.url]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as parent:
        assert parent.stdout.readline() == "alone\n"
        parent.wait()
        publish_text(any_store, "name")
        assert pruned_by(any_store) == []

        def written():
            return [file.time for key, file in any_store.storage.files("name/leases").items() if old.version in key]

        first = written()
        wait_for(lambda: written() > first, "a renewal")
        parent.stdin.close()
        parent.stdout.read()
    # On a disk, the end of the last holder shows at once.
    if not any_store.storage.is_local:
        assert pruned_by(any_store) == []
        days_later(1)
    wait_for(lambda: pruned_by(any_store) == [old.version], "the lease to end")


def test_leases_end_with_a_process_that_never_released_them(any_store):
    publish_text(any_store, "name")
    program = f"import feedmill; lease = feedmill.Store({any_store.url!r}).show('name').lease()"
    subprocess.run([sys.executable, "-c", program], check=True)
    assert any_store.storage.files("name/leases") == {}


def test_a_childs_release_does_not_end_its_parents_lease(store):
    old = publish_text(store, "name")
    with old.lease() as lease:
        child = os.fork()
        if child == 0:
            lease.release()
            os._exit(0)
        os.waitpid(child, 0)
        publish_text(store, "name")
        assert leases.list_leases(store.history("name"), time.time()).versions == {old.version}
        assert pruned_by(store) == []
    assert pruned_by(store) == [old.version]
