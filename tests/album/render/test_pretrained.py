import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps

import feedmill
from tests.album.support import decibels, encoded, noise
from tests.support import CHECKOUT, output_of

TORCH = CHECKOUT / ".local" / "torch"


@pytest.mark.parametrize("size", ["37x23", "100x80", "250x170"])
def test_bicubic_equals_pillows(write, size):
    speckles = np.random.default_rng(0).integers(64, 192, (80, 100, 3), np.uint8)
    picture = Image.fromarray(speckles)
    path = write("photos/1.png", encoded(picture))
    found = feedmill.Album(path.parent).read("1.png", resize=size, resample="bicubic")["image"]
    expected = picture.resize(found.shape[1::-1], Image.Resampling.BICUBIC)
    assert np.abs(np.int64(found) - np.int64(expected)).max() <= 1


def test_bicubic_does_not_wrap_around_at_an_edge_between_black_and_white(write):
    picture = Image.new("RGB", (8, 8))
    picture.paste("white", (4, 0, 8, 8))
    path = write("photos/1.png", encoded(picture))
    found = feedmill.Album(path.parent).read("1.png", resize=50, resample="bicubic")["image"]
    assert decibels(found, picture.resize((50, 50), Image.Resampling.BICUBIC)) > 55


@pytest.mark.parametrize(
    ("rounding", "crop", "resized_width", "left"),
    [
        ("mindspore", 224, 384, 80),
        ("torchvision", 224, 383, 80),
        ("transformers", 224, 383, 79),
        ("torchvision", 226, 383, 78),
        ("torchvision", 386, 383, -1),
        ("transformers", 386, 383, -2),
    ],
)
def test_sizes_are_rounded_as_each_library_does(write, rounding, crop, resized_width, left):
    path = write("photos/1.png", encoded(noise(640, 427)))
    row = feedmill.Album(path.parent).read("1.png", resize=256, crop=crop, rounding=rounding)
    assert row["transform"][:3] == pytest.approx([resized_width / 640, 0, -left])


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize(("resample", "crop"), [("bilinear", 50), ("bicubic", 71)])
def test_another_librarys_rounding_gives_the_pixels_of_pillows_resize(write, orientation, resample, crop):
    path = write("photos/1.jpg", encoded(noise(643, 427), "JPEG", orientation))
    album = feedmill.Album(path.parent, resize=64, crop=crop, rounding="transformers", resample=resample)
    photo = ImageOps.exif_transpose(Image.open(path))
    resized = photo.resize((96, 64) if orientation < 5 else (64, 96), Image.Resampling[resample.upper()])
    left, top = ((side - crop) // 2 for side in resized.size)
    assert np.array_equal(album.read("1.jpg")["image"], resized.crop((left, top, left + crop, top + crop)))


@pytest.mark.torch
def test_embeddings_equal_those_from_the_models_own_processor(tmp_path, public_data):
    if not (TORCH / ".ready").exists():
        pytest.skip("PyTorch is not installed: run make torch")
    # Among them are photos of 12 MP, turned ones, and ones in Adobe RGB and Display P3.
    for folder in ("coco/train2017", "photos"):
        shutil.copytree(public_data / "album" / folder, tmp_path / "photos", dirs_exist_ok=True)
    script = Path(__file__).with_name("pretrained.py")
    arguments = "microsoft/resnet-50", tmp_path / "photos", tmp_path / "store"
    cosines = json.loads(output_of(TORCH / "bin" / "python", script, *arguments).splitlines()[-1])
    assert len(cosines) == 15
    assert min(cosines.values()) > 0.999
