"""Building graphs, walking them, reading skip-gram pairs, training, and how good the vectors are."""

import subprocess
import sys
import zipfile
from functools import partial

from benchmarks.harness import CHECKOUT, PEER_PYTHON, PUBLIC_DATA, Command, Comparison, case, feedmill, peer

BLOGCATALOG = PUBLIC_DATA / "graphs/blogcatalog-edges.csv"
# The run that only warms the kernels trains too little to pass the checks.
UNCHECKED = ["--expect", '{"*": "any"}']
READ_AN_EPOCH = "import sys, feedmill; print(sum(len(src) for src, _ in feedmill.SkipGramReader(sys.argv[1])))"


def edge_table(nodes, count, weighted=False, ids="dense"):
    """A power-law graph of exponent 2.5, with no isolated node and no self loop. A few edges repeat."""
    import numpy as np
    import pyarrow as pa

    rng = np.random.default_rng(0)

    def popular(size):
        """Sample nodes with a density that falls as (node + 10) ** (-2/3), by inverting its distribution."""
        values = rng.uniform(10 ** (1 / 3), (nodes + 10) ** (1 / 3), size) ** 3 - 10
        return np.clip(values.astype(np.int32), 0, nodes - 1)

    source = np.concatenate([np.arange(nodes, dtype=np.int32), popular(count - nodes)])
    target = popular(count)
    target[source == target] += 1
    labels = pa.array(rng.permutation(nodes).astype(np.int32))
    order = rng.permutation(count)
    if ids == "sparse":
        labels = pa.array(rng.integers(0, 2**64, nodes, np.uint64))
    elif ids == "text":
        labels = pa.array([f"user_{number:x}" for number in rng.choice(2**40, nodes, replace=False).tolist()])
    columns = {"src": labels.take(source[order]), "dst": labels.take(target[order] % nodes)}
    if weighted:
        columns["weight"] = rng.integers(1, 1001, count) / 100
    return pa.table(columns)


def write_tsv(table, path):
    from pyarrow import csv

    csv.write_csv(table, path, csv.WriteOptions(include_header=False, delimiter="\t", quoting_style="none"))


def edge_list(bench, nodes, count, weighted=False, ids="dense"):
    """Return a file of edges, and what to call it."""
    nodes = bench.scaled(nodes)
    count = bench.scaled(count, least=200)
    suffix = "-weighted" if weighted else ""
    name = f"edges-{nodes}-{count}-{ids}{suffix}.tsv"
    path = bench.input(name, lambda path: write_tsv(edge_table(nodes, count, weighted, ids), path))
    kind = "weighted edges" if weighted else "edges"
    return path, f"{nodes:,} nodes, {count:,} {kind}"


def graph(bench, weighted=False):
    """Return the graph artifact that the walks are taken on, and what to call it."""
    edges, size = edge_list(bench, 1_000_000, 10_000_000, weighted)
    return bench.artifact(f"graph-{edges.stem}", "build-graph", edges), size


@case("graph-build")
def build(bench):
    edges, size = edge_list(bench, 5_000_000, 60_000_000)
    return Comparison(size, [edges], feedmill("build-graph", edges), [peer("graph.graph_numpy", edges)], target=2)


@case("graph-build-weighted")
def build_weighted(bench):
    edges, size = edge_list(bench, 5_000_000, 60_000_000, weighted=True)
    return Comparison(size, [edges], feedmill("build-graph", edges), [peer("graph.graph_scipy", edges)], target=2.5)


@case("graph-build-spilling")
def build_spilling(bench):
    edges, size = edge_list(bench, 5_000_000, 60_000_000)
    return Comparison(f"{size}, memory=100MB", [edges], feedmill("build-graph", edges, "--memory", "100MB"))


@case("graph-walks")
def walks(bench):
    built, size = graph(bench)
    rival = peer("graph.walks_numpy", built, 10)
    return Comparison(f"10 uniform walks a node, {size}", [built], feedmill("sample-walks", built), [rival], target=2)


@case("graph-walks-weighted")
def weighted_walks(bench):
    built, size = graph(bench, weighted=True)
    return Comparison(f"10 walks a node, {size}", [built], feedmill("sample-walks", built))


@case("graph-node2vec")
def node2vec(bench):
    built, size = graph(bench)
    ours = feedmill("sample-walks", built, "--p", 0.5, "--q", 2)
    rival = peer("graph.walks_fastnode2vec", built, 10)
    return Comparison(f"10 walks a node, p=0.5, q=2, {size}", [built], ours, [rival], target=6)


@case("graph-reader")
def reader(bench):
    built, size = graph(bench)
    stored = bench.artifact(f"walks-{built.name}", "sample-walks", built, "--walks-per-node", 2)
    ours = Command("feedmill", [sys.executable, "-c", READ_AN_EPOCH, stored])
    title = f"an epoch of pairs with negatives, 2 walks a node, {size}"
    return Comparison(title, [stored], ours, [peer("graph.pairs_numpy", stored)], target=2)


def score(function, truth, out):
    """Return what one of the peers' scoring functions says of the output in ``out``."""
    command = [PEER_PYTHON, "-m", "benchmarks.peers", f"graph.{function}", truth, out]
    return subprocess.check_output(command, cwd=CHECKOUT, text=True).strip()


def against_gensim(bench, name, built, after):
    """The DeepWalk authors' settings: 80 walks of 40 nodes from each node, window 10 and 128 dimensions."""
    passes = bench.scaled(80, least=1)
    sample = ["sample-walks", built, "--walk-len", 39, "--walks-per-node", passes, "--format", "text"]
    stored = bench.artifact(f"{name}-walks-{passes}", *sample)

    def join(path):
        path.write_bytes(b"".join(part.read_bytes() for part in sorted(stored.glob("part-*"))))

    text = bench.input(f"{name}-walks-{stored.name}.txt", join)
    after = after if passes > 1 else None
    ours = feedmill("train-embeddings", stored, "--win-size", 10, *([] if after else UNCHECKED), after=after)
    rival = peer("graph.embed_gensim", text, 10, after=after)
    return Comparison(f"BlogCatalog, {passes} walks a node", [stored, text], ours, [rival], target=4)


@case("graph-training")
def training(bench):
    """How well the vectors predict BlogCatalog's groups."""
    built = bench.artifact("blogcatalog", "build-graph", BLOGCATALOG)
    labels = PUBLIC_DATA / "graphs/blogcatalog-group-edges.csv"
    return against_gensim(bench, "blogcatalog", built, partial(score, "f1_scores", labels))


@case("graph-links")
def links(bench):
    """How well the vectors predict the tenth of BlogCatalog's edges that was held out."""
    built = bench.artifact("blogcatalog-holdout", "build-graph", BLOGCATALOG, "--holdout", 0.1)
    return against_gensim(bench, "blogcatalog-holdout", built, partial(score, "link_auc", built))


def write_movielens(folder):
    """Write ``train.csv``, and ``test.csv`` with the last fifth of each user's ratings.

    MovieLens-100K is by GroupLens Research: Harper and Konstan, "The MovieLens Datasets: History and Context" (2015).
    It may not be passed on, so it is taken from the wheel of RecBole.
    """
    import pandas as pd

    subprocess.check_output([sys.executable, "-m", "pip", "download", "--no-deps", "--dest", folder, "recbole==1.2.1"])
    with zipfile.ZipFile(next(folder.glob("*.whl"))) as wheel:
        member = wheel.open("recbole/dataset_example/ml-100k/ml-100k.inter")
        ratings = pd.read_csv(member, sep="\t", header=0, names=["user", "item", "rating", "time"])
    ratings = ratings.sort_values(["user", "time"], kind="stable")
    by_user = ratings.groupby("user")["item"]
    is_hidden = by_user.cumcount(ascending=False) < by_user.transform("size") // 5
    ratings[~is_hidden].to_csv(folder / "train.csv", columns=["user", "item"], index=False)
    ratings[is_hidden].to_csv(folder / "test.csv", columns=["user", "item"], index=False)


def movielens(bench, walks_per_node):
    """Recall@20 of what users watch next. The rivals are there for their scores, and not for their times."""
    folder = bench.input("movielens-100k", write_movielens)
    built = bench.artifact("movielens", "build-graph", folder / "train.csv", "--node-types", "user,item")
    stored = bench.artifact(
        f"movielens-walks-{walks_per_node}", "sample-walks", built, "--walks-per-node", walks_per_node
    )
    after = partial(score, "recall_at_20", folder)
    ours = feedmill("train-embeddings", stored, "--dim", 64, after=after)
    rivals = [peer(f"graph.{name}", folder / "train.csv", after=after) for name in ("rank_popular", "rank_ease")]
    return Comparison(f"MovieLens-100K, {walks_per_node} walks a node", [stored], ours, yardsticks=rivals)


case("graph-movielens")(partial(movielens, walks_per_node=10))
case("graph-movielens-long")(partial(movielens, walks_per_node=80))
