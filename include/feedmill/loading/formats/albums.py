"""An album's rows: pictures with labels, boxes, landmarks and any other columns."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from feedmill.album.inputs.columns import BOXES, FACE_COUNT, LANDMARK_VISIBILITY, LANDMARKS, NUMBERS_PER_BOX
from feedmill.album.inputs.records import BoxLayout
from feedmill.album.render.decoding import RawPicture
from feedmill.album.render.geometry import Affine, Size, View
from feedmill.album.render.labels import Labels
from feedmill.album.settings import Normalisation
from feedmill.compute.arrays import Int64Array
from feedmill.core.workers import Workers
from feedmill.errors import DataError, SettingsError
from feedmill.loading.batches import Batch
from feedmill.loading.dataset import Dataset
from feedmill.loading.files import Block, BlockFile
from feedmill.loading.formats.album_columns import ColumnForm, form_of
from feedmill.loading.formats.album_labels import LabelNumbers, labels_in
from feedmill.loading.formats.album_parts import read_rows, read_schema
from feedmill.loading.formats.picture_settings import picture_settings
from feedmill.loading.formats.pictures import PictureBatcher, StoredRow
from feedmill.loading.formats.splits import open_split
from feedmill.loading.row_format import BatchRows, RowFormat
from feedmill.loading.settings import LoaderSettings
from feedmill.runtime.training_set.meaning import augmentation_of
from feedmill.sources.values.arrow_numpy import numpy_view
from feedmill.store.artifact import Artifact

#: The details that say how an album's rows are written. Albums that share an epoch must agree in them.
_FORM = ("mean", "std", "layout", "box_format", "mirrored_landmarks")
#: The columns that every batch has if the album has them, with their names there and the shape of one item.
_POINT_COLUMNS = {
    BOXES: ("boxes", ColumnForm(np.dtype(np.float32), (-1, NUMBERS_PER_BOX))),
    LANDMARKS: ("landmarks", ColumnForm(np.dtype(np.float32), (-1, 2))),
    LANDMARK_VISIBILITY: ("landmark_visibility", ColumnForm(np.dtype(np.int32), (-1,))),
}


class AlbumRows(RowFormat[list[StoredRow]]):
    """The rows of some albums.

    :param classes: The labels' names, in the order of the numbers that they are to have.
    :param columns: Further columns to give.
    """

    def __init__(
        self,
        albums: list[Artifact],
        dataset: Dataset,
        settings: LoaderSettings,
        classes: Sequence[str] | None = None,
        columns: Sequence[str] = (),
        **pictures: Any,
    ) -> None:
        if applied := pictures.keys() & {"fix_orientation", "fix_colours", "background"}:
            raise SettingsError(
                f"Loader: an album's pictures no longer have what {min(applied)} needs. Give it to the job."
            )
        self._form = _common_form(albums)
        made_with = albums[0].manifest.settings
        defaults = {name: made_with[name] for name in ("min_visibility", "min_box_size") if name in made_with}
        chosen = picture_settings(pictures, defaults | self._form | augmentation_of(albums))
        self._settings = chosen.album
        self._keeps_boxes = pictures.keys().isdisjoint(["box_format", "min_box_size"])

        other_split = open_split(albums, "holdout" if settings.split == "train" else "train", settings.threads)
        self._number_labels(albums, dataset, other_split, settings, classes)
        self._are_faces = all(album.manifest.settings.get("faces") for album in albums)
        boxes_have_labels = any(album.details.get("boxes_have_labels") for album in albums) and not self._are_faces
        most_labels = max(file.index.most_labels for file in dataset.files + other_split.files)
        self._has_label_lists = boxes_have_labels or most_labels > 1

        types = _column_types(dataset.files + other_split.files)
        self._columns = {name: column for name, column in _POINT_COLUMNS.items() if name in types}
        self._has_points = bool(self._columns)
        self._columns |= _chosen_columns(columns, types)
        box_columns = {name for album in albums for name in album.details.get("box_columns", ())}
        if not self._has_label_lists:
            box_columns.discard("label")
        self._box_columns = sorted(box_columns)

        ragged = [key for key, form in self._columns.values() if form.is_ragged]
        if self._has_label_lists:
            ragged.append("label")
        self._batcher = PictureBatcher(chosen, settings.seed, ragged)

    def decode(self, block: Block, data: pa.Buffer, order: Int64Array) -> list[StoredRow]:
        names = list(dict.fromkeys(["label", FACE_COUNT, *self._columns]))
        rows = read_rows(block, data, ["image", *names])
        pictures = self._pictures(rows["image"])
        values = rows.drop_columns("image").to_pylist() or [{} for _ in pictures]
        return [StoredRow(pictures[row], values[row]) for row in order.tolist()]

    def collate(self, rows: BatchRows) -> Batch:
        if self._has_points:
            return self._batcher.collate(rows.each(), rows, self._moved_fields)
        return self._batcher.collate(
            (StoredRow(picture, self._fields(values)) for picture, values in rows.each()), rows
        )

    def cardinalities(self) -> dict[str, int]:
        return {"label": len(self.classes)} if self.classes else {}

    def _number_labels(
        self,
        albums: list[Artifact],
        dataset: Dataset,
        other_split: Dataset,
        settings: LoaderSettings,
        classes: Sequence[str] | None,
    ) -> None:
        """Number the labels of both splits, so that their Loaders agree."""
        training, holdout = (dataset, other_split) if settings.split == "train" else (other_split, dataset)
        if (albums[0].details.get("holdout") or {}).get("by") == "label":
            self._numbers = LabelNumbers(labels_in(training.files), labels_in(holdout.files), classes)
        else:
            self._numbers = LabelNumbers(labels_in(training.files + holdout.files), set(), classes)
        self.classes = self._numbers.classes or None
        self.holdout_classes = self._numbers.holdout_classes or None

    def _pictures(self, column: pa.Array) -> list[bytes | RawPicture]:
        if not isinstance(column.type, pa.FixedShapeTensorType):
            return column.to_pylist()
        pixels = numpy_view(column.storage.flatten()).reshape(-1, *column.type.shape)
        form = self._form
        normalisation = None if form["mean"] is None else Normalisation(form["mean"], form["std"])
        return [RawPicture(picture, form["layout"] == "chw", normalisation) for picture in pixels]

    def _moved_fields(self, values: dict[str, Any], size: Size, view: View) -> dict[str, Any]:
        """Return a row's fields for a new picture, without the boxes that it shows too little of."""
        transform = view.to_frame.inverse()
        if self._keeps_boxes and size == view.size and transform == Affine():
            return self._fields(values)
        stored_format = self._form["box_format"]
        layout = BoxLayout(stored_format, ()) if stored_format else None
        declared = [name for name in self._box_columns if name in values]
        labels = Labels(values, size, self._settings, layout, declared)
        moved = labels.moved_values(transform, view.size, only_face=0 if self._are_faces else None)
        return self._fields(moved)

    def _fields(self, values: dict[str, Any]) -> dict[str, Any]:
        """Return a row's values as a batch has them."""
        fields = {key: form.convert(values.get(name)) for name, (key, form) in self._columns.items()}
        if self._has_label_lists:
            fields["label"] = self._numbers.of_each(values.get("label"))
        elif self.classes or self.holdout_classes:
            fields["label"] = self._numbers.of_picture(values.get("label"))
        return fields


def _common_form(albums: list[Artifact]) -> dict[str, Any]:
    """Return how the albums' rows are written, or raise DataError if they differ in that or have no pictures."""
    form = {name: albums[0].details.get(name) for name in _FORM}
    for album in albums:
        if album.details["image_format"] == "none":
            raise DataError(f'{album} was made with image_format="none", so it has no pictures. Read it with pyarrow.')
        for name, value in form.items():
            if album.details.get(name) != value:
                raise DataError(f"{albums[0]} and {album} cannot be mixed: they were made with another {name}.")
    return form


def _column_types(files: list[BlockFile]) -> dict[str, pa.DataType]:
    """Return the type of each column that any of the albums has."""
    one_of_each_album = {file.artifact.uri: file for file in files}.values()
    with Workers(1) as workers:
        return {field.name: field.type for schema in workers.map_io(read_schema, one_of_each_album) for field in schema}


def _chosen_columns(names: Sequence[str], types: dict[str, pa.DataType]) -> dict[str, tuple[str, ColumnForm]]:
    # transform would speak of the stored picture, and the others are in every batch.
    offered = [name for name in types if name not in ("transform", "image", "label", *_POINT_COLUMNS)]
    if isinstance(names, str) or not set(names) <= set(offered):
        raise SettingsError(f"Loader: columns is a list of further columns to give, out of {offered}, not {names!r}.")
    return {name: (name, form_of(types[name])) for name in names}
