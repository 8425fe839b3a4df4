"""Albums that come as Parquet, as tar shards, as COCO's annotations and as a long list."""

import io
import json
import os
import random
import sys
import tarfile

from benchmarks.cases.album import SIZES, album_of, distinct_jpegs
from benchmarks.harness import Command, Comparison, case, feedmill, peer

PICTURES_PER_FILE = 2500
# As the library ``datasets`` writes pictures.
PICTURES_PER_ROW_GROUP = 100
BOXES_PER_PICTURE = 860_000 / 120_000
# With these, the annotations are about as large as COCO's instances_train2017.json.
POINTS_PER_OUTLINE = 25
CATEGORIES = 80


def in_files(album, count):
    """Yield each file's number, and the key, the label and the JPEG of each of its pictures."""
    for start in range(0, count, PICTURES_PER_FILE):
        samples = []
        for number in range(start, min(count, start + PICTURES_PER_FILE)):
            record = json.loads((album / "records" / f"{number}.json").read_bytes())
            samples.append((f"{number:08}", record["label"][0], (album / record["image"]).read_bytes()))
        yield start // PICTURES_PER_FILE, samples


def write_parquet(folder, album, count):
    import pyarrow as pa
    import pyarrow.parquet as pq

    folder.mkdir()
    for number, samples in in_files(album, count):
        rows = [{"image": {"bytes": jpeg, "path": f"{key}.jpg"}, "label": label} for key, label, jpeg in samples]
        pq.write_table(pa.Table.from_pylist(rows), folder / f"train-{number:05}.parquet", PICTURES_PER_ROW_GROUP)


def write_tars(folder, album, count):
    folder.mkdir()
    for number, samples in in_files(album, count):
        with tarfile.open(folder / f"train-{number:05}.tar", "w") as tar:
            for key, label, jpeg in samples:
                for name, content in ((f"{key}.cls", label.encode()), (f"{key}.jpg", jpeg)):
                    member = tarfile.TarInfo(name)
                    member.size = len(content)
                    tar.addfile(member, io.BytesIO(content))


def packed(bench, form, write):
    count, album = album_of(bench, 10_000, 500, 375)
    source = bench.input(f"album-{form}-{count}", lambda path: write(path, album, count))
    ours = feedmill("augment-album", source, *SIZES)
    pillow = peer(f"album_sources.{form}_with_pillow", source)
    return Comparison(f"{count:,} pictures of 500x375 in {form} files", [source], ours, [pillow], target=2)


@case("album-parquet")
def parquet(bench):
    return packed(bench, "parquet", write_parquet)


@case("album-tar")
def tar(bench):
    return packed(bench, "tar", write_tars)


def link_pictures(folder, count, width, height):
    """Make ``0.jpg`` and so on, as hard links to a few files."""
    folder.mkdir(parents=True)
    jpegs = distinct_jpegs(count, width, height)
    for number in range(count):
        if number < len(jpegs):
            (folder / f"{number}.jpg").write_bytes(jpegs[number])
        else:
            os.link(folder / f"{number % len(jpegs)}.jpg", folder / f"{number}.jpg")


def coco_annotation(number, picture_count, side, generator):
    points = [round(generator.uniform(0, side), 2) for _ in range(2 * POINTS_PER_OUTLINE)]
    box = [round(generator.uniform(1, side / 2), 2) for _ in range(4)]
    return {
        "segmentation": [points],
        "area": box[2] * box[3],
        "iscrowd": 0,
        "image_id": generator.randrange(picture_count),
        "bbox": box,
        "category_id": generator.randrange(CATEGORIES),
        "id": number,
    }


def write_coco(folder, count, side):
    generator = random.Random(0)
    link_pictures(folder / "train2017", count, side, side)
    urls = {"coco_url": "http://example.org/train2017/000000000000.jpg", "date_captured": "2013-11-14 11:18:45"}
    images = [
        {"id": number, "file_name": f"{number}.jpg", "width": side, "height": side, **urls} for number in range(count)
    ]
    categories = [{"id": number, "name": f"class {number}"} for number in range(CATEGORIES)]
    (folder / "annotations").mkdir()
    with (folder / "annotations" / "instances_train2017.json").open("w") as file:
        file.write(f'{{"images": {json.dumps(images)}, "annotations": [')
        for number in range(round(count * BOXES_PER_PICTURE)):
            file.write(("," if number else "") + json.dumps(coco_annotation(number, count, side, generator)))
        file.write(f'], "categories": {json.dumps(categories)}}}')


def coco_of(bench):
    count = bench.scaled(120_000)
    folder = bench.input(f"album-coco-{count}", lambda path: write_coco(path, count, side=160))
    title = f"{count:,} COCO pictures with {round(count * BOXES_PER_PICTURE):,} boxes"
    return title, folder, folder / "annotations" / "instances_train2017.json"


@case("album-coco-start")
def coco_start(bench):
    """The command ends as soon as its first pictures are drawn."""
    title, folder, annotations = coco_of(bench)
    stop = bench.input("stop.py", lambda path: path.write_text("import os\n\ndef stop(pictures):\n    os._exit(0)\n"))
    ours = feedmill("augment-album", folder, "--resize", "32x32", "--memory", "512MB", "--annotate", f"{stop}:stop")
    code = "import sys, pycocotools.coco; pycocotools.coco.COCO(sys.argv[1])"
    loading = Command("loading them with pycocotools", [sys.executable, "-c", code, annotations])
    return Comparison(f"{title}, until the first is drawn", [annotations], ours, yardsticks=[loading])


@case("album-coco-whole")
def coco_whole(bench):
    title, folder, annotations = coco_of(bench)
    ours = feedmill("augment-album", folder, "--resize", "32x32", "--memory", "512MB")
    return Comparison(f"{title}, in 512 MB", [annotations], ours)


def write_list(path, count):
    with path.open("w") as file:
        for number in range(count):
            row = {"id": f"photo-{number}", "image": f"{number % 1000}.jpg", "label": str(number % 1000)}
            file.write(json.dumps(row) + "\n")


@case("album-million")
def million(bench):
    """The pictures are tiny, so that the cost of a record shows. A tenth of them should take a tenth of the time."""
    pictures = bench.input("album-icons-1000", lambda path: link_pictures(path, 1000, 16, 16))

    def command(count):
        source = bench.input(f"album-list-{count}.jsonl", lambda path: write_list(path, count))
        return source, feedmill("augment-album", source, "--data-root", pictures)

    count = bench.scaled(1_000_000)
    source, ours = command(count)
    _, tenth = command(count // 10)
    yardstick = Command("a tenth of them", tenth.words)
    return Comparison(f"{count:,} records in JSON Lines", [source], ours, yardsticks=[yardstick])
