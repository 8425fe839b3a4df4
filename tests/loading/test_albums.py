import json

import numpy as np
import pytest

import feedmill
from feedmill.errors import DamagedError, DataError, SettingsError
from feedmill.runtime.blocks import read_block_index
from tests.album.support import noise
from tests.loading.support import album_folder, gradient, picture_file, rows_in, rows_of_epoch
from tests.support import flip_a_bit, rows_of

COLOURS = {"red": (255, 0, 0), "green": (0, 255, 0), "blue": (0, 0, 255)}


def distinct(number):
    """Return a picture whose blue is its number, and which is no near duplicate of another."""
    pixels = np.array(noise(48, 40, number))
    pixels[..., 2] = number
    return pixels


def labelled(write, labels, picture=gradient):
    return album_folder(write, [(picture(number), {"label": label}) for number, label in enumerate(labels)])


@pytest.mark.parametrize(
    "stored", [{}, {"image_format": "png"}, {"mean": [0.5, 0.4, 0.3], "std": 0.2, "layout": "chw"}], ids=str
)
def test_rows_come_as_they_are_stored_or_in_any_other_form(store, write, stored):
    album = feedmill.augment_album(labelled(write, ["cat 10", "cat 9", "ant"] * 3), store=store, **stored)
    (batch,) = loader = feedmill.Loader(album, 9, columns=["id"])
    assert loader.classes == ["ant", "cat 9", "cat 10"]
    assert (batch["label"] == 2 - batch["id"] % 3).all()
    if "mean" in stored:
        assert [image.ravel().tolist() for image in batch["image"]] == [
            rows_of(album)[row]["image"] for row in batch["row"]
        ]
    (plain,) = feedmill.Loader(album, 9, shuffle=False, mean=None, layout="hwc", crop="46x40")
    assert np.array_equal(plain["image"], [gradient(number)[:, 1:-1] for number in range(9)])


@pytest.mark.parametrize("image_format", ["raw", "jpeg"])
def test_parts_of_many_blocks_and_their_holdouts_load_after_a_rerun(store, write, image_format):
    def build(count):
        folder = labelled(write, [number % 5 for number in range(count)], distinct)
        settings = {"resize": "600x600", "holdout": 0.3, "image_format": image_format}
        return feedmill.augment_album(folder, store=store, **settings)

    build(40)
    album = build(41)
    assert max(len(file.blocks) for file in read_block_index(album).values()) > 100
    found = []
    for split in ("train", "holdout"):
        for batch in feedmill.Loader(album, 8, split=split, resize="4x4", columns=["id"]):
            assert np.abs(batch["image"][..., 2].mean(axis=(1, 2)) - batch["id"]).max() < 0.9
            assert (batch["label"] == batch["id"] % 5).all()
            found += batch["id"].tolist()
    assert len(set(found)) == len(found) == album.stats["rows_out"] + album.stats["holdout_rows"]


def coco_of_squares(write):
    """Each black picture has up to three squares, whose colours are their classes."""
    rng = np.random.default_rng(0)
    images, annotations = [], []
    for number in range(12):
        pixels = np.zeros((120, 160, 3), np.uint8)
        for category in range(number % 4):
            x, y = 5 + 50 * category + int(rng.integers(15)), int(rng.integers(90))
            pixels[y : y + 30, x : x + 30] = list(COLOURS.values())[category]
            box = {"bbox": [x, y, 30, 30], "category_id": category + 1, "iscrowd": category % 2}
            annotations.append({"id": len(annotations), "image_id": number, **box})
        write(f"coco/{number}.png", picture_file(pixels))
        images.append({"id": number, "file_name": f"{number}.png", "width": 160, "height": 120})
    categories = [{"id": number, "name": name} for number, name in enumerate(COLOURS, 1)]
    return write("coco/all.json", json.dumps({"images": images, "annotations": annotations, "categories": categories}))


@pytest.mark.parametrize(
    "settings", [{}, {"crop": 80}, {"augment": True, "crop": 96, "min_area": 0.2, "colour_jitter": 0}], ids=str
)
def test_boxes_follow_the_pixels_and_keep_their_labels_and_columns(store, write, settings):
    album = feedmill.augment_album(coco_of_squares(write), store=store, image_format="png")
    loader = feedmill.Loader(album, 5, box_format="xyxy", columns=["iscrowd"], min_visibility=0, **settings)
    rows = [row for _ in range(3) for row in rows_of_epoch(loader)]
    for row in rows:
        names = [loader.classes[label] for label in row["label"]]
        assert row["iscrowd"] == [name == "green" for name in names]
        boxes = dict(zip(names, row["boxes"], strict=True))
        for channel, name in enumerate(COLOURS):
            ys, xs = np.nonzero(np.array(row["image"])[..., channel] > 127)
            if len(xs) > 40:
                assert boxes[name] == pytest.approx([xs.min(), ys.min(), xs.max() + 1, ys.max() + 1], abs=3.5)
    box_count = sum(len(row["boxes"]) for row in rows)
    assert 20 < box_count < 54 if settings else box_count == 54


def test_landmarks_change_sides_in_a_mirror(store, write):
    points = [10, 10, 30, 10, 20, 20, 12, 30, -1, -1]
    values = {"label": "ann", "_boundingBoxes": [5, 5, 35, 35], "_landmarks": points}
    album = feedmill.augment_album(album_folder(write, [(gradient(0), values)]), store=store, box_format="xyxy")
    loader = feedmill.Loader(album, 1, augment=True, min_area=1, rotation=0, colour_jitter=0)
    rows = [rows_of_epoch(loader)[0] for _ in range(8)]
    assert {str((row["image"][0][0][0] > 0, row["boxes"], row["landmarks"], row["label"])) for row in rows} == {
        str((False, [[5.0, 5.0, 35.0, 35.0]], np.reshape(points, (5, 2)).astype(float).tolist(), 0)),
        str(
            (True, [[13.0, 5.0, 43.0, 35.0]], [[18.0, 10.0], [38.0, 10.0], [28.0, 20.0], [-1.0, -1.0], [36.0, 30.0]], 0)
        ),
    }


def test_aligned_faces_stay_aligned_in_an_album_and_in_its_ranks(store, write):
    values = {"label": "ann", "_boundingBoxes": [8, 4, 40, 36], "_landmarks": [17, 15, 31, 15, 24, 22, 18, 29, 30, 29]}
    folder = album_folder(write, [(gradient(0), values)])
    album = feedmill.augment_album(folder, store=store, box_format="xyxy", faces=True, resize=32, image_format="png")
    for source in (album, feedmill.shuffle_base64(album, store=store)):
        (plain,) = feedmill.Loader(source, 1)
        (kept,) = feedmill.Loader(source, 1, augment=True, flip=False, colour_jitter=0)
        (turned,) = feedmill.Loader(source, 1, augment=True, flip=False, colour_jitter=0, rotation=30)
        assert np.array_equal(kept["image"], plain["image"])
        assert not np.array_equal(turned["image"], plain["image"])


def test_a_missing_label_is_minus_one_and_several_make_all_ragged(store, write):
    album = feedmill.augment_album(labelled(write, ["b", None, " a"]), store=store)
    assert next(iter(feedmill.Loader(album, 3, shuffle=False)))["label"].tolist() == [1, -1, 0]
    album = feedmill.augment_album(labelled(write, ["b", None, ["c", "a"]]), store=store)
    assert [row["label"] for row in rows_of_epoch(feedmill.Loader(album, 1, shuffle=False))] == [[1], [], [2, 0]]


def test_classes_give_a_test_set_the_numbers_of_training(store, write):
    album = feedmill.augment_album(labelled(write, ["cat", "dog"]), store=store)
    (batch,) = loader = feedmill.Loader(album, 2, shuffle=False, classes=["dog", "ant", "cat"])
    assert (batch["label"].tolist(), loader.cardinalities) == ([2, 0], {"label": 3})
    with pytest.raises(SettingsError, match='lacks 1 of the album\'s labels, such as "dog"'):
        feedmill.Loader(album, 2, classes=["cat"])


def test_classes_that_are_held_out_whole_are_numbered_apart(store, write):
    settings = {"resize": "8x8", "holdout": 0.4, "holdout_by": "label"}
    album = feedmill.augment_album(labelled(write, range(12), distinct), store=store, **settings)
    (batch,) = holdout = feedmill.Loader(album, 12, split="holdout")
    assert set(batch["label"]) == set(holdout.holdout_classes)
    assert holdout.classes == feedmill.Loader(album, 12).classes
    assert not set(holdout.classes) & set(holdout.holdout_classes.values())


def test_other_columns_take_the_form_of_their_type(store, write):
    values = [{"age": 30, "score": 1700000001.5, "vector": [1.0, 2.0], "note": "a"}, {}]
    album = feedmill.augment_album(album_folder(write, [(gradient(0), each) for each in values]), store=store)
    (batch,) = feedmill.Loader(album, 2, shuffle=False, columns=[*values[0], "original_size"])
    first, second = ({name: row[name] for name in values[0]} for row in rows_in(batch))
    assert first == values[0]
    assert second == {"age": -1, "score": pytest.approx(np.nan, nan_ok=True), "vector": [], "note": None}
    assert (batch["original_size"].tolist(), "label" in batch) == ([[48, 40]] * 2, False)
    with pytest.raises(SettingsError, match=r"out of .*'age'"):
        feedmill.Loader(album, 2, columns=["height"])
    with pytest.raises(SettingsError, match="fix_orientation needs"):
        feedmill.Loader(album, 2, fix_orientation=True)


def test_albums_of_different_forms_are_not_mixed(store, write):
    folder = labelled(write, ["a"])
    albums = [feedmill.augment_album(folder, store=store, layout=layout) for layout in ("hwc", "chw")]
    with pytest.raises(DataError, match="another layout"):
        feedmill.Loader(albums, 1)


@pytest.mark.parametrize("image_format", ["raw", "jpeg"])
@pytest.mark.parametrize("place", [100, -20])
def test_a_damaged_block_or_footer_is_never_read(store, write, image_format, place):
    album = feedmill.augment_album(labelled(write, ["a"]), store=store, image_format=image_format)
    flip_a_bit(album.data_files[0], place)
    with pytest.raises(DamagedError, match="has changed"):
        list(feedmill.Loader(album, 1))
