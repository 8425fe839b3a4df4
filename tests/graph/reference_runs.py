"""Small seeded runs of the graph jobs, whose outputs are pinned in ``reference_outputs.json``."""

import random

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import feedmill
from tests.support import SAMPLES


def random_edges(count, nodes, weighted=False, id_of=str, separator="\t"):
    """Return the lines of an edge list with hubs, repeats and, if it is weighted, some weights of zero."""
    rng = random.Random(0)
    lines = []
    for _ in range(count):
        cells = [id_of(int(rng.random() ** 2 * nodes)), id_of(int(rng.random() * nodes))]
        if weighted:
            cells.append(str(int(rng.random() * 40) / 4))
        lines.append(separator.join(cells) + "\n")
    return "".join(lines)


def random_walks(count, nodes, id_of=str):
    rng = random.Random(1)
    lines = []
    for _ in range(count):
        length = 1 + int(rng.random() * 8)
        lines.append("\t".join(id_of(int(rng.random() * nodes)) for _ in range(length)) + "\n")
    return "".join(lines)


def text_id(number):
    return f"user_{number:x}"


def sparse_id(number):
    return str(number * 2**55)


def write(path, text):
    path.write_text(text)
    return path


def graph_of(text, **settings):
    def run(folder, store):
        return feedmill.build_graph(write(folder / "edges", text), store=store, **settings)

    return run


def sample_graph(folder, store):
    return feedmill.build_graph(SAMPLES / "edges.tsv", store=store)


def parquet_graph(folder, store):
    table = {"src": [1, None, 7, 7, 300], "dst": [2, 2, 1, 2, 7], "weight": [1.5, 1, -1, 2, 0.25]}
    pq.write_table(pa.table(table), folder / "a.parquet")
    write(folder / "b.csv", "src,dst,weight\n2,9,4\n")
    return feedmill.build_graph([folder / "a.parquet", folder / "b.csv"], max_bad_rows=2, store=store)


def graph_with_lone_row(folder, store):
    parts = [write(folder / "part-0", "ann,bob\n"), write(folder / "part-1", "bob,cy\n,cy\ncy,dee\n")]
    return feedmill.build_graph(parts, max_bad_rows=1, store=store)


weighted_graph = graph_of(random_edges(3000, 200, weighted=True))
directed_graph = graph_of(random_edges(500, 200, weighted=True, id_of=text_id), directed=True)


def walks_on(graph, starts=None, walks=None, **settings):
    def run(folder, store):
        files = {}
        if starts:
            files["train_files"] = write(folder / "starts", starts)
        if walks:
            files["walkpath_files"] = write(folder / "walks", walks)
        source = graph(folder, store) if graph else None
        return feedmill.sample_walks(source, store=store, **{"walk_len": 12, "walks_per_node": 2, **files, **settings})

    return run


def training_on(walks, resume=False, **settings):
    """Processors round differently, so the run returns the loss curve and a few sums of the vectors."""

    def run(folder, store):
        corpus = walks(folder, store)
        options = {"dim": 20, "threads": 1, "store": store, **settings}
        embeddings = feedmill.train_embeddings(corpus, **options)
        if resume:
            embeddings = feedmill.train_embeddings(corpus, init_from=embeddings, name="resumed", seed=1, **options)
        vectors = np.array(pq.read_table(embeddings.uri)["vector"].to_pylist())
        counts = [embeddings.stats[name] for name in ("vectors", "unvisited_nodes", "carried_over", "pairs", "rows_in")]
        return [*counts, *embeddings.stats["loss"][::4], np.abs(vectors).sum().item(), *vectors[0, :3].tolist()]

    return run


PAIRS = {"format": "pairs", "win_size": 2, "neg_num": 2}

RUNS = {
    "build_graph": {
        "sample": sample_graph,
        "weighted": weighted_graph,
        "directed with text ids": directed_graph,
        "holdout": graph_of(random_edges(3000, 900, weighted=True), holdout=0.2),
        "directed holdout": graph_of(random_edges(3000, 200, id_of=text_id), directed=True, holdout=0.2),
        "sparse ids, counted": graph_of(random_edges(2000, 100, id_of=sparse_id), duplicates="count"),
        "node types": graph_of("who,what\n" + random_edges(500, 60, separator=","), node_types=["user", "item"]),
        "num_nodes": graph_of(random_edges(500, 100), num_nodes=90, max_bad_rows=200),
        "spilled": graph_of(random_edges(60_000, 90_000, weighted=True), memory="8MB", threads=1),
        "parquet and text": parquet_graph,
        "lone row of words": graph_with_lone_row,
        "strays": graph_of("1,2\n2,3.0\n3,NULL\n", max_bad_rows=1),
        "adjacency": graph_of("1 2 3\n2 3\n4\n", format="adjacency"),
        "symmetric": graph_of("%%MatrixMarket matrix coordinate real symmetric\n3 3 2\n2 1 5\n3 3 1\n", directed=True),
    },
    "sample_walks": {
        "uniform": walks_on(sample_graph),
        "weighted": walks_on(weighted_graph, seed=5),
        "node2vec": walks_on(sample_graph, p=0.5, q=2),
        "node2vec with dead ends": walks_on(directed_graph, p=0.25, q=0.5, format="text"),
        "node2vec weighing all": walks_on(weighted_graph, p=1024, q=4096),
        "starts": walks_on(sample_graph, starts="node\n5\n999\n7\n", max_bad_rows=1),
        "pairs": walks_on(directed_graph, **PAIRS),
        "pairs by degree": walks_on(sample_graph, neg_sample_type="outdegree", **PAIRS),
        "pairs by visits": walks_on(weighted_graph, starts="3\n4\n", neg_sample_type="unigram", **PAIRS),
        "ready-made": walks_on(sample_graph, walks=random_walks(200, 310), max_bad_rows=100, format="text"),
        "ready-made with no graph": walks_on(None, walks=random_walks(200, 50, text_id) + "a\t\tb\n", max_bad_rows=1),
        "ready-made pairs": walks_on(None, walks=random_walks(200, 50), neg_sample_type="unigram", **PAIRS),
    },
    "train_embeddings": {
        "parquet": training_on(walks_on(sample_graph)),
        "text": training_on(walks_on(directed_graph, format="text"), epochs=2),
        "wide windows": training_on(walks_on(sample_graph), win_size=12, neg_num=8, dim=64),
        "unvisited nodes": training_on(walks_on(sample_graph, starts="5\n7\n"), learning_rate=0.05, seed=3),
        "holdout": training_on(walks_on(graph_of(random_edges(3000, 200), holdout=0.1)), weight_decay=0),
        "init_from": training_on(walks_on(sample_graph), resume=True),
    },
}
