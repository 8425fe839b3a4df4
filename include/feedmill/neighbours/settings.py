"""The settings of ``find_neighbours``."""

from typing import Annotated, ClassVar, Literal

from msgspec import Meta

from feedmill.core.settings import JobSettings, NodeType
from feedmill.runtime.functions import job_function


class NeighbourSettings(JobSettings, kw_only=True):
    """Find each key's nearest neighbours in embeddings, an album, a table or files of vectors."""

    function = "find_neighbours"
    job = "feedmill.neighbours.job:NeighbourJob"
    sharded_stages: ClassVar = {"search": "map"}

    k: Annotated[int, Meta(ge=1, le=1000, description="How many neighbours a key gets.")] = 20
    score: Annotated[
        Literal["cosine", "link"],
        Meta(description="Rank by the angle between two vectors or, for a graph's nodes, by the chance of an edge."),
    ] = "cosine"
    of: Annotated[
        NodeType | None, Meta(description="The node type that gets neighbours, such as user. Default: every key.")
    ] = None
    among: Annotated[
        NodeType | None, Meta(description="The node type of the neighbours, such as item. Default: every key.")
    ] = None
    unseen: Annotated[bool, Meta(description="Leave out the nodes that a node has an edge to.")] = False
    key_column: Annotated[
        str | int | None, Meta(description="Of files or an album: the keys' column. Default: detect it.")
    ] = None
    vector_column: Annotated[
        str | int | None,
        Meta(description="Of files or an album: the vectors' column, or a glob such as e*. Default: detect it."),
    ] = None


find_neighbours = job_function(NeighbourSettings)
