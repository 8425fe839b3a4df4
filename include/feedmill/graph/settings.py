"""The settings of the three graph jobs, and their functions."""

from typing import Annotated, Any, ClassVar, Literal

from msgspec import Meta

from feedmill.core.settings import INPUT, JobSettings, Seed
from feedmill.runtime.functions import job_function

#: Node numbers are int32.
MAX_NODES = 2**31 - 1

NodeCount = Annotated[int, Meta(ge=1, le=MAX_NODES)]
NodeType = Annotated[str, Meta(pattern=r"^[^:\s]+\Z", description="a name with no colon or blank")]
IdType = Literal["integer", "text"]
Window = Annotated[int, Meta(ge=1, le=1000, description="How far apart a pair can be in a walk.")]


class GraphSettings(JobSettings, kw_only=True):
    """Build a graph in compressed sparse rows from an edge list or adjacency lists."""

    function = "build_graph"
    job = "feedmill.graph.build.job:GraphJob"

    format: Annotated[
        Literal["edges", "adjacency"],
        Meta(description="Whether a row is one edge, or a node and all its neighbours."),
    ] = "edges"
    directed: Annotated[bool, Meta(description="Whether an edge leads one way only.")] = False
    num_nodes: Annotated[
        NodeCount | None,
        Meta(description="Take the ids as node numbers below this. Default: the nodes are the ids that appear."),
    ] = None
    node_types: Annotated[
        Annotated[list[NodeType], Meta(min_length=1, max_length=2)] | None,
        Meta(
            description="What the sources and the targets are, such as user,item. Ids become user:42 and item:42. "
            "One name says that both are of one kind, and leaves the ids as they are."
        ),
    ] = None
    id_type: Annotated[
        IdType | None, Meta(description="Whether the ids are integers or text. Default: integers if all of them are.")
    ] = None
    duplicates: Annotated[
        Literal["merge", "count"],
        Meta(description="Whether a repeated edge counts once, or each row adds to its weight."),
    ] = "merge"
    columns: Annotated[
        Annotated[list[int | str], Meta(min_length=2, max_length=3)] | None,
        Meta(description="The source, the target and any weight, by name or by position from 0."),
    ] = None
    comments: Annotated[
        bool | None, Meta(description="Whether lines that start with # or % are comments. Needed only if ids do too.")
    ] = None
    holdout: Annotated[
        float,
        Meta(ge=0, le=0.5, description="The fraction of the edges to hide for evaluation, such as 0.01."),
    ] = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.format == "adjacency" and self.columns:
            raise ValueError("adjacency lists have no columns, so leave columns out")
        if self.num_nodes and self.id_type == "text":
            raise ValueError("num_nodes takes the ids as node numbers, so they cannot be text")
        if self.num_nodes and len(self.node_types or ()) == 2:
            raise ValueError("num_nodes puts all ids in one space and node_types keeps two apart, so set only one")


class _OptionalGraph(JobSettings):
    """Gives ``source`` a default. It is a class of its own, so that ``source`` is not made keyword-only."""

    source: Annotated[Any, INPUT, Meta(description="A graph artifact. With walkpath_files it can be left out.")] = None


class WalkSettings(_OptionalGraph, kw_only=True):
    """Sample uniform, weighted or node2vec walks on a graph artifact."""

    function = "sample_walks"
    job = "feedmill.graph.walks.job:WalkJob"
    sharded_stages: ClassVar = {"walks": "map"}

    walk_len: Annotated[int, Meta(ge=1, le=100_000, description="Steps in a walk: 40 gives 41 nodes.")] = 40
    walks_per_node: Annotated[int, Meta(ge=1, le=1_000_000, description="Walks from each start.")] = 10
    p: Annotated[float, Meta(gt=0, description="node2vec's p: a step back is weighed by 1/p.")] = 1.0
    q: Annotated[float, Meta(gt=0, description="node2vec's q: a step further away is weighed by 1/q.")] = 1.0
    train_files: Annotated[
        Any, INPUT, Meta(description="Files with the id of one start on each line. Default: every node.")
    ] = None
    walkpath_files: Annotated[
        Any,
        INPUT,
        Meta(description="Ready-made walks, to take in place of walking: lines of ids, or a table's lists of ids."),
    ] = None
    walkpath_column: Annotated[
        str | None, Meta(description="The column of walkpath_files that has the walks. Default: the only one of lists.")
    ] = None
    num_nodes: Annotated[
        NodeCount | None, Meta(description="For walkpath_files with no graph: take the ids as node numbers below this.")
    ] = None
    format: Annotated[
        Literal["parquet", "text", "pairs"],
        Meta(description="Lists of node numbers, lines of TAB-separated ids, or skip-gram pairs with negatives."),
    ] = "parquet"
    win_size: Window = 5
    neg_num: Annotated[int, Meta(ge=0, le=1000, description="Negatives for each pair.")] = 5
    neg_sample_type: Annotated[
        Literal["average", "outdegree", "unigram"],
        Meta(description="Sample negatives evenly, by degree, or by visits to the power 0.75."),
    ] = "average"
    seed: Seed = 0

    @property
    def is_node2vec(self) -> bool:
        """Whether a step depends on the one before it."""
        return self.p != 1 or self.q != 1

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.source is None and self.walkpath_files is None:
            raise ValueError("give a graph artifact as the source, or walkpath_files")
        if self.walkpath_files is not None and (self.train_files is not None or self.is_node2vec):
            raise ValueError("walkpath_files are taken as they are, so train_files, p and q cannot apply")
        if self.walkpath_column is not None and self.walkpath_files is None:
            raise ValueError("walkpath_column names a column of walkpath_files, so give those too")
        if self.source is not None and self.num_nodes is not None:
            raise ValueError("the graph says what the nodes are, so leave num_nodes out")
        if self.source is None and self.neg_sample_type == "outdegree":
            raise ValueError('neg_sample_type="outdegree" needs a graph as the source')


class EmbeddingSettings(JobSettings, kw_only=True):
    """Train node embeddings on a walks artifact, by skip-gram with negative sampling."""

    function = "train_embeddings"
    job = "feedmill.graph.train.job:EmbeddingJob"

    dim: Annotated[int, Meta(ge=1, le=65536, description="The length of a vector.")] = 128
    win_size: Window = 5
    neg_num: Annotated[int, Meta(ge=1, le=1000, description="Negatives for each pair.")] = 5
    epochs: Annotated[int, Meta(ge=1, description="Passes over the walks.")] = 1
    learning_rate: Annotated[
        float, Meta(gt=0, le=1, description="The rate for the first half of the training. It then falls to zero.")
    ] = 0.05
    weight_decay: Annotated[
        float, Meta(ge=0, le=1, description="How strongly vectors shrink, which keeps long training from overfitting.")
    ] = 0.2
    init_from: Annotated[
        Any, INPUT, Meta(description="An earlier embeddings artifact, whose vectors the same ids start from.")
    ] = None
    seed: Seed = 0


build_graph = job_function(GraphSettings)
sample_walks = job_function(WalkSettings)
train_embeddings = job_function(EmbeddingSettings)
