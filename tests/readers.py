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
class InputReader:
    """One kind of input, with a clean sample of it."""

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
    edges = path.parent.with_suffix(".edges")
    edges.write_text(f"{NAMES[0]} {NAMES[1]}\n{NAMES[2]} {NAMES[3]}\n")
    graph = feedmill.build_graph(edges, store=settings["store"])
    return rows_of(feedmill.sample_walks(graph, train_files=path.parent, walk_len=1, format="text", **settings))


def listed_rows(path, **settings):
    for number, name in enumerate([*NAMES, "unlisted"]):
        path.with_name(name).write_text(f"{number}\tQUJD\n", settings.get("encoding"))
    return shuffled_rows(path, **settings)


def shuffled_rows(path, **settings):
    """Return the rows sorted, as their order depends on where they stand in their files."""
    return sorted(rows_of(feedmill.shuffle_base64(path.parent, **settings)))


def after_deletes(path, **settings):
    feedmill.swap_params((np.arange(9), np.ones((9, 1))), store=settings["store"])
    return rows_of(feedmill.swap_params([], mode="delta", deletes=path.parent, **settings))


def by_spec(path, **settings):
    clicks = path.parent.with_suffix(".csv")
    clicks.write_text("label,city,tags,price\n1,Köln,a+b,0.5\n")
    return rows_of(feedmill.encode_slots(clicks, spec=path, **settings))


def followed(path, **settings):
    skipped = shutil.ignore_patterns(path.name)
    shutil.copytree(SAMPLES / "trainer", path.parent, ignore=skipped, dirs_exist_ok=True)
    return rows_of(feedmill.swap_params(path.parent, mode="follow", format="paddle", **settings))


def by_schema(path, **settings):
    return rows_of(feedmill.augment_album(SAMPLES / "album", schema=path, ids=[1], crop=2, **settings))


def rows_from(job, **fixed_settings):
    """Return a reader that runs a job on the file's folder."""
    return lambda path, **settings: rows_of(job(path.parent, **fixed_settings, **settings))


def as_json(value):
    return json.dumps(value, ensure_ascii=False, indent=1).encode() + b"\n"


def json_line(click):
    return json.dumps(dict(zip(CLICK_NAMES, click, strict=True)), ensure_ascii=False) + "\n"


def named_line(click):
    return " ".join(f"{name}:{value}" for name, value in zip(CLICK_NAMES, click, strict=True)) + "\n"


CLICKS = [[1, "Zürich", "a+я", 0.5], [0, "東京", "я", 17.0], [0, "Köln", "c+a", 1200.25], [1, "Roma", "a", 3.5]]
CLICK_NAMES = ["label", "city", "tags", "price"]
RECORD = {"image": str(SAMPLES / "album/pictures/1.jpg"), "label": NAMES[:1], "_boundingBoxes": [1, 2, 99, 80]}
SCHEMA = {"columns": {"label": {"type": "string", "rank": 1}, "größe": {"type": "int32", "rank": 0}}}

TABLES = {
    "edges": InputReader(
        graph_of,
        [[source, NAMES[index - 1], index + 0.5] for index, source in enumerate(NAMES)] + [["ann", "bob", 17.0]],
        ["source", "target", "weight"],
    ),
    "integer edges": InputReader(graph_of, [[1, 2], [2, 30], [30, 4], [4, 1], [5, 1]], ["a", "b"]),
    "starts": InputReader(walks_from, [[name] for name in NAMES], ["node"]),
    "walks": InputReader(
        lambda path, **settings: rows_of(feedmill.sample_walks(walkpath_files=path.parent, format="text", **settings)),
        [NAMES, NAMES[::-1], NAMES[1:] + NAMES[:1]],
    ),
    "base64": InputReader(shuffled_rows, [[1, "QUJD"], [22, "QUI="], [3, "Q+/D"], [1, "QQ=="]], ["label", "image"]),
    "file list": InputReader(listed_rows, [[name] for name in NAMES], ["file"], "file_list.txt"),
    "clicks": InputReader(rows_from(feedmill.encode_slots, spec=SPEC), CLICKS, CLICK_NAMES),
    "vectors": InputReader(
        rows_from(feedmill.swap_params),
        [[name, index - 1.5, 17.0] for index, name in enumerate(NAMES)],
        ["key", "x", "y"],
    ),
    "slotted vectors": InputReader(
        rows_from(feedmill.swap_params, format="slotted"),
        [[7, 1, 0.5, 17.0], [8, 1, 1.5, 2.5], [7, 2, 0.125, 1.5], [9, 2, 2.5, 0.75]],
        ["feasign", "slot", "x", "y"],
    ),
    "deletes": InputReader(after_deletes, [[1], [3], [5], [7]], ["key"]),
}
DOCUMENTS = {
    "JSON Lines": InputReader(
        rows_from(feedmill.encode_slots, spec=SPEC),
        "".join(map(json_line, CLICKS)).encode(),
    ),
    "named text": InputReader(
        rows_from(feedmill.encode_slots, spec=SPEC),
        "".join(map(named_line, CLICKS)).encode(),
    ),
    "word2vec": InputReader(rows_from(feedmill.swap_params), "2 2\nJosé 0.5 1e-3\n李雷 -3 4\n".encode()),
    "spec": InputReader(
        by_spec, "slots:\n  - {name: city, hash: {prefix: é}}\n  - {name: price, type: float}\n".encode()
    ),
    "donefile": InputReader(
        followed, (SAMPLES / "trainer/xbox_patch_done.txt").read_bytes(), name="xbox_patch_done.txt"
    ),
    "record": InputReader(rows_from(feedmill.augment_album, box_format="xyxy", crop=2), as_json(RECORD), name="0.json"),
    "schema": InputReader(by_schema, as_json(SCHEMA)),
}


def table_text(reader, separator="\t", cell=str, top=(), end="", header=str):
    """Write a table as text.

    :param cell: Writes each cell.
    :param top: Rows to put above the header.
    :param end: What follows each row's last cell.
    :param header: Changes each of the header's names.
    """
    rows = list(top)
    if reader.header:
        rows.append([header(name) for name in reader.header])
    rows += reader.content
    return "".join(separator.join(map(cell, row)) + end + "\n" for row in rows)


def clean_bytes(reader):
    return reader.content if isinstance(reader.content, bytes) else table_text(reader).encode()
