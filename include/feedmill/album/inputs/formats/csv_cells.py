"""Turns the cells of a CSV file into numbers, flags and lists, by what each whole column holds."""

import ast
import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from feedmill.album.inputs.formats.table_columns import OBJECT_NAMES
from feedmill.album.inputs.records import BadRecord
from feedmill.core.text_options import TextOptions
from feedmill.sources.values.missing import could_mean_missing, missing_markers

# With a leading zero or a plus it is a code, and stays as it is written.
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")
_FRACTION = re.compile(r"-?(?:0|[1-9][0-9]*)\.[0-9]+(?:[eE][-+]?[0-9]+)?|-?[0-9][eE]-[0-9]+")
_FLAGS = {"true": True, "false": False}
_OBJECTS = re.compile(r"\[?\s*\{|\[\]")
_LIST_TOKEN = re.compile(r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|[\[\]]|[^\s,\[\]]+""")


class CellReader:
    """Converts the cells of one file. A column holds numbers or flags if all its cells do, and lists if most do.

    :param rows: All of the file's good rows, from which it learns that.
    """

    def __init__(self, rows: Iterable[dict[str, str]], options: TextOptions) -> None:
        self._decimal = options.decimal
        self._missing = {"", *(marker.decode() for marker in missing_markers(options))}
        types: dict[str, Counter[type]] = defaultdict(Counter)
        for cells in rows:
            for column, cell in cells.items():
                if cell not in self._missing and (value := self._parse(cell)) is not None:
                    types[column][type(value)] += 1
        self._lists = {column for column, found in types.items() if 2 * found[list] >= found.total()}
        self._typed = {column for column, found in types.items() if set(found) == {bool} or set(found) <= {int, float}}

    def convert(self, cells: dict[str, str]) -> dict[str, Any]:
        """Return a row's values, or raise BadRecord."""
        return {column: self._convert(column, cell) for column, cell in cells.items()}

    def _convert(self, column: str, cell: str) -> Any:
        if cell in self._missing:
            return None
        if column.lower() in OBJECT_NAMES and _OBJECTS.match(cell):
            return _parse_objects(column, cell)
        if column not in self._lists:
            return self._parse(cell) if column in self._typed else cell
        value = self._parse(cell)
        if isinstance(value, str) and "[" in value:
            raise BadRecord(f"expected a list in {column}, as in the other rows", cell)
        return value if value is None or isinstance(value, list) else [value]

    def _parse(self, cell: str) -> Any:
        """Return what a cell is in a column that is not text. There a word such as ``NaN`` is no value."""
        if _INTEGER.fullmatch(cell):
            return int(cell)
        if _FRACTION.fullmatch(cell.replace(self._decimal, ".")):
            return float(cell.replace(self._decimal, "."))
        if cell.startswith("["):
            with suppress(ValueError, RecursionError):
                return _parse_list(cell)
        if could_mean_missing(cell.encode(errors="replace")):
            return None
        return _FLAGS.get(cell.lower(), cell)


def _parse_objects(column: str, cell: str) -> Any:
    """Parse a dict, or a list of them, as JSON or Python prints it."""
    with suppress(ValueError, RecursionError):
        return json.loads(cell)
    try:
        return json.loads(json.dumps(ast.literal_eval(cell)))  # JSON has no tuples, sets or keys that are numbers.
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        raise BadRecord(f"expected JSON in {column}", cell) from None


def _parse_list(cell: str) -> Any:
    """Parse a list as JSON, Python or numpy prints it. The last two use single quotes, and numpy has no commas."""
    with suppress(ValueError):
        return json.loads(cell)
    pieces: list[str] = []
    for token in _LIST_TOKEN.findall(cell):
        if pieces and pieces[-1] != "[" and token != "]":
            pieces.append(",")
        if token.startswith("'"):
            pieces.append(json.dumps(token[1:-1].replace("\\'", "'")))
        else:
            pieces.append(f"{token}0" if token.endswith(".") else token)
    return json.loads("".join(pieces))
