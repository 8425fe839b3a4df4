"""``feedmill.torch.Loader``. make test-torch runs these with the Python that has PyTorch."""

import re
from itertools import islice

import numpy as np
import pytest

import feedmill
from feedmill.errors import SettingsError
from tests.loading.support import click_row, clicks, gradient, picture_file, picture_ranks
from tests.support import CHECKOUT, SAMPLES

pytestmark = [pytest.mark.torch, pytest.mark.filterwarnings("ignore:.*(set_vital|worker processes in total)")]


@pytest.fixture(scope="module", autouse=True)
def torch():
    return pytest.importorskip("torch", reason="PyTorch is not installed: run make test-torch")


@pytest.fixture(scope="module")
def artifact(tmp_path_factory):
    return clicks(feedmill.Store(tmp_path_factory.mktemp("store")), range(100), format="arrow", instance_id="key")


@pytest.fixture(scope="module")
def epochs(artifact):
    loader = feedmill.Loader(artifact, 16)
    return [rows(loader) for _ in range(4)]


def rows(batches):
    return [batch["row"].tolist() for batch in batches]


def test_tensors_share_the_memory_of_the_arrays(torch, artifact, monkeypatch):
    from feedmill.loading.stream import EpochStream

    made = []
    make_batch = EpochStream._make_batch
    monkeypatch.setattr(EpochStream, "_make_batch", lambda *all: made.append(make_batch(*all)) or dict(made[-1]))
    (batch,) = feedmill.torch.Loader(artifact, 100, shuffle=False, pin_memory=True)
    assert batch["ids"].values.data_ptr() == made[0]["ids"].values.ctypes.data
    assert batch["pair"].tolist() == [click_row(number)["pair"] for number in range(100)]
    assert (batch["ids"].offsets.dtype, batch["padding"].dtype, batch["instance_id"][3]) == (
        torch.int64,
        torch.bool,
        "k3",
    )


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"num_workers": 2},
        {"num_workers": 2, "persistent_workers": True},
        {"num_workers": 1, "persistent_workers": True, "multiprocessing_context": "spawn"},
    ],
    ids=str,
)
def test_a_data_loader_gives_the_same_epochs(torch, artifact, epochs, options):
    loader = feedmill.torch.Loader(artifact, 16)
    data_loader = torch.utils.data.DataLoader(loader, batch_size=None, **options)
    assert [rows(data_loader), rows(data_loader), len(data_loader)] == [epochs[0], epochs[1], 7]
    assert rows(islice(data_loader, 2)) == epochs[2][:2]
    assert rows(data_loader) == epochs[3]
    loader.set_epoch(1)
    assert rows(data_loader) == epochs[1]


def test_pictures_pass_through_workers(torch, store, write):
    ranks = picture_ranks(store, write, [picture_file(gradient(number)) for number in range(6)])
    loader = feedmill.torch.Loader(ranks, 6, transform=lambda row: row | {"image": torch.from_numpy(row["image"])})
    (batch,) = torch.utils.data.DataLoader(loader, batch_size=None, num_workers=2)
    assert np.array_equal(batch["image"], [gradient(label) for label in batch["label"].tolist()])


def test_the_state_of_a_loader_that_a_worker_has_run_ahead_with_is_refused(torch, artifact):
    loader = feedmill.torch.Loader(artifact, 16)
    next(iter(torch.utils.data.DataLoader(loader, batch_size=None, num_workers=1)))
    with pytest.raises(SettingsError, match="StatefulDataLoader"):
        loader.state_dict()


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("stop", [0, 3, 7, None])
def test_a_stateful_data_loader_resumes(artifact, epochs, workers, stop):
    from torchdata.stateful_dataloader import StatefulDataLoader

    def data_loader(**ranks):
        return StatefulDataLoader(feedmill.torch.Loader(artifact, **ranks), batch_size=None, num_workers=workers)

    first = data_loader(batch_size=8, rank=1, world_size=2)
    list(first)
    given = len(rows(islice(first, stop)))
    resumed = data_loader(batch_size=16)
    resumed.load_state_dict(first.state_dict())
    later = rows(resumed) + rows(resumed) + rows(resumed)
    expected = epochs[1][given:] + epochs[2] + epochs[3]
    assert later[: len(expected)] == expected


def test_a_loader_made_before_the_process_group_is_refused(artifact, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(SettingsError, match="after init_process_group"):
        feedmill.torch.Loader(artifact, 16)
    assert len(feedmill.torch.Loader(artifact, 16, rank=0, world_size=1)) == 7


def test_ranks_agree_on_the_version_that_the_first_has_found(torch, store, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torch.distributed.init_process_group("gloo", f"file://{tmp_path}/group", rank=0, world_size=1)
    try:
        first = clicks(store, range(10))
        assert feedmill.torch.Loader("clicks", 4, store=store).row_count == 10
        second = clicks(store, range(20))
        feedmill.torch._loaders_made.clear()  # This process now stands for a slower rank.
        versions = [feedmill.torch.Loader("clicks", 4, store=store).artifacts[0].version for _ in range(2)]
        assert versions == [first.version, second.version]
    finally:
        torch.distributed.destroy_process_group()


def test_the_manuals_examples_run(store, monkeypatch):
    monkeypatch.setenv("FEEDMILL_STORE", store.url)
    monkeypatch.chdir(SAMPLES.parents[1])
    names = {}
    for code in re.findall(r"```python\n(.*?)```", (CHECKOUT / "docs" / "loader.md").read_text(), re.DOTALL):
        if "import feedmill.torch" in code:
            exec(code, names)
    assert names["features"]["C2"].values().tolist() == names["batch"]["C2"].values.tolist()
    assert names["features"].stride() == len(names["batch"]["row"])
