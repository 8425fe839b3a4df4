"""The formats with one file of boxes for each picture."""

import re

import numpy as np
import pytest

import feedmill
from feedmill.errors import AmbiguousInputError, DataError
from tests.album.inputs.datasets import (
    PHOTOS,
    put,
    put_pictures,
    voc_xml,
    write_darknet,
    write_voc,
    write_yolo,
    yolo_text,
)
from tests.album.support import ids_of, rows_of, skipped_in


def test_labelmes_export_of_voc(store, public_data):
    folder = public_data / "album/voc"
    artifact = feedmill.augment_album(folder, image_format="jpeg", store=store)
    assert ids_of(artifact) == ["2011_000003", "2011_000006", "2011_000025"]
    for row in rows_of(artifact):
        text = (folder / f"Annotations/{row['id']}.xml").read_text()
        corners = np.float64(re.findall(r"<[xy]m(?:in|ax)>(.*?)<", text)).reshape(-1, 4) - [1, 1, 0, 0]
        assert row["_boundingBoxes"] == pytest.approx(corners.clip(0).ravel(), abs=1e-3)
        assert row["label"] == re.findall("<name>(.*?)<", text)
    assert skipped_in(artifact)["pictures with no XML file of their name, such as masks"] == 3


def test_a_renamed_picture_is_found_by_its_xml_files_name(store, tmp_path):
    put_pictures(tmp_path / "set", PHOTOS[:2])
    put(tmp_path / "set/p0.xml", voc_xml(PHOTOS[0]).replace("p0.png", "p1.png"))
    artifact = feedmill.augment_album(tmp_path / "set", store=store)
    assert ids_of(artifact) == ["p0"]
    assert skipped_in(artifact) == {"pictures with no XML file of their name, such as masks": 1}


def test_the_parts_of_a_person_are_no_boxes(store, tmp_path):
    part = "<part><name>head</name><bndbox><xmin>1</xmin><ymin>1</ymin><xmax>5</xmax><ymax>5</ymax></bndbox></part>"
    source = write_voc(tmp_path / "set")
    put(source / "Annotations/p3.xml", voc_xml(PHOTOS[3]).replace("<object>", f"<object>{part}"))
    artifact = feedmill.augment_album(source, ids=["p3"], store=store)
    assert rows_of(artifact, "label", "_boundingBoxes") == [{"label": ["no"], "_boundingBoxes": [52, 4, 64, 20]}]
    assert skipped_in(artifact)["values of part, which cannot move with the pixels"] == 1


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [("</annotation>", "", "expected XML"), (">53<", ">x<", "numbers in bndbox"), ("<name>no", "<name>", "name in")],
)
def test_a_bad_xml_file_is_named(store, tmp_path, old, new, cause):
    source = write_voc(tmp_path / "set")
    put(source / "Annotations/p3.xml", voc_xml(PHOTOS[3]).replace(old, new))
    with pytest.raises(DataError, match=rf"p3\.xml.*{cause}"):
        feedmill.augment_album(source, store=store)


def yolo_row(store, folder, line, config=""):
    source = write_yolo(folder)
    put(source / "data.yaml", (source / "data.yaml").read_text() + config)
    put(source / "labels/train/p1.txt", line)
    artifact = feedmill.augment_album(source / "data.yaml", ids=["p1"], box_format="xyxy", store=store)
    return rows_of(artifact)[0], skipped_in(artifact)


def test_a_polygon_gives_the_box_around_it(store, tmp_path):
    row, skipped = yolo_row(store, tmp_path / "set", "1 0.25 0.5 0.5 0.25 0.75 1\n")
    assert (row["label"], row["_boundingBoxes"]) == (["dog"], [16, 8, 48, 32])
    assert skipped["values of polygon, which cannot move with the pixels"] == 1


def test_yolos_keypoints(store, tmp_path):
    row, _ = yolo_row(store, tmp_path / "set", "0 0.5 0.5 1 1 0.25 0.5 2 0 0 0\n", "kpt_shape: [2, 3]\n")
    assert (row["_landmarks"], row["_landmarkVisibility"]) == ([16, 16, -1, -1], [2, 0])


def test_yolos_boxes_come_out_as_fractions(store, tmp_path):
    artifact = feedmill.augment_album(write_yolo(tmp_path / "set"), store=store)
    assert artifact.details["box_format"] == "xyxy_fraction"
    assert rows_of(artifact)[3]["_boundingBoxes"] == [52 / 64, 4 / 32, 1, 20 / 32]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("3 0.5 0.5 1 1", "one of the 3 classes"),
        ("0 32 16 8 8", "fractions"),
        ("0 0.5 0.5", "a box or a polygon"),
        ("0 0.5 0.5 1 1 17", "a track's id"),
    ],
)
def test_a_bad_line_is_named(store, tmp_path, line, cause):
    with pytest.raises(DataError, match=rf"p1\.txt line 2: .*{cause}"):
        yolo_row(store, tmp_path / "set", f"0 0.5 0.5 1 1\n{line}\n")


def test_class_names_are_not_lost_to_line_ends_or_an_empty_file(store, tmp_path):
    config = write_yolo(tmp_path / "set") / "data.yaml"
    put(config, config.read_text().replace("\n", "\r"))
    assert rows_of(feedmill.augment_album(config.parent, store=store))[0]["label"] == ["cat", "dog", "no"]
    for empty in (put(config, ""), put(write_darknet(tmp_path / "darknet") / "train/classes.txt", "")):
        with pytest.raises(DataError, match=f"{empty.name} is empty"):
            feedmill.augment_album(empty.parent, store=store)


def test_data_yaml_may_name_a_list_of_pictures(store, tmp_path):
    source = write_yolo(tmp_path / "set")
    put(source / "data.yaml", "names: {0: cat, 1: dog, 2: 007}\ntrain: train.txt\n")
    put(source / "train.txt", "./images/train/p3.png\n/content/set/images/train/p1.png\n")
    rows = rows_of(feedmill.augment_album(source, store=store), "id", "label")
    assert rows == [{"id": "p1", "label": []}, {"id": "p3", "label": ["007"]}]


def cvats_folders(folder):
    write_darknet(folder, PHOTOS[:2], "obj_Train_data")
    write_darknet(folder, PHOTOS[2:], "obj_Validation_data")


def darknets_lists(folder):
    write_darknet(folder, split="obj")
    put(folder / "train.txt", "data/obj/p0.png\ndata/obj/p1.png\n")
    put(folder / "valid.txt", "data/obj/p2.png\ndata/obj/p3.png\n")


def lists_for_segmentation(folder):
    write_voc(folder, PHOTOS[:2])
    write_voc(folder, PHOTOS[2:], "val")
    (folder / "ImageSets/Main").rename(folder / "ImageSets/Segmentation")


@pytest.mark.parametrize("write", [cvats_folders, darknets_lists, lists_for_segmentation])
def test_the_splits_of_other_layouts_are_not_mixed(store, tmp_path, write):
    write(tmp_path / "set")
    with pytest.raises(AmbiguousInputError, match="splits train, val"):
        feedmill.augment_album(tmp_path / "set", store=store)
    rows = rows_of(feedmill.augment_album(tmp_path / "set", split="val", store=store))
    assert [row["label"] for row in rows] == [each.labels for each in PHOTOS[2:]]


def test_a_folder_beside_the_dataset_is_not_mistaken_for_its_own(store, tmp_path):
    write_yolo(tmp_path / "more", PHOTOS[2:])
    source = write_yolo(tmp_path / "set", PHOTOS[:1])
    put(source / "data.yaml", "names: [cat, dog, no]\ntrain: ../more/images/train\n")
    assert ids_of(feedmill.augment_album(source, store=store)) == ["p2", "p3"]


def test_a_box_that_cvat_has_turned_is_made_upright(store, tmp_path):
    angle = "<attributes><attribute><name>rotation</name><value>90.0</value></attribute></attributes></object>"
    source = write_voc(tmp_path / "set", PHOTOS[3:])
    put(source / "Annotations/p3.xml", voc_xml(PHOTOS[3]).replace("</object>", angle))
    assert rows_of(feedmill.augment_album(source, store=store))[0]["_boundingBoxes"] == pytest.approx([50, 6, 64, 18])


@pytest.mark.parametrize(("pictures", "labels"), [("images", "labels"), ("JPEGImages", "labels"), ("Images", "Labels")])
def test_label_studios_export_and_other_usual_folders(store, tmp_path, pictures, labels):
    source = tmp_path / "set"
    put_pictures(source / pictures, PHOTOS[2:3])
    put(source / labels / "p2.txt", yolo_text(PHOTOS[2]))
    put(source / "classes.txt", "cat\ndog\n")
    put(source / "notes.json", '{"categories": [{"id": 0, "name": "cat"}, {"id": 1, "name": "dog"}]}')
    assert rows_of(feedmill.augment_album(source, store=store), "label") == [{"label": ["dog", "cat"]}]


@pytest.mark.parametrize(
    ("write", "lost", "what"),
    [
        (write_yolo, "images/train/p2.png", "files of boxes that have no picture"),
        (write_voc, "Annotations/p2.xml", "names in ImageSets that have no XML file"),
    ],
)
def test_a_record_that_has_lost_a_file_is_counted(store, tmp_path, write, lost, what):
    source = write(tmp_path / "set")
    (source / lost).unlink()
    artifact = feedmill.augment_album(source, store=store)
    assert ids_of(artifact) == ["p0", "p1", "p3"]
    assert skipped_in(artifact)[what] == 1
