"""The operator that loads and swaps a table of vectors."""

from collections.abc import Callable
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
        source: Any = None,
        mode: str = "base",
        format: str = "plain",
        parser: Callable[[str], Any] | str | None = None,
        deletes: Any = None,
        key_column: str | int | None = None,
        vector_column: str | int | None = None,
        node_type: str | None = None,
        normalise: bool | str = False,
        dtype: str = "float32",
        accessor: str | None = None,
        embedx_dim: int | str = 8,
        embed_state: int | str = 1,
        embedx_state: int | str = 1,
        dim: int | str | None = None,
        key_kind: str | None = None,
        max_shrink: float | str = 0.5,
        compact: bool | str = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(source=source, **kwargs)
        self.mode = mode
        self.format = format
        self.parser = parser
        self.deletes = deletes
        self.key_column = key_column
        self.vector_column = vector_column
        self.node_type = node_type
        self.normalise = normalise
        self.dtype = dtype
        self.accessor = accessor
        self.embedx_dim = embedx_dim
        self.embed_state = embed_state
        self.embedx_state = embedx_state
        self.dim = dim
        self.key_kind = key_kind
        self.max_shrink = max_shrink
        self.compact = compact
