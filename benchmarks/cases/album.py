"""Albums, resized to 256x256 and cropped to 224."""

import io
import json
import os
import random
import subprocess

from benchmarks.harness import OUT, PUBLIC_DATA, Comparison, case, feedmill, peer

SIZES = ("--resize", "256x256", "--crop", "224")


def write_album(folder, count, width, height):
    """At most 60 distinct pictures, cut from real photos. A trailing comment makes each file unique."""
    from PIL import Image

    draws, is_small = random.Random(0), width < 2000
    (folder / "records").mkdir(parents=True)
    (folder / "images").mkdir()
    photos = [Image.open(path).convert("RGB") for path in sorted((PUBLIC_DATA / "album/photos").glob("*.jpg"))]
    pictures = []
    for number in range(min(count, 60 if is_small else 12)):
        photo = photos[number % len(photos)]
        scale = min(photo.width / width, photo.height / height) * draws.uniform(0.4 if is_small else 0.97, 1)
        x, y = draws.uniform(0, photo.width - width * scale), draws.uniform(0, photo.height - height * scale)
        picture = photo.resize((width, height), Image.Resampling.LANCZOS, (x, y, x + width * scale, y + height * scale))
        exif, encoded = Image.Exif(), io.BytesIO()
        exif[274] = (1, 6, 1, 3, 1, 8)[number % 6]
        picture.save(encoded, "JPEG", quality=90, exif=exif)
        pictures.append(encoded.getvalue())
    for number in range(count):
        picture = pictures[number % len(pictures)]
        (folder / "images" / f"{number}.jpg").write_bytes(picture[:-2] + b"\xff\xfe\x00\x0a%08d\xff\xd9" % number)
        record = {"image": f"images/{number}.jpg", "label": [str(number // 20)]}
        (folder / "records" / f"{number}.json").write_text(json.dumps(record))


def album_of(bench, usual_count, width, height):
    count = bench.scaled(usual_count)
    return count, bench.input(f"album-{count}-{width}x{height}", lambda path: write_album(path, count, width, height))


def augment(album, *words, **options):
    return feedmill("augment-album", album / "records", *SIZES, *words, **options)


def both_peers(album):
    return [peer(f"album.{name}", album / "records") for name in ("with_pillow", "with_opencv")]


@case("album-small")
def small(bench):
    count, album = album_of(bench, 10_000, 500, 375)
    pillow, opencv = both_peers(album)
    return Comparison(f"{count:,} pictures of 500x375", [album], augment(album), [pillow], 2, yardsticks=[opencv])


@case("album-photos")
def photos(bench):
    count, album = album_of(bench, 1000, 4000, 3000)
    return Comparison(f"{count:,} photos of 12 MP", [album], augment(album), both_peers(album), target=0.9)


@case("album-rerun")
def rerun(bench):
    count, album = album_of(bench, 1000, 4000, 3000)

    def run_and_change(store):
        subprocess.run(
            [str(word).replace(OUT, str(store)) for word in augment(album).words], check=True, capture_output=True
        )
        for number in range(0, count, 100):
            os.utime(album / "images" / f"{number}.jpg")

    ours = augment(album, before=run_and_change)
    return Comparison(f"{count:,} photos of 12 MP, 1% changed", [album], ours, both_peers(album), target=5)


@case("album-copies")
def copies(bench):
    count, album = album_of(bench, 10_000, 500, 375)
    ours, pillow = augment(album, "--copies", 4), peer("album.copies_with_pillow", album / "records")
    return Comparison(f"4 copies of {count:,} pictures of 500x375", [album], ours, [pillow], target=2)
