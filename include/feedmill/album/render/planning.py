"""Works out all that a record's rows hold but their pixels: a crop for each face or whole picture, and each copy."""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

import xxhash
from msgspec.structs import replace

from feedmill.album.inputs.box_columns import item_count
from feedmill.album.inputs.columns import BOXES, LANDMARKS, NUMBERS_PER_BOX
from feedmill.album.inputs.records import BadRecord, Record
from feedmill.album.render.augmentation import Augmentation, CropBounds, augment, whole_picture_bounds
from feedmill.album.render.decoding import JPEG_REDUCTIONS, EncodedPicture
from feedmill.album.render.face_choice import gives_face_rows, is_face_without_box
from feedmill.album.render.geometry import UPRIGHT, Affine, Box, Frame, View
from feedmill.album.render.labels import Labels
from feedmill.album.render.pillow_internals import MAX_PIXELS
from feedmill.album.render.pillow_resize import memory_to_resize
from feedmill.album.render.views import aligned_view, face_view, opencv_shift, picture_view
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
    #: Whether it is to have the very pixels of a library that resizes with Pillow.
    uses_pillow: bool = False


class PlannedRecord(NamedTuple):
    """A record that has been read and checked, but not decoded."""

    picture: EncodedPicture
    #: The frame that the crops' views lie in.
    frame: Frame
    crops: list[Crop]
    #: Is equal for records that have the same picture and labels, whatever their ids and file names.
    content_hash: int
    #: That of the picture's file alone.
    picture_hash: int
    #: What was left out or left undone, by the name of its statistic.
    counts: dict[str, int]

    def memory_to_render(self) -> int:
        """Return about how many bytes rendering needs, beside those of the rows' pictures."""
        needed = self.picture.memory_to_decode(min(crop.reduction for crop in self.crops))
        if self.crops[0].uses_pillow:
            needed += memory_to_resize(self.frame, self.crops[0].view)
        return needed


class _Subject(NamedTuple):
    """What a set of copies shows: one face, or the whole picture."""

    face: int | None
    plain_view: View
    bounds: CropBounds
    augmentation: Augmentation
    is_aligned: bool = False


def row_columns(settings: AlbumSettings, record_columns: Iterable[str]) -> list[str]:
    """Return a row's columns in order, given those that the records have."""
    columns = ["id", "copy"] if settings.image_format == "none" else ["id", "image", "copy"]
    if settings.faces or settings.align:
        columns.append("face")
    columns += record_columns if settings.columns is None else settings.columns
    if not settings.fix_orientation:
        columns.append("orientation")
    columns += ["transform", "original_size"]
    return list(dict.fromkeys(columns))


def plain_reduction(view: View) -> int:
    """Return how many times smaller a photo may be decoded for its plain view."""
    return _largest_reduction(view.steps, _REDUCTION_MARGIN)


def copy_reduction(steps: Iterable[float], of_plain: int) -> int:
    """Return the same for an augmented copy with these steps. It may need more detail than the plain view."""
    return min(of_plain, _largest_reduction(steps, margin=1))


def _largest_reduction(steps: Iterable[float], margin: float) -> int:
    """Return the most that a photo can be reduced by, and still have ``margin`` pixels for each of a view's."""
    spare_resolution = min(steps) / margin
    for reduction in JPEG_REDUCTIONS:
        if reduction <= spare_resolution:
            return reduction
    return 1


@lru_cache(_CACHED_GEOMETRIES)
def _boxes_to_output(box_frame: Frame, frame: Frame, view: View) -> Affine:
    """Return the map from the points that a record gives to those of a view's picture."""
    return box_frame.map_to(frame).then(view.to_frame.inverse())


class RecordPlanner:
    """Plans records by one set of settings. It is safe on threads.

    :param box_columns: As in ``AlbumBoxes``.
    """

    def __init__(self, settings: AlbumSettings, box_columns: Sequence[str] = ()) -> None:
        self._settings = settings
        self._face_settings = replace(settings, faces=True, align=False) if settings.align else settings
        self._box_columns = box_columns
        self._resize = parse_sides(settings.resize)
        self._crop = parse_sides(settings.crop)
        # Beside whole photos, resize is theirs.
        self._face_sides = self._crop if settings.align else self._resize or self._crop
        view_of_size = partial(
            picture_view, resize=self._resize, crop=self._crop, letterbox=settings.letterbox, rounding=settings.rounding
        )
        self._picture_view = lru_cache(_CACHED_GEOMETRIES)(view_of_size)

    def plan(self, record: Record) -> PlannedRecord:
        """Read a record's files and plan its rows, or raise BadRecord."""
        settings = self._face_settings if gives_face_rows(record, self._settings) else self._settings
        values = record.read_values()
        content = record.read_picture()
        picture = EncodedPicture(content, settings.fix_colours)
        frame = Frame(picture.size, picture.orientation if settings.fix_orientation else UPRIGHT)
        box_frame = self._box_frame(record, picture)
        orientation = _ORIENTATION_APPLIED if settings.fix_orientation else picture.orientation

        labels = None
        if settings.faces or values.get(BOXES) is not None or values.get(LANDMARKS) is not None:
            labels = Labels(values, box_frame.size, settings, record.box_layout, self._box_columns)
        if labels and settings.faces:
            subjects = self._face_subjects(labels, box_frame.map_to(frame))
        elif labels and is_face_without_box(record, self._settings):
            subjects = [self._face_without_box(labels, box_frame.map_to(frame)) or self._whole_picture(frame)]
        else:
            subjects = [self._whole_picture(frame)]

        rows = []
        for subject, copy, view in self._views(record, subjects):
            transform = _boxes_to_output(box_frame, frame, view)
            row = labels.moved_values(transform, view.size, subject.face) if labels else dict(values)
            if subject.face is not None and not row[BOXES]:
                continue  # This copy has lost the face that it was to show.
            row["id"] = record.id
            row["copy"] = copy
            row["face"] = subject.face
            row["orientation"] = orientation
            row["transform"] = transform.matrix
            row["original_size"] = list(box_frame.size)
            if subject.is_aligned:
                # Face models are trained on the pixels that OpenCV gives for this transform.
                view = view._replace(centre=view.centre + opencv_shift(subject.plain_view))
            rows.append((view, row))

        crops = _with_reductions(rows)
        if settings.rounding != "mindspore" and not settings.faces and not subjects[0].is_aligned:
            crops[0] = crops[0]._replace(reduction=1, uses_pillow=True)
        picture_hash = xxhash.xxh3_64_intdigest(content)
        content_hash = xxhash.xxh3_64_intdigest(ascii(values.get("label")).encode(), picture_hash)
        counts = self._count(len(labels.boxes) if labels else 0, subjects, crops)
        return PlannedRecord(picture, frame, crops, content_hash, picture_hash, counts)

    def _box_frame(self, record: Record, picture: EncodedPicture) -> Frame:
        """Return the frame that a record's boxes were drawn in. The size that its annotation states can overrule."""
        displayed = Frame(picture.size, picture.orientation)
        stored = Frame(picture.size, UPRIGHT)
        frames = (displayed, stored) if self._settings.box_frame == "displayed" else (stored, displayed)
        if record.stated_size is None:
            return frames[0]
        for frame in frames:
            if frame.size == record.stated_size:
                return frame
        stated_width, stated_height = record.stated_size
        width, height = frames[0].size
        raise BadRecord(f"its annotation is for {stated_width}x{stated_height}, but the picture is {width}x{height}")

    def _views(self, record: Record, subjects: list[_Subject]) -> Iterator[tuple[_Subject, int, View]]:
        """Yield each row's subject, its copy's number and its view."""
        for subject in subjects:
            yield subject, 0, subject.plain_view
            for copy in range(1, self._settings.copies):
                key = record.id, subject.face, copy
                yield subject, copy, augment(subject.plain_view, subject.bounds, subject.augmentation, key)

    def _count(self, box_count: int, subjects: list[_Subject], crops: list[Crop]) -> dict[str, int]:
        """Return a record's share of the statistics."""
        kept_boxes = sum(item_count(crop.values.get(BOXES)) for crop in crops) // NUMBERS_PER_BOX
        counts = {"removed_faces": box_count * self._settings.copies - kept_boxes}
        if self._settings.faces or self._settings.align:
            counts["photos_without_faces"] = 0 if crops else 1
            counts["unaligned_faces"] = len([subject for subject in subjects if not subject.is_aligned])
        return counts

    def _whole_picture(self, frame: Frame) -> _Subject:
        view = self._picture_view(frame.size)
        width, height = view.size
        if width * height > MAX_PIXELS or max(width, height) > _MAX_JPEG_SIDE:
            raise BadRecord(f"the picture would come out as {width}x{height}, which is too large. Set crop")
        bounds = whole_picture_bounds(frame.size, view)
        return _Subject(None, view, bounds, Augmentation.of(self._settings, is_aligned=False))

    def _face_subjects(self, labels: Labels, to_frame: Affine) -> list[_Subject]:
        subjects = []
        for face, box in enumerate(labels.boxes):
            if box is None or _short_side(box) < self._settings.min_box_size:
                continue
            corners = to_frame(box[0]), to_frame(box[1])
            subjects.append(self._face_subject(face, corners, labels.landmarks.moved_points([face], to_frame)))
        return subjects

    def _face_without_box(self, labels: Labels, to_frame: Affine) -> _Subject | None:
        """Return the face that a record's five landmarks describe, or None if they cannot be aligned."""
        landmarks = labels.landmarks.moved_points([0], to_frame)
        xs = [point.real for point in landmarks if point is not None]
        ys = [point.imag for point in landmarks if point is not None]
        if not xs:
            return None
        subject = self._face_subject(None, (complex(min(xs), min(ys)), complex(max(xs), max(ys))), landmarks)
        return subject if subject.is_aligned else None

    def _face_subject(self, face: int | None, corners: Box, landmarks: list[complex | None]) -> _Subject:
        settings = self._settings
        resized = as_rectangle(self._face_sides)
        cropped = as_rectangle(self._crop or self._resize)
        unaligned = face_view(corners, resized, settings.face_margin)
        aligned = aligned_view(unaligned, landmarks, settings.face_margin)
        is_aligned = aligned is not None
        augmentation = Augmentation.of(settings, is_aligned)
        # A face fills its picture, so copies zoom out as far as they zoom in: by the root of the least side.
        zoom_out = augmentation.min_area**-0.25
        bounds = zoom_out * max(cropped[0], resized[0]), zoom_out * max(cropped[1], resized[1])
        view = (aligned or unaligned)._replace(size=cropped)
        return _Subject(face, view, bounds, augmentation, is_aligned)


def _short_side(box: Box) -> float:
    extent = box[1] - box[0]
    return min(extent.real, extent.imag)


def _with_reductions(rows: list[tuple[View, dict[str, Any]]]) -> list[Crop]:
    """Choose how small the photo is decoded for each row.

    The plain copies alone choose the shared reduction, as their pixels must not depend on the other copies.
    Only a copy that zooms in beyond that detail is decoded apart.
    """
    plain_reductions = [plain_reduction(view) for view, values in rows if values["copy"] == 0]
    shared = min(plain_reductions, default=1)
    return [Crop(view, copy_reduction(view.steps, shared), values) for view, values in rows]
