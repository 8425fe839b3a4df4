"""Removes a chosen version, a partition or a whole name, unless it is in use."""

import time
from collections import defaultdict
from functools import partial
from typing import Any

from feedmill.core.workers import Workers
from feedmill.errors import MissingError, SettingsError
from feedmill.store.cache.eviction import drop_copies
from feedmill.store.deleting import delete
from feedmill.store.history import History
from feedmill.store.inventory import Inventory
from feedmill.store.lineage import is_vocabulary, stored_children, users_of

_MAX_USERS_NAMED = 3


class InUseError(SettingsError):
    """What was to be removed is current, pinned, being read or written, or needed by another version."""


def remove_versions(histories: list[History], version: str | None, dry_run: bool) -> dict[str, Any]:
    """Remove one version of one history or, given none, all that the histories hold. Returns what ``Store`` does."""
    removed = []
    still_held = []
    with Workers() as workers:
        choose = partial(_chosen, version)
        # All are checked before any is changed.
        inventories = [Inventory(history, workers, time.time()) for history in histories]
        for inventory in inventories:
            _refuse_needed_vocabulary(inventory, choose(inventory), workers)
        for inventory in inventories:
            chosen = choose(inventory)
            still_held += _still_held(inventory, chosen)
            removed += delete(inventory, choose, "remove", dry_run)
            if not dry_run and not inventory.history.storage.is_local:
                drop_copies(chosen)
    freed_bytes = sum(row["bytes"] for row in removed)
    return {"dry_run": dry_run, "bytes": freed_bytes, "removed": removed, "still_held": still_held}


def _chosen(version: str | None, inventory: Inventory) -> set[str]:
    """Return what is to go and has not gone yet, or raise an error that says why it cannot."""
    history = inventory.history
    chosen = inventory.versions | inventory.attempts
    if version is not None:
        if version not in chosen | inventory.pruned:
            raise MissingError(f"{history} has no version {version} in the store {history.storage.url}.")
        history.raise_if_in_doubt(inventory.head.state)
        if version == inventory.head.state.current:
            raise InUseError(
                f"{history}@{version} is current. First publish another version or roll back, "
                f"or remove all of {history}."
            )
        chosen &= {version}
    for candidate in sorted(chosen):
        if use := inventory.why_in_use(candidate):
            raise InUseError(f"{history}@{candidate} cannot be removed, as {use}.")
    return chosen


def _refuse_needed_vocabulary(inventory: Inventory, chosen: set[str], workers: Workers) -> None:
    history = inventory.history
    if not chosen or not is_vocabulary(inventory, chosen):
        return
    children = stored_children(history.storage, workers)
    for version, artifact in inventory.artifacts(sorted(chosen)).items():
        users = users_of(artifact, children)
        if users:
            named = ", ".join(map(str, users[:_MAX_USERS_NAMED]))
            raise InUseError(
                f"{history}@{version} cannot be removed, as it gives the numbers of {named} their meaning. "
                f"For all that need it, run: feedmill lineage {history}@{version}"
            )


def _still_held(inventory: Inventory, chosen: set[str]) -> list[dict[str, Any]]:
    """Describe each of the files whose bytes a version that stays has too."""
    records = [file for artifact in inventory.artifacts(chosen).values() for file in artifact.manifest.files]
    holders: dict[tuple[str, int], set[str]] = defaultdict(set)
    for version, artifact in inventory.artifacts(inventory.folders.keys() - chosen).items():
        for file in artifact.manifest.files:
            holders[file.xxh3, file.size].add(version)
    return [
        {"file": file.path, "bytes": file.size, "versions": sorted(holders[file.xxh3, file.size])}
        for file in records
        if file.size and (file.xxh3, file.size) in holders
    ]
