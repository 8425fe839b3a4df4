"""Small runs that pin the output of encode_slots. See tests/reference_outputs.py."""

import json
import random

import pyarrow as pa
import pyarrow.parquet as pq

import feedmill
from tests.slots.rows import listed
from tests.support import SAMPLES

AGE = {"column": "age", "buckets": [18, 30, 50]}
SLOTS = [
    {"name": "clicked", "dense": True},
    {"name": "user", "hash": {"function": "xxh64", "prefix": "user "}, "fill": "nobody"},
    {"name": "item", "vocabulary": {"min_count": 2}},
    {"name": "tags", "split": "|", "hash": {"modulus": 1000}, "pad": 1001},
    {"name": "history", "split": "|", "max_length": 3, "pad": 1},
    {"name": "age", "columns": [AGE]},
    {"name": "age_tags", "cross": [AGE, {"column": "tags", "split": "|"}], "vocabulary": {}, "pad": 2},
    {"name": "price", "type": "float", "fill": 0.5, "clip": [0, 900], "standardise": True},
    {"name": "scores", "type": "float", "split": "|", "width": 3, "pad": 0, "subtract": 1, "divide_by": 3},
]


def shop_rows(count, seed=0):
    rng = random.Random(seed)
    return [
        {
            "key": f"row-{number}",
            "clicked": rng.randrange(2),
            "user": rng.choice([None, "u" * rng.randrange(1, 70), str(rng.randrange(500))]),
            "item": f"item-{rng.randrange(count // 2)}",
            "tags": rng.sample(["a", "bb", "dé", "a tag of over sixteen bytes"], rng.randrange(4)),
            "history": [rng.randrange(1, 2**64) for _ in range(rng.randrange(6))],
            "age": rng.randrange(10, 80),
            "price": rng.choice([None, rng.randrange(100_000) / 100]),
            "scores": [rng.randrange(-999, 999) / 8 for _ in range(rng.randrange(4))],
        }
        for number in range(count)
    ]


def save_tsv(path, rows):
    lines = ["\t".join("|".join(map(str, listed(value))) for value in row.values()) for row in rows]
    path.write_text("\n".join(["\t".join(rows[0]), *lines]))
    return path


def encode_shop(source, store, **settings):
    return feedmill.encode_slots(source, spec={"slots": SLOTS}, store=store, threads=2, **settings)


def without_split(slot):
    return {key: value for key, value in slot.items() if key != "split"}


def criteo(folder, store):
    return feedmill.encode_slots(SAMPLES / "clicks.tsv", spec="criteo", part_size="20kB", store=store)


def tsv_of_several_blocks(folder, store):
    return encode_shop(save_tsv(folder / "shop.tsv", shop_rows(20_000)), store, instance_id="key")


def later_day_with_bad_rows(folder, store):
    encode_shop(save_tsv(folder / "first.tsv", shop_rows(300)), store, partition="1")
    rows = shop_rows(600, seed=1)
    rows[5]["age"] = "old"
    rows[50]["history"] = [0]
    rows[500]["scores"] = [1, 2, 3, 4]
    return encode_shop(save_tsv(folder / "second.tsv", rows), store, partition="2", max_bad_rows=3)


def holdouts(folder, store):
    source = save_tsv(folder / "shop.tsv", shop_rows(3000))
    return encode_shop(source, store, holdout=0.2)


def vocabulary(folder, store):
    encode_shop(save_tsv(folder / "shop.tsv", shop_rows(3000)), store, name="shop")
    return store.show("shop.vocabulary.item")


def parquet(folder, store):
    rows = shop_rows(30_000)
    types = {"history": pa.list_(pa.uint64())}
    table = pa.table({name: pa.array([row[name] for row in rows], types.get(name)) for name in rows[0]})
    pq.write_table(table, folder / "shop.parquet", row_group_size=20_000)
    slots = [without_split(slot) for slot in SLOTS]
    return feedmill.encode_slots(folder / "shop.parquet", spec={"slots": slots}, store=store, threads=2)


def json_lines(folder, store):
    (folder / "shop.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in shop_rows(500)))
    return encode_shop(folder / "shop.jsonl", store)


def named_text(folder, store):
    lines = []
    for row in shop_rows(500):
        row["tags"] = [tag.replace(" ", "_") for tag in row["tags"]]
        lines.append(" ".join(f"{name}:{item}" for name, value in row.items() for item in listed(value)))
    (folder / "shop.txt").write_text("\n".join(lines))
    return encode_shop(folder / "shop.txt", store)


class Shop(feedmill.MultiSlotDataGenerator):
    def generate_sample(self, line):
        row = json.loads(line)
        sample = [
            ("ins_id", [row["key"]]),
            ("clicked", [row["clicked"] == 1]),
            ("history", row["history"]),
            ("age", [f" {row['age']}\n"]),
            ("numbers", [row["age"] - 40, row["age"] / 7, row["age"] * 1e-9, row["age"] * 1e20, "1.50"]),
            ("ids", [row["age"] - 11]),
        ]
        return lambda: [sample]


def generator(folder, store):
    (folder / "shop.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in shop_rows(3000)))
    return feedmill.encode_slots(folder / "shop.jsonl", generator=Shop, store=store, threads=2, max_bad_rows="50%")


_RUNS = [
    criteo,
    holdouts,
    tsv_of_several_blocks,
    later_day_with_bad_rows,
    vocabulary,
    parquet,
    json_lines,
    named_text,
    generator,
]
RUNS = {"encode_slots": {run.__name__: run for run in _RUNS}}
