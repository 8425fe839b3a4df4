"""A table that release 0.1.0 wrote: the keys 0 to 1199 in the slots 0 and 1 by turns, and then a delta of key 0."""

import tarfile
from pathlib import Path

import numpy as np
import pytest

import feedmill

KEYS = np.arange(1200)
VECTORS = np.tile([1.0, 2.0], (1200, 1))


@pytest.fixture
def swap(store):
    with tarfile.open(Path(__file__).with_name("release_0_1_0.tar.xz")) as archive:
        archive.extractall(store.url, filter="data")
    return lambda *source, **settings: feedmill.swap_params(*source, store=store, name="table", **settings)


@pytest.mark.parametrize("mode", ["base", "delta"])
def test_its_first_successor_is_checked(swap, mode):
    with pytest.raises(feedmill.CheckError, match="zero_share"):
        swap((KEYS, KEYS % 2, 0 * VECTORS), mode=mode)
    swap((KEYS, KEYS % 2, 2 * VECTORS), mode=mode)


def test_it_takes_deltas_and_is_compacted(store, swap, served):
    swap(([1], 1, [[3.0, 1.0]]), deletes=([2], 0), mode="delta")
    assert served([0, 1, 2, 3], [0, 1, 0, 1]) == [[2, 1], [3, 1], None, [1, 2]]
    swap(compact=True)
    assert served([0, 1, 2, 3], [0, 1, 0, 1]) == [[2, 1], [3, 1], None, [1, 2]]
    with pytest.raises(feedmill.CheckError, match="No key is left in slot 0"):
        swap(deletes=(np.arange(1200) * 2, 0), mode="delta")
    store.verify("table")
