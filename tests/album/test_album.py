import io
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image, ImageCms, ImageOps

import feedmill
from feedmill.errors import DataError, SettingsError
from tests.support import SAMPLES, contents, rejects_of


def table_of(artifact):
    return pa.concat_tables(pa.ipc.open_file(path).read_all() for path in artifact.data_files)


def pixels_of(artifact):
    return table_of(artifact)["image"].combine_chunks().to_numpy_ndarray()


def decibels(found, expected):
    return 10 * np.log10(255**2 / max(np.mean((np.float64(found) - np.float64(expected)) ** 2), 1e-9))


def encoded(picture, form="PNG", orientation=1):
    exif, file = Image.Exif(), io.BytesIO()
    exif[0x0112] = orientation
    picture.save(file, form, exif=exif)
    return file.getvalue()


def as_a_viewer_shows(path):
    picture = ImageOps.exif_transpose(Image.open(path))
    profile = picture.info.get("icc_profile")
    if picture.mode.startswith("I"):
        deep = np.asarray(picture)
        picture = Image.fromarray(
            np.uint8(np.where(deep == picture.info.get("transparency"), 255, np.round(deep / 257)))
        )
    if picture.has_transparency_data:
        picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture.convert("RGBA"))
    picture = picture if picture.mode == "CMYK" else picture.convert("RGB")
    if profile:
        return ImageCms.profileToProfile(picture, io.BytesIO(profile), ImageCms.createProfile("sRGB"), outputMode="RGB")
    return picture.convert("RGB")


@pytest.fixture
def album(write, tmp_path):
    """Make an album of records with these fields, each with the same picture of 200x100."""

    def album(*records):
        write("album/picture.png", encoded(Image.new("RGB", (200, 100), "red")))
        for number, fields in enumerate(records):
            write(f"album/records/{number}.json", json.dumps({"image": "picture.png", **fields}))
        return tmp_path / "album" / "records"

    return album


@pytest.mark.parametrize("folder", ["photos", "orientation", "modes"])
def test_public_pictures_match_pillows_full_decode(store, public_data, folder):
    source = public_data / "album" / folder
    artifact = feedmill.augment_album(source, resize="256x240", crop=224, store=store)
    names = table_of(artifact)["id"].to_pylist()
    assert sorted(names) == sorted(path.name for path in source.iterdir())
    for name, pixels in zip(names, pixels_of(artifact), strict=True):
        expected = (
            as_a_viewer_shows(source / name).resize((256, 240), Image.Resampling.BILINEAR).crop((16, 8, 240, 232))
        )
        assert decibels(pixels, expected) >= 40, name


@pytest.mark.parametrize("form", ["PNG", "JPEG", "TIFF", "WEBP", "AVIF"])
@pytest.mark.parametrize(("resize", "crop"), [(None, "31x20"), (25, 21), ("90x70", "95x61")])
def test_every_orientation_comes_out_upright(store, write, form, resize, crop):
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (9, 13, 3), np.uint8)).resize((53, 38))
    paths = [write(f"in/{orientation}.img", encoded(noise, form, orientation)) for orientation in range(1, 9)]
    for path, pixels in zip(
        paths, pixels_of(feedmill.augment_album(paths, resize=resize, crop=crop, store=store)), strict=True
    ):
        upright = ImageOps.exif_transpose(Image.open(path)).convert("RGB")
        size = {None: upright.size, 25: (35, 25) if upright.width == 53 else (25, 35), "90x70": (90, 70)}[resize]
        height, width, _ = pixels.shape
        left, top = (size[0] - width) // 2, (size[1] - height) // 2
        expected = upright.resize(size, Image.Resampling.BILINEAR).crop((left, top, left + width, top + height))
        assert decibels(pixels, expected) >= 45, path.name


@pytest.mark.parametrize("box_format", ["xyxy", "xywh", "xyxy_fraction", "xywh_fraction"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_box_still_frames_what_it_framed(store, write, orientation, box_format):
    stored = Image.new("RGB", (300, 200))
    stored.paste("white", (110, 70, 160, 110))
    path = write("album/picture.png", encoded(stored, orientation=orientation))
    upright = ImageOps.exif_transpose(Image.open(path))

    def written(box, size):
        box = np.float64(box) - ([0, 0, *box[:2]] if "wh" in box_format else 0)
        return (box / (np.tile(size, 2) if "fraction" in box_format else 1)).tolist()

    box = written(upright.getbbox(), upright.size)
    write("album/0.json", json.dumps({"image": "picture.png", "_boundingBoxes": box, "_landmarks": box[:2]}))
    artifact = feedmill.augment_album(path.parent, resize="150x120", crop="130x140", box_format=box_format, store=store)
    found = written(Image.fromarray(np.uint8(pixels_of(artifact)[0] > 127)).getbbox(), (130, 140))
    (row,) = table_of(artifact).to_pylist()
    assert row["_boundingBoxes"] + row["_landmarks"] == pytest.approx(
        found + found[:2], abs=0.01 if "fraction" in box_format else 1
    )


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


def test_columns_come_from_the_records_or_from_a_schema(store, album, write):
    write("album/vector.bin", np.float32([1.5, 2]).tobytes())
    source = album({"label": 7, "score": 1, "_embedding": "vector.bin"}, {"score": 0.5, "note": "é"})
    assert table_of(feedmill.augment_album(source, crop=4, store=store)).drop("image").to_pylist() == [
        {"id": 0, "label": ["7"], "score": 1, "_embedding": [1.5, 2], "note": None},
        {"id": 1, "label": None, "score": 0.5, "_embedding": None, "note": "é"},
    ]
    schema = write(
        "schema.json", '{"columns": {"image": {"type": "uint8"}, "_embedding": {"type": "uint8", "rank": 1}}}'
    )
    table = table_of(feedmill.augment_album(source, crop=4, schema=schema, store=store))
    assert table.column_names == ["id", "image", "label", "_embedding"]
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
        ({"image": None}, "picture's path"),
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


def test_reruns_see_a_changed_picture_and_threads_change_nothing(store, album, write):
    source = album(*[{}] * 70)
    first = feedmill.augment_album(source, crop=4, store=store)
    assert table_of(first)["id"].to_pylist() == list(range(70))
    assert feedmill.augment_album(source, crop=4, store=store).version == first.version
    assert contents(feedmill.augment_album(source, crop=4, threads=3, reuse=False, store=store)) == contents(first)
    write("album/picture.png", encoded(Image.new("RGB", (200, 100), "blue")))
    assert pixels_of(feedmill.augment_album(source, crop=4, store=store))[0, 0, 0].tolist() == [0, 0, 255]
