import json
from collections import defaultdict

import numpy as np
import pytest

import feedmill
from feedmill.errors import AmbiguousInputError, DataError, SettingsError
from tests.album.support import decibels, encoded, noise, pixels_of, rows_of

# The album's picture is 200x100, and a crop of 100 leaves x from 50 to 150.
GONE = [0, 0, 40, 40]
KEPT = [60, 10, 90, 60]
CROP = {"crop": 100, "box_format": "xyxy"}
ARCFACE = np.array([[38.2946, 51.6963], [73.5318, 51.5014], [56.0252, 71.7366], [41.5493, 92.3655], [70.7299, 92.2041]])


def test_columns_that_follow_the_boxes_are_filtered_and_the_photos_stay_whole(store, album):
    def record(*boxes):
        places = list(range(len(boxes)))
        return {
            "_boundingBoxes": list(boxes),
            "category": places,
            "pose": [angle for place in places for angle in (place, place, place)],
            "objects": [{"name": f"n{place}"} for place in places],
            "attributes": {"age": places, "hat": [place == 1 for place in places]},
            "size": [200, 100],
        }

    source = album(record(GONE, KEPT), record(KEPT, GONE, KEPT), record(GONE))
    columns = ["category", "pose", "objects", "attributes", "size"]
    rows = rows_of(feedmill.augment_album(source, store=store, **CROP), *columns)
    assert [list(row.values()) for row in rows] == [
        [[1], [1, 1, 1], [{"name": "n1"}], {"age": [1], "hat": [True]}, [200, 100]],
        [[0, 2], [0, 0, 0, 2, 2, 2], [{"name": "n0"}, {"name": "n2"}], {"age": [0, 2], "hat": [False] * 2}, [200, 100]],
        [[], [], [], {"age": [], "hat": []}, [200, 100]],
    ]
    read = feedmill.Album(source, **CROP).read(0)
    assert {column: read[column] for column in columns} == rows[0]


def test_a_lone_label_goes_with_its_box_unless_the_album_shows_it_to_be_the_photos(store, album):
    lone = {"_boundingBoxes": GONE, "label": "cat"}
    source = album(lone, {"_boundingBoxes": [GONE, KEPT], "label": ["cat", "dog"]})
    assert rows_of(feedmill.augment_album(source, store=store, **CROP), "label") == [{"label": []}, {"label": ["dog"]}]
    # The first record has not changed, and yet its row must.
    (source / "1.json").write_text(json.dumps({"image": "picture.png", "_boundingBoxes": [GONE, KEPT], "label": "zoo"}))
    rows = rows_of(feedmill.augment_album(source, store=store, **CROP), "label")
    assert rows == [{"label": ["cat"]}, {"label": ["zoo"]}]


def test_a_column_that_mostly_follows_the_boxes_is_asked_about(store, album):
    fits = {"_boundingBoxes": [GONE, KEPT], "tags": ["a", "b"]}
    source = album(fits, fits, {"_boundingBoxes": [GONE, KEPT, KEPT], "tags": ["a"]})
    with pytest.raises(
        AmbiguousInputError, match=r'(?s)2\.json: tags has 1 values beside 3 boxes.*box_columns=\["tags"'
    ):
        feedmill.augment_album(source, store=store, **CROP)
    with pytest.raises(SettingsError, match="No record has a column 'tag'"):
        feedmill.augment_album(source, box_columns=["tag"], store=store, **CROP)
    assert rows_of(feedmill.augment_album(source, box_columns=[], store=store, **CROP))[0]["tags"] == ["a", "b"]
    artifact = feedmill.augment_album(source, box_columns=["tags"], max_bad_rows=1, store=store, **CROP)
    assert (rows_of(artifact, "tags"), artifact.stats["bad_rows"]) == ([{"tags": ["b"]}] * 2, 1)


@pytest.mark.parametrize(
    ("settings", "kept"),
    [
        ({}, ["half", "small"]),
        ({"min_visibility": 0, "min_box_size": 0}, ["sliver", "half", "thin", "small"]),
        ({"min_visibility": 0.5}, ["half", "small"]),
        ({"min_visibility": 0.51}, ["small"]),
        ({"min_box_size": 5}, ["half"]),
        ({"min_box_size": 5, "faces": True}, ["sliver", "half"]),
    ],
    ids=str,
)
def test_boxes_that_hardly_show_are_removed_and_counted(store, album, settings, kept):
    boxes = {"sliver": [0, 0, 52, 50], "half": [30, 0, 70, 50], "thin": [80, 0, 80.5, 50], "small": [80, 0, 84, 4]}
    source = album({"_boundingBoxes": list(boxes.values()), "label": list(boxes)})
    artifact = feedmill.augment_album(source, store=store, **CROP, **settings)
    assert [label for row in rows_of(artifact) for label in row["label"]] == kept
    assert artifact.stats["removed_faces"] == 4 - len(kept)


def replay_with_albumentations(row, boxes, categories, size):
    """Return the boxes and the categories that albumentations leaves after a row's resize, crop and flip."""
    import albumentations

    def shrink(image, **_):
        return np.zeros((size, size, 3), np.uint8)

    scale_x, _, shift_x, _, scale_y, shift_y = row["transform"]
    is_flipped = scale_x < 0
    width, height = row["original_size"]
    left = (size - shift_x if is_flipped else -shift_x) / scale_x
    top = -shift_y / scale_y
    window = [left, top, left + size / abs(scale_x), top + size / scale_y]

    # It crops at whole pixels, so it gets an enlarged photo, which takes no memory as it has no channel.
    zoom = 1 << 16
    photo = np.zeros((height * zoom, width * zoom, 0), np.uint8)
    crop = albumentations.Crop(*(round(side * zoom) for side in window))
    steps = [crop, albumentations.Lambda(image=shrink), albumentations.HorizontalFlip(p=float(is_flipped))]
    rules = albumentations.BboxParams("coco", ["category"], min_visibility=0.1, min_width=1, min_height=1)
    pipeline = albumentations.Compose(steps, rules)
    moved = pipeline(image=photo, bboxes=np.float64(boxes) * zoom, category=categories)
    return np.float64(moved["bboxes"]), moved["category"]


def test_coco_boxes_equal_albumentations_after_the_same_crop_and_flip(store, write, public_data, monkeypatch):
    monkeypatch.setenv("NO_ALBUMENTATIONS_UPDATE", "1")
    folder = public_data / "album" / "coco"
    dataset = json.loads((folder / "annotations" / "instances_train2017.json").read_text())
    records = defaultdict(lambda: {"_boundingBoxes": [], "category": []})
    for annotation in dataset["annotations"]:
        records[annotation["image_id"]]["_boundingBoxes"].append(annotation["bbox"])
        records[annotation["image_id"]]["category"].append(annotation["category_id"])
    for image in dataset["images"]:
        picture = folder / "train2017" / image["file_name"]
        path = write(f"album/{image['id']}.json", json.dumps({"image": str(picture), **records[image["id"]]}))

    settings = {"resize": 128, "crop": 112, "copies": 12, "rotation": 0, "min_area": 0.2, "box_format": "xywh"}
    artifact = feedmill.augment_album(path.parent, store=store, **settings)
    assert artifact.stats["removed_faces"] > 100
    for row in rows_of(artifact, "id", "transform", "original_size", "_boundingBoxes", "category"):
        boxes, categories = replay_with_albumentations(row, *records[row["id"]].values(), size=112)
        assert row["category"] == categories
        assert row["_boundingBoxes"] == pytest.approx(boxes.ravel(), abs=1e-3)


@pytest.mark.parametrize("missing", [[-1, -1], [None, None], [float("nan")] * 2], ids=str)
def test_a_missing_landmark_stays_missing_and_its_face_is_counted_as_unaligned(store, album, missing):
    face = {"_boundingBoxes": [0.3, 0.1, 0.6, 0.9], "_landmarks": [*missing, 0.5, 0.3, 0.4, 0.5, 0.4, 0.7, 0.5, 0.7]}
    settings = {"faces": True, "resize": 32, "copies": 8, "box_format": "xyxy_fraction", "store": store}
    artifact = feedmill.augment_album(album(face, {}, {"_boundingBoxes": []}), **settings)
    for row in rows_of(artifact, "_landmarks", "transform"):
        is_missing = (np.reshape(row["_landmarks"], (5, 2)) == -1).all(axis=1)
        assert np.flatnonzero(is_missing).tolist() == [1 if row["transform"][0] < 0 else 0]
    assert (artifact.stats["unaligned_faces"], artifact.stats["photos_without_faces"]) == (1, 2)


def test_cocos_keypoints_mirror_with_their_visibility(store, album):
    parts = ["eye", "ear", "shoulder", "elbow", "wrist", "hip", "knee", "ankle"]
    names = ["nose", *(f"{side}_{part}" for part in parts for side in ("left", "right"))]
    person = {name: (60 + place, 10 + place, 2) for place, name in enumerate(names)}
    person |= {"left_ear": (0, 0, 0), "right_knee": (70, 80, 1), "left_wrist": (10, 50, 2)}
    keypoints = np.array(list(person.values()))
    record = {"_landmarks": keypoints[:, :2].tolist(), "_landmarkVisibility": keypoints[:, 2].tolist()}
    source = album({"_boundingBoxes": [5, 5, 100, 95], **record})
    artifact = feedmill.augment_album(source, copies=8, min_area=1, rotation=0, store=store, **CROP)

    rows = rows_of(artifact, "_landmarks", "_landmarkVisibility", "transform")
    assert {row["transform"][0] for row in rows} == {1, -1}
    for row in rows:
        is_flipped = row["transform"][0] < 0
        found = np.c_[np.reshape(row["_landmarks"], (-1, 2)), row["_landmarkVisibility"]]
        for name, (x, y, visibility) in person.items():
            expected = [150 - x if is_flipped else x - 50, y, visibility]
            if name in ("left_ear", "left_wrist"):  # One is not labelled, and the other is cropped off.
                expected = [-1, -1, 0]
            if is_flipped:
                name = name.replace("left", "right") if "left" in name else name.replace("right", "left")
            assert found[names.index(name)].tolist() == expected


def test_visibility_that_does_not_fit_the_landmarks_is_a_bad_row(store, album):
    with pytest.raises(DataError, match="_landmarkVisibility has 1 values for 2 landmarks"):
        feedmill.augment_album(album({"_landmarks": [1, 2, 3, 4], "_landmarkVisibility": [2]}), store=store)


@pytest.mark.parametrize(("scale", "side"), [(0.3, 112), (1, 112), (2, 112), (1, 224)])
def test_alignment_equals_insightfaces_norm_crop(write, scale, side):
    import cv2
    from skimage.transform import SimilarityTransform

    # A face that looks aside fits the template badly, and then it matters which is fitted to which.
    shape = ARCFACE + np.random.default_rng(0).normal(0, 6, (5, 2))
    points = (shape @ [1, 1j] - 56 - 56j) * scale * np.exp(0.3j) + 200 + 200j
    landmarks = np.c_[points.real, points.imag]
    picture = noise(400, 400)
    path = write("picture.png", encoded(picture))
    box = [200 - 50 * scale] * 2 + [200 + 50 * scale] * 2
    write("0.json", json.dumps({"image": path.name, "_boundingBoxes": box, "_landmarks": landmarks.tolist()}))
    (row,) = feedmill.Album(path.parent).rows(0, faces=True, resize=side, box_format="xyxy")

    # These two calls are all that norm_crop does.
    matrix = SimilarityTransform.from_estimate(landmarks, ARCFACE * side / 112).params[:2]
    expected = cv2.warpAffine(np.asarray(picture), matrix, (side, side))
    assert row["transform"] == pytest.approx(matrix.ravel())
    assert decibels(row["image"], expected) > 48


def test_align_cuts_out_the_faces_that_have_landmarks_and_keeps_other_photos_whole(store, write):
    import cv2
    from skimage.transform import SimilarityTransform

    picture = noise(400, 300)
    source = write("album/picture.png", encoded(picture)).parent
    points = [ARCFACE * 1.5 + 20, ARCFACE + 180]
    boxes = [[40, 40, 170, 180], [190, 190, 280, 290]]
    records = [
        {"label": "a", "_boundingBoxes": boxes[0], "_landmarks": points[0]},
        {"label": "a", "_landmarks": points[1]},
        {"label": ["a", "b"], "_boundingBoxes": boxes, "_landmarks": points},
        {"label": "a", "_boundingBoxes": boxes, "_landmarks": points},
        {"label": "a", "_boundingBoxes": boxes[1]},
        {"label": "a", "_landmarks": [-1] * 10},
        {"label": "a", "_landmarks": [7] * 10},
        {"label": "a"},
    ]
    for number, fields in enumerate(records):
        numbers = {column: np.ravel(value).tolist() for column, value in fields.items()}
        write(f"album/{number}.json", json.dumps({"image": "picture.png", **numbers}))
    settings = {"resize": 128, "crop": 112, "box_format": "xyxy", "store": store}
    aligned = feedmill.augment_album(source, align=True, **settings)
    whole = feedmill.augment_album(source, **settings)

    faces = [(0, 0), (1, None), (2, 0), (2, 1), *[(number, None) for number in range(3, 8)]]
    assert [tuple(row.values()) for row in rows_of(aligned, "id", "face")] == faces
    for pixels, landmarks in zip(pixels_of(aligned), points * 2, strict=False):
        matrix = SimilarityTransform.from_estimate(landmarks, ARCFACE).params[:2]
        assert decibels(pixels, cv2.warpAffine(np.asarray(picture), matrix, (112, 112))) > 48
    assert np.array_equal(pixels_of(aligned)[4:], pixels_of(whole)[3:])
    assert aligned.stats["unaligned_faces"] == 5


def test_copies_of_an_aligned_face_stay_aligned_unless_asked(store, write):
    path = write("picture.png", encoded(noise(300, 300)))
    face = {"_boundingBoxes": [80, 80, 200, 220], "_landmarks": (ARCFACE * 1.5 + 60).tolist()}
    write("0.json", json.dumps({"image": path.name, **face}))
    settings = {"faces": True, "resize": 112, "copies": 8, "box_format": "xyxy", "colour_jitter": 0, "store": store}

    artifact = feedmill.augment_album(path.parent, **settings)
    plain, *copies = pixels_of(artifact)
    for row, copy in zip(rows_of(artifact, "_landmarks", "transform")[1:], copies, strict=True):
        assert row["_landmarks"] == pytest.approx(ARCFACE.ravel(), abs=0.3)
        assert decibels(copy[:, ::-1] if row["transform"][0] < 0 else copy, plain) > 50
    assert artifact.stats["unaligned_faces"] == 0

    rows = rows_of(feedmill.augment_album(path.parent, min_area=0.6, rotation=10, **settings), "_landmarks")
    assert all(row["_landmarks"] != pytest.approx(ARCFACE.ravel(), abs=0.3) for row in rows[1:])


def test_an_object_follows_the_boxes_whatever_lies_beside_its_lists(store, album):
    def attributes(*ages):
        return {"age": list(ages), "pose": [age for age in ages for _ in range(3)], "hat": None, "tool": "cvat"}

    source = album(
        {"_boundingBoxes": [GONE, KEPT], "attributes": attributes(1, 2)},
        {"_boundingBoxes": [KEPT, GONE, KEPT], "attributes": attributes(3, 4, 5)},
    )
    rows = rows_of(feedmill.augment_album(source, **CROP, store=store))
    assert [row["attributes"] for row in rows] == [attributes(2), attributes(3, 5)]


def test_an_object_of_box_columns_with_an_odd_list_is_a_bad_row(store, album):
    source = album({"_boundingBoxes": [GONE, KEPT], "attributes": {"age": [1, 2], "hat": [0, 1, 0]}})
    with pytest.raises(DataError, match="do not divide among 2 boxes"):
        feedmill.augment_album(source, **CROP, box_columns=["attributes"], store=store)


def test_a_landmark_that_lacks_one_coordinate_is_missing(store, album):
    source = album({"_boundingBoxes": KEPT, "_landmarks": [None, 20, 70, 30]})
    (row,) = rows_of(feedmill.augment_album(source, **CROP, store=store))
    assert row["_landmarks"] == [-1, -1, 20, 30]
