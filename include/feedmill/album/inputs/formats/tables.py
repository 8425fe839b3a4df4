"""Reads a table with a row for each picture, which holds the picture's file or its path."""

from collections import Counter
from collections.abc import Iterator
from functools import partial
from itertools import chain, islice
from typing import Any

import pyarrow as pa

from feedmill.album.inputs.album_files import AlbumFiles
from feedmill.album.inputs.columns import STANDARD_TYPES, ColumnTypes
from feedmill.album.inputs.entries import Dataset, Description, Entry
from feedmill.album.inputs.formats.box_rows import corner_columns, join_boxes, stated_size
from feedmill.album.inputs.formats.table_columns import (
    ID_NAMES,
    LABEL_NAMES,
    first_named,
    holds_bytes,
    hugging_face_features,
    name_label_and_boxes,
    path_in,
    picture_column,
    with_class_names,
)
from feedmill.album.inputs.formats.table_rows import Row, binary_rows, text_rows
from feedmill.album.inputs.named_files import NamedFiles
from feedmill.album.inputs.paths import folder_and_parent, joined
from feedmill.album.inputs.records import BadRecord, Embedded, RecordId, fits_int64
from feedmill.album.inputs.splits import RecordSplits, SplitChoice
from feedmill.album.inputs.stale_geometry import left_out_as
from feedmill.runtime.context import Context
from feedmill.sources.clutter import is_picture_name
from feedmill.sources.files import InputFile
from feedmill.sources.formats import PARQUET
from feedmill.sources.partitions import partitions_of
from feedmill.sources.reading_log import Form
from feedmill.sources.tables import TableBytes, read_first_rows

_ROWS_PEEKED_AT = 8
_USUAL_SUFFIXES = (".jpg", ".png", ".jpeg", ".JPG", ".JPEG", ".tif")
_EXACT_FLOATS = 2**53
# What a cell is taken to hold, where its file does not say how many rows it has.
_USUAL_PICTURE_BYTES = 100_000


def plain_types(schemas: list[pa.Schema]) -> ColumnTypes:
    """Return the columns that hold numbers or lists of them, of one type in all files. Python would widen those."""
    types: dict[str, set[pa.DataType]] = {}
    for field in chain.from_iterable(schemas):
        types.setdefault(field.name, set()).add(field.type)
    agreed = {name: next(iter(found)) for name, found in types.items() if len(found) == 1}
    return {name: found for name, found in agreed.items() if _holds_numbers(found) and name not in STANDARD_TYPES}


def _holds_numbers(data_type: pa.DataType) -> bool:
    if isinstance(data_type, pa.ListType | pa.FixedSizeListType):
        return _holds_numbers(data_type.value_type)
    return pa.types.is_integer(data_type) or data_type in (pa.float32(), pa.float64())


def cell_bytes(file: InputFile) -> int:
    """Estimate the size of a table's pictures."""
    if file.format is not PARQUET:
        return _USUAL_PICTURE_BYTES
    with TableBytes(file).open_parquet("peek") as parquet:
        return file.size // max(parquet.metadata.num_rows, 1) + 1


def _picture_folders(table: InputFile) -> list[str]:
    """Return where relative paths may start. Kaggle keeps the pictures of ``train.csv`` in ``train_images``."""
    folder, parent = folder_and_parent(table)
    stem = table.name.partition(".")[0]
    return [folder, parent, *(joined(table.fs, folder, name) for name in ("images", stem, f"{stem}_images"))]


class Tables(Dataset):
    """The rows of some tables, in the order of their files."""

    lists_pictures = True

    def __init__(self, files: AlbumFiles, splits: SplitChoice, names: list[str], context: Context) -> None:
        self._files = files
        self._splits = splits
        self._context = context
        self._record_splits = RecordSplits(files, splits, names)
        self._schemas: list[pa.Schema] = []
        self._named_classes: set[str] = set()
        self._roles: tuple[tuple[str, str], ...] = ()

    def entries(self) -> Iterator[Entry]:
        for name, file_split in self._record_splits.by_name.items():
            table = _Table(self._files, name, self._context)
            self._note(table)
            for row in table.rows():
                split: str | None = file_split
                if not isinstance(row.fields, BadRecord):
                    split = self._record_splits.take(name, row.fields, table.picture_path(row.fields) or "")
                if split:
                    yield Entry(table.id_of(row), table.file, partial(table.describe, row), row.line, split)
        self._splits.raise_if_missing()

    def form(self) -> Form:
        return Form("table", columns=self._roles)

    def column_types(self) -> ColumnTypes:
        return {name: found for name, found in plain_types(self._schemas).items() if name not in self._named_classes}

    def _note(self, table: "_Table") -> None:
        if table.schema and table.schema not in self._schemas:
            self._schemas.append(table.schema)
        self._named_classes.update(name for name, feature in table.features.items() if "'names'" in str(feature))
        self._roles = self._roles or table.roles


class _Table:
    """One file, and the roles of its columns."""

    def __init__(self, files: AlbumFiles, name: str, context: Context) -> None:
        self.file = files.as_text(files.named(name))
        self._name = name
        self._context = context
        self._box_format = files.settings.box_format
        self._partitions = partitions_of(name)
        self._named_files = NamedFiles(files)
        self._folders = _picture_folders(self.file)
        self.schema: pa.Schema | None = None
        self.features: dict[str, Any] = {}
        if self.file.is_table:
            first = read_first_rows(self.file, _ROWS_PEEKED_AT)
            self.schema = first.schema
            self.features = hugging_face_features(first.schema)
            first_rows = first.to_pylist()
        else:
            rows = text_rows(self.file, context)
            peeked = list(islice(rows, _ROWS_PEEKED_AT))
            # The first pass over the file goes on from here.
            self._peeked_rows = [chain(peeked, rows)]
            first_rows = [row.fields for row in peeked if isinstance(row.fields, dict)]

        self._names = list(dict.fromkeys(column for row in first_rows for column in row))
        self._picture = picture_column(first_rows, self.file.url, self._is_picture_stem) if first_rows else ""
        self._id = first_named(self._names, ID_NAMES)
        #: The columns with pictures' files. All but one are masks, depth maps and the like.
        self._binary = [column for column in self._names if any(holds_bytes(row.get(column)) for row in first_rows)]
        self._cell_bytes = cell_bytes(self.file) if self._binary else 0
        self._corners = [] if self._binary else corner_columns(self._names)
        self._has_row_for_each_box = bool(self._corners)

    @property
    def roles(self) -> tuple[tuple[str, str], ...]:
        label = first_named(self._names, LABEL_NAMES)
        id_name = self._id or ("row" if self._binary else self._picture)
        return (id_name, "id"), (self._picture, "picture"), *([(label, "label")] if label else [])

    def rows(self) -> Iterator[Row]:
        """Yield a row for each picture."""
        if self._has_row_for_each_box:
            return join_boxes(self._read_rows, self._picture, self._corners, self.file.url)
        return self._read_rows()

    def _read_rows(self) -> Iterator[Row]:
        if self.schema is None:
            return self._peeked_rows.pop() if self._peeked_rows else text_rows(self.file, self._context)
        columns = [name for name in self._names if name not in self._binary and name not in self.file.partitions]
        return binary_rows(self.file, columns) if self._names else iter(())

    def picture_path(self, fields: dict[str, Any]) -> str | None:
        return path_in(fields.get(self._picture))

    def _is_picture_stem(self, stem: str) -> bool:
        return self._find_by_stem(stem) is not None

    def _find_by_stem(self, stem: str) -> InputFile | None:
        found = (self._named_files.find(stem + suffix, self._folders) for suffix in _USUAL_SUFFIXES)
        return next(filter(None, found), None)

    def _named_picture(self, cell: Any) -> InputFile | str | None:
        """Return a cell's path, or the picture that it names without a suffix."""
        path = str(cell) if type(cell) is int else path_in(cell)
        if path is None or is_picture_name(path):
            return path
        return self._named_files.find(path, self._folders) or self._find_by_stem(path) or path

    def id_of(self, row: Row) -> RecordId:
        """Return a row's own id, or else its picture's path, or else its place."""
        place = f"{self._name}:{row.line}"
        if isinstance(row.fields, BadRecord):
            return place
        if self._id is None or self._has_row_for_each_box:
            return self.picture_path(row.fields) or place
        given = row.fields.get(self._id)
        if given is None:
            return place
        if isinstance(given, float) and given.is_integer() and abs(given) < _EXACT_FLOATS:
            return int(given)  # pandas makes floats of a column that has had a gap.
        return given if fits_int64(given) else str(given)

    def describe(self, row: Row, _: InputFile) -> Description:
        if isinstance(row.fields, BadRecord):
            raise row.fields
        fields = self._partitions | (with_class_names(row.fields, self.features) if self.features else row.fields)
        cell = fields.get(self._picture)
        if self._id and fields.pop(self._id, None) is None and not self._has_row_for_each_box:
            raise BadRecord(f"the row has no {self._id}")
        picture: Embedded | InputFile | str | None
        if self._binary:
            picture = Embedded(row.position, self._cell_bytes, self._picture, row.row_group)
        else:
            fields.pop(self._picture, None)
            picture = self._named_picture(cell)
        if picture is None:
            raise BadRecord(f"expected a picture's path in {self._picture}")

        left_out = Counter(left_out_as(column) for column in self._binary if column != self._picture)
        size = stated_size(fields) if self._has_row_for_each_box else None
        layout = name_label_and_boxes(fields, "xyxy" if self._has_row_for_each_box else self._box_format)
        return Description(fields, picture, self._folders, layout, size, left_out)
