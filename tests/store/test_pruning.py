"""What a prune removes and what it spares, also beside other work."""

import errno
import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import feedmill
from feedmill.cli import main
from feedmill.core.workers import Workers
from feedmill.errors import ConflictError, DamagedError, MissingError, PrunedError, SettingsError
from feedmill.store.deleting import Deletion
from feedmill.store.disk import DiskStorage
from feedmill.store.draft import Draft
from feedmill.store.formats import new_version
from feedmill.store.vocabulary import StoredVocabulary, adopt_vocabularies
from tests.store.support import DAY, once_before, publish_on_top, time_travel
from tests.support import publish_text, run, task_of, versions_in


def test_by_default_a_week_stays_and_the_last_three_that_were_current(any_store, days_later):
    served = [publish_text(any_store, "name", str(number)).version for number in range(5)]
    staged = publish_text(any_store, "name", stage=True).version
    any_store.rollback("name", served[0])
    days_later(6.9)
    assert any_store.prune()["removed"] == []
    days_later(7.1)
    assert {gone["version"] for gone in any_store.prune()["removed"]} == {served[1], served[2], staged}
    assert versions_in(any_store) == {served[0], served[3], served[4]}
    assert versions_in(any_store) == {row["version"] for row in any_store.ls("name")}
    assert any_store.verify("name").version == served[0]
    assert any_store.prune()["removed"] == []


def test_a_dry_run_reports_the_same_and_changes_nothing(any_store):
    for number in range(3):
        publish_text(any_store, "name", "x" * 1000 * number + "x")
    before = any_store.storage.files("name")
    foreseen = any_store.prune(keep=1, days=0, dry_run=True)
    assert any_store.storage.files("name") == before
    assert any_store.prune(keep=1, days=0) == foreseen | {"dry_run": False}
    after = any_store.storage.files("name")
    assert foreseen["bytes"] == sum(file.size for key, file in before.items() if key not in after) > 1000


def test_a_pruned_version_fails_by_name(any_store):
    old = publish_text(any_store, "name")
    publish_text(any_store, "name")
    any_store.prune(keep=1, days=0)
    for use in (any_store.show, lambda _: any_store.rollback("name"), lambda _: any_store.promote("name", old.version)):
        with pytest.raises(PrunedError, match=f"{old.version} of name was pruned"):
            use(old.reference)
    with pytest.raises(MissingError, match=f"{old.version}.*pruned"):
        any_store.show(old.uri)


def test_inherited_files_stay_while_a_version_needs_them(any_store):
    artifact = publish_text(any_store, "name", "base")
    for text in "abc":
        artifact = publish_on_top(any_store, artifact, text)
        any_store.prune(keep=1, days=0)
    assert [path.read_text() for path in any_store.verify("name").data_files] == ["a", "b", "c", "base"]
    fresh = publish_text(any_store, "name")
    any_store.prune(keep=1, days=0)
    assert versions_in(any_store) == {fresh.version}


@pytest.mark.parametrize("command", ["prune", "remove"])
def test_a_version_that_is_published_after_the_listing_stays_whole(any_store, monkeypatch, days_later, command):
    base = publish_text(any_store, "name", "base")
    once_before(monkeypatch, type(any_store.storage), "unfinished", lambda: publish_on_top(any_store, base, "a"))
    days_later(0.001)
    outcome = any_store.prune(keep=1, days=0) if command == "prune" else any_store.remove(f"name@{base.version}")
    assert [row["version"] for row in outcome["removed"]] == [base.version]
    assert [path.read_text() for path in any_store.verify("name").data_files] == ["a", "base"]


def test_a_prune_that_another_overtakes_leaves_inherited_files(any_store, monkeypatch):
    first = publish_on_top(any_store, publish_text(any_store, "name", "base"), "a")
    any_store.prune(keep=1, days=0)

    def publish_and_prune():
        publish_on_top(any_store, first, "b")
        any_store.prune(keep=1, days=0)

    once_before(monkeypatch, Deletion, "__post_init__", publish_and_prune)
    any_store.prune()
    assert [path.read_text() for path in any_store.verify("name").data_files] == ["a", "b", "base"]


def test_what_feedmill_did_not_write_stays(any_store):
    old = publish_text(any_store, "name")
    publish_text(any_store, "name")
    foreign = ["notes.txt", "other/versions/mine/data", "name/versions/mine/data", "name/log/notes", f"{old.key}/notes"]
    for key in foreign:
        any_store.storage.create(key, b"mine")
    for _ in range(2):
        any_store.prune(keep=1, days=0)
    assert [any_store.storage.read(key) for key in foreign] == [b"mine"] * 5
    assert list(any_store.storage.files(old.key)) == [f"{old.key}/notes"]


def test_a_prune_does_not_follow_a_link_out_of_the_store(store, write):
    precious = write("outside/precious", "x")
    attempt = store.storage.local(f"name/versions/{new_version()}")
    attempt.mkdir(parents=True)
    (attempt / "link").symlink_to(precious.parent)
    attempt.with_name(new_version()).symlink_to(precious.parent)
    store.prune(days=0)
    assert precious.exists()
    assert not attempt.exists()


def test_an_abandoned_attempt_goes_once_it_is_old(any_store, days_later):
    any_store.storage.create(f"name/versions/{new_version()}/part-00000", b"half")
    assert any_store.prune()["removed"] == []
    days_later(8)
    assert any_store.prune()["bytes"] == 4
    assert versions_in(any_store) == set()
    assert any_store.ls() == []


def test_a_running_job_on_a_disk_is_spared_even_with_no_days(store):
    with store.publish("name") as draft:
        (draft.path / "data").write_text("x")
        assert store.prune(days=0)["removed"] == []
    assert store.verify("name").version == draft.version


@pytest.mark.services
@pytest.mark.parametrize("lost", ["its own files", "inherited files"])
def test_a_job_on_s3_does_not_publish_what_a_prune_took(s3_store, lost):
    base = publish_text(s3_store, "name")
    with Draft(s3_store.history("name"), "files", None) as draft, Workers() as workers:
        draft.carry(base, "data")
        (draft.path / "new").write_text("x")
        current = publish_text(s3_store, "name")
        if lost == "its own files":
            draft.seal(workers)
            s3_store.prune(keep=2, days=0)
        else:
            s3_store.prune(keep=1, days=0)
            draft.seal(workers)
        with pytest.raises(ConflictError, match="A prune has removed"):
            draft.publish()
    assert s3_store.verify("name").version == current.version


def test_partitions_go_only_when_asked(any_store, days_later):
    old, held = (publish_text(any_store, "name", partition=day) for day in ("2025-01-01", "2025-01-02"))
    any_store.rollback("name/2025-01-02", held.version)
    whole = publish_text(any_store, "name")
    days_later(40)
    assert any_store.prune()["removed"] == any_store.prune(partitions_older_than=41)["removed"] == []
    assert [gone["version"] for gone in any_store.prune("name", partitions_older_than=30)["removed"]] == [old.version]
    assert any_store.partitions("name") == ["2025-01-02"]
    assert any_store.verify("name").version == whole.version
    with pytest.raises(PrunedError):
        any_store.show(old.reference)
    assert publish_text(any_store, "name", partition="2025-01-01").version == any_store.show("name/2025-01-01").version


def test_a_prune_keeps_a_hold_and_the_order_of_runs(store):
    first = publish_text(feedmill.Store(store.url, task_of(day=5)), "name")
    publish_text(store, "name", stage=True)
    store.prune(days=0)
    assert publish_text(feedmill.Store(store.url, task_of(day=4)), "name").not_current == "superseded"
    store.rollback("name", first.version)
    store.prune(days=0)
    assert store.ls() == [{"name": "name", "partition": None, "current": first.version, "held": True}]


def test_a_damaged_name_is_left_alone_and_the_others_are_pruned(store):
    damaged = [publish_text(store, "a") for _ in range(2)]
    healthy = [publish_text(store, "b") for _ in range(2)]
    (damaged[1].path / "_manifest.json").write_text("{")
    with pytest.raises(DamagedError, match="a was left alone"):
        store.prune(keep=1, days=0)
    assert damaged[0].path.exists()
    assert not healthy[0].path.exists()


def test_a_damaged_old_version_goes_and_a_damaged_kept_one_stops_nothing(any_store):
    old = publish_text(any_store, "name", "old")
    inheritor = publish_on_top(any_store, old, "more")
    any_store.prune(keep=1, days=0)
    kept, current = (publish_text(any_store, "name") for _ in range(2))
    for damaged in (inheritor, kept):
        any_store.storage.put(f"{damaged.key}/_manifest.json", b"{")
    any_store.prune(keep=2, days=0)
    assert versions_in(any_store) == {kept.version, current.version}


def test_a_versions_age_counts_from_when_it_stopped_being_current(store, monkeypatch, days_later):
    with time_travel(monkeypatch, days=-30):
        served_for_long = publish_text(store, "name")
        staged = publish_text(store, "name", stage=True)
    publish_text(store, "name")
    assert [gone["version"] for gone in store.prune(keep=1)["removed"]] == [staged.version]
    days_later(7.1)
    assert [gone["version"] for gone in store.prune(keep=1)["removed"]] == [served_for_long.version]


def test_a_pin_keeps_a_version_and_its_partition(any_store, days_later):
    pinned = publish_text(any_store, "name", partition="day")
    assert any_store.pin("name/day").version == pinned.version
    _, current = (publish_text(any_store, "name", partition="day") for _ in range(2))
    days_later(100)
    any_store.prune(keep=1, partitions_older_than=1)
    assert [(row["version"], row.get("pinned")) for row in any_store.ls("name")] == [
        (pinned.version, True),
        (current.version, None),
    ]
    any_store.verify(pinned.reference)
    any_store.unpin("name/day")
    any_store.prune(keep=1, partitions_older_than=1)
    assert any_store.ls() == []


def encode_with(store, values, partition, stage=False, restart=False):
    """Publish a partition that has grown a vocabulary, as a job does."""
    vocabulary = StoredVocabulary(store.history("words"))
    with Workers(1) as workers, Draft(store.history("days", partition), "files", None) as draft:
        vocabulary.extend(values, workers, restart)
        (draft.path / "data").write_text(partition)
        sealed = draft.seal(workers, parents=[vocabulary.artifact.as_parent("vocabulary")])
        if not stage:
            adopt_vocabularies(sealed)
        draft.publish(stage)
    return vocabulary.artifact


def test_a_vocabulary_stays_while_a_kept_version_needs_it(any_store, days_later):
    first = encode_with(any_store, ["a"], "1")
    replaced = encode_with(any_store, ["b"], "2")
    encode_with(any_store, ["c"], "2")
    current = encode_with(any_store, ["z"], "3", restart=True)
    any_store.prune("words", keep=1, days=0)
    any_store.verify(replaced.reference)

    foreseen = any_store.prune(keep=1, days=0, dry_run=True)
    assert any_store.prune(keep=1, days=0) == foreseen | {"dry_run": False}
    assert [gone["version"] for gone in foreseen["removed"] if gone["name"] == "words"] == [replaced.version]
    for day in "123":
        (parent,) = any_store.show(f"days/{day}").manifest.parents
        any_store.verify(f"words@{parent.version}")
    any_store.verify(first.reference)
    days_later(9)
    any_store.prune(keep=1, partitions_older_than=1)
    assert versions_in(any_store, "words") == {current.version}


def test_a_staged_versions_proposal_stays_until_that_version_goes(any_store):
    current = encode_with(any_store, ["a"], "1")
    proposal = encode_with(any_store, ["b"], "2", stage=True)
    any_store.prune("words", keep=1, days=0)
    any_store.promote("days/2")
    assert StoredVocabulary(any_store.history("words")).numbers == {"a": 0, "b": 1}

    encode_with(any_store, ["c"], "3", stage=True)
    any_store.prune(keep=1, days=0)
    assert versions_in(any_store, "words") == {current.version, proposal.version}
    any_store.verify("words")


@pytest.mark.parametrize("bytes_short", [1, 25_000, 10**9])
def test_a_prune_frees_a_full_disk(store, monkeypatch, bytes_short):
    versions = [publish_text(store, "name", str(number) * 10_000) for number in range(8)]

    def used():
        return sum(file.size for file in store.storage.files("name").values())

    capacity = used() - bytes_short
    create = DiskStorage.create

    def create_if_it_fits(storage, key, data):
        if used() + len(data) > capacity:
            raise OSError(errno.ENOSPC, "No space left on device")
        return create(storage, key, data)

    with monkeypatch.context() as full_disk, store.open(versions[1]):
        full_disk.setattr(DiskStorage, "create", create_if_it_fits)
        outcome = store.prune(keep=1, days=0)
    assert len(outcome["removed"]) == 6
    assert outcome["bytes"] > 60_000
    assert versions_in(store) == {versions[1].version, store.verify("name").version}
    store.prune(keep=1, days=0)
    assert [row["version"] for row in store.ls("name")] == [versions[-1].version]


ON_A_FULL_DISK = """
import contextlib, sys
import feedmill

store = feedmill.Store(sys.argv[1] + "/store")
for _ in range(5):
    with store.publish("name") as draft:
        (draft.path / "data").write_bytes(bytes(100_000))
with contextlib.suppress(OSError), open(sys.argv[1] + "/filler", "wb", buffering=0) as filler:
    while True:
        filler.write(bytes(512))
with store.open("name"):
    assert store.prune(keep=1, days=0)["bytes"] > 400_000
assert [row["version"] for row in store.ls("name")] == [store.verify("name").version]
"""


def test_a_prune_frees_a_real_disk_with_no_byte_left(tmp_path):
    mount = 'mount -t tmpfs -o size=1m small "$0" && exec "$@"'
    with_small_disk = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, tmp_path]
    if not shutil.which("unshare") or run(*with_small_disk, "true").returncode:
        pytest.skip("this machine does not let a process mount a small disk of its own")
    done = run(*with_small_disk, sys.executable, "-c", ON_A_FULL_DISK, tmp_path)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("options", [{"keep": 0}, {"days": -1}, {"name": ".."}, {"name": "name@v"}])
def test_unsafe_settings_are_refused(store, options):
    with pytest.raises(SettingsError):
        store.prune(**options)


def test_the_command(store, capsys):
    old = publish_text(store, "name")
    publish_text(store, "name")
    assert main(["prune", "name", "--keep", "1", "--days", "0", "--dry-run", "--store", store.url]) == 0
    assert json.loads(capsys.readouterr().out)["removed"][0]["version"] == old.version
    assert main(["prune", "--store", store.url]) == 0
    assert old.path.exists()


PUBLISHER = """
import sys
import feedmill
from feedmill.errors import ConflictError, MissingError

store = feedmill.Store(sys.argv[1])
published = 0
while published < 5:
    try:
        with store.publish("name") as draft:
            for name in "ab":
                (draft.path / name).write_text(draft.version)
    except ConflictError:
        continue  # It was slower than the prune allows.
    published += 1
    print(draft.version)
"""


def test_eight_publishers_race_while_a_prune_runs(any_store):
    publish_text(any_store, "name")
    days = 0 if any_store.storage.is_local else 3 / DAY
    racers = [
        subprocess.Popen([sys.executable, "-c", PUBLISHER, any_store.url], stdout=subprocess.PIPE, text=True)
        for _ in range(8)
    ]

    def keep_pruning():
        while any(racer.poll() is None for racer in racers):
            feedmill.Store(any_store.url).prune(keep=2, days=days)

    with ThreadPoolExecutor() as pool:
        pruning = pool.submit(keep_pruning)
        while not pruning.done():
            version = any_store.history("name").state().current
            try:
                any_store.verify(f"name@{version}")
            except (DamagedError, MissingError):
                assert version in any_store.history("name").pruned()
                assert version != any_store.history("name").state().current
        pruning.result()
    published = "".join(racer.communicate()[0] for racer in racers).split()
    assert [racer.returncode for racer in racers] == [0] * 8
    assert len(published) == 40
    logged = [entry.version for entry in any_store.history("name").entries()]
    assert sorted(published) == sorted(logged[:-1])
    any_store.prune(keep=1, days=0)
    assert versions_in(any_store) == {any_store.verify("name").version}
