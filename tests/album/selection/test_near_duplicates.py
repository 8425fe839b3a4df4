"""Which pictures count as near duplicates."""

import io
import json
import random
import string

import pytest
from PIL import Image, ImageDraw, ImageFont, ImageOps

import feedmill

PHOTOS = ("coco/train2017/*", "voc/JPEGImages/*", "photos/*", "modes/hopper.jpg", "orientation/Portrait_6.jpg")


def saved(picture, short_side, picture_format="JPEG", **options):
    scale = short_side / min(picture.size)
    file = io.BytesIO()
    picture.resize((round(picture.width * scale), round(picture.height * scale))).save(file, picture_format, **options)
    return file.getvalue()


def duplicates_among(write, store, files):
    """Return the number of each file that is left out, and that of its original."""
    for number, content in enumerate(files):
        folder = write(f"pictures/{number:04d}.jpg", content).parent
    album = feedmill.augment_album(folder, resize="8x8", drop_duplicates="near", store=store)
    listed = map(json.loads, album.read("_duplicates.jsonl").splitlines())
    return {int(row["id"][:4]): int(row["duplicate_of"][:4]) for row in listed}


@pytest.fixture
def photos(public_data):
    """Each photo's file, and its upright picture with a short side of at most 512."""
    paths = [path for pattern in PHOTOS for path in sorted((public_data / "album").glob(pattern))]
    pictures = [ImageOps.exif_transpose(Image.open(path)).convert("RGB") for path in paths]
    return [(path.read_bytes(), ImageOps.cover(it, (512, 512))) for path, it in zip(paths, pictures, strict=True)]


def test_resized_and_resaved_photos_are_found_and_no_other(store, write, photos):
    files = [content for content, _ in photos]
    for short_side, options in [(512, {"quality": 20}), (256, {"picture_format": "WEBP"}), (112, {}), (64, {})]:
        for _, picture in photos:
            files.append(saved(picture, short_side, icc_profile=picture.info.get("icc_profile"), **options))
    copies = range(len(photos), len(files))
    assert duplicates_among(write, store, files) == {copy: copy % len(photos) for copy in copies}


def test_other_parts_of_the_same_photo_are_no_duplicates(store, write, photos):
    corners = [(x, y) for x in range(0, 257, 64) for y in range(0, 257, 64)]
    files = [saved(picture.crop((x, y, x + 256, y + 256)), 128) for _, picture in photos for x, y in corners]
    assert duplicates_among(write, store, files) == {}


def test_pages_of_text_in_one_layout_are_told_apart(store, write):
    generator = random.Random(0)
    font = ImageFont.load_default(13)
    lines = []
    for _ in range(100):
        lines.append(Image.new("L", (520, 18), "white"))
        text = "".join(generator.choices(string.ascii_lowercase + " " * 5, k=99))
        ImageDraw.Draw(lines[-1]).text((0, 0), text, 0, font)
    pages = [Image.new("L", (620, 877), "white") for _ in range(60)]
    for page in pages:
        for y in range(60, 820, 18):
            page.paste(generator.choice(lines), (50, y))
    files = [*[saved(page, 620) for page in pages], saved(pages[7], 310, quality=60)]
    assert duplicates_among(write, store, files) == {60: 7}
