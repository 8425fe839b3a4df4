"""Reads the rows of album artifacts as records, so that one step can follow another."""

from collections.abc import Iterator
from functools import cached_property, partial
from typing import Any

import pyarrow as pa
from msgspec.structs import replace

from feedmill.album.inputs.album_files import AlbumFiles
from feedmill.album.inputs.box_columns import BoxColumnFinder, item_count
from feedmill.album.inputs.columns import ADDED_TYPES, BOXES, NUMBERS_PER_BOX, ColumnTypes
from feedmill.album.inputs.entries import Dataset, Description, Entry
from feedmill.album.inputs.formats.table_rows import Row, binary_rows
from feedmill.album.inputs.formats.tables import cell_bytes, plain_types
from feedmill.album.inputs.records import BadRecord, BoxLayout, Embedded, Record
from feedmill.album.inputs.splits import OTHER, SPLIT, SplitChoice
from feedmill.errors import DataError, SettingsError
from feedmill.runtime.training_set.holdout import in_holdout
from feedmill.sources.files import InputFile
from feedmill.sources.reading_log import Form
from feedmill.sources.tables import read_schema
from feedmill.store.artifact import Artifact

# The values of ``orientation`` that leave nothing to be applied.
_UPRIGHT = (None, 0, 1)
#: The split of the rows that the artifact holds out.
_HOLDOUT = "holdout"


class AlbumArtifacts(Dataset):
    """A record for each plain row. Augmented copies are left out, as the next step can make its own."""

    def __init__(self, files: AlbumFiles, splits: SplitChoice) -> None:
        self._files = files
        self._splits = splits
        self._schemas: list[pa.Schema] = []
        for artifact in files.artifacts.values():
            _require_pictures(artifact)
        for name in files.names:
            if files.path_of(name) not in files.artifacts:
                raise SettingsError(
                    f"A source with an album artifact may have only those, and not {files.url_of(name)}."
                )

    def entries(self) -> Iterator[Entry]:
        for path, artifact in self._files.artifacts.items():
            yield from self._entries_of(self._files.at(path), artifact)
        self._splits.raise_if_missing()

    def form(self) -> Form:
        return Form("album artifact", columns=(("id", "id"), ("image", "picture"), ("label", "label")))

    def column_types(self) -> ColumnTypes:
        return plain_types(self._schemas)

    @cached_property
    def _box_columns(self) -> tuple[str, ...]:
        """The columns that have values for each box, by a pass over all rows."""
        finder = BoxColumnFinder(self._files.settings)
        for file in map(self._files.at, self._files.artifacts):
            for _, fields in _rows_of(file):
                finder.add(Record(fields["id"], file, values=_own_columns(fields)))
        return finder.result().columns

    def _entries_of(self, file: InputFile, artifact: Artifact) -> Iterator[Entry]:
        schema = read_schema(file)
        if schema not in self._schemas:
            self._schemas.append(schema)
        image_type = schema.field("image").type
        is_raw = isinstance(image_type, pa.FixedShapeTensorType)
        size = image_type.storage_type.list_size if is_raw else cell_bytes(file)
        is_held_out = file.path.endswith(in_holdout(file.name))
        usual_split = "train" if artifact.details.get("holdout") else OTHER
        part_name = in_holdout(file.name) if is_held_out else file.name
        # A part that a new version has taken over is the same file under another path.
        checksum = next(part.xxh3 for part in artifact.manifest.files if part.path == part_name)
        box_format = artifact.details["box_format"]
        twins = artifact.details.get("mirrored_landmarks")
        layout = None
        if box_format:
            layout = BoxLayout(box_format, self._box_columns, None if twins is None else tuple(twins))

        for row, fields in _rows_of(file):
            split = _HOLDOUT if is_held_out else fields.get(SPLIT) or usual_split
            if fields["copy"]:
                self._files.reading.skip("augmented copies", 1, file.url)
            elif not self._splits.choose([split]):
                self._files.reading.skip("rows of other splits", 1, file.url)
            else:
                face = fields.get("face")
                record_id = fields["id"] if face is None else f"{fields['id']}#{face}"
                picture = Embedded(row.position, size, "image", row.row_group)
                yield Entry(record_id, file, partial(_describe, fields, picture, layout, checksum), row.line, split)


def _require_pictures(artifact: Artifact) -> None:
    details = artifact.expect("album").details
    if details["image_format"] == "none":
        raise DataError(f'{artifact} holds no pictures. Make it with another image_format than "none".')
    if details["mean"] is not None or details["layout"] != "hwc":
        raise DataError(f'{artifact} holds tensors for a model. Leave mean, std and layout="chw" to the last step.')


def _rows_of(file: InputFile) -> Iterator[tuple[Row, dict[str, Any]]]:
    for row in binary_rows(file, [name for name in read_schema(file).names if name != "image"]):
        assert isinstance(row.fields, dict)
        yield row, row.fields


def _own_columns(row: dict[str, Any]) -> dict[str, Any]:
    return {column: value for column, value in row.items() if column not in ADDED_TYPES}


def _describe(
    row: dict[str, Any], picture: Embedded, layout: BoxLayout | None, checksum: str, _: InputFile
) -> Description:
    if row.get("orientation") not in _UPRIGHT:
        raise BadRecord("its picture is still to be turned upright. Make the artifact with fix_orientation=True")
    layout = layout and _with_own_labels(layout, row)
    return Description(_own_columns(row), picture, box_layout=layout, picture_identity=checksum)


def _with_own_labels(layout: BoxLayout, row: dict[str, Any]) -> BoxLayout:
    """Give a row's labels to its boxes if there is one for each. A lone label goes by the rest of the album."""
    label_count = item_count(row.get("label"))
    has_one_for_each = label_count * NUMBERS_PER_BOX == item_count(row.get(BOXES))
    columns = [column for column in layout.columns if column != "label"]
    if has_one_for_each and (label_count > 1 or "label" in layout.columns):
        columns.append("label")
    return replace(layout, columns=tuple(columns))
