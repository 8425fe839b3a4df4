"""A file whose columns are in the usual order reads the same alone and among others, in any order."""

import itertools
import random
import shutil
from dataclasses import replace

import numpy as np
import pyarrow.parquet as pq
import pytest

import feedmill
from feedmill.errors import FeedmillError
from tests.readers import (
    CLICKS,
    DOCUMENTS,
    NAMES,
    SPEC,
    TABLES,
    json_line,
    named_line,
    rows_from,
    table_text,
)

RANDOM_FILES = 6

# A vocabulary's ids depend on all the files, as they should.
HASHED_SPEC = {"slots": [slot for slot in SPEC["slots"] if "vocabulary" not in slot]}
read_clicks = rows_from(feedmill.encode_slots, spec=HASHED_SPEC)


def read_edges(path, **settings):
    """Return each edge's two ids, as text, and any weight."""
    graph = feedmill.build_graph(path.parent, directed=True, **settings)
    ids = [str(node) for node in pq.read_table(graph.file("nodes.parquet"))["id"].to_pylist()]
    arrays = {file.stem: np.load(file) for file in graph.data_files if file.suffix == ".npy"}
    sources = np.repeat(ids, np.diff(arrays["indptr"]).astype(int)).tolist()
    targets = [ids[node] for node in arrays["indices"]]
    weights = arrays["weights"].tolist() if "weights" in arrays else [None] * len(targets)
    return zip(sources, targets, weights, strict=True)


def read_deletes(path, **settings):
    """Return the rows that are gone from the table."""
    nothing = path.parent.with_suffix(".none") / "input"
    nothing.parent.mkdir()
    nothing.write_text("99\n")
    before = TABLES["deletes"].read(nothing, store=nothing.parent.with_suffix(".other"))
    return set(before) - set(TABLES["deletes"].read(path, **settings))


#: The readers whose sources can have several files. Each returns a collection of rows.
READERS = {
    **{kind: reader for kind, reader in TABLES.items() if kind != "file list"},
    "edges": replace(TABLES["edges"], read=read_edges),
    "integer edges": replace(TABLES["integer edges"], read=read_edges),
    "text edges": replace(TABLES["edges"], read=read_edges, content=list(itertools.pairwise(NAMES)), header=None),
    "clicks": replace(TABLES["clicks"], read=read_clicks),
    "deletes": replace(TABLES["deletes"], read=read_deletes),
    "JSON Lines": replace(DOCUMENTS["JSON Lines"], read=read_clicks),
    "named text": replace(DOCUMENTS["named text"], read=read_clicks),
    "word2vec": DOCUMENTS["word2vec"],
}

#: Files whose first rows look alike, and which differ further down.
LOOKALIKES = {
    "edges": ["1\t2\t0.5\n", "3\t4\t1\nnew york\trome\t2\n", "5\t6\t1700000000\n"],
    "text edges": ["1\t2\n", "3\t4\nnew york\trome\n"],
    "walks": ["1 2 3\n", "4 5 6\n7\t8 9\n"],
    "base64": ["1\tQUJD\n", "1234\t5\nQUJD\t6\nQUI=\t7\n", "1234\t5678\n"],
    "vectors": ["1\t0.5\t1\nRoute\t1\t1\n", "2\t0.5\t1\nRoute 66\t2\t3\n", '3\t0.5\t1\n"a"\t1\t2\n"b"\t1\t2\n'],
    "JSON Lines": [
        '{"label": 1, "price": 2}\n{"label": 0, "price": 3, "city": "Rome"}\n',
        '{"label": 1, "price": 4}\n{"label": 0, "price": 5, "City": "Bern"}\n',
    ],
}


def random_file(kind, rng):
    """Return some of a reader's rows, written in a random way."""
    if kind == "JSON Lines":
        return "".join(map(json_line, rng.sample(CLICKS, 2)))
    if kind == "named text":
        return "".join(map(named_line, rng.sample(CLICKS, 2)))
    if kind == "word2vec":
        rows = [f"word{key} {key}.5 1\n" for key in rng.sample(range(100), rng.randint(1, 3))]
        return f"{len(rows)} 2\n" + "".join(rows)
    reader = READERS[kind]
    rows = rng.sample(reader.content, rng.randint(1, 3))
    if kind == "edges":  # The weights of an edge that came in two files would be added up.
        rows = [[f"{source}{rng.getrandbits(32)}", target, weight] for source, target, weight in rows]
    reader = replace(reader, content=rows)
    if kind != "clicks" and rng.random() < 0.5:  # The columns of clicks are found by name.
        reader = replace(reader, header=None)
    title = [["Export of January 2027 by team"]] if reader.header and rng.random() < 0.3 else []
    text = table_text(reader, rng.choice("\t,; "), rng.choice([str, '"{}"'.format]), top=title)
    return text.replace("\n", rng.choice(["\n", "\r\n"]))


@pytest.fixture
def read(tmp_path):
    """Return the set of rows that a reader makes of some files, or None if it refuses them."""

    def read(reader, texts):
        folder = tmp_path / "attempt" / "in"
        folder.mkdir(parents=True)
        for number, text in enumerate(texts):
            (folder / f"part-{number}").write_bytes(text.encode())
        try:
            return set(reader.read(folder / "part-0", store=folder.with_suffix(".store")))
        except FeedmillError:
            return None
        finally:
            shutil.rmtree(folder.parent)

    return read


@pytest.mark.parametrize("kind", READERS)
def test_a_file_reads_the_same_alone_and_among_others(read, kind):
    reader = READERS[kind]
    rng = random.Random(kind)
    lookalikes = LOOKALIKES.get(kind, [])
    texts = [random_file(kind, rng) for _ in range(RANDOM_FILES)]
    alone = {text: read(reader, [text]) for text in texts + lookalikes}
    good = [text for text in alone if alone[text] is not None]
    assert len(good) > 1

    groups = [rng.sample(good, len(good)) for _ in range(3)]
    groups += itertools.permutations(lookalikes, 2)
    groups += [[*good, text] for text in alone if alone[text] is None]
    for group in groups:
        results = [alone[text] for text in group]
        expected = None if None in results else set().union(*results)
        assert read(reader, group) == expected, group
