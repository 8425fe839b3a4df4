"""Joins the rows of a table that has one for each box, as TensorFlow's CSV has, into one for each picture."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any

from feedmill.album.inputs.formats.table_columns import first_named, path_in
from feedmill.album.inputs.formats.table_rows import Row
from feedmill.album.inputs.records import BadRecord
from feedmill.album.inputs.splits import SPLIT_COLUMNS
from feedmill.errors import DataError

_CORNERS = (("xmin", "ymin", "xmax", "ymax"), ("x1", "y1", "x2", "y2"))
# Any other column is the box's.
_OF_PICTURE = (*SPLIT_COLUMNS, "width", "height")


def stated_size(fields: dict[str, Any]) -> tuple[int, int] | None:
    """Return the size that a joined row gives its picture. Some tables give that of each box instead."""
    width, height = (fields.get(first_named(fields, [side]) or side) for side in ("width", "height"))
    if not (fields["objects"] and isinstance(width, int) and isinstance(height, int) and width and height):
        return None
    with suppress(TypeError):  # Corners that are no numbers make a bad row later.
        xmin, ymin, xmax, ymax = fields["objects"][0]["bbox"]
        if abs(xmax - xmin - width) <= 1 and abs(ymax - ymin - height) <= 1:
            return None
    return width, height


def join_boxes(
    read_rows: Callable[[], Iterator[Row]], picture_column: str, corners: list[str], url: str
) -> Iterator[Row]:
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
            yield row._replace(fields=_joined(waiting.pop(picture), picture_column, corners))


def _joined(rows: list[dict[str, Any]], picture_column: str, corners: list[str]) -> dict[str, Any]:
    """Return a picture's own columns, and its boxes as ``objects``. A row with no corners is no box."""
    shared = {name: cell for name, cell in rows[0].items() if name == picture_column or name.lower() in _OF_PICTURE}
    objects = []
    for fields in rows:
        box = [fields.get(name) for name in corners]
        if any(cell is not None for cell in box):
            others = {name: cell for name, cell in fields.items() if name not in corners}
            objects.append({"bbox": box, **{name: cell for name, cell in others.items() if name not in shared}})
    return shared | {"objects": objects}


def corner_columns(columns: Iterable[str]) -> list[str]:
    """Return the four columns with a box's corners, in the order of ``xyxy``, or none."""
    by_plain_name = {column.lower().replace("_", ""): column for column in columns}
    if "x3" in by_plain_name:  # The points are a polygon's, or landmarks.
        by_plain_name.pop("x1", None)
    for spelling in _CORNERS:
        if by_plain_name.keys() >= set(spelling):
            return [by_plain_name[name] for name in spelling]
    return []
