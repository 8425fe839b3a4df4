"""MultiSlot by a spec beside Polars, and by a generator beside Paddle's own runner."""

import json
import subprocess
import sys
from functools import partial

from benchmarks.harness import OUT, Command, Comparison, case, feedmill, peer

CRITEO_COLUMNS = ["label", *(f"I{index}" for index in range(1, 14)), *(f"C{index}" for index in range(1, 27))]
#: Among the 26 columns of ids, counted from 0.
OFTEN_BLANK_IDS = (18, 19, 21, 24, 25)

HASH = {"modulus": 10_000_000}
AGE = {"column": "age", "buckets": [18, 25, 35, 50, 65]}
SHOP_SPEC = {
    "slots": [
        {"name": "clicked", "dense": True},
        {"name": "user", "hash": {"function": "xxh64"}},
        {"name": "item", "vocabulary": {"min_count": 2}},
        {"name": "tags", "hash": HASH, "pad": 10_000_001},
        {"name": "history", "max_length": 10, "pad": 2},
        {"name": "age", "columns": [AGE]},
        {"name": "age_city", "cross": [AGE, "city"], "hash": HASH},
        {"name": "user_item", "cross": ["user", "item"], "hash": HASH},
        {"name": "price", "type": "float", "log1p": True, "standardise": True},
    ]
}

# PaddleRec's recipe, as its users write it. Only the import differs between the two sides.
GENERATOR = """
import xxhash
import {module} as fleet

LOW = [0, -3, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0]
SPAN = [20, 603, 100, 50, 64000, 500, 100, 50, 500, 10, 10, 10, 50]
NAMES = ["label", *(f"C{{at}}" for at in range(1, 27)), "dense_feature"]


class Criteo(fleet.MultiSlotDataGenerator):
    def generate_sample(self, line):
        def samples():
            cells = line.rstrip("\\n").split("\\t")
            dense = [(float(cell) - low) / span if cell else 0.0 for cell, low, span in zip(cells[1:], LOW, SPAN)]
            ids = [[xxhash.xxh32_intdigest((str(at) + cells[at]).encode()) % 1000001] for at in range(14, 40)]
            yield list(zip(NAMES, [[int(cells[0])], *ids, dense]))

        return samples


if __name__ == "__main__":
    Criteo().run_from_stdin()
"""


def hex_words(np, pa, ranks, salt, digits, mask=None):
    """Return a random-looking word for each rank."""
    code = (ranks.astype(np.uint64) + np.uint64(salt << 32)) * np.uint64(0x9E3779B97F4A7C15)
    places = (60 - 4 * np.arange(digits) % 61).astype(np.uint64)
    text = np.frombuffer(b"0123456789abcdef", np.uint8)[(code[:, None] >> places) & np.uint64(15)]
    return pa.array(text.view(f"S{digits}").ravel(), pa.binary(digits), mask=mask).cast(pa.string())


def criteo_table(rows):
    """Return rows with the ranges, the blanks and the counts of distinct ids of Criteo's click logs."""
    import numpy as np
    import pyarrow as pa

    rng = np.random.default_rng(0)
    scales = [3, 100, 25, 7, 18000, 110, 16, 12, 100, 1, 3, 1, 8]
    blanks = [0.45, 0, 0.21, 0.22, 0.03, 0.22, 0.04, 0, 0.04, 0.45, 0.04, 0.77, 0.22]
    sizes = [1460, 583, 10131227, 2202608, 305, 24, 12517, 633, 3, 93145, 5683, 8351593, 3194,
             27, 14992, 5461306, 10, 5652, 2173, 4, 7046547, 18, 15, 286181, 105, 142572]  # fmt: skip
    columns = [pa.array((rng.random(rows) < 0.256).astype(np.int8))]
    for index, (scale, blank) in enumerate(zip(scales, blanks, strict=True)):
        values = (rng.lognormal(-1, 1.4, rows) * scale).astype(np.int64)
        if index == 1:
            values -= 2  # Only I2 has negative numbers.
        columns.append(pa.array(values, mask=rng.random(rows) < blank))
    for index, size in enumerate(sizes):
        ranks = size ** rng.random(rows)
        blank = 0.44 if index in OFTEN_BLANK_IDS else 0.02
        columns.append(hex_words(np, pa, ranks, index, 8, rng.random(rows) < blank))
    return pa.table(columns, CRITEO_COLUMNS)


def write_criteo(path, rows):
    import pyarrow.csv

    options = pyarrow.csv.WriteOptions(include_header=False, delimiter="\t", quoting_style="none")
    pyarrow.csv.write_csv(criteo_table(rows), path, options)


def write_shop(path, rows):
    """Write a shop's click log as Parquet, with long ids and lists, for SHOP_SPEC."""
    import numpy as np
    import pyarrow as pa
    import pyarrow.parquet as pq

    rng = np.random.default_rng(0)

    def words(count, distinct, digits):
        return hex_words(np, pa, distinct ** rng.random(count), digits, digits)

    def lists(most, values):
        offsets = np.concatenate([[0], np.cumsum(rng.integers(0, most + 1, rows))])
        return pa.ListArray.from_arrays(offsets, values(offsets[-1]))

    columns = {
        "clicked": (rng.random(rows) < 0.1).astype(np.int8),
        "user": hex_words(np, pa, rng.integers(0, rows // 3, rows), 0, 36),
        "item": words(rows, 20_000_000, 24),
        "tags": lists(8, lambda count: words(count, 50_000, 11)),
        "history": lists(15, lambda count: rng.integers(1, 10**10, count)),
        "age": rng.integers(13, 80, rows),
        "city": words(rows, 3000, 9),
        "price": rng.lognormal(3, 1, rows).round(2),
    }
    pq.write_table(pa.table(columns), path, row_group_size=250_000)


def criteo_input(bench, rows):
    rows = bench.scaled(rows)
    return rows, bench.input(f"criteo-{rows}.tsv", partial(write_criteo, rows=rows))


@case("slots-criteo")
def criteo(bench):
    rows, clicks = criteo_input(bench, 5_000_000)
    ours = feedmill("encode-slots", clicks, "--spec", "criteo")
    return Comparison(f"{rows:,} Criteo rows", [clicks], ours, [peer("slots.with_polars", clicks)], target=2)


@case("slots-criteo-parquet")
def criteo_from_parquet(bench):
    def write(path):
        import pyarrow.parquet as pq

        pq.write_table(criteo_table(rows), path, row_group_size=250_000)

    rows = bench.scaled(2_000_000)
    clicks = bench.input(f"criteo-{rows}.parquet", write)
    ours = feedmill("encode-slots", clicks, "--spec", "criteo")
    peers = [peer("slots.parquet_with_polars", clicks)]
    return Comparison(f"{rows:,} Criteo rows from Parquet", [clicks], ours, peers, target=2)


@case("slots-criteo-json")
def criteo_from_json_lines(bench):
    def write(path):
        import msgspec

        with path.open("wb") as file:
            for batch in criteo_table(rows).to_batches(10_000):
                file.write(msgspec.json.Encoder().encode_lines(batch.to_pylist()))

    rows, tsv = criteo_input(bench, 1_000_000)
    clicks = bench.input(f"criteo-{rows}.jsonl", write)
    ours = feedmill("encode-slots", clicks, "--spec", "criteo")
    from_tsv = Command("feedmill from TSV", feedmill("encode-slots", tsv, "--spec", "criteo").words)
    return Comparison(f"{rows:,} Criteo rows from JSON Lines", [clicks, tsv], ours, [from_tsv], target=0.33)


def shop_input(bench, rows):
    clicks = bench.input(f"shop-{rows}.parquet", partial(write_shop, rows=rows))
    return clicks, bench.input("shop.yaml", lambda path: path.write_text(json.dumps(SHOP_SPEC)))


@case("slots-shop-first")
def shop_first_day(bench):
    rows = bench.scaled(5_000_000)
    clicks, spec = shop_input(bench, rows)
    title = f"{rows:,} Parquet rows with long ids, lists and crosses, fitting a vocabulary and a mean"
    ours = feedmill("encode-slots", clicks, "--spec", spec)
    return Comparison(title, [clicks], ours, [peer("slots.shop_with_polars", clicks)], target=2)


@case("slots-shop-later")
def shop_later_day(bench):
    def first_day(store):
        command = feedmill("encode-slots", shop_input(bench, 5000)[0], "--spec", spec)
        subprocess.run([store if word == OUT else word for word in command.words], check=True, capture_output=True)

    rows = bench.scaled(5_000_000)
    clicks, spec = shop_input(bench, rows)
    ours = feedmill("encode-slots", clicks, "--spec", spec, "--no-reuse", before=first_day)
    title = f"{rows:,} such rows on a later day, when the mean is known and the vocabulary grows"
    return Comparison(title, [clicks], ours, [peer("slots.shop_with_polars", clicks, 3, 1)], target=2.5)


def requests(bench, size, target):
    """Time the median request. Both sides run in feedmill's environment, and give the same arrays."""
    clicks, spec = shop_input(bench, bench.scaled(200_000, least=5000))
    artifact = bench.artifact(clicks.stem, "encode-slots", clicks, "--spec", spec)
    words = [sys.executable, "-m", "benchmarks.requests", artifact, clicks, size]
    ours, plain = (Command(side, [*words, side], times_itself=True) for side in ("feedmill", "python"))
    return Comparison(f"a request of {size} such rows, as dicts", [], ours, [plain], target)


case("slots-request-200")(partial(requests, size=200, target=5))
case("slots-request-1")(partial(requests, size=1, target=None))


@case("slots-generator")
def generator(bench):
    def script(module):
        return bench.input(f"criteo_on_{module}.py", lambda path: path.write_text(GENERATOR.format(module=module)))

    rows, clicks = criteo_input(bench, 400_000)
    ours = feedmill("encode-slots", clicks, "--generator", f"{script('feedmill')}:Criteo")
    paddle = peer("slots.with_paddle", clicks, script("paddle.distributed.fleet"))
    return Comparison(f"{rows:,} Criteo rows through a user's generator", [clicks], ours, [paddle], target=4)
