"""Small runs whose outputs are pinned. See ``tests/reference_outputs.py``.

Resampling rounds differently without fused multiply-add, so a run that resizes or turns returns a few moments.
"""

import io
import json

import numpy as np
from PIL import Image

import feedmill
from tests.album.support import encoded, noise, pixels_of, table_of
from tests.support import SAMPLES

ALBUM = SAMPLES / "album"
FIVE_LANDMARKS = [38, 42, 62, 40, 51, 55, 42, 68, 61, 66]


def write_album(folder, *records):
    """Write records that each have a picture of 120x90, stored in the next of EXIF's orientations."""
    folder = folder / "album"
    folder.mkdir()
    for number, fields in enumerate(records):
        (folder / f"{number}.png").write_bytes(encoded(noise(120, 90, number), orientation=number % 8 + 1))
        (folder / f"{number}.json").write_text(json.dumps({"image": f"{number}.png", **fields}))
    return folder


def moments(values):
    """Return the mean and the spread of some numbers, and a mean that depends on their order."""
    values = np.ravel(values).astype(np.float64)
    weights = np.random.default_rng(0).random(len(values)) ** 8
    return [float(values.mean()), float(values.std()), float(np.average(values, weights=weights))]


def summarise(artifact, pictures, *columns):
    table = table_of(artifact)
    numbers = [len(table), artifact.stats["removed_faces"], *moments(pictures)]
    for column in ("transform", *columns):
        numbers += moments(table[column].combine_chunks().flatten())
    return numbers


def cropped_jpegs(folder, store):
    return feedmill.augment_album(ALBUM, crop="48x40", box_format="xyxy", store=store)


def every_lossless_format(folder, store):
    for number, (picture_format, mode) in enumerate(
        [("PNG", "RGBA"), ("PNG", "P"), ("PNG", "L"), ("TIFF", "RGB"), ("TIFF", "CMYK"), ("BMP", "RGB")]
    ):
        path = folder / "pictures" / f"class {number % 2}" / f"{number * 4}.img"
        path.parent.mkdir(parents=True, exist_ok=True)
        picture = noise(30, 20, number).convert(mode)
        if mode == "RGBA":
            picture.putalpha(noise(30, 20, 9).getchannel("R"))
        path.write_bytes(encoded(picture, picture_format, number + 2))
    return feedmill.augment_album(folder / "pictures", crop=25, background="#204060", store=store)


def normalised_as_stored(folder, store):
    settings = {"mean": 127.5, "std": 128, "layout": "chw", "fix_orientation": False}
    return feedmill.augment_album(write_album(folder, *[{}] * 8), crop=16, store=store, **settings)


def columns_and_bad_rows(folder, store):
    album = write_album(
        folder,
        {"label": 7, "score": 1, "_embedding": "vector.bin", "_isForTrain": 1},
        {"score": 0.5, "tags": ["é"], "_boundingBoxes": [30, 20, 40, 40, 0, 0, 5, 5], "_isForTrain": True},
        {"score": "high", "_isForTrain": 1},
        {"image": "gone.png", "_isForTrain": 1},
        {"_isForTrain": 0},
    )
    (album / "vector.bin").write_bytes(np.float32([1.5, 2]).tobytes())
    settings = {"where": {"_isForTrain": 1}, "box_format": "xywh", "max_bad_rows": 2}
    return feedmill.augment_album(album, crop=32, store=store, **settings)


def annotated_in_parquet(folder, store):
    def annotate(pictures):
        return {"_embedding": pictures.max(axis=(1, 2)).astype(np.float32), "seen": [1] * len(pictures)}

    album = write_album(folder, {"label": "ann"}, {"label": "bob"})
    return feedmill.augment_album(album, crop=16, image_format="jpeg", annotate=annotate, store=store)


def many_parts_and_a_rerun(folder, store):
    album = folder / "album"
    album.mkdir()
    (album / "picture.png").write_bytes(encoded(noise(4, 3)))
    for number in range(300):
        (album / f"{number}.json").write_text(json.dumps({"image": "picture.png", "number": number}))
    feedmill.augment_album(album, store=store)
    (album / "150.json").write_text(json.dumps({"image": "picture.png", "number": -1}))
    return feedmill.augment_album(album, store=store)


def resized_jpegs(folder, store):
    artifact = feedmill.augment_album(ALBUM, resize=40, crop=32, box_format="xyxy", store=store)
    return summarise(artifact, pixels_of(artifact))


def letterboxed_copies(folder, store):
    album = write_album(folder, *[{"_boundingBoxes": [0.1, 0.2, 0.5, 0.6]}] * 4)
    settings = {"resize": "48x40", "letterbox": True, "copies": 4, "seed": 3, "image_format": "png"}
    artifact = feedmill.augment_album(album, box_format="xyxy_fraction", store=store, **settings)
    pictures = [np.asarray(Image.open(io.BytesIO(data))) for data in table_of(artifact)["image"].to_pylist()]
    return summarise(artifact, pictures, "_boundingBoxes")


def aligned_faces(folder, store):
    with_landmarks = {"_boundingBoxes": [25, 20, 75, 80], "_landmarks": FIVE_LANDMARKS}
    album = write_album(folder, with_landmarks, {"_boundingBoxes": [5, 5, 40, 50, 50, 30, 85, 80]}, with_landmarks)
    artifact = feedmill.augment_album(album, faces=True, resize=32, copies=3, box_format="xyxy", store=store)
    return summarise(artifact, pixels_of(artifact), "_boundingBoxes", "_landmarks")


def bicubic_copies(folder, store):
    settings = {"resize": 40, "crop": 33, "resample": "bicubic", "rounding": "torchvision", "copies": 2}
    artifact = feedmill.augment_album(ALBUM, store=store, **settings)
    return summarise(artifact, pixels_of(artifact))


def columns_of_boxes(folder, store):
    album = write_album(
        folder,
        {"_boundingBoxes": [0, 0, 46, 50, 50, 30, 70, 60], "kind": [1, 2], "_landmarks": [9, 9, -1, -1]},
        {"_boundingBoxes": [50, 30, 70, 60], "kind": [3], "_landmarks": [5, 5], "_landmarkVisibility": [2]},
    )
    return feedmill.augment_album(album, crop=32, box_format="xyxy", image_format="none", store=store)


RUNS = {
    "augment_album": {
        run.__name__: run
        for run in (
            cropped_jpegs,
            every_lossless_format,
            normalised_as_stored,
            columns_and_bad_rows,
            annotated_in_parquet,
            many_parts_and_a_rerun,
            resized_jpegs,
            letterboxed_copies,
            aligned_faces,
            bicubic_copies,
            columns_of_boxes,
        )
    }
}
