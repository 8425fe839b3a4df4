"""What a Loader fetches and holds."""

import os
from itertools import islice
from pathlib import Path

import pyarrow as pa
import pytest

import feedmill
from feedmill.errors import DamagedError
from feedmill.runtime import line_blocks
from tests.loading.support import album_folder, clicks, gradient, real_rows

ROWS = 20_000


@pytest.fixture
def ranks(any_store, monkeypatch, tmp_path):
    """Two files of about 400 blocks each."""
    monkeypatch.setenv("FEEDMILL_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(line_blocks, "BLOCK_BYTES", 1000)
    encoded = clicks(feedmill.Store(tmp_path / "first"), range(ROWS), part_size="1MB")
    return feedmill.shuffle_base64(encoded, store=any_store, nranks=2)


@pytest.fixture
def fetched(ranks, monkeypatch):
    """The share of the data that each request for a range has asked for."""
    total = sum(file.size for file in ranks.manifest.files if file.role == "data")
    shares = []
    read_range = ranks.storage.read_range

    def counted(key, start, stop):
        shares.append((stop - start) / total)
        return read_range(key, start, stop)

    monkeypatch.setattr(ranks.storage, "read_range", counted)
    return shares


on_s3 = pytest.mark.parametrize("any_store", [pytest.param("s3_store", marks=pytest.mark.services)], indirect=True)


@on_s3
def test_each_rank_fetches_its_share_of_data_that_is_ten_times_the_cache(ranks, fetched, monkeypatch):
    monkeypatch.setenv("FEEDMILL_CACHE_SIZE", "80kB")
    rows = []
    for rank in range(3):
        fetched.clear()
        rows += [row for batch in feedmill.Loader(ranks, 50, rank=rank, world_size=3) for row in real_rows(batch)]
        assert 0.3 < sum(fetched) < 0.36
    assert sorted(rows) == list(range(ROWS))
    assert not list(Path(os.environ["FEEDMILL_CACHE"], "files").glob("*-*"))


@on_s3
def test_resuming_fetches_only_what_is_left_and_a_later_epoch_comes_from_the_cache(ranks, fetched):
    loader = feedmill.Loader(ranks, 200, threads=1)
    loader.load_state_dict(loader.state_dict() | {"step": len(loader) - 2})
    assert len(list(loader)) == 2
    assert sum(fetched) < 0.2
    list(loader)
    list(loader)
    assert sum(fetched) == pytest.approx(1)


@on_s3
def test_an_object_that_has_changed_is_refused(ranks):
    key = ranks.key_of("part-00001")
    ranks.storage.put(key, ranks.storage.read(key).replace(b"0.25", b"0.75", 1))
    with pytest.raises(DamagedError, match="part-00001 has changed"):
        list(feedmill.Loader(ranks, 200, shuffle=False))


@pytest.mark.services
@pytest.mark.parametrize("image_format", ["raw", "png"])
def test_an_album_loads_from_object_storage(s3_store, write, image_format):
    folder = album_folder(write, [(gradient(number), {"label": number}) for number in range(5)])
    feedmill.augment_album(folder, store=s3_store, image_format=image_format, name="album")
    (batch,) = feedmill.Loader("artifact://album", 5, store=s3_store.url)
    assert batch["image"][:, 0, 0, 2].tolist() == batch["label"].tolist()


@pytest.mark.parametrize("any_store", ["store"], indirect=True)
def test_blocks_are_let_go_as_the_epoch_goes_on(ranks):
    before = pa.total_allocated_bytes()
    held = [pa.total_allocated_bytes() - before for _ in feedmill.Loader(ranks, 32, threads=1)]
    (whole,) = islice(feedmill.Loader(ranks, ROWS), 1)
    assert 0 < max(held) < 0.6 * whole["ids"].values.base.nbytes
