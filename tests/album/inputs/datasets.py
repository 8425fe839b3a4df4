"""Writes one small dataset in each format, as its usual tools do."""

import csv
import io
import json
import tarfile
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from tests.album.support import encoded, noise

CLASSES = ["cat", "dog", "no"]
WIDTH, HEIGHT = 64, 32


class Photo(NamedTuple):
    stem: str
    content: bytes
    #: Each is a class's number and the corners of its box.
    objects: list[tuple[int, list[int]]]

    @property
    def name(self):
        return f"{self.stem}.png"

    @property
    def labels(self):
        return [CLASSES[number] for number, _ in self.objects]

    @property
    def boxes(self):
        return [box for _, box in self.objects]


def photo(number, *objects):
    return Photo(f"p{number}", encoded(noise(WIDTH, HEIGHT, number)), list(objects))


#: A centre crop of 32 removes the first box of the first photo, and the only one of the last.
PHOTOS = [
    photo(0, (0, [2, 2, 10, 12]), (1, [20, 4, 40, 30]), (2, [30, 8, 60, 16])),
    photo(1),
    photo(2, (1, [24, 0, 32, 32]), (0, [8, 8, 24, 24])),
    photo(3, (2, [52, 4, 64, 20])),
]


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def put_pictures(folder, photos=PHOTOS):
    for each in photos:
        put(folder / each.name, each.content)


def coco_document(photos=PHOTOS):
    images = [{"id": n, "file_name": each.name, "width": WIDTH, "height": HEIGHT} for n, each in enumerate(photos)]
    annotations = [
        {"image_id": n, "category_id": number + 1, "bbox": [x, y, right - x, bottom - y], "segmentation": [[x, y]]}
        for n, each in enumerate(photos)
        for number, (x, y, right, bottom) in each.objects
    ]
    categories = [{"id": number + 1, "name": name} for number, name in enumerate(CLASSES)]
    return {"images": images[::-1], "annotations": annotations, "categories": categories}


def write_coco(folder, photos=PHOTOS, split="train"):
    put_pictures(folder / f"{split}2017", photos)
    put(folder / f"annotations/instances_{split}2017.json", json.dumps(coco_document(photos)))
    return folder


def write_roboflow_coco(folder, photos=PHOTOS, split="train"):
    put_pictures(folder / split, photos)
    put(folder / split / "_annotations.coco.json", json.dumps(coco_document(photos)))
    return folder


def voc_xml(each):
    objects = "".join(
        f"<object><name>{CLASSES[number]}</name><difficult>{number % 2}</difficult>\n<bndbox><xmin>{x + 1}</xmin>"
        f"<ymin>{y + 1}</ymin><xmax>{right}</xmax><ymax>{bottom}</ymax></bndbox></object>\n"
        for number, (x, y, right, bottom) in each.objects
    )
    size = f"<size><width>{WIDTH}</width><height>{HEIGHT}</height></size>"
    return f"<annotation>\n<filename>{each.name}</filename>{size}\n{objects}</annotation>\n"


def write_voc(folder, photos=PHOTOS, split="train"):
    put_pictures(folder / "JPEGImages", photos)
    for each in photos:
        put(folder / f"Annotations/{each.stem}.xml", voc_xml(each))
    put(folder / f"ImageSets/Main/{split}.txt", "".join(f"{each.stem}\n" for each in photos))
    return folder


def yolo_text(each):
    return "".join(
        f"{number} {(x + right) / 2 / WIDTH} {(y + bottom) / 2 / HEIGHT} "
        f"{(right - x) / WIDTH} {(bottom - y) / HEIGHT}\n"
        for number, (x, y, right, bottom) in each.objects
    )


def _write_yolo(folder, photos, split, layout, line):
    put_pictures(folder / layout.format(split=split, role="images"), photos)
    for each in filter(lambda each: each.objects, photos):
        put(folder / layout.format(split=split, role="labels") / f"{each.stem}.txt", yolo_text(each))
    config = folder / "data.yaml"
    top = config.read_text() if config.exists() else f"path: /content/gone\nnames: [{', '.join(CLASSES)}]\n"
    put(config, f"{top}{split}: {line}\n")
    return folder


def write_yolo(folder, photos=PHOTOS, split="train"):
    return _write_yolo(folder, photos, split, "{role}/{split}", f"images/{split}")


def write_roboflow_yolo(folder, photos=PHOTOS, split="train"):
    return _write_yolo(folder, photos, split, "{split}/{role}", f"../{split}/images")


def write_darknet(folder, photos=PHOTOS, split="train"):
    put_pictures(folder / split, photos)
    for each in photos:
        put(folder / split / f"{each.stem}.txt", yolo_text(each))
    put(folder / split / "classes.txt", "\n".join(CLASSES))
    return folder


def hugging_face_table(photos=PHOTOS):
    rows = [
        {
            "image": {"bytes": each.content, "path": None},
            "objects": {"bbox": each.boxes, "category": [number for number, _ in each.objects]},
        }
        for each in photos
    ]
    objects = {"feature": {"category": {"names": CLASSES, "_type": "ClassLabel"}}, "_type": "Sequence"}
    features = {"image": {"_type": "Image"}, "objects": objects}
    return pa.Table.from_pylist(rows, metadata={"huggingface": json.dumps({"info": {"features": features}})})


def write_parquet(folder, photos=PHOTOS, split="train"):
    pq.write_table(hugging_face_table(photos), put(folder / f"data/{split}-00000-of-00001.parquet", b""), 3)
    return folder


def write_arrow(folder, photos=PHOTOS, split="train"):
    table = hugging_face_table(photos)
    with pa.ipc.new_stream(str(put(folder / f"{split}/data-00000-of-00001.arrow", b"")), table.schema) as writer:
        writer.write_table(table, 3)
    put(folder / split / "state.json", "{}")
    return folder


def write_json_lines(folder, photos=PHOTOS, split="train"):
    put_pictures(folder / split, photos)
    rows = [{"file_name": each.name, "objects": {"bbox": each.boxes, "categories": each.labels}} for each in photos]
    put(folder / split / "metadata.jsonl", "".join(json.dumps(row) + "\n" for row in rows))
    return folder


def _write_csv(path, rows):
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    put(path, text.getvalue())


def write_csv(folder, photos=PHOTOS, split="train"):
    put_pictures(folder / split, photos)
    rows = [[each.name, each.labels, each.boxes] for each in photos]
    _write_csv(folder / split / "metadata.csv", [["file_name", "labels", "bbox"], *rows])
    return folder


def write_csv_of_boxes(folder, photos=PHOTOS, split="train"):
    put_pictures(folder / split, photos)
    rows = [["filename", "width", "height", "class", "xmin", "ymin", "xmax", "ymax"]]
    for each in photos:
        objects = [[CLASSES[number], *box] for number, box in each.objects] or [[""] * 5]
        rows += [[each.name, WIDTH, HEIGHT, *cells] for cells in objects]
    _write_csv(folder / split / "_annotations.csv", rows)
    return folder


def write_tar(path, files, mode="w"):
    """Every member has the same date, as in a reproducible archive."""
    with tarfile.open(put(path, b""), mode) as archive:
        for name, content in files.items():
            data = content if isinstance(content, bytes) else content.encode()
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return path


def write_webdataset(folder, photos=PHOTOS, split="train"):
    """The second shard is compressed."""
    for suffix, mode, some in (("0.tar", "w", photos[:2]), ("1.tar.gz", "w:gz", photos[2:])):
        files = {}
        for each in some:
            files[f"{each.stem}.json"] = json.dumps({"label": each.labels, "bbox": each.boxes})
            files[each.name] = each.content
        write_tar(folder / f"{split}-{suffix}", files, mode)
    return folder


def write_records(folder, photos=PHOTOS, split="train"):
    put_pictures(folder / split, photos)
    for each in photos:
        record = {"image": each.name, "label": each.labels, "_boundingBoxes": each.boxes}
        put(folder / split / f"{each.stem}.json", json.dumps(record))
    return folder


WRITERS = {
    name.removeprefix("write_"): writer
    for name, writer in dict(globals()).items()
    if name.startswith("write_") and writer is not write_tar
}
