"""The operator that selects rows with SQL."""

from typing import Any

from feedmill.sql.settings import SelectSettings
from feedmill_airflow.operators.base import JobOperator


class SelectRowsOperator(JobOperator):
    """Runs one SQL query over any sources, and stores its result as Parquet."""

    settings_class = SelectSettings
    ui_color = "#e4e0f4"

    def __init__(
        self,
        *,
        sql: str,
        tables: dict[str, Any] | str | None = None,
        parameters: dict[str, Any] | str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.sql = sql
        self.tables = tables
        self.parameters = parameters
