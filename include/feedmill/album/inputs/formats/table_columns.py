"""Finds a table's picture, id, label and boxes by the usual names of their columns, and by Hugging Face's features."""

import json
from collections.abc import Callable, Iterable
from typing import Any

import pyarrow as pa

from feedmill.album.inputs.columns import BOXES, flatten
from feedmill.album.inputs.picture_formats import SIGNATURE_BYTES, is_picture
from feedmill.album.inputs.records import BadRecord, BoxLayout
from feedmill.album.inputs.stale_geometry import BOX_KEYS
from feedmill.album.settings import BoxFormat
from feedmill.errors import DataError, question, quote
from feedmill.sources.clutter import is_picture_name
from feedmill.sources.tables import find_columns

ID_NAMES = ("id", "image_id")
LABEL_NAMES = ("label", "labels", "class", "class_name", "category", "categories", "category_id")
OBJECT_NAMES = ("objects", "annotations")

_PICTURE_NAMES = ("image", "img", "file_name", "filename", "image_path", "file_path", "filepath", "path", "file")


def first_named(names: Iterable[str], wanted: Iterable[str]) -> str | None:
    """Return the first of the wanted columns that is there, in any letter case."""
    names = list(names)
    return next((names[position] for position in find_columns(names, wanted) if position is not None), None)


def holds_bytes(cell: Any) -> bool:
    """Whether a cell is a picture's file, or Hugging Face's struct with one."""
    content = cell.get("bytes") if isinstance(cell, dict) else cell
    return isinstance(content, bytes) and is_picture(content[:SIGNATURE_BYTES])


def path_in(cell: Any) -> str | None:
    path = cell.get("path") if isinstance(cell, dict) else cell
    return path if isinstance(path, str) and path else None


def picture_column(first_rows: list[dict[str, Any]], url: str, is_picture_stem: Callable[[str], bool]) -> str:
    """Return the column of the pictures: of those with files, or else paths, the one with a usual name or the only.

    :param is_picture_stem: Whether there is a picture with that path and a suffix.
    """
    names = list(dict.fromkeys(name for row in first_rows for name in row))
    files = [name for name in names if any(holds_bytes(row.get(name)) for row in first_rows)]
    paths = [name for name in names if any(is_picture_name(path_in(row.get(name)) or "") for row in first_rows)]
    candidates = files or paths
    column = first_named(candidates or names, _PICTURE_NAMES)
    if column:
        return column
    if not candidates:
        # A label or a count may well equal a picture's number, so only an id or a first column of text counts.
        column = first_named(names, ID_NAMES) or next(iter(names), "")
        is_name = column.lower() in ID_NAMES or isinstance(first_rows[0].get(column), str)
        if is_name and any(is_picture_stem(str(row.get(column))) for row in first_rows):
            return column
        raise DataError(f"{url} has no column of pictures or of their paths. It has: {quote(', '.join(names))}.")
    if len(candidates) > 1:
        doubt = f"both {candidates[0]} and {candidates[1]} hold pictures"
        raise question(url, None, None, doubt, 'Name the column that is meant "image".')
    return candidates[0]


def hugging_face_features(schema: pa.Schema) -> dict[str, Any]:
    """Return the features that the library ``datasets`` keeps in a table's schema, if they have any class names."""
    stored = (schema.metadata or {}).get(b"huggingface", b"")
    try:
        return dict(json.loads(stored)["info"]["features"]) if b'"names"' in stored else {}
    except (ValueError, LookupError, TypeError, RecursionError):
        return {}


def with_class_names(value: Any, feature: Any) -> Any:
    """Replace each ``ClassLabel``'s number with its name, at any depth. -1 stands for no label."""
    if isinstance(feature, list) and feature:
        feature = feature[0]
    if not isinstance(feature, dict) or value is None:
        return value
    if "feature" in feature and "_type" in feature:  # A Sequence or a List.
        return with_class_names(value, feature["feature"])
    if feature.get("_type", "ClassLabel") != "ClassLabel":
        return value
    if isinstance(value, list):
        return [with_class_names(item, feature) for item in value]
    if isinstance(value, dict):
        return {key: with_class_names(item, feature.get(key)) for key, item in value.items()}
    names = feature.get("names")
    if type(value) is not int or not isinstance(names, list):
        return value
    if value >= len(names):
        raise BadRecord(f"expected the number of one of the {len(names)} classes", str(value))
    return names[value] if value >= 0 else None


def name_label_and_boxes(fields: dict[str, Any], box_format: BoxFormat | None) -> BoxLayout | None:
    """Give a row's label and boxes feedmill's names. Returns their layout if the row says which values are a box's."""
    layout = None
    objects_name = first_named(fields, OBJECT_NAMES)
    objects = _by_column(fields[objects_name]) if objects_name else {}
    if objects_name and first_named(objects, BOX_KEYS) and BOXES not in fields:
        del fields[objects_name]
        per_box_columns = _add_objects(objects, fields)
        layout = BoxLayout(box_format, per_box_columns) if box_format else None
    for own_name, usual_names in (("label", LABEL_NAMES), (BOXES, BOX_KEYS)):
        name = None if own_name in fields else first_named(fields, usual_names)
        if name:
            fields[own_name] = fields.pop(name)
    return layout


def _by_column(objects: Any) -> dict[str, Any]:
    """Return objects as a dict of lists. Hugging Face has both that and a list of dicts."""
    if objects == []:
        return {BOX_KEYS[0]: [], "label": []}
    if isinstance(objects, list) and all(isinstance(each, dict) for each in objects):
        keys = dict.fromkeys(key for each in objects for key in each)
        return {key: [each.get(key) for each in objects] for key in keys}
    return objects if isinstance(objects, dict) else {}


def _add_objects(objects: dict[str, Any], fields: dict[str, Any]) -> tuple[str, ...]:
    """Make each key of the objects a column, and return those other than the boxes."""
    boxes = objects.pop(first_named(objects, BOX_KEYS) or "") or []
    if not isinstance(boxes, list) or not all(isinstance(box, list) for box in boxes):
        raise BadRecord("expected a list of 4 numbers for each object's box", ascii(boxes))
    fields[BOXES] = flatten(boxes)
    label_name = first_named(objects, LABEL_NAMES)
    if label_name and "label" in fields:
        fields["picture_label"] = fields.pop("label")

    columns = []
    for key, items in objects.items():
        if items is None:
            continue
        if not isinstance(items, list) or len(items) != len(boxes):
            raise BadRecord(f"expected one {key} for each of its {len(boxes)} boxes", ascii(items))
        column = "label" if key == label_name else key
        if column in fields or column in ID_NAMES:
            column = f"object_{key}"
        fields[column] = items
        columns.append(column)
    return tuple(columns)
