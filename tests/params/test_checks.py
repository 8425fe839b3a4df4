"""The default checks of a table: healthy days pass, and bad ones are stored as rejected."""

from functools import partial

import numpy as np
import pytest

import feedmill
from feedmill import CheckError
from tests.simulation import false_alarms, healthy_year

DIM = 8
KEYS = 3000


class Model:
    """Makes vectors in clusters, as training does. Slot 2 has a tenth of the keys."""

    def __init__(self, store, seed=0):
        self.rng = np.random.default_rng(seed)
        self.centres = 0.1 * self.rng.standard_normal((4, DIM))
        self.store = store

    def trained(self, keys):
        return self.centres[keys % 4] + 0.04 * self.rng.standard_normal((len(keys), DIM))

    def swap(self, keys, vectors=None, **settings):
        rows = keys, slots_of(keys), self.trained(keys) if vectors is None else vectors
        return feedmill.swap_params(rows, store=self.store, name="table", threads=1, **settings)

    def delete(self, keys, **settings):
        deletes = keys, slots_of(keys)
        return feedmill.swap_params([], deletes=deletes, mode="delta", store=self.store, name="table", **settings)


def slots_of(keys):
    return np.where(keys % 10 == 0, 2, 1)


@pytest.fixture
def model(store):
    model = Model(store)
    model.swap(np.arange(KEYS))
    return model


def failed_checks(store, run):
    """Return the checks that a run fails, after making sure that it is stored as rejected and is not served."""
    served = store.show("table").version
    with pytest.raises(CheckError) as error:
        run()
    assert store.show("table").version == served
    assert store.ls("table")[-1]["status"] == "rejected"
    return {check.name for check in store.verify(error.value.reference).manifest.checks if check.status == "failed"}


def test_a_healthy_year_of_bases_and_deltas_gives_no_false_alarm(store):
    model = Model(store)

    def run_day(day):
        first_key = int(KEYS * day.turnover)
        # A model knows the ids of some days, so its size follows the traffic only in part.
        keys = np.arange(first_key, first_key + int(KEYS * day.traffic**0.5))
        if day.number % 3 == 0:
            # Norms creep up, until the model is trained afresh every quarter.
            model.swap(keys, model.trained(keys) * (1 + day.number % 90 / 90))
            return
        busy = np.sort(model.rng.choice(keys, min(len(keys), int(1800 * day.traffic)), replace=False))
        expired = np.arange(max(0, first_key - 60), first_key)
        vectors = model.trained(busy) * (1.2 + day.number % 90 / 90)
        model.swap(busy, vectors, mode="delta", deletes=(expired, slots_of(expired)))

    assert false_alarms(run_day, healthy_year()) == []


BAD_VECTORS = {
    "zeros": (lambda model, keys: np.zeros((len(keys), DIM)), "zero_share"),
    "untrained": (lambda model, keys: model.rng.uniform(-1, 1, (len(keys), DIM)) / DIM**2, "norm.mean"),
    "untrained at the right norm": (lambda model, keys: 0.1 * model.rng.standard_normal((len(keys), DIM)), "alignment"),
    "collapsed": (lambda model, keys: np.full((len(keys), DIM), 0.1), "alignment"),
    "diverged": (lambda model, keys: 30 * model.trained(keys), "norm.mean"),
}


@pytest.mark.parametrize(("make", "check"), BAD_VECTORS.values(), ids=BAD_VECTORS)
def test_a_base_of_bad_vectors_is_rejected(store, model, make, check):
    keys = np.arange(KEYS)
    assert check in failed_checks(store, partial(model.swap, keys, make(model, keys)))


@pytest.mark.parametrize(("make", "check"), BAD_VECTORS.values(), ids=BAD_VECTORS)
def test_a_delta_of_bad_vectors_is_rejected_though_it_is_a_small_part_of_the_table(store, make, check):
    model = Model(store)
    model.swap(np.arange(50_000))
    keys = np.arange(1000) * 7
    assert f"changed.{check}" in failed_checks(store, partial(model.swap, keys, make(model, keys), mode="delta"))
    assert model.swap(keys, mode="delta").stats["changed_keys"] == 1000


@pytest.mark.parametrize("mode", ["base", "delta"])
def test_one_diverged_vector_is_found(store, model, mode):
    keys = np.arange(KEYS)
    vectors = model.trained(keys)
    vectors[1234, -1] = -1e9
    assert failed_checks(store, partial(model.swap, keys, vectors, mode=mode)) == {"largest_value"}


@pytest.mark.parametrize("count", [KEYS, 30_000])
def test_new_keys_do_not_make_up_for_lost_ones(store, count):
    model = Model(store)
    keys = np.arange(count)
    model.swap(keys)
    assert failed_checks(store, partial(model.swap, keys + count)) == {"lost_keys"}
    swap_all = partial(model.swap, keys + count, mode="delta", deletes=(keys, slots_of(keys)))
    assert failed_checks(store, swap_all) == {"lost_keys"}
    model.swap(keys + count * 4 // 10)
    model.swap(keys[:20] * 10 + 5 * count, np.zeros((20, DIM)), max_shrink=1)


def test_a_lost_slot_is_rejected(store, model):
    keys = np.arange(KEYS)
    assert failed_checks(store, partial(model.swap, keys[keys % 10 > 0])) == {"lost_slots"}
    model.delete(keys[:1500:10])
    assert failed_checks(store, partial(model.swap, keys[1::2], mode="delta", deletes=(keys[::10], 2))) == {
        "lost_slots"
    }
    model.swap(keys[keys % 10 > 0], expect={"lost_slots": "any"})
    model.swap(keys[keys % 10 > 0])


def test_the_day_after_an_accepted_change_passes(store, model):
    keys = np.arange(KEYS)
    with pytest.raises(CheckError, match=r"norm\.mean rose from 0\.\d+ to \d") as error:
        model.swap(keys, 10 * model.trained(keys))
    store.promote("table", error.value.reference["version"])
    model.swap(keys, 10 * model.trained(keys), mode="delta")
    model.swap(keys, 10 * model.trained(keys))


def test_an_accepted_daily_turnover_goes_on_passing(store, model):
    def swap(first_key):
        return model.swap(np.arange(KEYS) + first_key)

    with pytest.raises(CheckError, match=r"lost_keys is 0\.7,") as error:
        swap(2100)
    store.promote("table", error.value.reference["version"])
    swap(4300)
    swap(6400)
    assert failed_checks(store, partial(swap, 9300)) == {"lost_keys"}
    with pytest.raises(CheckError, match=r"lost_keys is 0\.6,"):
        model.swap(np.arange(KEYS) + 8200, max_shrink=0.55)


@pytest.mark.parametrize("keys", [np.arange(KEYS) + KEYS, np.arange(1100)], ids=["new keys", "fewer keys"])
def test_one_accepted_loss_does_not_excuse_the_next(store, model, keys):
    with pytest.raises(CheckError) as error:
        model.swap(keys)
    store.promote("table", error.value.reference["version"])
    assert failed_checks(store, partial(model.swap, keys + len(keys) * 6 // 10)) == {"lost_keys"}


def test_a_table_is_one_series_whatever_its_source(store, model, write):
    zeros = write(
        "zeros.txt", "".join(f"{key} {slot}{' 0' * DIM}\n" for key, slot in enumerate(slots_of(np.arange(KEYS))))
    )
    load = partial(feedmill.swap_params, zeros, format="slotted", store=store, name="table")
    assert failed_checks(store, load) == {"zero_share"}


def test_a_small_table_is_held_only_to_its_count_of_keys(store):
    model = Model(store)
    keys = np.arange(500)
    model.swap(keys)
    for factor in (0, 1e6, 1e-6):
        keys = 10 * keys + 1
        model.swap(keys, factor * model.trained(keys))
    assert failed_checks(store, partial(model.swap, keys[:249])) == {"lost_keys"}
    assert failed_checks(store, partial(model.swap, keys + 1, max_shrink=0.1)) == {"lost_keys"}


def test_small_deltas_are_never_stopped_and_keep_the_baseline(store, model):
    keys = np.arange(KEYS)
    for first in range(8):
        model.swap(keys[first : first + 1], np.full((1, DIM), 1000), mode="delta")
    assert failed_checks(store, partial(model.swap, keys, np.zeros((KEYS, DIM)))) == {"zero_share"}


def test_paddles_show_and_click_are_no_part_of_a_norm(store, swap):
    def dump(show, weight):
        return "".join(f"{key} 1 0 0 {show} {show // 9} {weight} 0 {key % 7 * weight} 0\n" for key in range(1200))

    load = partial(swap, format="paddle", embedx_dim=1)
    load(dump(1, 0.1))
    load(dump(5000, 0.12), mode="delta")
    assert failed_checks(store, partial(load, dump(5000, 0))) == {"zero_share"}


def test_the_statistics_are_the_same_for_any_threads_and_memory(store):
    rng = np.random.default_rng(0)
    rows = rng.integers(0, 2**60, 40_000), rng.standard_normal((40_000, DIM)) + 1
    delta = rows[0][:9000], rows[1][9000:18_000]
    found = []
    for name, settings in [("a", {"threads": 1}), ("b", {"threads": 2, "memory": "3MB"})]:
        swap = partial(feedmill.swap_params, store=store, name=name, **settings)
        found.append([swap(rows).manifest.checks, swap(delta, mode="delta").manifest.checks])
    assert found[0] == found[1]
    values = {check.name: check.value for check in found[0][0]}
    assert values["largest_value"] == pytest.approx(np.abs(rows[1]).max(), rel=0.02)
    assert values["norm.mean"] == pytest.approx(np.linalg.norm(rows[1], axis=1).mean(), rel=0.02)
