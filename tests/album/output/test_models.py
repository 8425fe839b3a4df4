import io
import json
import os
import socket
import tarfile
import urllib.request

import numpy as np
import pytest
from PIL import Image

import feedmill
from feedmill.errors import DataError, SettingsError, StorageError
from tests.album.support import encoded, noise, pixels_of, record_of, rows_of, table_of
from tests.support import rejects_of, run_sharded

COLOURS = {"red": (255, 0, 0), "green": (0, 255, 0)}
FACES = {"faces": True, "resize": 16, "face_margin": 0, "box_format": "xyxy"}


@pytest.fixture(autouse=True)
def small_parts(monkeypatch):
    monkeypatch.setattr("feedmill.album.output.parts._MAX_RECORDS_PER_PART", 4)


class Counting:
    """Counts the pictures that a function is called for."""

    def __init__(self, function):
        self._function = function
        self._sizes = []

    def __call__(self, pictures):
        self._sizes.append(len(pictures))
        return self._function(pictures)

    def take_count(self):
        count = sum(self._sizes)
        self._sizes.clear()
        return count


def embed(pictures):
    return {"_embedding": np.stack([picture.mean(axis=(0, 1)) for picture in pictures])}


def find_squares(photos):
    """Find the red and the green square."""
    boxes = []
    names = []
    for photo in photos:
        found = {
            name: channel.getbbox() for name, channel in zip(COLOURS, Image.fromarray(photo).split(), strict=False)
        }
        boxes.append(np.reshape([box for box in found.values() if box], (-1, 4)))
        names.append([name for name, box in found.items() if box])
    letters = [[list(name) for name in photos_names] for photos_names in names]
    return {"_boundingBoxes": boxes, "label": names, "height": [len(photo) for photo in photos], "letters": letters}


def photo_with(*names, orientation=1):
    photo = Image.new("RGB", (120, 80))
    for name in names:
        left = 10 if name == "red" else 70
        photo.paste(COLOURS[name], (left, 20, left + 32, 52))
    return encoded(photo, orientation=orientation)


@pytest.mark.parametrize("more", [{}, {"image_format": "none", "copies": 2}], ids=str)
def test_with_a_version_the_model_sees_only_new_photos(store, write, more):
    for number in range(0, 40, 2):
        path = write(f"photos/{number:02}.png", encoded(noise(20, 10, number)))
    model = Counting(embed)
    settings = {"source": path.parent, "crop": 8, "annotate_version": "1", "store": store, **more}

    def annotated(run=feedmill.augment_album, **changes):
        artifact = run(annotate=model, **settings | changes)
        full = feedmill.augment_album(annotate=embed, name="full", reuse=False, **settings)
        assert table_of(artifact) == table_of(full)
        assert artifact.details["embeddings"] == ["_embedding"]
        assert ("image" in table_of(artifact).column_names) == (not more)
        return artifact, model.take_count() / more.get("copies", 1)

    first, count = annotated()
    assert count == 20
    again, count = annotated()
    assert (again.version, count) == (first.version, 0)
    write("photos/07.png", encoded(noise(20, 10, 7)))
    write("photos/30.png", encoded(noise(20, 10, 99)))
    os.utime(path, (1, 1))
    artifact, count = annotated()
    assert (count, artifact.stats["redone_records"]) == (2, 2)
    write("photos/09.png", encoded(noise(20, 10, 9)))
    assert annotated(lambda **values: run_sharded(feedmill.augment_album, 3, **values))[1] == 1
    assert annotated(annotate_version="2")[1] == 22
    assert annotated(annotate_version=None)[1] == 22
    assert annotated(annotate_version=None)[1] == 22


def test_an_archive_that_grows_has_only_its_new_photos_annotated(store, tmp_path):
    model = Counting(embed)
    for photo_count, new_count in [(5, 5), (7, 2)]:
        with tarfile.open(tmp_path / "photos.tar", "w") as archive:
            for number in range(photo_count):
                data = encoded(noise(20, 10, number))
                member = tarfile.TarInfo(f"photos/{number}.png")
                member.size = len(data)
                archive.addfile(member, io.BytesIO(data))
        source = f"tar://photos::{tmp_path}/photos.tar"
        artifact = feedmill.augment_album(source, annotate=model, annotate_version=1, store=store)
        assert (artifact.stats["rows_out"], model.take_count()) == (photo_count, new_count)


def test_writing_back_is_no_reason_to_annotate_again_but_an_edit_is(store, album):
    source = album({"_isForTrain": 0, "note": "a"}, {"note": "b"})
    model = Counting(lambda pictures: embed(pictures) | {"_isForTrain": [1] * len(pictures)})
    settings = {"annotate": model, "annotate_version": 1, "write_back": True, "image_format": "none", "store": store}
    feedmill.augment_album(source, **settings)
    assert model.take_count() == 2
    (source / "1.json").write_text(json.dumps(record_of(source, 1) | {"note": "c"}))
    artifact = feedmill.augment_album(source, **settings)
    assert model.take_count() == 1
    assert rows_of(artifact, "note", "_embedding") == [{"note": note, "_embedding": [255, 0, 0]} for note in "ac"]


def test_other_columns_under_the_same_version_are_refused(store, write):
    path = write("photos/1.png", encoded(noise(20, 10)))
    feedmill.augment_album(path.parent, annotate=embed, annotate_version=1, store=store)
    write("photos/2.png", encoded(noise(20, 10, 2)))
    with pytest.raises(DataError, match="change annotate_version"):
        feedmill.augment_album(path.parent, annotate=lambda _: {"n": [1]}, annotate_version=1, store=store)


def test_embeddings_without_pixels_can_be_served(store, album):
    settings = {"crop": 8, "std": 255, "image_format": "none", "store": store}
    feedmill.swap_params(feedmill.augment_album(album({}), annotate=embed, **settings), name="photos", store=store)
    assert feedmill.ParamDict(store, "photos").get([0])[0].tolist() == [[1, 0, 0]]


def test_boxes_from_annotate_cut_out_faces_and_a_photo_with_none_is_searched_once(store, write):
    for number in range(12):
        write(f"photos/0{number:02}.png", photo_with())
    write("photos/1.png", photo_with("red", "green"))
    write("photos/2.png", "broken")
    path = write("photos/3.png", photo_with("green", orientation=6))
    detector = Counting(find_squares)
    settings = {"annotate": detector, "annotate_version": 1, "max_bad_rows": 1, "store": store, **FACES}

    def check(artifact, faces):
        assert [tuple(row.values()) for row in rows_of(artifact, "id", "face", "label", "height")] == faces
        for row, picture in zip(rows_of(artifact), pixels_of(artifact), strict=True):
            assert (picture[1:-1, 1:-1] == COLOURS[row["label"][0]]).all()
            assert (row["_boundingBoxes"], row["letters"]) == ([0, 0, 16, 16], [list(row["label"][0])])
        assert (artifact.stats["photos_without_faces"], artifact.stats["unaligned_faces"]) == (12, len(faces))
        assert rejects_of(artifact)[0]["file"].endswith("2.png")

    faces = [("1.png", 0, ["red"], 80), ("1.png", 1, ["green"], 80), ("3.png", 0, ["green"], 120)]
    check(feedmill.augment_album(path.parent, **settings), faces)
    assert detector.take_count() == 14
    write("photos/4.png", photo_with("red"))
    check(run_sharded(feedmill.augment_album, 3, source=path.parent, **settings), [*faces, ("4.png", 0, ["red"], 80)])
    assert detector.take_count() == 1


def test_detected_columns_are_taken_over_from_parquet(store, write):
    settings = {"annotate": find_squares, "annotate_version": 1, "image_format": "none", "store": store, **FACES}
    for name in COLOURS:
        path = write(f"photos/{name}.png", photo_with(name))
        artifact = feedmill.augment_album(path.parent, **settings)
    assert rows_of(artifact, "letters") == [{"letters": [list("green")]}, {"letters": [list("red")]}]
    assert artifact.stats["redone_records"] == 1


def test_finding_faces_anew_takes_a_setting_and_drops_what_described_the_old_boxes(store, write):
    path = write("album/photo.png", photo_with("red"))
    old = {"_boundingBoxes": [0, 0, 9, 9, 5, 5, 20, 20], "_confidences": [0.5, 1], "age": [3, 4], "place": "zoo"}
    write("album/0.json", json.dumps({"image": path.name, **old}))
    with pytest.raises(SettingsError, match='annotate_on="photos"'):
        feedmill.augment_album(path.parent, annotate=find_squares, store=store, **FACES)
    artifact = feedmill.augment_album(path.parent, annotate=find_squares, annotate_on="photos", store=store, **FACES)
    assert rows_of(artifact, "label", "_confidences", "age", "place") == [
        {"label": ["red"], "_confidences": None, "age": None, "place": "zoo"}
    ]
    with pytest.raises(SettingsError, match="but not _confidences, age, which would still describe the old ones"):
        feedmill.augment_album(path.parent, annotate=find_squares, box_format="xyxy", store=store)


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        ({"score": [1]}, "returned no _boundingBoxes"),
        ({"_boundingBoxes": [np.ones((4, 5))]}, "a box of 5 numbers"),
        ({"_boundingBoxes": [[0, 0, 9, 9]], "_embedding": [[1.0]]}, "as _faceEmbeddings"),
        ({"_boundingBoxes": [[0, 0, 9, 9] * 2], "age": [[3]]}, "age has 1 values"),
        ({"_boundingBoxes": [[0, 0, 9, 9] * 2]}, "one label for each of its 2 faces"),
    ],
)
def test_a_wrong_answer_of_a_detector_is_named(store, album, answer, message):
    with pytest.raises((DataError, SettingsError), match=message):
        feedmill.augment_album(album({"label": "ann"}), annotate=lambda _: answer, store=store, **FACES)


def test_a_network_error_is_tried_again_and_is_never_final(store, album, monkeypatch):
    monkeypatch.setattr("feedmill.album.output.model_calls._PAUSES", (0, 0))
    tries = []

    def ask_server(pictures):
        tries.append(1)
        if len(tries) < 5:
            pictures[0][:] = 0
            try:
                urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url)
            except OSError as error:
                raise RuntimeError("The client gives up.") from error
        return embed(pictures)

    source = album({})
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{not_listening.getsockname()[1]}"
        with pytest.raises(StorageError, match="annotate failed on the batch that starts with record 0"):
            feedmill.augment_album(source, annotate=ask_server, store=store)
        assert len(tries) == 3
        artifact = feedmill.augment_album(source, annotate=ask_server, image_format="png", store=store)
    assert rows_of(artifact, "_embedding") == [{"_embedding": [255, 0, 0]}]


def test_a_night_with_no_new_photos_keeps_the_last_version(store, album):
    settings = {"annotate": embed, "where": {"_embedding": None}, "write_back": True, "store": store}
    source = album({})
    first = feedmill.augment_album(source, partition="2025-03-01", **settings)
    assert feedmill.augment_album(source, partition="2025-03-01", **settings).version == first.version
    next_night = run_sharded(feedmill.augment_album, 2, source=source, partition="2025-03-02", **settings)
    assert next_night.version == first.version


def test_a_photos_labels_are_not_dealt_out_to_the_faces_that_are_found(store, album):
    def detect(photos):
        return {"_boundingBoxes": [[[0, 0, 40, 40], [50, 0, 90, 40]]] * len(photos)}

    source = album({"label": ["ann", "bob"]}, {})
    faces = feedmill.augment_album(source, **FACES, annotate=detect, max_bad_rows=1, store=store)
    assert rows_of(faces, "id", "label") == [{"id": 1, "label": None}] * 2
    assert "which face is whose" in faces.read("_rejects.jsonl").decode()


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("_faceEmbeddings", np.ones((1, 4)), "one vector for each box"),
        ("_faceEmbeddings", [[1, 2, 3, 4], []], "one vector for each box"),
        ("_landmarks", np.ones((2, 68, 3)), "only x and y"),
    ],
)
def test_values_that_would_be_cut_up_among_the_wrong_faces_are_refused(store, album, column, value, message):
    answer = {"_boundingBoxes": [[[0, 0, 40, 40], [50, 0, 90, 40]]], column: [value]}
    with pytest.raises(DataError, match=message):
        feedmill.augment_album(album({}), **FACES, annotate=lambda _: answer, store=store)


def test_a_detector_may_answer_in_tuples(store, album):
    answer = {"_boundingBoxes": [[(0, 0, 40, 40), (50, 0, 90, 40)]], "_confidences": [(0.5, 0.25)]}
    faces = feedmill.augment_album(album({}), **FACES, annotate=lambda _: answer, store=store)
    assert table_of(faces)["_confidences"].to_pylist() == [[0.5], [0.25]]


def test_new_boxes_do_not_keep_the_count_of_the_old_ones(store, album):
    source = album({"_boundingBoxes": [0, 0, 40, 40, 50, 0, 90, 40], "_noOfFaces": 2})
    answer = {"_boundingBoxes": [[5, 5, 30, 30]]}
    with pytest.raises(SettingsError, match="but not _noOfFaces"):
        feedmill.augment_album(source, box_format="xyxy", annotate=lambda _: answer, store=store)


def test_labels_from_a_model_are_refused_at_its_first_answer_if_labels_are_held_out(store, album):
    model = Counting(lambda pictures: {"label": ["ann"] * len(pictures)})
    with pytest.raises(SettingsError, match="cannot return label"):
        feedmill.augment_album(album(*[{}] * 40), annotate=model, holdout=0.5, holdout_by="label", store=store)
    assert model.take_count() < 40
