from typing import Any

from feedmill.params.settings import ParamSettings
from feedmill_airflow.operators.base import JobOperator


class ParamDictSwapOperator(JobOperator):
    """Loads vectors into a new version of a RocksDB table, checks it, and swaps it in under live readers."""

    settings_class = ParamSettings
    ui_color = "#e4dcf1"

    def __init__(
        self,
        *,
        mode: str = "base",
        format: str = "plain",
        header: bool | str | None = None,
        dim: int | str | None = None,
        key_kind: str | None = None,
        max_shrink: float | str = 0.5,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.mode = mode
        self.format = format
        self.header = header
        self.dim = dim
        self.key_kind = key_kind
        self.max_shrink = max_shrink
