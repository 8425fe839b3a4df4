"""``feasign slot v...`` text into a key-value store, and lookups from there into a matrix."""

import time
from operator import itemgetter

import numpy as np

KEY = np.dtype(">u8,>u4")
WARMING_BATCH = 100_000


def sorted_rows(source):
    """Yield batches of keys and of values, as bytes, in the order of the keys."""
    import polars as pl

    with open(source) as file:
        dim = len(file.readline().split()) - 2
    schema = {"feasign": pl.UInt64, "slot": pl.UInt32} | {str(column): pl.Float32 for column in range(dim)}
    table = pl.read_csv(source, has_header=False, separator=" ", quote_char=None, schema=schema)
    keys = np.empty(len(table), KEY)
    keys["f0"], keys["f1"] = table["feasign"].to_numpy(), table["slot"].to_numpy()
    values = table.drop("feasign", "slot").to_numpy(order="c").view(f"V{4 * dim}").ravel()
    order = np.argsort(table["feasign"].to_numpy())
    for at in range(0, len(order), 10_000):
        rows = order[at : at + 10_000]
        yield keys.view("V12").take(rows).tolist(), values.take(rows).tolist()


def params_lmdb(source, out):
    import lmdb

    with lmdb.open(str(out), map_size=1 << 36) as db, db.begin(write=True) as transaction:
        for keys, values in sorted_rows(source):
            transaction.cursor().putmulti(zip(keys, values, strict=False), append=True)


def rocksdict_options():
    import rocksdict

    options = rocksdict.Options(raw_mode=True)
    options.set_compression_type(rocksdict.DBCompressionType.none())
    return options


def params_rocksdict(source, out):
    import rocksdict

    writer = rocksdict.SstFileWriter(rocksdict_options())
    writer.open(str(out / "table.tmp"))
    for keys, values in sorted_rows(source):
        for key, value in zip(keys, values, strict=False):
            writer[key] = value
    writer.finish()
    move = rocksdict.IngestExternalFileOptions()
    move.set_move_files(True)
    db = rocksdict.Rdict(str(out), rocksdict_options())
    db.ingest_external_file([str(out / "table.tmp")], move)
    db.close()


def time_lookups(get, queries, batch):
    """Print the median seconds that ``get(feasigns, slots)`` takes, after other keys have warmed the store."""
    feasigns, slots = np.load(queries)
    half, seconds = len(feasigns) // 2, []
    for at in range(0, half, WARMING_BATCH):
        stop = min(at + WARMING_BATCH, half)
        get(feasigns[at:stop], slots[at:stop])
    for at in range(half, len(feasigns), batch):
        started = time.perf_counter()
        matrix = get(feasigns[at : at + batch], slots[at : at + batch])
        seconds.append(time.perf_counter() - started)
        assert len(matrix) == len(feasigns[at : at + batch])
        assert matrix.any(axis=1).all()
    print(np.median(seconds))


def key_bytes(feasigns, slots):
    keys = np.empty(len(feasigns), KEY)
    keys["f0"], keys["f1"] = feasigns, slots
    return keys.view("V12").tolist()


def lmdb_getmulti(store, out, queries, batch):
    import lmdb

    with lmdb.open(str(store), readonly=True, lock=False) as db, db.begin() as transaction:
        cursor = transaction.cursor()

        def get(feasigns, slots):
            values = map(itemgetter(1), cursor.getmulti(key_bytes(feasigns, slots)))
            return np.frombuffer(b"".join(values), np.float32).reshape(len(feasigns), -1)

        time_lookups(get, queries, int(batch))


def rocksdict_get(store, out, queries, batch):
    import rocksdict

    options = rocksdict_options()
    options.set_allow_mmap_reads(True)
    db = rocksdict.Rdict(str(store), options, {"default": options}, rocksdict.AccessType.read_only())

    def get(feasigns, slots):
        return np.frombuffer(b"".join(db.get(key_bytes(feasigns, slots))), np.float32).reshape(len(feasigns), -1)

    time_lookups(get, queries, int(batch))
