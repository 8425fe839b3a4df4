"""Runs any job: resolves its inputs, reuses a version or executes the stages, checks and publishes."""

import logging
import pkgutil
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial
from typing import Any

from feedmill.core.machine import default_memory, default_threads
from feedmill.core.memory import MemoryBudget
from feedmill.core.settings import INPUT, JobSettings, parse_size
from feedmill.core.shards import Shard
from feedmill.core.workers import Workers
from feedmill.errors import ConflictError, MissingError, PrunedError
from feedmill.runtime.checks.baseline import Series
from feedmill.runtime.checks.checker import Checker, failures
from feedmill.runtime.checks.rejection import check_error
from feedmill.runtime.context import Context, Run
from feedmill.runtime.exchange import Exchange
from feedmill.runtime.identity import RunIdentity
from feedmill.runtime.job import Job, Summary, UpToDate
from feedmill.runtime.part_names import PartNames
from feedmill.runtime.publishing import publish
from feedmill.runtime.results import ResultName, StageResults
from feedmill.runtime.reuse import reusable_version
from feedmill.runtime.row_totals import RowTotals
from feedmill.runtime.stages import Map, Reduce, Stage, check_stages
from feedmill.runtime.starting_point import StartingPoint
from feedmill.sources.bad_rows import ShardCounts
from feedmill.sources.inputs import Inputs
from feedmill.store.artifact import Artifact
from feedmill.store.credentials import redacting_errors
from feedmill.store.draft import Draft
from feedmill.store.formats import Manifest
from feedmill.store.leases import Lease, leased
from feedmill.store.remote import FileSystems, default_file_system, network_errors
from feedmill.store.store import open_store
from feedmill.store.vocabulary import (
    StoredVocabulary,
    VocabularyConflictError,
    refuse_conflicting_numbers,
)

log = logging.getLogger(__name__)

#: The name under which the result of ``Job.plan`` is kept.
PLAN = "plan"


def run_job(
    settings: JobSettings, file_systems: FileSystems = default_file_system, has_passed_checks: bool = False
) -> Artifact:
    """Run a job on this machine, and return its artifact. If another run publishes first, it may start again.

    :param has_passed_checks: Whether this run has passed its checks once, and then lost a race for a vocabulary.
    """
    earlier_start = None
    while True:
        with Runner.open(settings, file_systems) as runner:
            if earlier := runner.published_by_earlier_try():
                return runner.follow_up_earlier_try(earlier)
            runner.start = StartingPoint.now(runner.history, earlier_start)
            earlier_start = runner.start
            runner.has_passed_checks = has_passed_checks
            try:
                artifact = _reuse_or_build(runner)
            except ConflictError as conflict:
                log.info("%s Starting again.", conflict)
                if isinstance(conflict, VocabularyConflictError):
                    has_passed_checks = True
                continue
            return runner.follow_up(artifact)


def _reuse_or_build(runner: "Runner") -> Artifact:
    if up_to_date := runner.plan():
        log.info("Nothing has changed: keeping %s.", up_to_date)
        return up_to_date
    if reusable := runner.reusable():
        return runner.reuse(reusable)
    try:
        return runner.finish(runner.stages, started=time.time())
    finally:
        runner.withdraw_unused_vocabularies()


class Runner:
    """The steps of one job. A single task takes them all, and the tasks of a sharded job share them out.

    A job's own code runs under ``workers.supervise``, so that the main thread is free to hear of a kill.

    :param is_sharded: Whether other tasks take some of the steps.
    :param publishes: Whether this task's draft is to become the artifact.
    """

    #: Set by whoever opens the runner, before ``plan`` or ``construct_job``.
    start: StartingPoint
    #: Set by ``plan`` or ``construct_job``.
    job: Job[Any, Any]
    stages: list[Stage]
    #: Whether the run may grow its vocabularies at once, so that it cannot lose a race for them a second time.
    has_passed_checks = False

    def __init__(
        self, settings: JobSettings, file_systems: FileSystems, stack: ExitStack, is_sharded: bool, publishes: bool
    ) -> None:
        self.settings = settings
        self._stack = stack
        self._publishes = publishes
        self.store = open_store(settings.store)
        self.history = self.store.history(settings.artifact_name, settings.partition)
        self.job_class: type[Job[Any, Any]] = pkgutil.resolve_name(settings.job)
        self.identity = RunIdentity.of(settings, self.job_class)
        self.memory = _budget_for(settings, self.job_class)
        self.workers = stack.enter_context(Workers(self.memory.threads))
        self.series = Series(self.store, self.history, settings.source, self.job_class.is_served, self.workers)
        self.inputs = Inputs(
            self.store, self.workers, file_systems, settings.text_options(), settings.require, self._baseline_manifests
        )
        self.exchange = Exchange(self.history, self._exchange_draft, self.workers, self.memory, is_sharded)
        self.results = StageResults(self.exchange, self.workers)
        self.row_totals = RowTotals(settings.max_bad_rows, self.exchange)
        self.part_names = PartNames()

    @classmethod
    @contextmanager
    def open(
        cls, settings: JobSettings, file_systems: FileSystems, is_sharded: bool = False, publishes: bool = True
    ) -> Iterator["Runner"]:
        """Give a runner. When the block ends, its threads stop and any draft that was not kept is removed."""
        with redacting_errors(settings), network_errors(), ExitStack() as stack:
            runner = cls(settings, file_systems, stack, is_sharded, publishes)
            try:
                yield runner
            finally:
                runner.exchange.release()

    @cached_property
    def draft(self) -> Draft:
        """The draft that this task's stages write to."""
        draft = self._open_draft()
        draft.since = self.start.log_length
        return draft

    @cached_property
    def checker(self) -> Checker:
        return Checker(self.settings, self.series)

    def published_by_earlier_try(self) -> Artifact | None:
        """Return what an earlier try of this task has published, or raise its CheckError again."""
        earlier = self.history.published_by_earlier_try(self.store.producer)
        if earlier and earlier.not_current == "rejected" and failures(earlier.manifest.checks):
            raise check_error(earlier)
        return earlier

    def plan(self) -> Artifact | None:
        """Resolve the inputs and construct the job. Returns a version if the job says that it is up to date."""
        return self.workers.supervise(self._plan)

    def construct_job(self, plan: Any) -> None:
        """Construct the job from the result of its ``plan``."""
        self.job = self.job_class(self.settings, self._context(), plan)
        self.stages = self.job.stages()
        check_stages(self.stages)

    def reusable(self) -> Artifact | None:
        """Return the current version if it is whole, and was made from the same things."""
        fingerprint = self.identity.fingerprint(self.inputs) if self.settings.reuse else None
        if fingerprint is None:
            return None
        current = self.history.state().current
        artifact = reusable_version(self.history, current, lambda old: old.fingerprint == fingerprint, self.workers)
        return artifact if artifact and self.checker.lets_stand(artifact) else None

    def reuse(self, artifact: Artifact) -> Artifact:
        """Log that the current version stands for this run's."""
        self.history.record_reuse(artifact, self.store.producer)
        log.info("Nothing has changed: reusing %s.", artifact)
        return artifact

    def shards_of(self, stage: Map, most: int) -> list[Shard]:
        return stage.shards(most, self._run_for(stage, Shard(), 0))

    def run_shard(self, stage: Stage, shard: Shard, position: int) -> ShardCounts:
        """Run one shard of a stage, keep its result, and return its counts of rows."""
        run = self._run_for(stage, shard, position)
        with self._checking_inputs_on_error():
            self.results.add(stage.name, stage.work, stage.work(run))
        self.exchange.end_stage()
        return self.row_totals.end_shard(stage, run.row_counter)

    def run_whole(self, stage: Stage) -> None:
        """Run all of a stage in this task."""
        shards = self.shards_of(stage, most=1) if isinstance(stage, Map) else [Shard()]
        counts = [self.run_shard(stage, shard, position=0) for shard in shards]
        self.end_stage(stage, counts)

    def end_stage(self, stage: Stage, counts: list[ShardCounts]) -> None:
        """Hold the rows of all shards of a stage to ``max_bad_rows``."""
        with self._checking_inputs_on_error():
            self.row_totals.end_stage(stage, counts)

    def finish(self, stages: Sequence[Stage], started: float) -> Artifact:
        """Run the stages that are left, check the result and publish it. Raises CheckError if it is rejected."""
        draft = self.draft
        sealed = self.workers.supervise(partial(self._build_and_seal, stages, started))
        if isinstance(sealed, UpToDate):
            log.info("Nothing has changed: keeping %s.", sealed.artifact)
            return sealed.artifact
        # Publishing stays on this thread, where a kill or a timeout is raised, so it cannot follow one.
        return publish(draft, sealed, self.history, self.store.producer, self.settings.stage)

    def withdraw_unused_vocabularies(self) -> None:
        """Remove what this run has proposed for its vocabularies, unless its version was stored."""
        if "draft" in vars(self) and not self.draft.kept:
            for vocabulary in self._vocabularies():
                vocabulary.withdraw()

    def follow_up(self, artifact: Artifact) -> Artifact:
        """Take the job's ``after_publish`` step, if it has one and the version is current."""
        if self._needs_follow_up(artifact):
            self.workers.supervise(partial(self.job.after_publish, artifact))
        return artifact

    def follow_up_earlier_try(self, artifact: Artifact) -> Artifact:
        """Like ``follow_up``, for a retry that has not planned the job."""
        if self._needs_follow_up(artifact):
            self.start = StartingPoint.now(self.history)
            self.plan()
            self.follow_up(artifact)
        return artifact

    def check_inputs(self) -> None:
        """Raise InputChangedError if any input differs from what was found."""
        self.inputs.check_unchanged()
        self.job.check_inputs()

    def _needs_follow_up(self, artifact: Artifact) -> bool:
        has_step = self.job_class.after_publish is not Job.after_publish
        return has_step and self.history.state().current == artifact.version

    def _exchange_draft(self) -> Draft:
        """Return the draft for exchange files, which must stay out of the artifact."""
        return self._unsealed_draft if self._publishes else self.draft

    @cached_property
    def _unsealed_draft(self) -> Draft:
        return self._open_draft()

    def _open_draft(self) -> Draft:
        # After a kill the job's thread can outlive the stack, and nothing would then remove the draft.
        self.workers.raise_if_cancelled()
        return self._stack.enter_context(Draft(self.history, self.job_class.kind, self.store.producer))

    def _context(self) -> Context:
        return Context(
            store=self.store,
            name=self.history.name,
            partition=self.history.partition,
            inputs=self.inputs,
            workers=self.workers,
            memory=self.memory,
            current_at_start=self.start.first_current,
            exchange=self.exchange,
            baseline=lambda: self.series.baseline,
        )

    def _baseline_manifests(self) -> list[Manifest]:
        return [artifact.manifest for artifact in self.series.baseline]

    def _source_artifacts(self) -> list[Artifact]:
        source = self.inputs.get("source")
        return [origin.artifact for origin in source.origins if origin.artifact] if source else []

    def _vocabularies(self) -> list[StoredVocabulary]:
        return [self.inputs.vocabulary(name) for name in self.inputs.vocabulary_versions()]

    def _plan(self) -> Artifact | None:
        self.store.storage.check_writable(self.history.key)
        _ = self.checker  # A function that cannot be loaded must not wait for the end of the job.
        given = self.settings.marked_values(INPUT)
        for role, source in given.items():
            if role not in self.job_class.own_inputs:
                self.inputs.add_source(role, source)
        plan = self.job_class.plan(self.settings, self._context())
        if isinstance(plan, UpToDate):
            return plan.artifact
        if forgotten := given.keys() - self.inputs.roles:
            raise TypeError(f"{self.job_class.__name__}.plan must add {sorted(forgotten)}, or reuse would ignore it.")
        self._hold_against_pruning()
        refuse_conflicting_numbers(self._source_artifacts())
        for vocabulary in self._vocabularies():
            vocabulary.grows_at_once = self.has_passed_checks
        self.results.add(PLAN, self.job_class.plan, plan)
        self.construct_job(plan)
        return None

    def _hold_against_pruning(self) -> None:
        """Lease the input artifacts and vocabularies, and the version that the job may carry files over from."""
        self.workers.raise_if_cancelled()
        try:
            self._stack.enter_context(leased(self.inputs.artifacts))
        except PrunedError as error:
            raise MissingError(f"{error} That was just after this run had chosen it.") from None
        if self.start.current:
            self._stack.enter_context(Lease(self.store.storage, self.history.version_key(self.start.current)))

    def _run_for(self, stage: Stage, shard: Shard, position: int) -> Run:
        """Return what a shard of a stage is given, and let it read the results that are its to read."""
        earlier = self.stages[: self.stages.index(stage)]
        readable = [before for before in earlier if isinstance(before, Reduce)] + earlier[-1:]
        self.results.allow({before.work: ResultName(before.name, isinstance(before, Map)) for before in readable})
        return Run(
            **vars(self._context()),
            draft=self.draft,
            row_counter=self.row_totals.new_counter(self.draft),
            shard=shard,
            shard_position=position,
            previous=self._previous,
            _results=self.results,
            _part_names=self.part_names,
        )

    def _previous(self) -> Artifact | None:
        if not self.settings.reuse:
            return None
        method = self.identity.method
        return reusable_version(self.history, self.start.current, lambda old: old.method == method, self.workers)

    def _build_and_seal(self, stages: Sequence[Stage], started: float) -> Artifact | UpToDate:
        *earlier, last = stages
        assert isinstance(last, Reduce)
        for stage in earlier:
            self.run_whole(stage)
        with self._checking_inputs_on_error():
            summary = self._run_last(last)
            self.exchange.release()
            if isinstance(summary, UpToDate):
                self.check_inputs()
                return summary
            self.row_totals.write_rejects(self.draft.path)
        sealed = self._check_and_seal(summary, started)
        self.check_inputs()
        return sealed

    def _run_last(self, stage: Reduce) -> Summary | UpToDate:
        run = self._run_for(stage, Shard(), 0)
        summary = stage.work(run)
        if summary is None and stage.fallback:
            self.draft.discard_files()
            self.row_totals.discard()
            self.part_names = PartNames()
            run = self._run_for(stage, Shard(), 0)
            summary = stage.fallback(run)
        if isinstance(summary, UpToDate):
            return summary
        if not isinstance(summary, Summary):
            raise TypeError(f"The last stage, {stage.name}, must return a Summary, not {summary!r}.")
        counts = self.row_totals.end_shard(stage, run.row_counter)
        self.row_totals.end_stage(stage, [counts])
        return summary

    def _check_and_seal(self, summary: Summary, started: float) -> Artifact:
        counts = self.row_totals.counts
        self.draft.stats = {"rows_in": counts.rows, "bad_rows": counts.bad, **summary.stats}
        self.draft.details = summary.details
        stored = self.draft.store_files(
            self.workers,
            settings=self.identity.settings,
            code=self.identity.code,
            inputs=self.inputs.manifest_records(),
            parents=self.inputs.parents(),
            fingerprint=self.identity.fingerprint(self.inputs),
            method=self.identity.method,
            seconds=round(time.time() - started, 3),
            reading=self.row_totals.describe_reading(self.inputs.reading),
            series=self.series.key,
            baseline=[artifact.as_parent() for artifact in self.series.baseline],
        )
        checks = self.checker.check(stored, summary.statistics, self._source_artifacts())
        return self.draft.seal(self.workers, checks=checks)

    @contextmanager
    def _checking_inputs_on_error(self) -> Iterator[None]:
        """Replace an error by InputChangedError if an input has changed.

        A file that is still being written looks like bad data, but is worth another try.
        """
        try:
            yield
        except Exception:
            self.check_inputs()
            raise


def _budget_for(settings: JobSettings, job_class: type[Job[Any, Any]]) -> MemoryBudget:
    total = default_memory() if settings.memory is None else parse_size(settings.memory)
    wanted_threads = settings.threads or default_threads()
    budget = MemoryBudget.fitting(total, wanted_threads, job_class.thread_bytes(settings))
    if budget.threads < wanted_threads:
        log.info("Using %d of %d threads, to stay within %.0f MB.", budget.threads, wanted_threads, total / 1e6)
    return budget
