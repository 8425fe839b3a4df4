"""Properties of an epoch's order, on random sizes of blocks and batches."""

import math
import random

import numpy as np
import pytest
from scipy.stats import chisquare

from feedmill.compute.arrays import offsets_of
from feedmill.loading.order import LANES, EpochOrder, step_count
from feedmill.loading.settings import LoaderSettings

DEFAULTS = {"split": "train", "shuffle": True, "seed": 0, "drop_last": False, "threads": 1, "max_bad_rows": 0}


def steps_of(block_rows, batch_size, rank=0, world_size=1, epoch=0, **settings):
    """Return each step's real rows, its count of rows with padding, and its blocks."""
    settings = LoaderSettings(batch_size=batch_size, rank=rank, world_size=world_size, **DEFAULTS | settings)
    block_rows = np.array(block_rows)
    order = EpochOrder(block_rows, settings, epoch)
    numbers = [first + order.rows_of_block(block) for block, first in enumerate(offsets_of(block_rows)[:-1])]
    steps = []
    for number in range(step_count(block_rows.sum(), settings)):
        step = order.step(number)
        runs = zip(step.blocks, step.starts, step.counts, strict=True)
        rows = np.concatenate([numbers[block][start : start + count] for block, start, count in runs]).tolist()
        steps.append((rows[:-1] if step.is_padded else rows, len(rows), step.blocks.tolist()))
    return steps


def order_of(*arguments, **settings):
    return [row for rows, _, _ in steps_of(*arguments, **settings) for row in rows]


@pytest.mark.parametrize("seed", range(60))
def test_any_count_of_ranks_gives_each_row_once_and_each_step_the_same_rows(seed):
    rng = random.Random(seed)
    block_rows = [rng.choice([0, 1, 2, rng.randrange(200)]) for _ in range(rng.choice([0, 3, 40]))] + [1]
    global_batch = rng.choice([1, 2, 6, 12, 60, 128, 132, 384, 1000])
    settings = {"seed": seed, "epoch": rng.randrange(3), "shuffle": seed % 5 > 0}
    alone = steps_of(block_rows, global_batch, **settings)
    assert sorted(row for rows, _, _ in alone for row in rows) == list(range(sum(block_rows)))
    assert all(len(rows) == size for rows, size, _ in alone)

    world_size = rng.choice([count for count in (1, 2, 3, 4, 6, 12, 200) if global_batch % count == 0])
    ranks = [
        steps_of(block_rows, global_batch // world_size, rank, world_size, **settings) for rank in range(world_size)
    ]
    for (expected, size, _), *shares in zip(alone, *ranks, strict=True):
        assert [row for rows, _, _ in shares for row in rows] == expected
        assert {padded_size for _, padded_size, _ in shares} == {math.ceil(size / world_size)}


def test_without_shuffle_rows_come_as_they_are_stored():
    assert order_of([5, 0, 90, 7], 8, shuffle=False, epoch=3) == list(range(102))


def test_drop_last_leaves_out_other_rows_in_each_epoch():
    epochs = [order_of([50] * 20, 64, drop_last=True, epoch=epoch) for epoch in range(4)]
    assert {len(set(rows)) for rows in epochs} == {960}
    assert len(set().union(*epochs)) == 1000


def test_each_epoch_and_each_seed_has_an_order_of_its_own():
    orders = [order_of([100] * 300, 256, seed=seed, epoch=epoch) for seed in (0, 1) for epoch in (0, 1)]
    correlations = np.corrcoef([np.argsort(order) for order in orders])
    assert np.abs(correlations - np.eye(4)).max() < 0.2  # Chance gives 1 / sqrt(300 blocks).


@pytest.mark.parametrize(("batch_size", "blocks_a_day"), [(1, 1), (4, 2), (32, 10), (256, 1), (256, 100), (4096, 100)])
def test_days_are_mixed_all_through_the_epoch(batch_size, blocks_a_day):
    rows_a_day = 3000
    days = np.array(order_of([rows_a_day // blocks_a_day] * 7 * blocks_a_day, batch_size)) // rows_a_day
    for stretch in np.split(days, range(max(batch_size, 512), len(days) - 512, max(batch_size, 512))):
        shares = np.bincount(stretch, minlength=7) / len(stretch)
        assert 0.04 < shares.min() <= shares.max() < 0.28


def test_a_row_is_equally_likely_in_any_part_of_the_epoch():
    places = [order_of([10] * 40, 16, epoch=epoch).index(0) for epoch in range(300)]
    assert chisquare(np.bincount(np.array(places) // 80)).pvalue > 0.01


@pytest.mark.parametrize(("world_size", "batch_size"), [(2, 8), (3, 100), (8, 64), (48, 16)])
def test_a_rank_needs_about_its_share_of_the_blocks_and_each_for_one_stretch(world_size, batch_size):
    block_rows = [random.Random(block).randrange(20, 60) for block in range(2000)]
    steps = steps_of(block_rows, batch_size, rank=1, world_size=world_size)
    last_steps = {}
    for number, (_, _, blocks) in enumerate(steps):
        for block in blocks:
            assert number - last_steps.get(block, number) <= max(1, LANES // (world_size * batch_size)) + 8
            last_steps[block] = number
    assert len(last_steps) <= 2000 * (1 / world_size + 2 / LANES)
