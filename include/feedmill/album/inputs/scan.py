"""The one pass over an album's records, which infers their columns and cuts them into parts."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice, pairwise

import msgspec
import pyarrow as pa
import xxhash

from feedmill.album.inputs.album_files import AlbumFiles, SourceKind
from feedmill.album.inputs.box_columns import AlbumBoxes, BoxColumnFinder
from feedmill.album.inputs.columns import (
    ADDED_TYPES,
    BOXES,
    DERIVED_COLUMNS,
    FLOAT_LIST,
    LANDMARKS,
    STANDARD_TYPES,
    ColumnTypes,
    as_list,
    deserialize_schema,
    serialize_schema,
    widen_type,
)
from feedmill.album.inputs.detection import open_dataset
from feedmill.album.inputs.entries import Dataset, Entry
from feedmill.album.inputs.formats.json_records import JsonRecords
from feedmill.album.inputs.loading import RecordLoader
from feedmill.album.inputs.prefetch import REQUESTS_IN_FLIGHT
from feedmill.album.inputs.record_codec import RecordCodec
from feedmill.album.inputs.records import BoxLayout, Record, require_box_format
from feedmill.album.inputs.scanned import ScanWriter
from feedmill.album.inputs.schema import read_schema
from feedmill.album.inputs.selection import Selection, read_exclusions
from feedmill.album.inputs.stale_geometry import is_always_geometry
from feedmill.album.settings import AlbumSettings, BoxFormat
from feedmill.errors import MissingError, SettingsError
from feedmill.runtime.context import Context
from feedmill.sources.clutter import is_picture_name
from feedmill.sources.reading_log import SKIPPED, ReadingLog
from feedmill.store.credentials import without_credentials

_RECORDS_PER_GROUP = 16
# A part has from a quarter of the usual count of records to four times that count.
_PART_SIZE_SPREAD = 4


class AlbumScan(msgspec.Struct):
    """What a scan found. It does not grow with the album, whose records are in exchange files."""

    part_count: int
    #: The records' columns, without ``id``, as a serialized Arrow schema.
    columns: bytes
    has_text_ids: bool
    #: The size of all the records' pictures.
    total_bytes: int
    #: Changes whenever the rows of any record may.
    digest: str
    #: The first part with a record that was found bad before its picture was even opened.
    first_bad_part: int | None
    record_count: int = 0
    #: How many files describe the records.
    file_count: int = 0
    boxes: AlbumBoxes = AlbumBoxes()
    #: How boxes come out: as the setting says, or else as the dataset has them.
    box_format: BoxFormat | None = None
    #: Each landmark's twin in a mirror: as the setting says, or else as in the dataset's ``BoxLayout``.
    mirrored_landmarks: list[int] | None = None
    #: The columns that have values for each box, as the dataset's ``BoxLayout`` says.
    layout_columns: list[str] = []
    source_kind: SourceKind = SourceKind()
    #: How the album was read, and what was skipped.
    reading: ReadingLog = msgspec.field(default_factory=ReadingLog)

    def column_types(self) -> ColumnTypes:
        """Return the type of ``id`` and of each column that the records have."""
        types = {"id": pa.string() if self.has_text_ids else pa.int64()}
        for field in deserialize_schema(self.columns):
            types[field.name] = field.type
        return types


def scan_album(settings: AlbumSettings, context: Context, records_per_part: int) -> AlbumScan:
    """Read a source of any format, add it to the run's inputs, and leave its records in exchange files.

    A scan that chooses no record is no error yet, as a retry of ``write_back`` may have nothing left to do.
    """
    inputs = context.inputs
    schema_source = inputs.get("schema")
    schema = read_schema(schema_source.only_file()) if schema_source else None
    excluded = read_exclusions(settings, context)
    files, splits, dataset = open_dataset(settings, context)
    location = files.location
    if settings.write_back:
        _require_writable(files, dataset)

    selection = Selection(files, splits, excluded)
    loader = RecordLoader(files, schema, dataset.has_clean_fields)
    records = _load_records(files, selection, dataset, loader)
    writer = ScanWriter(context.exchange, RecordCodec(location, context))
    scan = _scan_records(records, schema, dataset, settings, records_per_part, writer)
    if not selection.has_seen_entries:
        raise MissingError(f"There are no records and no pictures at {location.url}.")

    scan.source_kind = location.kind
    scan.reading = _describe_reading(files, dataset, loader, scan)
    scan.reading.skip("records that ids or where leave out", selection.candidates - scan.record_count)
    inputs.add_folder("source", location.url, scan.total_bytes, scan.digest)
    if settings.data_root is not None:
        # The files that were found there are in the scan's digest.
        inputs.add_value("data_root", without_credentials(os.fspath(settings.data_root)))
    return scan


def _require_writable(files: AlbumFiles, dataset: Dataset) -> None:
    """Raise SettingsError unless ``write_back`` can change the album's records."""
    for artifact in files.artifacts.values():
        raise SettingsError(f"write_back would change {artifact}, and an artifact never changes.")
    if not isinstance(dataset, JsonRecords) or not files.location.is_local:
        raise SettingsError("write_back needs an album of <id>.json records on a local or mounted disk.")
    if len(as_list(files.settings.split)) > 1:
        raise SettingsError("write_back takes one split at a time.")


def _load_records(files: AlbumFiles, selection: Selection, dataset: Dataset, loader: RecordLoader) -> Iterator[Record]:
    """Yield the records that the settings choose, in order, and count what they have left out."""

    def load_group(group: list[Entry]) -> list[Record]:
        files.workers.raise_if_cancelled()
        return [record for record in map(loader.load, group) if record]

    unused = set(filter(is_picture_name, files.names)) if dataset.lists_pictures else set()
    for records in files.location.map(files.workers, load_group, _in_groups(selection.entries(dataset))):
        for record in records:
            selection.note_taken(record)
            if unused and record.picture:
                unused.discard(files.name_of(record.picture.path.replace("/./", "/")))
            for what, count in record.left_out.items():
                if count:
                    files.reading.skip(what, count, None if what in files.reading.skipped else record.file.url)
        yield from records
    selection.finish()
    files.skip("pictures that no chosen record names", unused)


def _in_groups(records: Iterable[Entry]) -> Iterator[list[Entry]]:
    remaining = iter(records)
    # The first go one by one, or a small remote album would be fetched by one thread.
    for record in islice(remaining, REQUESTS_IN_FLIGHT):
        yield [record]
    while group := list(islice(remaining, _RECORDS_PER_GROUP)):
        yield group


def _scan_records(
    records: Iterable[Record],
    schema: ColumnTypes | None,
    dataset: Dataset,
    settings: AlbumSettings,
    records_per_part: int,
    writer: ScanWriter,
) -> AlbumScan:
    """Write records of any source to the exchange files that ``ScannedAlbum`` reads, and return what they hold."""
    scan = AlbumScan(part_count=0, columns=b"", has_text_ids=False, total_bytes=0, digest="", first_bad_part=None)
    types = {"label": STANDARD_TYPES["label"], **(schema or {})}
    scan.box_format = settings.box_format
    digest = xxhash.xxh3_128()
    records_by_label: Counter[str] = Counter()
    box_columns = BoxColumnFinder(settings)
    layouts: set[BoxLayout] = set()
    last_path = None
    with writer:
        for part in _cut_into_parts(records, records_per_part):
            good_records = [record for record in part if not record.error]
            if scan.first_bad_part is None and len(good_records) < len(part):
                scan.first_bad_part = scan.part_count
            for record in good_records:
                require_box_format(record, settings)
                box_columns.add(record)
                scan.has_text_ids |= isinstance(record.id, str)
                scan.total_bytes += record.picture_bytes
                if record.box_layout and scan.box_format is None:
                    scan.box_format = record.box_layout.format
            layouts.update(record.box_layout for record in good_records if record.box_layout)
            records_by_label.update(chain.from_iterable(map(_labels_of, good_records)))
            if schema is None:
                _infer_types(good_records, STANDARD_TYPES | dataset.column_types(), types)

            digest.update(writer.write_part(part))
            scan.part_count += 1
            scan.record_count += len(part)
            paths = [last_path, *(record.file.path for record in part)]
            scan.file_count += sum(earlier != later for earlier, later in pairwise(paths))
            last_path = paths[-1]
        writer.write_classes(records_by_label)

    scan.columns = serialize_schema(pa.schema(_output_types(types)))
    scan.digest = digest.hexdigest()
    scan.boxes = box_columns.result()
    scan.mirrored_landmarks = settings.mirrored_landmarks or _common_twins(layouts)
    scan.layout_columns = sorted({column for layout in layouts for column in layout.columns})
    return scan


def _common_twins(layouts: set[BoxLayout]) -> list[int] | None:
    """Return the landmarks' twins that the layouts state, or None if none does. It is empty if they disagree."""
    stated = {layout.mirrored_landmarks for layout in layouts if layout.mirrored_landmarks is not None}
    if not stated:
        return None
    return list(stated.pop()) if len(stated) == 1 else []


def _describe_reading(files: AlbumFiles, dataset: Dataset, loader: RecordLoader, scan: AlbumScan) -> ReadingLog:
    """Return how an album was read: its format, each column's role, and what was skipped."""
    form = dataset.form()
    with_roles = {"id", "label", *(role for _, role in form.columns)}
    kept = [(column, "kept") for column in scan.column_types() if column not in with_roles]
    skipped = [(ascii(column)[1:-1], SKIPPED) for column in sorted(loader.skipped_columns)]
    reading = ReadingLog()
    reading.add_folder(files.location.url, replace(form, columns=(*form.columns, *kept, *skipped)), scan.file_count)
    reading.merge(files.reading)
    return reading


def _labels_of(record: Record) -> list[str]:
    labels = record.values.get("label")
    return [] if labels is None else [str(label) for label in as_list(labels)]


def _cut_into_parts(records: Iterable[Record], usual_count: int) -> Iterator[list[Record]]:
    """Cut records into parts by content-defined chunking.

    The hashes of ids decide where a part ends, so a record that comes or goes leaves the other parts as they were.
    """
    part: list[Record] = []
    for record in records:
        part.append(record)
        is_boundary = xxhash.xxh3_64_intdigest(ascii(record.id).encode()) % usual_count == 0
        is_large_enough = len(part) * _PART_SIZE_SPREAD >= usual_count
        is_full = len(part) >= usual_count * _PART_SIZE_SPREAD
        if is_full or (is_boundary and is_large_enough):
            yield part
            part = []
    if part:
        yield part


def _infer_types(records: list[Record], known_types: ColumnTypes, types: ColumnTypes) -> None:
    """Add these records' columns to ``types``, or widen them there. They keep the order in which they first came."""
    columns: dict[str, object] = {}
    in_array_files: set[str] = set()
    for record in records:
        columns.update(record.values)
        columns.update(record.array_files)
        in_array_files.update(record.array_files)

    for column in columns:
        if column in known_types:
            types[column] = known_types[column]
        elif column in in_array_files:
            types[column] = FLOAT_LIST
        else:
            values = [record.values.get(column) for record in records]
            types[column] = widen_type(types.get(column, pa.null()), values)


def _output_types(types: ColumnTypes) -> ColumnTypes:
    """Return the types that the records' columns have in the artifact."""
    output_types = {}
    for column, column_type in types.items():
        if column in (BOXES, LANDMARKS):
            # Points that were whole numbers are no longer so once they have moved.
            output_types[column] = FLOAT_LIST
        elif column not in DERIVED_COLUMNS and column not in ADDED_TYPES and not is_always_geometry(column):
            output_types[column] = column_type
    return output_types
