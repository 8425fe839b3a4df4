import logging
import random
import shutil
import struct
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import rocksdict

import feedmill
from feedmill.errors import DataError, MissingError, NotCurrentError, SettingsError
from tests.support import flip_a_bit, task_of


@pytest.fixture
def swap(store, write):
    def swap(text, file="vectors", store=store, **settings):
        return feedmill.swap_params(write(file, text), store=store, name="table", **settings)

    return swap


def in_rocksdb(artifact, tmp_path):
    copy = shutil.copytree(artifact.path / "db", tmp_path / artifact.version, dirs_exist_ok=True)
    database = rocksdict.Rdict(
        str(copy), rocksdict.Options(raw_mode=True), access_type=rocksdict.AccessType.read_only()
    )
    return {key: np.frombuffer(value, "<f4").tolist() for key, value in database.items()}


@pytest.mark.parametrize("kind", ["feasign", "text"])
def test_bases_deltas_and_rollbacks_follow_a_dict(store, swap, tmp_path, kind):
    rng = random.Random(0)
    if kind == "feasign":
        keys = [
            (feasign, slot) for feasign in (0, 1, 12, *(rng.getrandbits(64) for _ in range(400))) for slot in (0, 3, 23)
        ]
        written, stored, settings = "{0[0]} {0[1]}".format, lambda key: struct.pack(">QI", *key), {"format": "slotted"}
    else:
        keys = [f"{'wörd' * rng.randrange(40)}#{number}" for number in range(1200)]
        written, stored, settings = str, str.encode, {}
    tables = []
    for step in range(14):
        if len(tables) > 1 and rng.random() < 0.25:
            store.rollback("table")
            artifact = store.promote("table")
            tables.pop()
        else:
            mode = "delta" if step % 6 else "base"
            rows = [
                (rng.choice(keys), [rng.randrange(-99, 99) / 8 for _ in range(3)])
                for _ in range(900 if mode == "base" else 90)
            ]
            artifact = swap("".join(f"{written(key)} {a} {b} {c}\n" for key, (a, b, c) in rows), mode=mode, **settings)
            tables.append((tables[-1] if mode == "delta" else {}) | dict(rows))
            assert artifact.stats["repeated_keys"] == len(rows) - len(dict(rows))
        reader = feedmill.ParamDict(store, "table")
        values, found = reader.get(*zip(*keys, strict=True)) if kind == "feasign" else reader.get(keys)
        assert values.tolist() == [tables[-1].get(key, [0, 0, 0]) for key in keys]
        assert (found.tolist(), len(reader)) == ([key in tables[-1] for key in keys], len(tables[-1]))
        assert in_rocksdb(artifact, tmp_path) == {stored(key): vector for key, vector in tables[-1].items()}


def test_a_table_of_several_files_of_wide_vectors(store, tmp_path):
    vectors = np.random.default_rng(0).standard_normal((2500, 4100), np.float32)
    table = pa.table(
        {"key": np.arange(2500)[::-1] * 7, "vector": pa.FixedSizeListArray.from_arrays(vectors.ravel(), 4100)}
    )
    pq.write_table(table, tmp_path / "vectors.parquet")
    artifact = feedmill.swap_params(tmp_path / "vectors.parquet", store=store, name="table")
    assert len(list(artifact.path.glob("db/*.sst"))) == 2
    assert np.array_equal(feedmill.ParamDict(store, "table").get(table["key"].to_numpy())[0], vectors)


def test_a_delta_links_to_its_base_and_copies_nothing(swap):
    base, delta = swap("1 1 1\n2 2 2\n"), swap("2 5 5\n3 3 3\n", mode="delta")
    inherited = [file for file in delta.manifest.files if file.origin]
    assert len(inherited) == 2
    assert all((delta.path / file.path).samefile(base.path / file.origin.path) for file in inherited)
    assert (delta.stats["added_keys"], delta.stats["updated_keys"]) == (1, 1)


def test_racing_deltas_all_land(store, swap):
    swap("0 0 0\n")
    with ThreadPoolExecutor(5) as pool:
        list(pool.map(lambda key: swap(f"{key} {key} 1\n", f"delta {key}", mode="delta"), range(1, 6)))
    assert feedmill.ParamDict(store, "table").get(range(6))[0][:, 0].tolist() == [0, 1, 2, 3, 4, 5]


def test_a_delta_fails_if_its_base_is_replaced_while_it_runs(store, swap, caplog):
    swap("1 1 1\n")
    pending = ["1 2 2\n"]

    def replace_base_midway(record):
        if pending and record.getMessage().startswith("Writing the table"):
            swap(pending.pop(), "new base")
        return True

    caplog.set_level("INFO", "feedmill")
    progress = logging.getLogger("feedmill.runtime.workers")
    progress.addFilter(replace_base_midway)
    try:
        with pytest.raises(NotCurrentError, match="was replaced while this delta ran"):
            swap("1 3 3\n", mode="delta")
    finally:
        progress.removeFilter(replace_base_midway)
    assert feedmill.ParamDict(store, "table")[1].tolist() == [2, 2]


def test_a_delta_needs_a_base_and_must_become_current(store, swap):
    with pytest.raises(MissingError, match="no base"):
        swap("1 1 1\n", mode="delta")
    swap("1 1 1\n", store=feedmill.Store(store.url, task_of(day=2)))
    with pytest.raises(NotCurrentError, match="later run"):
        swap("2 2 2\n", mode="delta", store=feedmill.Store(store.url, task_of(day=1)))
    assert len(store.ls("table")) == 1


def test_integers_are_feasigns_only_if_all_keys_are(store, swap):
    swap("-1 1 1\n9223372036854775808 2 2\n")
    table = feedmill.ParamDict(store, "table")
    assert table.get([2**64 - 1, -1, -(2**63), 5])[0][:, 0].tolist() == [1, 1, 2, 0]
    assert (table[-1].tolist(), (-1, 7) in table, table.get([])[0].shape) == ([1, 1], False, (0, 2))
    for wrong in (["-1"], [1.0], [2**64], 5):
        with pytest.raises(TypeError):
            table.get(wrong)
    swap(b'3 2\n7 1 1 \n007 2 2 \n"\xff 3 3 \n', key_kind="text")
    assert table.refresh()
    assert table.get(["7", "007", b'"\xff', ""])[0][:, 0].tolist() == [1, 2, 3, 0]
    with pytest.raises(TypeError):
        table.get([7])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no rows"),
        ("1 1 1\n2 2\n3 3 3\n", "line 2: expected a key and 2 values"),
        ("1 1 1\n2 nan 2\n", 'line 2: .* found "nan"'),
        ("1 1 1\n2 2 1e39\n", 'line 2: .* found "1e39"'),
        ("3 2\n1 1 1\n2 2 2\n", "announces 3 rows, but the file has 2"),
        ("1 1 1 1\n2 2 2 2\n", "set dim=3"),
        ("1 1 1\nx 2 2\n", "set key_kind='text'"),
        ("1 1 1\n", "1 keys in place of 3.*max_shrink"),
    ],
)
def test_a_doubtful_base_is_refused_and_the_old_one_keeps_serving(store, swap, text, message):
    served = swap("1 1 1\n2 2 2\n3 3 3\n")
    with pytest.raises(DataError, match=message):
        swap(text)
    assert feedmill.ParamDict(store, "table").version == served.version


def test_a_base_replaces_a_damaged_table(store, swap):
    flip_a_bit(swap("1 1 1\n").path / "_manifest.json", 40)
    swap("1 2 2\n")
    assert feedmill.ParamDict(store, "table")[1].tolist() == [2, 2]


def test_a_first_line_that_could_be_either_needs_the_header_setting(swap):
    with pytest.raises(SettingsError, match="Set header"):
        swap("1 1\n7 0.5\n")
    assert [swap("1 1\n7 0.5\n", header=header).stats["keys"] for header in (True, False)] == [1, 2]


def test_parquet_rows_are_checked_too(store, tmp_path):
    rows = {"key": ["a", None, "c", "d", "e"], "vector": [[1.0, 2.0], [1.0, 2.0], [1.0], [1.0, None], [3.0, 4.0]]}
    pq.write_table(pa.table(rows), tmp_path / "vectors.parquet")
    with pytest.raises(DataError, match=r"vectors\.parquet line 2: the key is empty"):
        feedmill.swap_params(tmp_path / "vectors.parquet", store=store)
    feedmill.swap_params(tmp_path / "vectors.parquet", max_bad_rows=3, store=store, name="table")
    assert feedmill.ParamDict(store, "table").get(list("ace"))[0].tolist() == [[1, 2], [0, 0], [3, 4]]
    with store.publish("twice") as draft:
        pq.write_table(pa.table({"key": [5, 5], "vector": [[1.0], [2.0]]}), draft.path / "part.parquet")
    with pytest.raises(DataError, match='key "5" more than once'):
        feedmill.swap_params(draft.reference, store=store)


def test_a_live_reader_never_mixes_versions(store, swap):
    def version(number):
        return swap("".join(f"{key} {number} {number}\n" for key in range(500)))

    first, stop = version(0), threading.Event()
    table, pinned = feedmill.ParamDict(store, "table"), feedmill.ParamDict(store, f"table@{first.version}")

    def read():
        answers = set()
        while not stop.wait(0.001):
            answers.add(tuple(np.unique(table.get(np.arange(500))[0])))
        return answers

    with ThreadPoolExecutor(1) as pool:
        reading = pool.submit(read)
        try:
            for number in range(1, 8):
                version(number)
                assert (table.refresh(), pinned.refresh()) == (True, False)
        finally:
            stop.set()
    assert {len(answer) for answer in reading.result()} == {1}
    assert (table[0][0], pinned[0][0]) == (7, 0)


def test_a_reader_keeps_serving_when_the_new_version_is_damaged_or_the_store_is_gone(store, swap, caplog):
    swap("1 1 1\n")
    table = feedmill.ParamDict(store, "table")
    flip_a_bit(next(swap("1 2 2\n").path.glob("db/*.sst")), 30)
    assert not table.refresh()
    assert "damaged" in caplog.text
    shutil.rmtree(store.url)
    assert (table.refresh(), table[1].tolist()) == (False, [1, 1])
