"""What holds for a dataset in any format."""

import io
import shutil

import fsspec
import numpy as np
import pytest
from PIL import Image

import feedmill
from feedmill.errors import AmbiguousInputError, DataError, SettingsError
from tests.album.inputs.datasets import PHOTOS, WRITERS, photo, put, write_coco, write_parquet, write_voc
from tests.album.support import ids_of, pixels_of, rows_of, skipped_in
from tests.support import rejects_of, run_sharded

each_format = pytest.mark.parametrize("writer", WRITERS.values(), ids=WRITERS)
CROPPED = [
    {"label": ["dog", "no"], "_boundingBoxes": [4, 4, 24, 30, 14, 8, 32, 16]},
    {"label": [], "_boundingBoxes": []},
    {"label": ["dog", "cat"], "_boundingBoxes": [8, 0, 16, 32, 0, 8, 8, 24]},
    {"label": [], "_boundingBoxes": []},
]
PIXELS = np.array([np.asarray(Image.open(io.BytesIO(each.content)))[:, 16:48] for each in PHOTOS])


def assert_cropped(artifact):
    assert rows_of(artifact, "label", "_boundingBoxes") == CROPPED
    assert (pixels_of(artifact) == PIXELS).all()


@each_format
def test_the_same_pictures_give_the_same_rows(store, tmp_path, writer):
    source = writer(tmp_path / "set")
    artifact = feedmill.augment_album(source, crop=32, box_format="xyxy", store=store)
    assert_cropped(artifact)
    assert feedmill.augment_album(source, crop=32, box_format="xyxy", store=store).version == artifact.version


@each_format
def test_splits_are_never_mixed_unasked(store, tmp_path, writer):
    source = writer(writer(tmp_path / "set"), [photo(7, (0, [20, 2, 30, 9])), photo(8), photo(9)], "val")
    settings = {"crop": 32, "box_format": "xyxy", "store": store}
    with pytest.raises(AmbiguousInputError, match=r'it has the splits train, val.\n.*split="train"'):
        feedmill.augment_album(source, **settings)
    with pytest.raises(SettingsError, match="no split 'test'"):
        feedmill.augment_album(source, split="test", **settings)
    assert_cropped(feedmill.augment_album(source, split="train", **settings))
    both = rows_of(feedmill.augment_album(source, split=["train", "validation"], **settings), "id", "split")
    assert [row["split"] for row in both] == ["train"] * 4 + ["val"] * 3
    assert all(row["id"].startswith(row["split"] + "/") for row in both)


@each_format
def test_shards_read_a_zip_of_it(store, tmp_path, monkeypatch, writer):
    monkeypatch.setattr("feedmill.album.output.parts._MAX_RECORDS_PER_PART", 1)
    writer(tmp_path / "packed" / "set")
    source = shutil.make_archive(tmp_path / "set", "zip", tmp_path / "packed")
    assert_cropped(run_sharded(feedmill.augment_album, 2, source=source, crop=32, box_format="xyxy", store=store))


@each_format
def test_shards_read_it_from_a_server(store, tmp_path, monkeypatch, writer):
    monkeypatch.setattr("feedmill.album.output.parts._MAX_RECORDS_PER_PART", 1)
    server = fsspec.filesystem("memory")
    server.put(f"{writer(tmp_path / 'set')}/", f"{tmp_path}/remote", recursive=True)
    source = f"memory://{tmp_path}/remote"
    assert_cropped(run_sharded(feedmill.augment_album, 2, source=source, crop=32, box_format="xyxy", store=store))
    server.rm(str(tmp_path), recursive=True)


@each_format
def test_a_damaged_picture_is_one_bad_row_and_leaving_it_out_redoes_nothing(store, tmp_path, writer):
    damaged = PHOTOS[2]._replace(content=PHOTOS[2].content[:200])
    source = writer(tmp_path / "set", [*PHOTOS[:2], damaged, PHOTOS[3]])
    settings = {"crop": 32, "box_format": "xyxy", "max_bad_rows": 1, "store": store}
    first = feedmill.augment_album(source, **settings)
    assert rows_of(first, "label", "_boundingBoxes") == [*CROPPED[:2], CROPPED[3]]
    assert len(rejects_of(first)) == 1

    ids = ids_of(first)
    fewer = feedmill.augment_album(source, ids=ids, exclude=ids[:1], **settings)
    assert (ids_of(fewer), fewer.stats["redone_records"]) == (ids[1:], 0)
    assert skipped_in(fewer)["records that exclude leaves out"] == 1
    again = feedmill.augment_album(source, ids=ids, **settings)
    assert (ids_of(again), again.stats["redone_records"]) == (ids, 1)
    assert (pixels_of(again) == PIXELS[[0, 1, 3]]).all()


@pytest.mark.parametrize("image_format", ["raw", "png"])
def test_steps_chain(store, tmp_path, image_format):
    source = write_coco(tmp_path / "set")
    first = feedmill.augment_album(source, copies=2, image_format=image_format, name="first", store=store)
    second = feedmill.augment_album(first, crop=32, box_format="xyxy", store=store)
    assert_cropped(second)
    assert rows_of(second) == rows_of(feedmill.augment_album(source, crop=32, box_format="xyxy", store=store))
    assert skipped_in(second) == {"augmented copies": 4}
    assert [parent.version for parent in second.manifest.parents] == [first.version]


def test_an_artifacts_holdout_is_a_split(any_store, tmp_path):
    source = write_coco(tmp_path / "set", [photo(number) for number in range(12)])
    first = feedmill.augment_album(source, holdout=0.4, name="first", store=any_store)
    with pytest.raises(AmbiguousInputError, match="it has the splits train, holdout"):
        feedmill.augment_album(first, store=any_store)
    training = feedmill.augment_album(first, split="train", name="training", store=any_store)
    held_out = run_sharded(feedmill.augment_album, 2, source=first, split="holdout", store=any_store)
    assert ids_of(training) == ids_of(first)
    assert sorted(ids_of(training) + ids_of(held_out)) == list(range(12))


def test_an_artifact_is_not_mixed_with_files(store, tmp_path):
    source = write_coco(tmp_path / "set")
    first = feedmill.augment_album(source, name="first", store=store)
    with pytest.raises(SettingsError, match="may have only those"):
        feedmill.augment_album([first, source / "train2017"], store=store)


def test_each_face_of_an_artifact_is_a_record(store, tmp_path):
    faces = feedmill.augment_album(write_voc(tmp_path / "set"), faces=True, resize=8, name="faces", store=store)
    rows = rows_of(feedmill.augment_album(faces, store=store), "id", "label", "difficult")
    assert rows[:2] == [
        {"id": "p0#0", "label": ["cat"], "difficult": [0]},
        {"id": "p0#1", "label": ["dog"], "difficult": [1]},
    ]


def test_a_later_step_filters_the_labels_of_a_record_that_has_one_for_each_box(store, album):
    boxes = [0, 0, 20, 20, 90, 40, 110, 60]
    of_photos = [{"label": "park", "_boundingBoxes": boxes}] * 3
    source = album(*of_photos, {"label": ["ann", "bob"], "_boundingBoxes": boxes})
    first = feedmill.augment_album(source, box_format="xyxy", name="first", store=store)
    rows = rows_of(feedmill.augment_album(first, crop=50, store=store), "label")
    assert [row["label"] for row in rows] == [["park"], ["park"], ["park"], ["bob"]]


def test_a_later_step_mirrors_landmarks_as_the_first_was_told_to(store, album):
    source = album({"_boundingBoxes": [10, 10, 90, 99], "_landmarks": [10, 1, 20, 2, 30, 3, 40, 4, 50, 5]})
    twins = [4, 3, 2, 1, 0]
    first = feedmill.augment_album(source, box_format="xyxy", mirrored_landmarks=twins, name="first", store=store)
    second = feedmill.augment_album(first, copies=12, min_area=1, rotation=0, store=store)
    heights = {tuple(row["_landmarks"][1::2]) for row in rows_of(second, "_landmarks")}
    assert heights == {(1, 2, 3, 4, 5), (5, 4, 3, 2, 1)}


def test_tensors_for_a_model_are_no_source(store, tmp_path):
    tensors = feedmill.augment_album(write_voc(tmp_path / "set"), std=255, name="tensors", store=store)
    with pytest.raises(DataError, match="to the last step"):
        feedmill.augment_album(tensors, store=store)


def test_a_folder_with_two_formats_asks(store, tmp_path):
    source = write_voc(write_coco(tmp_path / "set"))
    with pytest.raises(AmbiguousInputError, match='format="coco" or format="voc"'):
        feedmill.augment_album(source, store=store)
    assert_cropped(feedmill.augment_album(source, format="voc", crop=32, store=store))


@pytest.mark.parametrize("text", ["0\n2\n", "id\r\n0\r\n\r\n2", '\ufeff"0"\n 2 \n99\n'])
def test_exclude_takes_a_file(store, tmp_path, text):
    exclude = put(tmp_path / "gone.txt", text)
    assert ids_of(feedmill.augment_album(write_coco(tmp_path / "set"), exclude=exclude, store=store)) == [1, 3]


@pytest.mark.parametrize("item", ["p2.png", "p2", "002", "2.0"])
def test_exclude_asks_about_what_names_a_record_but_is_not_its_id(store, tmp_path, item):
    with pytest.raises(AmbiguousInputError, match="may stand for the record 2"):
        feedmill.augment_album(write_coco(tmp_path / "set"), exclude=[item], store=store)


def test_rows_of_a_table_can_be_read_in_any_order_with_little_memory(store, tmp_path, monkeypatch):
    monkeypatch.setattr("feedmill.album.inputs.embedded._CHUNK_BYTES", 1)
    monkeypatch.setattr("feedmill.album.inputs.embedded._KEPT_BYTES_PER_THREAD", 1)
    monkeypatch.setattr("feedmill.album.output.budget._MAX_BATCH_ROWS", 1)
    source = write_parquet(tmp_path / "set", PHOTOS * 10)
    artifact = feedmill.augment_album(source, crop=32, box_format="xyxy", threads=8, store=store)
    assert (pixels_of(artifact) == np.tile(PIXELS, (10, 1, 1, 1))).all()
