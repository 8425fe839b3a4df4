"""Moves a record's boxes and landmarks with the pixels, and removes a box that leaves the picture from all columns."""

from collections.abc import Sequence
from typing import Any

from feedmill.album.inputs.box_columns import divides_among, item_count, take_items
from feedmill.album.inputs.columns import BOXES, FACE_COUNT, PER_FACE_COLUMNS
from feedmill.album.inputs.records import BadRecord, BoxLayout
from feedmill.album.render.boxes import move_box
from feedmill.album.render.coordinates import Coordinates
from feedmill.album.render.geometry import Affine, Box, Size
from feedmill.album.render.landmarks import Landmarks
from feedmill.album.settings import AlbumSettings

# Fractions lie no further than this from the origin: the square root of 2, and a little more.
_FIRST_PIXEL_RADIUS = 1.5


def _stated_face_count(values: dict[str, Any]) -> int:
    """Return how many faces share the landmarks of a record that has no boxes."""
    count = values.get(FACE_COUNT)
    return count if type(count) is int and count > 0 else 1


class Labels:
    """A record's boxes and all that belongs to them, on a picture of that size. Raises BadRecord if they make no sense.

    :param layout: What the record's format says of its boxes, if anything.
    :param box_columns: The other columns, beyond MindSpore's, that have values for each box.
    """

    def __init__(
        self,
        values: dict[str, Any],
        size: Size,
        settings: AlbumSettings,
        layout: BoxLayout | None = None,
        box_columns: Sequence[str] = (),
    ) -> None:
        self._values = values
        self._settings = settings
        self._layout = layout
        source_format = layout.format if layout else settings.box_format
        self._output_format = settings.box_format or source_format
        coordinates = Coordinates.of(source_format, size)

        boxes = coordinates.read_boxes(values.get(BOXES))
        self._check_box_format(boxes, coordinates)
        #: Clipped to the picture, and None where nothing is left.
        self.boxes = [move_box(box, Affine(), size) for box in boxes]
        self._count = len(boxes) or _stated_face_count(values)
        twins = settings.mirrored_landmarks or (layout.mirrored_landmarks if layout else None)
        self.landmarks = Landmarks(values, coordinates, self._count, twins)
        self._box_columns = (
            self._find_box_columns([*layout.columns, *box_columns] if layout else box_columns) if boxes else []
        )

    def moved_values(self, transform: Affine, size: Size, only_face: int | None = None) -> dict[str, Any]:
        """Return the record's values for a new picture of that size, without the boxes that it shows too little of."""
        values = dict(self._values)
        coordinates = Coordinates.of(self._output_format, size)
        kept: Sequence[int] = range(self._count)
        if self.boxes:
            boxes = self._moved_boxes(transform, size, only_face)
            kept = list(boxes)
            values[BOXES] = coordinates.write_boxes(boxes.values())
            if len(kept) < self._count:
                self._keep_only(kept, values)
        return values | self.landmarks.moved_values(kept, transform, size, coordinates)

    def _moved_boxes(self, transform: Affine, size: Size, only_face: int | None) -> dict[int, Box]:
        """Return the boxes that stay, moved, by their place in the record."""
        places: Sequence[int] = range(self._count)
        min_visibility = self._settings.min_visibility
        min_side = self._settings.min_box_size
        if only_face is not None:
            # A face's row is cut around its box, however little of that a small crop shows.
            places = [only_face]
            min_visibility = 0
            min_side = 0

        moved_boxes = {}
        for place in places:
            box = self.boxes[place]
            moved = box and move_box(box, transform, size, min_visibility, min_side)
            if moved:
                moved_boxes[place] = moved
        return moved_boxes

    def _keep_only(self, places: Sequence[int], values: dict[str, Any]) -> None:
        """Remove all other boxes from the columns that have values for each box, and from the count."""
        for column in self._box_columns:
            values[column] = take_items(values[column], places, self._count)
        if isinstance(values.get(FACE_COUNT), list):
            values[FACE_COUNT] = [len(places)]
        elif values.get(FACE_COUNT) is not None:
            values[FACE_COUNT] = len(places)

    def _find_box_columns(self, declared: Sequence[str]) -> list[str]:
        """Return the columns, other than boxes and landmarks, in which this record has values for each box."""
        columns = []
        for column in dict.fromkeys([*PER_FACE_COLUMNS, *declared]):
            value = self._values.get(column)
            if value is None or column == "label":
                continue
            if not divides_among(value, self._count):
                count = item_count(value) or "lists of"
                raise BadRecord(f"{column} has {count} values, which do not divide among {self._count} boxes")
            columns.append(column)
        if self._has_label_for_each_box(declared):
            columns.append("label")
        return columns

    def _has_label_for_each_box(self, declared: Sequence[str]) -> bool:
        label = self._values.get("label")
        count = item_count(label)
        # One label may be the whole picture's, but several, as many as there are boxes, are theirs.
        are_the_boxes = count == self._count and ("label" in declared or (count > 1 and not self._layout))
        if self._settings.faces and self._settings.keeps("label"):
            found = 1 if isinstance(label, str | int) else count
            if found not in (0, self._count):
                raise BadRecord(f"expected one label for each of its {self._count} faces, but found {found}")
            if found > 1 and not are_the_boxes:
                raise BadRecord(f"its {found} labels are the photo's, and do not say which face is whose")
        return are_the_boxes

    def _check_box_format(self, boxes: list[Box], coordinates: Coordinates) -> None:
        """Raise BadRecord if the boxes look as if they were written in another format."""
        hint = f"Is box_format={self._settings.box_format} right?"
        if self._layout:
            hint = f"They are read as {self._layout.format}."
        if any(high.real < low.real or high.imag < low.imag for low, high in boxes):
            raise BadRecord(f"a box ends before it starts. {hint}")
        extents = [high - low for low, high in boxes if high != low]
        if coordinates.in_fractions:
            width, height = coordinates.unit
            if any(extent.real > 2 * width and extent.imag > 2 * height for extent in extents):
                raise BadRecord(f"a box is over twice the size of the picture. {hint}")
        elif extents and all(abs(high) < _FIRST_PIXEL_RADIUS for _, high in boxes):
            raise BadRecord(f"its boxes lie within the first pixel. {hint}")
