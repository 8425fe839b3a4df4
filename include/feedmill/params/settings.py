"""The settings of ``swap_params``."""

from typing import Annotated, Any, Literal

from msgspec import Meta

from feedmill.core.settings import CODE, INPUT, JobSettings, NodeType
from feedmill.runtime.functions import job_function

MAX_DIM = 65536
MAX_KEY_BYTES = 65536
MAX_SLOT = 2**32 - 1
DEFAULT_MAX_SHRINK = 0.5
KeyKind = Literal["feasign", "text"]
Dtype = Literal["float32", "float16"]
Accessor = Literal["common", "double", "dymf", "sparse"]


class _OptionalSource(JobSettings):
    """Lets deletes and a compaction do without a source, which may still be given by position."""

    source: Annotated[
        Any, INPUT, Meta(description="A file, a folder, a glob, a URL, an artifact, or a list of those.")
    ] = None


class ParamSettings(_OptionalSource, kw_only=True):
    """Load vectors into a new version of a RocksDB table, check it, and swap it in."""

    function = "swap_params"
    job = "feedmill.params.job:ParamJob"

    mode: Annotated[
        Literal["base", "delta", "follow"],
        Meta(description="Replace the table, upsert into the current one, or follow the source folder's donefiles."),
    ] = "base"
    format: Annotated[
        Literal["plain", "slotted", "paddle"],
        Meta(description="A line of text is `key v...`, `feasign slot v...` or a row of Paddle's parameter server."),
    ] = "plain"
    parser: Annotated[
        Any,
        CODE,
        Meta(description="Your function from a line to a key and values, or `module:function` or `file.py:function`."),
    ] = None
    deletes: Annotated[Any, INPUT, Meta(description="The keys that a delta removes, given as a source is.")] = None
    key_column: Annotated[
        str | int | None, Meta(description="The keys' column, by name or position. Default: detect it.")
    ] = None
    vector_column: Annotated[
        str | int | None,
        Meta(description="The vectors' column, or a glob of their columns, such as e*. Default: detect it."),
    ] = None
    node_type: Annotated[
        NodeType | None,
        Meta(description="Load only the keys of one type, without its prefix: with item, item:42 becomes 42."),
    ] = None
    normalise: Annotated[
        bool, Meta(description="Scale each vector to a length of 1, so that a dot product is a cosine.")
    ] = False
    dtype: Annotated[
        Dtype, Meta(description="How a base stores its values. float16 takes half the room. A delta follows its base.")
    ] = "float32"
    accessor: Annotated[
        Accessor | None,
        Meta(description="Of Paddle's dump: the accessor that wrote it. Default: detect common, double or dymf."),
    ] = None
    embedx_dim: Annotated[int, Meta(ge=0, le=MAX_DIM - 3, description="Of Paddle's dump: the length of embedx_w.")] = 8
    embed_state: Annotated[
        int, Meta(ge=0, le=16, description="Of Paddle's dump: the optimiser's numbers after embed_w.")
    ] = 1
    embedx_state: Annotated[
        int, Meta(ge=0, le=4 * MAX_DIM, description="Of Paddle's dump: the optimiser's numbers after embedx_w.")
    ] = 1
    dim: Annotated[
        Annotated[int, Meta(ge=1, le=MAX_DIM)] | None,
        Meta(description="The length of the widest vector. Needed only to change the widths of a served table."),
    ] = None
    key_kind: Annotated[
        KeyKind | None, Meta(description="The kind of key. Needed only to change that of a served table.")
    ] = None
    max_shrink: Annotated[
        float, Meta(ge=0, le=1, description="The largest fraction of its keys that the table may lose in one swap.")
    ] = DEFAULT_MAX_SHRINK
    compact: Annotated[
        bool, Meta(description="Rewrite the whole table, so that nothing of a deleted key stays. It needs no source.")
    ] = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.source is None and self.deletes is None and not self.compact:
            raise ValueError("source is missing. Only deletes and compact=True do without one")
        if self.deletes is not None and self.mode != "delta":
            raise ValueError('deletes needs mode="delta"')
        if self.parser is not None and not (callable(self.parser) or isinstance(self.parser, str)):
            raise ValueError('parser is a function, "module:function" or "file.py:function"')
        if self.format != "plain" and self.parser is not None:
            raise ValueError(f'parser takes the place of format="{self.format}": give only one of them')
        if self.format != "plain" and self.key_kind == "text":
            raise ValueError(f'the keys of format="{self.format}" are feasigns, not text')
        if self.format != "plain" and self.node_type is not None:
            raise ValueError(f'the keys of format="{self.format}" are feasigns, which have no node_type')
        if self.format != "paddle" and self.accessor is not None:
            raise ValueError('accessor needs format="paddle"')
        if self.format == "paddle" and self.normalise and self.accessor != "sparse":
            raise ValueError("a vector of Paddle's starts with the counts of shows and clicks, so leave normalise out")


swap_params = job_function(ParamSettings)
