"""The settings of the shuffle, and its function."""

from typing import Annotated, ClassVar, Literal

from msgspec import Meta

from feedmill.core.settings import Holdout, HoldoutBy, HoldoutPairs, JobSettings, Seed, group
from feedmill.runtime.functions import job_function
from feedmill.shuffle.file_names import FILE_LIST


class ShuffleSettings(JobSettings, kw_only=True):
    """Shuffle rows of base64 and labels, or any lines, into one file for each rank of a trainer."""

    function = "shuffle_base64"
    job = "feedmill.shuffle.job:ShuffleJob"
    sharded_stages: ClassVar = {
        "signatures": "map",
        "select": "optional reduce",
        "scatter": "map",
        "layout": "reduce",
        "write": "map",
    }

    layout: Annotated[
        Literal["auto", "label_first", "label_last", "lines"],
        group("input"),
        Meta(description="Where a row's label is. With lines, rows are shuffled untouched."),
    ] = "auto"
    file_list: Annotated[str, Meta(description="The file that, in a source folder, names the files to read.")] = (
        FILE_LIST
    )

    nranks: Annotated[int, group("ranks"), Meta(ge=1, le=65536, description="How many files to write.")] = 1
    remainder: Annotated[
        Literal["pad", "drop", "uneven"],
        Meta(description="What to do when the rows do not divide evenly: repeat some, drop some, or neither."),
    ] = "pad"
    seed: Seed = 0

    holdout: Annotated[Holdout, group("holdout")] = 0.0
    holdout_by: HoldoutBy = "row"
    holdout_pairs: HoldoutPairs = 0

    classes_of: Annotated[
        str | None,
        group("an album's classes"),
        Meta(description="The name whose class numbers an album's labels take. Default: the artifact's."),
    ] = None
    freeze_classes: Annotated[bool, Meta(description="Number no new label of an album: it is a bad row.")] = False
    restart_classes: Annotated[
        bool, Meta(description="Number an album's labels from 0 again. The result cannot be mixed with earlier ones.")
    ] = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.freeze_classes and self.restart_classes:
            raise ValueError("freeze_classes rules out restart_classes")


shuffle_base64 = job_function(ShuffleSettings)
