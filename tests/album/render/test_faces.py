import json
import random

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageOps

import feedmill
from feedmill.errors import DataError, SettingsError
from tests.album.support import encoded, pixels_of, rows_of, table_of
from tests.support import rejects_of

ARCFACE = np.array([[38.2946, 51.6963], [73.5318, 51.5014], [56.0252, 71.7366], [41.5493, 92.3655], [70.7299, 92.2041]])


def random_settings(generator):
    sizes = [
        {},
        {"crop": "90x140"},
        {"resize": "150x100"},
        {"resize": 90, "crop": 80},
        {"resize": "140x100", "letterbox": True},
        {"resize": 120, "letterbox": True, "crop": "131x90"},
        {"resize": 64, "faces": True, "face_margin": 0.5},
    ]
    return generator.choice(sizes) | {
        "box_format": generator.choice(["xyxy", "xywh", "xyxy_fraction", "xywh_fraction"]),
        "box_frame": generator.choice(["displayed", "stored"]),
        "fix_orientation": generator.random() < 0.7,
        "rotation": generator.choice([0, 10, 180]),
        "min_area": generator.choice([0.2, 1]),
        "colour_jitter": generator.choice([0, 0.1]),
    }


@pytest.mark.parametrize("seed", range(96))
def test_each_box_still_frames_its_marker(write, seed):
    generator = random.Random(seed)
    orientation = seed % 8 + 1
    settings = random_settings(generator)
    stored = Image.new("RGB", (180, 120))
    colours = {"red": (255, 0, 0), "green": (0, 255, 0), "blue": (0, 0, 255)}
    for third, colour in enumerate(colours.values()):
        x = 60 * third + generator.randrange(20)
        y = generator.randrange(80)
        stored.paste(colour, (x, y, x + generator.randrange(20, 38), y + generator.randrange(20, 40)))
    path = write("picture.png", encoded(stored, orientation=orientation))
    drawn_on = stored if settings["box_frame"] == "stored" else ImageOps.exif_transpose(Image.open(path))
    has_extents = "wh" in settings["box_format"]
    in_fractions = "fraction" in settings["box_format"]
    corners = np.float64([channel.getbbox() for channel in drawn_on.split()]).reshape(3, 2, 2)
    corners /= drawn_on.size if in_fractions else 1
    record = {"image": path.name, "label": list(colours), "_landmarks": corners.mean(axis=1).tolist()}
    if has_extents:
        corners[:, 1] -= corners[:, 0]
    write("0.json", json.dumps(record | {"_boundingBoxes": corners.ravel().tolist()}))

    rows = feedmill.Album(path.parent).rows(0, copies=6, seed=seed, min_visibility=0, min_box_size=0, **settings)
    assert len(rows) == 6 * (3 if "faces" in settings else 1)
    for row in rows:
        unit = row["image"].shape[1::-1] if in_fractions else 1
        boxes = np.reshape(row["_boundingBoxes"], (-1, 2, 2)) * unit
        points = np.reshape(row["_landmarks"], (-1, 2)) * unit
        if has_extents:
            boxes[:, 1] += boxes[:, 0]
        assert len(row["label"]) == len(boxes) == len(points)
        for channel, name in enumerate(colours):
            marker = np.argwhere(row["image"][:, :, channel] > 140)[:, ::-1] + 0.5
            if name not in row["label"]:
                assert "faces" in settings or not len(marker)
                continue
            low, high = boxes[row["label"].index(name)]
            point = points[row["label"].index(name)]
            assert ((marker > low - 1) & (marker < high + 1)).all()
            if (high - low).min() > 12:
                assert [*marker.min(axis=0), *marker.max(axis=0)] == pytest.approx([*low, *high], abs=6)
            if ((point > 1) & (point < np.array(row["image"].shape[1::-1]) - 1)).all():
                assert row["image"][int(point[1]), int(point[0]), channel] > 140


def test_a_face_that_leaves_the_picture_leaves_all_its_columns(store, album):
    faces = {
        "_boundingBoxes": [0, 0, 40, 40, 40, 10, 90, 60],
        "_landmarks": [1, 1, 60, 20],
        "_confidences": [0.25, 0.5],
        "label": ["gone", "kept"],
        "_noOfFaces": 2,
    }
    with pytest.raises(SettingsError, match="box_format"):
        feedmill.augment_album(album(faces), crop=100, store=store)
    artifact = feedmill.augment_album(album(faces), crop=100, box_format="xyxy", store=store)
    assert table_of(artifact).select(list(faces)).to_pylist() == [
        {
            "_boundingBoxes": [0, 10, 40, 60],
            "_landmarks": [10, 20],
            "_confidences": [0.5],
            "label": ["kept"],
            "_noOfFaces": 1,
        }
    ]
    assert artifact.stats["removed_faces"] == 1


def test_a_flip_swaps_left_and_right_landmarks(store, album):
    settings = {"copies": 12, "min_area": 1, "rotation": 0, "box_format": "xyxy", "store": store}
    source = album({"_boundingBoxes": [10, 10, 90, 99], "_landmarks": ARCFACE.ravel().tolist()})
    rows = rows_of(feedmill.augment_album(source, **settings), "_landmarks", "transform")
    assert {row["transform"][0] for row in rows} == {1, -1}
    for row in rows:
        expected = ARCFACE if row["transform"][0] > 0 else ARCFACE[[1, 0, 2, 4, 3]] * (-1, 1) + (200, 0)
        assert row["_landmarks"] == pytest.approx(expected.ravel())

    source = album({"_boundingBoxes": [10, 10, 90, 99], "_landmarks": [20, 1, 30, 2, 40, 3]})
    with pytest.raises(SettingsError, match="mirrored_landmarks to 3 numbers, or flip=False"):
        feedmill.augment_album(source, **settings)
    rows = rows_of(feedmill.augment_album(source, mirrored_landmarks=[2, 1, 0], **settings), "_landmarks")
    assert {tuple(row["_landmarks"]) for row in rows} == {(20, 1, 30, 2, 40, 3), (160, 3, 170, 2, 180, 1)}


def test_the_twins_of_68_landmarks(album):
    numbered = [number for place in range(68) for number in (50, place)]
    rows = feedmill.Album(album({"_landmarks": numbered})).rows(0, copies=12, min_area=1, rotation=0)
    twins = [round(y) for y in next(row for row in rows if row["transform"][0] < 0)["_landmarks"][1::2]]
    assert [twins[twin] for twin in twins] == list(range(68))
    assert [place for place in range(68) if twins[place] == place] == [8, 27, 28, 29, 30, 33, 51, 57, 62, 66]
    assert (twins[0], twins[17], twins[36], twins[41], twins[48], twins[60]) == (16, 26, 45, 46, 54, 64)


def test_faces_become_rows_with_a_margin(store, album):
    two = {"_boundingBoxes": [20, 20, 60, 60, 100, 10, 120, 50], "_faceEmbeddings": [1, 2, 3, 4], "_noOfFaces": 2}
    source = album(two | {"label": ["ann", "bob"]}, {"label": "nobody"}, two | {"label": "both"}, two)
    settings = {"faces": True, "resize": 80, "face_margin": 0.5, "box_format": "xyxy", "max_bad_rows": 1}
    artifact = feedmill.augment_album(source, store=store, **settings)
    assert [list(row.values()) for row in rows_of(artifact)] == [
        [0, 0, ["ann"], [20, 20, 60, 60], [1, 2], 1],
        [0, 1, ["bob"], [30, 20, 50, 60], [3, 4], 1],
        [3, 0, None, [20, 20, 60, 60], [1, 2], 1],
        [3, 1, None, [30, 20, 50, 60], [3, 4], 1],
    ]
    assert rejects_of(artifact)[0]["cause"] == "expected one label for each of its 2 faces, but found 1"
    with pytest.raises(DataError, match="no record has a box"):
        feedmill.augment_album(source, ids=[1], store=store, **settings)


def test_five_landmarks_align_a_face(store, write):
    points = (ARCFACE @ [1, 1j] - 56 - 56j) * 2.5 * np.exp(0.6j) + 200 + 150j
    picture = Image.new("RGB", (400, 300))
    for point in points:
        ImageDraw.Draw(picture).circle((point.real, point.imag), 6, "white")
    path = write("picture.jpg", encoded(picture.transpose(Image.Transpose.ROTATE_90), "JPEG", 6))
    landmarks = [*points.view(float), *[0] * 10]
    write(
        "0.json", json.dumps({"image": path.name, "_boundingBoxes": [100, 60, 300, 260] * 2, "_landmarks": landmarks})
    )
    artifact = feedmill.augment_album(path.parent, faces=True, resize=112, box_format="xyxy", store=store)
    aligned, without_landmarks = rows_of(artifact)
    assert aligned["_landmarks"] == pytest.approx(ARCFACE.ravel(), abs=1e-3)
    assert all(pixels_of(artifact)[0, int(y), int(x), 0] > 200 for x, y in ARCFACE)
    assert without_landmarks["_boundingBoxes"] == pytest.approx([16, 16, 96, 96])


@pytest.mark.parametrize(("box", "box_format"), [([0.1, 0.1, 0.5, 0.5], "xyxy"), ([10, 10, 50, 50], "xyxy_fraction")])
def test_boxes_in_the_wrong_unit_are_not_dropped_in_silence(store, album, box, box_format):
    with pytest.raises(DataError, match=f"Is box_format={box_format} right"):
        feedmill.augment_album(album({"_boundingBoxes": box}), box_format=box_format, store=store)
