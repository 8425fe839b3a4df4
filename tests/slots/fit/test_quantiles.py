from collections import Counter
from functools import reduce
from operator import add

import numpy as np
import pytest

import feedmill
from feedmill.errors import MissingError
from feedmill.slots.fit.quantiles import Histogram
from tests.slots.rows import can_mix, values_of
from tests.support import run_sharded

X = {"name": "x", "quantiles": 4}


def column(numbers):
    return "x,y\n" + "".join(f"{number},1\n" for number in numbers)


def test_buckets_are_equally_full_and_stay_until_a_refit(job):
    first = job(column([*range(100), "", ""]), X | {"fill": 1000})
    assert Counter(values_of(first)) == {1: 25, 2: 25, 3: 25, 4: 27}
    later = job(column([24, 25, 500, 600]), X | {"fill": 1000})
    assert values_of(later) == [1, 2, 4, 4]
    refitted = job(column([24, 25, 500, 600]), X | {"fill": 1000}, refit=True)
    assert values_of(refitted) == [1, 2, 3, 4]
    assert can_mix(first, later)
    assert not can_mix(first, refitted)
    assert first.details["cardinalities"] == {"x": 5}


@pytest.mark.parametrize(("numbers", "ids"), [([0] * 9 + [5], [1] * 9 + [2]), ([0] + [5] * 9, [1] + [2] * 9)])
def test_a_common_value_has_a_bucket_of_its_own(job, numbers, ids):
    assert values_of(job(column(numbers), X)) == ids


def test_a_column_is_fitted_once_it_varies(job):
    assert values_of(job(column([7, 7]), X)) == [1, 1]
    with pytest.raises(MissingError, match="has not been fitted"):
        job(column([1, 2]), X, freeze=True)
    assert values_of(job(column([1, 2]), X)) == [1, 2]


@pytest.mark.parametrize(("centre", "spread"), [(0, 1), (1.7e9, 1000)])
def test_many_numbers_give_numpys_quantiles_however_they_are_cut(centre, spread):
    numbers = np.random.default_rng(0).normal(centre, spread, 100_000)
    whole, *cut = (
        reduce(add, map(Histogram.of, np.array_split(numbers, count))).boundaries(10) for count in (1, 3, 40)
    )
    assert cut == [whole, whole]
    assert [np.mean(numbers < boundary) for boundary in whole] == pytest.approx(np.arange(1, 10) / 10, abs=1e-3)


def test_shards_fit_the_same_boundaries(store, write):
    files = [write(f"{part}.csv", column(range(part, 40_000, 2))) for part in range(2)]
    artifact = run_sharded(feedmill.encode_slots, 2, source=files, spec={"slots": [X]}, store=store)
    single = feedmill.encode_slots(files, spec={"slots": [X]}, store=store, name="single")
    assert artifact.details["slots"] == single.details["slots"]
    assert list(single.details["slots"]["quantiles"].values()) == [pytest.approx([10_000, 20_000, 30_000], abs=4)]
