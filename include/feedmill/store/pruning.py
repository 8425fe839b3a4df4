"""Chooses the old versions and the abandoned attempts that a prune deletes."""

import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from feedmill.core.workers import Workers
from feedmill.errors import DamagedError, DataError, MissingError
from feedmill.store.deleting import delete
from feedmill.store.durable import UNLINKED_NAME
from feedmill.store.formats import time_of
from feedmill.store.history import History
from feedmill.store.inventory import Inventory
from feedmill.store.lineage import VersionId, is_vocabulary, stored_children, users_of
from feedmill.store.retention import RetentionPolicy
from feedmill.store.storage import Storage

#: A temporary file that is older than this is a killed writer's.
_SECONDS_TO_WRITE = 3600


def prune_histories(storage: Storage, histories: Iterable[History], policy: RetentionPolicy) -> list[dict[str, Any]]:
    """Prune names and partitions, and describe each version or attempt that went.

    One that cannot be pruned is left alone, and DamagedError is raised after the others are done.
    """
    with Workers() as workers:
        prune = _Prune(policy, workers)
        for history in histories:
            prune.prune_unless_vocabulary(history)
        prune.prune_vocabularies(storage)
    if prune.failures:
        raise DamagedError("\n".join(prune.failures))
    return prune.removed


class _Prune:
    """One prune of many names. Vocabularies come last, once it is known which versions still need them."""

    def __init__(self, policy: RetentionPolicy, workers: Workers) -> None:
        self._policy = policy
        self._workers = workers
        self.removed: list[dict[str, Any]] = []
        self.failures: list[str] = []
        #: What each vocabulary could lose. That is settled before their users are looked for: a job that starts later
        #: takes a version that was current by then, and one that had started has a lease or a manifest.
        self._vocabularies: list[tuple[Inventory, set[str]]] = []

    def prune_unless_vocabulary(self, history: History) -> None:
        with self._noting_failure(history):
            inventory = Inventory(history, self._workers, time.time())
            expired = self._expired(inventory)
            if expired and is_vocabulary(inventory, expired):
                self._vocabularies.append((inventory, expired))
            else:
                self._prune(inventory, expired)

    def prune_vocabularies(self, storage: Storage) -> None:
        if not self._vocabularies:
            return
        # After a dry run these are still stored.
        gone = {VersionId(row["name"], row["partition"], row.get("version") or row["attempt"]) for row in self.removed}
        children = stored_children(storage, self._workers)
        for inventory, expired in self._vocabularies:
            artifacts = inventory.artifacts(expired)
            needed = {version for version, artifact in artifacts.items() if set(users_of(artifact, children)) - gone}
            with self._noting_failure(inventory.history):
                self._prune(inventory.again(), expired - needed)

    def _prune(self, first: Inventory, allowed: Collection[str]) -> None:
        """Delete those of ``allowed`` that are still expired when the log takes the entry."""
        history = first.history
        self.removed += delete(
            first,
            lambda inventory: self._expired(inventory).intersection(allowed),
            "prune",
            self._policy.dry_run,
        )
        if not self._policy.dry_run:
            history.storage.remove([*first.leases.ended, *self._unlinked_files(history)])

    def _expired(self, inventory: Inventory) -> set[str]:
        """Return the versions and the attempts that neither the policy nor any use keeps."""
        history = inventory.history
        state = inventory.head.state
        # While it is not known what serves, any earlier version may be the one to return to.
        history.raise_if_in_doubt(state)
        may_go_whole = history.partition is not None and not state.held
        kept = self._policy.kept_versions(inventory.entries, may_go_whole, inventory.now)
        if not kept and any(map(inventory.why_in_use, inventory.versions)):
            kept = self._policy.kept_versions(inventory.entries, False, inventory.now)
        old = inventory.versions - kept
        old |= {attempt for attempt in inventory.attempts if not self._is_recent_attempt(inventory, attempt)}
        expired = {version for version in old if not inventory.why_in_use(version)}
        if expired and state.current in kept and not inventory.artifacts([state.current]):
            history.load(state.current)  # It says what is wrong.
        return expired

    def _is_recent_attempt(self, inventory: Inventory, attempt: str) -> bool:
        last_written = max([time_of(attempt), *(file.time for file in inventory.folders[attempt].values())])
        return self._policy.is_recent(last_written, inventory.now)

    def _unlinked_files(self, history: History) -> list[str]:
        """Return the temporary files that killed writers have left in or beside a log on a disk."""
        storage = history.storage
        if not storage.is_local:
            return []
        keys = []
        for folder in (history.key, history.log_key, f"{history.key}/index", f"{history.key}/leases"):
            keys += [f"{folder}/{name}" for name in storage.names(folder) if UNLINKED_NAME.fullmatch(name)]
        files = {key: storage.stat(key) for key in keys}
        return [key for key, file in files.items() if file and time.time() - file.time > _SECONDS_TO_WRITE]

    @contextmanager
    def _noting_failure(self, history: History) -> Iterator[None]:
        try:
            yield
        except (DamagedError, DataError, MissingError, PermissionError) as error:
            self.failures.append(f"{history} was left alone: {error}")
