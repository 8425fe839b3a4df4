from typing import Annotated, Any, Literal

from msgspec import Meta

from feedmill.runtime.functions import job_function
from feedmill.runtime.settings import INPUT, JobSettings, Seed

MAX_NODES = 2**31 - 1


class GraphSettings(JobSettings, kw_only=True):
    """Build a graph in compressed sparse rows from an edge list."""

    function = "build_graph"
    job = "feedmill.graph.build:GraphJob"

    directed: Annotated[bool, Meta(description="Whether an edge leads one way only.")] = False
    num_nodes: Annotated[
        Annotated[int, Meta(ge=1, le=MAX_NODES)] | None,
        Meta(description="Take the ids as node numbers below this. Default: the nodes are the ids that appear."),
    ] = None
    columns: Annotated[
        Annotated[list[int | str], Meta(min_length=2, max_length=3)] | None,
        Meta(description="The source, the target and any weight, by name or by position from 0."),
    ] = None
    header: Annotated[
        bool | None, Meta(description="Whether each file's first row names the columns. Default: tell from it.")
    ] = None
    comments: Annotated[
        bool | None, Meta(description="Whether lines that start with # or % are comments. Needed only if ids do too.")
    ] = None


class WalkSettings(JobSettings, kw_only=True):
    """Sample uniform, weighted or node2vec walks on a graph artifact."""

    function = "sample_walks"
    job = "feedmill.graph.walks:WalkJob"

    walk_len: Annotated[int, Meta(ge=1, le=100_000, description="Steps in a walk: 40 gives 41 nodes.")] = 40
    walks_per_node: Annotated[int, Meta(ge=1, le=1_000_000, description="Walks from each start.")] = 10
    p: Annotated[float, Meta(gt=0, description="node2vec's p: a step back is weighed by 1/p.")] = 1.0
    q: Annotated[float, Meta(gt=0, description="node2vec's q: a step further away is weighed by 1/q.")] = 1.0
    train_files: Annotated[
        Any, INPUT, Meta(description="Files with the id of one start on each line. Default: every node.")
    ] = None
    format: Annotated[
        Literal["parquet", "text"], Meta(description="Lists of node numbers, or lines of TAB-separated ids.")
    ] = "parquet"
    seed: Seed = 0


class EmbeddingSettings(JobSettings, kw_only=True):
    """Train node embeddings on a walks artifact, by skip-gram with negative sampling."""

    function = "train_embeddings"
    job = "feedmill.graph.training:EmbeddingJob"

    dim: Annotated[int, Meta(ge=1, le=65536, description="The length of a vector.")] = 128
    win_size: Annotated[int, Meta(ge=1, le=1000, description="How far apart a pair can be in a walk.")] = 5
    neg_num: Annotated[int, Meta(ge=1, le=1000, description="Negatives for each pair.")] = 5
    epochs: Annotated[int, Meta(ge=1, description="Passes over the walks.")] = 1
    learning_rate: Annotated[
        float, Meta(gt=0, le=1, description="The rate at the start. It falls to zero in a straight line.")
    ] = 0.025
    seed: Seed = 0


build_graph = job_function(GraphSettings)
sample_walks = job_function(WalkSettings)
train_embeddings = job_function(EmbeddingSettings)
