"""Artifacts that have no block index load all the same."""

import logging
import tarfile

import numpy as np
import pytest
from msgspec.structs import replace

import feedmill
from feedmill.errors import DamagedError
from feedmill.loading.formats.scanning import scan_file
from feedmill.runtime.blocks import BLOCK_INDEX, read_block_index
from tests.loading.support import clicks, rows_of_epoch
from tests.store.make_format_fixture import FOLDER
from tests.support import SAMPLES, flip_a_bit, run_sharded


@pytest.fixture
def old(tmp_path, monkeypatch):
    monkeypatch.setenv("FEEDMILL_CACHE", str(tmp_path / "cache"))
    with tarfile.open(FOLDER / "1.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    return feedmill.Store(tmp_path / "store")


def test_pictures_of_release_0_1_0_load(old):
    colours = []
    for name in ("pixels", "pictures", "ranks"):
        loader = feedmill.Loader(name, 2, store=old)
        colours.append(sorted((loader.classes[row["label"]], row["image"][0][0]) for row in rows_of_epoch(loader)))
        assert len(rows_of_epoch(feedmill.Loader(name, 2, store=old, augment=True, crop=4))) == loader.row_count
    assert colours[0] == colours[1] == colours[2] != []


def test_slots_of_release_0_1_0_load_and_are_scanned_once(old, caplog):
    caplog.set_level(logging.INFO)
    expected = feedmill.read_slots("slots/2025-01-01", old).read_all().to_pylist()
    for _ in range(2):
        loader = feedmill.Loader("slots/2025-01-01", 1, store=old, shuffle=False)
        assert [{slot: row[slot] for slot in expected[0]} for row in rows_of_epoch(loader)] == expected
    assert loader.cardinalities == {"city": max(row["city"][0] for row in expected) + 1}
    assert caplog.text.count("has no block index") == 1


@pytest.mark.parametrize("name", ["pixels", "ranks", "slots/2025-01-01"])
def test_a_damaged_file_gets_no_index(old, name):
    flip_a_bit(max(old.show(name).data_files, key=lambda path: path.stat().st_size), 2)
    with pytest.raises(DamagedError, match="has changed"):
        feedmill.Loader(name, 1, store=old)


def test_a_scan_finds_the_blocks_that_the_jobs_note(store, write):
    source = write("clicks.tsv", (SAMPLES / "clicks.tsv").read_text() * 60)
    text = feedmill.encode_slots(source, spec="criteo", store=store)
    artifacts = [
        text,
        feedmill.encode_slots(source, spec="criteo", store=store, gzip=True),
        run_sharded(feedmill.shuffle_base64, 2, source=text, store=store, nranks=3),
        *(
            run_sharded(feedmill.augment_album, 2, source=SAMPLES / "album", store=store, crop=600, image_format=form)
            for form in ("raw", "jpeg")
        ),
    ]
    for artifact in artifacts:
        scanned = [scan_file(artifact, path.name) for path in artifact.data_files]
        assert {file.xxh3: file for file in scanned} == read_block_index(artifact)
        assert len(scanned[0].blocks) > 24


def test_a_shuffle_of_old_slots_finds_its_cardinalities_in_both_splits(store):
    ranks = feedmill.shuffle_base64(clicks(store, range(100)), store=store, holdout=0.5)
    details = {key: value for key, value in ranks.details.items() if key != "cardinalities"}
    files = [file for file in ranks.manifest.files if file.path != BLOCK_INDEX]
    unindexed = feedmill.Artifact(ranks.storage, ranks.key, replace(ranks.manifest, details=details, files=files))
    for split in ("train", "holdout"):
        new, old = (feedmill.Loader(artifact, 100, split=split) for artifact in (ranks, unindexed))
        assert new.cardinalities == old.cardinalities == {"number": 100, "ids": 694}
        assert np.array_equal(next(iter(new))["number"], next(iter(old))["number"])
