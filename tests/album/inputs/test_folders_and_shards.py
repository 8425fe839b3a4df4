"""Class folders, packed or not, WebDataset's shards, and records of any name."""

import json
import shutil

import pytest

import feedmill
from feedmill.errors import AmbiguousInputError, DataError, SettingsError
from tests.album.inputs.datasets import PHOTOS, put, write_tar
from tests.album.support import ids_of, rows_of, skipped_in

PICTURE = PHOTOS[0].content


def put_all(folder, *names):
    for name in names:
        put(folder / name, PICTURE)
    return folder


@pytest.mark.parametrize("wrapper", ["", "photos"])
@pytest.mark.parametrize("archive_format", ["zip", "tar", "gztar"])
def test_an_archive_of_class_folders_reads_as_the_folder(store, tmp_path, archive_format, wrapper):
    folder = put_all(tmp_path / "packed" / wrapper, "cat/1.png", "cat/2.png", "dog/1.png")
    expected = rows_of(feedmill.augment_album(folder, store=store))
    assert expected[2] == {"id": "dog/1.png", "label": ["dog"]}
    put(tmp_path / "packed/__MACOSX/cat/._1.png", b"\0\5\26\7")
    source = shutil.make_archive(tmp_path / "set", archive_format, tmp_path / "packed")
    assert rows_of(feedmill.augment_album(source, store=store)) == expected


@pytest.mark.parametrize(("depth", "label"), [(0, []), (1, ["ann"]), (2, ["ann/clip"])])
def test_nested_folders_ask_for_label_depth(store, tmp_path, depth, label):
    source = put_all(tmp_path / "set", "ann/clip/1.png", "bo/clip/1.png")
    with pytest.raises(AmbiguousInputError, match="label_depth=1 for the label 'ann'"):
        feedmill.augment_album(source, store=store)
    assert rows_of(feedmill.augment_album(source, label_depth=depth, store=store))[0]["label"] == label


def test_folders_of_splits_are_no_labels_but_a_class_named_train_is(store, tmp_path):
    source = put_all(tmp_path / "set", "train/bus/1.png", "train/train/1.png", "val/bus/1.png")
    rows = rows_of(feedmill.augment_album(source, split="train", store=store))
    assert [row["label"] for row in rows] == [["bus"], ["train"]]
    assert [row["label"] for row in rows_of(feedmill.augment_album(source / "train", store=store))] == [
        ["bus"],
        ["train"],
    ]


@pytest.mark.parametrize(
    ("names", "ids"),
    [
        (["7", "1234567890123456789"], [7, 1234567890123456789]),
        (["7", "9999999999999999999"], ["7", "9999999999999999999"]),
        (["7", "IMG_1", "_DSC2", "a b"], ["7", "IMG_1", "_DSC2", "a b"]),
    ],
)
def test_no_record_is_left_out_for_its_files_name(store, tmp_path, names, ids):
    source = put_all(tmp_path / "set", "picture.png")
    for name in names:
        put(source / f"{name}.json", json.dumps({"image": "picture.png"}))
    assert ids_of(feedmill.augment_album(source, store=store)) == feedmill.Album(source).ids() == ids


def test_outlines_in_a_record_are_left_out_and_counted(store, album):
    source = album({"bbox": [0, 0, 50, 50], "segmentation": [[1, 2, 3, 4, 5, 6]], "area": 9, "mask": True})
    artifact = feedmill.augment_album(source, resize="100x50", box_format="xywh", store=store)
    assert rows_of(artifact) == [{"id": 0, "label": None, "mask": True, "_boundingBoxes": [0, 0, 25, 25]}]
    assert skipped_in(artifact)["values of segmentation, which cannot move with the pixels"] == 1


def test_a_shards_samples(store, tmp_path):
    files = {"a/1.png": PICTURE, "a/1.cls": "3\n", "a/1.txt": "A cat", "a/1.seg.png": PICTURE}
    files |= {"_2.png": PICTURE, "_2.json": '{"label": "dog", "score": 0.5}', "3.cls": "1"}
    artifact = feedmill.augment_album(write_tar(tmp_path / "0.tar", files), max_bad_rows=1, store=store)
    assert rows_of(artifact) == [
        {"id": "a/1", "label": ["3"], "caption": "A cat", "score": None},
        {"id": "_2", "label": ["dog"], "caption": None, "score": 0.5},
    ]
    assert artifact.stats["bad_rows"] == 1
    assert skipped_in(artifact) == {"other files of samples, such as masks": 1}


def test_a_new_shard_redoes_only_its_samples(store, tmp_path):
    for number in range(3):
        write_tar(tmp_path / f"set/{number}.tar", {f"{number}.png": PICTURE, f"{number}.cls": "1"})
        artifact = feedmill.augment_album(tmp_path / "set", store=store)
        assert (artifact.stats["rows_out"], artifact.stats["redone_records"]) == (number + 1, 1)


def test_shards_that_each_count_from_0(store, tmp_path):
    for number in range(2):
        write_tar(tmp_path / f"set/{number}.tar", {"0.png": PICTURE, "0.cls": "1"})
    assert ids_of(feedmill.augment_album(tmp_path / "set", store=store)) == ["0.tar/0", "1.tar/0"]


def test_several_tars_of_class_folders_do_not_lose_their_labels(store, tmp_path):
    for name in ("cat", "dog"):
        write_tar(tmp_path / f"set/{name}.tar", {f"{name}/1.png": PICTURE})
    rows = rows_of(feedmill.augment_album(tmp_path / "set", store=store))
    assert rows == [{"id": "cat/1", "label": ["cat"]}, {"id": "dog/1", "label": ["dog"]}]


def test_a_shard_that_is_cut_off_is_named(store, tmp_path):
    shard = write_tar(tmp_path / "set/0.tar", {f"{number}.png": PICTURE for number in range(9)})
    shard.write_bytes(shard.read_bytes()[: 3 * len(PICTURE)])
    with pytest.raises(DataError, match=r"0\.tar is not a whole tar"):
        feedmill.augment_album(shard.parent, store=store)


def test_a_split_that_class_folders_lack_is_refused(store, tmp_path):
    source = put_all(tmp_path / "set", "cat/1.png", "dog/1.png")
    with pytest.raises(SettingsError, match="has no split 'val'"):
        feedmill.augment_album(source, split="val", store=store)


def test_a_splits_doubled_folder_is_no_label(store, tmp_path):
    source = put_all(tmp_path / "set", "train/train/cat/1.png", "train/train/train/1.png", "test/test/cat/1.png")
    rows = rows_of(feedmill.augment_album(source, split="train", store=store))
    assert [row["label"] for row in rows] == [["cat"], ["train"]]


@pytest.mark.parametrize(
    "files",
    [
        {"train/1.png": PICTURE, "train/1.cls": "cat", "val/2.png": PICTURE, "val/2.cls": "dog"},
        {
            "1.png": PICTURE,
            "1.json": '{"split": "train"}',
            "2.png": PICTURE,
            "2.json": '{"split": "val", "label": "dog"}',
        },
        {"train/cat/1.png": PICTURE, "val/dog/2.png": PICTURE},
    ],
    ids=["folders", "key", "packed"],
)
def test_the_splits_inside_a_shard_are_not_mixed(store, tmp_path, files):
    source = write_tar(tmp_path / "set/0.tar", files).parent
    with pytest.raises(AmbiguousInputError, match="splits train, val"):
        feedmill.augment_album(source, store=store)
    assert rows_of(feedmill.augment_album(source, split="val", store=store), "label") == [{"label": ["dog"]}]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("annotations.xml", '<annotations><image name="1.png"><box label="cat" xtl="1"/></image></annotations>'),
        ("_annotations.createml.json", '[{"image": "1.png", "annotations": [{"label": "cat"}]}]'),
    ],
)
def test_annotations_of_another_format_are_not_ignored(store, tmp_path, name, text):
    source = put_all(tmp_path / "set", "images/1.png")
    put(source / name, text)
    with pytest.raises(AmbiguousInputError, match="Export them as COCO"):
        feedmill.augment_album(source, store=store)


def test_a_source_that_is_one_splits_folder_has_that_split(store, tmp_path):
    source = put_all(tmp_path / "train", "cat/1.png")
    assert rows_of(feedmill.augment_album(source, split="train", store=store)) == [
        {"id": "cat/1.png", "label": ["cat"]}
    ]
    with pytest.raises(SettingsError, match="has no split 'val'"):
        feedmill.augment_album(source, split="val", store=store)
