from typing import Any

from feedmill.album.settings import AlbumSettings
from feedmill_airflow.operators.base import JobOperator


class AlbumAugmentOperator(JobOperator):
    """Turns an album's photos upright, resizes and crops them, and moves their boxes and landmarks along."""

    settings_class = AlbumSettings
    ui_color = "#fbdde2"

    def __init__(
        self,
        *,
        resize: int | str | None = None,
        crop: int | str | None = None,
        image_format: str = "raw",
        box_format: str | None = None,
        schema: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.resize = resize
        self.crop = crop
        self.image_format = image_format
        self.box_format = box_format
        self.schema = schema
