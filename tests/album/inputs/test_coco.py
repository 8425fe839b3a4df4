"""COCO's JSON."""

import json

import numpy as np
import pytest
from pycocotools.coco import COCO

import feedmill
from feedmill.errors import AmbiguousInputError, DataError
from tests.album.inputs.datasets import coco_document, put, put_pictures, write_coco
from tests.album.support import ids_of, rows_of, skipped_in
from tests.support import rejects_of


def write_document(folder, document):
    put_pictures(folder / "images")
    return put(folder / "boxes.json", json.dumps(document))


@pytest.mark.parametrize("below", ["", "annotations/instances_train2017.json"], ids=["folder", "file"])
def test_boxes_equal_pycocotools(store, public_data, below):
    folder = public_data / "album/coco"
    coco = COCO(folder / "annotations/instances_train2017.json")
    artifact = feedmill.augment_album(folder / below, image_format="jpeg", min_box_size=0, store=store)
    rows = rows_of(artifact)
    assert [row["id"] for row in rows] == sorted(coco.getImgIds())
    for row in rows:
        annotations = coco.loadAnns(coco.getAnnIds(row["id"]))
        assert row["_boundingBoxes"] == pytest.approx(np.ravel([each["bbox"] for each in annotations]), abs=1e-3)
        assert row["label"] == [coco.cats[each["category_id"]]["name"] for each in annotations]
        assert row["category_id"] == [each["category_id"] for each in annotations]
        assert row["iscrowd"] == [each["iscrowd"] for each in annotations]
        assert "segmentation" not in row
    assert artifact.details["box_format"] == "xywh"
    assert skipped_in(artifact)["values of segmentation, which cannot move with the pixels"] == len(coco.anns)
    (form,) = artifact.manifest.reading["forms"]
    assert (form["format"], dict(form["columns"])["images.id"]) == ("COCO", "id")


def test_keypoints_move_and_missing_ones_stay_missing(store, tmp_path):
    document = coco_document()
    document["categories"][1]["keypoints"] = ["nose", "left_ear", "right_ear"]
    document["annotations"][1]["keypoints"] = [30, 10, 2, 0, 0, 0, 22, 6, 1]
    artifact = feedmill.augment_album(write_document(tmp_path / "set", document), crop=32, ids=[0], store=store)
    (row,) = rows_of(artifact)
    assert row["label"] == ["dog", "no"]
    assert row["_landmarks"] == [14, 10, -1, -1, 6, 6, *[-1] * 6]
    assert row["_landmarkVisibility"] == [2, 0, 1, 0, 0, 0]


def test_ids_may_be_text_and_paths_those_of_another_machine(store, tmp_path):
    document = coco_document()
    for image in document["images"]:
        image.update(id=f"n{image['id']}", file_name=f"C:\\Users\\ann\\{image['file_name']}")
    for annotation in document["annotations"]:
        annotation["image_id"] = f"n{annotation['image_id']}"
    rows = rows_of(feedmill.augment_album(write_document(tmp_path / "set", document), store=store))
    assert [(row["id"], len(row["label"])) for row in rows] == [("n0", 3), ("n1", 0), ("n2", 2), ("n3", 1)]


@pytest.mark.parametrize(
    ("part", "change", "cause"),
    [
        ("annotations", {"bbox": [1, 2, 3]}, "expected a bbox of 4 numbers"),
        ("annotations", {"category_id": 9}, "category 9, which is not in categories"),
        ("images", {"width": 640}, "its annotation is for 640x32, but the picture is 64x32"),
        ("images", {"file_name": "gone.png"}, "set data_root"),
    ],
)
def test_a_bad_annotation_rejects_only_its_picture(store, tmp_path, part, change, cause):
    document = coco_document()
    document[part][-1].update(change)
    artifact = feedmill.augment_album(write_document(tmp_path / "set", document), max_bad_rows=1, store=store)
    assert len(ids_of(artifact)) == 3
    assert cause in str(rejects_of(artifact))


def test_what_the_file_does_not_join_is_counted(store, tmp_path):
    document = coco_document()
    del document["images"][1]
    skipped = skipped_in(feedmill.augment_album(write_document(tmp_path / "set", document).parent, store=store))
    assert skipped["annotations of pictures that their file does not list"] == 2
    assert skipped["pictures that no chosen record names"] == 1


def test_a_rerun_redoes_only_the_picture_whose_box_has_changed(store, tmp_path):
    document = coco_document()
    feedmill.augment_album(write_document(tmp_path / "set", document), store=store)
    document["annotations"][-1]["bbox"] = [1, 2, 3, 4]
    source = put(tmp_path / "set/boxes.json", json.dumps(document))
    artifact = feedmill.augment_album(source, store=store)
    assert artifact.stats["redone_records"] == 1
    assert rows_of(artifact)[3]["_boundingBoxes"] == [1, 2, 3, 4]


def test_two_files_of_one_split_ask(store, tmp_path):
    source = write_coco(tmp_path / "set")
    put(source / "annotations/person_keypoints_train2017.json", json.dumps(coco_document()))
    with pytest.raises(AmbiguousInputError, match="Give one of them as the source"):
        feedmill.augment_album(source, store=store)


def test_a_byte_order_mark_changes_nothing(store, tmp_path):
    source = write_document(tmp_path / "set", coco_document())
    expected = rows_of(feedmill.augment_album(source, store=store))
    put(source, source.read_text().encode("utf-8-sig"))
    assert rows_of(feedmill.augment_album(source, store=store)) == expected


@pytest.mark.parametrize("encoding", ["utf-16", "utf-32"])
def test_another_encoding_is_read_once_it_is_set(store, tmp_path, encoding):
    source = write_document(tmp_path / "set", coco_document())
    expected = rows_of(feedmill.augment_album(source, store=store))
    put(source, source.read_text().encode(encoding))
    with pytest.raises(DataError, match="Set encoding"):
        feedmill.augment_album(source, store=store)
    assert rows_of(feedmill.augment_album(source, encoding=encoding, store=store)) == expected


def test_an_empty_file_does_not_turn_the_dataset_into_plain_pictures(store, tmp_path):
    source = write_coco(tmp_path / "set")
    put(source / "annotations/instances_train2017.json", "")
    with pytest.raises(DataError, match=r"instances_train2017\.json is empty"):
        feedmill.augment_album(source, store=store)


def test_a_file_that_is_cut_off_is_named(store, tmp_path):
    source = write_document(tmp_path / "set", coco_document())
    source.write_bytes(source.read_bytes()[:-50])
    with pytest.raises(DataError, match=r"boxes\.json is not a COCO file"):
        feedmill.augment_album(source.parent, store=store)


def test_a_box_that_cvat_has_turned_is_made_upright(store, tmp_path):
    document = coco_document()
    document["annotations"][0] |= {"bbox": [10, 12, 20, 8], "attributes": {"occluded": False, "rotation": 90.0}}
    artifact = feedmill.augment_album(write_document(tmp_path / "set", document), store=store)
    assert rows_of(artifact)[0]["_boundingBoxes"][:4] == pytest.approx([16, 6, 8, 20])


def test_a_score_is_no_keypoints_visibility(store, tmp_path):
    document = coco_document()
    document["categories"][0]["keypoints"] = ["nose"]
    document["annotations"][0]["keypoints"] = [5, 5, 0.9]
    with pytest.raises(DataError, match="visibility in image 0"):
        feedmill.augment_album(write_document(tmp_path / "set", document), store=store)
