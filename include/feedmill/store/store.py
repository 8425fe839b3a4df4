"""The store: where jobs and users' own code publish artifacts and find them again."""

import logging
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import Any

from feedmill.core.settings import checked
from feedmill.core.workers import Workers
from feedmill.errors import MissingError, PrunedError, SettingsError
from feedmill.store import catalog, decisions, listing
from feedmill.store.address import Address
from feedmill.store.artifact import Artifact
from feedmill.store.backends import storage_at
from feedmill.store.cache.drafts import remove_abandoned_drafts
from feedmill.store.draft import Draft
from feedmill.store.erasing import erase_before
from feedmill.store.formats import VERSION, Parent, Producer
from feedmill.store.history import History
from feedmill.store.lineage import VersionId, describe_lineage
from feedmill.store.pruning import prune_histories
from feedmill.store.remote import FileSystems, default_file_system
from feedmill.store.removal import remove_versions
from feedmill.store.resolving import Target, TargetResolver, is_uri
from feedmill.store.retention import RetentionPolicy

__all__ = ["Store", "Target", "find_artifact", "find_artifacts", "open_store"]

log = logging.getLogger(__name__)


class Store:
    """A folder of artifacts.

    Only None stands for a default, or for every name. An empty string is an error, as it is what an unset shell
    variable or an empty template gives.

    :param url: The folder, or a bucket's URL. Default: the environment variable ``FEEDMILL_STORE``.
    :param producer: The Airflow task on whose behalf it publishes.
    :param file_systems: Gives the fsspec file system of a URL, and the path on it. Default: fsspec's own settings.
    """

    def __init__(
        self,
        url: str | os.PathLike[str] | None = None,
        producer: Producer | None = None,
        file_systems: FileSystems = default_file_system,
    ) -> None:
        if url == "":
            raise SettingsError("store (--store) is empty. Name a store, or leave it out to use FEEDMILL_STORE.")
        if url is None:
            url = os.environ.get("FEEDMILL_STORE")
        if not url:
            raise SettingsError("Name a store: pass store (--store), or set FEEDMILL_STORE.")
        self.storage = storage_at(os.fspath(url), file_systems)
        self.url = self.storage.url
        self.producer = producer

    # Listing

    def history(self, name: str, partition: str | int | None = None) -> History:
        """Return the log and the versions of a name or a partition, which need not exist yet."""
        return History(self.storage, name, partition)

    def histories(self, name: str | None = None) -> list[History]:
        """Return the history of each name and partition that holds a version, or of one name's."""
        return catalog.histories_with_versions(self.storage, name)

    def partitions(self, name: str) -> list[str]:
        """Return a name's partitions that hold a version, in natural order."""
        return catalog.partitions_with_versions(self.storage, name)

    def newest_from(self, dag_id: str, task_id: str) -> list[Artifact]:
        """Return what a task last published or reused: one version, or one for each map index of that run."""
        return catalog.newest_from_task(self.storage, dag_id, task_id)

    def ls(self, name: str | None = None, limit: int | None = None, before: str | None = None) -> list[dict[str, Any]]:
        """Describe each name and partition or, given a name, each of its versions, the oldest first.

        :param limit: Give only that many rows, the last ones.
        :param before: Give only the rows before this one, named by its address or, within one log, by its version.
        """
        if limit is not None and limit < 1:
            raise SettingsError(f"limit is a count of rows, of at least 1, not {limit}.")
        if name is None:
            end = None if before is None else Address.parse(before)
            rows = listing.list_states(catalog.all_histories(self.storage, None), limit, end)
        else:
            address = Address.parse(name)
            rows = listing.list_versions(self._histories_at(address), limit, _row_of(address, before))
        # A bucket that is not there has failed the listing.
        if not rows and not self.storage.is_there():
            log.warning("There is no store at %s yet. The first job that publishes makes it.", self.url)
        if not rows and name is not None and before is None:
            raise self._nothing_published_as(name)
        return rows

    def lineage(self, target: Target) -> dict[str, Any]:
        """Describe what a version was made from, and all that was made from it. A chosen one may have been pruned."""
        address = self._address_of(target)
        version = address.version or self.show(target).version
        return describe_lineage(self.storage, VersionId(address.name, address.partition, version))

    # Reading

    def resolve(self, target: Target, file_systems: FileSystems = default_file_system) -> list[Artifact]:
        """Return the versions that a target names, without reading their files. A range names several."""
        return self._resolver(file_systems).resolve(target)

    def at_uri(self, uri: str | os.PathLike[str], file_systems: FileSystems = default_file_system) -> Artifact:
        """Return the version in a folder. One of this store's own is reached with the store's credentials."""
        return self._resolver(file_systems).by_uri(uri)

    def show(self, target: Target) -> Artifact:
        """Return one version, without reading its files. A bare name stands for its current version."""
        return _only_one(self.resolve(target), target)

    def verify(self, target: Target) -> Artifact:
        """Return one version, after comparing every byte with its manifest."""
        return self.show(target).verify(every_byte=True)

    @contextmanager
    def open(self, target: Target) -> Iterator[Artifact]:
        """Give a checked version, whose files lie under its ``path``. No prune takes it while the block lasts."""
        artifact = self.show(target)
        try:
            lease = artifact.lease()
        except PrunedError:
            artifact = self.show(target)  # The current version may have been replaced and pruned just now.
            lease = artifact.lease()
        with lease:
            yield artifact.verify()

    # Changing

    @contextmanager
    def publish(
        self,
        name: str,
        *,
        partition: str | int | None = None,
        parents: Iterable[Target] = (),
        stage: bool = False,
        kind: str = "files",
    ) -> Iterator[Draft]:
        """Give an empty folder at ``path``, and publish what it holds if the block ends without an error."""
        history = self.history(name, partition)
        parent_records: list[Parent] = []
        for parent in parents:
            parent_records += [artifact.as_parent() for artifact in self.resolve(parent)]
        with Draft(history, kind, self.producer) as draft, Workers() as workers:
            yield draft
            draft.artifact = history.published_by_earlier_try(self.producer)
            if draft.artifact is None:
                draft.seal(workers, parents=parent_records)
                draft.publish(stage)

    def rollback(self, name: str, version: str | None = None, *, past_base: bool = False) -> Artifact:
        """Return to the version that was current before, or to a chosen one, and hold the name.

        :param past_base: Return to what a table served before its current base, and so past all of that one's deltas.
        """
        history, version = self._history_and_version(name, version)
        return decisions.roll_back(history, version, past_base, self.producer)

    def promote(
        self, name: str, version: str | None = None, *, force: bool = False, end_hold: bool | None = None
    ) -> Artifact:
        """Make the chosen version current, or else the newest staged one, or else only end a hold.

        :param force: Promote a table even if that undoes later deltas.
        :param end_hold: Whether a hold ends. Default: yes, unless a staged version is chosen, or a task chooses one.
        """
        history, version = self._history_and_version(name, version)
        return decisions.promote(history, version, force, end_hold, self.producer)

    def reject(self, name: str, version: str | None = None, reason: str | None = None) -> Artifact:
        """Record that the chosen version, or else the newest one that waits, must not be served."""
        history, version = self._history_and_version(name, version)
        return decisions.reject(history, version, reason, self.producer)

    def pin(self, name: str, version: str | None = None) -> Artifact:
        """Keep the chosen version, or else the current one, from every prune and removal."""
        history, version = self._history_and_version(name, version)
        return decisions.pin(history, version, self.producer)

    def unpin(self, name: str, version: str | None = None) -> Artifact:
        """End the pin of the chosen version, or else of the only pinned one."""
        history, version = self._history_and_version(name, version)
        return decisions.unpin(history, version, self.producer)

    def prune(
        self,
        name: str | None = None,
        keep: int = 3,
        days: float = 7,
        partitions_older_than: float | None = None,
        dry_run: bool = False,
    ) -> dict[str, Any]:
        """Remove old versions and abandoned attempts, of one name or of all, and describe what went.

        :param keep: How many of the versions that were last current to keep.
        :param days: Keep everything that was written, or was current, within that many days.
        :param partitions_older_than: Also remove whole partitions that have been idle for that many days.
        :param dry_run: Only say what would go.
        """
        options = {"keep": keep, "days": days, "partitions_older_than": partitions_older_than, "dry_run": dry_run}
        policy = checked(options, RetentionPolicy, "prune")
        removed = prune_histories(self.storage, self._histories_to_prune(name), policy)
        if not policy.dry_run and not self.storage.is_local:
            remove_abandoned_drafts()
        return {"dry_run": policy.dry_run, "bytes": sum(row["bytes"] for row in removed), "removed": removed}

    def remove(self, target: Target, *, dry_run: bool = False) -> dict[str, Any]:
        """Remove a version, a partition, or a name with all its partitions, and describe what went.

        Nothing is removed if any of it is in use. ``still_held`` lists the files that other versions have too.

        :param dry_run: Only say what would go.
        """
        address = self._address_of(target)
        if address.version is not None:
            return remove_versions([self.history(address.name, address.partition)], address.version, dry_run)
        return remove_versions(self._existing_histories_at(address), None, dry_run)

    def forget(self, vocabulary: str, values: str | Iterable[str], dry_run: bool = False) -> dict[str, Any]:
        """Put placeholders in the place of some values of a vocabulary, and remove its versions that hold them.

        Every other value keeps its number. ``remaining`` lists the versions that are in use, and so could not go.
        """
        from feedmill.store.forgetting import forget_values  # It loads pyarrow.

        return forget_values(self.history(vocabulary), _listed(values), dry_run)

    def erase(self, names: str | Iterable[str], before: datetime | str, dry_run: bool = False) -> dict[str, Any]:
        """Remove the versions that some names had before a time, and all that was made from those.

        What is current, pinned or in use stays, and ``remaining`` lists it.

        :param before: When the sources no longer had what is to be erased. Without a zone, it is local time.
        """
        names = _listed(names)
        for name in names:
            self._existing_histories_at(Address(name))
        return erase_before(self.storage, names, _past_time(before), dry_run)

    def _resolver(self, file_systems: FileSystems) -> TargetResolver:
        is_test = self.producer is not None and self.producer.test
        return TargetResolver(self.storage, file_systems, is_test)

    def _history_and_version(self, name: str, version: str | None) -> tuple[History, str | None]:
        """Read ``NAME[/PARTITION][@VERSION]``. A version that is given apart comes first."""
        address = Address.parse(name)
        history = self.history(address.name, address.partition)
        return history, address.version if version is None else version

    def _histories_to_prune(self, name: str | None) -> list[History]:
        """Return the histories under a name, or all. Those without a version count, as they may hold attempts."""
        if name is None:
            return catalog.all_histories(self.storage, None)
        if name == "":
            raise SettingsError("The name to prune is empty. To prune every name, leave it out.")
        address = Address.parse(name)
        if address.version:
            raise SettingsError(f"prune takes a name or a partition, and not a version: {name}")
        return self._existing_histories_at(address)

    def _address_of(self, target: Target) -> Address:
        """Return a target as an address in this store. One that is an address already need not exist."""
        if isinstance(target, str) and not is_uri(target):
            return Address.parse(target)
        artifact = self.show(target)
        return Address(artifact.name, artifact.partition, artifact.version)

    def _histories_at(self, address: Address) -> list[History]:
        """Return the history of a partition, or those of a name and of all its partitions."""
        if address.partition is None:
            return catalog.all_histories(self.storage, address.name)
        return [self.history(address.name, address.partition)]

    def _existing_histories_at(self, address: Address) -> list[History]:
        histories = self._histories_at(address)
        if not self.storage.names(histories[0].key, limit=1):
            raise self._nothing_published_as(str(histories[0]))
        return histories

    def _nothing_published_as(self, name: str) -> MissingError:
        return MissingError(f"Nothing was published as {name} in the store {self.url}.")


def open_store(store: Store | str | os.PathLike[str] | None) -> Store:
    """Return the store that a ``store`` setting stands for."""
    return store if isinstance(store, Store) else Store(store)


def find_artifact(target: Target, store: Store | str | os.PathLike[str] | None) -> Artifact:
    """Return one version for a reader. Only an address needs a store."""
    return _only_one(_resolve_for_reader(target, store), target)


def find_artifacts(targets: Target | Sequence[Target], store: Store | str | os.PathLike[str] | None) -> list[Artifact]:
    """Return each version that a target or a list of targets names, once. A range of partitions names several."""
    found: dict[str, Artifact] = {}
    for target in targets if isinstance(targets, list | tuple) else [targets]:
        found |= {repr(artifact): artifact for artifact in _resolve_for_reader(target, store)}
    if not found:
        raise SettingsError(f"Expected one artifact or more, but {targets} names none.")
    return list(found.values())


def _resolve_for_reader(target: Any, store: Store | str | os.PathLike[str] | None) -> list[Artifact]:
    if isinstance(target, Artifact):
        return [target]
    location = target.get("uri", "") if isinstance(target, Mapping) else target
    if store is None and isinstance(location, str | os.PathLike) and is_uri(location):
        return [Artifact.load(location)]
    return open_store(store).resolve(target)


def _only_one(artifacts: list[Artifact], target: Target) -> Artifact:
    if len(artifacts) != 1:
        raise SettingsError(f"Expected one artifact, but {target} names {len(artifacts)}.")
    return artifacts[0]


def _listed(one_or_many: str | Iterable[str]) -> list[str]:
    if isinstance(one_or_many, str) or not isinstance(one_or_many, Iterable):
        return [one_or_many]
    return list(one_or_many)


def _past_time(given: datetime | str) -> datetime:
    try:
        time = (given if isinstance(given, datetime) else datetime.fromisoformat(given)).astimezone()
    except (TypeError, ValueError):
        raise SettingsError(f"before is a time such as 2027-01-31T14:30:00Z, not {given!r}.") from None
    if time > datetime.now().astimezone():
        raise SettingsError(f"before is {time.isoformat()}, which has not come yet.")
    return time


def _row_of(listed: Address, before: str | None) -> Address | None:
    """Return the address of a row among a name's versions."""
    if before is None:
        return None
    if VERSION.fullmatch(before):
        return Address(listed.name, listed.partition, before)
    row = Address.parse(before)
    if row.name != listed.name:
        raise SettingsError(f"before is a version of {listed.name}, or its address, not {before!r}.")
    return row
