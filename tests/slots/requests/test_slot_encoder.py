import multiprocessing
import random
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import feedmill
from feedmill.errors import DataError, MissingError
from tests.slots.rows import hashed
from tests.support import task_of

CLICKED = {"name": "clicked", "dense": True}
ITEM = {"name": "item", "vocabulary": {}}
PRICE = {"name": "price", "type": "float", "standardise": True}
SHOP = "clicked,item,price\n1,hat,10\n0,sock,30\n0,hat,20\n"
WORDS = ["a", "dé", "x|y| z", "[1, 2]", "nul\0", "w" * 40, "long" * 80, "nan", "17"]
INTEGERS = [0, 1, 127, 128, 300, 70_000, 2**32, 2**63 - 1, -1, -32, -33, -200, -40_000, -(2**31) - 1, -(2**63)]


def random_rows(rng, count):
    def sometimes(value):
        return None if rng.random() < 0.2 else value

    return [
        {
            "clicked": rng.random() < 0.3,
            "word": sometimes(rng.choice([*WORDS, f"word{rng.randrange(99)}"])),
            "integer": sometimes(rng.choice(INTEGERS)),
            "whole": sometimes(rng.choice([float(rng.randrange(-9, 9)), float("nan"), -0.0, 2.0**52])),
            "real": sometimes(rng.choice([rng.lognormvariate(0, 3), 1e21, float("nan")])),
            "words": sometimes([sometimes(word) for word in rng.choices(WORDS, k=rng.randrange(20))]),
            "ids": sometimes([rng.randrange(1, 2**63) for _ in range(rng.randrange(5))]),
            "day": sometimes(date(2025, 1, rng.randint(1, 9))),
            "at": datetime.fromtimestamp(rng.randrange(10**9, 2 * 10**9), UTC),
            "seen": sometimes([{"item": sometimes(rng.choice(WORDS))} for _ in range(rng.randrange(4))]),
            "user": {"age": rng.randrange(90)},
        }
        for _ in range(count)
    ]


def random_slot(rng, name):
    def text():
        column = rng.choice(["word", "integer", "whole", "real", "words", "ids", "day", "user.age", "seen.item"])
        return {
            "column": column,
            **rng.choice(
                [{}, {"fill": "none"}, {"split": "|"}, {"max_length": 2, "keep": rng.choice(["first", "last"])}]
            ),
        }

    def number():
        return {"column": rng.choice(["integer", "whole", "real", "user.age"]), "fill": 2}

    def bucket():
        time = {"column": "at", "time": rng.choice(["hour", "weekday"]), "time_zone": "Asia/Kolkata"}
        return rng.choice([number() | {"buckets": [-3, 1, 50]}, time])

    hashing = {"function": rng.choice(["xxh32", "xxh64"]), "modulus": 1000, "first_id": 3, "prefix": rng.choice("pq")}
    ids = rng.choice([{"hash": hashing}, {"vocabulary": {"min_count": rng.randint(1, 3), "max_size": 20}}])
    arithmetic = rng.choice([{}, {"standardise": True}, {"clip": [0, 99], "log1p": True, "divide_by": 3}])
    choices = [
        {"columns": [text(), text()], "pad": 2, **ids},
        {"cross": [text(), rng.choice([text, bucket])()], "pad": 2, **ids},
        {"columns": [bucket(), number() | {"quantiles": 5}]},
        {"columns": [number(), number()], "type": "float", **arithmetic},
        {"columns": ["ids"], "pad": 1, **rng.choice([{}, {"width": 4}])},
    ]
    return {"name": name, **rng.choice(choices)}


def bits(batch):
    """Return a batch's slots in a form that is equal only for the same types, shapes and bytes."""
    slots = {name: value if isinstance(value, feedmill.Ragged) else [value] for name, value in batch.items()}
    return {
        name: [(array.dtype, array.shape, array.tobytes()) for array in arrays]
        for name, arrays in slots.items()
        if name not in ("row", "padding")
    }


@pytest.mark.parametrize("seed", range(12))
def test_it_equals_the_job_bit_for_bit_on_random_specs(job, tmp_path, seed):
    rng = random.Random(seed)
    slots = [CLICKED, *(random_slot(rng, f"slot{number}") for number in range(8))]
    rows = random_rows(rng, 60)
    table = pa.Table.from_pylist(rows)
    pq.write_table(pa.Table.from_pylist(random_rows(rng, 80)), tmp_path / "training.parquet")
    pq.write_table(table, tmp_path / "live.parquet")
    training = job(tmp_path / "training.parquet", *slots, name="training")
    output = rng.choice(["text", "arrow"])
    live = job(tmp_path / "live.parquet", *slots, fitted_as="training", freeze=True, format=output)
    (expected,) = feedmill.Loader(live, len(rows), shuffle=False)

    encoder = feedmill.SlotEncoder(training)
    for request in (rows, table.to_pydict(), table):
        assert bits(encoder.encode(request)) == bits(expected)
    assert encoder.cardinalities == feedmill.Loader(training, 1).cardinalities


@pytest.mark.parametrize(
    "request_",
    [
        [{"item": "hat", "price": 20}],
        [{"ITEM": np.str_("hat"), "Price": np.float32(20), "clicked": None, "unused": object()}],
        {"item": np.array(["hat"]), "price": pa.array([20])},
        pa.record_batch({"Item": pa.array(["hat"], pa.string_view()), "price": [20.0]}),
        pd.DataFrame({"item": ["hat"], "price": [20]}),
    ],
)
def test_no_label_is_needed(job, request_):
    batch = feedmill.SlotEncoder(job(SHOP, CLICKED, ITEM, PRICE)).encode(request_)
    assert bits(batch) == bits({"item": feedmill.Ragged(np.array([3]), np.array([0, 1])), "price": np.float32([[0]])})


def test_integers_of_any_size_are_hashed_as_their_digits(job):
    encoder = feedmill.SlotEncoder(job("x\n1\n", {"name": "x", "hash": {}}))
    for numbers in ([*INTEGERS, 2**64 - 1], [2**70, 5]):
        assert encoder.encode({"x": numbers})["x"].values.tolist() == [hashed(str(number)) for number in numbers]


def test_it_stays_with_the_vocabulary_of_its_source(job, store):
    first = job(SHOP, CLICKED, ITEM, name="shop", partition="1")
    second = job("clicked,item\n1,scarf\n", CLICKED, ITEM, name="shop", partition="2")
    job("clicked,item\n1,glove\n", CLICKED, ITEM, name="shop", partition="3")
    ranks = feedmill.shuffle_base64([second, first], store=store)

    def ids(source):
        return feedmill.SlotEncoder(source).encode({"item": ["hat", "sock", "scarf", "glove"]})["item"].values.tolist()

    store.prune(keep=1, days=0)
    files = store.storage.files("")
    assert ids(first) == [3, 4, 1, 1]
    assert ids([first, second]) == ids(ranks) == [3, 4, 5, 1]
    assert store.storage.files("") == files
    store.forget("shop.vocabulary.item", "sock")
    assert ids(first) == [3, 1, 1, 1]


def test_a_shuffle_outlives_the_days_and_the_vocabulary_that_it_was_made_from(job, store):
    ranks = feedmill.shuffle_base64(job(SHOP, CLICKED, ITEM, name="shop"), store=store)
    job("clicked,item\n1,scarf\n", CLICKED, ITEM, name="shop")
    for _ in range(2):
        store.prune(keep=1, days=0)
    assert len(store.ls("shop.vocabulary.item")) == 1
    assert feedmill.SlotEncoder(ranks).encode({"item": ["hat", "sock", "scarf"]})["item"].values.tolist() == [3, 4, 1]
    job("clicked,item\n1,glove\n", CLICKED, ITEM, name="shop", restart_vocabularies=True)
    with pytest.raises(MissingError):
        feedmill.SlotEncoder(ranks)


def test_shuffles_whose_numbers_disagree_are_refused(job, store, write):
    first = job(SHOP, ITEM, name="shop")
    testing = feedmill.Store(store.url, task_of(test=True))
    scarf = feedmill.encode_slots(write("tested", "item\nscarf\n"), spec={"slots": [ITEM]}, name="shop", store=testing)
    glove = job("item\nglove\n", ITEM, name="shop")
    with_first, with_scarf, with_glove = (feedmill.shuffle_base64(day, store=store) for day in (first, scarf, glove))
    assert feedmill.SlotEncoder([with_first, with_glove]).encode([{"item": "glove"}])["item"].values.tolist() == [5]
    with pytest.raises(DataError, match="stand for other values"):
        feedmill.SlotEncoder([with_scarf, with_glove])


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([{"item": "hat", "price": 1}, {"item": "hat", "price": "cheap"}], r'rows\[1\]: slot price: .* found "cheap"'),
        ([{"item": "hat"}], r"rows\[0\]: slot price: the cell is blank"),
        ([{"item": "a", "price": 1}, {"item": [["b"]], "price": 1}], r"rows\[1\]: slot item: .* found a list"),
        ([{"item": {"a": 1}, "price": 1}], r"rows\[0\]: slot item: .* found a dict"),
        ([{"item": "\ud800", "price": 1}], r"rows\[0\]: slot item: .*surrogates"),
        ([{}, "hat"], r"rows\[1\]: expected a dict"),
        ({"item": "hat", "price": 1}, r"single row as \[row\]"),
        ({"item": ["hat"], "price": [1, 2]}, "item has 1 and price has 2"),
        ({"item": ["hat"]}, "lack columns that the spec reads: price"),
        (pa.table({"price": [1]}), "lack columns that the spec reads: item"),
        ([], "no rows"),
        ("hat", "Expected a list of dicts"),
    ],
)
def test_a_bad_request_is_explained(job, rows, message):
    encoder = feedmill.SlotEncoder(job(SHOP, CLICKED, ITEM, PRICE))
    with pytest.raises(DataError, match=message):
        encoder.encode(rows)


def test_a_request_whose_crosses_explode_is_refused(job):
    encoder = feedmill.SlotEncoder(job(SHOP, {"name": "x", "cross": ["item"] * 3, "hash": {}}))
    with pytest.raises(DataError, match="over 1 GiB"):
        encoder.encode([{"item": ["a"] * 500}])


def test_a_source_that_has_no_one_encoding_is_refused(job, store):
    with pytest.raises(DataError, match="do not mean the same"):
        feedmill.SlotEncoder([job(SHOP, ITEM, name="a"), job(SHOP, ITEM, name="b")])
    with pytest.raises(DataError, match="needs an artifact of encode_slots"):
        feedmill.SlotEncoder("a.vocabulary.item", store)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_threads_and_a_forked_child_get_their_own_rows(job):
    encoder = feedmill.SlotEncoder(job(SHOP, {"name": "item", "hash": {}}))

    def is_right(size):
        words = [f"{size}-{number}" for number in range(size)]
        return encoder.encode({"item": words})["item"].values.tolist() == list(map(hashed, words))

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(is_right, range(1, 300)))
    context = multiprocessing.get_context("fork")
    answers = context.SimpleQueue()
    child = context.Process(target=lambda: answers.put(is_right(50)))
    child.start()
    child.join(30)
    assert child.exitcode == 0
    assert answers.get()


def test_a_history_may_come_as_pandas_has_it_and_may_be_empty(job):
    slot = {"name": "seen", "columns": ["seen.item"], "vocabulary": {}, "pad": 2}
    encoder = feedmill.SlotEncoder(job('{"seen": [{"item": "hat"}, {"item": "hat"}, {"item": "sock"}]}\n', slot))
    items = [{"item": "sock"}, {"item": "hat"}]
    for history in (np.array(items), tuple(items)):
        assert encoder.encode([{"seen": history}])["seen"].values.tolist() == [4, 3]
    for rows in ({"seen": [[]]}, pd.DataFrame({"seen": [[]]})):
        assert encoder.encode(rows)["seen"].values.tolist() == [2]
    with pytest.raises(DataError, match="needs one type"):
        encoder.encode(pd.DataFrame({"seen": [7, "guest"]}))
