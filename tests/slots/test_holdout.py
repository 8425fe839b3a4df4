import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xxhash

import feedmill
from feedmill.errors import CheckError, DataError, SettingsError
from tests.support import rejects_of, run_sharded

NUMBER = {"name": "number", "dense": True}
BY_USER = {"holdout": 0.3, "holdout_by": "user"}


def is_held_out(value):
    return xxhash.xxh64_intdigest(f"holdout{value}".encode()) < 0.3 * 2**64


def rows(numbers):
    return [{"number": number, "user": number % 97, "item": f"item{number // 2}"} for number in numbers]


def csv(records):
    return "\n".join(",".join(map(str, row)) for row in [records[0], *(record.values() for record in records)])


def numbers_in(artifact, split):
    return feedmill.read_slots(artifact, split=split).read_all()["number"].combine_chunks().flatten().to_pylist()


def held_out(numbers):
    return [number for number in numbers if is_held_out(number % 97)]


@pytest.mark.parametrize("settings", [{}, {"gzip": True}, {"format": "arrow"}], ids=str)
def test_a_user_is_in_one_split_whatever_the_file(job, write, tmp_path, settings):
    pq.write_table(pa.Table.from_pylist(rows(range(200, 400))), tmp_path / "b.parquet")
    lines = "\n".join(map(json.dumps, rows(range(400, 600))))
    sources = [write("a.csv", csv(rows(range(200)))), tmp_path / "b.parquet", write("c.jsonl", lines)]
    artifact = job(sources, NUMBER, part_size=200, **BY_USER, **settings)

    expected = held_out(range(600))
    assert numbers_in(artifact, "holdout") == expected
    assert numbers_in(artifact, "train") == [number for number in range(600) if number not in expected]
    assert (artifact.stats["rows_out"], artifact.stats["holdout_rows"]) == (600 - len(expected), len(expected))
    loader = feedmill.Loader(artifact, 50, split="holdout")
    assert sorted(number for batch in loader for number in batch["number"].ravel()) == expected


def test_held_out_rows_teach_no_vocabulary_or_mean(job, store):
    slots = {"name": "user", "vocabulary": {}}, {"name": "number", "type": "float", "standardise": True}
    artifact = job(csv(rows(range(97))), *slots, name="clicks", **BY_USER)
    training = [user for user in range(97) if not is_held_out(user)]
    assert sorted(map(int, pq.read_table(store.show("clicks.vocabulary.user").path)["value"].to_pylist())) == training
    ((mean, _),) = artifact.details["slots"]["moments"].values()
    assert mean == pytest.approx(sum(training) / len(training))
    assert set(map(tuple, feedmill.read_slots(artifact, split="holdout").read_all()["user"].to_pylist())) == {(1,)}


def test_bad_rows_of_both_splits_are_named_by_their_lines(job):
    records = rows(range(97))
    for record in records[::5]:
        record["number"] = f"bad{record['number']}"
    artifact = job(csv(records), NUMBER, max_bad_rows=20, **BY_USER)
    named = [(reject["line"], reject["cause"].split('"')[1]) for reject in rejects_of(artifact)]
    assert named == [(number + 2, f"bad{number}") for number in range(0, 97, 5)]
    assert numbers_in(artifact, "holdout") == [number for number in held_out(range(97)) if number % 5]


def test_without_a_column_the_raw_row_decides(job):
    slots = NUMBER, {"name": "item", "vocabulary": {"min_count": 2}}
    first = job(csv(rows(range(0, 1000, 2))), *slots, holdout=0.3)
    grown = job(csv(rows(range(1000))), *slots, holdout=0.3)
    assert 110 < first.stats["holdout_rows"] < 190
    assert numbers_in(first, "holdout") == [number for number in numbers_in(grown, "holdout") if number % 2 == 0]


def test_a_blank_is_for_training_and_an_empty_split_is_refused(job):
    with pytest.raises(CheckError, match="holdout is empty"):
        job("number,user\n1,\n2,\n", NUMBER, **BY_USER)
    with pytest.raises(DataError, match="Every row is held out"):
        job(csv(rows(held_out(range(97)))), NUMBER, **BY_USER)


def test_shards_number_each_splits_parts_through(store, write):
    padded = [record | {"item": "x" * 700} for record in rows(range(300))]
    files = [write(f"{start}.csv", csv(padded[start : start + 100])) for start in (0, 100, 200)]
    artifact = run_sharded(feedmill.encode_slots, 2, source=files, spec={"slots": [NUMBER]}, store=store, **BY_USER)
    names = [file.path for file in artifact.manifest.files if "part-" in file.path]
    assert sorted(names) == [f"{folder}part-0000{part}" for folder in ("_holdout/", "") for part in range(2)]
    assert numbers_in(artifact, "holdout") == held_out(range(300))


def test_the_shuffle_keeps_the_split_and_mixes_no_other(job, store):
    days = [job(csv(rows(range(day, 600, 2))), NUMBER, partition=str(day), part_size=500, **BY_USER) for day in (0, 1)]
    ranks = feedmill.shuffle_base64(days, nranks=3, store=store)
    again = feedmill.shuffle_base64(ranks, store=store, name="again")
    assert sorted(numbers_in(ranks, "holdout")) == sorted(numbers_in(again, "holdout")) == held_out(range(600))

    for source in (days, ranks):
        with pytest.raises(SettingsError, match="which a shuffle keeps"):
            feedmill.shuffle_base64(source, holdout=0.1, store=store)
    mixed = [days[0], job(csv(rows(range(9))), NUMBER, partition="whole")]
    with pytest.raises(SettingsError, match="holds out values of user"):
        feedmill.shuffle_base64(mixed, store=store)
    with pytest.raises(DataError, match="holds out values of user"):
        feedmill.Loader(mixed, 10)


@pytest.mark.parametrize("instance_id", [None, "item"])
def test_the_shuffles_own_holdout_stays_as_a_vocabulary_grows(job, store, instance_id):
    slots = {"name": "item", "vocabulary": {"min_count": 2}}, NUMBER

    def shuffled(numbers):
        encoded = job(csv(rows(numbers)), *slots, instance_id=instance_id)
        return set(numbers_in(feedmill.shuffle_base64(encoded, holdout=0.3, store=store), "holdout"))

    first = shuffled(range(0, 900, 2))
    assert 95 < len(first) < 175
    assert first == {number for number in shuffled(range(900)) if number % 2 == 0}


def test_the_shuffle_refuses_lines_that_differ_only_in_such_ids(job, store):
    encoded = job(csv(rows(range(100))), {"name": "item", "vocabulary": {"min_count": 2}})
    with pytest.raises(SettingsError, match="Give holdout to encode_slots"):
        feedmill.shuffle_base64(encoded, holdout=0.3, store=store)


@pytest.mark.parametrize(
    ("slot", "free"),
    [({"hash": {"modulus": 10}}, 11), ({"buckets": [1, 5]}, 4), ({"cross": ["x", "x"], "hash": {"modulus": 5}}, 6)],
)
def test_a_pad_that_a_value_can_get_is_refused(encode, slot, free):
    with pytest.raises(SettingsError, match=f"Use pad: {free}"):
        encode("x,y\n1,1\n,1\n", {"name": "x", "pad": free - 1, **slot})
    assert encode("x,y\n1,1\n,1\n", {"name": "x", "pad": free, **slot})[1] == [[str(free)]]


def test_a_user_stays_in_its_split_on_a_day_when_ids_are_written_as_floats(job):
    records = [row | {"user": f"{row['user']}.{'0' * (1 + row['number'] % 2)}"} for row in rows(range(200))]
    assert numbers_in(job(csv(records), NUMBER, **BY_USER), "holdout") == held_out(range(200))
