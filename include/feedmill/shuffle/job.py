"""The shuffle's stages: prepare, scatter, layout, write and summarise. An album's holdout adds two before scatter."""

from contextlib import nullcontext
from itertools import chain
from typing import Any, BinaryIO

import msgspec
import numpy as np

from feedmill.compute.arrays import Array
from feedmill.compute.random_numbers import stream_key
from feedmill.compute.repeat_sample import RepeatSample, merge_samples
from feedmill.compute.repeats import RepeatSampler
from feedmill.errors import SettingsError
from feedmill.runtime.blocks import write_block_index
from feedmill.runtime.checks.classes import CLASS_SAMPLE, ClassProfile, class_statistics, profile_classes
from feedmill.runtime.checks.repeats import repeat_statistics
from feedmill.runtime.checks.statistics import Statistic
from feedmill.runtime.context import Context, Run
from feedmill.runtime.job import Job, Summary
from feedmill.runtime.stages import Map, Reduce, Stage
from feedmill.runtime.training_set.holdout import HoldoutRule, in_holdout
from feedmill.runtime.training_set.meaning import RANKS_KIND
from feedmill.runtime.training_set.pairs import write_pairs
from feedmill.shuffle.file_names import FILE_LIST, rank_file_names
from feedmill.shuffle.inputs import lineage
from feedmill.shuffle.inputs.album_classes import AlbumClasses
from feedmill.shuffle.inputs.album_rows import AlbumRows
from feedmill.shuffle.inputs.row_source import RowSource
from feedmill.shuffle.inputs.stable_slots import find_stable_slots
from feedmill.shuffle.inputs.text_files import FileChoices, choose_files, text_files
from feedmill.shuffle.inputs.text_rows import TextRows
from feedmill.shuffle.order import budget
from feedmill.shuffle.order.gather import ShuffledLines, gather_bucket
from feedmill.shuffle.order.scatter import BucketScheme, ScatteredBatch, ShuffleBatch, scatter_batch
from feedmill.shuffle.output.class_counts import ClassStatistics
from feedmill.shuffle.output.ranks import WrittenRanks, write_ranks
from feedmill.shuffle.output.splits import SplitLayout, lay_out_splits
from feedmill.shuffle.output.summary import ShuffleOutcome
from feedmill.shuffle.settings import ShuffleSettings

_BUCKETS = "rows"
_HOLDOUT_LABELS = "holdout_labels"
_SIGNED_BATCH_BYTES = 1 << 20


class ScatterPlan(msgspec.Struct):
    """What all shards must agree on before they scatter."""

    input_size: budget.InputSize
    scheme: BucketScheme


class ScatteredRows(msgspec.Struct):
    """What one shard has scattered."""

    rows_by_bucket: np.ndarray
    repeats: RepeatSample


class BucketContents(msgspec.Struct):
    """What all shards together have scattered."""

    rows_by_bucket: np.ndarray
    #: One for each split.
    classes: list[ClassStatistics]
    dropped_copies: int
    repeats: RepeatSample
    #: Of the training rows. None for whole lines.
    class_profile: ClassProfile | None


class ShuffleJob(Job[ShuffleSettings, FileChoices]):
    """Puts all rows in one random order, and cuts it into a file for each rank."""

    kind = RANKS_KIND
    version = 5
    # Pillow decodes the pictures that are compared, and numpy draws the pairs.
    libraries = ("pillow", "numpy")

    @classmethod
    def thread_bytes(cls, settings: ShuffleSettings) -> int:
        return budget.THREAD_BYTES

    @classmethod
    def plan(cls, settings: ShuffleSettings, context: Context) -> FileChoices:
        """Add the further inputs: for albums the vocabulary of classes, and for text the files that lists name."""
        origins = context.inputs["source"].origins
        lineage.require_text(origins)
        lineage.require_same_meaning(origins)
        if lineage.is_album(origins[0]):
            AlbumClasses.of(settings, context, lineage.holdout_rule(origins, settings)).add_inputs(context)
            return []
        if settings.classes_of or settings.freeze_classes or settings.restart_classes:
            raise SettingsError("classes_of, freeze_classes and restart_classes need an album as the source.")
        return choose_files(settings, context.inputs)

    def __init__(self, settings: ShuffleSettings, context: Context, plan: FileChoices) -> None:
        super().__init__(settings, context, plan)
        self._origins = context.inputs["source"].origins
        self._reads_albums = lineage.is_album(self._origins[0])
        self._holdout_details = lineage.holdout_details(self._origins, settings)
        self._split_count = 1 if self._holdout_details is None else 2
        self._wanted_pairs = lineage.wanted_pairs(self._origins, settings)

        holdout = lineage.holdout_rule(self._origins, settings)
        self._classes = AlbumClasses.of(settings, context, holdout)
        self._source: RowSource
        if self._reads_albums:
            self._source = AlbumRows(context.inputs, holdout, self._classes)
        else:
            stable_slots = find_stable_slots(self._origins) if holdout.fraction else None
            files = text_files(plan, settings, context.inputs)
            self._source = TextRows(files, holdout, self._split_count, stable_slots)
        if self._source.whole_lines and settings.holdout and settings.holdout_by == "label":
            raise SettingsError('Whole lines have no labels, so holdout_by="label" cannot be used with them.')
        self._file_names = rank_file_names(settings.nranks, self._source.whole_lines)

    def stages(self) -> list[Stage]:
        selecting: list[Stage] = []
        if self._looks_for_duplicates():
            selecting = [
                Map("signatures", self.sign, self._source.files, rows="ignored"),
                Reduce("select", self.select),
            ]
        return [
            Reduce("prepare", self.prepare),
            *selecting,
            Map("scatter", self.scatter, over=self._source.files),
            Reduce("layout", self.lay_out),
            Map("write", self.write, over=self.settings.nranks),
            Reduce("summarise", self.summarise),
        ]

    def prepare(self, run: Run) -> ScatterPlan:
        """Choose the buckets."""
        size = self._source.estimate_size()
        buckets_per_split = budget.buckets_per_split(run.memory, size)
        scheme = BucketScheme(stream_key(self.settings.seed, "shuffle"), buckets_per_split, self._split_count)
        return ScatterPlan(size, scheme)

    def sign(self, run: Run) -> None:
        """Read the signatures of the shard's pictures."""
        from feedmill.shuffle.inputs.album_duplicates import keep_signatures, sign_rows  # It loads Pillow.

        assert isinstance(self._source, AlbumRows)
        keep_signatures(run, self._source.map_rows(run, "Looking for duplicates", _SIGNED_BATCH_BYTES, sign_rows))

    def select(self, run: Run) -> int:
        """Find the duplicates that go to neither split, and return their count."""
        from feedmill.shuffle.inputs.album_duplicates import select_duplicates

        return select_duplicates(run, has_pairs=self._wanted_pairs > 0)

    def scatter(self, run: Run) -> ScatteredRows:
        """Put the shard's rows in their buckets."""
        plan = run.result(self.prepare)
        size = plan.input_size
        scheme = plan.scheme
        budget.require_two_passes(run.memory, size, shard_bytes=len(run.shard.of(size.total_bytes)))
        sampler = RepeatSampler()

        def scatter_rows(batch: ShuffleBatch) -> ScatteredBatch:
            sampler.add_rows(batch.text, batch.body_starts, batch.body_ends)
            return scatter_batch(batch, scheme)

        buckets = run.exchange.create_buckets(_BUCKETS, scheme.bucket_count, np.uint8)
        rows_by_bucket = np.zeros(scheme.bucket_count, np.int64)
        block_bytes = budget.block_bytes(run.memory, size, scheme.bucket_count)
        for scattered in self._source.read(run, block_bytes, scatter_rows):
            buckets.add(scattered.records, scattered.offsets)
            rows_by_bucket += scattered.rows_by_bucket
        return ScatteredRows(rows_by_bucket, sampler.sample())

    def lay_out(self, run: Run) -> BucketContents:
        """Add up the shards' counts, from which each row's rank follows, and number an album's new classes."""
        shards = run.results(self.scatter)
        rows_by_bucket = np.sum([shard.rows_by_bucket for shard in shards], axis=0)
        self._splits(rows_by_bucket)  # An impossible layout fails here, and not once in every shard.
        totals = self._source.add_up(run)
        classes = [counter.statistics() for counter in totals.classes]
        repeats = merge_samples(shard.repeats for shard in shards)
        profile = None
        if not self._source.whole_lines:
            # In another vocabulary the same numbers are other classes.
            vocabulary = self._meaning(run).get("classes")
            baseline = [earlier for earlier in run.baseline() if earlier.details.get("classes") == vocabulary]
            profile = profile_classes(*totals.classes[0].totals(), baseline, basis=self._holdout_details)
        return BucketContents(rows_by_bucket, classes, totals.dropped_copies, repeats, profile)

    def write(self, run: Run) -> WrittenRanks:
        """Write the files of the shard's ranks."""
        scheme = run.result(self.prepare).scheme
        rows_by_bucket = run.result(self.lay_out).rows_by_bucket
        splits = self._splits(rows_by_bucket)
        ranks = run.shard.of(self.settings.nranks)

        wanted = sorted(chain.from_iterable(split.buckets_to_read(ranks) for split in splits))
        buckets = run.exchange.buckets(_BUCKETS, wanted)
        budget.require_buckets_fit(run.memory, buckets.sizes[wanted], rows_by_bucket[wanted])

        def write_split(split: SplitLayout, labels: BinaryIO | None = None) -> WrittenRanks:
            finish_lines = self._source.line_finisher(run, held_out=split is not splits[0])

            def lines_of(records: Array, row_count: int) -> ShuffledLines:
                return finish_lines(gather_bucket(records, row_count, scheme.stream_key))

            return write_ranks(run, split, ranks, buckets, lines_of, labels)

        written = write_split(splits[0])
        for holdout in splits[1:]:
            with run.exchange.create(_HOLDOUT_LABELS) if self._wanted_pairs else nullcontext() as labels:
                written.files += write_split(holdout, labels).files
        return written

    def summarise(self, run: Run) -> Summary:
        """Write the side files, and describe the artifact."""
        contents = run.result(self.lay_out)
        splits = self._splits(contents.rows_by_bucket)
        classes = None if self._source.whole_lines else contents.classes
        padding_bytes: dict[str, int] = {}
        shards = run.results(self.write)
        for shard in shards:
            padding_bytes |= shard.padding_bytes
        write_block_index(run.draft, chain.from_iterable(shard.files for shard in shards))
        outcome = ShuffleOutcome(splits, classes, padding_bytes, "holdout_classes" in self._meaning(run))
        stats = outcome.stats()
        details = outcome.details()

        file_list = "".join(f"{name}\n" for name in self._file_names).encode()
        run.draft.write_side_file(FILE_LIST, file_list)
        if self._holdout_details is not None:
            with run.draft.create(in_holdout(FILE_LIST)) as file:
                file.write(file_list)
            details["holdout"] = self._holdout_details
            if self._reads_albums:
                stats["dropped_copies"] = contents.dropped_copies
        if self._looks_for_duplicates():
            stats["dropped_duplicates"] = run.result(self.select)
        if self._wanted_pairs:
            labels = b"".join(file.read() for file in run.exchange.files(_HOLDOUT_LABELS))
            _, label_numbers = np.unique(np.frombuffer(labels, np.uint64), return_inverse=True)
            stats["holdout_pairs"] = write_pairs(run.draft, label_numbers, self._wanted_pairs)

        if self._reads_albums:
            self._classes.write_names(run)
        else:
            lineage.copy_side_files(self._origins, run.draft)
        details |= self._meaning(run) | lineage.details_for_loaders(self._origins)
        if contents.class_profile:
            details[CLASS_SAMPLE] = msgspec.to_builtins(contents.class_profile.sample)
        return Summary(stats, details, self._statistics(contents, stats))

    def _looks_for_duplicates(self) -> bool:
        """Whether pictures may have duplicates where the holdout allows none. An album has seen to its own."""
        if not self._reads_albums or self._holdout_details is None:
            return False
        album, *others = self._origins
        has_new_pairs = self._wanted_pairs > 0 and not lineage.own_pairs(album)
        return bool(others) or has_new_pairs or not lineage.own_holdout(album)

    def _meaning(self, run: Run) -> dict[str, Any]:
        """Return the details that say what the numbers in a row stand for."""
        if self._reads_albums:
            return self._classes.meaning(run)
        return lineage.meaning_of_origin(self._origins[0])

    def _statistics(self, contents: BucketContents, stats: dict[str, int]) -> list[Statistic]:
        """Return the default checks, beside the runner's of ``rows_in``."""
        row_count = int(contents.rows_by_bucket.sum())
        statistics = repeat_statistics(contents.repeats, row_count, basis=self._source.whole_lines)
        if contents.class_profile:
            statistics += class_statistics(contents.class_profile)
        if self.settings.holdout:
            asked = HoldoutRule(self.settings.holdout, self.settings.holdout_by)
            statistics.append(asked.statistic(stats["holdout_rows"]))
        return statistics

    def _splits(self, rows_by_bucket: np.ndarray) -> list[SplitLayout]:
        return lay_out_splits(self._file_names, self.settings.remainder, rows_by_bucket, self._split_count)
