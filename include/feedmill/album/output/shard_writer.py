"""Writes one shard's parts. An unchanged part is carried over whole, and the others take what rows they can."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from itertools import groupby, starmap
from typing import NamedTuple

import msgspec
import xxhash

from feedmill.album.inputs.columns import ColumnTypes
from feedmill.album.inputs.prefetch import PicturePrefetcher
from feedmill.album.inputs.records import BadRecord, Record
from feedmill.album.inputs.scanned import ScannedAlbum, ScannedPart
from feedmill.album.output.annotation import Annotator
from feedmill.album.output.batches import BatchRenderer, RenderedBatch
from feedmill.album.output.detection import FaceDetector
from feedmill.album.output.parts import AnnotatedColumns, PartOutcome, open_part_writer, part_suffix
from feedmill.album.output.previous import (
    NOT_FOUND,
    PartMatch,
    PreviousRows,
    PreviousVersion,
    content_key,
    read_matches,
)
from feedmill.album.settings import AlbumSettings
from feedmill.core.workers import Progress
from feedmill.runtime.context import Run
from feedmill.sources.bad_rows import BadRow


class WrittenParts(msgspec.Struct):
    """What one shard has written."""

    outcomes: list[PartOutcome] = []
    redone_records: int = 0
    annotated: AnnotatedColumns | None = None

    @property
    def rows(self) -> int:
        return sum(outcome.rows for outcome in self.outcomes)


class _CarriedPart(NamedTuple):
    """A file that is taken over, and the errors of the records that it lacks."""

    file_number: int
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


class AlbumShardWriter:
    """Writes the parts of ``run.shard``, in order.

    :param previous: The version that ``match_previous`` has returned.
    """

    def __init__(
        self, run: Run, settings: AlbumSettings, album: ScannedAlbum, renderer: BatchRenderer, previous: str | None
    ) -> None:
        self._run = run
        self._settings = settings
        self._album = album
        self._renderer = renderer
        numbers = run.shard.of(album.part_count)
        self._parts = album.parts(numbers)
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
        carried_parts = list(map(self._find_carried, self._parts, self._matches))
        changed_numbers = [number for number, carried in enumerate(carried_parts) if carried is None]
        rendered_parts = self._render_parts(changed_numbers)
        for part, carried in zip(self._parts, carried_parts, strict=True):
            outcome = self._carry(part, carried) if carried else self._write_part(next(rendered_parts))
            self._written.outcomes.append(outcome)
        self._progress.finish()

        if self._annotator:
            self._written.annotated = self._annotator.columns
        return self._written

    def _find_carried(self, part: ScannedPart, match: PartMatch) -> _CarriedPart | None:
        """Return the previous file that holds a part's rows. Its bad records are tried again, to name them anew."""
        if match.identical is None:
            return None
        records = self._album.records_of(part) if match.identical.bad else []
        bad_rows = []
        for position in match.identical.bad:
            (error,) = self._renderer.render([records[position]]).errors
            if error is None:
                return None
            bad_rows.append(error)
        return _CarriedPart(max(match.files), match.identical, bad_rows)  # A bad record is in no file.

    def _carry(self, part: ScannedPart, carried: _CarriedPart) -> PartOutcome:
        assert self._previous
        name = self._previous.file_names[carried.file_number]
        self._run.draft.carry(self._previous.artifact, name, self._next_part_name())
        self._count(part.record_count, carried.bad_rows)
        return carried.outcome

    def _render_parts(self, part_numbers: list[int]) -> Iterator[Iterator[RenderedBatch]]:
        """Yield each part's batches. They are rendered as one stream, so that no thread waits at the end of a part."""

        def render(work: tuple[_BatchRequest, list[Record], ColumnTypes]) -> tuple[_BatchRequest, RenderedBatch]:
            request, records, detected_types = work
            return request, self._renderer.render(records, detected_types)

        requests = self._with_remote_pictures(self._batch_requests(part_numbers))
        if self._previous and self._annotator:
            requests = map(self._with_rows_by_content, requests)
        rendered = self._workers.map(render, map(self._with_records_to_render, requests))
        for _, group in groupby(rendered, lambda pair: pair[0].part_number):
            yield starmap(self._complete, group)

    def _batch_requests(self, part_numbers: list[int]) -> Iterator[_BatchRequest]:
        parts = [self._parts[number] for number in part_numbers]
        for number, part_records in zip(part_numbers, self._album.records_by_part(parts), strict=True):
            match = self._matches[number]
            start = 0
            for records in self._renderer.split(part_records):
                previous_rows = [
                    self._previous.rows_of(record.id, match, position) if self._previous else None
                    for position, record in enumerate(records, start)
                ]
                start += len(records)
                yield _BatchRequest(number, records, previous_rows)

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

    def _write_part(self, batches: Iterable[RenderedBatch]) -> PartOutcome:
        """Write batches to a new file, which is only made if they have a row."""
        outcome = PartOutcome()
        record_count = 0
        writer = None
        with ExitStack() as open_files:
            for batch in batches:
                self._count(len(batch.errors), [error for error in batch.errors if error])
                outcome.bad += [position for position, error in enumerate(batch.errors, record_count) if error]
                outcome.rows += len(batch.rows)
                outcome.records += batch.outcomes.tobytes()
                record_count += len(batch.errors)
                if len(batch.rows) == 0:
                    continue

                if writer is None:
                    file = open_files.enter_context(self._run.draft.create(self._next_part_name()))
                    writer = open_files.enter_context(open_part_writer(file, batch.rows.schema, self._settings))
                writer.write_batch(batch.rows)
        return outcome

    def _count(self, record_count: int, bad_rows: list[BadRow]) -> None:
        self._run.row_counter.add(record_count, bad_rows)
        self._progress.advance(record_count)

    def _next_part_name(self) -> str:
        return self._run.next_part(part_suffix(self._settings))
