"""Turns a few records into one Arrow batch of their rows."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from feedmill.album.inputs.box_columns import AlbumBoxes
from feedmill.album.inputs.columns import ColumnTypes, with_columns
from feedmill.album.inputs.records import BadRecord, Record
from feedmill.album.output.budget import BATCH_INPUT_BYTES, PHOTOS_PER_DETECTION, BatchSize, RenderBudget
from feedmill.album.output.layout import check_records, row_schema
from feedmill.album.output.parts import COUNTS, RECORD_OUTCOME
from feedmill.album.output.previous import PreviousRows
from feedmill.album.render.face_choice import gives_face_rows
from feedmill.album.render.geometry import Size
from feedmill.album.render.planning import PlannedRecord, RecordPlanner
from feedmill.album.render.renderer import Renderer
from feedmill.album.settings import AlbumSettings
from feedmill.compute.arrays import Array
from feedmill.core.memory import MemoryBudget
from feedmill.core.workers import Workers
from feedmill.errors import SettingsError
from feedmill.sources.bad_rows import BadRow
from feedmill.sources.values.arrow_numpy import allocate_bytes


class RenderedBatch(NamedTuple):
    """The rows of a few records."""

    rows: pa.RecordBatch
    #: For each record, what is wrong with it, or None.
    errors: list[BadRow | None]
    #: With ``annotate``, each row's picture before it was encoded: one array if they have one size.
    pictures: Array | list[Array]
    #: For each record its ``RECORD_OUTCOME``.
    outcomes: Array

    def with_previous(self, previous_rows: list[PreviousRows | None]) -> "RenderedBatch":
        """Return the batch with other records' rows from the previous version. None stands for each of its own."""
        if not any(previous_rows):
            return self
        own_records = zip(self.errors, self.outcomes, strict=True)
        own_start = 0
        batches: list[pa.RecordBatch] = []
        errors: list[BadRow | None] = []
        outcomes = np.zeros(len(previous_rows), RECORD_OUTCOME)
        for position, previous in enumerate(previous_rows):
            if previous:
                errors.append(None)
                outcomes[position] = previous.outcome
                batches += previous.rows.to_batches() if previous.rows else []
                continue
            error, outcome = next(own_records)
            errors.append(error)
            outcomes[position] = outcome
            if row_count := int(outcome["rows"]):
                batches.append(self.rows.slice(own_start, row_count))
                own_start += row_count
        return RenderedBatch(pa.concat_batches(batches) if batches else self.rows, errors, [], outcomes)


@dataclass
class _PendingRows:
    """The rows of a batch that is being rendered."""

    #: Room for all its pictures, if they have one size.
    tensors: Array | None
    values: list[dict[str, Any]] = field(default_factory=list)
    encoded_pictures: list[bytes] = field(default_factory=list)
    #: Kept only for ``annotate``, and only if there are no ``tensors``.
    unsized_pictures: list[Array] = field(default_factory=list)


def _outcome_of(planned: PlannedRecord) -> tuple[int, ...]:
    """Return the fields of a good record's ``RECORD_OUTCOME``, with no ``content_key`` yet."""
    counts = [planned.counts.get(name, 0) for name in COUNTS]
    return planned.content_hash, planned.picture_hash, 0, len(planned.crops), *counts


class BatchRenderer:
    """Renders batches of records. It is safe on threads."""

    def __init__(
        self,
        settings: AlbumSettings,
        record_types: ColumnTypes,
        boxes: AlbumBoxes,
        first_size: Size,
        workers: Workers,
        memory: MemoryBudget,
    ) -> None:
        self._settings = settings
        self._record_types = record_types
        self._workers = workers
        # What belonged to the album's own boxes does not belong to those of a detector.
        self._planner = RecordPlanner(settings, () if boxes.are_detected else boxes.columns)
        self.boxes = boxes
        self._renderer = Renderer(settings)
        self._spec = self._renderer.spec
        self._is_raw = settings.image_format == "raw"
        self._is_encoded = settings.image_format in ("jpeg", "png")
        self._keeps_pictures = settings.annotate is not None and not boxes.are_detected
        #: The size that every row's picture must have, if there is one.
        self._size = first_size if self._is_raw else self._spec.size
        self._batch_size = BatchSize.of(settings, first_size)
        #: How many records a batch usually has.
        self.batch_records = math.ceil(self._batch_size.rows / settings.copies)
        if boxes.are_detected:
            self.batch_records = PHOTOS_PER_DETECTION
        self.schema = row_schema(record_types, settings, first_size)
        self.budget = RenderBudget(memory, self._batch_size)
        if self._size:
            self.budget.require_batches()

    def split(self, records: list[Record]) -> Iterator[list[Record]]:
        """Yield the records of each batch."""
        if self.boxes.are_detected:
            starts = range(0, len(records), PHOTOS_PER_DETECTION)
            return (records[start : start + PHOTOS_PER_DETECTION] for start in starts)
        # A model prefers whole batches, however large the photos are.
        max_input_bytes = math.inf if self._settings.annotate else BATCH_INPUT_BYTES
        return self._in_groups(records, self._batch_size.rows, max_input_bytes)

    def render(self, records: list[Record], detected_types: ColumnTypes | None = None) -> RenderedBatch:
        """Return the rows of the good records, and the errors of the others.

        :param detected_types: The columns that ``FaceDetector`` has given the records.
        """
        detected_types = detected_types or {}
        errors = check_records(records, self._record_types | detected_types)
        pending = _PendingRows(self._allocate_tensors(records))
        good_positions = [position for position, error in enumerate(errors) if error is None]
        good_records = [records[position] for position in good_positions]
        outcomes = np.zeros(len(records), RECORD_OUTCOME)

        with self.budget.reading(max((record.picture_bytes for record in records), default=0)):
            for position, planned in zip(good_positions, self._plan_each(good_records), strict=True):
                self._workers.raise_if_cancelled()
                if isinstance(planned, BadRow):
                    errors[position] = planned
                    continue
                try:
                    self._render_record(records[position], planned, pending)
                    outcomes[position] = _outcome_of(planned)
                except BadRecord as error:
                    errors[position] = records[position].as_bad_row(error)

        rows = self._to_record_batch(pending, with_columns(self.schema, detected_types))
        pictures: Array | list[Array] = pending.unsized_pictures
        if self._keeps_pictures and pending.tensors is not None:
            pictures = pending.tensors[: len(rows)]
        return RenderedBatch(rows, errors, pictures, outcomes)

    def _in_groups(self, records: list[Record], max_rows: float, max_input_bytes: float) -> Iterator[list[Record]]:
        """Cut records into groups, each of which ends with the record that reaches either limit."""
        group = []
        rows = 0
        input_bytes = 0
        for record in records:
            group.append(record)
            rows += max(1, self._max_rows(record))
            input_bytes += record.picture_bytes
            if rows >= max_rows or input_bytes >= max_input_bytes:
                yield group
                group = []
                rows = 0
                input_bytes = 0
        if group:
            yield group

    def _max_rows(self, record: Record) -> int:
        subjects = record.box_count if gives_face_rows(record, self._settings) else 1
        return subjects * self._settings.copies

    def _allocate_tensors(self, records: list[Record]) -> Array | None:
        if self._size is None:
            return None
        rows = sum(self._max_rows(record) for record in records)
        buffer = allocate_bytes(rows * self._spec.byte_count(self._size))
        return np.ndarray((rows, *self._spec.shape(self._size)), self._spec.dtype, buffer)

    def _plan_each(self, records: list[Record]) -> Iterator[PlannedRecord | BadRow]:
        """Plan records in order. Those that must wait for a server are read several at a time."""
        if not any(record.needs_requests for record in records):
            yield from map(self._plan, records)
            return
        for group in self._in_groups(records, math.inf, BATCH_INPUT_BYTES):
            yield from self._workers.map_io(self._plan, group)

    def _plan(self, record: Record) -> PlannedRecord | BadRow:
        try:
            return self._planner.plan(record)
        except BadRecord as error:
            return record.as_bad_row(error)

    def _render_record(self, record: Record, planned: PlannedRecord, pending: _PendingRows) -> None:
        """Add a record's rows to the pending ones. If it raises BadRecord, it has added none."""
        if not planned.crops:
            return
        size = planned.crops[0].view.size
        self._require_size(record, size)

        needed_bytes = planned.memory_to_render()
        out = None
        if pending.tensors is None:
            needed_bytes += len(planned.crops) * self._spec.byte_count(size)
        else:
            out = pending.tensors[len(pending.values) :]
        with self.budget.decoding(needed_bytes, record.id):
            pictures = self._renderer.render(planned, out)

        pending.values += [crop.values for crop in planned.crops]
        if self._is_encoded:
            pending.encoded_pictures += [self._renderer.encode(picture) for picture in pictures]
        if self._keeps_pictures and pending.tensors is None:
            pending.unsized_pictures += pictures

    def _require_size(self, record: Record, size: Size) -> None:
        if self._size and size != self._size:
            raise SettingsError(
                f"Raw pixels need one size, but {record.file.url} comes out as {size[0]}x{size[1]} "
                f'and the first picture as {self._size[0]}x{self._size[1]}. Set crop, or resize to "WIDTHxHEIGHT".'
            )

    def _to_record_batch(self, pending: _PendingRows, schema: pa.Schema) -> pa.RecordBatch:
        columns = {}
        for name in schema.names:
            if name == "image":
                columns[name] = self._image_column(pending)
            else:
                columns[name] = [values.get(name) for values in pending.values]
        return pa.RecordBatch.from_pydict(columns, schema)

    def _image_column(self, pending: _PendingRows) -> pa.Array:
        image_type = self.schema.field("image").type
        if not self._is_raw:
            return pa.array(pending.encoded_pictures, image_type)
        assert pending.tensors is not None
        pixels = pending.tensors[: len(pending.values)].reshape(-1)
        storage = pa.FixedSizeListArray.from_arrays(pixels, type=image_type.storage_type)
        return pa.ExtensionArray.from_storage(image_type, storage)
