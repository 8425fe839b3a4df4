"""
### Node embeddings, served

Builds a graph from an edge list, walks it, trains a vector for each node, and swaps the vectors into the table
`node_vectors`, which servers read with `feedmill.ParamDict`. It also writes each node's likeliest new links as
`neighbours`.

Training starts from the last run's vectors, so that they stay comparable. It is scored on 1% of the edges, which it
does not see.

To schedule it on your own data: `airflow variables set graph_embeddings_source /data/edges`.
Until then it reads a sample, and its artifacts' names start with `sample.`.
"""

from datetime import UTC, datetime, timedelta
from pathlib import Path

from airflow.sdk import DAG, Param

from feedmill_airflow.operators import (
    BuildGraphOperator,
    DeepwalkSampleOperator,
    FindNeighboursOperator,
    ParamDictSwapOperator,
    TrainEmbeddingsOperator,
)
from feedmill_airflow.templates import DataSource, count_param

EDGES = DataSource("graph_embeddings_source", sample=Path(__file__).parents[1] / "include/samples/edges.tsv")

with DAG(
    "graph_embeddings",
    schedule="@daily",
    start_date=datetime(2025, 1, 1, tzinfo=UTC),
    max_active_runs=1,
    default_args={"retries": 2, "retry_delay": timedelta(minutes=5), "execution_timeout": timedelta(hours=6)},
    tags=["feedmill", "graph"],
    doc_md=__doc__,
    params={
        "source": EDGES.param("Edge list"),
        "directed": Param(False, type="boolean", title="Directed", description="Walk each edge only from its source."),
        "walks_per_node": count_param(
            10, "Walks from each node", "More give better vectors, and take longer.", 1_000_000
        ),
        "walk_len": count_param(40, "Steps in a walk", "A walk ends sooner at a dead end.", 100_000),
        "dim": count_param(128, "Length of a vector", "The numbers that are served for each node.", 65536),
        "warm_start": Param(
            True, type="boolean", title="Go on from the last vectors", description="Otherwise start from random ones."
        ),
        "k": count_param(20, "Neighbours of a node", "The length of each list of neighbours.", 1000),
    },
):
    graph = BuildGraphOperator(
        task_id="build_graph",
        source=EDGES.template,
        name=EDGES.name("graph"),
        directed="{{ params.directed }}",
        holdout=0.01,
    )
    walks = DeepwalkSampleOperator(
        task_id="sample_walks",
        source=graph.output,
        name=EDGES.name("walks"),
        walks_per_node="{{ params.walks_per_node }}",
        walk_len="{{ params.walk_len }}",
    )
    vectors = TrainEmbeddingsOperator(
        task_id="train_embeddings",
        source=walks.output,
        name=EDGES.name("embeddings"),
        init_from="{{ 'artifact://' ~ " + EDGES.name_expression("embeddings") + " if params.warm_start else None }}",
        dim="{{ params.dim }}",
    )
    ParamDictSwapOperator(
        task_id="swap_params", source=vectors.output, name=EDGES.name("node_vectors"), dim="{{ params.dim }}"
    )
    FindNeighboursOperator(
        task_id="find_neighbours",
        source=vectors.output,
        name=EDGES.name("neighbours"),
        k="{{ params.k }}",
        score="link",
        unseen=True,
    )
