import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pyarrow.parquet as pq
import pytest

import feedmill
from feedmill.errors import DataError, MissingError, SettingsError
from tests.slots.rows import can_mix, values_of
from tests.support import run_sharded

WORD = {"name": "word", "vocabulary": {}}
X = {"name": "x", "type": "float", "standardise": True}


def table_of(store, name="clicks.vocabulary.word"):
    return pq.read_table(store.show(name).path)["value"].to_pylist()


def test_a_vocabulary_only_grows_and_its_days_can_be_mixed(day, store):
    slot = {"name": "word", "vocabulary": {"min_count": 2}}
    first, second = day(1, slot, "abbaac"), day(2, slot, "ccbd")
    assert (values_of(first), values_of(second)) == ([3, 4, 4, 3, 3, 1], [5, 5, 4, 1])
    assert table_of(store) == ["a", "b", "c"]
    assert second.details["slot_statistics"][0]["unknown_rate"] == 0.25
    ranks = feedmill.shuffle_base64([first, second], nranks=2, store=store)
    assert sorted(values_of(ranks)) == sorted(values_of(first) + values_of(second))


def test_shards_restart_a_vocabulary_once_and_grow_it(any_store, write):
    def day(text, **settings):
        source = [write(f"rows-{index}", f"word\n{word}\n") for index, word in enumerate(text)]
        return run_sharded(feedmill.encode_slots, 2, source=source, spec={"slots": [WORD]}, store=any_store, **settings)

    first, second = day("abb", restart_vocabularies=True), day("ca")
    assert (values_of(first), values_of(second), can_mix(first, second)) == ([4, 3, 3], [5, 4], True)
    assert len(any_store.ls("encode_slots.vocabulary.word")) == 2


def test_a_vocabulary_counts_as_an_input(day, job, store, tmp_path):
    first = day(1, WORD, "a")
    assert [parent.name for parent in first.manifest.parents] == ["clicks.vocabulary.word"]
    assert job(tmp_path / "day-1", WORD, name="clicks", partition=1).version == first.version
    day(2, WORD, "b")
    assert job(tmp_path / "day-1", WORD, name="clicks", partition=1).version != first.version


def test_a_vocabulary_can_be_frozen_borrowed_and_restarted(day, store):
    with pytest.raises(MissingError, match="has not been fitted"):
        day(1, WORD, "a", freeze=True)
    first = day(1, WORD, "aab")
    frozen = day(2, WORD, "bc", name="test_set", fitted_as="clicks", freeze=True)
    assert (values_of(frozen), table_of(store), can_mix(first, frozen)) == ([4, 1], ["a", "b"], True)
    restarted, later = day(3, WORD, "c", restart_vocabularies=True), day(4, WORD, "a")
    assert (values_of(restarted), values_of(later), can_mix(restarted, later)) == ([3], [4], True)
    with pytest.raises(DataError, match="cannot be mixed"):
        feedmill.shuffle_base64([first, later], store=store)


def test_days_from_either_side_of_a_vocabularys_rollback_are_not_mixed(day, store):
    day(1, WORD, "a")
    before = day(2, WORD, "b")
    store.rollback("clicks.vocabulary.word")
    store.promote("clicks.vocabulary.word")
    after = day(3, WORD, "c")
    assert values_of(before) == values_of(after)
    assert not can_mix(before, after)


def test_slots_can_share_a_vocabulary(encode):
    shared = {"vocabulary": {"name": "items"}, "split": "|"}
    rows = encode("item,seen\nb,a|b|b\n", {"name": "item", **shared}, {"name": "seen", **shared})
    assert rows == [[["3"], ["4", "3", "3"]]]


def test_concurrent_days_agree_on_every_id(day, store):
    words = {partition: [f"only-{partition}", "shared", f"pair-{partition // 2}"] for partition in range(6)}
    with ThreadPoolExecutor(6) as pool:
        artifacts = list(pool.map(lambda partition: day(partition, WORD, words[partition], threads=1), words))
    table = table_of(store)
    assert (len(table), can_mix(*artifacts)) == (10, True)
    assert [[table[id_ - 3] for id_ in values_of(artifact)] for artifact in artifacts] == list(words.values())


def test_counts_that_spill_give_the_same_vocabulary(day, store):
    rng = random.Random(0)
    slot = {"name": "word", "vocabulary": {"min_count": 3}}
    words = [f"{rng.randrange(10**6):030}" for _ in range(150_000)]
    words += rng.choices(words[:3000], k=10_000)
    roomy, tight = day(1, slot, words, threads=1), day(1, slot, words, name="tight", memory="24MB", threads=3)
    table = table_of(store)
    counts = Counter(words)
    assert table == table_of(store, "tight.vocabulary.word")
    assert [counts[word] for word in table] == sorted((count for count in counts.values() if count >= 3), reverse=True)
    ids = {word: index for index, word in enumerate(table, 3)}
    assert values_of(roomy) == values_of(tight) == [ids.get(word, 1) for word in words]
    with pytest.raises(SettingsError, match=r"min_count.* needs about"):
        day(1, WORD, words, name="too_tight", memory="12MB", threads=1)


def test_shards_count_towards_one_min_count(store, write):
    sources = [write(f"rows-{number}", f"word\nshared\nonly-{number}\n" + "x" * 70_000) for number in range(3)]
    spec = {"slots": [{"name": "word", "vocabulary": {"min_count": 3}}]}
    run_sharded(feedmill.encode_slots, 3, source=sources, spec=spec, store=store, name="clicks")
    assert sorted(table_of(store)) == ["shared", "x" * 70_000]


def test_bad_rows_and_refused_input_teach_nothing(job, store):
    text = "word,x\na,1\nb,oops\na,3\n"
    slots = (WORD, X)
    with pytest.raises(DataError, match="1 of 3 rows are bad"):
        job(text, *slots, name="clicks", max_bad_rows="1%")
    assert store.ls() == []
    artifact = job(text, *slots, name="clicks", max_bad_rows=1)
    assert (table_of(store), artifact.stats["rows_in"], artifact.stats["bad_rows"]) == (["a"], 3, 1)
    assert list(artifact.details["slots"]["moments"].values()) == [[2, 1]]
