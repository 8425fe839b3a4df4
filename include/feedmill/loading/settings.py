"""The settings of a Loader that hold for rows of any kind."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from feedmill.core.settings import Seed

Split = Literal["train", "holdout"]
Count = Annotated[int, Meta(ge=1)]


class LoaderSettings(Struct, frozen=True, kw_only=True):
    """``Loader`` documents them."""

    batch_size: Count
    split: Split
    shuffle: bool
    seed: Seed
    drop_last: bool
    rank: Annotated[int, Meta(ge=0)]
    world_size: Count
    threads: Annotated[int, Meta(ge=1, le=1024)] | None
    max_bad_rows: Annotated[int, Meta(ge=0)]

    def __post_init__(self) -> None:
        if self.rank >= self.world_size:
            raise ValueError(f"rank must be from 0 to world_size - 1, not {self.rank} of {self.world_size}")

    @property
    def global_batch_size(self) -> int:
        """The rows that all ranks together get at one step."""
        return self.batch_size * self.world_size
