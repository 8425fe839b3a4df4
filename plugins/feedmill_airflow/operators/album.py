"""The operator that prepares photos."""

from collections.abc import Callable, Sequence
from typing import Any

from feedmill.album.settings import DEFAULT_FACE_MARGIN, AlbumSettings
from feedmill_airflow.operators.base import JobOperator


class AlbumAugmentOperator(JobOperator):
    """Turns an album's photos into training tensors, and moves their boxes and landmarks along."""

    settings_class = AlbumSettings
    ui_color = "#fbdde2"

    def __init__(
        self,
        *,
        format: str | None = None,
        label_depth: int | str | None = None,
        schema: Any = None,
        data_root: Any = None,
        columns: list[str] | str | None = None,
        split: list[str] | str | None = None,
        ids: list[int | str] | str | None = None,
        exclude: Any = None,
        where: dict[str, Any] | str | None = None,
        drop_duplicates: str | None = None,
        holdout: float | str = 0.0,
        holdout_by: str = "row",
        holdout_pairs: int | str = 0,
        resize: int | str | None = None,
        letterbox: bool | str = False,
        crop: int | str | None = None,
        resample: str = "bilinear",
        rounding: str = "mindspore",
        fix_orientation: bool | str = True,
        fix_colours: bool | str = True,
        background: str = "white",
        mean: Sequence[float] | float | str | None = None,
        std: Sequence[float] | float | str | None = None,
        layout: str = "hwc",
        image_format: str = "raw",
        box_format: str | None = None,
        box_frame: str = "displayed",
        box_columns: list[str] | str | None = None,
        min_visibility: float | str = 0.1,
        min_box_size: float | str = 1.0,
        mirrored_landmarks: list[int] | str | None = None,
        faces: bool | str = False,
        align: bool | str = False,
        face_margin: float | str = DEFAULT_FACE_MARGIN,
        copies: int | str = 1,
        min_area: float | str | None = None,
        flip: bool | str = True,
        rotation: float | str | None = None,
        colour_jitter: float | str = 0.2,
        seed: int | str = 0,
        annotate: Callable[..., Any] | str | None = None,
        annotate_version: str | int | None = None,
        annotate_on: str | None = None,
        write_back: bool | str = False,
        storage: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.format = format
        self.label_depth = label_depth
        self.schema = schema
        self.data_root = data_root
        self.columns = columns
        self.split = split
        self.ids = ids
        self.exclude = exclude
        self.where = where
        self.drop_duplicates = drop_duplicates
        self.holdout = holdout
        self.holdout_by = holdout_by
        self.holdout_pairs = holdout_pairs
        self.resize = resize
        self.letterbox = letterbox
        self.crop = crop
        self.resample = resample
        self.rounding = rounding
        self.fix_orientation = fix_orientation
        self.fix_colours = fix_colours
        self.background = background
        self.mean = mean
        self.std = std
        self.layout = layout
        self.image_format = image_format
        self.box_format = box_format
        self.box_frame = box_frame
        self.box_columns = box_columns
        self.min_visibility = min_visibility
        self.min_box_size = min_box_size
        self.mirrored_landmarks = mirrored_landmarks
        self.faces = faces
        self.align = align
        self.face_margin = face_margin
        self.copies = copies
        self.min_area = min_area
        self.flip = flip
        self.rotation = rotation
        self.colour_jitter = colour_jitter
        self.seed = seed
        self.annotate = annotate
        self.annotate_version = annotate_version
        self.annotate_on = annotate_on
        self.write_back = write_back
        self.storage = storage
