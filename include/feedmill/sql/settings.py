"""The settings of ``select_rows``."""

import re
from typing import Annotated, Any

from msgspec import Meta

from feedmill.core.settings import CODE, INPUT, JobSettings
from feedmill.runtime.functions import job_function

_TABLE_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")


class SelectSettings(JobSettings, kw_only=True):
    """Run one SQL query over the source and any further tables, and store its result as Parquet."""

    function = "select_rows"
    job = "feedmill.sql.job:SelectJob"

    sql: Annotated[str, CODE, Meta(description="One SELECT in DuckDB's SQL, in which the source is the table source.")]
    tables: Annotated[
        dict[str, Any] | None, INPUT, Meta(description="Further tables: a source for each name in the query.")
    ] = None
    parameters: Annotated[dict[str, Any] | None, Meta(description="The value of each $name in the query.")] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        taken = {"source"}
        for name in self.tables or {}:
            if not _TABLE_NAME.fullmatch(name):
                raise ValueError(f"a table's name has letters, digits and _, unlike {name!r}")
            if name.lower() in taken:
                raise ValueError(f"two tables are named {name.lower()}")
            taken.add(name.lower())

    def calls_user_code(self) -> bool:
        """Unlike a function, a query is all in its text. So it is recorded, and a run can be reused."""
        return False

    def recorded(self) -> dict[str, Any]:
        """Add the parameters' types: a day and its text are recorded alike, but the query can tell them apart."""
        types = {name: type(value).__name__ for name, value in (self.parameters or {}).items()}
        return super().recorded() | {"sql": self.sql, "parameter_types": types}


select_rows = job_function(SelectSettings)
