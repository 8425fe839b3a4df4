import base64
import io
import json
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

import feedmill

SPEC = {
    "slots": [
        {"name": "number", "dense": True},
        {"name": "ids", "split": "|", "allow_zero": True},
        {"name": "weights", "type": "float", "split": "|"},
        {"name": "pair", "type": "float", "columns": ["number", "half"]},
    ]
}


def click_row(number):
    """Return what row ``number`` of ``clicks`` holds. Every value follows from the number."""
    ids = [number * 7 + place for place in range(1 + number % 3)]
    return {"number": [number], "ids": ids, "weights": [0.25] * (1 + number % 2), "pair": [number, number / 2]}


def clicks(store, numbers, **settings):
    """Encode some rows. Small parts give a small artifact many blocks."""
    lines = ["number,ids,weights,half,key"]
    for number in numbers:
        row = click_row(number)
        ids, weights = ("|".join(map(str, row[slot])) for slot in ("ids", "weights"))
        lines.append(f"{number},{ids},{weights},{number / 2},k{number}")
    settings = {"name": "clicks", "part_size": 2000, "expect": {"*": "any"}, **settings}
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "clicks.csv")
        source.write_text("\n".join(lines) + "\n")
        return feedmill.encode_slots(source, spec=SPEC, store=store, **settings)


def rows_in(batch):
    """Return a batch's rows as dicts of Python's values."""
    columns = {}
    for name, value in batch.items():
        if isinstance(value, feedmill.Ragged):
            columns[name] = [part.tolist() for part in np.split(value.values, value.offsets[1:-1])]
            assert (value.offsets[0], value.offsets[-1]) == (0, len(value.values))
        else:
            columns[name] = value if isinstance(value, list) else value.tolist()
    return [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]


def rows_of_epoch(loader):
    return [row for batch in loader for row in rows_in(batch)]


def real_rows(batch):
    return batch["row"][~batch["padding"]].tolist()


def gradient(number, width=48, height=40):
    """Return a smooth picture whose blue is its number, and which a flip or a shift changes."""
    y, x = np.mgrid[:height, :width]
    return np.stack([x * 255 // width, y * 255 // height, np.full_like(x, number)], axis=-1).astype(np.uint8)


def picture_file(pixels, format="PNG", **options):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, format, **options)
    return file.getvalue()


def picture_ranks(store, write, files, **settings):
    """Shuffle some pictures' files. Each one's label is its place among them."""
    text = b"".join(b"%d\t%s\n" % (label, base64.b64encode(file)) for label, file in enumerate(files))
    return feedmill.shuffle_base64(write("pictures.txt", text), store=store, layout="label_first", **settings)


def album_folder(write, records):
    """Write an album of pixels with their records' other values."""
    for number, (pixels, values) in enumerate(records):
        write(f"album/{number}.png", picture_file(pixels))
        path = write(f"album/{number}.json", json.dumps({"image": f"{number}.png", **values}))
    return path.parent
