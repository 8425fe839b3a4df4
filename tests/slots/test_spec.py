import math
import random

import numpy as np
import pytest
import xxhash

import feedmill
from feedmill.errors import DataError, SettingsError
from tests.slots.criteo import criteo_recipe, slots_of
from tests.support import SAMPLES, contents, lines_of, read_with_paddle

HEADER = ["label", *(f"I{at}" for at in range(1, 14)), *(f"C{at}" for at in range(1, 27))]


@pytest.fixture
def encode(store, write):
    def encode(text, *slots, **settings):
        artifact = feedmill.encode_slots(write("rows", text), spec={"slots": slots}, store=store, **settings)
        return [slots_of(line) for line in lines_of(artifact)]

    return encode


def test_criteo_is_paddlerecs_recipe(store):
    artifact = feedmill.encode_slots(SAMPLES / "clicks.tsv", spec="criteo", store=store)
    expected = [list(criteo_recipe(line).values()) for line in (SAMPLES / "clicks.tsv").read_text().splitlines()]
    assert [[np.float32(slot).tolist() for slot in slots_of(line)] for line in lines_of(artifact)] == expected


@pytest.mark.parametrize("feed", ["queue", "memory"])
def test_paddle_reads_criteo_rows_back(store, feed):
    artifact = feedmill.encode_slots(SAMPLES / "clicks.tsv", spec="criteo", store=store)
    expected = [criteo_recipe(line) for line in (SAMPLES / "clicks.tsv").read_text().splitlines()]
    assert read_with_paddle(artifact, feed) == expected


def test_criteo_as_a_spreadsheet_saves_it_gives_the_same_lines(store, write):
    rows = [line.split("\t") for line in (SAMPLES / "clicks.tsv").read_text().splitlines()]
    rows = [[cell and f"{cell}.0" for cell in row[:14]] + [f'"{cell}"' for cell in row[14:]] for row in rows]
    text = "\ufeff" + "\r\n".join(",".join(reversed(row)) for row in [[name.lower() for name in HEADER], *rows])
    sources = SAMPLES / "clicks.tsv", write("clicks.csv", text)
    clean, saved = (contents(feedmill.encode_slots(source, spec="criteo", store=store)) for source in sources)
    assert saved == clean


def test_a_large_file_keeps_its_order_on_any_threads(store, write):
    source = write("clicks", (SAMPLES / "clicks.tsv").read_text() * 70)
    small = lines_of(feedmill.encode_slots(SAMPLES / "clicks.tsv", spec="criteo", store=store))
    assert lines_of(feedmill.encode_slots(source, spec="criteo", threads=3, store=store)) == small * 70


def test_the_hash_is_xxhashs(encode):
    rng = random.Random(0)
    words = ["".join(rng.choices("abcé", k=size)) for size in range(1, 70)]
    prefixes = ["p" * size for size in (0, 1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 33)]
    slots = [{"name": f"s{prefix}", "columns": ["word"], "hash": {"prefix": prefix}} for prefix in prefixes]
    expected = [[[str(1 + xxhash.xxh32_intdigest((prefix + word).encode()))] for prefix in prefixes] for word in words]
    assert encode("\n".join(["word", *words]), *slots) == expected


def test_numbers_read_back_exactly(encode):
    rng = np.random.default_rng(1)
    floats = rng.integers(0, 2**32, 20_000, dtype=np.uint32).view(np.float32)
    round_ones = [
        0,
        1,
        0.1,
        0.05,
        999999.5,
        1e6,
        16777216,
        1e-45,
        3.4028235e38,
        *(10.0**power for power in range(-44, 38)),
    ]
    floats = np.concatenate([floats[np.isfinite(floats)], np.float32(round_ones), rng.random(5000, np.float32)])
    ids = [
        int(number) >> int(rng.integers(64)) or 2**64 - 1 for number in rng.integers(0, 2**64, len(floats), np.uint64)
    ]
    text = "x\tid\n" + "".join(f"{float(x)!r}\t{id_}\n" for x, id_ in zip(floats, ids, strict=True))
    rows = encode(text, {"name": "x", "type": "float"}, {"name": "id"})
    assert np.array_equal(np.float32([float(x) for (x,), _ in rows]), floats)
    assert [id_ for _, (id_,) in rows] == [str(id_) for id_ in ids]
    assert encode("x\n0.05\n-120\n", {"name": "x", "type": "float"}) == [[["0.05"]], [["-120"]]]


def test_lists_padding_and_arithmetic(encode):
    tags = {"name": "tags", "columns": [{"column": "tags", "split": "|", "max_length": 2}, "extra"], "pad": 9}
    count = {"name": "count", "type": "float", "fill": 1, "clip": [0, 50], "log1p": True, "subtract": 1, "divide_by": 2}
    rows = encode("tags,extra,count\n1| 2 ||3,4,99\n|,,\n", tags, count)
    assert [row[0] for row in rows] == [["1", "2", "4"], ["9"]]
    assert [float(row[1][0]) for row in rows] == pytest.approx([(math.log1p(x) - 1) / 2 for x in (50, 1)])


@pytest.mark.parametrize(
    ("slot", "cell", "cause"),
    [
        ({}, "0", "InMemoryDataset drops"),
        ({}, "-1", "expected an integer"),
        ({}, "17.0", "expected an integer"),
        ({}, str(2**64), "expected an integer"),
        ({}, "", "the slot is empty"),
        ({"type": "float"}, "", "no fill"),
        ({"type": "float"}, "nan", "expected a number"),
        ({"type": "float"}, "1e39", "finite"),
        ({"type": "float", "log1p": True}, "-2", "finite"),
        ({"type": "float", "dense": False}, "1e-7", "InMemoryDataset drops"),
    ],
)
def test_what_paddle_would_misread_is_a_bad_row(encode, slot, cell, cause):
    text = f"other,x\n1,1\n2,{cell}\n3,1\n"
    with pytest.raises(DataError, match=f"line 3: slot x: .*{cause}"):
        encode(text, {"name": "other"}, {"name": "x", **slot})
    assert [row[0] for row in encode(text, {"name": "other"}, {"name": "x", **slot}, max_bad_rows=1)] == [["1"], ["3"]]


@pytest.mark.parametrize(
    ("slots", "message"),
    [
        ("[]", "length >= 1"),
        ("[{name: a, hsah: {}}]", "unknown field `hsah`"),
        ("[{name: a}, {name: a}]", "two slots are named 'a'"),
        ("[{name: a, log1p: true}]", "need type: float"),
        ("[{name: a, dense: true, split: ','}]", "cannot be split"),
        ("[{name: a, pad: 0}]", "drops a pad of 0"),
        ("[{name: a, fill: none}]", "fill is wrong in slot a"),
        ("[{name: a", "spec.yaml"),
    ],
)
def test_a_wrong_spec_is_refused_before_the_data_is_looked_for(store, write, slots, message):
    with pytest.raises(SettingsError, match=message):
        feedmill.encode_slots("nowhere", spec=write("spec.yaml", f"slots: {slots}"), store=store)


def test_a_missing_column_is_named(encode):
    with pytest.raises(DataError, match="line 1: expected a header with the column 'b'"):
        encode("a,c\n1,2\n", {"name": "a"}, {"name": "b"})


def test_a_changed_spec_runs_again(store, write):
    def version(spec):
        return feedmill.encode_slots(rows, spec=spec, store=store).version

    rows = write("rows", "a\n1\n")
    sparse, dense = {"slots": [{"name": "a"}]}, {"slots": [{"name": "a", "dense": True}]}
    assert version(sparse) == version(sparse) != version(dense)
