"""Removing what a person chooses, and finding what came from it."""

import pytest

import feedmill
from feedmill.errors import MissingError, PrunedError, SettingsError
from tests.store.support import once_before, publish_on_top, statuses_in
from tests.support import publish_text, versions_in


def stored_bytes(store):
    return b"".join(store.storage.read(key) for key in store.storage.files(""))


def test_bytes_go_with_the_last_version_that_holds_them(any_store):
    first = publish_text(any_store, "name", "a secret")
    heir = publish_on_top(any_store, first, "more")
    clean = publish_text(any_store, "name")
    before = any_store.storage.files("name")
    foreseen = any_store.remove(first, dry_run=True)
    assert any_store.storage.files("name") == before
    assert any_store.remove(first) == foreseen | {"dry_run": False}
    assert foreseen["still_held"] == [{"file": "data", "bytes": 8, "versions": [heir.version]}]
    any_store.verify(heir.reference)
    with pytest.raises(PrunedError, match="was removed"):
        any_store.show(first.reference)

    assert any_store.remove(f"name@{heir.version}")["still_held"] == []
    assert b"a secret" not in stored_bytes(any_store)
    assert versions_in(any_store) == {clean.version}
    assert any_store.remove(f"name@{heir.version}")["removed"] == []


@pytest.mark.services
def test_a_removal_leaves_a_shared_file_that_a_reader_is_fetching(s3_store, monkeypatch):
    first = publish_text(s3_store, "name", "shared")
    publish_on_top(s3_store, first, "more")
    once_before(monkeypatch, feedmill.store.artifact, "link_or_copy", lambda: s3_store.remove(first))
    assert s3_store.show("name").file("data").read_text() == "shared"


def test_a_version_is_not_taken_for_dry_run(store):
    version = publish_text(store, "name").version
    with pytest.raises(TypeError):
        store.remove("name", version)


def test_a_rollback_passes_a_removed_version(store):
    first, removed, _ = (publish_text(store, "name") for _ in range(3))
    store.remove(removed)
    assert store.rollback("name").version == first.version


def test_a_name_goes_with_its_partitions_and_can_start_again(any_store):
    for partition in (None, "a", "a", "b"):
        publish_text(any_store, "name", "a secret", partition=partition)
    other = publish_text(any_store, "name2")
    any_store.rollback("name/a")
    assert len(any_store.remove("name/b")["removed"]) == 1
    assert len(any_store.remove("name")["removed"]) == 3
    assert b"a secret" not in stored_bytes(any_store)
    assert [row["current"] for row in any_store.ls()] == [other.version]
    assert publish_text(any_store, "name", partition="a").moved


def test_what_is_in_use_is_refused_and_nothing_goes(store):
    pinned, opened, current = (publish_text(store, "name", partition="b") for _ in range(3))
    publish_text(store, "name", partition="a")
    store.pin("name/b", pinned.version)
    before = statuses_in(store)
    with store.open(opened):
        for target, why in [(pinned, "pinned"), (opened, "using it"), (current, "is current"), ("name", "cannot be")]:
            with pytest.raises(SettingsError, match=why):
                store.remove(target)
    with store.publish("name", partition="a") as draft:
        (draft.path / "data").write_text("x")
        with pytest.raises(SettingsError, match="cannot be removed"):
            store.remove("name/a")
        assert statuses_in(store) == before


@pytest.mark.parametrize("target", ["", "other", "name/other", "name@20250101T000000Z-0000000000", "name@", "name/"])
def test_a_target_that_is_not_there_is_an_error(store, target):
    current = publish_text(store, "name")
    with pytest.raises((MissingError, SettingsError)):
        store.remove(target)
    assert store.verify("name").version == current.version


def test_a_vocabulary_is_removed_only_after_what_was_encoded_with_it(store, write):
    spec = {"slots": [{"name": "city", "vocabulary": {}}]}
    encoded = feedmill.encode_slots(write("clicks.csv", "city\nrome\n"), spec=spec, store=store, name="slots")
    with pytest.raises(SettingsError, match=f"slots@{encoded.version}"):
        store.remove("slots.vocabulary.city")
    store.remove("slots")
    store.remove("slots.vocabulary.city")
    assert b"rome" not in stored_bytes(store)


def test_lineage_goes_both_ways_and_through_pruned_versions(any_store):
    album = publish_text(any_store, "album")
    ranks = publish_text(any_store, "ranks", partition="day", parents=[album])
    model = publish_text(any_store, "model", parents=[ranks])
    tuned = publish_on_top(any_store, model, "more")
    publish_text(any_store, "ranks", partition="day")
    any_store.prune("ranks", keep=1, days=0)

    def brief(rows):
        return [(row["version"], row["status"], row["depth"]) for row in rows]

    lineage = any_store.lineage("album")
    assert lineage["ancestors"] == []
    assert brief(lineage["descendants"]) == [
        (ranks.version, "pruned", 1),
        (model.version, "past", 2),
        (tuned.version, "current", 3),
    ]
    lineage = any_store.lineage(f"ranks/day@{ranks.version}")
    assert brief(lineage["ancestors"]) == [(album.version, "current", 1)]
    assert [row["role"] for row in lineage["descendants"]] == [None, "inherited"]
    with pytest.raises(MissingError):
        any_store.lineage("album@20250101T000000Z-0000000000")


def test_lineage_names_the_files_that_a_version_came_from(store, write):
    edges = write("edges.tsv", "1 2\n2 3\n")
    graph = feedmill.build_graph(edges, store=store, name="graph")
    child = publish_text(store, "child", parents=[graph])
    (ancestor,) = store.lineage(child)["ancestors"]
    assert ancestor["inputs"] == [{"url": str(edges), "role": "source"}]
