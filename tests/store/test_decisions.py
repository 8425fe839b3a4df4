"""Nothing that nobody has seen is served: reject, promote and rollback, with bases and deltas."""

import json

import pytest

import feedmill
from feedmill.cli import main
from feedmill.errors import CheckError, MissingError, NotCurrentError, SettingsError
from feedmill.store.formats import RollbackRequest, encode
from tests.store.support import statuses_in
from tests.support import publish_text, task_of


def swap(store, values, **options):
    """Load a table from a dict of keys and their one value."""
    vectors = (list(values), [[value] for value in values.values()])
    return feedmill.swap_params(vectors, store=store, name="name", **options)


def served(store):
    with feedmill.ParamDict(store, "name") as table:
        return {key: table[key][0] for key in range(10) if key in table}


def test_a_rejected_version_is_served_only_by_name(store):
    publish_text(store, "name")
    staged = publish_text(store, "name", stage=True)
    assert store.reject("name", reason="too small").reference["not_current"] == "it was rejected"
    assert store.ls("name")[-1]["reason"] == "too small"
    with pytest.raises(MissingError, match="no staged version"):
        store.promote("name")
    store.promote("name", staged.version)
    with pytest.raises(SettingsError, match="feedmill rollback name"):
        store.reject("name", staged.version)
    publish_text(store, "name")
    assert statuses_in(store)[staged.version] == "past"


def test_the_advice_for_a_held_name_does_what_it_says(store):
    good, _ = (publish_text(store, "name") for _ in range(2))
    store.rollback("name")
    with pytest.raises(NotCurrentError) as refusal:
        publish_text(store, "name")
    unseen = store.ls("name")[-1]["version"]
    assert f'"feedmill promote name" ends the hold, and {good.version} serves' in str(refusal.value)
    assert str(refusal.value).endswith(f"feedmill promote name@{unseen}")
    assert store.promote("name").version == good.version
    assert not store.ls()[0]["held"]
    assert store.promote(f"name@{unseen}").moved


@pytest.mark.parametrize("mode", ["base", "delta"])
def test_a_reviewed_fix_reaches_a_held_table_and_its_approval_leaves_the_hold(store, caplog, mode):
    swap(store, {1: 1})
    swap(store, {1: 2})
    store.rollback("name")
    fix = swap(store, {1: 3}, mode=mode, stage=True)
    assert (fix.not_current, served(store)) == ("staged", {1: 1})
    assert store.promote("name", fix.version).reference["held"]
    assert "still held" in caplog.text
    assert served(store) == {1: 3}
    with pytest.raises(NotCurrentError):
        swap(store, {1: 4}, mode="delta")
    assert "held" not in store.promote("name").reference
    assert "The hold on name has ended" in caplog.text
    assert served(store) == {1: 3}


def test_a_task_that_names_a_version_ends_a_hold_only_when_told_to(store):
    good, _ = (publish_text(store, "name") for _ in range(2))
    store.rollback("name")
    task = feedmill.Store(store.url, task_of())
    assert task.promote("name", good.version).held
    assert not task.promote("name", good.version, end_hold=True).held


def test_a_staged_base_does_not_undo_later_deltas_unless_forced(store, write):
    swap(store, {1: 1, 2: 2, 3: 3, 7: 7})
    staged = swap(store, {1: 2, 2: 2, 3: 3, 7: 7}, stage=True)
    swap(store, {1: 1}, deletes=write("gone", "7\n"), mode="delta")
    for version in (None, staged.version):
        with pytest.raises(SettingsError, match=r"would undo the later deltas.*--force"):
            store.promote("name", version)
    assert 7 not in served(store)
    store.promote("name", force=True)
    assert served(store) == {1: 2, 2: 2, 3: 3, 7: 7}


def test_a_staged_base_may_replace_deltas_from_before_it(store):
    swap(store, {1: 1})
    swap(store, {1: 2}, mode="delta")
    swap(store, {1: 3}, stage=True)
    store.promote("name")
    assert served(store) == {1: 3}


def test_a_rejected_delta_is_accepted_only_on_the_version_below_it(store):
    swap(store, {1: 1})
    rejected = []
    for key in (2, 3):
        with pytest.raises(CheckError) as failure:
            swap(store, {key: key}, mode="delta", check=lambda *_: "no")
        rejected.append(failure.value.reference["version"])
    store.promote("name", rejected[0])
    with pytest.raises(SettingsError, match="has had other changes since"):
        store.promote("name", rejected[1])
    assert served(store) == {1: 1, 2: 2}


def test_a_rollback_goes_past_a_base_and_its_deltas_in_one_step(store):
    for value, mode in enumerate(["base", "delta", "base", "delta", "delta"], 1):
        swap(store, {1: value}, mode=mode)
    store.rollback("name", past_base=True)
    assert served(store) == {1: 2}
    assert [(row["mode"], row["status"]) for row in store.ls("name")] == [
        ("base", "past"),
        ("delta", "current"),
        ("base", "rolled_back"),
        ("delta", "rolled_back"),
        ("delta", "rolled_back"),
    ]
    with pytest.raises(MissingError, match="no version from before its base"):
        store.rollback("name", past_base=True)


def test_a_command_takes_its_check_from_a_file(store, write, capsys):
    check = write("mine.py", "def refuse(artifact, baseline):\n    return 'Not today.'\n")
    words = ["swap-params", str(write("vectors", "1 0.5\n")), "--name", "name", "--store", store.url]
    assert main([*words, "--check", f"{check}:refuse"]) == 1
    assert "Not today." in capsys.readouterr().err
    assert list(statuses_in(store).values()) == ["rejected"]


def test_the_commands(store, capsys):
    def run(*words):
        assert main([*words, "--store", store.url]) == 0
        return json.loads(capsys.readouterr().out)

    first, second = (swap(store, {1: value}).version for value in (1, 2))
    staged = swap(store, {1: 3}, stage=True).version
    assert run("reject", "name", "--reason", "why")["version"] == staged
    assert run("pin", "name")["version"] == run("unpin", "name")["version"] == second
    assert run("rollback", "name", "--past-base")["version"] == first
    assert run("promote", f"name@{staged}", "--force", "--no-end-hold")["held"]
    assert [row["version"] for row in run("ls", "name", "--limit", "1", "--before", staged)] == [second]
    assert run("lineage", "name")["version"] == staged
    assert run("remove", f"name@{second}", "--dry-run") == run("remove", f"name@{second}") | {"dry_run": True}


@pytest.mark.parametrize("is_repeated", [False, True])
def test_a_killed_rollback_lands_unless_a_person_has_decided_since(store, is_repeated):
    first = publish_text(store, "name")
    publish_text(store, "name")
    store.storage.put("name/rollback.json", encode(RollbackRequest(version=first.version, producer=None, after=1)))
    if is_repeated:
        store.rollback("name")
        store.promote("name")
        assert publish_text(store, "name").version == store.show("name").version
    else:
        with pytest.raises(NotCurrentError):
            publish_text(store, "name")
        assert store.show("name").version == first.version
