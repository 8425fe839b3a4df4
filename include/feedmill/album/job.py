"""The job of ``augment_album``. Its plan scans the album once, and each shard then renders some of the parts."""

from functools import cached_property
from itertools import chain, pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec

from feedmill.album.inputs.columns import serialize_schema
from feedmill.album.inputs.scan import AlbumScan, scan_album
from feedmill.album.inputs.scanned import ScannedAlbum
from feedmill.album.output.batches import BatchRenderer
from feedmill.album.output.budget import BatchSize
from feedmill.album.output.checks import album_statistics, selection_of
from feedmill.album.output.classes import holdout_label_numbers, write_class_counts
from feedmill.album.output.layout import first_row_size, row_schema
from feedmill.album.output.parts import (
    COUNTS,
    RECORD_INDEX,
    AnnotatedColumns,
    PartOutcome,
    RecordIndex,
    record_outcomes,
    records_per_part,
)
from feedmill.album.output.previous import judges_records_alike, match_previous
from feedmill.album.output.shard_writer import AlbumShardWriter, WrittenParts
from feedmill.album.output.splitting import holdout_rule
from feedmill.album.output.write_back import write_back
from feedmill.album.render.geometry import Size
from feedmill.album.render.renderer import parse_background
from feedmill.album.settings import AlbumSettings
from feedmill.errors import DataError
from feedmill.runtime.blocks import write_block_index
from feedmill.runtime.checks.classes import CLASS_SAMPLE, profile_classes
from feedmill.runtime.context import Context, Run
from feedmill.runtime.job import Job, Summary, UpToDate
from feedmill.runtime.stages import Map, Reduce, Stage
from feedmill.runtime.training_set.meaning import ALBUM_KIND
from feedmill.runtime.training_set.pairs import write_pairs
from feedmill.store.artifact import Artifact

if TYPE_CHECKING:
    from feedmill.album.selection.selector import RecordSelector


class Prepared(NamedTuple):
    """What every shard needs to know before it renders."""

    #: That of the first row's picture.
    first_size: Size
    #: The version that rows are taken over from.
    previous: str | None
    #: The version that signatures are taken over from.
    signed: str | None = None


class AlbumJob(Job[AlbumSettings, AlbumScan]):
    """Turns an album's records into rows of pictures."""

    kind = ALBUM_KIND
    version = 4
    # The first three decode, convert and encode. numpy normalises, numba compiles the resampling,
    # and pyarrow infers the columns' types.
    libraries = ("pillow", "pillow-heif", "simplejpeg", "numpy", "numba", "pyarrow")
    own_inputs = ("source", "data_root", "exclude")

    @classmethod
    def thread_bytes(cls, settings: AlbumSettings) -> int:
        return BatchSize.of(settings).thread_bytes

    @classmethod
    def plan(cls, settings: AlbumSettings, context: Context) -> AlbumScan:
        """Scan the album, and leave its records in exchange files."""
        parse_background(settings.background)  # A misspelt colour should not wait for the scan.
        return scan_album(settings, context, records_per_part(settings))

    def stages(self) -> list[Stage]:
        selecting: list[Stage] = []
        if self._selects:
            selecting = [Map("signatures", self.sign, over=self.planned.part_count), Reduce("select", self.select)]
        return [
            Reduce("prepare", self.prepare, rows="ignored"),
            *selecting,
            Map("pictures", self.write_parts, over=self.planned.part_count),
            Reduce("summarise", self.summarise),
        ]

    def prepare(self, run: Run) -> Prepared:
        """Fail on what the scan has shown, before hours of rendering, and do once what every shard would repeat."""
        settings = self.settings
        if self.planned.part_count == 0:
            if self._version_to_keep(run):
                return Prepared((1, 1), None)
            raise DataError(f"No record of the album is chosen by ids={settings.ids} and where={settings.where}.")
        bad_part = self.planned.first_bad_part
        if settings.max_bad_rows == 0 and bad_part is not None:
            (part,) = self._album.parts(range(bad_part, bad_part + 1))
            records = self._album.records_of(part)
            run.row_counter.add(len(records), [record.error for record in records if record.error])

        record_types = self.planned.column_types()
        size = first_row_size(self._album, record_types, settings, run.workers)
        schema = row_schema(record_types, settings, size)  # It refuses a column that no record has.
        # If the user's function may have changed, no row is taken over.
        takes_rows = not settings.calls_user_code()
        previous = run.previous() if takes_rows or self._selects else None
        prepared = Prepared(size, None)
        if previous and takes_rows:
            prepared = Prepared(size, match_previous(run, previous, self._album.parts(), schema, self.planned.boxes))
        # A record that has become bad must lose its signature, or its duplicate would be left out for nothing.
        if previous and self._selects and judges_records_alike(previous, schema, self.planned.boxes):
            self._selector.find_unsigned(run, previous)
            return prepared._replace(signed=previous.version)
        return prepared

    def sign(self, run: Run) -> None:
        """Read the signatures of this shard's new pictures."""
        self._selector.sign(run)

    def select(self, run: Run) -> dict[str, int]:
        """Find the records to leave out, and return their counts."""
        version = run.result(self.prepare).signed
        previous = run.store.history(run.name, run.partition).load(version) if version else None
        return self._selector.select(run, previous)

    def write_parts(self, run: Run) -> WrittenParts:
        """Render and write this shard's parts."""
        first_size, previous, _ = run.result(self.prepare)
        left_out = self._selector.left_out(run) if self._selects else {}
        types = self.planned.column_types()
        renderer = BatchRenderer(self.settings, types, self.planned.boxes, first_size, run.workers, run.memory)
        return AlbumShardWriter(run, self.settings, self._album, renderer, previous, left_out).write()

    def summarise(self, run: Run) -> Summary | UpToDate:
        """Write the index for the next run, and add up what the shards have written."""
        shards = run.results(self.write_parts)
        outcomes = []
        for shard in shards:
            outcomes += shard.outcomes
        if not any(outcome.rows for outcome in outcomes):
            if kept := self._version_to_keep(run):
                return UpToDate(kept)
            if self.settings.holdout and (any(outcome.holdout_rows or outcome.left_out for outcome in outcomes)):
                raise DataError("The holdout leaves no row to train on. Lower holdout.")
            raise DataError("faces=True gives a row for each face, but no record has a box that lies in its picture.")
        annotated = _annotated_columns(shards)
        if self._selects or not self.settings.calls_user_code():
            self._write_index(run, outcomes, annotated)

        records = record_outcomes(outcomes)
        stats = {
            "rows_out": sum(outcome.rows for outcome in outcomes),
            "redone_records": sum(shard.redone_records for shard in shards),
            **{name: int(records[name].sum()) for name in COUNTS},
            "parts": len([outcome for outcome in outcomes if outcome.rows]),
        }
        classes = profile_classes(*self._album.classes(), run.baseline(), selection_of(self.settings))
        details = self._details(annotated) | {CLASS_SAMPLE: msgspec.to_builtins(classes.sample)}
        write_class_counts(run.draft, outcomes)
        write_block_index(run.draft, chain.from_iterable(shard.files for shard in shards))
        if self._selects:
            stats |= run.result(self.select)
        if self.settings.holdout:
            stats |= self._finish_holdout(run, outcomes)
            details["holdout"] = holdout_rule(self.settings).details
        run.row_counter.reading.merge(self.planned.reading)
        return Summary(stats, details, album_statistics(self.settings, outcomes, classes))

    def check_inputs(self) -> None:
        self._album.check_unchanged(self.context.workers)

    def after_publish(self, artifact: Artifact) -> None:
        if self.settings.write_back and self.planned.part_count:
            write_back(artifact, self._album, self.settings, self.context.workers)

    @cached_property
    def _album(self) -> ScannedAlbum:
        return ScannedAlbum(self.settings, self.context, self.planned.source_kind, self.planned.has_text_ids)

    @property
    def _selects(self) -> bool:
        return self.settings.leaves_records_out and self.planned.part_count > 0

    @cached_property
    def _selector(self) -> "RecordSelector":
        from feedmill.album.selection.selector import RecordSelector  # It loads numba.

        return RecordSelector(self.settings, self.planned, self._album)

    def _finish_holdout(self, run: Run, outcomes: list[PartOutcome]) -> dict[str, int]:
        """Write the holdout's pairs, and return its statistics."""
        stats = {"holdout_rows": sum(outcome.holdout_rows for outcome in outcomes)}
        if self.settings.holdout_pairs:
            labels = holdout_label_numbers(outcomes)
            stats["holdout_pairs"] = write_pairs(run.draft, labels, self.settings.holdout_pairs)
        return stats

    def _version_to_keep(self, run: Run) -> Artifact | None:
        """Return the version that stands for a run with no rows. Only a backlog may be empty."""
        return next(iter(run.baseline()), None) if self.settings.works_off_backlog else None

    def _write_index(self, run: Run, outcomes: list[PartOutcome], annotated: AnnotatedColumns | None) -> None:
        schema = row_schema(self.planned.column_types(), self.settings, run.result(self.prepare).first_size)
        fingerprints = [part.fingerprints for part in self._album.parts()]
        parts = list(zip(fingerprints, outcomes, strict=True))
        index = RecordIndex(serialize_schema(schema), parts, self.planned.boxes, annotated)
        run.draft.write_side_file(RECORD_INDEX, msgspec.msgpack.encode(index))

    def _details(self, annotated: AnnotatedColumns | None) -> dict[str, Any]:
        """Return what readers need to know of the rows."""
        normalisation = self.settings.normalisation()
        layout_columns = self.planned.layout_columns
        return {
            "image_format": self.settings.image_format,
            "layout": self.settings.layout,
            "box_format": self.planned.box_format,
            "box_columns": sorted({*layout_columns, *self.planned.boxes.columns}),
            "boxes_have_labels": "label" in layout_columns or "label" in (self.settings.box_columns or ()),
            "mirrored_landmarks": self.planned.mirrored_landmarks,
            "mean": normalisation.mean if normalisation else None,
            "std": normalisation.std if normalisation else None,
            "annotated": list(annotated.types) if annotated else [],
            "embeddings": annotated.embeddings if annotated else [],
        }


def _annotated_columns(shards: list[WrittenParts]) -> AnnotatedColumns | None:
    """Return the columns from ``annotate``, or raise DataError if the shards differ in them."""
    answers = [shard.annotated for shard in shards if shard.rows and shard.annotated]
    for first, other in pairwise(answers):
        if first.types != other.types:
            raise DataError(f"annotate gave one shard the columns {first.types}, and another {other.types}.")
    return answers[0] if answers else None
