"""Writes one shard's parts. An unchanged part is carried over whole, and the others take what rows they can."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack
from functools import cached_property, partial
from itertools import chain, groupby
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
import xxhash

from feedmill.album.inputs.columns import ColumnTypes
from feedmill.album.inputs.prefetch import PicturePrefetcher
from feedmill.album.inputs.records import BadRecord, Record
from feedmill.album.inputs.scanned import ScannedAlbum, ScannedPart
from feedmill.album.output.annotation import Annotator
from feedmill.album.output.batches import BatchRenderer, RenderedBatch
from feedmill.album.output.classes import plain_labels
from feedmill.album.output.detection import FaceDetector
from feedmill.album.output.parts import (
    RECORD_OUTCOME,
    AnnotatedColumns,
    PartFiles,
    PartOutcome,
    PartRecorder,
    holdout_part_name,
    open_part_writer,
    part_suffix,
)
from feedmill.album.output.previous import (
    NOT_FOUND,
    PartMatch,
    PreviousRows,
    PreviousVersion,
    content_key,
    read_matches,
)
from feedmill.album.output.splitting import split_rows
from feedmill.album.settings import AlbumSettings
from feedmill.core.workers import Progress
from feedmill.runtime.blocks import FileBlocks, IndexedFile, read_block_index
from feedmill.runtime.context import Run
from feedmill.sources.bad_rows import BadRow

# A record that goes to neither split is not rendered, just as one that is known to give no row.
_LEFT_OUT = PreviousRows(None, np.zeros(1, RECORD_OUTCOME)[0])


class WrittenParts(msgspec.Struct):
    """What one shard has written."""

    outcomes: list[PartOutcome] = []
    redone_records: int = 0
    annotated: AnnotatedColumns | None = None
    files: list[FileBlocks] = []

    @property
    def rows(self) -> int:
        return sum(outcome.rows + outcome.holdout_rows for outcome in self.outcomes)


class _CarriedPart(NamedTuple):
    """Files that are taken over, and the errors of the records that they lack."""

    files: PartFiles
    outcome: PartOutcome
    bad_rows: list[BadRow]


class _BatchRequest(NamedTuple):
    """The records of one batch, each with its rows from the previous version or None."""

    part_number: int
    records: list[Record]
    previous_rows: list[PreviousRows | None]

    @property
    def changed_records(self) -> list[Record]:
        return [record for record, rows in zip(self.records, self.previous_rows, strict=True) if rows is None]


class _PartFile(ExitStack):
    """One of a part's files, which is named and made when it gets its first row. Use it in a ``with`` block.

    :param written: Takes the file's blocks once it is closed.
    """

    def __init__(self, run: Run, settings: AlbumSettings, name: Callable[[], str], written: list[FileBlocks]) -> None:
        super().__init__()
        self._draft = run.draft
        self._settings = settings
        self._name = name
        self._written = written
        self._recorder = PartRecorder()
        self._writer: Any = None

    def write(self, rows: pa.RecordBatch) -> None:
        if len(rows) == 0:
            return
        if self._writer is None:
            file = self.enter_context(
                IndexedFile(self._draft.create(self._name()), self._recorder, self._written.append)
            )
            self._writer = self.enter_context(open_part_writer(file, rows.schema, self._settings))
        self._writer.write_batch(rows)
        self._recorder.end_batch(rows)


class AlbumShardWriter:
    """Writes the parts of ``run.shard``, in order.

    :param previous: The version that ``match_previous`` has returned.
    :param left_out: By the number of a part, the positions of its records that go to neither split.
    """

    def __init__(
        self,
        run: Run,
        settings: AlbumSettings,
        album: ScannedAlbum,
        renderer: BatchRenderer,
        previous: str | None,
        left_out: Mapping[int, list[int]],
    ) -> None:
        self._run = run
        self._settings = settings
        self._album = album
        self._renderer = renderer
        numbers = run.shard.of(album.part_count)
        self._first_number = numbers.start
        self._parts = album.parts(numbers)
        self._left_out = [left_out.get(number, []) for number in numbers]
        self._previous = None
        self._matches = [PartMatch([NOT_FOUND] * part.record_count) for part in self._parts]
        if previous is not None:
            self._previous = PreviousVersion(run, previous, renderer.schema, settings.annotate is not None)
            self._matches = read_matches(run, numbers)
        self._workers = run.workers.with_threads(renderer.budget.threads)
        self._annotator = None
        self._detector = None
        if settings.annotate:
            previous_columns = self._previous.annotated if self._previous else None
            self._annotator = Annotator(settings, renderer.boxes, previous_columns, run.workers)
            if renderer.boxes.are_detected:
                self._detector = FaceDetector(
                    settings, self._annotator, renderer.boxes.columns, self._workers, renderer.budget
                )
        self._progress = Progress("Rendering pictures", sum(part.record_count for part in self._parts), "records")
        self._written = WrittenParts()

    def write(self) -> WrittenParts:
        """Write or carry over every part, and count its records."""
        carried_parts = list(map(self._find_carried, self._parts, self._matches, self._left_out))
        changed_numbers = [number for number, carried in enumerate(carried_parts) if carried is None]
        rendered_parts = self._render_parts(changed_numbers)
        for number, carried in enumerate(carried_parts):
            outcome = self._carry(number, carried) if carried else self._write_part(number, next(rendered_parts))
            self._written.outcomes.append(outcome)
        self._progress.finish()

        if self._annotator:
            self._written.annotated = self._annotator.columns
        return self._written

    def _find_carried(self, part: ScannedPart, match: PartMatch, left_out: list[int]) -> _CarriedPart | None:
        """Return the previous files that hold a part's rows. Its bad records are tried again, to name them anew."""
        if match.identical is None or match.identical.left_out != left_out:
            return None
        records = self._album.records_of(part) if match.identical.bad else []
        bad_rows = []
        for position in match.identical.bad:
            (error,) = self._renderer.render([records[position]]).errors
            if error is None:
                return None
            bad_rows.append(error)
        return _CarriedPart(match.files[max(match.parts)], match.identical, bad_rows)  # A bad record is in no part.

    def _carry(self, number: int, carried: _CarriedPart) -> PartOutcome:
        if carried.files.training:
            self._carry_file(carried.files.training, self._next_part_name())
        if carried.files.holdout:
            self._carry_file(carried.files.holdout, self._holdout_name(number))
        self._count(self._parts[number].record_count, carried.bad_rows)
        return carried.outcome

    def _carry_file(self, name: str, new_name: str) -> None:
        assert self._previous
        artifact = self._previous.artifact
        self._run.draft.carry(artifact, name, new_name)
        self._written.files.append(self._previous_blocks[artifact.record(name).xxh3])

    @cached_property
    def _previous_blocks(self) -> dict[str, FileBlocks]:
        assert self._previous
        return read_block_index(self._previous.artifact)

    def _render_parts(self, part_numbers: list[int]) -> Iterator[Iterator[tuple[list[Record], RenderedBatch]]]:
        """Yield each part's batches with their records. They are one stream, so no thread waits at a part's end."""

        def render(work: tuple[_BatchRequest, list[Record], ColumnTypes]) -> tuple[_BatchRequest, RenderedBatch]:
            request, records, detected_types = work
            return request, self._renderer.render(records, detected_types)

        requests = self._with_remote_pictures(self._batch_requests(part_numbers))
        if self._previous and self._annotator:
            requests = map(self._with_rows_by_content, requests)
        rendered = self._workers.map(render, map(self._with_records_to_render, requests))
        for _, group in groupby(rendered, lambda pair: pair[0].part_number):
            yield ((request.records, self._complete(request, batch)) for request, batch in group)

    def _batch_requests(self, part_numbers: list[int]) -> Iterator[_BatchRequest]:
        parts = [self._parts[number] for number in part_numbers]
        for number, part_records in zip(part_numbers, self._album.records_by_part(parts), strict=True):
            match = self._matches[number]
            left_out = set(self._left_out[number])
            start = 0
            for records in self._renderer.split(part_records):
                previous_rows = [
                    _LEFT_OUT if position in left_out else self._previous_rows(record, match, position)
                    for position, record in enumerate(records, start)
                ]
                start += len(records)
                yield _BatchRequest(number, records, previous_rows)

    def _previous_rows(self, record: Record, match: PartMatch, position: int) -> PreviousRows | None:
        return self._previous.rows_of(record.id, match, position) if self._previous else None

    def _with_remote_pictures(self, requests: Iterator[_BatchRequest]) -> Iterator[_BatchRequest]:
        """Yield the requests with the pictures that are to be rendered, if those lie on a server."""
        if self._album.location.is_local:
            return requests
        prefetcher = PicturePrefetcher(self._run.workers, self._run.memory, self._renderer.batch_records)

        def fetch(request: _BatchRequest) -> _BatchRequest:
            is_changed = [rows is None for rows in request.previous_rows]
            return request._replace(records=prefetcher.with_pictures(request.records, is_changed))

        return prefetcher.map(fetch, requests)

    def _with_rows_by_content(self, request: _BatchRequest) -> _BatchRequest:
        """Return a request with the previous rows also of the records that were only stored anew."""
        assert self._previous

        def key_of(record: Record) -> int | None:
            try:
                return (
                    None if record.error else self._content_key(record, xxhash.xxh3_64_intdigest(record.read_picture()))
                )
            except BadRecord:
                return None

        keys = self._workers.map(key_of, request.changed_records)
        previous_rows = []
        for record, rows in zip(request.records, request.previous_rows, strict=True):
            if rows is None and (key := next(keys)):
                rows = self._previous.rows_with_content(record.id, key)
            previous_rows.append(rows)
        return request._replace(previous_rows=previous_rows)

    def _content_key(self, record: Record, picture_hash: int) -> int:
        assert self._annotator
        return content_key(record, picture_hash, self._annotator.types if self._settings.write_back else ())

    def _with_records_to_render(self, request: _BatchRequest) -> tuple[_BatchRequest, list[Record], ColumnTypes]:
        """Return a request with its changed records, and the columns that finding their faces has given those."""
        if not self._detector:
            return request, request.changed_records, {}
        assert self._annotator
        records = self._detector.with_faces(request.changed_records)
        return request, records, dict(self._annotator.types)

    def _complete(self, request: _BatchRequest, batch: RenderedBatch) -> RenderedBatch:
        """Return all of a request's rows, given the new ones before they are annotated."""
        records = request.changed_records
        self._written.redone_records += len(records)
        if self._annotator and not self._detector and len(batch.rows):
            batch = batch._replace(rows=self._annotator.annotate(batch, records))
        if self._settings.annotate_version is not None:
            picture_hashes = batch.outcomes["picture_hash"].tolist()
            batch.outcomes["content_key"] = list(map(self._content_key, records, picture_hashes))
        return batch.with_previous(request.previous_rows)

    def _write_part(self, number: int, batches: Iterable[tuple[list[Record], RenderedBatch]]) -> PartOutcome:
        """Write a part's batches to a new file for each split that they have a row for."""
        outcome = PartOutcome(left_out=self._left_out[number])
        record_count = 0
        classes: Counter[str] = Counter()
        files = self._written.files
        with (
            _PartFile(self._run, self._settings, self._next_part_name, files) as training_file,
            _PartFile(self._run, self._settings, partial(self._holdout_name, number), files) as holdout_file,
        ):
            for records, batch in batches:
                self._count(len(batch.errors), [error for error in batch.errors if error])
                outcome.bad += [position for position, error in enumerate(batch.errors, record_count) if error]
                outcome.records += batch.outcomes.tobytes()
                record_count += len(batch.errors)

                training, holdout = split_rows(batch.rows, records, self._settings, self._renderer.boxes)
                training_file.write(training)
                holdout_file.write(holdout)
                outcome.rows += len(training)
                classes.update(chain.from_iterable(plain_labels(training)))
                outcome.holdout_labels += plain_labels(holdout)
        outcome.training_classes = dict(classes)
        return outcome

    def _count(self, record_count: int, bad_rows: list[BadRow]) -> None:
        self._run.row_counter.add(record_count, bad_rows)
        self._progress.advance(record_count)

    def _next_part_name(self) -> str:
        return self._run.next_part(part_suffix(self._settings))

    def _holdout_name(self, number: int) -> str:
        return holdout_part_name(self._first_number + number, self._settings)
