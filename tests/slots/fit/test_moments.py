import numpy as np
import pyarrow as pa
import pytest

import feedmill
from feedmill.core.workers import Workers
from feedmill.errors import DataError, MissingError
from feedmill.store.vocabulary import StoredVocabulary
from tests.slots.rows import can_mix, values_of
from tests.support import run_sharded

X = {"name": "x", "type": "float", "standardise": True}

CONSTANT_DAYS = {
    "a float that adds up inexactly": [0.1] * 1000,
    "an integer": [7] * 10,
    "one row": [2.5],
    "rounding of float64": [0.3, 0.1 + 0.2] * 50,
    "rounding of large numbers": [1e18, 1e18 + 128] * 50,
    "rounding of float32": [0.1, float(np.float32(0.1))] * 50,
    "what is left of 0": [0, 0.1 + 0.2 - 0.3] * 50,
}


def test_a_mean_stays_until_it_is_refitted(day):
    numbers = np.random.default_rng(0).normal(1e6, 3, 100_000)
    first, second = day(1, X, numbers), day(2, X, [numbers.mean() + numbers.std()])
    assert np.allclose(values_of(first), (numbers - numbers.mean()) / numbers.std(), atol=1e-6)
    assert (values_of(second), can_mix(first, second)) == ([pytest.approx(1)], True)
    refitted = day(3, X, [1, 3], refit=True)
    assert (values_of(refitted), values_of(day(4, X, [4])), can_mix(first, refitted)) == ([-1, 1], [2], False)
    assert values_of(day(5, {**X, "clip": [0, 10]}, [10, 20])) == [0, 0]


@pytest.mark.parametrize("values", CONSTANT_DAYS.values(), ids=CONSTANT_DAYS)
def test_a_constant_first_day_gives_zeros_and_the_next_day_is_fitted(day, values):
    constant = day(1, X, values)
    varied = day(2, X, [100, 300])
    assert values_of(varied) == [-1, 1]
    assert values_of(constant) == [0] * len(values)
    assert not can_mix(constant, varied)
    assert values_of(day(3, X, [400])) == [2]


def test_days_of_one_constant_mix_and_another_constant_is_not_blown_up(day, store, caplog):
    first = day(1, X, [0.1] * 1000)
    assert "have only one value" in caplog.text
    assert can_mix(first, day(2, X, [0.1] * 7))
    other = day(3, X, [100])
    assert (values_of(other), can_mix(first, other)) == ([0], False)
    assert "clicks.moments" not in [entry["name"] for entry in store.ls()]


def test_a_constant_day_is_scaled_when_it_runs_again(day, job, tmp_path):
    day(1, X, [50, 50])
    varied = day(2, X, [100, 300])
    again = job(tmp_path / "day-1", X, name="clicks", partition=1)
    assert (values_of(again), can_mix(again, varied)) == ([-1.5, -1.5], True)


def test_a_blank_first_day_does_not_leave_later_days_unscaled(job):
    slot = {**X, "fill": 0}
    assert values_of(job("x,y\n,1\n,1\n", slot, partition=1, expect={"x.fill_rate": "any"})) == [0, 0]
    assert values_of(job("x,y\n100,1\n300,1\n", slot, partition=2)) == [-1, 1]


def test_a_day_without_any_number_is_refused(job):
    with pytest.raises(DataError, match="no number to fit a mean on"):
        job("x,y\n,1\n", {**X, "dense": False, "pad": 1})


def test_a_constant_column_does_not_hold_up_the_others(job):
    slot = {**X, "columns": ["x", "y"]}
    assert values_of(job("x,y\n5,1\n5,3\n", slot, partition=1)) == [0, -1, 0, 1]
    assert values_of(job("x,y\n10,4\n30,6\n", slot, partition=2)) == [-1, 2, 1, 4]


def test_a_refit_on_a_constant_day_leaves_the_fit_to_the_next(day):
    day(1, X, [1, 3])
    assert values_of(day(2, X, [0.1] * 1000, refit=True)) == [0] * 1000
    assert values_of(day(3, X, [100, 300])) == [-1, 1]


def test_a_column_that_never_varied_cannot_be_frozen(day):
    day(1, X, [0.1] * 1000)
    with pytest.raises(MissingError, match=r"has not been fitted.* that column varies"):
        day(2, X, [100], freeze=True)


@pytest.mark.parametrize("values", [[1_700_000_000_000, 1_700_000_000_010], [1e-12, 3e-12], [52.52, 52.5201]])
def test_a_small_but_real_deviation_is_kept(day, values):
    assert values_of(day(1, X, values)) == pytest.approx([-1, 1])
    assert values_of(day(2, X, values[1:], freeze=True)) == pytest.approx([1])


@pytest.mark.parametrize(("mean", "deviation"), [(0.10000000000000002, 1.3877787807814457e-17), (0.0, 0.0)])
def test_what_the_first_release_stored_for_a_constant_day_is_fitted_again(day, store, caplog, mean, deviation):
    row = {"value": '{"column": "x"}', "mean": mean, "std": deviation}
    with Workers(1) as workers:
        stored = StoredVocabulary(store.history("clicks.moments"))
        stored.grows_at_once = True
        stored.grow(lambda: pa.Table.from_pylist([row]), workers)
    with pytest.raises(MissingError, match="has not been fitted"):
        day(1, X, [100], freeze=True)
    assert "encode those inputs again" in caplog.text
    assert values_of(day(2, X, [100, 300])) == [-1, 1]
    caplog.clear()
    assert values_of(day(3, X, [400], freeze=True)) == [2]
    assert "WARNING" not in caplog.text


@pytest.mark.parametrize("shards", [2, 3])
def test_shards_fit_the_single_tasks_mean_bit_for_bit(store, write, shards):
    numbers = np.random.default_rng(0).lognormal(3, 2, 200_000)
    settings = {"source": write("rows", "\n".join(map(str, ["x", *numbers]))), "spec": {"slots": [X]}, "store": store}
    single = feedmill.encode_slots(name="single", threads=1, **settings)
    sharded = run_sharded(feedmill.encode_slots, shards, **settings)
    assert sharded.details["slots"] == single.details["slots"]
    assert list(single.details["slots"]["moments"].values()) == [pytest.approx([numbers.mean(), numbers.std()])]


def test_shards_that_are_each_constant_fit_a_mean_together(store, write):
    sources = [write(f"rows-{number}", "x\n" + f"{number}\n" * 40_000) for number in (1, 3)]
    artifact = run_sharded(feedmill.encode_slots, 2, source=sources, spec={"slots": [X]}, store=store)
    assert values_of(artifact) == [-1] * 40_000 + [1] * 40_000


def test_a_number_that_is_too_large_stays_a_bad_row_in_a_column_that_does_not_vary(day):
    artifact = day(1, X, [1e39, 1, 1], max_bad_rows=1)
    assert (values_of(artifact), artifact.stats["bad_rows"]) == ([0, 0], 1)
