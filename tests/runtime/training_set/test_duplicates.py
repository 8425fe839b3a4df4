"""The search for duplicates, against a comparison of all pairs of pictures whose scenes are known."""

import numpy as np
import pytest

from feedmill.core.memory import MemoryBudget
from feedmill.core.workers import Workers
from feedmill.runtime.training_set.duplicates import NO_ORIGINAL, DuplicateRule, find_duplicates
from feedmill.runtime.training_set.holdout import HOLDOUT, TRAINING
from feedmill.runtime.training_set.signatures import signatures_of

BOTH = TRAINING | HOLDOUT


@pytest.mark.parametrize("drop_duplicates", [None, "exact", "near"])
@pytest.mark.parametrize("has_pairs", [False, True])
def test_a_picture_is_left_out_only_for_an_earlier_one_that_it_may_not_meet(drop_duplicates, has_pairs):
    generator = np.random.default_rng(0)
    scenes = generator.integers(0, 900, 3000)
    files = 3 * scenes + generator.integers(1, 4, len(scenes))
    splits = generator.choice([0, TRAINING, HOLDOUT, BOTH], len(scenes), p=[0.05, 0.6, 0.3, 0.05]).astype(np.uint8)
    thumbnails = generator.integers(20, 236, (900, 16, 16, 3))[scenes]
    thumbnails += generator.integers(-2, 3, (files.max() + 1, 16, 16, 3))[files]

    rule = DuplicateRule.of(drop_duplicates, has_holdout=True, has_pairs=has_pairs)
    with Workers() as workers:
        signatures = signatures_of(files.tolist(), thumbnails.astype(np.uint8))
        originals = find_duplicates(signatures, splits, rule, workers, MemoryBudget(1 << 30, 1))

    is_kept = np.zeros(len(scenes), bool)
    for picture in np.flatnonzero(splits):
        clashes = (splits | splits[picture]) == BOTH
        clashes |= drop_duplicates == "near"
        clashes |= (files == files[picture]) & (drop_duplicates == "exact")
        clashes |= (splits == HOLDOUT) & has_pairs
        earlier = np.flatnonzero(is_kept & clashes & (scenes == scenes[picture]))
        assert originals[picture] in (earlier if len(earlier) else [NO_ORIGINAL])
        is_kept[picture] = len(earlier) == 0
    assert (originals[splits == 0] == NO_ORIGINAL).all()
