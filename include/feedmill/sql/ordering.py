"""Checks a query, and rewrites it so that the order of its rows depends on those rows alone.

DuckDB's joins and groups give their rows in an order that changes with its threads and its memory.
"""

import json
from collections import Counter
from typing import Any

import duckdb

from feedmill.errors import SettingsError
from feedmill.sql.database import Connection


def check_query(connection: Connection, sql: str, parameters: dict[str, Any]) -> None:
    """Raise SettingsError unless the text is one SELECT with just these parameters. It needs no table yet."""
    statements = connection.extract_statements(sql)
    if [statement.type for statement in statements] != [duckdb.StatementType.SELECT]:
        raise SettingsError("sql must be one SELECT. It may begin with WITH.")
    named = set(statements[0].named_parameters)
    if named != parameters.keys():
        raise SettingsError(f"sql has the parameters {sorted(named)}, but parameters has {sorted(parameters)}.")


def in_repeatable_order(connection: Connection, sql: str, parameters: dict[str, Any]) -> str:
    """Return the query with all its columns to break the ties of its ORDER BY, or else in the order of a hash."""
    sql = _without_semicolon(sql)
    names = [name for name, *_ in connection.execute(f"DESCRIBE {sql}", parameters).fetchall()]
    name, count = Counter(name.casefold() for name in names).most_common(1)[0]
    if count > 1:
        raise SettingsError(f"sql gives {count} columns the name {name}. Rename them with AS, or join with USING.")

    tree = _parse(connection, sql)
    orders = _orders_of(tree)
    if orders is None:
        return f"SELECT * FROM ({sql}\n) AS _selected_row ORDER BY hash(_selected_row), _selected_row"
    if orders[0]["expression"]["class"] == "STAR":
        return sql  # ORDER BY ALL leaves no ties.
    positions = ", ".join(str(position + 1) for position in range(len(names)))
    orders += _orders_of(_parse(connection, f"SELECT 1 ORDER BY {positions}")) or []
    return connection.execute("SELECT json_deserialize_sql(?)", [json.dumps(tree)]).fetchall()[0][0]


def _without_semicolon(sql: str) -> str:
    text = sql.encode()
    ends = [start for start, _ in duckdb.tokenize(sql) if text[start : start + 1] == b";"]
    return text[: ends[0]].decode() if ends else sql


def _parse(connection: Connection, sql: str) -> dict[str, Any]:
    tree = json.loads(connection.execute("SELECT json_serialize_sql(?::VARCHAR)", [sql]).fetchall()[0][0])
    if tree["error"]:
        raise SettingsError(f"sql: {tree['error_message']}")
    return tree


def _orders_of(tree: dict[str, Any]) -> list[dict[str, Any]] | None:
    """Return the terms of a query's outermost ORDER BY, if it has one."""
    modifiers = tree["statements"][0]["node"]["modifiers"]
    return next((modifier["orders"] for modifier in modifiers if modifier["type"] == "ORDER_MODIFIER"), None)
