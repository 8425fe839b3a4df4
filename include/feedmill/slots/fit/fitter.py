"""The stages ``count`` and ``fit``, which make a first pass over the input for vocabularies, means and quantiles."""

from collections import defaultdict
from typing import Any

import numpy as np
from msgspec import Struct

from feedmill.errors import MissingError
from feedmill.runtime.context import Context, Run
from feedmill.runtime.stages import Map, Reduce, Stage
from feedmill.slots.checks import VocabularyHistory
from feedmill.slots.encode.encoder import BatchEncoder
from feedmill.slots.encode.items import items_of_feature
from feedmill.slots.fit.counting import CountedTable, StoredCounts, ValueCounter, frequent_values
from feedmill.slots.fit.earlier_counts import EarlierCounts
from feedmill.slots.fit.moments import ColumnSums, MomentsByKey, moments_key
from feedmill.slots.fit.quantiles import Histogram, fit_boundaries, quantiles_key, read_boundaries
from feedmill.slots.fit.stored_fits import BoundariesByKey, StoredFits
from feedmill.slots.fit.stored_moments import fit_moments, read_moments, warn_of_unusable_moments
from feedmill.slots.fit.vocabularies import SpecVocabularies
from feedmill.slots.inputs.batch import BatchWork, FieldBatch, RejectRows
from feedmill.slots.inputs.reading import read_batches
from feedmill.slots.settings import SlotSettings
from feedmill.slots.spec.model import SlotSpec, SlotsSpec
from feedmill.slots.splitting import RowSplitter

#: The exchange file in which each shard leaves its counts.
_COUNTS_FILE = "counts"


class ColumnSummaries(Struct):
    """What is needed of some rows to fit their means and quantiles, each by its column's key."""

    sums: dict[str, ColumnSums]
    histograms: dict[str, Histogram]

    def __add__(self, other: "ColumnSummaries") -> "ColumnSummaries":
        return ColumnSummaries(
            {key: sums + other.sums[key] for key, sums in self.sums.items()},
            {key: histogram + other.histograms[key] for key, histogram in self.histograms.items()},
        )


class CountedShard(Struct):
    """What a shard of the stage ``count`` has found."""

    tables: list[CountedTable]
    columns: ColumnSummaries


class Fitted(Struct):
    """What a run encodes with, beside the vocabularies themselves."""

    moments: MomentsByKey
    boundaries: BoundariesByKey
    #: How many values each vocabulary held before the run.
    earlier_sizes: dict[str, int]
    #: For each vocabulary, the share of the values that the run has added whose format is new to it.
    new_format_shares: dict[str, float]


def plan_fitting(encoder: BatchEncoder, settings: SlotSettings, context: Context) -> StoredFits:
    """Add the vocabularies, means and quantiles to the run's inputs, and return those two that are already fitted."""
    owner = _owner(settings, context)
    vocabularies = SpecVocabularies(encoder.spec, owner, context)
    for name, spec in vocabularies.specs.items():
        vocabulary = context.inputs.add_vocabulary(name)
        if settings.freeze and vocabulary.version is None:
            raise MissingError(f"freeze is set, but {name} has not been fitted. Run once without it.")
        if spec.count_over and not settings.freeze:
            context.inputs.add_vocabulary(vocabularies.counts_name(name))
    return StoredFits(_plan_moments(encoder, settings, context), _plan_quantiles(encoder, settings, context))


def _plan_quantiles(encoder: BatchEncoder, settings: SlotSettings, context: Context) -> BoundariesByKey:
    keys = _quantiles_keys(encoder).values()
    if not keys:
        return {}
    name = _quantiles_name(_owner(settings, context))
    boundaries = read_boundaries(context.inputs.add_vocabulary(name))
    unfitted = [key for key in keys if key not in boundaries]
    if settings.freeze and unfitted:
        raise MissingError(
            f"freeze is set, but {name} for {unfitted[0]} has not been fitted. Run once without it, "
            "on input in which that column varies."
        )
    return boundaries


def _plan_moments(encoder: BatchEncoder, settings: SlotSettings, context: Context) -> MomentsByKey:
    owner = _owner(settings, context)
    keys = list(_moments_keys(encoder).values())
    if not keys:
        return {}
    stored = context.inputs.add_vocabulary(_moments_name(owner))
    warn_of_unusable_moments(stored, keys)
    moments = read_moments(stored)
    unfitted = [key for key in keys if key not in moments]
    if settings.freeze and unfitted:
        raise MissingError(
            f"freeze is set, but {_moments_name(owner)} for {unfitted[0]} has not been fitted. Run once without it, "
            "on input in which that column varies. If it never does, give it subtract and divide_by."
        )
    return moments


class Fitter:
    """Fits what an encoder's spec needs, and hands it to that encoder.

    :param stored: What ``plan_fitting`` returned, so that every task agrees on what is left to fit.
    """

    def __init__(
        self,
        encoder: BatchEncoder,
        splitter: RowSplitter,
        settings: SlotSettings,
        context: Context,
        stored: StoredFits,
    ) -> None:
        self._encoder = encoder
        self._splitter = splitter
        self._settings = settings
        self._files = context.inputs["source"].files
        self._owner = _owner(settings, context)
        self.vocabularies = SpecVocabularies(encoder.spec, self._owner, context)
        self._stored = stored
        self._keys_by_feature = _moments_keys(encoder)
        self._quantiles_keys = _quantiles_keys(encoder)
        are_stored = [key in stored.moments for key in self._keys_by_feature.values()]
        are_stored += [key in stored.boundaries for key in self._quantiles_keys.values()]
        self._fits_numbers = any(settings.refit or not is_stored for is_stored in are_stored)
        self._grows_vocabularies = bool(self.vocabularies.specs) and not settings.freeze

    def stages(self) -> list[Stage]:
        """Return the stages that fit, or none if this run fits nothing."""
        if not (self._fits_numbers or self._grows_vocabularies):
            return []
        # With "checked", input that does not meet max_bad_rows is refused before it is read a second time.
        return [Map("count", self.count, over=self._files, rows="checked"), Reduce("fit", self.fit)]

    def count(self, run: Run) -> CountedShard:
        """Count the values of the vocabularies, and summarise the columns of numbers, in this shard's training rows."""
        columns = ColumnSummaries(
            dict.fromkeys(self._keys_by_feature.values(), ColumnSums()),
            dict.fromkeys(self._unfitted_quantiles(), Histogram.of(np.empty(0))),
        )
        with run.exchange.create(_COUNTS_FILE) as file:
            counter = ValueCounter(run, file)
            on_text = self._counting(self._encoder, counter)
            on_tables = self._counting(self._table_encoder(run), counter)
            for summaries in read_batches(run, "Counting", self._files, self._encoder.spec, on_text, on_tables):
                columns += summaries
            return CountedShard(counter.finish(), columns)

    def fit(self, run: Run) -> Fitted:
        """Fit the means and quantiles that are missing, and grow the vocabularies."""
        shards = run.results(self.count)
        columns = sum((shard.columns for shard in shards[1:]), shards[0].columns)
        moments = self._fit_moments(run, columns.sums) if self._keys_by_feature else {}
        boundaries = self._fit_boundaries(run, columns.histograms) if self._quantiles_keys else {}

        counted: dict[str, list[StoredCounts]] = {name: [] for name in self.vocabularies.specs}
        for shard, file in zip(shards, run.exchange.files(_COUNTS_FILE), strict=True):
            for table in shard.tables:
                counted[table.vocabulary].append(StoredCounts(file, table))
        self.vocabularies.require_memory()
        earlier_sizes = {}
        new_format_shares = {}
        for name, spec in self.vocabularies.specs.items():
            purpose = f"Without a higher min_count, {name}"
            values = frequent_values(run, counted[name], spec.min_count, purpose, self._earlier_counts(run, name))
            earlier_sizes[name] = self.vocabularies.grow(name, values, self._settings.restart_vocabularies)
            new_format_shares[name] = self.vocabularies.new_format_share(name, earlier_sizes[name])
        return Fitted(moments, boundaries, earlier_sizes, new_format_shares)

    def prepare_encoder(self, run: Run) -> None:
        """Give the encoder its means and vocabularies. Call it after the stages that fit."""
        fitted = self._fitted(run)
        for feature, key in self._keys_by_feature.items():
            self._encoder.use_moments(feature, *fitted.moments[key])
        for feature, key in self._quantiles_keys.items():
            self._encoder.use_boundaries(feature, fitted.boundaries[key])
        self.vocabularies.load_into(self._encoder, fitted.earlier_sizes)

    def vocabulary_histories(self, run: Run) -> dict[str, VocabularyHistory]:
        """Return what the checks need to know of each slot's vocabularies, by the slot's name."""
        fitted = self._fitted(run)
        names_by_slot = defaultdict(list)
        for feature, name in self.vocabularies.names_by_feature(self._encoder).items():
            slot = self._encoder.features[feature].slot
            assert slot is not None
            names_by_slot[str(slot.name)].append(name)
        histories = {}
        for slot_name, names in names_by_slot.items():
            basis = [self._settings.freeze, *(self.vocabularies.stored(name).lineage for name in names)]
            was_empty = any(fitted.earlier_sizes[name] == 0 for name in names)
            new_format_share = max(fitted.new_format_shares[name] for name in names)
            histories[slot_name] = VocabularyHistory(basis, was_empty, new_format_share)
        return histories

    def describe(self, run: Run) -> dict[str, Any]:
        """Return what two artifacts must share, beside their spec, for their values to mean the same."""
        fitted = self._fitted(run)
        described: dict[str, Any] = {
            "vocabularies": {name: self.vocabularies.stored(name).lineage for name in self.vocabularies.specs},
            "moments": {key: fitted.moments[key] for key in self._keys_by_feature.values()},
        }
        if self._quantiles_keys:
            described["quantiles"] = {key: fitted.boundaries[key] for key in self._quantiles_keys.values()}
        return described

    def _fitted(self, run: Run) -> Fitted:
        if self._fits_numbers or self._grows_vocabularies:
            return run.result(self.fit)
        sizes = {name: len(self.vocabularies.stored(name)) for name in self.vocabularies.specs}
        return Fitted(self._stored.moments, self._stored.boundaries, sizes, dict.fromkeys(sizes, 0.0))

    def _counting(self, encoder: BatchEncoder, counter: ValueCounter) -> BatchWork[ColumnSummaries]:
        """Return the work that gives a batch's values to the counter, and returns the summaries of its numbers."""
        vocabulary_names = self.vocabularies.names_by_feature(encoder)
        standardised = {key: feature for feature, key in _moments_keys(encoder).items()}
        bucketed = {
            key: feature for feature, key in _quantiles_keys(encoder).items() if key in self._unfitted_quantiles()
        }

        def count_batch(fields: FieldBatch, reject: RejectRows) -> ColumnSummaries:
            training = next(self._splitter.split(fields, reject))  # Held-out rows teach nothing.
            items, numbers_as_read = encoder.items_to_fit(training.fields, training.reject)
            for feature, name in vocabulary_names.items():
                cells, _ = items_of_feature(items, feature)
                counter.add(name, cells)
            counter.write_if_full()
            summaries = ColumnSummaries({}, {})
            for key, feature in standardised.items():
                _, values = items_of_feature(items, feature)
                summaries.sums[key] = ColumnSums.of(values.view(np.float64))
            for key, feature in bucketed.items():
                offsets = items.offsets[feature]
                summaries.histograms[key] = Histogram.of(numbers_as_read[offsets[0] : offsets[-1]])
            return summaries

        return BatchWork([*encoder.wanted, *self._splitter.wanted], count_batch)

    def _table_encoder(self, run: Run) -> BatchEncoder:
        """Return the first pass's encoder for tables. Decoding is most of their cost, so it reads only what it must.

        If any bad row fails the run, the other slots cannot change the result, as a run that fails keeps nothing.
        """
        settings = self._settings
        slots = self._encoder.spec.slots
        if settings.max_bad_rows:
            slots = [slot for slot in slots if slot.is_fitted or not _accepts_any_row(slot)]
            return BatchEncoder(SlotsSpec(slots), settings.instance_id, run.memory)
        return BatchEncoder(SlotsSpec([slot for slot in slots if slot.is_fitted]), None, run.memory)

    def _unfitted_quantiles(self) -> dict[str, int]:
        """Return the count of buckets of each column whose quantiles this run may have to fit, by its key."""
        return {
            key: self._encoder.features[feature].transforms.bucket_count
            for feature, key in self._quantiles_keys.items()
            if self._settings.refit or key not in self._stored.boundaries
        }

    def _fit_moments(self, run: Run, sums: dict[str, ColumnSums]) -> MomentsByKey:
        stored = run.inputs.vocabulary(_moments_name(self._owner))
        return fit_moments(stored, sums, run.workers, refit=self._settings.refit)

    def _fit_boundaries(self, run: Run, histograms: dict[str, Histogram]) -> BoundariesByKey:
        found = {key: histograms[key].boundaries(count) for key, count in self._unfitted_quantiles().items()}
        stored = run.inputs.vocabulary(_quantiles_name(self._owner))
        return self._stored.boundaries | fit_boundaries(stored, found, run.workers, self._settings.refit)

    def _earlier_counts(self, run: Run, name: str) -> EarlierCounts | None:
        partition_count = self.vocabularies.specs[name].count_over
        if not partition_count:
            return None
        stored = run.inputs.vocabulary(self.vocabularies.counts_name(name))
        return EarlierCounts(run, stored, partition_count, self._settings.restart_vocabularies)


def _owner(settings: SlotSettings, context: Context) -> str:
    """Return the name whose vocabularies and means the run uses."""
    return settings.fitted_as or context.name


def _moments_name(owner: str) -> str:
    return f"{owner}.moments"


def _quantiles_name(owner: str) -> str:
    return f"{owner}.quantiles"


def _quantiles_keys(encoder: BatchEncoder) -> dict[int, str]:
    """Return the key of the boundaries of each feature that has ``quantiles``."""
    all_transforms = [feature.transforms for feature in encoder.features]
    return {index: quantiles_key(transforms) for index, transforms in enumerate(all_transforms) if transforms.quantiles}


def _moments_keys(encoder: BatchEncoder) -> dict[int, str]:
    """Return the key of each standardised feature's moments."""
    keys = {}
    for index, feature in enumerate(encoder.features):
        if feature.transforms.standardise:
            keys[index] = moments_key(feature.transforms)
    return keys


def _accepts_any_row(slot: SlotSpec) -> bool:
    """Return whether no row can be bad for this slot: any text can be hashed, and an empty slot is padded."""
    return slot.pad is not None and not slot.dense and all(column.hash for column in slot.inputs())
