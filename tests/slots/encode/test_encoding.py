import bisect
import itertools
import math
import random

import msgspec
import numpy as np
import pyarrow as pa
import pytest
import xxhash

import feedmill
from feedmill.core.memory import MemoryBudget
from feedmill.errors import DataError, SettingsError
from feedmill.slots.encode.encoder import BatchEncoder
from feedmill.slots.inputs.arrow_columns import batch_from_arrow
from feedmill.slots.spec.model import SlotsSpec
from tests.slots.criteo import criteo_recipe, slots_of
from tests.support import SAMPLES, contents, lines_of

HEADER = ["label", *(f"I{index}" for index in range(1, 14)), *(f"C{index}" for index in range(1, 27))]


def test_criteo_is_paddlerecs_recipe(store):
    artifact = feedmill.encode_slots(SAMPLES / "clicks.tsv", spec="criteo", store=store)
    expected = [list(criteo_recipe(line).values()) for line in (SAMPLES / "clicks.tsv").read_text().splitlines()]
    assert [[np.float32(slot).tolist() for slot in slots_of(line)] for line in lines_of(artifact)] == expected


def test_criteo_as_a_spreadsheet_saves_it_gives_the_same_lines(store, write):
    rows = [line.split("\t") for line in (SAMPLES / "clicks.tsv").read_text().splitlines()]
    rows = [[cell and f"{cell}.0" for cell in row[:14]] + [f'"{cell}"' for cell in row[14:]] for row in rows]
    text = "\ufeffClicks of the day,,\r\n" + "\r\n".join(
        ",".join(reversed(row)) for row in [[name.lower() for name in HEADER], *rows]
    )
    sources = SAMPLES / "clicks.tsv", write("clicks.csv", text)
    clean, saved = (contents(feedmill.encode_slots(source, spec="criteo", store=store)) for source in sources)
    assert saved == clean


def test_a_large_file_keeps_its_order_on_any_threads(store, write):
    source = write("clicks", (SAMPLES / "clicks.tsv").read_text() * 70)
    small = lines_of(feedmill.encode_slots(SAMPLES / "clicks.tsv", spec="criteo", store=store))
    assert lines_of(feedmill.encode_slots(source, spec="criteo", threads=3, store=store)) == small * 70


@pytest.mark.parametrize(
    ("function", "moduli"), [("xxh32", [2**32, 2**32 - 1, 1000001, 3, 1]), ("xxh64", [2**63 - 1, 2**40, 7])]
)
def test_the_hash_is_xxhashs(encode, function, moduli):
    rng = random.Random(0)
    digest = getattr(xxhash, f"{function}_intdigest")
    words = ["".join(rng.choices("abcé", k=size % 80 + 1)) for size in range(700)]
    hashes = [
        {"function": function, "prefix": "".join(rng.choices("pqr", k=size)), "modulus": moduli[index % len(moduli)]}
        for index, size in enumerate((0, 1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 33) * 2)
    ]
    slots = [{"name": index, "columns": ["word"], "hash": hashing} for index, hashing in enumerate(hashes)]

    def slots_of_word(word):
        return [[str(1 + digest((hashing["prefix"] + word).encode()) % hashing["modulus"])] for hashing in hashes]

    expected = list(map(slots_of_word, words))
    assert encode("\n".join(["word", *words]), *slots) == expected


def test_numbers_are_parsed_as_python_parses_them(encode):
    rng = random.Random(2)

    def digits(most):
        return "".join(rng.choices("0123456789", k=rng.randint(0, most)))

    def number():
        exponent = rng.choice(["", f"e{rng.randint(-50, 20)}", f"E+{rng.randint(0, 20)}"])
        return f"{rng.choice(['', '-', '+'])}{digits(12)}{rng.choice(['0', '1.', '.5'])}{digits(4)}{exponent}"

    numbers = [number() for _ in range(20_000)]
    rows = encode("\n".join(["x", *numbers]), {"name": "x", "type": "float"})
    assert np.array_equal(np.float32([float(x) for ((x,),) in rows]), np.float32([float(x) for x in numbers]))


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
    assert encode("x\n0.05\n-120\n", {"name": "x", "type": "float"}, name="short") == [[["0.05"]], [["-120"]]]


def test_lists_padding_and_arithmetic(encode):
    tags = {"name": "tags", "columns": [{"column": "tags", "split": "|", "max_length": 2}, "extra"], "pad": 9}
    count = {"name": "count", "type": "float", "fill": 1, "clip": [0, 50], "log1p": True, "subtract": 1, "divide_by": 2}
    rows = encode("tags,extra,count\n1| 2 ||3,4,99\n|,,\n", tags, count)
    assert [row[0] for row in rows] == [["1", "2", "4"], ["9"]]
    assert [float(row[1][0]) for row in rows] == pytest.approx([(math.log1p(x) - 1) / 2 for x in (50, 1)])


def test_buckets_are_numbered_from_1(encode):
    rng = random.Random(3)
    numbers = [rng.randint(-2, 22) / 2 for _ in range(200)]
    edges = [list(range(0, 10, step)) for step in (1, 2, 3, 5, 10)]
    slots = [{"name": index, "columns": ["x"], "buckets": boundaries} for index, boundaries in enumerate(edges)]
    expected = [[[str(1 + bisect.bisect_right(boundaries, x))] for boundaries in edges] for x in numbers]
    assert encode("\n".join(map(str, ["x", *numbers])), *slots) == expected


def test_a_cross_hashes_every_combination(encode):
    rng = random.Random(4)
    rows = [(rng.sample(["a", "bb", "c" * 70, "dé"], rng.randint(0, 3)), rng.randint(0, 99)) for _ in range(300)]
    factors = [{"column": "tags", "split": "|"}, {"column": "age", "buckets": [50]}, {"column": "tags", "split": "|"}]
    text = "tags,age\n" + "".join(f"{'|'.join(tags)},{age}\n" for tags, age in rows)

    def ids(tags, age):
        combinations = itertools.product(tags, [str(1 + (age >= 50))], tags)
        return [str(1 + xxhash.xxh32_intdigest(("x" + "\x1f".join(items)).encode())) for items in combinations] or ["7"]

    slots = {"name": "crossed", "cross": factors, "hash": {"prefix": "x"}, "pad": 7}, {"name": "age", "dense": True}
    assert encode(text, *slots) == [[ids(tags, age), [str(age)]] for tags, age in rows]


def test_a_cross_too_large_for_memory_is_refused(encode):
    with pytest.raises(SettingsError, match=r"max_length.* needs about"):
        encode("a\n" + "1|" * 300, {"name": "x", "cross": ["a"] * 3, "split": "|", "hash": {}}, memory="100MB")


def test_a_batch_too_large_for_memory_gets_only_advice_that_can_help(encode):
    slots = [{"name": number, "columns": ["a"]} for number in range(200)]
    rows = "a\n" + "1\n" * 5000
    with pytest.raises(SettingsError, match=r"^Without threads=2, encoding batches of 1,000,000 values needs about"):
        encode(rows, *slots, memory="170MB", threads=3)
    with pytest.raises(SettingsError, match=r"^Encoding batches of 1,000,000 values needs about"):
        encode(rows, *slots, memory="20MB")


def test_the_encoder_needs_no_job():
    spec = msgspec.convert({"slots": [{"name": "ids", "split": "|"}, {"name": "x", "type": "float"}]}, SlotsSpec)
    encoder = BatchEncoder(spec, instance_id=None, memory=MemoryBudget(total=10**6, threads=1))
    columns = {"ids": pa.array(["1|2", "0", "3"]), "x": pa.array([0.5, 1, 2])}
    rejected = []
    encoded = encoder.encode(batch_from_arrow(columns, encoder.wanted, "request"), lambda bad, _: rejected.extend(bad))
    assert (encoder.write_lines(encoded, None).tobytes(), rejected) == (b"2 1 2 1 0.5\n1 3 1 2\n", [False, True, False])


def test_a_dense_list_has_its_width(encode):
    vector = {"name": "vector", "type": "float", "split": " ", "width": 2, "fill": 0.5}
    recent = {"name": "recent", "split": " ", "width": 3, "max_length": 3, "pad": 0}
    assert encode("vector,recent\n1 2,1 2 3 4\n,5\n0 0,\n", vector, recent) == [
        [["1", "2"], ["1", "2", "3"]],
        [["0.5", "0.5"], ["5", "0", "0"]],
        [["0", "0"], ["0", "0", "0"]],
    ]


@pytest.mark.parametrize(
    ("slot", "cell", "cause"),
    [
        ({}, "0", "InMemoryDataset drops"),
        ({}, "-1", "expected an integer"),
        ({}, "17.0", "expected an integer"),
        ({}, str(2**64), "expected an integer"),
        ({}, "", "the slot is empty"),
        ({"type": "float"}, "", "no fill"),
        ({"width": 1, "split": "|"}, "1|2", "its width is 1, but the count of its values is 2"),
        ({"split": "|"}, "1|x|0", 'but found "x"'),
        ({"buckets": [1]}, "many", "expected a number"),
        ({"type": "float"}, "nan", "blank or NaN, and the spec has no fill"),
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
