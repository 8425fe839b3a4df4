"""Dumps of each of Paddle's accessors.

Paddle 2.6.2's parameter server wrote those in ``paddle_dumps``, after 30 steps of a small model with embedx_dim=4.
Beside each is what a worker then pulled for its keys. Dymf trains only on a GPU, so its dump has only new keys.
"""

import json
from pathlib import Path

import numpy as np
import pytest

import feedmill
from feedmill.errors import AmbiguousInputError, DataError, SettingsError
from tests.support import SAMPLES

DUMPS = Path(__file__).with_name("paddle_dumps")
SPARSE_ADAM = {"accessor": "sparse", "embed_state": 4, "embedx_state": 10}
# As common it has 3 shows and 1 click. As double it has 3 of each.
COMMON_OR_DOUBLE = "7 0 0 3 3 1 0 0\n"


def dump(accessor):
    return (DUMPS / f"{accessor}.txt").read_text()


@pytest.fixture
def load(swap):
    return lambda text, **settings: swap(text, **{"format": "paddle", "embedx_dim": 4, **settings})


@pytest.mark.parametrize(("accessor", "settings"), [("common", {}), ("double", {}), ("sparse", SPARSE_ADAM)])
def test_a_table_answers_as_paddles_server_did(load, served, accessor, settings):
    table = load(dump(accessor), **settings)
    pulled = json.loads((DUMPS / f"{accessor}.pulled.json").read_text())
    # A dump has six digits.
    np.testing.assert_allclose(served([int(key) for key in pulled]), list(pulled.values()), rtol=1e-5)
    assert table.details["accessor"] == accessor


def test_dymf_has_embeddings_of_several_lengths(load, served):
    trained = "1 0 2.5 9 2 0.5 0.1 7 4 0.3 1 2 3 4\n2 0 2.5 9 2 -0.5 0.1 8 2 0.3 5 6\n"
    assert load(dump("dymf") + trained).details["accessor"] == "dymf"
    assert served([1, 2]) == [[9, 2, 0.5, 1, 2, 3, 4], [9, 2, -0.5, 5, 6, 0, 0]]
    assert served([152440531369162767]) == [[0, 0, np.float32(-4.787e-05), 0, 0, 0, 0]]

    adam = "2 0 2.5 9 2 0.5 0 0 0.9 0.99 8 2 0 0 0 0 0.9 0.99 7 8\n"
    load(adam, mode="delta", embed_state=4, embedx_state=10)
    assert served([2]) == [[9, 2, 0.5, 7, 8, 0, 0]]
    with pytest.raises(DataError, match=r'line 1: expected 9 or 13 fields.*embedx_dim=3.*accessor="dymf"'):
        load(trained, embedx_dim=3, accessor="dymf")


def test_rows_that_fit_two_accessors_ask(load, served):
    with pytest.raises(AmbiguousInputError, match='Set accessor="common" or accessor="double"'):
        load(COMMON_OR_DOUBLE)
    load(COMMON_OR_DOUBLE, accessor="common")
    assert served([7]) == [[3, 1, 0, 0, 0, 0, 0]]


def test_rows_that_no_accessor_writes_ask(load):
    with pytest.raises(AmbiguousInputError, match="which of Paddle's accessors"):
        load("7 0.5 0.25 -1 0.5 2 0.1 0.3\n")


def test_other_files_and_the_base_settle_a_doubtful_file(store, write, load, served):
    doubtful = "7 0 0 3 1 0.5 0 0\n"
    write("dump/part-0", doubtful)
    folder = write("dump/part-1", dump("double")).parent
    feedmill.swap_params(folder, format="paddle", embedx_dim=4, store=store, name="table")
    assert served([7]) == [[3, 1, 0.5, 0, 0, 0, 0]]
    load(doubtful.replace("0.5", "0.25"), mode="delta")
    assert served([7]) == [[3, 1, 0.25, 0, 0, 0, 0]]


def test_a_bad_row_does_not_hide_the_accessor(load):
    table = load("1 2 3\nwhat 0 x 1 0 0.5 0.1 7\n" + dump("double"), max_bad_rows=2, header=False)
    assert (table.details["accessor"], table.stats["keys"]) == ("double", 12)


def test_a_delta_to_a_sparse_table_is_sparse(load, served):
    load("1 3 0 0.5 9 2 0.5 0.1 1 2 3 4 0.3\n", accessor="sparse")
    load("2 3 0 0.5 9 2 -0.5 0.1\n", mode="delta")
    assert served([1, 2]) == [[0.5, 1, 2, 3, 4], [-0.5, 0, 0, 0, 0]]


def test_an_accessor_that_the_rows_contradict_is_refused(load):
    with pytest.raises(DataError, match='only with accessor="common"'):
        load(dump("common"), accessor="double")
    load(dump("common"), accessor="sparse")
    with pytest.raises(DataError, match=r'is sparse, but .* only with accessor="double"'):
        load(dump("double"), mode="delta")


def test_a_follower_loads_again_when_it_is_to_store_otherwise(store):
    def follow(**settings):
        return feedmill.swap_params(SAMPLES / "trainer", mode="follow", format="paddle", store=store, **settings)

    assert follow().details["dim"] == 11
    assert follow(dtype="float16").details["dtype"] == "float16"
    sparse = follow(dtype="float16", accessor="sparse", dim=9)
    assert sparse.details["dim"] == 9
    assert follow(dtype="float16", accessor="sparse").version == sparse.version


def test_an_accessor_needs_paddles_format(swap):
    with pytest.raises(SettingsError, match='accessor needs format="paddle"'):
        swap("1 0.5\n", accessor="double")
