"""Reads the signatures of an album's pictures."""

from collections.abc import Iterable, Iterator
from itertools import islice

import numpy as np
from msgspec.structs import replace

from feedmill.album.inputs.prefetch import PicturePrefetcher
from feedmill.album.inputs.records import BadRecord, Record
from feedmill.album.inputs.scan import AlbumScan
from feedmill.album.output.budget import BatchSize, RenderBudget
from feedmill.album.output.layout import check_records
from feedmill.album.output.splitting import splits_of_record
from feedmill.album.render.decoding import JPEG_REDUCTIONS, EncodedPicture
from feedmill.album.render.face_choice import gives_face_rows
from feedmill.album.render.geometry import Frame, View
from feedmill.album.render.pixels import render_view
from feedmill.album.render.planning import RecordPlanner
from feedmill.album.render.renderer import parse_background
from feedmill.album.render.view_rows import to_row
from feedmill.album.selection.signature_file import SIGNED_RECORD
from feedmill.album.settings import AlbumSettings
from feedmill.compute.arrays import Array, ByteArray
from feedmill.runtime.context import Run
from feedmill.runtime.training_set.signatures import MIN_DECODED_SIDE, THUMBNAIL_SIDE, blank_thumbnails, signatures_of

_BATCH_RECORDS = 16


class RecordSigner:
    """Gives records their signatures, which are of the whole upright photo whatever the rows show of it.

    A record that will give no row gets none, or its duplicate would be left out for nothing.

    :param needs_thumbnails: Whether to decode the pictures, and not only hash their files.
    """

    def __init__(self, run: Run, settings: AlbumSettings, scan: AlbumScan, needs_thumbnails: bool) -> None:
        self._run = run
        self._settings = settings
        self._needs_thumbnails = needs_thumbnails
        self._types = scan.column_types()
        self._boxes = scan.boxes
        self._planner = RecordPlanner(replace(settings, copies=1), scan.boxes.columns)
        self._background = parse_background(settings.background)
        self._budget = RenderBudget(run.memory, BatchSize.of(settings))

    def sign(self, records: Iterable[Record], is_local: bool) -> Iterator[Array]:
        """Yield each record's ``SIGNED_RECORD``, a few at a time and in order."""
        remaining = iter(records)
        batches = iter(lambda: list(islice(remaining, _BATCH_RECORDS)), [])
        if not is_local:
            prefetcher = PicturePrefetcher(self._run.workers, self._run.memory, _BATCH_RECORDS)
            batches = prefetcher.map(lambda batch: prefetcher.with_pictures(batch, [True] * len(batch)), batches)
        return self._run.workers.with_threads(self._budget.threads).map(self._sign_batch, batches)

    def _sign_batch(self, records: list[Record]) -> Array:
        errors = check_records(records, self._types)
        thumbnails = blank_thumbnails(len(records))
        file_hashes = []
        for record, error, thumbnail in zip(records, errors, thumbnails, strict=True):
            self._run.workers.raise_if_cancelled()
            file_hashes.append(0 if error else self._read_picture(record, thumbnail))

        signed = np.zeros(len(records), SIGNED_RECORD)
        signed["fingerprint"] = [record.fingerprint for record in records]
        signed["splits"] = [splits_of_record(record, self._settings, self._boxes) for record in records]
        signed["signature"] = signatures_of(file_hashes, thumbnails)
        return signed

    def _read_picture(self, record: Record, thumbnail: ByteArray) -> int:
        """Fill a record's thumbnail and return the hash of its picture's file, or 0 if it will give no row."""
        has_given_faces = gives_face_rows(record, self._settings) and not self._boxes.are_detected
        if has_given_faces and not record.box_count:
            return 0
        if self._boxes.are_detected:
            # The record's own boxes and labels do not tell whether the faces that are found will give rows.
            record = replace(record, values={}, array_files={}, stated_size=None)
        try:
            with self._budget.reading(record.picture_bytes):
                planned = self._planner.plan(record)
                if has_given_faces and not planned.crops:
                    return 0
                if self._needs_thumbnails:
                    self._render_thumbnail(record, planned.picture, thumbnail)
                return planned.picture_hash
        except BadRecord:
            return 0  # Rendering will name it.

    def _render_thumbnail(self, record: Record, picture: EncodedPicture, thumbnail: ByteArray) -> None:
        frame = Frame(picture.size, picture.orientation)
        width, height = frame.size
        steps = width / THUMBNAIL_SIDE, height / THUMBNAIL_SIDE
        view = View((THUMBNAIL_SIDE, THUMBNAIL_SIDE), complex(width, height) / 2, steps)
        reduction = next((times for times in JPEG_REDUCTIONS if min(frame.size) >= times * MIN_DECODED_SIDE), 1)
        with self._budget.decoding(picture.memory_to_decode(reduction), record.id):
            render_view(picture.decode(reduction, self._background), frame, to_row(view), False, thumbnail)
