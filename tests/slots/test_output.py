import gzip
import random

import pyarrow as pa
import pytest

import feedmill
from feedmill.errors import DamagedError, DataError
from tests.support import contents, flip_a_bit, publish_text

IDS = "id\n" + "".join(f"{number:0500}\n" for number in range(1, 5001))


@pytest.mark.parametrize("part_size", [1000, 12_345])
def test_a_part_ends_with_the_line_that_fills_it(job, part_size):
    expected = [b""]
    for number in range(1, 5001):
        if len(expected[-1]) >= part_size:
            expected.append(b"")
        expected[-1] += b"1 %d\n" % number
    plain = contents(job(IDS, {"name": "id"}, part_size=part_size, threads=1))
    assert plain == {f"part-{index:05d}": part for index, part in enumerate(expected)}
    zipped = contents(job(IDS, {"name": "id"}, part_size=part_size, threads=3, gzip=True))
    assert {name: gzip.decompress(part) for name, part in zipped.items()} == {f"{k}.gz": v for k, v in plain.items()}


def test_statistics_describe_what_was_written(job):
    rng = random.Random(0)
    rows = [
        ([rng.randrange(5, 50_000) for _ in range(rng.randrange(4))], rng.choice(["", "-2.5", "7"]))
        for _ in range(40_000)
    ]
    text = "ids,x,y\n" + "".join(f"{'|'.join(map(str, ids))},{x},1\n" for ids, x in rows) + "99999,9,bad\n"
    slots = {"name": "ids", "split": "|", "pad": 1}, {"name": "xy", "type": "float", "columns": ["x", "y"], "fill": 0}
    ids, numbers = job(text, *slots, max_bad_rows=1).details["slot_statistics"]
    written = [value for row_ids, _ in rows for value in row_ids or [1]]
    assert ids == {
        "name": "ids",
        "type": "uint64",
        "dense_width": None,
        "min": 1,
        "max": max(written),
        "min_length": 1,
        "mean_length": len(written) / len(rows),
        "max_length": 3,
        "fill_rate": pytest.approx(sum(bool(row_ids) for row_ids, _ in rows) / len(rows)),
        "distinct": pytest.approx(len(set(written)), rel=0.07),
    }
    assert numbers == {
        "name": "xy",
        "type": "float",
        "dense_width": 2,
        "min": -2.5,
        "max": 7,
        "distinct": 4,
        "min_length": 2,
        "mean_length": 2,
        "max_length": 2,
        "fill_rate": pytest.approx(1 - sum(not x for _, x in rows) / (2 * len(rows))),
    }


def test_read_slots_gives_arrow_batches(job, store):
    slots = {"name": "ids", "split": "|"}, {"name": "x", "type": "float"}
    job("key,ids,x\na,1|2,0.5\nb c,3,1\n,3,1\nd,4,0\n", *slots, instance_id="key", max_bad_rows=2, gzip=True)
    batches = feedmill.read_slots("encode_slots", store)
    assert batches.schema.types == [pa.string(), pa.list_(pa.uint64()), pa.list_(pa.float32(), 1)]
    assert batches.read_all().to_pydict() == {"instance_id": ["a", "d"], "ids": [[1, 2], [4]], "x": [[0.5], [0]]}


def test_no_prune_takes_a_version_from_its_reader(job, store):
    batches = feedmill.read_slots(job("x\n1\n", {"name": "x"}))
    job("x\n22\n", {"name": "x"})
    store.prune(keep=1, days=0)
    assert batches.read_all().to_pylist() == [{"x": [1]}]


def test_read_slots_refuses_other_kinds_and_damage(job, store):
    with pytest.raises(DataError, match="holds no MultiSlot lines"):
        feedmill.read_slots(publish_text(store, "other"))
    artifact = job("id\n12\n", {"name": "id"})
    flip_a_bit(artifact.data_files[0], -2)
    with pytest.raises(DamagedError, match="part-00000 has changed"):
        feedmill.read_slots(artifact).read_all()
