"""python -m benchmarks.requests ARTIFACT ROWS SIZE feedmill|python: print the seconds of the median request."""

import math
import statistics
import sys
import time
from bisect import bisect_right
from itertools import accumulate, chain

import numpy as np
import pyarrow.parquet as pq
from xxhash import xxh32_intdigest, xxh64_intdigest

import feedmill

REQUESTS = 500


def in_plain_python(artifact):
    """Return SHOP_SPEC as a server would write it by hand. It checks nothing."""
    (vocabulary,) = artifact.path.parents[2].glob("*.vocabulary.item/versions/*")
    items = {item: number for number, item in enumerate(pq.read_table(vocabulary)["value"].to_pylist(), 3)}
    ((mean, deviation),) = artifact.details["slots"]["moments"].values()

    def hashed(text):
        return xxh32_intdigest(text.encode()) % 10_000_000 + 1

    def single(ids):
        return feedmill.Ragged(np.array(ids), np.arange(len(ids) + 1))

    def several(lists):
        return feedmill.Ragged(np.array(list(chain(*lists))), np.array([0, *accumulate(map(len, lists))]))

    def encode(rows):
        ages = [1 + bisect_right([18, 25, 35, 50, 65], row["age"]) for row in rows]
        return {
            "user": single([xxh64_intdigest(row["user"].encode()) % (2**63 - 1) + 1 for row in rows]),
            "item": single([items.get(row["item"], 1) for row in rows]),
            "tags": several([list(map(hashed, row["tags"])) or [10_000_001] for row in rows]),
            "history": several([row["history"][:10] or [2] for row in rows]),
            "age": single(ages),
            "age_city": single([hashed(f"{age}\x1f{row['city']}") for age, row in zip(ages, rows, strict=True)]),
            "user_item": single([hashed(f"{row['user']}\x1f{row['item']}") for row in rows]),
            "price": np.array([[(math.log1p(row["price"]) - mean) / deviation] for row in rows], np.float32),
        }

    return encode


def main(uri, rows_path, size, side):
    artifact = feedmill.Artifact.load(uri)
    table = pq.read_table(rows_path).drop_columns("clicked")
    encoders = {"feedmill": feedmill.SlotEncoder(artifact).encode, "python": in_plain_python(artifact)}
    np.testing.assert_equal(*(encode(table[:200].to_pylist()) for encode in encoders.values()))
    seconds = []
    for number in range(REQUESTS):
        rows = table.slice(number * size % (len(table) - size), size).to_pylist()
        started = time.perf_counter()
        encoders[side](rows)
        seconds.append(time.perf_counter() - started)
    print(statistics.median(seconds))


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]), sys.argv[4])
