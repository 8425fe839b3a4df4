"""A run that is staged, rejected, tested or failed leaves the ids and the means of other runs as they were."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import count

import pyarrow.parquet as pq
import pytest

import feedmill
from feedmill.errors import DataError
from tests.slots.rows import can_mix
from tests.support import run_sharded, task_of

SPEC = {"slots": [{"name": "word", "vocabulary": {}}, {"name": "x", "type": "float", "standardise": True}]}
FIRST = {"a": 1, "b": 3}
OTHER = {"c": 100, "d": 300}
CHANGES = [{}, {"restart_vocabularies": True}, {"refit": True}]


@pytest.fixture
def encode(store, write):
    """Encode words with their numbers. Each run has a file and a partition of its own, unless it is given one."""
    numbers = count()

    def encode(rows, shards=None, **settings):
        number = next(numbers)
        source = write(f"rows-{number}", "word,x\n" + "".join(f"{word},{x}\n" for word, x in rows.items()))
        settings = {"source": source, "spec": SPEC, "store": store, "name": "clicks", "partition": number} | settings
        return run_sharded(feedmill.encode_slots, shards, **settings) if shards else feedmill.encode_slots(**settings)

    return encode


def rows_of(artifact):
    return [(row["word"][0], row["x"][0]) for row in feedmill.read_slots(artifact).read_all().to_pylist()]


def words_in(store):
    return pq.read_table(store.show("clicks.vocabulary.word").path)["value"].to_pylist()


def fitted_versions(store):
    return [store.history(name).state().current for name in ("clicks.vocabulary.word", "clicks.moments")]


def run_without_becoming_current(encode, store, way, **settings):
    if way == "staged":
        return encode(OTHER, stage=True, **settings)
    if way == "tested":
        return encode(OTHER, store=feedmill.Store(store.url, task_of(test=True)), **settings)
    if way == "failed":
        with pytest.raises(DataError, match="expected a number"):
            return encode(OTHER | {"e": "oops"}, **settings)
    else:
        with pytest.raises(feedmill.CheckError):
            return encode(OTHER, expect={"rows_in": ">=10"}, **settings)


@pytest.mark.parametrize("shards", [None, 2])
@pytest.mark.parametrize("change", CHANGES, ids=str)
@pytest.mark.parametrize("way", ["staged", "rejected", "tested", "failed"])
def test_a_run_that_is_not_current_changes_no_id_and_no_mean(encode, store, way, change, shards):
    first = encode(FIRST)
    before = fitted_versions(store)
    run_without_becoming_current(encode, store, way, shards=shards, **change)
    assert fitted_versions(store) == before
    later = encode({"z": 4})
    assert (rows_of(later), can_mix(first, later), len(words_in(store))) == ([(5, 2)], True, 3)


@pytest.mark.parametrize("way", ["staged", "rejected", "tested"])
def test_a_first_run_that_is_not_current_fits_nothing(encode, store, way):
    run_without_becoming_current(encode, store, way)
    assert fitted_versions(store) == [None, None]
    assert sorted(x for _, x in rows_of(encode(FIRST))) == [-1, 1]


@pytest.mark.parametrize("change", CHANGES, ids=str)
def test_a_promotion_brings_the_versions_ids_and_means_with_it(encode, store, change):
    encode(FIRST)
    staged = encode(OTHER, stage=True, partition="staged", **change)
    store.promote("clicks/staged", staged.version)
    later = encode(OTHER, freeze=True)
    assert (rows_of(later), can_mix(staged, later)) == (rows_of(staged), True)
    assert len(words_in(store)) == (2 if "restart_vocabularies" in change else 4)


def test_a_version_whose_ids_were_given_to_other_values_is_not_promoted(encode, store):
    encode(FIRST)
    staged = encode(OTHER, stage=True, partition="staged")
    encode({"z": 4})
    with pytest.raises(DataError, match=r"clicks\.vocabulary\.word"):
        store.promote("clicks/staged", staged.version)
    assert (store.history("clicks", "staged").state().current, len(words_in(store))) == (None, 3)


@pytest.mark.parametrize("has_first_day", [False, True])
def test_runs_that_race_agree_and_those_that_are_not_current_add_nothing(encode, store, has_first_day):
    def run(number):
        rows = {f"only-{number}": number, "shared": 10 * number + 1}
        with suppress(feedmill.CheckError):
            settings = [
                {},
                {"stage": True, "refit": True},
                {},
                {"expect": {"rows_in": ">=10"}, "restart_vocabularies": True},
            ]
            return rows, encode(rows, threads=1, **settings[number % 4])

    if has_first_day:
        encode(FIRST)
    with ThreadPoolExecutor(8) as pool:
        current = list(pool.map(run, range(8)))[::2]
    words = words_in(store)
    assert set(words) - set(FIRST) == {"shared", "only-0", "only-2", "only-4", "only-6"}
    assert can_mix(*(artifact for _, artifact in current))
    for rows, artifact in current:
        assert [words[id_ - 3] for id_, _ in rows_of(artifact)] == list(rows)
