"""Tables against a dict, through ParamDict and through RocksDB itself."""

import random
import shutil
import struct

import numpy as np
import pytest

import feedmill
from feedmill.params.table import compaction, layer_writer
from tests.params.support import in_rocksdb, linked_database
from tests.support import output_of


class Feasigns:
    settings = (("format", "slotted"),)

    def __init__(self, rng):
        feasigns = (0, 1, 12, 2**64 - 1, *(rng.getrandbits(rng.choice([9, 64])) for _ in range(400)))
        self.keys = sorted({(feasign, slot) for feasign in feasigns for slot in (0, 3, 23)})

    def width(self, key):
        return {0: 3, 3: 1, 23: 2}[key[1]]

    def written(self, key):
        return "{} {}".format(*key)

    def stored(self, key):
        return struct.pack(">QI", *key)

    def get(self, table):
        return table.get(*zip(*self.keys, strict=True))


class Texts:
    settings = (("key_kind", "text"),)

    def __init__(self, rng):
        letters = ["wörd" * 9, "a", "b", "\0", "#"]
        self.keys = sorted({"".join(rng.choices(letters, k=rng.randint(1, 12))) for _ in range(1500)})

    def width(self, key):
        return 3

    def written(self, key):
        return key

    def stored(self, key):
        return key.encode()

    def get(self, table):
        return table.get(self.keys)


def swap_at_random(swap, write, rng, kind, mode, before, row_count):
    """Swap in random rows, and random deletes with a delta. Returns the expected table and the stats."""
    keys = rng.choices(kind.keys, k=row_count)
    rows = [(key, [rng.randrange(-1, 2) / 8 for _ in range(kind.width(key))]) for key in keys]
    deleted = rng.sample(kind.keys, rng.choice([0, 3, 30]) if mode == "delta" else 0)
    deletes = write("deletes", "\n".join(map(kind.written, deleted))) if deleted else None
    text = "".join(f"{kind.written(key)} {' '.join(map(str, vector))}\n" for key, vector in rows)
    stats = swap(text, mode=mode, deletes=deletes, **dict(kind.settings)).stats

    after = dict(before) if mode == "delta" else {}
    after.update(rows)
    for key in deleted:
        after.pop(key, None)
    assert stats["added_keys"] == len(after.keys() - before.keys())
    assert stats["changed_keys"] == len([key for key in after.keys() & before.keys() if after[key] != before[key]])
    assert stats["removed_keys"] == len(before.keys() - after.keys())
    assert stats["repeated_keys"] == len(rows) - len(dict(rows))
    return after, stats


def assert_holds(reader, artifact, kind, expected):
    values, found = kind.get(reader)
    assert values.tolist() == [[*expected.get(key, []), 0, 0, 0][:3] for key in kind.keys]
    assert (found.tolist(), len(reader)) == ([key in expected for key in kind.keys], len(expected))
    assert in_rocksdb(artifact) == {kind.stored(key): vector for key, vector in expected.items()}
    norms = sorted(np.linalg.norm(vector) for vector in expected.values())
    assert sum(artifact.details["norms"]["counts"]) == len(norms)
    assert artifact.details["norms"]["median"] == pytest.approx(norms[len(norms) // 2])


@pytest.mark.parametrize("key_class", [Feasigns, Texts])
def test_bases_deltas_deletes_rollbacks_and_prunes_follow_a_dict(store, swap, write, monkeypatch, key_class):
    monkeypatch.setattr(compaction, "MAX_DELTAS", 3)
    monkeypatch.setattr(compaction, "_MIN_RECLAIMED_BYTES", 20_000)
    rng = random.Random(0)
    kind = key_class(rng)
    tables = []
    reader = None
    done = set()
    for step in range(32):
        action = rng.choice(["delta"] * 5 + ["rollback", "prune"]) if step % 20 else "base"
        if action == "rollback" and len(tables) > 1:
            store.rollback("table")
            store.promote("table")
            tables.pop()
        elif action == "prune":
            store.prune(keep=1, days=0)
            del tables[:-1]
        else:
            row_count = 1500
            if action != "base":
                action = "delta"
                row_count = 600 if step % 10 > 7 else 8
            table, stats = swap_at_random(swap, write, rng, kind, action, tables[-1] if tables else {}, row_count)
            tables.append(table)
            assert stats["deltas"] <= 3
            if stats["compacted"]:
                action = f"compaction to {min(stats['deltas'], 1)}"
        done.add(action)
        if reader is None:
            reader = feedmill.ParamDict(store, "table")
        reader.refresh()
        assert_holds(reader, store.verify("table"), kind, tables[-1])
    assert done == {"base", "delta", "rollback", "prune", "compaction to 0", "compaction to 1"}


@pytest.mark.parametrize("kind", ["feasign", "text"])
def test_a_table_ten_times_memory_spills_and_has_the_same_rows(store, caplog, monkeypatch, kind):
    monkeypatch.setattr(layer_writer, "_ROWS_WORTH_SUBPROCESSES", 50_000)
    caplog.set_level("INFO", "feedmill")
    rng = np.random.default_rng(0)
    # Ascending keys, then random ones, then one key many times.
    numbers = np.concatenate([np.arange(50_000), rng.integers(0, 200_000, 80_000), np.full(20_000, 7)])
    vectors = rng.standard_normal((len(numbers), 64), np.float32)

    def keys(numbers):
        return numbers if kind == "feasign" else [f"a long shared prefix {number}" for number in numbers]

    def swap(numbers, vectors, **settings):
        return feedmill.swap_params((keys(numbers), vectors), store=store, name="table", memory="3MB", **settings)

    base = swap(numbers, vectors, threads=2)
    assert "spilling" in caplog.text
    expected = np.zeros((200_000, 64), np.float32)
    expected[numbers] = vectors
    assert base.stats["repeated_keys"] == len(numbers) - len(set(numbers.tolist()))
    table = feedmill.ParamDict(store, "table")
    assert np.array_equal(table.get(keys(np.arange(200_000)))[0], expected)
    expected[:60_000] = vectors[-60_000:]
    expected[60_000:70_000] = 0
    gone = np.array(keys(np.arange(60_000, 70_000)))
    delta = swap(np.arange(60_000), vectors[-60_000:], mode="delta", deletes=gone, compact=True, threads=2)
    assert (delta.stats["compacted"], delta.stats["deltas"]) == (1, 0)
    assert table.refresh()
    assert np.array_equal(table.get(keys(np.arange(200_000)))[0], expected)


def test_the_changes_of_a_large_base_are_estimated(store):
    vectors = np.ones((50_000, 1))
    feedmill.swap_params((np.arange(50_000), vectors), store=store)
    vectors[:20_000] = 2
    base = feedmill.swap_params((np.arange(10_000, 60_000), vectors), store=store)
    assert base.details["changes_estimated"]
    changes = [base.stats[f"{what}_keys"] for what in ("added", "changed", "removed")]
    assert changes == pytest.approx([10_000, 20_000, 10_000], rel=0.1)


@pytest.mark.skipif(not shutil.which("ldb"), reason="ldb is not installed: it is in Debian's rocksdb-tools")
def test_ldb_reads_a_version(swap, write):
    swap("1 2 0.5\n3 4 1\n-1 7 2\n", format="slotted")
    delta = swap("1 2 -2\n", format="slotted", mode="delta", deletes=write("deletes", "3 4\n"))
    with linked_database(delta) as folder:
        printed = output_of("ldb", f"--db={folder}", "--ignore_unknown_options", "--hex", "scan")
    rows = [line.split() for line in printed.splitlines()]
    assert [(row[0], row[-1]) for row in rows] == [
        ("0x000000000000000100000002", "0x000000C0"),
        ("0xFFFFFFFFFFFFFFFF00000007", "0x00000040"),
    ]
    delta.verify()
