"""Only a version that becomes current gives numbers to values, and runs that race agree on them."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest

import feedmill
from feedmill.errors import DataError, NotCurrentError
from feedmill.runtime import sharded
from feedmill.store.vocabulary import StoredVocabulary
from tests.support import task_of, versions_in

SPEC = {"slots": [{"name": "word", "vocabulary": {}}]}
VOCABULARY = "words.vocabulary.word"
FIRST_ID = 3


@pytest.fixture
def settings(any_store, write):
    def settings(words, **more):
        source = write(f"{words}.csv", "word\n" + "\n".join(words))
        return {"source": source, "spec": SPEC, "store": any_store, "name": "words", **more}

    return settings


@pytest.fixture
def encode(settings):
    return lambda words, **more: feedmill.encode_slots(**settings(words, **more))


def values_in(store):
    return "".join(sorted(StoredVocabulary(store.history(VOCABULARY)).numbers))


def decoded(store, artifact):
    """Return the words that an artifact's ids stand for in the live vocabulary."""
    values = list(StoredVocabulary(store.history(VOCABULARY)).numbers)
    ids = feedmill.read_slots(artifact).read_all()["word"].to_pylist()
    return "".join(values[word_id - FIRST_ID] for (word_id,) in ids)


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize("kind", ["staged", "test", "superseded", "rejected", "held", "failed"])
def test_a_version_that_is_not_current_changes_no_number(any_store, encode, kind, restart):
    def as_task(day, **fields):
        return feedmill.Store(any_store.url, task_of(day, attempt=str(day), **fields))

    encode("a")
    encode("ab", store=as_task(2))
    if kind == "held":
        any_store.rollback("words")
    before = any_store.ls(VOCABULARY)
    options = {
        "staged": {"stage": True},
        "test": {"store": as_task(3, test=True)},
        "superseded": {"store": as_task(1)},
        "rejected": {"check": lambda *_: "No."},
        "held": {},
        "failed": {"check": lambda *_: 1 / 0},
    }
    try:
        assert encode("xyz", restart_vocabularies=restart, **options[kind]).not_current == kind
    except (feedmill.CheckError, NotCurrentError, ZeroDivisionError):
        assert kind in ("rejected", "held", "failed")
    assert (values_in(any_store), any_store.ls(VOCABULARY)) == ("ab", before)
    assert len(versions_in(any_store, VOCABULARY)) == (2 if kind == "failed" else 3)


@pytest.mark.parametrize(("restart", "values"), [(False, "abxy"), (True, "xy")])
def test_a_promotion_brings_its_numbers_along_even_after_a_prune(any_store, encode, restart, values):
    encode("ab")
    staged = encode("xy", stage=True, restart_vocabularies=restart)
    any_store.pin("words", staged.version)
    any_store.prune(keep=1, days=0)
    any_store.promote("words", staged.version)
    assert values_in(any_store) == values
    assert decoded(any_store, staged) == "xy"


def test_a_version_whose_numbers_were_given_to_others_is_not_promoted(any_store, encode):
    encode("ab")
    staged = encode("xy", stage=True, partition="staged")
    encode("cd")
    with pytest.raises(DataError, match=f"Another run has changed {VOCABULARY}"):
        any_store.promote("words/staged", staged.version)
    assert values_in(any_store) == "abcd"


def test_a_version_that_added_no_value_is_promoted_after_others_have(any_store, encode):
    encode("ab")
    staged = encode("ba", stage=True, partition="staged")
    encode("cd")
    assert decoded(any_store, any_store.promote("words/staged", staged.version)) == "ba"


def test_the_loser_of_a_race_runs_once_more_and_cannot_lose_again(any_store, encode):
    rivals = iter(["cd", "ef"])

    def let_a_rival_publish(artifact, baseline):
        words = next(rivals)
        encode(words, partition=words)

    encode("ab")
    loser = encode("xy", partition="loser", check=let_a_rival_publish)
    assert (values_in(any_store), decoded(any_store, loser)) == ("abcdefxy", "xy")
    assert len(versions_in(any_store, VOCABULARY)) == 4


def test_a_sharded_job_that_loses_a_race_still_publishes(any_store, settings, encode):
    def parsed():
        return feedmill.encode_slots.settings.parse(values)

    values = settings("xy", partition="loser")
    encode("ab")
    schedule = sharded.plan(parsed(), 2)
    for stage, count in schedule.tasks.items():
        for position in range(count):
            sharded.work(parsed(), schedule.plan_id, stage, position)
    encode("cd")
    assert decoded(any_store, sharded.finish(parsed(), schedule.plan_id)) == "xy"
    assert values_in(any_store) == "abcdxy"


def test_many_runs_that_race_agree(any_store, encode):
    generator = random.Random(0)
    days = ["".join(generator.sample("abcdefghijklmnopqrstuvwxyz", 5)) for _ in range(6)]
    with ThreadPoolExecutor(len(days)) as pool:
        artifacts = list(pool.map(lambda words: encode(words, partition=words, threads=1), days))
    assert [decoded(any_store, artifact) for artifact in artifacts] == days


def test_a_vocabulary_keeps_its_numbers_in_few_parts_as_it_grows(any_store, encode):
    words = "abcdefghijklmnopqrst"
    artifacts = [encode(word, partition=word) for word in words]
    assert "".join(decoded(any_store, artifact) for artifact in artifacts) == words
    assert len(any_store.show(VOCABULARY).manifest.files) == 4
