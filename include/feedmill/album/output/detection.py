"""Lets ``annotate`` find the faces in whole photos, so that ``faces=True`` can cut them out in the same job."""

from typing import Any

from msgspec.structs import replace

from feedmill.album.inputs.box_columns import box_columns_of, item_count
from feedmill.album.inputs.columns import BOXES, EMBEDDING, FACE_COUNT, POINT_COLUMNS
from feedmill.album.inputs.records import BadRecord, BoxLayout, Record
from feedmill.album.output.annotation import Annotator
from feedmill.album.output.budget import PHOTOS_PER_DETECTION, RenderBudget
from feedmill.album.render.planning import RecordPlanner
from feedmill.album.render.renderer import Renderer
from feedmill.album.settings import AlbumSettings
from feedmill.compute.arrays import Array
from feedmill.core.workers import Workers
from feedmill.errors import SettingsError, setting
from feedmill.sources.bad_rows import BadRow


class FaceDetector:
    """Gives records the boxes that ``annotate`` finds in their photos. Use it from one thread.

    :param box_columns: As in ``AlbumBoxes``.
    """

    def __init__(
        self,
        settings: AlbumSettings,
        annotator: Annotator,
        box_columns: tuple[str, ...],
        workers: Workers,
        budget: RenderBudget,
    ) -> None:
        self._settings = settings
        self._annotator = annotator
        self._box_columns = box_columns
        self._workers = workers
        self._budget = budget
        # The settings of the pixels describe the faces' rows. A photo comes whole, in the frame of its boxes.
        photo_settings = AlbumSettings(
            source=settings.source,
            background=settings.background,
            fix_colours=settings.fix_colours,
            fix_orientation=settings.box_frame == "displayed",
        )
        self._planner = RecordPlanner(photo_settings)
        self._renderer = Renderer(photo_settings)

    def with_faces(self, records: list[Record]) -> list[Record]:
        """Return a batch's records with the function's columns, or with the error of a photo that cannot be decoded."""
        found = list(records)
        photos = {}
        for position, photo in enumerate(self._workers.map(self._decode, records)):
            if isinstance(photo, BadRow):
                found[position] = replace(records[position], error=photo)
            else:
                photos[position] = photo
        if not photos:
            return found

        first_record = records[next(iter(photos))]
        is_first_answer = not self._annotator.types
        answer = self._annotator.call(list(photos.values()), first_record.id)
        self._check_columns(answer.schema.names)
        for position, values in zip(photos, answer.to_pylist(), strict=True):
            found[position] = self._with_values(records[position], values)
        if is_first_answer and not any(answer[BOXES].to_pylist()):
            self._annotator.forget_columns()  # Empty lists do not show their types, and give no row.
        return found

    def _decode(self, record: Record) -> Array | BadRow:
        if record.error:
            return record.error
        try:
            planned = self._planner.plan(replace(record, values={}, array_files={}, stated_size=None))
            photo_bytes = self._renderer.spec.byte_count(planned.frame.size)
            # The function gets a copy of the batch.
            needed_bytes = planned.memory_to_render() + 2 * PHOTOS_PER_DETECTION * photo_bytes
            with self._budget.decoding(needed_bytes, record.id):
                return self._renderer.render(planned)[0]
        except BadRecord as error:
            return record.as_bad_row(error)

    def _check_columns(self, columns: list[str]) -> None:
        if BOXES not in columns:
            raise SettingsError(
                f"annotate got whole photos to find the faces in, but returned no {BOXES}. "
                f"To give it the faces instead, the records need boxes, and {setting('annotate_on', 'faces')}."
            )
        if EMBEDDING in columns:
            raise SettingsError(f"{EMBEDDING} is a whole photo's. Return a vector for each face as _faceEmbeddings.")

    def _with_values(self, record: Record, found: dict[str, Any]) -> Record:
        """Return a record with the function's values in place of its own boxes, and of all that described those."""
        replaced = {*found, FACE_COUNT, *box_columns_of(record, self._box_columns)}
        values = {column: value for column, value in record.values.items() if column not in replaced}
        array_files = {column: file for column, file in record.array_files.items() if column not in replaced}
        assert self._settings.box_format
        layout = BoxLayout(self._settings.box_format, tuple(column for column in found if _is_per_box(column, found)))
        return replace(record, values=values | found, array_files=array_files, box_layout=layout, stated_size=None)


def _is_per_box(column: str, found: dict[str, Any]) -> bool:
    """Every list that a detector returns has values for each box. Points are moved, and so are not among them."""
    return column not in POINT_COLUMNS and item_count(found[column]) > 0
