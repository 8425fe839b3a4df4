"""A log costs few requests at any length, and a damaged one blocks nothing."""

import json
import os
import shutil
from datetime import UTC, datetime

import pytest
import xxhash

import feedmill
from feedmill.errors import DamagedError, DataError, NotCurrentError
from feedmill.report.page import artifact_page
from tests.store.counting import counting_requests
from tests.store.support import statuses_in
from tests.support import publish_text, task_of

#: With the test's own entries, the log passes 57,343, where it has the most packs yet.
OLD_ENTRIES = 57_330


def entry_path(store, name, number):
    return f"{store.url}/{name}/log/{number:010d}.json"


def write_entry_of_format_1(store, name, number, version):
    fields = {
        "format": 1,
        "action": "publish",
        "version": version,
        "time": datetime.now(UTC).isoformat(),
        "state": {"current": version, "held": False, "latest_runs": {}},
        "moved": True,
    }
    fields["xxh3"] = xxhash.xxh3_64_hexdigest(json.dumps(fields, sort_keys=True, separators=(",", ":")).encode())
    with open(entry_path(store, name, number), "w") as file:
        json.dump(fields, file)


def made_up_version(number):
    return f"20250101T000000Z-{number:010x}"


def test_with_50_000_entries_everything_makes_under_100_requests(store):
    def table(value, **options):
        return lambda store: feedmill.swap_params(([1], [[value]]), store=store, name="table", **options)

    first = table(1)(store)
    for number in range(2, OLD_ENTRIES):
        if number < 1000 or number > OLD_ENTRIES - 1000:
            write_entry_of_format_1(store, "table", number, made_up_version(number))
        else:  # Links, as that many files are slow to write and to delete.
            os.link(entry_path(store, "table", 999), entry_path(store, "table", number))
    write_entry_of_format_1(store, "table", OLD_ENTRIES, first.version)
    table(2)(feedmill.Store(store.url))  # The first write indexes the log.
    reader = feedmill.ParamDict(store.url, "table")

    def count(operation, producer=None):
        """Each runs as in a new process, which knows nothing of the log."""
        with counting_requests() as requests:
            operation(feedmill.Store(store.url, producer))
        assert "table/log" not in requests.keys("names", "files")
        return len(requests)

    counts = {}
    for _ in range(2):
        counts["publish"] = count(table(3), task_of())
        counts["retry"] = count(table(3), task_of(try_number=2))
        counts["retry of a failed try"] = count(table(4), task_of(attempt=str(counts), try_number=2))
        counts["delta"] = count(table(5, mode="delta"))
        counts["refresh"] = count(lambda _: reader.refresh())
        counts["rollback"] = count(lambda store: store.rollback("table"))
        counts["rollback to the first"] = count(lambda store: store.rollback("table", first.version))
        counts["promote"] = count(lambda store: store.promote("table"))
        counts["stage"] = count(table(6, stage=True))
        counts["promote staged"] = count(lambda store: store.promote("table"))
        counts["report"] = count(lambda store: artifact_page(store, store.show("table")))
        counts["page"] = count(lambda store: store.ls("table", limit=100))
        counts["old page"] = count(lambda store: store.ls("table", limit=100, before=made_up_version(500)))
        counts["names"] = count(lambda store: store.ls())
        print(counts)
        assert max(counts.values()) < 100, counts
    assert store.history("table").length() > 57_344
    old_page = store.ls("table", limit=100, before=made_up_version(500))
    assert [row["version"] for row in old_page] == list(map(made_up_version, range(400, 500)))


@pytest.mark.parametrize("loss", ["none", "a damaged pack", "no index", "damaged entries"])
def test_the_index_is_only_a_copy(store, loss):
    versions = [publish_text(store, "name").version]
    for number in range(2, 125):
        versions.append(made_up_version(number))
        write_entry_of_format_1(store, "name", number, versions[-1])
    versions.append(publish_text(store, "name").version)
    packs = sorted(store.storage.local("name/index").iterdir())
    assert len(packs) == 6
    if loss == "a damaged pack":
        packs[0].write_bytes(packs[0].read_bytes()[:-9])
    elif loss == "no index":
        shutil.rmtree(packs[0].parent)
    elif loss == "damaged entries":
        store.storage.local("name/log/0000000119.json").unlink()
        store.storage.local("name/log/0000000007.json").write_text("")
    assert list(statuses_in(feedmill.Store(store.url))) == versions
    versions += [publish_text(store, "name").version for _ in range(5)]
    assert len(store.storage.names("name/index")) == 1
    assert list(statuses_in(feedmill.Store(store.url))) == versions


def test_readers_find_the_end_however_far_behind_they_are(any_store):
    reader = feedmill.Store(any_store.url)
    for count in (1, 2, 3, 4, 14):
        newest = [publish_text(any_store, "name").version for _ in range(count)][-1]
        assert reader.show("name").version == feedmill.Store(any_store.url).show("name").version == newest
    any_store.storage.remove_folder("name")
    assert publish_text(any_store, "name").version == reader.show("name").version
    assert len(reader.ls("name")) == 1


def test_a_rollback_keeps_its_target_and_wins_against_a_publisher_that_is_always_quicker(any_store):
    good, bad = (publish_text(any_store, "name").version for _ in range(2))
    operator = feedmill.Store(any_store.url)
    create = operator.storage.create
    outcomes = []

    def create_after_a_publish(key, data):
        assert len(outcomes) < 5
        try:
            outcomes.append(publish_text(any_store, "name").not_current)
        except NotCurrentError:
            outcomes.append("held")
        return create(key, data)

    operator.storage.create = create_after_a_publish
    assert operator.rollback("name").version == good
    assert outcomes == [None, "held"]
    assert list(statuses_in(any_store).values()) == ["current", "rolled_back", "rolled_back", "held"]
    assert statuses_in(any_store)[bad] == "rolled_back"
    assert [entry.action for entry in any_store.history("name").entries()].count("rollback") == 1
    any_store.promote("name")
    assert publish_text(any_store, "name").moved


def damage_last_entry(store, name="name"):
    store.storage.put(f"{name}/log/{store.history(name).length():010d}.json", b"")


def test_a_damaged_last_entry_hides_no_other_name(any_store):
    for name in ("a", "a", "b", "b", "c"):
        publish_text(any_store, name)
    damage_last_entry(any_store, "a")
    any_store.storage.put("c/log/0000000001.json", b'{"format": 99}')
    a, b, c = any_store.ls()
    assert a["current"] is None
    assert "0000000002.json is damaged" in a["error"]
    assert b["current"] == any_store.show("b").version
    assert "Upgrade feedmill" in c["error"]
    with pytest.raises(DamagedError, match=r"(?s)a was left alone.*c was left alone"):
        any_store.prune(keep=1, days=0)
    assert len(any_store.ls("b")) == 1
    with pytest.raises(DataError, match="Upgrade feedmill"):
        publish_text(any_store, "c")


@pytest.mark.parametrize("repair", ["publish", "promote", "rollback"])
def test_nothing_is_served_from_a_log_with_a_damaged_end_until_it_is_repaired(store, repair):
    before, lost = (publish_text(store, "name").version for _ in range(2))
    damage_last_entry(store)
    publish_text(store, "name", stage=True)
    for use in (store.show, store.promote):
        with pytest.raises(DamagedError, match="feedmill promote name@VERSION"):
            use("name")
    if repair == "publish":
        expected = publish_text(store, "name").version
    elif repair == "promote":
        expected = store.promote("name", lost).version
        assert expected == lost
    else:
        expected = store.rollback("name").version
        assert expected == before
    store.prune(keep=1, days=0)
    assert store.verify("name").version == expected
    assert statuses_in(store) == {expected: "current"}


def test_no_delta_goes_on_a_table_whose_last_delta_may_be_lost(store):
    feedmill.swap_params(([1], [[1]]), store=store, name="name")
    feedmill.swap_params(([2], [[2]]), store=store, name="name", mode="delta")
    damage_last_entry(store)
    with pytest.raises(DamagedError, match="not known which version"):
        feedmill.swap_params(([3], [[3]]), store=store, name="name", mode="delta")
    assert feedmill.swap_params(([4], [[4]]), store=store, name="name").moved


@pytest.mark.parametrize("harm", ["emptied", "deleted"])
def test_a_damaged_earlier_entry_is_skipped(store, harm):
    versions = [publish_text(store, "name").version for _ in range(4)]
    entry = store.storage.local("name/log/0000000002.json")
    entry.write_text("") if harm == "emptied" else entry.unlink()
    store = feedmill.Store(store.url)
    assert list(statuses_in(store)) == [versions[0], *versions[2:]]
    assert store.rollback("name").version == versions[2]
    store.prune(keep=1, days=0)
    assert store.storage.names("name/versions") == [versions[2]]


def test_a_retry_replaces_the_damaged_version_of_its_earlier_try(store):
    damaged = publish_text(feedmill.Store(store.url, task_of()), "name")
    (damaged.path / "data").unlink()
    replacement = publish_text(feedmill.Store(store.url, task_of(try_number=2)), "name")
    assert store.verify("name").version == replacement.version != damaged.version
