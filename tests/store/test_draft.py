"""The ways in which a draft takes over files of other versions."""

import pytest

from feedmill.core.workers import Workers
from feedmill.store.draft import Draft
from tests.store.counting import counting_requests
from tests.support import contents, publish_text, versions_in


def sealed_shard(store, earlier):
    """Return a kept draft that has written one file and carried another, and its sealed form."""
    with Draft(store.history("name"), "files", None) as draft, Workers(1) as workers:
        (draft.path / "written").write_bytes(b"by the shard")
        draft.carry(earlier, "data")
        draft.kept = True
        return draft, draft.seal(workers)


def test_a_shards_files_are_adopted_by_their_records(any_store):
    earlier = publish_text(any_store, "name")
    shard, sealed = sealed_shard(any_store, earlier)
    with any_store.publish("name") as draft:
        for record in sealed.manifest.files:
            draft.adopt(shard.version, record, f"parts/{record.path}", shard.needs)
    any_store.storage.remove_folder(sealed.key)
    published = any_store.verify("name")
    assert published.read("parts/written") == b"by the shard"
    assert published.read("parts/data") == earlier.read("data")


def test_discarding_leaves_only_exchange_files(any_store):
    earlier = publish_text(any_store, "name")
    shard, sealed = sealed_shard(any_store, earlier)
    with any_store.publish("name") as draft:
        for name in ("_exchange/kept", "deep/_exchange/gone"):
            with draft.create(name) as file:
                file.write(b"bytes")
        draft.write_side_file("again", b"side")
        draft.inherit(earlier, "data")
        draft.carry(earlier, "data", "carried")
        draft.adopt(shard.version, sealed.record("written"), "adopted", shard.needs)
        draft.discard_files()
        assert draft.needs == [draft.version]
        (draft.path / "again").write_bytes(b"rows")
    published = any_store.verify("name")
    assert {file.path: file.role for file in published.manifest.files} == {"_exchange/kept": "side", "again": "data"}
    stored = {key.removeprefix(f"{published.key}/") for key in any_store.storage.files(published.key)}
    assert stored == {"_exchange/kept", "again", "_manifest.json"}


def publish_twins(store):
    """Publish two files with the same bytes, which share an inode in the cache."""
    with store.publish("name") as draft:
        for name in ("first", "second"):
            (draft.path / name).write_bytes(b"same")
    return draft.artifact


def origins_of(artifact):
    return {file.path: file.origin.path for file in artifact.manifest.files}


def test_identical_inherited_files_each_keep_their_origin(any_store):
    twins = publish_twins(any_store)
    with any_store.publish("name") as draft:
        draft.inherit(twins, "second")
        draft.inherit(twins, "first")
    assert origins_of(draft.artifact) == {"first": "first", "second": "second"}


@pytest.mark.parametrize("moved", [["first"], ["second"], ["first", "second"]])
def test_identical_inherited_files_can_be_moved(any_store, moved):
    twins = publish_twins(any_store)
    with any_store.publish("name") as draft:
        for name in ("first", "second"):
            link = draft.inherit(twins, name)
            if name in moved:
                link.rename(draft.path / f"moved {name}")
    origins = origins_of(any_store.verify("name"))
    assert sorted(origins.values()) == ["first", "second"]
    assert all(origins[name] == name for name in {"first", "second"} - set(moved))


def test_a_file_in_the_place_of_an_inherited_one_is_stored(any_store):
    earlier = publish_text(any_store, "name", "old")
    with any_store.publish("name") as draft:
        link = draft.inherit(earlier, "data")
        # The same inode with other bytes, as when a removed file's number is given out again.
        link.write_text("newer")
    assert contents(any_store.verify("name")) == {"data": b"newer"}


def test_a_version_whose_files_share_one_origin_is_read_carried_on_and_pruned(any_store):
    """Earlier releases published identical inherited files like this on S3."""
    twins = publish_twins(any_store)
    with any_store.publish("name") as draft:
        draft.carry(twins, "second", "first")
        draft.carry(twins, "second")
    for take_over in (Draft.inherit, Draft.carry):
        any_store.prune(keep=1, days=0)
        earlier = any_store.verify("name")
        assert contents(earlier) == {"first": b"same", "second": b"same"}
        with any_store.publish("name") as draft:
            take_over(draft, earlier, "first")
            take_over(draft, earlier, "second")
    any_store.prune(keep=1, days=0)
    assert contents(any_store.verify("name")) == {"first": b"same", "second": b"same"}
    unrelated = publish_text(any_store, "name")
    any_store.prune(keep=1, days=0)
    assert versions_in(any_store) == {unrelated.version}


def test_stored_files_can_be_read_before_the_manifest_is_written(any_store):
    earlier = publish_text(any_store, "name", "old")
    with Draft(any_store.history("name"), "files", None) as draft, Workers(1) as workers:
        (draft.path / "new").write_text("new")
        draft.carry(earlier, "data")
        stored = draft.store_files(workers, settings={"size": 1})
        assert contents(stored) == {"data": b"old", "new": b"new"}
        assert not any_store.storage.exists(f"{stored.key}/_manifest.json")
        draft.seal(workers, seconds=2.0)
        draft.publish()
    manifest = any_store.verify("name").manifest
    assert (manifest.settings, manifest.seconds) == ({"size": 1}, 2.0)


def test_publishing_does_not_list_the_earlier_versions(store, caplog):
    caplog.set_level("INFO")
    with counting_requests() as requests:
        publish_text(store, "name")
    assert requests.by_method()["create"] == 2
    assert "name" not in requests.keys("files")
