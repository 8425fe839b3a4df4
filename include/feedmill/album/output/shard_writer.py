"""Writes one shard's parts. An unchanged part is carried over whole, and the others take what rows they can."""

from array import array
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

import msgspec

from feedmill.album.inputs.prefetch import PicturePrefetcher
from feedmill.album.inputs.records import Record
from feedmill.album.inputs.scanned import ScannedAlbum, ScannedPart
from feedmill.album.output.annotation import Annotator
from feedmill.album.output.batches import BatchRenderer, RenderedBatch
from feedmill.album.output.parts import PartOutcome, open_part_writer, part_suffix
from feedmill.album.output.previous import NOT_FOUND, PartMatch, PreviousRows, PreviousVersion, read_matches
from feedmill.album.settings import AlbumSettings
from feedmill.core.workers import Progress
from feedmill.runtime.context import Run
from feedmill.sources.bad_rows import BadRow


class WrittenParts(msgspec.Struct):
    """What one shard has written."""

    outcomes: list[PartOutcome] = []
    redone_records: int = 0
    #: The type of each column from ``annotate``, as text.
    annotated: dict[str, str] = {}
    #: Those of them that are vectors.
    embeddings: list[str] = []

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
        self._annotator = Annotator(settings) if settings.annotate else None
        self._previous = None
        self._matches = [PartMatch([NOT_FOUND] * part.record_count, [0] * part.record_count) for part in self._parts]
        if previous is not None:
            self._previous = PreviousVersion(run, previous, renderer.schema)
            self._matches = read_matches(run, numbers)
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
            self._written.annotated = {column: str(data_type) for column, data_type in self._annotator.types.items()}
            self._written.embeddings = self._annotator.embeddings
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
        return _CarriedPart(match.files[0], match.identical, bad_rows)

    def _carry(self, part: ScannedPart, carried: _CarriedPart) -> PartOutcome:
        assert self._previous
        name = self._previous.file_names[carried.file_number]
        self._run.draft.carry(self._previous.artifact, name, self._next_part_name())
        self._count(part.record_count, carried.bad_rows)
        return carried.outcome

    def _render_parts(self, part_numbers: list[int]) -> Iterator[Iterator[RenderedBatch]]:
        """Yield each part's batches. They are rendered as one stream, so that no thread waits at the end of a part."""

        def render(request: _BatchRequest) -> tuple[int, RenderedBatch]:
            return request.part_number, self._renderer.render_changed(request.records, request.previous_rows)

        workers = self._run.workers.with_threads(self._renderer.budget.threads)
        requests = self._with_remote_pictures(self._batch_requests(part_numbers))
        numbered_batches = workers.map(render, requests)
        for _, group in groupby(numbered_batches, itemgetter(0)):
            yield (batch for _, batch in group)

    def _batch_requests(self, part_numbers: list[int]) -> Iterator[_BatchRequest]:
        parts = [self._parts[number] for number in part_numbers]
        for number, part_records in zip(part_numbers, self._album.records_by_part(parts), strict=True):
            match = self._matches[number]
            found = zip(match.files, match.content_hashes, strict=True)
            for records in self._renderer.split(part_records):
                previous_rows = [self._previous_rows(record, *next(found)) for record in records]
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

    def _previous_rows(self, record: Record, file_number: int, content_hash: int) -> PreviousRows | None:
        """Return a record's rows from a file of the previous version, or count it as redone."""
        rows = None
        if self._previous and file_number != NOT_FOUND:
            rows = self._previous.rows_of(record.id, file_number, content_hash)
        if rows is None:
            self._written.redone_records += 1
        return rows

    def _write_part(self, batches: Iterable[RenderedBatch]) -> PartOutcome:
        """Write batches to a new file, which is only made if they have a row."""
        outcome = PartOutcome()
        record_count = 0
        writer = None
        with ExitStack() as open_files:
            for batch in batches:
                self._count(len(batch.errors), [error for error in batch.errors if error])
                outcome.bad += [position for position, error in enumerate(batch.errors, record_count) if error]
                outcome.removed_faces += batch.removed_faces
                outcome.rows += len(batch.rows)
                outcome.content_hashes += array("Q", batch.content_hashes).tobytes()
                record_count += len(batch.errors)
                if len(batch.rows) == 0:
                    continue

                rows = self._annotator.annotate(batch) if self._annotator else batch.rows
                if writer is None:
                    file = open_files.enter_context(self._run.draft.create(self._next_part_name()))
                    writer = open_files.enter_context(open_part_writer(file, rows.schema, self._settings))
                writer.write_batch(rows)
        return outcome

    def _count(self, record_count: int, bad_rows: list[BadRow]) -> None:
        self._run.row_counter.add(record_count, bad_rows)
        self._progress.advance(record_count)

    def _next_part_name(self) -> str:
        return self._run.next_part(part_suffix(self._settings))
