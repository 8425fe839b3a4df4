"""The job behind ``select_rows``."""

import logging
import tempfile
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from feedmill.core.workers import Progress
from feedmill.errors import DataError, SettingsError
from feedmill.runtime.checks.statistics import amount
from feedmill.runtime.context import Context, Run
from feedmill.runtime.job import Job, Summary
from feedmill.runtime.parts import Parts
from feedmill.runtime.stages import Reduce, Stage
from feedmill.sql.settings import SelectSettings
from feedmill.sql.staging import stage_table

log = logging.getLogger(__name__)

_ROW_GROUP_ROWS = 1 << 15
_PART_ROWS = 1 << 22


class SelectJob(Job[SelectSettings, None]):
    """Stages the tables, runs the query and writes its rows."""

    kind = "rows"
    version = 1
    libraries = ("duckdb", "pyarrow")
    own_inputs = ("tables",)

    @classmethod
    def thread_bytes(cls, settings: SelectSettings) -> int:
        return 48 << 20  # DuckDB asks for about 125 MB a thread, and threads get 40% of memory.

    @classmethod
    def plan(cls, settings: SelectSettings, context: Context) -> None:
        if find_spec("duckdb") is None:
            raise SettingsError("Selecting rows needs DuckDB: pip install 'feedmill[sql]'.")
        if settings.tables is None:
            return
        context.inputs.add_value("tables", sorted(settings.tables))
        for name, source in settings.tables.items():
            context.inputs.add_source(_role_of(name), source)

    def stages(self) -> list[Stage]:
        return [Reduce("select", self.select)]

    def select(self, run: Run) -> Summary:
        from feedmill.sql.database import create_view, open_database  # They need the extra.
        from feedmill.sql.ordering import check_query, in_repeatable_order

        settings = self.settings
        parameters = settings.parameters or {}
        roles = {"source": "source"} | {name: _role_of(name) for name in settings.tables or {}}
        # The scratch files lie in the draft, so that those of a killed run are pruned with it.
        with tempfile.TemporaryDirectory(dir=run.draft.path) as scratch, open_database(run, Path(scratch)) as database:
            check_query(database, settings.sql, parameters)
            for name, role in roles.items():
                staged = stage_table(run, name, run.inputs[role].files, Path(scratch, role))
                create_view(database, name, staged, settings.decimal)
            run.row_counter.raise_if_over_limit()
            query = in_repeatable_order(database, settings.sql, parameters)
            log.info("Running the query.")
            result = database.sql(query, params=parameters).to_arrow_reader(_ROW_GROUP_ROWS)
            row_count, part_count = _write_parts(run, result)
        if row_count == 0:
            raise DataError("The query gave no rows. Check its filters, its joins and its parameters.")
        stats = {"rows_out": row_count, "columns": len(result.schema), "parts": part_count}
        details = {"columns": {field.name: str(field.type) for field in result.schema}}
        return Summary(stats, details, [amount("rows_out", row_count)])


def _role_of(table: str) -> str:
    return f"tables.{table}"


def _write_parts(run: Run, result: pa.RecordBatchReader) -> tuple[int, int]:
    """Write a query's rows. Returns how many there were, and in how many parts."""
    row_count = 0
    progress = Progress("Writing", None, "rows")
    with Parts(run, ".parquet", _PART_ROWS, partial(pq.ParquetWriter, schema=result.schema)) as parts:
        for batch in result:
            run.workers.raise_if_cancelled()
            parts.writer_for(len(batch)).write_batch(batch)
            row_count += len(batch)
            progress.advance(len(batch))
    progress.finish()
    return row_count, parts.count
