from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from feedmill.compute.repeat_sample import SAMPLE_SIZE, RepeatSample, merge_samples
from feedmill.compute.repeats import RepeatSampler
from feedmill.runtime.packing import pack, unpack

SHAPES = {
    "short": b"%d",
    "edge": b"%d\t17",
    "common ends": b'{"kind": "click", "user": %d, "site": "example", "page": "front", "version": 3}',
    "common ends and middle": b"aaaaaaaaaaaa%08d" + b"b" * 60,
}


def add(sampler, rows):
    ends = np.cumsum([len(row) for row in rows], dtype=np.uint32)
    starts = np.concatenate([np.zeros(1, np.uint32), ends[:-1]])
    sampler.add_rows(np.frombuffer(b"".join(rows), np.uint8).copy(), starts, ends)


def sample_of(rows):
    sampler = RepeatSampler()
    add(sampler, rows)
    return sampler.sample()


def log(shape, count, kinds, seed):
    return [SHAPES[shape] % value for value in np.random.default_rng(seed).integers(kinds, size=count).tolist()]


def test_few_rows_are_counted_exactly():
    rows = [bytes(size) for size in range(40)] + [b"a" * place + b"b" + b"a" * (30 - place) for place in range(31)] * 3
    assert sorted(sample_of(rows).counts) == sorted(Counter(rows).values())
    assert RepeatSampler().sample() == RepeatSample()
    assert RepeatSample().repeated_share == RepeatSample().doubled_share == 0


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("kinds", [20_000, 100_000, 10**8])
def test_the_estimate_is_near_the_true_share(shape, kinds):
    rows = log(shape, 50_000, kinds, seed=1)
    sample = sample_of(rows)
    assert len(sample.hashes) == SAMPLE_SIZE
    assert sample.repeated_share == pytest.approx(1 - len(set(rows)) / len(rows), abs=0.04)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("kinds", [300, 5_000, 30_000, 10**8])
def test_an_export_written_twice_is_told_from_twice_the_traffic(shape, kinds):
    limit = sample_of(log(shape, 20_000, kinds, seed=1)).max_doubled_share
    assert sample_of(log(shape, 40_000, kinds, seed=2)).doubled_share < limit
    assert sample_of(log(shape, 20_000, kinds, seed=3) * 2).doubled_share > limit


def test_the_sample_is_equal_for_any_order_blocks_threads_and_shards():
    rows = log("edge", 60_000, 40_000, seed=1)
    shards = []
    for shard in range(3):
        sampler = RepeatSampler()
        own = rows[shard::3][::-1]
        with ThreadPoolExecutor(4) as threads:
            list(threads.map(add, [sampler] * 7, [own[block::7] for block in range(7)]))
        packed = pack(sampler.sample())
        assert len(packed) < 32_000
        shards.append(unpack(packed, RepeatSample))
    assert merge_samples(shards) == sample_of(rows)


def test_numbers_stand_for_rows():
    sampler = RepeatSampler()
    sampler.add_hashes(np.arange(30_000, dtype=np.uint64))
    assert sampler.sample().repeated_share == 0
    sampler.add_hashes(np.arange(30_000, dtype=np.uint64))
    assert (sampler.sample().repeated_share, sampler.sample().doubled_share) == (0.5, 1)
