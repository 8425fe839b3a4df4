"""Random tables, written by csv, pandas and pyarrow, read back."""

import csv
import json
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

PIECES = ["a", "Bo", "é", "日本", " ", ",", ";", '"', "'", "-", "7", "\n", "#"]


def random_columns(rng):
    """Return the name of the key column, the keys and the vectors."""
    count = rng.choice([3, 40, 300])
    if rng.random() < 0.5:
        keys = rng.sample(range(1000, 10**12), count)
    else:
        keys = [f"k{''.join(rng.choices(PIECES, k=rng.randint(0, 4)))}x{number}" for number in range(count)]
    shape = count, rng.choice([3, 4, 17])
    vectors = np.random.default_rng(rng.getrandbits(32)).standard_normal(shape) * rng.choice([1e-6, 1, 1e4])
    return rng.choice(["key", "id", "item_id", "word", "UserID"]), keys, vectors.astype(np.float32)


def with_csv(path, name, keys, vectors, rng):
    in_one_cell = rng.random() < 0.5
    names = ["embedding"] if in_one_cell else [f"e{column}" for column in range(vectors.shape[1])]
    quoting = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC])
    with path.open("w", newline="") as file:
        writer = csv.writer(file, delimiter=rng.choice(",;\t|"), quoting=quoting)
        writer.writerow([name, *names])
        for key, vector in zip(keys, vectors.tolist(), strict=True):
            writer.writerow([key, json.dumps(vector)] if in_one_cell else [key, *vector])


def with_pandas(path, name, keys, vectors, rng):
    frame = pd.DataFrame(vectors) if rng.random() < 0.5 else pd.DataFrame({"embedding": vectors.tolist()})
    frame.insert(rng.choice([0, len(frame.columns)]), name, keys)
    with_index = rng.random() < 0.5
    if rng.random() < 0.4:
        frame = frame.set_index(name)
        with_index = True
    if rng.random() < 0.6:
        frame.to_csv(path, sep=rng.choice(",\t"), index=with_index, compression=rng.choice([None, "gzip"]))
    else:
        frame.rename(columns=str).to_parquet(path, index=with_index)


def with_pyarrow(path, name, keys, vectors, rng):
    wide = pa.table({name: keys, **{f"dim_{number}": column for number, column in enumerate(vectors.T)}})
    listed = pa.table({"vector": vectors.tolist(), name: keys})
    write = rng.choice([pyarrow.csv.write_csv, pq.write_table, pyarrow.orc.write_table, pyarrow.feather.write_feather])
    write(wide if write is pyarrow.csv.write_csv else rng.choice([wide, listed]), path)


@pytest.mark.parametrize("write", [with_csv, with_pandas, with_pyarrow])
def test_a_random_table_is_read_back(store, tmp_path, write):
    for seed in range(40):
        rng = random.Random(seed)
        name, keys, vectors = random_columns(rng)
        path = tmp_path / f"vectors-{seed}"
        write(path, name, keys, vectors, rng)
        feedmill.swap_params(path, store=store, name=f"table{seed}", threads=1)
        with feedmill.ParamDict(store, f"table{seed}") as table:
            assert len(table) == len(keys), seed
            assert np.array_equal(table.get(keys)[0], vectors), seed
