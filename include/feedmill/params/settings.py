from typing import Annotated, Literal

from msgspec import Meta

from feedmill.runtime.functions import job_function
from feedmill.runtime.settings import JobSettings

MAX_DIM = 65536
KeyKind = Literal["feasign", "text"]


class ParamSettings(JobSettings, kw_only=True):
    """Load vectors into a new version of a RocksDB table, check it, and swap it in."""

    function = "swap_params"
    job = "feedmill.params.job:ParamJob"

    mode: Annotated[
        Literal["base", "delta"], Meta(description="Replace the table, or upsert into the current one.")
    ] = "base"
    format: Annotated[
        Literal["plain", "slotted"], Meta(description="A line of text is `key v...` or `feasign slot v...`.")
    ] = "plain"
    header: Annotated[
        bool | None, Meta(description="Whether each text file starts with `count dim`. Default: tell from it.")
    ] = None
    dim: Annotated[
        Annotated[int, Meta(ge=1, le=MAX_DIM)] | None,
        Meta(description="The length of a vector. Needed only to change that of a served table."),
    ] = None
    key_kind: Annotated[
        KeyKind | None, Meta(description="The kind of key. Needed only to change that of a served table.")
    ] = None
    max_shrink: Annotated[
        float, Meta(ge=0, le=1, description="The largest share of its keys that a new base may lose.")
    ] = 0.5


swap_params = job_function(ParamSettings)
