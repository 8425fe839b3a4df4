"""Removes old versions and abandoned attempts. It is the only code that deletes what was published.

A prune first writes what it will remove to the log. A publish or a rollback that races with it is then
either seen by it, or sees it. One that is killed half way is finished by the next.
"""

import logging
import posixpath
import time
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import msgspec

from feedmill.core.workers import Workers
from feedmill.errors import DamagedError, MissingError
from feedmill.store.artifact import Artifact
from feedmill.store.disk import UNLINKED_NAME
from feedmill.store.formats import MANIFEST, VERSION, Entry, State, time_of
from feedmill.store.history import History
from feedmill.store.retention import RetentionPolicy
from feedmill.store.storage import StoredFile, space_of

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _PrunePlan:
    """What a prune has decided, from one listing and one reading of the log."""

    #: The files of each version's or attempt's folder, by key.
    folders: dict[str, dict[str, StoredFile]]
    #: Published versions that are not kept. An earlier prune may have removed some, wholly or in part.
    expired: set[str]
    #: Folders that no entry names, and that nobody is writing.
    abandoned: set[str]
    #: The keys that the kept versions are made of.
    needed: set[str]
    #: Lists what no earlier prune has logged.
    entry: Entry


def prune_histories(histories: Iterable[History], policy: RetentionPolicy) -> list[dict[str, Any]]:
    """Prune names and partitions, and describe each version or attempt that went.

    A damaged one is left alone, and DamagedError is raised after the others are done.
    """
    removed = []
    failures = []
    with Workers() as workers:
        for history in histories:
            try:
                removed += _prune(history, policy, workers)
            except (DamagedError, MissingError) as error:
                failures.append(f"{history} was left alone: {error}")
    if failures:
        raise DamagedError("\n".join(failures))
    return removed


def _prune(history: History, policy: RetentionPolicy, workers: Workers) -> list[dict[str, Any]]:
    plan = _plan_and_log(history, policy, workers)
    keys_to_remove = _keys_to_remove(history, plan)
    freed_bytes = _freed_bytes(plan, keys_to_remove)
    removed = []
    for version, keys in keys_to_remove.items():
        what = "attempt" if version in plan.abandoned else "version"
        removed.append(
            {"name": history.name, "partition": history.partition, what: version, "bytes": freed_bytes[version]}
        )
        log.info("%s the %s %s@%s.", "Would remove" if policy.dry_run else "Removing", what, history, version)
        if not policy.dry_run:
            _remove(history, version, keys)
    if history.storage.is_local and not policy.dry_run:
        _remove_unlinked_entries(history, policy)
    return removed


def _plan_and_log(history: History, policy: RetentionPolicy, workers: Workers) -> _PrunePlan:
    """Decide what goes and write that to the log. If another entry gets there first, decide again."""
    entries: list[Entry] = []
    while True:
        # Listed before the log is read, so that a version published in between is not taken for abandoned.
        folders = _list_version_folders(history)
        entries = list(history.all_entries())[::-1]
        plan = _plan(history, policy, folders, entries)
        if policy.dry_run or not plan.entry.pruned:
            return plan
        if history.try_to_add(len(entries) + 1, plan.entry):
            return plan


def _plan(
    history: History, policy: RetentionPolicy, folders: dict[str, dict[str, StoredFile]], entries: list[Entry]
) -> _PrunePlan:
    published = {entry.version for entry in entries if entry.version}
    already_pruned: set[str] = set()
    for entry in entries:
        already_pruned.update(entry.pruned)
    kept = policy.kept_versions(entries, history.partition is not None, time.time()) - already_pruned
    expired = published - kept

    abandoned = set()
    for attempt in folders.keys() - published:
        if attempt in already_pruned or _is_abandoned(history, attempt, folders[attempt], policy):
            abandoned.add(attempt)

    # Read before anything is logged: if a kept version's manifest is damaged, nobody knows which files it needs.
    needed: set[str] = set()
    if expired or abandoned or already_pruned:
        for version in kept:
            needed.update(_keys_of(history.load(version)))

    state = entries[-1].state if entries else State()
    if not kept:
        state = msgspec.structs.replace(state, current=None)
    newly_pruned = sorted((expired | abandoned) - already_pruned)
    entry = Entry(action="prune", version="", state=state, pruned=newly_pruned, emptied=not kept)
    return _PrunePlan(folders, expired, abandoned, needed, entry)


def _list_version_folders(history: History) -> dict[str, dict[str, StoredFile]]:
    """Return the files of each folder that is named as feedmill names them. A folder may have none yet."""
    versions_key = f"{history.key}/versions"
    files = history.storage.files(versions_key)
    folders: dict[str, dict[str, StoredFile]] = {}
    for key in [*files, *history.storage.unfinished(versions_key)]:
        folder_name, _, _ = key.removeprefix(f"{versions_key}/").partition("/")
        folder = folders.setdefault(folder_name, {})
        if key in files:
            folder[key] = files[key]
    return {name: folder for name, folder in folders.items() if VERSION.fullmatch(name)}


def _is_abandoned(history: History, attempt: str, files: dict[str, StoredFile], policy: RetentionPolicy) -> bool:
    last_written = max([time_of(attempt), *(file.time for file in files.values())])
    if policy.is_recent(last_written, time.time()):
        return False
    return not history.storage.is_being_written(history.version_key(attempt))


def _keys_of(artifact: Artifact) -> list[str]:
    """Return what a version is made of, its manifest last. Anything else in its folder is not feedmill's."""
    # Two files may have one origin.
    keys = dict.fromkeys(artifact.key_of(file.path) for file in artifact.manifest.files)
    return [*keys, f"{artifact.key}/{MANIFEST}"]


def _keys_to_remove(history: History, plan: _PrunePlan) -> dict[str, list[str]]:
    """Return the keys that go with each attempt and each version."""
    keys = {attempt: list(plan.folders[attempt]) for attempt in sorted(plan.abandoned)}
    for version in sorted(plan.expired):
        if f"{history.version_key(version)}/{MANIFEST}" not in plan.folders.get(version, {}):
            continue  # An earlier prune has finished with it.
        try:
            artifact = history.load(version)
        except MissingError:
            continue  # Another prune has been quicker.
        except DamagedError as error:
            log.warning("%s Its files cannot be told from others, so its folder stays.", error)
            continue
        keys[version] = [key for key in _keys_of(artifact) if key not in plan.needed]
    return keys


def _freed_bytes(plan: _PrunePlan, keys_to_remove: dict[str, list[str]]) -> dict[str, int]:
    """Return what removing each version frees. A shared file counts once, and not at all if a link to it stays."""
    files: dict[str, StoredFile] = {}
    for folder in plan.folders.values():
        files |= folder
    staying = set(files).difference(*keys_to_remove.values())
    not_to_count = {files[key].identity for key in staying}
    freed_bytes = {}
    for version, keys in keys_to_remove.items():
        freed = [files[key] for key in keys if key in files and files[key].identity not in not_to_count]
        not_to_count.update(file.identity for file in freed)
        freed_bytes[version] = space_of(freed)
    return freed_bytes


def _remove(history: History, version: str, keys: list[str]) -> None:
    # A version's last key is its manifest. It goes last, as it tells the next prune what a killed one has left.
    history.storage.remove(keys[:-1])
    history.storage.remove(keys[-1:])
    history.storage.tidy(history.version_key(version))


def _remove_unlinked_entries(history: History, policy: RetentionPolicy) -> None:
    """Remove the temporary files that killed writers have left in a log on a disk."""
    for key, file in history.storage.files(history.log_key).items():
        if UNLINKED_NAME.fullmatch(posixpath.basename(key)) and not policy.is_recent(file.time, time.time()):
            history.storage.remove([key])
