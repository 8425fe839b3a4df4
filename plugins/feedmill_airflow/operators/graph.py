"""The operators that build a graph, walk it and train its nodes' vectors."""

from collections.abc import Sequence
from typing import Any

from feedmill.graph.settings import EmbeddingSettings, GraphSettings, WalkSettings
from feedmill_airflow.operators.base import JobOperator


class BuildGraphOperator(JobOperator):
    """Builds a graph in compressed sparse rows from an edge list."""

    settings_class = GraphSettings
    ui_color = "#d9f0d3"

    def __init__(
        self,
        *,
        format: str = "edges",
        directed: bool | str = False,
        num_nodes: int | str | None = None,
        node_types: Sequence[str] | None = None,
        id_type: str | None = None,
        duplicates: str = "merge",
        columns: Sequence[int | str] | None = None,
        comments: bool | str | None = None,
        holdout: float | str = 0.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.format = format
        self.directed = directed
        self.num_nodes = num_nodes
        self.node_types = node_types
        self.id_type = id_type
        self.duplicates = duplicates
        self.columns = columns
        self.comments = comments
        self.holdout = holdout


class DeepwalkSampleOperator(JobOperator):
    """Samples uniform, weighted or node2vec walks on a graph artifact."""

    settings_class = WalkSettings
    ui_color = "#c7e9c0"

    def __init__(
        self,
        *,
        source: Any = None,
        walk_len: int | str = 40,
        walks_per_node: int | str = 10,
        p: float | str = 1.0,
        q: float | str = 1.0,
        train_files: Any = None,
        walkpath_files: Any = None,
        walkpath_column: str | None = None,
        num_nodes: int | str | None = None,
        format: str = "parquet",
        win_size: int | str = 5,
        neg_num: int | str = 5,
        neg_sample_type: str = "average",
        seed: int | str = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(source=source, **kwargs)
        self.walk_len = walk_len
        self.walks_per_node = walks_per_node
        self.p = p
        self.q = q
        self.train_files = train_files
        self.walkpath_files = walkpath_files
        self.walkpath_column = walkpath_column
        self.num_nodes = num_nodes
        self.format = format
        self.win_size = win_size
        self.neg_num = neg_num
        self.neg_sample_type = neg_sample_type
        self.seed = seed


class TrainEmbeddingsOperator(JobOperator):
    """Trains node embeddings on a walks artifact, by skip-gram with negative sampling."""

    settings_class = EmbeddingSettings
    ui_color = "#b2e2d2"

    def __init__(
        self,
        *,
        dim: int | str = 128,
        win_size: int | str = 5,
        neg_num: int | str = 5,
        epochs: int | str = 1,
        learning_rate: float | str = 0.05,
        weight_decay: float | str = 0.2,
        init_from: Any = None,
        seed: int | str = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.dim = dim
        self.win_size = win_size
        self.neg_num = neg_num
        self.epochs = epochs
        self.learning_rate = learning_rate
        self.weight_decay = weight_decay
        self.init_from = init_from
        self.seed = seed
