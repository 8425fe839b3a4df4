"""Works out all that a record's rows hold but their pixels: a crop for each face or whole picture, and each copy."""

from collections.abc import Iterable, Iterator
from functools import lru_cache, partial
from typing import Any, NamedTuple

import xxhash

from feedmill.album.inputs.columns import BOXES, LANDMARKS
from feedmill.album.inputs.records import BadRecord, Record
from feedmill.album.render.augmentation import CropBounds, augment
from feedmill.album.render.decoding import JPEG_REDUCTIONS, EncodedPicture
from feedmill.album.render.faces import Faces
from feedmill.album.render.geometry import UPRIGHT, Affine, Frame, View
from feedmill.album.render.pillow_internals import MAX_PIXELS
from feedmill.album.render.views import face_view, picture_view
from feedmill.album.settings import AlbumSettings, as_rectangle, parse_sides

# A JPEG is decoded smaller only while it stays this much larger than the plain copy needs.
_REDUCTION_MARGIN = 1.4
_MAX_JPEG_SIDE = 65500
# Most of an album comes from a few cameras, so the same geometry keeps coming back.
_CACHED_GEOMETRIES = 64
# Instead of the orientation, once that has been applied. MindSpore reports the same.
_ORIENTATION_APPLIED = 0


class Crop(NamedTuple):
    """One row before its picture is rendered."""

    view: View
    #: How many times smaller the photo may be decoded for it.
    reduction: int
    #: The row's other columns.
    values: dict[str, Any]


class PlannedRecord(NamedTuple):
    """A record that has been read and checked, but not decoded."""

    picture: EncodedPicture
    #: The frame that the crops' views lie in.
    frame: Frame
    crops: list[Crop]
    #: Is equal for records that have the same picture and labels, whatever their ids and file names.
    content_hash: int


class _Subject(NamedTuple):
    """What a set of copies shows: one face, or the whole picture."""

    face: int | None
    plain_view: View
    bounds: CropBounds


def row_columns(settings: AlbumSettings, record_columns: Iterable[str]) -> list[str]:
    """Return a row's columns in order, given those that the records have."""
    columns = ["id", "image", "copy"]
    if settings.faces:
        columns.append("face")
    columns += record_columns if settings.columns is None else settings.columns
    if not settings.fix_orientation:
        columns.append("orientation")
    columns += ["transform", "original_size"]
    return list(dict.fromkeys(columns))


def _largest_reduction(view: View, margin: float) -> int:
    """Return the most that a photo can be reduced by, and still have ``margin`` pixels for each of a view's."""
    spare_resolution = min(view.steps) / margin
    for reduction in JPEG_REDUCTIONS:
        if reduction <= spare_resolution:
            return reduction
    return 1


@lru_cache(_CACHED_GEOMETRIES)
def _boxes_to_output(box_frame: Frame, frame: Frame, view: View) -> Affine:
    """Return the map from the points that a record gives to those of a view's picture."""
    return box_frame.map_to(frame).then(view.to_frame.inverse())


class RecordPlanner:
    """Plans records by one set of settings. It is safe on threads."""

    def __init__(self, settings: AlbumSettings) -> None:
        self._settings = settings
        self._resize = parse_sides(settings.resize)
        self._crop = parse_sides(settings.crop)
        view_of_size = partial(picture_view, resize=self._resize, crop=self._crop, letterbox=settings.letterbox)
        self._picture_view = lru_cache(_CACHED_GEOMETRIES)(view_of_size)

    def plan(self, record: Record) -> PlannedRecord:
        """Read a record's files and plan its rows, or raise BadRecord."""
        settings = self._settings
        values = record.read_values()
        content = record.read_picture()
        picture = EncodedPicture(content)
        frame = Frame(picture.size, picture.orientation if settings.fix_orientation else UPRIGHT)
        box_frame = Frame(picture.size, picture.orientation if settings.box_frame == "displayed" else UPRIGHT)
        orientation = _ORIENTATION_APPLIED if settings.fix_orientation else picture.orientation

        faces = None
        if settings.faces or values.get(BOXES) is not None or values.get(LANDMARKS) is not None:
            faces = Faces(values, box_frame.size, settings)
        if faces and settings.faces:
            subjects = self._face_subjects(faces, box_frame.map_to(frame))
        else:
            subjects = [self._whole_picture(frame)]

        rows = []
        for face, copy, view in self._views(record, subjects):
            transform = _boxes_to_output(box_frame, frame, view)
            row = faces.moved_values(transform, view.size, face) if faces else dict(values)
            if face is not None and not row[BOXES]:
                continue  # This copy has lost the face that it was to show.
            row["id"] = record.id
            row["copy"] = copy
            row["face"] = face
            row["orientation"] = orientation
            row["transform"] = transform.matrix
            row["original_size"] = list(box_frame.size)
            rows.append((view, row))
        labels_hash = xxhash.xxh3_64_intdigest(ascii(values.get("label")).encode())
        content_hash = xxhash.xxh3_64_intdigest(content, labels_hash)
        return PlannedRecord(picture, frame, _with_reductions(rows), content_hash)

    def _views(self, record: Record, subjects: list[_Subject]) -> Iterator[tuple[int | None, int, View]]:
        """Yield each row's face, its copy's number and its view."""
        for face, plain_view, bounds in subjects:
            yield face, 0, plain_view
            for copy in range(1, self._settings.copies):
                yield face, copy, augment(plain_view, bounds, self._settings, (record.id, face, copy))

    def _whole_picture(self, frame: Frame) -> _Subject:
        view = self._picture_view(frame.size)
        width, height = view.size
        if width * height > MAX_PIXELS or max(width, height) > _MAX_JPEG_SIDE:
            raise BadRecord(f"the picture would come out as {width}x{height}, which is too large. Set crop")
        resized_width = frame.size[0] / view.steps[0]
        resized_height = frame.size[1] / view.steps[1]
        return _Subject(None, view, bounds=(max(width, resized_width), max(height, resized_height)))

    def _face_subjects(self, faces: Faces, to_frame: Affine) -> list[_Subject]:
        resized = as_rectangle(self._resize or self._crop)
        cropped = as_rectangle(self._crop or self._resize)
        # A face fills its picture, so copies zoom out as far as they zoom in: by the root of the least side.
        zoom_out = self._settings.min_area**-0.25
        bounds = zoom_out * max(cropped[0], resized[0]), zoom_out * max(cropped[1], resized[1])

        subjects = []
        for face, box in enumerate(faces.boxes):
            if box is None:
                continue
            corners = to_frame(box[0]), to_frame(box[1])
            landmarks = faces.moved_landmarks(face, to_frame)
            view = face_view(corners, landmarks, resized, self._settings.face_margin)
            subjects.append(_Subject(face, view._replace(size=cropped), bounds))
        return subjects


def _with_reductions(rows: list[tuple[View, dict[str, Any]]]) -> list[Crop]:
    """Choose how small the photo is decoded for each row.

    The plain copies alone choose the shared reduction, as their pixels must not depend on the other copies.
    Only a copy that zooms in beyond that detail is decoded apart.
    """
    plain_reductions = [_largest_reduction(view, _REDUCTION_MARGIN) for view, values in rows if values["copy"] == 0]
    shared = min(plain_reductions, default=1)
    return [Crop(view, min(shared, _largest_reduction(view, margin=1)), values) for view, values in rows]
