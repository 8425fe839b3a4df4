"""The columns of an album's artifact, and the size of its pictures."""

from collections.abc import Iterable

import pyarrow as pa

from feedmill.album.inputs.columns import ADDED_TYPES, STANDARD_TYPES, ColumnTypes, invalid_positions
from feedmill.album.inputs.records import BadRecord, Record
from feedmill.album.render.geometry import Size
from feedmill.album.render.image_spec import ImageSpec
from feedmill.album.render.planning import RecordPlanner, row_columns
from feedmill.album.settings import AlbumSettings
from feedmill.core.workers import Workers
from feedmill.errors import SettingsError
from feedmill.sources.bad_rows import BadRow


def check_records(records: list[Record], types: ColumnTypes) -> list[BadRow | None]:
    """Return for each record the error that loading it found, or its first value of a wrong type, or None."""
    errors = [record.error for record in records]
    for column, column_type in types.items():
        values = [record.id if column == "id" else record.values.get(column) for record in records]
        for position in invalid_positions(values, column_type):
            if errors[position] is None:
                error = BadRecord(f"expected {column_type} in {column}", ascii(values[position]))
                errors[position] = records[position].as_bad_row(error)
    return errors


def first_row_size(records: Iterable[Record], types: ColumnTypes, settings: AlbumSettings, workers: Workers) -> Size:
    """Return the size that the first good record's picture comes out in."""
    fixed_size = ImageSpec.of(settings).size
    if fixed_size:
        return fixed_size
    planner = RecordPlanner(settings)
    for record in records:
        workers.raise_if_cancelled()
        if check_records([record], types) != [None]:
            continue
        try:
            return planner.plan(record).crops[0].view.size
        except BadRecord:
            continue
    return 1, 1  # Every record is bad, and rendering will name them.


def row_schema(record_types: ColumnTypes, settings: AlbumSettings, size: Size) -> pa.Schema:
    """Return the schema of the rows, before ``annotate`` adds to it. Raw pixels all have that size."""
    image_type = pa.binary()
    if settings.image_format == "raw":
        spec = ImageSpec.of(settings)
        image_type = pa.fixed_shape_tensor(pa.from_numpy_dtype(spec.dtype), spec.shape(size))
    types = {**STANDARD_TYPES, **record_types, **ADDED_TYPES, "image": image_type, "orientation": pa.int32()}

    columns = row_columns(settings, record_types)
    for column in [*columns, *filter(settings.keeps, settings.box_columns or ())]:
        if column not in types:
            raise SettingsError(f"No record has a column {column!r}.")
    return pa.schema({column: types[column] for column in columns})
