"""Tables of half precision, against numpy's own conversion."""

import msgspec
import numpy as np
import pytest

import feedmill
from feedmill.errors import DataError, SettingsError
from feedmill.params.table.layout import TableLayout
from tests.support import rows_of


def rounded(vectors):
    return np.asarray(vectors, np.float32).astype(np.float16).astype(np.float32)


@pytest.fixture
def load(store):
    return lambda *source, **settings: feedmill.swap_params(*source, **{"store": store, "name": "table", **settings})


def test_every_finite_float16_reads_back_bit_for_bit(store, load):
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    vectors = halves[np.isfinite(halves)].astype(np.float32).reshape(-1, 31)
    keys = np.arange(len(vectors))
    version = load((keys, vectors), dtype="float16")
    table = feedmill.ParamDict(store, "table")
    assert table.get(keys)[0].tobytes() == vectors.tobytes()
    assert np.array([table[key] for key in keys]).tobytes() == vectors.tobytes()
    assert b"".join(value for _, value in rows_of(version)) == vectors.astype("<f2").tobytes()


def test_it_has_half_the_bytes_and_the_statistics_of_its_rounded_values(load):
    rows = np.arange(2000), np.random.default_rng(0).standard_normal((2000, 255)) + 1
    half = load(rows, dtype="float16")
    full = load((rows[0], rounded(rows[1])), name="full")
    half_size, full_size = (sum(file.size for file in version.manifest.files) for version in (half, full))
    assert half_size < 0.55 * full_size
    assert half.manifest.checks == full.manifest.checks


def test_deltas_deletes_and_compaction_keep_the_dtype(load, served):
    load(([1, 2, 3], [1, 1, 2], [[0.1, 0.2, 0.3], [1, 2, 3], [0.7]]), dtype="float16")
    delta = load(([1, 4], 1, [[0.1, 0.2, 0.30001], [4.1, 5.1, 6.1]]), deletes=([2], 1), mode="delta")
    assert (delta.stats["added_keys"], delta.stats["changed_keys"]) == (1, 0)  # Key 1 rounds to what it was.
    first, third, fourth = rounded([[0.1, 0.2, 0.3], [0.7, 0, 0], [4.1, 5.1, 6.1]]).tolist()
    assert served([1, 2, 3, 4], [1, 1, 2, 1]) == [first, None, third, fourth]
    load(compact=True)
    assert served([1, 2, 3, 4], [1, 1, 2, 1]) == [first, None, third, fourth]


def test_what_overflows_is_a_bad_row(swap, served):
    rows = "ant 65519 1\nbee 1 -65520\ncat 1e-9 0.1\n"
    with pytest.raises(DataError, match=r'line 2: expected a number from -65504 to 65504.*but found "-65520"'):
        swap(rows, dtype="float16")
    swap(rows, dtype="float16", max_bad_rows=1)
    assert served(["ant", "bee", "cat"]) == [[65504, 1], None, rounded([0, 0.1]).tolist()]


def test_only_a_base_changes_the_dtype_and_a_reader_follows(store, load):
    load(([1], [[0.1]]))
    table = feedmill.ParamDict(store, "table")
    with pytest.raises(SettingsError, match="A delta cannot change dtype"):
        load(([1], [[0.2]]), mode="delta", dtype="float16")
    load(([1], [[0.1]]), dtype="float16")
    assert table.refresh()
    assert table[1] == rounded(0.1)


def test_a_reader_that_knows_no_dtype_cannot_open_it(load):
    version = load(([1], [[0.1, 0.2]]), dtype="float16")
    with pytest.raises(msgspec.ValidationError, match="layers"):
        msgspec.convert(version.details, TableLayout)  # As such a reader does.


def test_neighbours_are_found_in_it(store, load):
    table = load(([1, 2, 3], [[1, 0.1], [1, 0.2], [-1, 0.3]]), dtype="float16")
    rows = rows_of(feedmill.find_neighbours(table, k=1, store=store))
    assert {row["key"]: row["neighbours"] for row in rows} == {1: [2], 2: [1], 3: [2]}
