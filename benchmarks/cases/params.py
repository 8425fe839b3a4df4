"""Parameter tables: loads beside LMDB and rocksdict, lookups beside theirs, and a delta beside a base."""

import os
import shutil
import subprocess
import sys
from functools import partial

from benchmarks.harness import CHECKOUT, OUT, PEER_PYTHON, Command, Comparison, case, feedmill, peer

ROWS = 10_000_000
DIM = 16
QUERIES = 2_000_000

LOOK_UP = """
import sys, feedmill
from benchmarks.peers.params import time_lookups
table = feedmill.ParamDict(sys.argv[1], "swap_params")
time_lookups(lambda feasigns, slots: table.get(feasigns, slots)[0], sys.argv[2], int(sys.argv[3]))
"""
LOOK_UP_ONE = """
import sys, time, feedmill, numpy as np
table = feedmill.ParamDict(sys.argv[1], "swap_params")
seconds = []
for key in zip(*np.load(sys.argv[2])[:, :100_000].tolist()):
    started = time.perf_counter()
    table[key]
    seconds.append(time.perf_counter() - started)
print(np.median(seconds))
"""
# A base and a delta of two rows pay for the start-up.
SWAP = """
import sys, time, feedmill
source, mode, store = sys.argv[1:]
for warming, value in (("base", 1), ("delta", 2)):
    with open(f"{store}/{warming}", "w") as file:
        file.write(f"1 1 {value}\\n2 1 {value}\\n")
    feedmill.swap_params(file.name, format="slotted", mode=warming, store=store, name="warming")
started = time.perf_counter()
feedmill.swap_params(source, format="slotted", mode=mode, store=store)
print(time.perf_counter() - started)
"""


def keys_of(rows):
    """Return a base's feasigns and slots, and the generator that goes on to make its vectors."""
    import numpy as np

    rng = np.random.default_rng(0)
    feasigns = rng.integers(0, 2**64, rows, dtype=np.uint64)
    slots = rng.integers(0, 400, rows, dtype=np.uint32)
    return feasigns, slots, rng


def write_vectors(path, keys, rng, dim):
    import pyarrow as pa
    import pyarrow.csv

    columns = list(keys)
    for _ in range(dim):
        values = rng.standard_normal(len(keys[0])) * 0.1
        columns.append(values.round(6).astype("float32"))
    options = pyarrow.csv.WriteOptions(include_header=False, delimiter=" ", quoting_style="none")
    pyarrow.csv.write_csv(pa.table({str(number): column for number, column in enumerate(columns)}), path, options)


def base_file(bench, rows=ROWS, dim=DIM):
    def write(path):
        *keys, rng = keys_of(bench.scaled(rows))
        write_vectors(path, keys, rng, dim)

    return bench.input(f"vectors-{bench.scaled(rows)}x{dim}.txt", write)


def delta_file(bench, number):
    """Return a file of new vectors for a random 1% of the base's keys."""

    def write(path):
        import numpy as np

        feasigns, slots, _ = keys_of(bench.scaled(ROWS))
        rng = np.random.default_rng(1 + number)
        rows = rng.choice(len(feasigns), max(1, len(feasigns) // 100), replace=False)
        write_vectors(path, [feasigns[rows], slots[rows]], rng, DIM)

    return bench.input(f"vectors-{bench.scaled(ROWS)}x{DIM}-delta-{number}.txt", write)


def our_store(bench, deltas, dtype="float32"):
    """Return a store that holds the base and that many deltas."""
    mode = "delta" if deltas else "base"
    earlier = our_store(bench, 0, dtype) if deltas else None
    sources = [delta_file(bench, number) for number in range(deltas)] or [base_file(bench)]

    def load(path):
        if earlier:
            link_copy(earlier, path)
        for source in sources:
            words = feedmill("swap-params", source, "--format", "slotted", "--mode", mode, "--dtype", dtype).words
            subprocess.check_output([str(word).replace(OUT, str(path)) for word in words], stderr=subprocess.DEVNULL)

    return bench.input(f"vectors-{bench.scaled(ROWS)}-and-{deltas}-deltas-{dtype}.store", load)


def link_copy(store, out):
    shutil.copytree(store, out, copy_function=os.link, dirs_exist_ok=True)


def peer_store(bench, tool, family="params"):
    source = base_file(bench)

    def load(path):
        path.mkdir()
        subprocess.check_call(
            [PEER_PYTHON, "-m", "benchmarks.peers", f"{family}.params_{tool}", source, path], cwd=CHECKOUT
        )

    return bench.input(f"vectors-{bench.scaled(ROWS)}.{tool}", load)


def disk_of(raw_bytes, store):
    newest = max(store.glob("swap_params/versions/*"), key=lambda folder: folder.stat().st_mtime)
    stored_bytes = sum(file.stat().st_size for file in newest.rglob("*") if file.is_file())
    return f"disk {stored_bytes / raw_bytes:.2f}x raw"


def load(bench, rows, dim, target, *options):
    """Compare loading a base from text."""
    source = base_file(bench, rows, dim)
    rows = bench.scaled(rows)
    raw_bytes = rows * (12 + 4 * dim)
    ours = feedmill("swap-params", source, "--format", "slotted", *options, after=partial(disk_of, raw_bytes))
    peers = [peer("params.params_lmdb", source), peer("params.params_rocksdict", source)]
    return Comparison(f"{rows:,} x {dim} from text {' '.join(options)}".strip(), [source], ours, peers, target)


case("params-load")(lambda bench: load(bench, ROWS, DIM, 2))
case("params-load-spilled")(lambda bench: load(bench, ROWS, DIM, None, "--memory", "76MB"))
case("params-load-wide")(lambda bench: load(bench, 400_000, 256, None))


def queries_file(bench):
    """Return the feasigns and slots of random keys of the base."""

    def write_queries(path):
        import numpy as np

        feasigns, slots, rng = keys_of(bench.scaled(ROWS))
        rows = rng.integers(0, len(feasigns), bench.scaled(QUERIES))
        np.save(path, np.array([feasigns[rows], slots[rows]]))

    return bench.input(f"queries-{bench.scaled(ROWS)}.npy", write_queries)


def lookups(bench, batch, deltas, dtype="float32"):
    """Compare batches of random lookups. The peers read their base of float32 alone, which is their best case."""
    queries = queries_file(bench)
    store = our_store(bench, deltas, dtype)
    lmdb = peer_store(bench, "lmdb")
    rocksdb = peer_store(bench, "rocksdict")
    ours = Command("feedmill", [sys.executable, "-c", LOOK_UP, store, queries, batch], times_itself=True)
    peers = [
        peer("params.lmdb_getmulti", lmdb, queries, batch, times_itself=True),
        peer("params.rocksdict_get", rocksdb, queries, batch, times_itself=True),
    ]
    title = f"{batch:,} random keys of {bench.scaled(ROWS):,}"
    if deltas:
        title += f", after {deltas} deltas"
    if dtype != "float32":
        title += f", stored as {dtype}"
    return Comparison(title, [store, lmdb, rocksdb], ours, peers, 10 if deltas else 15)


for batch in (10_000, 1000):
    case(f"params-get-{batch}")(partial(lookups, batch=batch, deltas=0))
    case(f"params-get-{batch}-after-deltas")(partial(lookups, batch=batch, deltas=10))
    case(f"params-get-{batch}-float16")(partial(lookups, batch=batch, deltas=0, dtype="float16"))


@case("params-get-one")
def one_key(bench):
    store = our_store(bench, 0)
    ours = Command("feedmill", [sys.executable, "-c", LOOK_UP_ONE, store, queries_file(bench)], times_itself=True)
    return Comparison(f"one random key of {bench.scaled(ROWS):,}, as table[feasign, slot]", [store], ours)


@case("params-delta")
def delta(bench):
    """Compare a delta with loading the whole base again."""
    base = base_file(bench)
    source = delta_file(bench, 0)
    store = our_store(bench, 0)
    swap = [sys.executable, "-c", SWAP]
    ours = Command("feedmill", [*swap, source, "delta", OUT], partial(link_copy, store), times_itself=True)
    base_load = Command("feedmill's base load", [*swap, base, "base", OUT], times_itself=True)
    return Comparison(f"a 1% delta on {bench.scaled(ROWS):,} rows", [base, source, store], ours, [base_load], 10)
