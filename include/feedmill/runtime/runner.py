"""Runs any job: finds its inputs, reuses or builds, checks and publishes."""

import json
import logging
import pkgutil
import time
from typing import Any

import xxhash

from feedmill.errors import ConflictError, DamagedError, MissingError
from feedmill.runtime.engine import engine_fingerprint
from feedmill.runtime.job import Context, Job, Run
from feedmill.runtime.machine import default_memory
from feedmill.runtime.rejects import Rejects
from feedmill.runtime.settings import JobSettings, parse_size
from feedmill.runtime.workers import Workers
from feedmill.sources.files import FileSystems, default_file_system
from feedmill.sources.inputs import Inputs
from feedmill.store.artifact import Artifact
from feedmill.store.draft import Draft
from feedmill.store.history import History
from feedmill.store.store import open_store

log = logging.getLogger(__name__)


def run_job(settings: JobSettings, file_systems: FileSystems = default_file_system) -> Artifact:
    """Run the job that these settings belong to, and return its artifact."""
    store = open_store(settings.store)
    history = store.history(settings.name or settings.function, settings.partition)
    if earlier := history.published_by_earlier_try(store.producer):
        return earlier
    memory = default_memory() if settings.memory is None else parse_size(settings.memory)
    with Workers(settings.threads) as workers:
        inputs = Inputs(store, workers, file_systems)
        context = Context(store, history.name, history.partition, inputs, workers, memory)
        job: Job[Any] = workers.supervise(lambda: pkgutil.resolve_name(settings.job)(settings, context))
        while True:
            try:
                return _attempt(job, context, history)
            except ConflictError as conflict:
                log.info("%s Starting again from the new one.", conflict)


def _attempt(job: Job[Any], context: Context, history: History) -> Artifact:
    settings = job.settings
    if settings.reuse and (current := _unchanged(settings, context, history)):
        history.record_reuse(current, context.store.producer)
        log.info("Nothing has changed: reusing %s.", current)
        return current
    with Draft(history, job.kind, context.store.producer) as draft:
        context.workers.supervise(lambda: _build(job, context, draft))
        # Publishing stays on this thread, where a kill or a timeout is raised, so it cannot follow one.
        return draft.publish(stage=settings.stage)


def _build(job: Job[Any], context: Context, draft: Draft) -> None:
    started = time.monotonic()
    rejects = Rejects(job.settings.max_bad_rows, draft.path / "_rejects.jsonl")
    try:
        summary = job.build(Run(**vars(context), draft=draft, rejects=rejects))
    except Exception:
        # A file that is still being written looks like bad data, but is worth another try.
        context.inputs.check_unchanged()
        raise
    rejects.check()
    rejects.report()
    draft.stats = {"rows_in": rejects.rows, "bad_rows": rejects.count, **summary.stats}
    draft.details = summary.details
    draft.seal(
        context.workers,
        settings=job.settings.recorded(),
        inputs=context.inputs.records(),
        parents=[artifact.as_parent() for artifact in context.inputs.artifacts],
        fingerprint=_fingerprint(job.settings, context),
        seconds=round(time.monotonic() - started, 3),
    )
    context.inputs.check_unchanged()


def _fingerprint(settings: JobSettings, context: Context) -> str | None:
    if settings.calls_user_code():
        return None
    everything = [engine_fingerprint(), settings.function, settings.recorded(), context.inputs.identities()]
    return xxhash.xxh3_128_hexdigest(json.dumps(everything).encode())


def _unchanged(settings: JobSettings, context: Context, history: History) -> Artifact | None:
    """Return the current version if it is whole, and was made from the same things."""
    fingerprint, version = _fingerprint(settings, context), history.state().current
    if fingerprint is None or version is None:
        return None
    try:
        current = history.load(version)
        return current.verify(context.workers) if current.manifest.fingerprint == fingerprint else None
    except (DamagedError, MissingError) as damage:
        log.warning("%s Building it again.", damage)
        return None
