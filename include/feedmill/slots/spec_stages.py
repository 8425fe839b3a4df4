"""The stages that encode by a spec: ``count`` and ``fit`` if there is something to fit, and then ``encode``.

All shards wait for the tasks that plan and finish a job. Unless the spec is fitted, those two load no kernels.
"""

from functools import cached_property
from typing import TYPE_CHECKING

import msgspec

from feedmill.errors import SettingsError
from feedmill.runtime.checks.repeats import repeat_statistics
from feedmill.runtime.context import Context, Run
from feedmill.runtime.job import Summary
from feedmill.runtime.stages import Map, Reduce, Stage
from feedmill.runtime.training_set.holdout import HoldoutRule
from feedmill.slots.checks import spec_statistics
from feedmill.slots.encode.program import list_features
from feedmill.slots.fit.stored_fits import StoredFits
from feedmill.slots.output import EncodedShard, finish_artifact, merge_shards
from feedmill.slots.settings import SlotSettings
from feedmill.slots.spec.loading import load_spec
from feedmill.slots.spec.model import SlotsSpec

if TYPE_CHECKING:
    from feedmill.slots.encode.encoder import BatchEncoder
    from feedmill.slots.splitting import RowSplitter


class SpecPlan(msgspec.Struct):
    """What every stage needs to know."""

    spec: SlotsSpec
    stored_fits: StoredFits


def plan_spec(settings: SlotSettings, context: Context) -> SpecPlan:
    """Load and check the spec, and add it to the run's inputs, with its vocabularies and means."""
    spec = load_spec(settings.spec, context.inputs)
    for setting, column in (("instance_id", settings.instance_id), ("holdout_by", settings.holdout_by)):
        if spec.columns and column not in (None, *spec.columns):
            raise SettingsError(f"{setting} is {column!r}, which is not among the spec's columns.")
    if not spec.is_fitted:
        if not context.exchange.is_sharded:  # Otherwise each shard checks the fills, before it reads.
            _checked_encoder(spec, settings, context)
        return SpecPlan(spec, StoredFits())
    from feedmill.slots.fit.fitter import plan_fitting  # It loads pyarrow.

    return SpecPlan(spec, plan_fitting(_checked_encoder(spec, settings, context), settings, context))


def _checked_encoder(spec: SlotsSpec, settings: SlotSettings, context: Context) -> "BatchEncoder":
    from feedmill.slots.encode.encoder import BatchEncoder

    encoder = BatchEncoder(spec, settings.instance_id, context.memory)
    encoder.check_fills()
    return encoder


class SpecStages:
    """Lists and runs the stages."""

    def __init__(self, settings: SlotSettings, context: Context, plan: SpecPlan) -> None:
        self._settings = settings
        self._spec = plan.spec
        self._files = context.inputs["source"].files
        self._context = context
        by = "row" if settings.holdout_by is None else "column"
        self._holdout = HoldoutRule(settings.holdout, by, settings.holdout_by)
        self._fitter = None
        if plan.spec.is_fitted:
            from feedmill.slots.fit.fitter import Fitter

            self._fitter = Fitter(self._encoder, self._splitter, settings, context, plan.stored_fits)

    @cached_property
    def _encoder(self) -> "BatchEncoder":
        return _checked_encoder(self._spec, self._settings, self._context)

    @cached_property
    def _splitter(self) -> "RowSplitter":
        from feedmill.slots.splitting import RowSplitter

        return RowSplitter(self._spec, self._holdout, self._settings.instance_id)

    def stages(self) -> list[Stage]:
        fitting = self._fitter.stages() if self._fitter else []
        return [*fitting, Map("encode", self.encode, over=self._files), Reduce("summarise", self.summarise)]

    def encode(self, run: Run) -> EncodedShard:
        """Write this shard's rows."""
        from feedmill.slots.spec_encoding import encode_shard

        if self._fitter:
            self._fitter.prepare_encoder(run)
        return encode_shard(run, self._files, self._encoder, self._splitter, self._settings)

    def summarise(self, run: Run) -> Summary:
        """Write the side files, and describe the artifact."""
        slots = self._spec.slots
        encoded = merge_shards(run.results(self.encode))
        vocabularies = self._fitter.vocabulary_histories(run) if self._fitter else {}
        checked = spec_statistics(
            slots,
            list_features(self._spec, self._settings.instance_id),
            encoded.statistics,
            encoded.line_count,
            vocabularies,
        )
        repeats_basis = msgspec.to_builtins(slots) if encoded.repeats_are_encoded else None
        checked += repeat_statistics(encoded.repeats, encoded.line_count, repeats_basis)
        if self._holdout.fraction:
            checked.append(self._holdout.statistic(encoded.holdout_rows))
        summary = finish_artifact(
            run,
            self._settings,
            encoded,
            [slot.shape() for slot in slots],
            checked,
            has_instance_ids=self._settings.instance_id is not None,
            slots=slots,
            vocabulary_slots=vocabularies,
            vocabulary_sizes=self._fitter.vocabularies.sizes() if self._fitter else None,
        )
        summary.details["slots"]["spec"] = msgspec.to_builtins(slots)
        if self._fitter:
            summary.details["slots"] |= self._fitter.describe(run)
            summary.stats["vocabulary_values"] = self._fitter.vocabularies.value_count()
        if self._holdout.fraction:
            summary.details["holdout"] = self._holdout.details
            summary.stats["holdout_rows"] = encoded.holdout_rows
        if any(slot.keep_negatives for slot in slots):
            summary.stats["dropped_negatives"] = encoded.dropped_negatives
        return summary
