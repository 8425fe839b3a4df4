"""Finding the neighbours of trained node embeddings."""

import subprocess

from benchmarks.harness import CHECKOUT, PEER_PYTHON, Comparison, case, feedmill, peer


def write_community_edges(path, nodes):
    """Write 10 edges a node, with power-law degrees. 60% stay among 100 nodes, 25% among 5,000, and 15% go anywhere."""
    import numpy as np
    import pyarrow as pa
    import pyarrow.parquet as pq

    rng = np.random.default_rng(0)
    count = 10 * nodes
    weight_before = np.concatenate([[0], np.cumsum(np.minimum(rng.pareto(1.5, nodes) + 1, 2000))])

    def popular(low, high, size):
        return np.searchsorted(weight_before, rng.uniform(weight_before[low], weight_before[high], size), "right") - 1

    source = np.concatenate([np.arange(nodes), popular(0, nodes, count - nodes)])
    reach = rng.choice([100, 5000, nodes], count, p=[0.6, 0.25, 0.15])
    first = source // reach * reach
    target = popular(first, np.minimum(first + reach, nodes), count)
    labels = rng.permutation(nodes)
    pq.write_table(pa.table({"src": labels[source], "dst": labels[target]}), path)


def embeddings(bench):
    """Return vectors of 64 values, trained with the default settings, and their count."""
    nodes = bench.scaled(1_000_000)
    edges = bench.input(f"communities-{nodes}.parquet", lambda path: write_community_edges(path, nodes))
    graph = bench.artifact(f"graph-communities-{nodes}", "build-graph", edges)
    walks = bench.artifact(f"walks-communities-{nodes}", "sample-walks", graph)
    return bench.artifact(f"vectors-communities-{nodes}", "train-embeddings", walks, "--dim", 64), nodes


@case("neighbours")
def neighbours(bench):
    vectors, count = embeddings(bench)

    def recall(out):
        command = [PEER_PYTHON, "-m", "benchmarks.peers", "neighbours.recall", vectors, out]
        return subprocess.check_output(command, cwd=CHECKOUT, text=True).strip()

    ours = feedmill("find-neighbours", vectors, after=recall)
    rival = peer("neighbours.faiss_hnsw", vectors, after=recall)
    return Comparison(f"the 20 nearest of {count:,} trained vectors of 64", [vectors], ours, [rival], target=1)


@case("neighbours-links")
def links(bench):
    vectors, count = embeddings(bench)
    ours = feedmill("find-neighbours", vectors, "--score", "link", "--unseen")
    return Comparison(f"the 20 likeliest new links of {count:,} nodes", [vectors], ours)
