"""Inputs of other shapes, each beside the same rows in the shape that the job was tuned on."""

import json
import shutil
import subprocess
from dataclasses import replace
from functools import partial

from benchmarks.cases import album, graph, params, shuffle, slots
from benchmarks.harness import Comparison, case, feedmill

TINY_FILES = 10_000


def edges(bench):
    path, size = graph.edge_list(bench, 1_000_000, 10_000_000)
    return path, size, ["build-graph"]


def clicks(bench):
    rows, path = slots.criteo_input(bench, 1_000_000)
    return path, f"{rows:,} Criteo rows", ["encode-slots", "--spec", "criteo"]


def vectors(bench):
    return (
        params.base_file(bench, 1_000_000),
        f"{bench.scaled(1_000_000):,} x 16",
        ["swap-params", "--format", "slotted"],
    )


def base64_rows(bench):
    rows = bench.scaled(16_000_000, least=80)
    folder = bench.input(f"base64-{rows}-of-12-to-48", lambda path: shuffle.write_rows(path, rows, 12, 48))
    return folder / "part-0", f"{rows // shuffle.PARTS:,} rows of base64", ["shuffle-base64", "--nranks", 8]


def as_tiny_files(source, folder):
    """The first million rows, or as many as there are."""
    folder.mkdir()
    lines = source.read_bytes().splitlines(keepends=True)
    each = min(100, -(-len(lines) // TINY_FILES))
    for part, start in enumerate(range(0, min(len(lines), each * TINY_FILES), each)):
        (folder / f"part-{part}").write_bytes(b"".join(lines[start : start + each]))


def as_gzip(source, path):
    with path.open("wb") as file:
        subprocess.run(["gzip", "--stdout", source], stdout=file, check=True)


def as_crlf(source, path):
    path.write_bytes(source.read_bytes().replace(b"\n", b"\r\n"))


def as_quoted_csv(source, path):
    text = source.read_bytes().replace(b" ", b"\t").replace(b"\t", b'","').replace(b"\n", b'"\n"')
    path.write_bytes(b'"' + text[:-1])


def as_utf16(source, path):
    path.write_text(source.read_text(), "utf-16")


SAVINGS = {
    "tiny-files": ("as 10,000 files of up to 100 rows", "", as_tiny_files, []),
    "gzip": ("as one gzip file", ".gz", as_gzip, []),
    "crlf": ("with CRLF", "", as_crlf, []),
    "quoted": ("as quoted CSV", "", as_quoted_csv, []),
    "utf-16": ("in UTF-16", "", as_utf16, ["--encoding", "utf-16"]),
}


def beside_the_usual(title, source, usual, words, *options):
    command, *settings = words
    yardstick = replace(feedmill(command, usual, *settings), name="the usual input")
    return Comparison(title, [source, usual], feedmill(command, source, *settings, *options), yardsticks=[yardstick])


def saved_otherwise(bench, usual_input, saving):
    (usual, size, words), (title, suffix, save, options) = usual_input(bench), SAVINGS[saving]
    name = f"{usual.parent.name if usual.name == 'part-0' else usual.name}-{saving}{suffix}"
    return beside_the_usual(f"{size}, {title}", bench.input(name, partial(save, usual)), usual, words, *options)


for job, usual_input in {"graph": edges, "slots": clicks, "params": vectors, "shuffle": base64_rows}.items():
    for saving in SAVINGS:
        case(f"shape-{job}-{saving}")(partial(saved_otherwise, usual_input=usual_input, saving=saving))


def rewritten(bench, usual_input, title, suffix, write):
    usual, size, words = usual_input(bench)
    return beside_the_usual(f"{size}, {title}", bench.input(usual.name + suffix, partial(write, usual)), usual, words)


def table_of(path, names=None):
    from pyarrow import csv

    with path.open("rb") as file:
        separator = "\t" if b"\t" in file.readline() else " "
    read = csv.ReadOptions(column_names=names, autogenerate_column_names=not names)
    return csv.read_csv(path, read, csv.ParseOptions(delimiter=separator))


def to_parquet(table, path):
    import pyarrow.parquet as pq

    pq.write_table(table, path)


def with_one_hub(usual, path):
    table = table_of(usual)
    sources = table[0].to_numpy().copy()
    sources[::2] = 0
    graph.write_tsv(table.set_column(0, "f0", [sources]), path)


def clicks_as_json(usual, path):
    with path.open("w") as file:
        for batch in slots.criteo_table(len(table_of(usual))).to_batches(10_000):
            file.writelines(json.dumps(row) + "\n" for row in batch.to_pylist())


def vectors_as_parquet(usual, path):
    import numpy as np
    import pyarrow as pa

    feasigns, their_slots, rng = params.keys_of(len(table_of(usual)))
    values = pa.FixedSizeListArray.from_arrays(rng.standard_normal(len(feasigns) * params.DIM, np.float32), params.DIM)
    to_parquet(pa.table({"key": feasigns, "slot": their_slots, "vector": values}), path)


REWRITINGS = {
    "graph-parquet": (edges, "as Parquet", ".parquet", lambda usual, path: to_parquet(table_of(usual), path)),
    "graph-hub": (edges, "half of them at one node", "-hub", with_one_hub),
    "slots-parquet": (
        clicks,
        "as Parquet",
        ".parquet",
        lambda usual, path: to_parquet(slots.criteo_table(len(table_of(usual))), path),
    ),
    "slots-json": (clicks, "as JSON Lines", ".jsonl", clicks_as_json),
    "params-parquet": (vectors, "as Parquet", ".parquet", vectors_as_parquet),
}
for name, arguments in REWRITINGS.items():
    case(f"shape-{name}")(lambda bench, arguments=arguments: rewritten(bench, *arguments))


def with_other_ids(bench, ids):
    usual, size, words = edges(bench)
    return beside_the_usual(
        f"{size}, {ids} ids", graph.edge_list(bench, 1_000_000, 10_000_000, ids=ids)[0], usual, words
    )


case("shape-graph-sparse-ids")(partial(with_other_ids, ids="sparse"))
case("shape-graph-text-ids")(partial(with_other_ids, ids="text"))


def walks_around_a_hub(bench, *options):
    usual, size, _ = edges(bench)
    hub = bench.input(f"{usual.name}-hub", partial(with_one_hub, usual))
    built = bench.artifact(f"graph-{hub.name}", "build-graph", hub)
    words = ["sample-walks", "--walks-per-node", 2, *options]
    return beside_the_usual(f"2 walks a node, {size}, half of them at one node", built, graph.graph(bench)[0], words)


case("shape-walks-hub")(walks_around_a_hub)
case("shape-node2vec-hub")(lambda bench: walks_around_a_hub(bench, "--p", 0.5, "--q", 2))


@case("shape-params-wide")
def wide_vectors(bench):
    usual, _, words = vectors(bench)
    wide = params.base_file(bench, 4000, 4096)
    return beside_the_usual(f"{bench.scaled(4000):,} x 4,096, as many values", wide, usual, words)


@case("shape-params-text-keys")
def text_keys(bench):
    usual, size, words = vectors(bench)

    def write(path):
        with usual.open("rb") as lines, path.open("wb") as file:
            file.writelines(b"word_" + line.replace(b" ", b"_", 1) for line in lines)

    source = bench.input(f"{usual.name}-text-keys", write)
    return beside_the_usual(f"{size}, text keys", source, usual, words, "--format", "plain")


@case("shape-album-png")
def png(bench):
    count, jpegs = album.album_of(bench, 2000, 500, 375)

    def write(folder):
        from PIL import Image

        shutil.copytree(jpegs, folder)
        for path in folder.glob("images/*"):
            Image.open(path).save(path, "PNG", compress_level=3)

    pngs = bench.input(f"{jpegs.name}-png", write)
    yardstick = replace(album.augment(jpegs), name="the usual input")
    title = f"{count:,} PNGs of 500x375"
    return Comparison(title, [pngs, jpegs], album.augment(pngs), album.both_peers(pngs)[:1], yardsticks=[yardstick])
