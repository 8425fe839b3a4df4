"""Opens a DuckDB that reaches one folder and no network, and gives it the staged tables as views."""

import glob
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import duckdb

from feedmill.errors import Cancelled, DataError, SettingsError
from feedmill.runtime.context import Run
from feedmill.sql.staging import StagedTable

Connection = duckdb.DuckDBPyConnection

#: DuckDB's limit covers its buffers, and not its other allocations or the batch that is being written.
_SHARE_OF_MEMORY = 0.6
_SECONDS_BETWEEN_LOOKS = 0.1
_JSON_SCALARS = ("boolean", "bigint", "ubigint", "hugeint", "double")
# With a plus sign, a leading zero or more digits than its type holds, a cell is a code, and stays text.
_INTEGER = r"0|-?[1-9][0-9]{0,17}"
_DECIMAL = r"-?(0|[1-9][0-9]{{0,14}})({mark}[0-9]+([eE][-+]?[0-9]+)?|[eE][-+][0-9]+)?|(?i:nan)"


@contextmanager
def open_database(run: Run, folder: Path) -> Iterator[Connection]:
    """Give a connection that is interrupted if the job is stopped. DuckDB's errors become feedmill's."""
    config: dict[str, str | bool | int | float | list[str]] = {
        "autoinstall_known_extensions": False,
        "autoload_known_extensions": False,
        "allow_community_extensions": False,
        "python_enable_replacements": False,
        "threads": run.workers.threads,
        "memory_limit": f"{int(run.memory.total * _SHARE_OF_MEMORY)}B",
        "temp_directory": str(folder / "spill"),
    }
    try:
        with duckdb.connect(config=config) as connection, _interrupted_on_cancel(run, connection):
            connection.execute("SET TimeZone = 'UTC'")
            connection.execute("SET enable_progress_bar = false")
            connection.execute(f"SET allowed_directories = [{_literal(str(folder))}]")
            connection.execute("SET enable_external_access = false")
            connection.execute("SET lock_configuration = true")
            yield connection
    except (duckdb.Error, OSError) as error:
        run.workers.raise_if_cancelled()
        raise _own_error(error) from None


def _own_error(error: Exception) -> Exception:
    """Return an error of the kind that says whether a retry can help. Arrow reports DuckDB's as OSError."""
    message = str(error)
    if message.startswith("Out of Memory Error"):
        return SettingsError(
            f"The query does not fit in memory. Raise memory, or lower threads. {message.splitlines()[0]}"
        )
    if message.startswith("Permission Error"):
        return SettingsError(f"A query reads only source and tables. Add what it needs to tables. {message}")
    if isinstance(error, duckdb.ProgrammingError) and not isinstance(error, duckdb.InvalidInputException):
        return SettingsError(f"sql: {message}")
    if isinstance(error, duckdb.IOException):
        return OSError(message)
    is_from_query = isinstance(error, duckdb.Error) or message.startswith(
        ("Conversion", "Invalid Input", "Out of Range")
    )
    return DataError(f"The query failed. {message}") if is_from_query else error


@contextmanager
def _interrupted_on_cancel(run: Run, connection: Connection) -> Iterator[None]:
    is_done = threading.Event()

    def watch() -> None:
        while not is_done.wait(_SECONDS_BETWEEN_LOOKS):
            try:
                run.workers.raise_if_cancelled()
            except Cancelled:
                connection.interrupt()

    watcher = threading.Thread(target=watch, name="feedmill-sql-watch", daemon=True)
    watcher.start()
    try:
        yield
    finally:
        is_done.set()
        watcher.join()


def create_view(connection: Connection, name: str, staged: StagedTable, decimal_mark: str) -> None:
    """Make a staged table known by its name. Its files' columns are matched by their names."""
    selects = []
    if staged.typed:
        selects.append(f"SELECT * FROM {_parquet_scan(staged.typed)}")
    if staged.untyped:
        selects.append(_with_detected_types(connection, _parquet_scan(staged.untyped), decimal_mark))
    if staged.json_lines:
        selects.append(_json_query(connection, staged.json_lines))
    if not selects:
        raise DataError(f"The table {name} has no rows.")
    connection.execute(f"CREATE VIEW {_identifier(name)} AS {' UNION ALL BY NAME '.join(selects)}")


def _json_query(connection: Connection, paths: list[Path]) -> str:
    """Return a query of JSON Lines, with the types that DuckDB detects, except that strings stay as they are."""
    source = f"{_path_list(paths)}, format = 'newline_delimited', hive_partitioning = false"
    every_key = "sample_size = -1, map_inference_threshold = -1, field_appearance_threshold = 0"
    detected = connection.sql(f"FROM read_json({source}, {every_key})")
    types = [str(_with_text(column_type)) for column_type in detected.types]
    columns = ", ".join(
        f"{_literal(name)}: {_literal(kind)}" for name, kind in zip(detected.columns, types, strict=True)
    )
    return f"SELECT * FROM read_json({source}, columns = {{{columns}}})"


def _with_text(column_type: Any) -> Any:
    """Return a type with text in place of dates and UUIDs, which DuckDB would rewrite, and of JSON, which it quotes."""
    if column_type.id == "list":
        return duckdb.list_type(_with_text(column_type.child))
    if column_type.id == "struct":
        return duckdb.struct_type({name: _with_text(field_type) for name, field_type in column_type.children})
    return column_type if column_type.id in _JSON_SCALARS else duckdb.sqltype("VARCHAR")


def _with_detected_types(connection: Connection, scan: str, decimal_mark: str) -> str:
    """Return a query of text columns, in which those whose every cell is a number are numbers."""
    names = [_identifier(name) for name, *_ in connection.execute(f"DESCRIBE FROM {scan}").fetchall()]
    patterns = [_INTEGER, _DECIMAL.format(mark=re.escape(decimal_mark))]
    are_integers, are_decimals = (
        connection.execute(f"SELECT bool_and(regexp_full_match(COLUMNS(*), ?)) FROM {scan}", [pattern]).fetchall()[0]
        for pattern in patterns
    )
    columns = []
    for name, is_integer, is_decimal in zip(names, are_integers, are_decimals, strict=True):
        value = name
        if is_integer:
            value = f"{name}::BIGINT"
        elif is_decimal:
            value = f"nullif(replace({name}, ',', '.')::DOUBLE, 'NaN')"
        columns.append(f"{value} AS {name}")
    return f"SELECT {', '.join(columns)} FROM {scan}"


def _parquet_scan(paths: list[Path]) -> str:
    return f"read_parquet({_path_list(paths)}, union_by_name = true, hive_partitioning = false)"


def _path_list(paths: list[Path]) -> str:
    """Return paths as SQL, since a view takes no parameters."""
    return f"[{', '.join(_literal(glob.escape(str(path))) for path in paths)}]"


def _literal(text: str) -> str:
    return str(duckdb.ConstantExpression(text))


def _identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
