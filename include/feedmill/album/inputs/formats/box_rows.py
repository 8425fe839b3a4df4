"""Joins the rows of a table that has one for each box, as TensorFlow's CSV has, into one for each picture."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from feedmill.album.inputs.formats.table_columns import path_in
from feedmill.album.inputs.formats.table_rows import Row
from feedmill.album.inputs.records import BadRecord
from feedmill.album.inputs.splits import SPLIT_COLUMNS
from feedmill.errors import DataError

_CORNERS = ("xmin", "ymin", "xmax", "ymax")
# Any other column is the box's.
_OF_PICTURE = (*SPLIT_COLUMNS, "width", "height")


def has_row_for_each_box(columns: Iterable[str]) -> bool:
    return set(_CORNERS) <= set(map(_plain_name, columns))


def join_boxes(read_rows: Callable[[], Iterator[Row]], picture_column: str, url: str) -> Iterator[Row]:
    """Yield each picture once its last row has come. A first pass counts them, so a sorted table takes no memory."""

    def with_pictures() -> Iterator[tuple[str | None, Row, dict[str, Any]]]:
        for row in read_rows():
            if isinstance(row.fields, BadRecord):
                # Its picture is not known, and would otherwise come out with a box too few.
                raise DataError(f"{url} line {row.line}: {row.fields}.")
            yield path_in(row.fields.get(picture_column)), row, row.fields

    counts = Counter(picture for picture, _, _ in with_pictures())
    waiting = defaultdict(list)
    for picture, row, fields in with_pictures():
        waiting[picture].append(fields)
        if picture is None or len(waiting[picture]) == counts[picture]:
            yield row._replace(fields=_joined(waiting.pop(picture), picture_column))


def _joined(rows: list[dict[str, Any]], picture_column: str) -> dict[str, Any]:
    """Return a picture's own columns, and its boxes as ``objects``. A row with no corners is no box."""
    shared = {name: cell for name, cell in rows[0].items() if name == picture_column or name.lower() in _OF_PICTURE}
    objects = []
    for fields in rows:
        corners = {_plain_name(name): cell for name, cell in fields.items() if _plain_name(name) in _CORNERS}
        if any(cell is not None for cell in corners.values()):
            others = {name: cell for name, cell in fields.items() if _plain_name(name) not in _CORNERS}
            box = [corners.get(corner) for corner in _CORNERS]
            objects.append({"bbox": box, **{name: cell for name, cell in others.items() if name not in shared}})
    return shared | {"objects": objects}


def _plain_name(column: str) -> str:
    return column.lower().replace("_", "")
