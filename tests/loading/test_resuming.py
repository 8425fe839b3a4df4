import json
import pickle
import threading
import time
from itertools import islice

import pytest

import feedmill
from feedmill.errors import SettingsError
from tests.loading.support import clicks, real_rows


@pytest.fixture(scope="module")
def artifact(tmp_path_factory):
    return clicks(feedmill.Store(tmp_path_factory.mktemp("store")), range(1000))


def steps(*loaders, count=None):
    """Return the real rows of each step of a pass, from all ranks together."""
    passes = [islice(loader, count) for loader in loaders]
    return [[row for batch in batches for row in real_rows(batch)] for batches in zip(*passes, strict=True)]


def ranks(artifact, world_size, **settings):
    return [
        feedmill.Loader(artifact, 48 // world_size, rank=rank, world_size=world_size, **settings)
        for rank in range(world_size)
    ]


@pytest.mark.parametrize(("before", "after", "stop"), [(2, 1, 5), (1, 3, 20), (4, 6, 21), (3, 2, 0)])
def test_a_state_resumes_on_another_count_of_ranks(artifact, before, after, stop):
    (whole,) = ranks(artifact, 1, threads=1)
    expected = [steps(whole) for _ in range(3)]
    loaders = ranks(artifact, before)
    assert steps(*loaders) == expected[0]
    assert steps(*loaders, count=stop) == expected[1][:stop]
    (state,) = {json.dumps(loader.state_dict()) for loader in loaders}

    resumed = ranks(artifact, after, threads=3)
    for loader in resumed:
        loader.load_state_dict(json.loads(state))
        if stop < len(loader):
            next(iter(loader))  # Many training loops take a look, and then choose the epoch.
        loader.set_epoch(1)
    assert steps(*resumed) == expected[1][stop:]
    assert steps(*resumed) == expected[2]
    for loader in resumed:
        loader.set_epoch(1)
    assert steps(*resumed) == expected[1]


def test_each_pass_is_the_next_epoch_even_if_one_was_left_early(artifact):
    loader, other = feedmill.Loader(artifact, 48), feedmill.Loader(artifact, 48)
    first_steps = steps(loader, count=2)
    other.set_epoch(1)
    assert steps(loader) == steps(other)
    assert (loader.epoch, loader.state_dict()["epoch"], loader.state_dict()["step"]) == (2, 2, 0)
    loader.set_epoch(0)
    assert steps(loader, count=2) == first_steps


def test_a_state_of_other_data_names_its_source(store):
    clicks(store, range(100))
    loader = feedmill.Loader("clicks", 8, store=store)
    next(iter(loader))
    state = loader.state_dict()
    clicks(store, range(1, 101))
    with pytest.raises(SettingsError, match=f"other data: {loader.artifacts[0]}"):
        feedmill.Loader("clicks", 8, store=store).load_state_dict(state)
    for source in (state["source"], clicks(store, range(100), name="copy")):
        resumed = feedmill.Loader(source, 8, store=store)
        resumed.load_state_dict(state)
        assert len(list(resumed)) == len(resumed) - 1


@pytest.mark.parametrize(
    ("settings", "cause"),
    [({"seed": 1}, "seed=0"), ({"shuffle": False}, "shuffle=True"), ({"world_size": 2}, "is 16. Make that 8")],
)
def test_a_state_of_another_order_is_refused(artifact, settings, cause):
    loader = feedmill.Loader(artifact, 8)
    next(iter(loader))
    with pytest.raises(SettingsError, match=cause):
        feedmill.Loader(artifact, 8, **settings).load_state_dict(loader.state_dict())


def test_the_batch_size_may_change_between_epochs(artifact):
    loader, larger = feedmill.Loader(artifact, 100), feedmill.Loader(artifact, 200)
    list(loader)
    larger.load_state_dict(loader.state_dict())
    assert larger.epoch == 1


@pytest.mark.parametrize("change", [{"step": -1}, {"epoch": "1"}, None])
def test_what_is_no_state_is_refused(artifact, change):
    loader = feedmill.Loader(artifact, 8)
    with pytest.raises(SettingsError):
        loader.load_state_dict(loader.state_dict() | change if change else {"model": 1})


def test_a_copy_in_another_process_would_go_on_from_the_same_epoch(artifact):
    loader = feedmill.Loader(artifact, 100)
    list(loader)
    assert steps(pickle.loads(pickle.dumps(loader))) == steps(loader)


def test_a_pass_that_is_left_early_leaves_no_thread(artifact):
    before = set(threading.enumerate())
    steps(feedmill.Loader(artifact, 8), count=1)
    deadline = time.monotonic() + 10
    while left := [thread for thread in set(threading.enumerate()) - before if "lease" not in thread.name]:
        assert time.monotonic() < deadline, left
        time.sleep(0.01)
