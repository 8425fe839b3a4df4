"""The settings of ``augment_album``. Light enough to import while a DAG is parsed."""

import os
import re
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

from msgspec import Meta

from feedmill.core.settings import (
    CODE,
    INPUT,
    PAIRS_NEED_LABELS,
    SELECTION,
    Holdout,
    HoldoutBy,
    HoldoutPairs,
    JobSettings,
    Seed,
    group,
)
from feedmill.runtime.functions import job_function

AlbumFormat = Literal["coco", "voc", "yolo", "table", "webdataset"]
BoxFormat = Literal["xyxy", "xywh", "xyxy_fraction", "xywh_fraction"]
Rounding = Literal["mindspore", "torchvision", "transformers"]

#: The margin at which an aligned face has its landmarks where ArcFace expects them.
DEFAULT_FACE_MARGIN = 0.2
#: For the copies of all but aligned faces.
DEFAULT_MIN_AREA = 0.6
DEFAULT_ROTATION = 10.0

_MAX_SIDE = 16384
_SIZE = re.compile(r"(\d+)(?: ?[xX] ?(\d+))?")
_WHITE = 255


class Normalisation(NamedTuple):
    """The mean and the standard deviation of red, green and blue, on the scale of 0 to 255."""

    mean: list[float]
    std: list[float]


def parse_sides(size: int | str | None) -> tuple[int, ...]:
    """Return the sides that ``resize`` or ``crop`` gives: none, one, or the width and the height."""
    if size is None:
        return ()
    match = _SIZE.fullmatch(str(size))
    if match:
        sides = tuple(int(side) for side in match.groups() if side is not None)
        if all(0 < side <= _MAX_SIDE for side in sides):
            return sides
    raise ValueError(f'a size is "WIDTHxHEIGHT" or one number, from 1 to {_MAX_SIDE}, not {size!r}')


def as_rectangle(sides: tuple[int, ...]) -> tuple[int, int]:
    """Return a width and a height. One side stands for a square."""
    return sides[0], sides[-1]


def _for_each_channel(name: str, given: list[float] | float) -> list[float]:
    values = given if isinstance(given, list) else [given]
    if len(values) not in (1, 3) or not all(0 <= value <= _WHITE for value in values):
        raise ValueError(f"{name} is one number or three, from 0 to 255, not {given}")
    return values * 3 if len(values) == 1 else values


def _are_twins(twins: list[int]) -> bool:
    """Return whether each landmark's twin is a landmark whose twin it is."""
    return all(0 <= twin < len(twins) and twins[twin] == landmark for landmark, twin in enumerate(twins))


class AlbumSettings(JobSettings, kw_only=True):
    """Turn an album's photos into training tensors, and move their boxes and landmarks along."""

    function = "augment_album"
    job = "feedmill.album.job:AlbumJob"
    sharded_stages: ClassVar = {"signatures": "map", "select": "optional reduce", "pictures": "map"}

    format: Annotated[
        AlbumFormat | None, group("input"), Meta(description="The dataset's format. Default: detect it.")
    ] = None
    label_depth: Annotated[
        Annotated[int, Meta(ge=0)] | None,
        Meta(description="How many levels of nested folders make a picture's label. 0 for no label."),
    ] = None
    schema: Annotated[
        Any, INPUT, Meta(description="A MindSpore schema file, which chooses the columns and their types.")
    ] = None
    data_root: Annotated[Any, INPUT, Meta(description="The first folder to look in for a record's files.")] = None
    columns: Annotated[list[str] | None, Meta(description="The records' columns to keep. Default: all.")] = None

    split: Annotated[
        list[str] | str | None,
        SELECTION,
        group("choosing records"),
        Meta(description="Which splits to take, where the source has several, such as train."),
    ] = None
    ids: Annotated[list[int | str] | None, SELECTION, Meta(description="The records to take. Default: all.")] = None
    exclude: Annotated[
        Any, INPUT, Meta(description="The records to leave out: a list of ids, or a file with one on each line.")
    ] = None
    where: Annotated[
        dict[str, Any] | None,
        SELECTION,
        Meta(description='Take only records with these values, such as {"_isForTrain": 1}.'),
    ] = None

    drop_duplicates: Annotated[
        Literal["exact", "near"] | None,
        group("duplicates and holdout"),
        Meta(description="Keep only the first of equal files, or also of pictures that were resized or saved again."),
    ] = None
    holdout: Holdout = 0.0
    holdout_by: HoldoutBy = "row"
    holdout_pairs: Annotated[HoldoutPairs, SELECTION] = 0

    resize: Annotated[
        int | str | None,
        group("pixels"),
        Meta(description="WIDTHxHEIGHT to stretch to, or one number for the short side."),
    ] = None
    letterbox: Annotated[bool, Meta(description="Fit the whole picture inside resize, and pad it with black.")] = False
    crop: Annotated[
        int | str | None, Meta(description="WIDTHxHEIGHT of the centre crop, or one number for a square.")
    ] = None
    resample: Annotated[Literal["bilinear", "bicubic"], Meta(description="The filter that resizes.")] = "bilinear"
    rounding: Annotated[Rounding, Meta(description="Round sizes and crop offsets as this library does.")] = "mindspore"
    fix_orientation: Annotated[bool, Meta(description="Turn pictures upright, as their EXIF says.")] = True
    fix_colours: Annotated[bool, Meta(description="Convert colours to sRGB, as their ICC profile says.")] = True
    background: Annotated[str, Meta(description="The colour behind transparent pixels: a name or #rrggbb.")] = "white"
    mean: Annotated[
        list[float] | float | None, Meta(description="Subtracted from red, green and blue, giving float32.")
    ] = None
    std: Annotated[list[float] | float | None, Meta(description="What they are then divided by.")] = None
    layout: Annotated[Literal["hwc", "chw"], Meta(description="The order of a raw picture's axes.")] = "hwc"
    image_format: Annotated[
        Literal["raw", "jpeg", "png", "none"],
        Meta(description="Pixels in Arrow files, encoded pictures in Parquet, or only the other columns."),
    ] = "raw"

    box_format: Annotated[
        BoxFormat | None,
        group("boxes, landmarks and faces"),
        Meta(description="How boxes are written. Where the dataset's format says that, how they come out."),
    ] = None
    box_frame: Annotated[
        Literal["displayed", "stored"], Meta(description="The picture that boxes and landmarks were drawn on.")
    ] = "displayed"
    box_columns: Annotated[
        list[str] | None,
        Meta(description="The records' own columns that have values for each box. Default: detect them."),
    ] = None
    min_visibility: Annotated[
        float, Meta(ge=0, le=1, description="Remove a box that a crop leaves less than this fraction of.")
    ] = 0.1
    min_box_size: Annotated[
        float, Meta(ge=0, description="Remove a box that comes out narrower or lower than this many pixels.")
    ] = 1.0
    mirrored_landmarks: Annotated[
        list[int] | None,
        Meta(description="For each landmark of a face, its twin in a mirror. Default: known for 5, 17 and 68."),
    ] = None
    faces: Annotated[bool, Meta(description="Give a row for each face, aligned if it has five landmarks.")] = False
    align: Annotated[
        bool, Meta(description="Like faces for the records with five landmarks for each face. Other photos stay whole.")
    ] = False
    face_margin: Annotated[
        float, Meta(ge=0, le=4, description="The room on each side of a face, as a fraction of its size.")
    ] = DEFAULT_FACE_MARGIN

    copies: Annotated[
        int,
        group("augmentation"),
        Meta(ge=1, le=1024, description="Rows for each picture: the plain one, then augmented ones."),
    ] = 1
    min_area: Annotated[
        Annotated[float, Meta(ge=0.01, le=1)] | None,
        Meta(description="The least fraction of the area that a copy shows. Default: 0.6, and 1 for an aligned face."),
    ] = None
    flip: Annotated[bool, Meta(description="Mirror half of the augmented copies.")] = True
    rotation: Annotated[
        Annotated[float, Meta(ge=0, le=180)] | None,
        Meta(description="The most degrees that a copy is turned by. Default: 10, and 0 for an aligned face."),
    ] = None
    colour_jitter: Annotated[
        float, Meta(ge=0, le=1, description="The most that a copy's brightness, contrast and saturation change by.")
    ] = 0.2
    seed: Seed = 0

    annotate: Annotated[
        Any,
        CODE,
        group("a model in the loop"),
        Meta(description="From a batch of pictures to new columns: a function, module:function or file.py:function."),
    ] = None
    annotate_version: Annotated[
        str | int | None,
        Meta(description="Change it whenever annotate does. While it stays, only new photos are annotated."),
    ] = None
    annotate_on: Annotated[
        Literal["photos", "faces"] | None,
        Meta(description="With faces, what annotate gets. Default: photos to find them in, if no record has a box."),
    ] = None
    write_back: Annotated[
        bool, Meta(description="Write the new columns into the album too, once the version is current.")
    ] = False
    storage: Annotated[
        str | None, Meta(description="The folder for embeddings that are written back. Default: their record's.")
    ] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        resize = parse_sides(self.resize)
        crop = parse_sides(self.crop)
        if self.letterbox and not resize:
            raise ValueError("letterbox needs resize")
        if self.faces and not (resize or crop):
            raise ValueError("faces=True needs resize or crop, for the size of a face's picture")
        if self.align and not crop:
            raise ValueError("align needs crop, for the one size of faces and whole photos")
        if self.align and self.faces:
            raise ValueError("faces=True aligns too. Set faces to get only faces, or align to keep other photos whole")
        if self.align and self.annotate is not None:
            raise ValueError("align rules out annotate. Set faces=True instead, or annotate in a second job")
        needs_raw_pixels = self.normalisation() is not None or self.layout == "chw"
        if needs_raw_pixels and self.image_format in ("jpeg", "png"):
            raise ValueError(f'mean, std and layout="chw" are for raw pixels, which {self.image_format} cannot hold')
        if self.write_back and self.annotate is None:
            raise ValueError("write_back needs annotate")
        if self.annotate_version is not None and self.annotate is None:
            raise ValueError("annotate_version needs annotate")
        if self.annotate_on and not (self.annotate and self.faces):
            raise ValueError("annotate_on needs annotate and faces=True")
        if self.annotate_on == "photos" and self.write_back:
            raise ValueError("boxes cannot be written back from faces=True. Find them in a job without faces")
        if self.holdout_pairs and not (self.holdout and self.holdout_by == "label"):
            raise ValueError(PAIRS_NEED_LABELS)
        if self.holdout and self.write_back:
            raise ValueError("write_back rules out holdout. Hold out in a job of its own, which reads the album later")
        if self.holdout and self.holdout_by == "label" and self.columns is not None and "label" not in self.columns:
            raise ValueError('holdout_by="label" needs label among the columns')
        if not isinstance(self.data_root, str | os.PathLike | None):
            raise ValueError("data_root is a folder's path or URL")
        if not _are_twins(self.mirrored_landmarks or []):
            raise ValueError("mirrored_landmarks gives each landmark's twin, counted from 0, such as [1, 0, 2, 4, 3]")

    @property
    def leaves_records_out(self) -> bool:
        """Whether the job looks for duplicates before it renders."""
        return bool(self.drop_duplicates or self.holdout)

    def calls_user_code(self) -> bool:
        """A stated version stands for the function, so that rows can be reused."""
        return super().calls_user_code() and self.annotate_version is None

    @property
    def works_off_backlog(self) -> bool:
        """Whether a run takes the records that are still to be annotated: all at first, then a night's, or none."""
        return self.write_back and bool(self.where)

    def keeps(self, column: str) -> bool:
        """Return whether ``columns`` lets one of the records' columns into the rows."""
        return self.columns is None or column in self.columns

    def normalisation(self) -> Normalisation | None:
        """Return what ``mean`` and ``std`` stand for, or None if pixels stay bytes."""
        if self.mean is None and self.std is None:
            return None
        mean = _for_each_channel("mean", 0 if self.mean is None else self.mean)
        std = _for_each_channel("std", 1 if self.std is None else self.std)
        if not all(std):
            raise ValueError("std cannot be 0")
        # torchvision's figures are fractions of white and MindSpore's are bytes. Neither can be taken for the other.
        numbers = mean + std
        are_fractions = max(numbers) <= 1 and any(number % 1 for number in numbers)
        scale = _WHITE if are_fractions else 1
        return Normalisation([scale * value for value in mean], [scale * value for value in std])


augment_album = job_function(AlbumSettings)
