import io
import json

import fsspec
import numpy as np
import pyarrow.parquet as pq
import pytest
from PIL import Image

import feedmill
from feedmill.errors import DataError, SettingsError
from tests.album.support import encoded, pixels_of, rows_of, table_of
from tests.support import SAMPLES, contents, rejects_of


def test_columns_come_from_the_records_or_from_a_schema(store, album, write):
    write("album/vector.bin", np.float32([1.5, 2]).tobytes())
    source = album({"label": 7, "score": 1, "_embedding": "vector.bin"}, {"score": 0.5, "note": "é"})
    assert rows_of(feedmill.augment_album(source, crop=4, store=store)) == [
        {"id": 0, "label": ["7"], "score": 1, "_embedding": [1.5, 2], "note": None},
        {"id": 1, "label": None, "score": 0.5, "_embedding": None, "note": "é"},
    ]
    schema = write(
        "schema.json", '{"columns": {"image": {"type": "uint8"}, "_embedding": {"type": "uint8", "rank": 1}}}'
    )
    table = table_of(feedmill.augment_album(source, crop=4, schema=schema, store=store))
    assert table.column_names == ["id", "image", "copy", "label", "_embedding", "transform", "original_size"]
    assert bytes(table["_embedding"][0].as_py()) == np.float32([1.5, 2]).tobytes()


def test_whole_number_boxes_and_empty_objects_are_kept(store, album, write):
    write("album/boxes.bin", np.int32([1, 1, 5, 5]).tobytes())
    schema = write("schema.json", '{"columns": [{"name": "_boundingBoxes", "type": "int32"}]}')
    settings = {"resize": 50, "box_format": "xyxy", "image_format": "png", "store": store}
    source = album({"_boundingBoxes": [1, 1, 5, 5], "more": {}}, {"_boundingBoxes": "boxes.bin"})
    table = pq.read_table(feedmill.augment_album(source, schema=schema, **settings).uri)
    assert table["_boundingBoxes"].to_pylist() == [[0.5, 0.5, 2.5, 2.5]] * 2
    assert pq.read_table(feedmill.augment_album(source / "0.json", **settings).uri)["more"].to_pylist() == [None]


def test_each_kind_of_bad_record_is_named(store, album, write):
    whole = (SAMPLES / "album/pictures/1.jpg").read_bytes()
    write("album/cut.jpg", whole[: len(whole) * 3 // 4])
    write("album/text.jpg", "not a picture")
    causes = [
        ({"image": "gone.jpg"}, "not in the record's folder"),
        ({"image": "cut.jpg"}, "truncated"),
        ({"image": "text.jpg"}, "none of JPEG"),
        ({"image": "."}, "not in the record's folder"),
        ({"image": "picture.png/below"}, "not in the record's folder"),
        ({"image": "a\0b"}, "not in the record's folder"),
        ({"image": "x" * 5000}, "not in the record's folder"),
        ({"image": None}, "picture's path"),
        ({"more": json.loads("[" * 33 + "]" * 33)}, "nested more than 32 deep"),
        ({"_embedding": "text.jpg"}, "no whole count of float32"),
        ({"_noOfFaces": "two"}, "expected int32 in _noOfFaces"),
        ({"_boundingBoxes": [1, 2, 3]}, "4 finite numbers"),
        ({"_boundingBoxes": [50, 50, 20, 20]}, "ends before it starts"),
    ]
    source = album(*(fields for fields, _ in causes), {})
    artifact = feedmill.augment_album(source, crop=8, box_format="xyxy", max_bad_rows=len(causes), store=store)
    assert table_of(artifact)["id"].to_pylist() == [len(causes)]
    for number, ((_, cause), row) in enumerate(zip(causes, rejects_of(artifact), strict=True)):
        assert (row["file"], cause in row["cause"]) == (f"{source}/{number}.json", True), row


def test_a_folder_of_pictures_has_its_subfolders_as_labels(store, write, tmp_path):
    for name, size in (("ann/1.png", (20, 10)), ("bob/1.png", (10, 20))):
        write(f"people/{name}", encoded(Image.new("L", size, 90)))
    artifact = feedmill.augment_album(tmp_path / "people", resize=5, image_format="jpeg", store=store)
    rows = [
        (row["id"], row["label"], Image.open(io.BytesIO(row["image"])).size)
        for row in pq.read_table(artifact.uri).to_pylist()
    ]
    assert rows == [("ann/1.png", ["ann"], (10, 5)), ("bob/1.png", ["bob"], (5, 10))]
    with pytest.raises(SettingsError, match="Raw pixels need one size"):
        feedmill.augment_album(tmp_path / "people", resize=5, store=store)
    write("people/ann/2.png", "broken")
    with pytest.raises(DataError, match=r"ann/2\.png: the picture is none of"):
        feedmill.augment_album(tmp_path / "people", crop=5, store=store)


@pytest.mark.parametrize(
    ("choice", "ids"),
    [
        ({"ids": [2, "0"]}, [0, 2]),
        ({"where": {"_isForTrain": 1}}, [0, 1]),
        ({"where": {"_isForTrain": 1, "label": 7}}, [1]),
        ({"where": {"label": ["ann", "cy"]}, "columns": ["_isForTrain"]}, [0, 2]),
    ],
)
def test_a_choice_of_records(store, album, choice, ids):
    source = album(
        {"_isForTrain": 1, "label": "ann"},
        {"_isForTrain": True, "label": ["7", "bob"]},
        {"_isForTrain": 0, "label": ["cy"]},
        {"image": "left out, and so not missed"},
    )
    assert table_of(feedmill.augment_album(source, crop=4, store=store, **choice))["id"].to_pylist() == ids


def test_a_choice_that_finds_nothing_says_so(store, album):
    source = album({"note": "a", "_boundingBoxes": [1, 1, 9, 9], "copy": 1})
    assert rows_of(feedmill.augment_album(source, columns=["note"], store=store)) == [{"id": 0, "note": "a"}]
    for choice, message in [
        ({"columns": ["notes"]}, "No record has a column 'notes'"),
        ({"ids": [0, 5], "columns": ["note"]}, "lacks 1 of the ids that were asked for, such as 5"),
        ({"where": {"note": "b"}}, "No record of the album is chosen"),
        ({"box_format": "xyxy"}, "the key 'copy', which is a column of feedmill's own"),
    ]:
        with pytest.raises((SettingsError, DataError), match=message):
            feedmill.augment_album(source, store=store, **choice)


def test_a_columns_type_comes_from_all_records(store, album):
    source = album(*[{"score": 1, "tags": []}] * 9, {"score": 0.5, "tags": ["a"]}, {"score": "high"})
    artifact = feedmill.augment_album(
        source, crop=2048, image_format="jpeg", ids=[0, 9, 10], max_bad_rows=1, store=store
    )
    assert rows_of(artifact, "score", "tags") == [{"score": 1, "tags": []}, {"score": 0.5, "tags": ["a"]}]
    assert rejects_of(artifact)[0]["cause"] == "expected double in score"


def test_paths_come_from_data_root_the_folder_or_its_parent(store, album, write, tmp_path):
    source = album({}, {"image": "sub\\green.png"}, {"image": "blue.png"})
    write("album/records/sub/green.png", encoded(Image.new("RGB", (1, 1), "lime")))
    write("elsewhere/blue.png", encoded(Image.new("RGB", (1, 1), "blue")))
    artifact = feedmill.augment_album(source, resize="1x1", data_root=tmp_path / "elsewhere", store=store)
    assert (pixels_of(artifact).reshape(3, 3) == 255 * np.eye(3)).all()


def test_mindspores_own_album(store, public_data, tmp_path):
    folder = public_data / "album" / "testAlbum"
    (tmp_path / "testAlbum").mkdir()
    (tmp_path / "testAlbum" / "testAlbum").symlink_to(folder)
    settings = {"schema": folder / "fullSchema.json", "data_root": tmp_path, "ids": [1], "resize": 32}
    (row,) = rows_of(feedmill.augment_album(folder / "images", store=store, **settings))
    assert (row["label"], row["_priority"], row["optional"]) == (["3", "2"], 0.8, None)
    assert bytes(row["_embedding"]) == (folder / "sample.bin").read_bytes()


def test_an_album_on_another_file_system(store, tmp_path):
    url = f"memory://{tmp_path.name}"
    fsspec.filesystem("memory").put(str(SAMPLES / "album"), url, recursive=True)
    remote = feedmill.augment_album(url, crop=8, store=store)
    local = feedmill.augment_album(SAMPLES / "album", crop=8, store=store)
    assert contents(remote) == contents(local)
    assert (feedmill.Album(url).read(3, crop=8)["image"] == pixels_of(local)[3]).all()
    with pytest.raises(SettingsError, match="local or mounted disk"):
        feedmill.Album(url).update_face_count(3, 1)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_values_as_people_write_them(store, album, write, encoding):
    source = album()
    fields = {"label": [17.0], "_isForTrain": "1", "_noOfFaces": 1.0, "_boundingBoxes": [["1.5", "2", 30, 40]]}
    write("album/records/007.JSON", json.dumps({"image": "./picture.png", **fields}, indent=1).encode(encoding))
    artifact = feedmill.augment_album(source, where={"_isForTrain": 1}, box_format="xyxy", store=store)
    assert rows_of(artifact) == [
        {"id": 7, "label": ["17"], "_isForTrain": 1, "_noOfFaces": 1, "_boundingBoxes": [1.5, 2, 30, 40]}
    ]
