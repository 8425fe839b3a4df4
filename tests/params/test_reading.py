"""A reader's single lookups, its batches and its counts, against a dict."""

from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import numpy as np
import pytest

import feedmill
from tests.support import flip_a_bit

KEY_KINDS = {
    "feasign": lambda number: (int(number) * 0x9E3779B97F4A7C15 % 2**64, int(number) % 3),
    "text": lambda number: (f"wörd {number}", 0),
}


def columns(keys):
    return [key for key, _ in keys], [slot for _, slot in keys]


@pytest.fixture(params=[("feasign", "float32"), ("text", "float16")], ids=str)
def layered(request, store):
    """A table whose deltas add, replace, delete and bring back keys. Gives it, what it holds, and all its keys."""
    kind, dtype = request.param
    rng = np.random.default_rng(0)
    all_keys = [KEY_KINDS[kind](number) for number in range(12_000)]
    expected = {}
    for mode, count in [("base", 10_000), ("delta", 500), ("delta", 500), ("delta", 500)]:
        keys = [all_keys[number] for number in rng.choice(len(all_keys), count, replace=False)]
        vectors = rng.integers(-100, 100, (count, 3))
        deleted = [all_keys[number] for number in rng.choice(len(all_keys), 400)] if mode == "delta" else []
        deletes = columns(deleted) if deleted else None
        feedmill.swap_params((*columns(keys), vectors), deletes=deletes, mode=mode, dtype=dtype, store=store)
        expected |= dict(zip(keys, vectors.tolist(), strict=True))
        for key in deleted:
            expected.pop(key, None)
    assert store.show("swap_params").stats["deltas"] == 3
    return feedmill.ParamDict(store, "swap_params"), expected, all_keys


def test_one_key_at_a_time(layered):
    table, expected, all_keys = layered
    assert {key: table[key].tolist() for key in all_keys if key in table} == expected
    for key, slot in all_keys[:50]:
        values, found = table.get([key], slot)
        assert values.tolist() == [expected.get((key, slot), [0, 0, 0])]
        assert found.tolist() == [(key, slot) in expected]


def test_batches_give_each_key_once(layered):
    table, expected, _ = layered
    rows = []
    for keys, slots, values in list(table.batches(1000)):
        assert 0 < len(keys) <= 1000
        assert np.array_equal(table.get(keys, slots)[0], values)
        rows += zip(zip(keys, slots.tolist(), strict=True), values.tolist(), strict=True)
    assert sorted(rows) == sorted(expected.items())


def test_batches_stay_with_their_version(store):
    feedmill.swap_params(([1, 2], [[1.0], [1.0]]), store=store)
    feedmill.swap_params(([3], [[1.0]]), mode="delta", store=store)
    table = feedmill.ParamDict(store, "swap_params")
    batches = table.batches(1)
    first = next(batches)
    feedmill.swap_params(([1, 2, 3], [[2.0], [2.0], [2.0]]), store=store)
    table.refresh()
    store.prune(keep=1, days=0)
    rows = [(batch.keys.item(), batch.values.item()) for batch in [first, *batches]]
    assert sorted(rows) == [(1, 1), (2, 1), (3, 1)]


def test_counts(store):
    first = feedmill.swap_params(([1, 2], [[1.0], [2.0]]), store=store)
    table = feedmill.ParamDict(store, "swap_params")

    def look_up(_):
        return table.lookup([1, 2, 7]).version, table.get([7]), table[1], 8 in table

    with ThreadPoolExecutor(4) as pool:
        assert {answers[0] for answers in pool.map(look_up, range(200))} == {first.version}
    damaged = feedmill.swap_params(([1, 2], [[3.0], [4.0]]), store=store)
    flip_a_bit(next(damaged.path.rglob("*.sst")))
    table.refresh()
    table.refresh()

    earliest = datetime.now(UTC)
    counts = table.counts()
    assert (counts.lookups, counts.hits, counts.misses, counts.refresh_errors) == (800, 600, 600, 2)
    assert counts.lookup_seconds > 0
    ages = [(now - first.manifest.created).total_seconds() for now in (earliest, datetime.now(UTC))]
    assert ages[0] <= counts.age_seconds <= ages[1]
