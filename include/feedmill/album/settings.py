import re
from typing import Annotated, Any, Literal

from msgspec import Meta

from feedmill.runtime.functions import job_function
from feedmill.runtime.settings import INPUT, JobSettings

BoxFormat = Literal["xyxy", "xywh", "xyxy_fraction", "xywh_fraction"]

_MAX_SIDE = 16384


def parse_sides(size: int | str | None) -> tuple[int, ...]:
    """Return no side, one, or the width and the height."""
    if size is None:
        return ()
    sides = tuple(map(int, re.findall(r"\d+", str(size))))
    if not re.fullmatch(r"\d+( ?[xX] ?\d+)?", str(size)) or not all(0 < side <= _MAX_SIDE for side in sides):
        raise ValueError(f'a size is "WIDTHxHEIGHT" or one number, from 1 to {_MAX_SIDE}, not {size!r}')
    return sides


class AlbumSettings(JobSettings, kw_only=True):
    """Turn an album's photos upright, resize and crop them, and move their boxes and landmarks along."""

    function = "augment_album"
    job = "feedmill.album.job:AlbumJob"

    resize: Annotated[
        int | str | None, Meta(description="WIDTHxHEIGHT to stretch to, or one number for the short side.")
    ] = None
    crop: Annotated[
        int | str | None, Meta(description="WIDTHxHEIGHT of the centre crop, or one number for a square.")
    ] = None
    image_format: Annotated[
        Literal["raw", "jpeg", "png"], Meta(description="Pixels in Arrow files, or encoded pictures in Parquet.")
    ] = "raw"
    box_format: Annotated[
        BoxFormat | None, Meta(description="How boxes are written. Required once a record has boxes.")
    ] = None
    schema: Annotated[
        Any, INPUT, Meta(description="A MindSpore schema file, which chooses the columns and their types.")
    ] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        parse_sides(self.resize)
        parse_sides(self.crop)


augment_album = job_function(AlbumSettings)
