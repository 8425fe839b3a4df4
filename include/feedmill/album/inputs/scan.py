"""The one pass over an album's records, which infers their columns and cuts them into parts."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, islice

import msgspec
import pyarrow as pa
import xxhash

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
from feedmill.album.inputs.listing import REQUESTS_IN_FLIGHT, AlbumListing, ListedRecord
from feedmill.album.inputs.loading import RecordLoader
from feedmill.album.inputs.records import Record, require_box_format
from feedmill.album.inputs.scanned import ScanWriter
from feedmill.album.settings import AlbumSettings
from feedmill.core.workers import Workers
from feedmill.sources.reading_log import SKIPPED, Form, ReadingLog

_RECORDS_PER_GROUP = 16
# A part has from a quarter of the usual count of records to four times that count.
_PART_SIZE_SPREAD = 4


class AlbumScan(msgspec.Struct):
    """What a scan found. It does not grow with the album, whose records are in exchange files."""

    part_count: int
    #: The records' columns, without ``id``, as a serialized Arrow schema.
    columns: bytes
    has_text_ids: bool
    #: The size of all the records' files.
    total_bytes: int
    #: Changes whenever the rows of any record may.
    digest: str
    #: The first part with a record that was found bad before its picture was even opened.
    first_bad_part: int | None
    record_count: int = 0
    boxes: AlbumBoxes = AlbumBoxes()
    #: As in ``AlbumLocation``.
    is_glob: bool = False
    #: How the album was read, and what was skipped.
    reading: ReadingLog = msgspec.field(default_factory=ReadingLog)

    def column_types(self) -> ColumnTypes:
        """Return the type of ``id`` and of each column that the records have."""
        types = {"id": pa.string() if self.has_text_ids else pa.int64()}
        for field in deserialize_schema(self.columns):
            types[field.name] = field.type
        return types


def load_records(
    listing: AlbumListing, loader: RecordLoader, settings: AlbumSettings, workers: Workers
) -> Iterator[Record]:
    """Yield the records that ``ids`` and ``where`` choose, in order."""

    def load(record: ListedRecord) -> Record | None:
        if isinstance(record.id, int):
            return loader.load_json(record.id, record.path)
        return loader.load_picture(record.id, record.path, listing.label_of(record.path))

    def load_group(group: list[ListedRecord]) -> list[Record]:
        workers.raise_if_cancelled()
        return [record for record in map(load, group) if record]

    listed = listing if settings.ids is None else listing.select(settings.ids)
    for records in listing.location.map(workers, load_group, _in_groups(listed)):
        yield from records


def _in_groups(records: Iterable[ListedRecord]) -> Iterator[list[ListedRecord]]:
    remaining = iter(records)
    # The first go one by one, or a small remote album would be fetched by one thread.
    for record in islice(remaining, REQUESTS_IN_FLIGHT):
        yield [record]
    while group := list(islice(remaining, _RECORDS_PER_GROUP)):
        yield group


def scan_records(
    records: Iterable[Record],
    schema: ColumnTypes | None,
    settings: AlbumSettings,
    records_per_part: int,
    writer: ScanWriter,
) -> AlbumScan:
    """Write records of any source to the exchange files that ``ScannedAlbum`` reads, and return what they hold."""
    scan = AlbumScan(part_count=0, columns=b"", has_text_ids=False, total_bytes=0, digest="", first_bad_part=None)
    types = {"label": STANDARD_TYPES["label"], **(schema or {})}
    digest = xxhash.xxh3_128()
    records_by_label: Counter[str] = Counter()
    box_columns = BoxColumnFinder(settings)
    with writer:
        for part in _cut_into_parts(records, records_per_part):
            good_records = [record for record in part if not record.error]
            if scan.first_bad_part is None and len(good_records) < len(part):
                scan.first_bad_part = scan.part_count
            for record in good_records:
                require_box_format(record, settings)
                box_columns.add(record)
            records_by_label.update(chain.from_iterable(map(_labels_of, good_records)))
            if schema is None:
                _infer_types(good_records, types)

            digest.update(writer.write_part(part))
            scan.part_count += 1
            scan.record_count += len(part)
            scan.has_text_ids = isinstance(part[0].id, str)
            for record in part:
                scan.total_bytes += sum(file.size for file in record.files)
        writer.write_classes(records_by_label)

    scan.columns = serialize_schema(pa.schema(_output_types(types)))
    scan.digest = digest.hexdigest()
    scan.boxes = box_columns.result()
    return scan


def describe_reading(listing: AlbumListing, loader: RecordLoader, scan: AlbumScan) -> ReadingLog:
    """Return how an album was read: as records or as plain pictures, each column's role, and what was skipped."""
    if listing.has_json_records:
        kept = [(column, "kept") for column in scan.column_types() if column not in ("id", "label")]
        skipped = [(ascii(column)[1:-1], SKIPPED) for column in sorted(loader.skipped_columns)]
        roles = (("file name", "id"), ("image", "picture"), ("label", "label"), *kept, *skipped)
        form = Form("album of JSON records", columns=roles)
    else:
        form = Form("plain pictures", columns=(("path", "id"), ("folder", "label")))
    reading = ReadingLog()
    reading.add_folder(listing.location.url, form, scan.record_count)
    reading.merge(listing.reading)
    reading.skip("records that ids or where leave out", len(listing) - scan.record_count)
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


def _infer_types(records: list[Record], types: ColumnTypes) -> None:
    """Add these records' columns to ``types``, or widen them there. They keep the order in which they first came."""
    columns: dict[str, object] = {}
    in_array_files: set[str] = set()
    for record in records:
        columns.update(record.values)
        columns.update(record.array_files)
        in_array_files.update(record.array_files)

    for column in columns:
        if column in STANDARD_TYPES:
            types[column] = STANDARD_TYPES[column]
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
        elif column not in DERIVED_COLUMNS and column not in ADDED_TYPES:
            output_types[column] = column_type
    return output_types
