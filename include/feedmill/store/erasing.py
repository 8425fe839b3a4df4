"""Removes all that some names held before a time, with all that was made from it, and says what is left.

It reads no data. A version is *suspect* if it may hold what the sources had before that time.
"""

import time
from collections.abc import Collection
from datetime import datetime
from functools import partial
from typing import Any

from feedmill.core.workers import Workers
from feedmill.store.artifact import Artifact
from feedmill.store.cache.eviction import drop_copies
from feedmill.store.catalog import all_histories
from feedmill.store.deleting import delete
from feedmill.store.formats import Parent, time_of
from feedmill.store.inventory import Inventory
from feedmill.store.lineage import VersionId, is_vocabulary
from feedmill.store.storage import Storage
from feedmill.store.vocabulary import replaced_by

#: A model takes from this parent only the vectors of ids that its own source has.
_WARM_START_ROLE = "init_from"

_RUN_AGAIN = "run its job again, or remove it"


def erase_before(storage: Storage, names: Collection[str], before: datetime, dry_run: bool) -> dict[str, Any]:
    """Delete the suspect versions that are neither current nor in use. Returns what ``Store.erase`` does."""
    removed = []
    remaining = []
    with Workers() as workers:
        suspects = _Suspects(names, before.timestamp())
        suspects.read_store(storage, workers)
        for inventory in suspects.inventories:
            removed += delete(inventory, partial(_deletable, suspects), "remove", dry_run)
        if not dry_run:
            suspects.read_store(storage, workers)  # A job may have published from a suspect version meanwhile.
        for inventory in suspects.inventories:
            remaining += _remaining(suspects, inventory, dry_run)
    if not dry_run and not storage.is_local:
        drop_copies([row.get("version") or row["attempt"] for row in removed])
    return {
        "dry_run": dry_run,
        "bytes": sum(row["bytes"] for row in removed),
        "removed": removed,
        "remaining": remaining,
        "vocabularies": suspects.vocabularies,
    }


class _Suspects:
    """Judges the versions of some names, and of every name that has a version made from one of theirs."""

    def __init__(self, names: Collection[str], before: float) -> None:
        self._given_names = names
        self._before = before
        self._parents: dict[VersionId, list[Parent]] = {}
        #: When a version was begun or, if that is later, when a job last found that its sources still give it.
        self._times: dict[VersionId, float] = {}
        #: The versions of vocabularies that held a value which has since been forgotten.
        self._outdated: set[VersionId] = set()
        self._reasons: dict[VersionId, str | None] = {}
        self._names = set(names)
        #: Those of the names that are judged.
        self.inventories: list[Inventory] = []
        #: Those that the names use. A value leaves them by ``forget``.
        self.vocabularies: list[str] = []

    def read_store(self, storage: Storage, workers: Workers) -> None:
        """Add what the store holds now to what is known."""
        inventories = [Inventory(history, workers, time.time()) for history in all_histories(storage, None)]
        all_vocabularies = set()
        for inventory in inventories:
            self._read(inventory)
            if is_vocabulary(inventory, inventory.folders):
                all_vocabularies.add(inventory.history.name)
        self._reasons.clear()
        self._names = self._with_descendants(set(self._given_names)) - all_vocabularies
        self.inventories = [inventory for inventory in inventories if inventory.history.name in self._names]
        used = {parent.name for child in self._parents if child.name in self._names for parent in self._parents[child]}
        self.vocabularies = sorted(all_vocabularies & used.union(self._given_names))

    def why(self, inventory: Inventory, version: str) -> str | None:
        """Return why a version or an attempt is suspect, and what mends that, or None if it is not."""
        artifact = inventory.artifacts([version]).get(version)
        if artifact is not None and self._has_suspect_layers(artifact):
            return "it has layers from before: apply the deletes with compact=True, or load a new base"
        reason = self._why(VersionId.of(inventory.history, version))
        return reason and f"{reason}: {_RUN_AGAIN}"

    def _read(self, inventory: Inventory) -> None:
        history = inventory.history
        for version, artifact in inventory.artifacts(inventory.folders).items():
            self._parents[VersionId.of(history, version)] = artifact.manifest.parents
            self._times[VersionId.of(history, version)] = artifact.manifest.created.timestamp()
            self._outdated.update(VersionId.of(history, replaced) for replaced in replaced_by(artifact))
        for entry in inventory.entries:
            if entry.action == "publish":
                self._parents.setdefault(VersionId.of(history, entry.version), entry.parents)
            elif entry.action == "reuse":
                self._times[VersionId.of(history, entry.version)] = entry.time.timestamp()

    def _with_descendants(self, names: set[str]) -> set[str]:
        links = {(parent.name, child.name) for child, parents in self._parents.items() for parent in parents}
        while more := {child for parent, child in links if parent in names} - names:
            names |= more
        return names

    def _why(self, version: VersionId) -> str | None:
        if version not in self._reasons:
            self._reasons[version] = self._find_reason(version)
        return self._reasons[version]

    def _find_reason(self, version: VersionId) -> str | None:
        if self._times.get(version, time_of(version.version)) < self._before:
            return "it is from before"
        for parent in self._parents.get(version, ()):
            parent_id = VersionId.of(parent, parent.version)
            if parent_id in self._outdated:
                return f"it was made before a value left {parent.name}"
            if parent.name in self._names and parent.role != _WARM_START_ROLE and self._why(parent_id):
                return f"it was made from {parent_id}"
        return None

    def _has_suspect_layers(self, artifact: Artifact) -> bool:
        """Whether it is a table with another version's layers, in which a key stays even after it is deleted."""
        if artifact.manifest.base is None:
            return False
        origins = {file.origin.version for file in artifact.manifest.files if file.origin}
        return any(self._why(VersionId.of(artifact, origin)) for origin in origins)


def _deletable(suspects: _Suspects, inventory: Inventory) -> set[str]:
    inventory.history.raise_if_in_doubt(inventory.head.state)
    candidates = (inventory.versions | inventory.attempts) - {inventory.head.state.current}
    return {version for version in candidates if suspects.why(inventory, version) and not inventory.why_in_use(version)}


def _remaining(suspects: _Suspects, inventory: Inventory, dry_run: bool) -> list[dict[str, Any]]:
    """Describe the suspect versions that cannot go yet."""
    rows = []
    for version in sorted(inventory.folders):
        suspicion = suspects.why(inventory, version)
        is_current = version == inventory.head.state.current
        why = f"it is current, and {suspicion}" if is_current else inventory.why_in_use(version)
        if not why and not dry_run and version in inventory.versions:
            why = "it was published or let go during the erase: run that again"
        if suspicion and why:
            rows.append(VersionId.of(inventory.history, version)._asdict() | {"why": why})
    return rows
