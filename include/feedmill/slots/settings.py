"""The settings of ``encode_slots``."""

from typing import Annotated, Any, ClassVar, Literal

from msgspec import Meta

from feedmill.core.settings import CODE, INPUT, Holdout, JobSettings, parse_size
from feedmill.runtime.functions import job_function


class SlotSettings(JobSettings, kw_only=True):
    """Encode rows as slots of ids and numbers: Paddle's MultiSlot text with its data_feed.proto, or Arrow."""

    function = "encode_slots"
    job = "feedmill.slots.job:SlotJob"
    sharded_stages: ClassVar = {"count": "map", "fit": "optional reduce", "encode": "map"}

    spec: Annotated[
        Any, INPUT, Meta(description="How columns become slots: criteo, a YAML file, or the same as a dict.")
    ] = None
    generator: Annotated[
        Any, CODE, Meta(description="In place of a spec, a generator: a class, module:Class or file.py:Class.")
    ] = None
    generator_args: Annotated[
        dict[str, Any] | None, CODE, Meta(description="Keyword arguments for the generator's constructor.")
    ] = None
    instance_id: Annotated[
        str | None, Meta(description="The column, or the generator's first slot, that starts each line as its id.")
    ] = None
    format: Annotated[
        Literal["text", "arrow"], Meta(description="Text for Paddle and the shuffle, or Arrow, which loads faster.")
    ] = "text"
    part_size: Annotated[int | str, Meta(description="How much a part holds, before any gzip.")] = "128MB"
    gzip: Annotated[bool, Meta(description="Compress the parts. Paddle unzips them by itself.")] = False
    holdout: Holdout = 0.0
    holdout_by: Annotated[
        str | None, Meta(description="The column, such as the user, whose value decides a row's split. Default: all.")
    ] = None
    fitted_as: Annotated[
        str | None, Meta(description="The name whose vocabularies and means to use. Default: the artifact's own.")
    ] = None
    freeze: Annotated[bool, Meta(description="Use the vocabularies and means as they are, and fit nothing.")] = False
    restart_vocabularies: Annotated[
        bool, Meta(description="Start the vocabularies again. The result cannot be mixed with earlier ones.")
    ] = False
    refit: Annotated[
        bool, Meta(description="Fit the means and quantiles again. The result cannot be mixed with earlier ones.")
    ] = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.spec is None) == (self.generator is None):
            raise ValueError("give either spec or generator")
        if self.generator is None and self.generator_args is not None:
            raise ValueError("generator_args needs a generator")
        if self.spec is None and (self.fitted_as or self.freeze or self.restart_vocabularies or self.refit):
            raise ValueError("fitted_as, freeze, restart_vocabularies and refit need a spec")
        if self.spec is None and self.holdout:
            raise ValueError("holdout needs a spec. For a generator's lines, give it to the shuffle")
        if self.holdout_by is not None and not self.holdout:
            raise ValueError("holdout_by needs holdout, such as 0.05")
        if self.freeze and (self.restart_vocabularies or self.refit):
            raise ValueError("freeze rules out restart_vocabularies and refit")
        if self.gzip and self.format == "arrow":
            raise ValueError('gzip is for text. format="arrow" is loaded just as it is stored')
        try:
            self.part_size = parse_size(self.part_size)
        except ValueError:
            raise ValueError(f'part_size is a size such as "128MB", not {self.part_size!r}') from None


encode_slots = job_function(SlotSettings)
