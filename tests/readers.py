"""Every kind of file that users hand to a job: a small clean one, and how to have it read."""

import json
import shutil
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow.parquet as pq

import feedmill
from tests.support import SAMPLES, rows_of

SPEC = {
    "slots": [
        {"name": "label", "dense": True},
        {"name": "city", "hash": {}, "pad": 1},
        {"name": "tags", "split": "+", "vocabulary": {}, "pad": 2},
        {"name": "both", "cross": ["city", "label"], "hash": {}, "pad": 1},
        {"name": "price", "type": "float", "fill": 0.25, "log1p": True},
    ]
}
NAMES = ["José", "Пётр", "李雷", "ann"]


@dataclass(frozen=True)
class Reader:
    #: Given the file's path and a job's settings, returns what was made of it.
    read: Callable
    #: The rows of a table, with a float for each number that is no id. Or else the file's bytes.
    content: list | bytes
    header: list | None = None
    name: str = "input"


def graph_of(path, **settings):
    graph = feedmill.build_graph(path.parent, **settings)
    arrays = [np.load(file).tolist() for file in graph.data_files if file.suffix == ".npy"]
    return pq.read_table(graph.file("nodes.parquet"))["id"].to_pylist(), arrays


def walks_from(path, **settings):
    (edges := path.parent.with_suffix(".edges")).write_text(f"{' '.join(NAMES[:2])}\n{' '.join(NAMES[2:])}\n")
    graph = feedmill.build_graph(edges, store=settings["store"])
    return rows_of(feedmill.sample_walks(graph, train_files=path.parent, walk_len=1, format="text", **settings))


def listed_rows(path, **settings):
    for number, name in enumerate([*NAMES, "unlisted"]):
        path.with_name(name).write_text(f"{number}\tQUJD\n", settings.get("encoding"))
    return rows_of(feedmill.shuffle_base64(path.parent, **settings))


def after_deletes(path, **settings):
    feedmill.swap_params((np.arange(9), np.ones((9, 1))), store=settings["store"])
    return rows_of(feedmill.swap_params([], mode="delta", deletes=path.parent, **settings))


def by_spec(path, **settings):
    (clicks := path.parent.with_suffix(".csv")).write_text("label,city,tags,price\n1,Köln,a+b,0.5\n")
    return rows_of(feedmill.encode_slots(clicks, spec=path, **settings))


def followed(path, **settings):
    skipped = shutil.ignore_patterns(path.name)
    shutil.copytree(SAMPLES / "trainer", path.parent, ignore=skipped, dirs_exist_ok=True)
    return rows_of(feedmill.swap_params(path.parent, mode="follow", format="paddle", **settings))


def by_schema(path, **settings):
    return rows_of(feedmill.augment_album(SAMPLES / "album", schema=path, ids=[1], crop=2, **settings))


def rows_from(job, **own):
    return lambda path, **settings: rows_of(job(path.parent, **own, **settings))


def as_json(value):
    return json.dumps(value, ensure_ascii=False, indent=1).encode() + b"\n"


CLICKS = [[1, "Zürich", "a+я", 0.5], [0, "東京", "я", 17.0], [0, "Köln", "c+a", 1200.25], [1, "Roma", "a", 3.5]]
CLICK_NAMES = ["label", "city", "tags", "price"]
RECORD = {"image": str(SAMPLES / "album/pictures/1.jpg"), "label": NAMES[:1], "_boundingBoxes": [1, 2, 99, 80]}
SCHEMA = {"columns": {"label": {"type": "string", "rank": 1}, "größe": {"type": "int32", "rank": 0}}}

TABLES = {
    "edges": Reader(
        graph_of,
        [[source, NAMES[at - 1], at + 0.5] for at, source in enumerate(NAMES)] + [["ann", "bob", 17.0]],
        ["source", "target", "weight"],
    ),
    "integer edges": Reader(graph_of, [[1, 2], [2, 30], [30, 4], [4, 1], [5, 1]], ["a", "b"]),
    "starts": Reader(walks_from, [[name] for name in NAMES], ["node"]),
    "walks": Reader(
        lambda path, **settings: rows_of(feedmill.sample_walks(walkpath_files=path.parent, format="text", **settings)),
        [NAMES, NAMES[::-1], NAMES[1:] + NAMES[:1]],
    ),
    "base64": Reader(
        rows_from(feedmill.shuffle_base64), [[1, "QUJD"], [22, "QUI="], [3, "Q+/D"], [1, "QQ=="]], ["label", "image"]
    ),
    "file list": Reader(listed_rows, [[name] for name in NAMES], ["file"], "file_list.txt"),
    "clicks": Reader(rows_from(feedmill.encode_slots, spec=SPEC), CLICKS, CLICK_NAMES),
    "vectors": Reader(
        rows_from(feedmill.swap_params), [[name, at - 1.5, 17.0] for at, name in enumerate(NAMES)], ["key", "x", "y"]
    ),
    "slotted vectors": Reader(
        rows_from(feedmill.swap_params, format="slotted"),
        [[7, 1, 0.5, 17.0], [8, 1, 1.5, 2.5], [7, 2, 0.125, 1.5], [9, 2, 2.5, 0.75]],
        ["feasign", "slot", "x", "y"],
    ),
    "deletes": Reader(after_deletes, [[1], [3], [5], [7]], ["key"]),
}
DOCUMENTS = {
    "JSON Lines": Reader(
        rows_from(feedmill.encode_slots, spec=SPEC),
        "".join(
            json.dumps(dict(zip(CLICK_NAMES, it, strict=True)), ensure_ascii=False) + "\n" for it in CLICKS
        ).encode(),
    ),
    "named text": Reader(
        rows_from(feedmill.encode_slots, spec=SPEC),
        "".join(" ".join(map("{}:{}".format, CLICK_NAMES, row)) + "\n" for row in CLICKS).encode(),
    ),
    "word2vec": Reader(rows_from(feedmill.swap_params), "2 2\nJosé 0.5 1e-3\n李雷 -3 4\n".encode()),
    "spec": Reader(by_spec, "slots:\n  - {name: city, hash: {prefix: é}}\n  - {name: price, type: float}\n".encode()),
    "donefile": Reader(followed, (SAMPLES / "trainer/xbox_patch_done.txt").read_bytes(), name="xbox_patch_done.txt"),
    "record": Reader(rows_from(feedmill.augment_album, box_format="xyxy", crop=2), as_json(RECORD), name="0.json"),
    "schema": Reader(by_schema, as_json(SCHEMA)),
}


def table_text(reader, separator="\t", cell=str, top=(), end="", header=str):
    rows = [*top, *([list(map(header, reader.header))] if reader.header else []), *reader.content]
    return "".join(separator.join(map(cell, row)) + end + "\n" for row in rows)


def clean_bytes(reader):
    return reader.content if isinstance(reader.content, bytes) else table_text(reader).encode()
