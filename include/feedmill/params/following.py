"""Decides what ``mode="follow"`` loads: the dumps that the donefiles list, that the table lacks and nobody refused."""

import dataclasses
import logging

import msgspec

from feedmill.core.digests import digest
from feedmill.errors import DamagedError, DataError, MissingError, NotCurrentError
from feedmill.params.inputs.donefiles import Donefiles, PendingDumps
from feedmill.params.plan import SwapPlan, current_table
from feedmill.params.settings import ParamSettings
from feedmill.params.table.layout import layout_of
from feedmill.params.table.mapped_table import verify_quickly
from feedmill.runtime.context import Context
from feedmill.runtime.job import UpToDate
from feedmill.sources.origins import Source
from feedmill.sources.text.dialect import BLANKS, Dialect
from feedmill.sources.text.head import FileHead
from feedmill.store.artifact import Artifact
from feedmill.store.history import History

log = logging.getLogger(__name__)


def plan_follow(settings: ParamSettings, context: Context) -> SwapPlan | UpToDate:
    """Plan a base with its patches, or some patches, or nothing. With ``reuse=False`` the past does not count."""
    history = context.store.history(context.name, context.partition)
    donefiles = Donefiles(settings.source, context.inputs)
    if not settings.reuse:
        return _plan_base(context, donefiles.pending(loaded=None, refused=set(), must_reload=True))

    served = current_table(context)
    loaded = layout_of(served).followed if served else None
    must_reload = served is None or _is_stored_otherwise(served, settings) or not _is_whole(served, context)
    pending = donefiles.pending(loaded, _refused_dumps(history, settings), must_reload)
    if pending.base is not None:
        waiting = _waiting_version(history, pending, settings, context)
        return UpToDate(waiting) if waiting else _plan_base(context, pending)

    assert served is not None
    patches = _add_dumps(context, pending.patches)
    needs_compaction = settings.compact and len(layout_of(served).layers) > 1
    if not needs_compaction and not _has_rows(patches):
        return UpToDate(served)
    if waiting := _waiting_version(history, pending, settings, context):
        return UpToDate(waiting)
    log.info("New in the donefiles: %d patches.", len(pending.patches))
    _add_labels(context, pending, served.version)
    return SwapPlan(is_delta=True, vectors=patches, followed=pending.followed, patched_version=served.version)


def judging_digest(settings: ParamSettings) -> str:
    """Return a hash of the settings that decide whether a dump passes the checks."""
    return digest([settings.recorded(), settings.expect, settings.check is None])


def _is_stored_otherwise(served: Artifact, settings: ParamSettings) -> bool:
    """Return whether the settings ask for an accessor or a dtype that the served table does not have."""
    layout = layout_of(served)
    return settings.accessor not in (None, layout.accessor) or settings.dtype != layout.dtype


def _plan_base(context: Context, pending: PendingDumps) -> SwapPlan:
    assert pending.base is not None
    base = context.inputs.add_source("source", pending.base)
    if not _has_rows(base):
        raise DataError(f"The base that starts with {base.files[0].url} holds no rows.")
    patches = _add_dumps(context, pending.patches)
    log.info("New in the donefiles: a base and %d patches.", len(pending.patches))
    _add_labels(context, pending, patched_version=None)
    return SwapPlan(is_delta=False, vectors=Source([*base.origins, *patches.origins]), followed=pending.followed)


def _add_dumps(context: Context, folders: list[str]) -> Source:
    dumps = [context.inputs.add_source("source", folder, may_be_empty=True) for folder in folders]
    return Source([origin for dump in dumps for origin in dump.origins])


def _add_labels(context: Context, pending: PendingDumps, patched_version: str | None) -> None:
    """The files alone do not decide the output: one folder can be listed as a patch, and then as a base."""
    context.inputs.add_value("source", [patched_version, msgspec.to_builtins(pending.followed)])


def _has_rows(source: Source) -> bool:
    """Return whether a dump may have a row. That of a table or a binary file shows only when it is read."""
    return any(file.is_table or FileHead(file).rows(Dialect(separator=BLANKS)) for file in source.files)


def _is_whole(table: Artifact, context: Context) -> bool:
    try:
        verify_quickly(table, context.workers)
    except DamagedError as damage:
        log.warning("%s Loading it again from its base.", damage)
        return False
    return True


def _refused_dumps(history: History, settings: ParamSettings) -> set[str]:
    """Return the dumps not to load. One that failed a check gets another chance once the settings have changed."""
    refused_dumps = history.state().refused_dumps
    if not refused_dumps:
        return set()
    last_version = next(reversed(refused_dumps.values()))
    last = _load_if_there(history, last_version)
    has_failed = last is not None and any(check.status == "failed" for check in last.manifest.checks)
    if last is not None and has_failed and last.details.get("judged_by") != judging_digest(settings):
        return {dump for dump, version in refused_dumps.items() if version != last_version}
    return set(refused_dumps)


def _waiting_version(
    history: History, pending: PendingDumps, settings: ParamSettings, context: Context
) -> Artifact | None:
    """Return a version that waits for promote and makes another copy needless. Raises if a hold keeps it waiting.

    Its base is enough: any later patches go on it once it is current.
    """
    is_held = history.state().held
    if not (is_held or settings.stage):
        return None
    newest = next(iter(history.waiting()), None)
    waiting = _load_if_there(history, newest.version) if newest else None
    if waiting is None or waiting.details.get("judged_by") != judging_digest(settings):
        return None
    followed = layout_of(waiting).followed
    if followed is None or pending.followed is None:
        return None
    if pending.base is None:
        is_same = followed == pending.followed
    else:
        is_same = waiting.details["mode"] == "base" and followed.base == pending.followed.base
    if not is_same or not _is_whole(waiting, context):
        return None
    if not settings.stage:
        raise NotCurrentError(
            f"{waiting} already has the newest base, but the name is held after a rollback. "
            f"Once you have looked at it, run: feedmill promote {history}@{waiting.version}"
        )
    return dataclasses.replace(waiting, not_current="staged")


def _load_if_there(history: History, version: str) -> Artifact | None:
    try:
        return history.load(version)
    except (MissingError, DamagedError):
        return None
