"""Decides whether a record's rows show its faces or its whole photo, without reading any file."""

from feedmill.album.inputs.box_columns import item_count
from feedmill.album.inputs.columns import LANDMARKS
from feedmill.album.inputs.records import Record
from feedmill.album.settings import AlbumSettings

# An x and a y for each of five landmarks.
_NUMBERS_PER_FACE = 10


def gives_face_rows(record: Record, settings: AlbumSettings) -> bool:
    """Return whether each of a record's boxes is cut out as a face."""
    if not settings.align:
        return settings.faces
    faces = record.box_count
    if faces == 0 or _landmark_numbers(record) != faces * _NUMBERS_PER_FACE:
        return False
    # One label beside several faces does not say whose it is.
    label = record.values.get("label") if settings.keeps("label") else None
    label_count = 1 if isinstance(label, str | int) else item_count(label)
    layout = record.box_layout
    if label_count > 1 and layout and "label" not in (*layout.columns, *(settings.box_columns or ())):
        return False  # Nor do labels that the source gives to the photo.
    return label_count in (0, faces)


def is_face_without_box(record: Record, settings: AlbumSettings) -> bool:
    """Return whether a record's one row is aligned by its landmarks alone."""
    return settings.align and record.box_count == 0 and _landmark_numbers(record) == _NUMBERS_PER_FACE


def _landmark_numbers(record: Record) -> int:
    array = record.array_files.get(LANDMARKS)
    return array.file.size // array.item_bytes if array else item_count(record.values.get(LANDMARKS))
