"""What deltas cost in space, and what is left of a deleted key."""

import struct
from pathlib import Path

import numpy as np
import pytest

import feedmill
from feedmill.errors import MissingError
from feedmill.params.table.sample import SAMPLE_ROW
from feedmill.store.storage import space_of
from tests.params.support import in_rocksdb


def size_of(artifact):
    return sum(file.size for file in artifact.manifest.files)


def assert_a_day_of_deltas_fits(store, count=100_000, dim=16):
    rng = np.random.default_rng(0)
    keys = rng.integers(0, 2**63, count)
    vectors = rng.standard_normal((count, dim), np.float32)
    table_bytes = size_of(feedmill.swap_params((keys, vectors), store=store, name="table"))
    for _ in range(144):
        rows = rng.choice(count, count // 100, replace=False)
        vectors[rows] = rng.standard_normal((len(rows), dim))
        delta = feedmill.swap_params((keys[rows], vectors[rows]), store=store, name="table", mode="delta")
        assert size_of(delta) <= 2.5 * count * (12 + 4 * dim)
        assert delta.stats["deltas"] <= 16
    with feedmill.ParamDict(store, "table") as table:
        assert np.array_equal(table.get(keys)[0], vectors)
    ratio = space_of(store.storage.files("table").values()) / table_bytes
    print(f"A day takes {ratio:.2f} times the table.")
    assert ratio <= 6


def test_a_day_of_144_deltas_takes_at_most_six_times_the_table(store):
    assert_a_day_of_deltas_fits(store)


@pytest.mark.services
def test_on_object_storage_too(s3_store):
    assert_a_day_of_deltas_fits(s3_store)


def all_bytes(folder):
    return b"".join(path.read_bytes() for path in Path(folder).rglob("*") if path.is_file())


@pytest.mark.parametrize("in_one_run", [True, False])
@pytest.mark.parametrize("kind", ["feasign", "text"])
def test_compact_leaves_no_byte_of_a_deleted_key(store, kind, in_one_run):
    def swap(source, **settings):
        return feedmill.swap_params(source, store=store, name="table", **settings)

    rng = np.random.default_rng(0)
    # Hers is the first key, which the manifest and RocksDB both note, and she has the largest value and norm.
    numbers = np.sort(rng.integers(2**60, 2**62, 900))
    keys = numbers if kind == "feasign" else np.array(["Ada Lind", *(f"Z{number}" for number in numbers[1:])])
    vectors = rng.standard_normal((900, 8), np.float32)
    hers = 9 * rng.standard_normal((2, 8), np.float32)
    vectors[0] = hers[0]
    base = swap((keys, vectors))
    swap((keys[:1], hers[1:]), mode="delta")
    sampled = np.load(base.path / "_sample.npy")[0]
    assert sampled.dtype == SAMPLE_ROW

    stored_key = struct.pack(">Q", numbers[0]) if kind == "feasign" else b"Ada Lind"
    traces = [stored_key, b"%d" % int.from_bytes(stored_key, "big"), *(value.tobytes() for value in hers.ravel())]
    traces += [sampled[field].tobytes() for field in SAMPLE_ROW.names] + [repr(float(sampled["norm"])).encode()]
    assert all(trace in all_bytes(store.url) for trace in traces)
    if in_one_run:
        compacted = swap([], deletes=keys[:1], mode="delta", compact=True)
    else:
        swap([], deletes=keys[:1], mode="delta")
        compacted = swap(None, compact=True)
    store.prune(keep=1, days=0)
    assert not [trace for trace in traces if trace in all_bytes(store.url)]
    assert (compacted.stats["keys"], compacted.stats["deltas"], len(in_rocksdb(compacted))) == (899, 0, 899)
    assert np.array_equal(feedmill.ParamDict(store, "table").get(keys)[0][1:], vectors[1:])


def test_compact_needs_a_table_and_may_leave_an_empty_one(store, swap, served):
    def compact(**settings):
        return feedmill.swap_params(compact=True, store=store, name="table", **settings)

    with pytest.raises(MissingError, match="no base"):
        compact()
    swap("1 1 1\n")
    first = compact()
    assert compact().version == first.version
    feedmill.swap_params([], deletes=[1], mode="delta", max_shrink=1, store=store, name="table")
    emptied = compact()
    assert (emptied.details["layers"], compact(reuse=False).version) == ([], emptied.version)
    swap("2 2 2\n", mode="delta", compact=True)
    assert served([1, 2]) == [None, [2, 2]]
