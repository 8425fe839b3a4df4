from typing import Annotated, Any

from msgspec import Meta

from feedmill.runtime.functions import job_function
from feedmill.runtime.settings import CODE, INPUT, JobSettings


class SlotSettings(JobSettings, kw_only=True):
    """Encode rows as Paddle's MultiSlot text, with the data_feed.proto that describes it."""

    function = "encode_slots"
    job = "feedmill.slots.job:SlotJob"

    spec: Annotated[
        Any, INPUT, Meta(description="How columns become slots: criteo, a YAML file, or the same as a dict.")
    ] = None
    generator: Annotated[
        Any, CODE, Meta(description="In place of a spec, a generator: a class, module:Class or file.py:Class.")
    ] = None
    generator_args: Annotated[
        dict[str, Any] | None, CODE, Meta(description="Keyword arguments for the generator's constructor.")
    ] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.spec is None) == (self.generator is None):
            raise ValueError("give either spec or generator")
        if self.generator is None and self.generator_args is not None:
            raise ValueError("generator_args needs a generator")


encode_slots = job_function(SlotSettings)
