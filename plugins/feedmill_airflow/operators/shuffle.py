"""The operator that shuffles rows into a file for each rank."""

from typing import Any

from feedmill.shuffle.settings import ShuffleSettings
from feedmill_airflow.operators.base import JobOperator


class Base64ShuffleOperator(JobOperator):
    """Shuffles rows of base64 and labels, an album of encoded pictures, or any lines, into a file for each rank."""

    settings_class = ShuffleSettings
    ui_color = "#d7e9f7"

    def __init__(
        self,
        *,
        nranks: int | str = 1,
        layout: str = "auto",
        remainder: str = "pad",
        file_list: str = "file_list.txt",
        holdout: float | str = 0.0,
        holdout_by: str = "row",
        holdout_pairs: int | str = 0,
        classes_of: str | None = None,
        freeze_classes: bool | str = False,
        restart_classes: bool | str = False,
        seed: int | str = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.nranks = nranks
        self.layout = layout
        self.remainder = remainder
        self.file_list = file_list
        self.holdout = holdout
        self.holdout_by = holdout_by
        self.holdout_pairs = holdout_pairs
        self.classes_of = classes_of
        self.freeze_classes = freeze_classes
        self.restart_classes = restart_classes
        self.seed = seed
