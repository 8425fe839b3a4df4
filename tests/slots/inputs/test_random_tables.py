"""Random tables, written by other libraries in random ways, are read back as they were."""

import csv
import random

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.feather
import pyarrow.orc
import pyarrow.parquet as pq
import pytest

import feedmill
from tests.slots.rows import hashed

SLOTS = [
    {"name": "label", "dense": True},
    {"name": "query", "hash": {}, "pad": 1},
    {"name": "city", "hash": {}, "pad": 1},
    {"name": "price", "type": "float", "fill": -1},
    {"name": "items", "pad": 1},
    {"name": "tags", "hash": {}, "pad": 1},
]
PIECES = ["a", "Zoë", "猫", "7", " ", ",", ";", "\t", "|", '"', "'", "\n", ":", "#", "{", "]"]
SEPARATORS = [",", "\t", ";", "|", "\x01"]


def random_text(rng):
    return "".join([rng.choice(PIECES[:4]), *rng.choices(PIECES, k=rng.randrange(5)), rng.choice(PIECES[:4])])


def random_rows(rng):
    names = rng.sample([*(slot["name"] for slot in SLOTS), "unused"], k=len(SLOTS) + 1)
    rows = []
    for _ in range(rng.choice([1, 2, 5, 60])):
        row = {
            "label": rng.randint(0, 1),
            "query": rng.choice([None, random_text(rng)]),
            "city": rng.choice(["Oslo", "San José"]),
            "price": rng.choice([None, 0.0, rng.uniform(-5, 5), 10 ** rng.uniform(-9, 9)]),
            "items": [rng.randrange(2, 2**53) for _ in range(rng.randrange(4))],
            "tags": [random_text(rng) for _ in range(rng.randrange(3))],
            "unused": random_text(rng),
        }
        rows.append({name: row[name] for name in names})
    return rows


def expected_slots(row):
    return {
        "label": [row["label"]],
        "query": [hashed(row["query"]) if row["query"] else 1],
        "city": [hashed(row["city"])],
        "price": [float(np.float32(-1 if row["price"] is None else row["price"]))],
        "items": row["items"] or [1],
        "tags": [hashed(tag) for tag in row["tags"]] or [1],
    }


def as_table(rows):
    types = {"query": pa.string(), "price": pa.float64(), "items": pa.list_(pa.int64()), "tags": pa.list_(pa.string())}
    return pa.table({name: pa.array([row[name] for row in rows], types.get(name)) for name in rows[0]})


def write_with_csv(rng, rows, path):
    with path.open("w", newline="", encoding=rng.choice(["utf-8", "utf-8-sig"])) as file:
        quoting = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC])
        writer = csv.DictWriter(file, rows[0], delimiter=rng.choice(SEPARATORS), quoting=quoting)
        writer.writeheader()
        writer.writerows(rows)


def write_with_pandas(rng, rows, path):
    options = {
        "index": rng.random() < 0.5,
        "na_rep": rng.choice(["", "\\N"]),
        "compression": rng.choice([None, "gzip"]),
    }
    pd.DataFrame(rows).to_csv(path, sep=rng.choice(SEPARATORS), **options)


def write_json_with_pandas(rng, rows, path):
    for row in rows:  # pandas writes at most 15 decimals.
        row["price"] = row["price"] and round(row["price"], 3)
    pd.DataFrame(rows).to_json(path, orient="records", lines=True, force_ascii=rng.random() < 0.5)


def write_csv_with_arrow(rng, rows, path):
    table = as_table(rows)
    for name in ("items", "tags"):
        table = table.set_column(table.column_names.index(name), name, pa.array([str(row[name]) for row in rows]))
    pyarrow.csv.write_csv(table, path, pyarrow.csv.WriteOptions(delimiter=rng.choice(SEPARATORS)))


def write_table_with_arrow(rng, rows, path):
    def write_stream(table, path):
        with pa.ipc.new_stream(path, table.schema) as writer:
            writer.write_table(table, max_chunksize=7)

    def write_partitions(table, path):
        pq.write_to_dataset(table, path, partition_cols=["city"], use_threads=False)
        rows.sort(key=lambda row: row["city"])

    writers = [pq.write_table, pyarrow.orc.write_table, pyarrow.feather.write_feather, write_stream, write_partitions]
    rng.choice(writers)(as_table(rows), str(path))


@pytest.mark.parametrize(
    "write_rows",
    [write_with_csv, write_with_pandas, write_json_with_pandas, write_csv_with_arrow, write_table_with_arrow],
)
def test_a_random_table_is_read_as_it_was_written(job, tmp_path, write_rows):
    for seed in range(30):
        rng = random.Random(seed)
        rows = random_rows(rng)
        path = tmp_path / f"rows-{seed}"
        write_rows(rng, rows, path)
        artifact = job(path, *SLOTS, expect={"*.fill_rate": "any"}, threads=1)
        assert feedmill.read_slots(artifact).read_all().to_pylist() == list(map(expected_slots, rows)), seed
