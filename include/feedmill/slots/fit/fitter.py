"""The stages ``count`` and ``fit``, which make a first pass over the input for vocabularies and means."""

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
from feedmill.slots.fit.moments import ColumnSums, MomentsByKey, moments_key
from feedmill.slots.fit.stored_moments import fit_moments, read_moments, warn_of_unusable_moments
from feedmill.slots.fit.vocabularies import SpecVocabularies
from feedmill.slots.inputs.batch import BatchWork, FieldBatch, RejectRows
from feedmill.slots.inputs.reading import read_batches
from feedmill.slots.settings import SlotSettings
from feedmill.slots.spec.model import SlotSpec, SlotsSpec
from feedmill.slots.splitting import RowSplitter

#: The exchange file in which each shard leaves its counts.
_COUNTS_FILE = "counts"


class CountedShard(Struct):
    """What a shard of the stage ``count`` has found."""

    tables: list[CountedTable]
    #: For each standardised column, by its key.
    sums: dict[str, ColumnSums]


class Fitted(Struct):
    """What a run encodes with, beside the vocabularies themselves."""

    moments: MomentsByKey
    #: How many values each vocabulary held before the run.
    earlier_sizes: dict[str, int]
    #: For each vocabulary, the share of the values that the run has added whose format is new to it.
    new_format_shares: dict[str, float]


def plan_fitting(encoder: BatchEncoder, settings: SlotSettings, context: Context) -> MomentsByKey:
    """Add the vocabularies and the means to the run's inputs, and return the means that are already fitted."""
    owner = _owner(settings, context)
    for name in SpecVocabularies(encoder.spec, owner, context).specs:
        vocabulary = context.inputs.add_vocabulary(name)
        if settings.freeze and vocabulary.version is None:
            raise MissingError(f"freeze is set, but {name} has not been fitted. Run once without it.")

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

    :param stored_moments: What ``plan_fitting`` returned, so that every task agrees on what is left to fit.
    """

    def __init__(
        self,
        encoder: BatchEncoder,
        splitter: RowSplitter,
        settings: SlotSettings,
        context: Context,
        stored_moments: MomentsByKey,
    ) -> None:
        self._encoder = encoder
        self._splitter = splitter
        self._settings = settings
        self._files = context.inputs["source"].files
        self._owner = _owner(settings, context)
        self.vocabularies = SpecVocabularies(encoder.spec, self._owner, context)
        self._stored_moments = stored_moments
        self._keys_by_feature = _moments_keys(encoder)
        self._fits_means = any(settings.refit or key not in stored_moments for key in self._keys_by_feature.values())
        self._grows_vocabularies = bool(self.vocabularies.specs) and not settings.freeze

    def stages(self) -> list[Stage]:
        """Return the stages that fit, or none if this run fits nothing."""
        if not (self._fits_means or self._grows_vocabularies):
            return []
        # With "checked", input that does not meet max_bad_rows is refused before it is read a second time.
        return [Map("count", self.count, over=self._files, rows="checked"), Reduce("fit", self.fit)]

    def count(self, run: Run) -> CountedShard:
        """Count the values of the vocabularies, and sum the standardised columns, in this shard's training rows."""
        sums = dict.fromkeys(self._keys_by_feature.values(), ColumnSums())
        with run.exchange.create(_COUNTS_FILE) as file:
            counter = ValueCounter(run, file)
            on_text = self._counting(self._encoder, counter)
            on_tables = self._counting(self._table_encoder(run), counter)
            for batch_sums in read_batches(run, "Counting", self._files, self._encoder.spec, on_text, on_tables):
                sums = {key: sums[key] + batch_sums[key] for key in sums}
            return CountedShard(counter.finish(), sums)

    def fit(self, run: Run) -> Fitted:
        """Fit the means that are missing, and grow the vocabularies."""
        shards = run.results(self.count)
        moments = self._fit_moments(run, shards) if self._keys_by_feature else {}

        counted: dict[str, list[StoredCounts]] = {name: [] for name in self.vocabularies.specs}
        for shard, file in zip(shards, run.exchange.files(_COUNTS_FILE), strict=True):
            for table in shard.tables:
                counted[table.vocabulary].append(StoredCounts(file, table))
        self.vocabularies.require_memory()
        earlier_sizes = {}
        new_format_shares = {}
        for name, spec in self.vocabularies.specs.items():
            values = frequent_values(run, counted[name], spec.min_count, f"Without a higher min_count, {name}")
            earlier_sizes[name] = self.vocabularies.grow(name, values, self._settings.restart_vocabularies)
            new_format_shares[name] = self.vocabularies.new_format_share(name, earlier_sizes[name])
        return Fitted(moments, earlier_sizes, new_format_shares)

    def prepare_encoder(self, run: Run) -> None:
        """Give the encoder its means and vocabularies. Call it after the stages that fit."""
        fitted = self._fitted(run)
        for feature, key in self._keys_by_feature.items():
            self._encoder.use_moments(feature, *fitted.moments[key])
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
        moments = self._fitted(run).moments
        return {
            "vocabularies": {name: self.vocabularies.stored(name).lineage for name in self.vocabularies.specs},
            "moments": {key: moments[key] for key in self._keys_by_feature.values()},
        }

    def _fitted(self, run: Run) -> Fitted:
        if self._fits_means or self._grows_vocabularies:
            return run.result(self.fit)
        sizes = {name: len(self.vocabularies.stored(name)) for name in self.vocabularies.specs}
        return Fitted(self._stored_moments, sizes, dict.fromkeys(sizes, 0.0))

    def _counting(self, encoder: BatchEncoder, counter: ValueCounter) -> BatchWork[dict[str, ColumnSums]]:
        """Return the work that gives a batch's values to the counter, and returns its sums."""
        vocabulary_names = self.vocabularies.names_by_feature(encoder)
        features_by_key = {key: feature for feature, key in _moments_keys(encoder).items()}

        def count_batch(fields: FieldBatch, reject: RejectRows) -> dict[str, ColumnSums]:
            training = next(self._splitter.split(fields, reject))  # Held-out rows teach nothing.
            items = encoder.items_to_fit(training.fields, training.reject)
            for feature, name in vocabulary_names.items():
                cells, _ = items_of_feature(items, feature)
                counter.add(name, cells)
            counter.write_if_full()
            batch_sums = {}
            for key, feature in features_by_key.items():
                _, values = items_of_feature(items, feature)
                batch_sums[key] = ColumnSums.of(values.view(np.float64))
            return batch_sums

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

    def _fit_moments(self, run: Run, shards: list[CountedShard]) -> MomentsByKey:
        sums = {key: sum((shard.sums[key] for shard in shards), ColumnSums()) for key in shards[0].sums}
        stored = run.inputs.vocabulary(_moments_name(self._owner))
        return fit_moments(stored, sums, run.workers, refit=self._settings.refit)


def _owner(settings: SlotSettings, context: Context) -> str:
    """Return the name whose vocabularies and means the run uses."""
    return settings.fitted_as or context.name


def _moments_name(owner: str) -> str:
    return f"{owner}.moments"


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
